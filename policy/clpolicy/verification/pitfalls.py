"""Point out what is valid in a policy, but goes wrong on other people's machines or does nothing.

Lint calls this module. Most of its findings are notes, which never fail a run, since the author may
know the machines on which the policy will be used. For example, a policy that needs a GPU fails on
a CI runner, and ``global_memory: ">=4 GiB"`` rules out a card that is sold with 4 GB.

A *role* is a use for a device, and has a list of *rules* that say which devices it takes. A *fact*
is a property of a device, and a *test* is a condition on one fact. A *check* is a policy's own
kernel, which a condition asks a device to get right with ``passes``. A *layer* is a file that is
laid over another policy, its *base*. A layer's role may *extend* the base's role, and so inherit
keys that cannot be seen here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..documents.findings import Finding
from ..language.conditions import (
    AllOf,
    AnyOf,
    Comparison,
    Condition,
    FactTest,
    Not,
    RangeTest,
    is_one_of,
    tests_in,
)
from ..language.model import Policy, Role, checks_named
from ..text import quote
from .logic import is_impossible
from .reachability import candidacy

_GIB = 2**30
# The sizes with which cards are sold.
_NOMINAL_GIB = {1, 2, 3, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192}
# Drivers keep some of a card's memory for themselves, so the help suggests this share of the size.
_SAFE_SHARE_OF_MEMORY = 7 / 8

# These facts mean something else at each vendor. Each comes with the help for its note.
_INCOMPARABLE = {
    "compute_units": "a unit is 8 lanes at Intel and 128 at NVIDIA; use `gflops`",
    "cache_size": "drivers report different caches, or none; for a CPU, use `last_level_cache`",
}
# An author who tests one of these facts has particular devices in mind, and can compare those.
_FACTS_OF_ONE_FAMILY = ("name", "board", "platform", "compute_capability", "id", "uuid", "pci")
# These facts tell of the features that OpenCL 2 required, and OpenCL 3 made optional.
_FEATURE_FACTS = ("svm", "opencl_c_version", "opencl_c_features")

_NOT_A_CPU = Not(is_one_of("type", "cpu"))
# The solver knows no link between facts, so each fact that implies a GPU has to be listed.
_SIGNS_OF_A_GPU = (
    is_one_of("type", "gpu"),
    is_one_of("integrated", True),
    is_one_of("vendor", "nvidia"),
    RangeTest("compute_capability", (Comparison(">=", (0,)),), "any"),
)
_NOT_A_GPU = Not(AnyOf(_SIGNS_OF_A_GPU))


def check_pitfalls(policy: Policy) -> Iterator[Finding]:
    """Yield the notes and warnings on each role. A finding that several rules share is repeated."""
    for role in policy.roles.values():
        yield from _check_fallback(policy, role)
        yield from _check_keys(role)

        for rule in role.rules:
            condition = AllOf((role.require, rule.match))
            # A test under a `not` asks for the opposite, so the notes below would not fit it.
            tests = list(tests_in(condition, negated=False))
            yield from _check_comparisons(role, condition, tests)
            yield from _check_unified_memory(role, condition)
            yield from _check_bounds(condition, tests)


def check_idle_checks(policies: Mapping[Path, Policy]) -> dict[Path, list[Finding]]:
    """Return for every file a warning of each of its checks that would never be run.

    A layer may use its base's checks, and replace them. So a base's check counts as used if that
    base or any of these layers names it. A layer's check counts as used if any of these files names
    it. With no base at hand, nothing can be judged.
    """
    findings: dict[Path, list[Finding]] = {path: [] for path in policies}
    if all(policy.layer for policy in policies.values()):
        return findings

    named_by_file = {path: checks_named(policy) for path, policy in policies.items()}
    named_by_layers: set[str] = set()
    named_by_any: set[str] = set()
    for path, policy in policies.items():
        named_by_any |= named_by_file[path]
        if policy.layer:
            named_by_layers |= named_by_file[path]

    for path, policy in policies.items():
        named_elsewhere = named_by_any if policy.layer else named_by_layers
        for name, check in policy.checks.items():
            if name not in named_by_file[path] and name not in named_elsewhere:
                message = f"the check {quote(name)} is never run, since no `passes` names it"
                help = f"give a role require: {{passes: {name}}}"
                findings[path].append(check.at.warning("no-effect", message, help))
    return findings


def _check_fallback(policy: Policy, role: Role) -> Iterator[Finding]:
    """Note a required role that only a GPU can fill. CI runners and containers often have none."""
    # A role that extends another gets further rules from the policy under it.
    if role.optional or role.extends:
        return

    condition = candidacy(policy, role)  # This holds for each device that the role could take.
    # A role that no device at all can fill is left to `reachability`, which reports it.
    if is_impossible(condition, _NOT_A_GPU) and not is_impossible(condition):
        message = f"role {quote(role.name)} fails on a machine without a GPU"
        help = "add a last rule {match: {type: cpu}}, or make the role optional"
        if is_impossible(role.require, _NOT_A_GPU):
            help = f"move the test from `require` into a rule and {help}"
        yield role.at.note("no-fallback", message, help)


def _check_keys(role: Role) -> Iterator[Finding]:
    """Yield the findings on a role's ``queues``, ``same`` and ``mixed``."""
    if role.queues and role.queues[0].out_of_order:
        message = "the first queue is out of order, and `.queue` hands it to every library"
        help = "some compute wrong results on it; put an in-order queue first"
        yield role.queues_at.note("out-of-order-first", message, help)

    # A role that extends another may get its `count` from the policy under it.
    if role.extends:
        return
    if role.same and role.has_one_device:
        message = "`same` has no effect on a role with one device"
        yield role.same_at.warning("no-effect", message, "add `count`")
    if role.mixed and not role.takes_all:
        message = f"`mixed` has no effect on role {quote(role.name)}"
        yield role.at.warning("no-effect", message, "it is for `count: all`")


def _check_comparisons(
    role: Role, condition: Condition, tests: Sequence[FactTest]
) -> Iterator[Finding]:
    """Note each test and each preference that compares figures which drivers count differently."""
    compared = [(test.fact, test.at) for test in tests if test.fact in _INCOMPARABLE]
    for preference in role.prefer:
        if isinstance(preference.subject, str) and preference.subject in _INCOMPARABLE:
            compared.append((preference.subject, preference.at))

    spans_vendors = bool(compared) and _spans_vendors(condition, tests)
    for fact, at in compared:
        if spans_vendors:
            message = f"`{fact}` cannot be compared across vendors"
            yield at.note("across-vendors", message, _INCOMPARABLE[fact])
        elif fact == "cache_size" and not is_impossible(condition, _NOT_A_GPU):
            # The rule may take a CPU, whose caches cannot be compared even within one vendor.
            message = "for one CPU, each driver reports another level as `cache_size`"
            yield at.note("as-reported", message, "use `last_level_cache`")

    for preference in role.prefer:
        if preference.subject == "driver_version" and _spans_vendors(condition, tests):
            message = "`driver_version` cannot be compared across vendors"
            yield preference.at.note("across-vendors", message, "each has its own numbering")


def _spans_vendors(condition: Condition, tests: Sequence[FactTest]) -> bool:
    """Return True if the condition seems to let in GPUs or accelerators of several vendors."""
    for test in tests:
        names_one_vendor = test.fact == "vendor" and len(test.terms) == 1
        if names_one_vendor or test.fact in _FACTS_OF_ONE_FAMILY:
            return False
    # CPUs can be compared, because a CPU's compute unit is a thread, whoever made it.
    return not is_impossible(condition, _NOT_A_CPU)


def _check_unified_memory(role: Role, condition: Condition) -> Iterator[Finding]:
    """Note where ``unified_memory: true`` seems to be meant as a test for an integrated GPU."""
    # The test may stand in the rule's condition, or in a preference that applies within the rule.
    scopes = [condition]
    for preference in role.prefer:
        if not isinstance(preference.subject, str):
            scopes.append(AllOf((condition, preference.subject)))

    for scope in scopes:
        tests = list(tests_in(scope, negated=False))
        # A flag's test has one term, which is the value that it asks for.
        asking = [test for test in tests if test.fact == "unified_memory" and test.terms[0]]
        knows_the_difference = any(test.fact == "integrated" for test in tests)
        if asking and not knows_the_difference and not is_impossible(scope, _NOT_A_CPU):
            message = "AMD's driver reports no `unified_memory` for many of its integrated GPUs"
            yield asking[-1].at.note("as-reported", message, "for a GPU, use `integrated: true`")


def _check_bounds(condition: Condition, tests: Sequence[FactTest]) -> Iterator[Finding]:
    """Note each least memory or least version that lets in other devices than it seems to."""
    asks_for_features = any(test.fact in _FEATURE_FACTS for test in tests)
    for test in tests:
        if test.fact == "global_memory" and not is_impossible(condition, _NOT_A_CPU):
            yield from _check_nominal_memory(test)
        elif test.fact == "opencl_version" and _asks_for_opencl_2(test) and not asks_for_features:
            message = "OpenCL 3.0 passes this test, and need not have the features of 2.x"
            help = "test for what you use: `svm`, `opencl_c_version` or `opencl_c_features`"
            yield test.at.note("opencl-2-features", message, help)


def _asks_for_opencl_2(test: FactTest) -> bool:
    """Return True for a test such as ``>=2.0``, which rules out OpenCL 1 and lets 2 and 3 in."""
    return test.accepts("3.0") and test.accepts("2.2") and not test.accepts("1.2")


def _check_nominal_memory(test: FactTest) -> Iterator[Finding]:
    for operator, bound in test.terms:
        if operator in (">=", "==", ">") and bound / _GIB in _NOMINAL_GIB:
            nominal = bound // _GIB
            message = f"a card sold with {nominal} GB reports a little less, and fails this test"
            help = f'write ">={nominal * _SAFE_SHARE_OF_MEMORY:g} GiB"'
            yield test.at.note("nominal-memory", message, help)
