"""Valid policies that go wrong on other people's machines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
_NOMINAL_GIB = {1, 2, 3, 4, 6, 8, 10, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192}
_INCOMPARABLE = {
    "compute_units": "a unit is 8 lanes at Intel and 128 at NVIDIA; use `gflops`",
    "cache_size": "drivers report different caches, or none; for a CPU, use `last_level_cache`",
}
_ONE_FAMILY = ("name", "board", "platform", "compute_capability", "id", "uuid", "pci")
_FEATURE_FACTS = ("svm", "opencl_c_version", "opencl_c_features")
_NOT_A_CPU = Not(is_one_of("type", "cpu"))
_SIGNS_OF_A_GPU = (
    is_one_of("type", "gpu"),
    is_one_of("integrated", True),
    is_one_of("vendor", "nvidia"),
    RangeTest("compute_capability", (Comparison(">=", (0,)),), "any"),
)
_NOT_A_GPU = Not(AnyOf(_SIGNS_OF_A_GPU))


def check_pitfalls(policy: Policy) -> Iterator[Finding]:
    for role in policy.roles.values():
        condition = candidacy(policy, role)
        if (
            not (role.optional or role.extends)
            and is_impossible(condition, _NOT_A_GPU)
            and not is_impossible(condition)
        ):
            message = f"role {quote(role.name)} fails on a machine without a GPU"
            help = "add a last rule {match: {type: cpu}}, or make the role optional"
            if is_impossible(role.require, _NOT_A_GPU):
                help = f"move the test from `require` into a rule and {help}"
            yield role.at.note("no-fallback", message, help)
        if role.queues and role.queues[0].out_of_order:
            message = "the first queue is out of order, and `.queue` hands it to every library"
            help = "some compute wrong results on it; put an in-order queue first"
            yield role.queues_at.note("out-of-order-first", message, help)
        if role.same and role.has_one_device and not role.extends:
            message = "`same` has no effect on a role with one device"
            yield role.same_at.warning("no-effect", message, "add `count`")
        if role.mixed and not role.takes_all and not role.extends:
            message = f"`mixed` has no effect on role {quote(role.name)}"
            yield role.at.warning("no-effect", message, "it is for `count: all`")
        yield from _check_tests(role)


def check_idle_checks(policies: Mapping[Path, Policy]) -> dict[Path, list[Finding]]:
    """Return for each file a warning of each of its checks that would never be run.

    A layer may use its base's checks, and replace them. So its checks can be judged only beside a
    policy that might be its base.
    """
    named = {path: checks_named(policy) for path, policy in policies.items()}
    by_layers = set[str]().union(*(named[path] for path in policies if policies[path].layer))
    by_any = by_layers.union(*named.values())
    has_a_base = not all(policy.layer for policy in policies.values())

    findings: dict[Path, list[Finding]] = {path: [] for path in policies}
    for path, policy in policies.items():
        by_others = by_any if policy.layer else by_layers
        for name, check in policy.checks.items():
            if has_a_base and name not in named[path] and name not in by_others:
                message = f"the check {quote(name)} is never run, since no `passes` names it"
                help = f"give a role require: {{passes: {name}}}"
                findings[path].append(check.at.warning("no-effect", message, help))
    return findings


def _check_tests(role: Role) -> Iterator[Finding]:
    scored = [p for p in role.prefer if isinstance(p.subject, str) and p.subject in _INCOMPARABLE]
    for rule in role.rules:
        condition = AllOf((role.require, rule.match))
        tests = list(tests_in(condition, negated=False))
        compared = [(test.fact, test.at) for test in tests if test.fact in _INCOMPARABLE]
        compared += [(str(preference.subject), preference.at) for preference in scored]
        spans_vendors = bool(compared) and _spans_vendors(condition, tests)
        for fact, at in compared:
            if spans_vendors:
                message = f"`{fact}` cannot be compared across vendors"
                yield at.note("across-vendors", message, _INCOMPARABLE[fact])
            elif fact == "cache_size" and not is_impossible(condition, _NOT_A_GPU):
                message = "for one CPU, each driver reports another level as `cache_size`"
                yield at.note("as-reported", message, "use `last_level_cache`")
        for preference in role.prefer:
            if preference.subject == "driver_version" and _spans_vendors(condition, tests):
                message = "`driver_version` cannot be compared across vendors"
                yield preference.at.note("across-vendors", message, "each has its own numbering")
        yield from _check_unified_memory(role, condition)
        asks_for_features = any(test.fact in _FEATURE_FACTS for test in tests)
        for test in tests:
            if test.fact == "global_memory" and not is_impossible(condition, _NOT_A_CPU):
                yield from _check_memory(test)
            elif test.fact == "opencl_version" and _means_two(test) and not asks_for_features:
                message = "OpenCL 3.0 passes this test, and need not have the features of 2.x"
                help = "test for what you use: `svm`, `opencl_c_version` or `opencl_c_features`"
                yield test.at.note("opencl-2-features", message, help)


def _check_unified_memory(role: Role, condition: Condition) -> Iterator[Finding]:
    preferred = [p.subject for p in role.prefer if not isinstance(p.subject, str)]
    for scope in (condition, *(AllOf((condition, subject)) for subject in preferred)):
        tests = list(tests_in(scope, negated=False))
        asking = [test for test in tests if test.fact == "unified_memory" and test.terms[0]]
        is_aware = any(test.fact == "integrated" for test in tests)
        if asking and not is_aware and not is_impossible(scope, _NOT_A_CPU):
            message = "AMD's driver reports no `unified_memory` for many of its integrated GPUs"
            yield asking[-1].at.note("as-reported", message, "for a GPU, use `integrated: true`")


def _spans_vendors(condition: Condition, tests: list[FactTest]) -> bool:
    if any(t.fact in _ONE_FAMILY or (t.fact == "vendor" and len(t.terms) == 1) for t in tests):
        return False
    return not is_impossible(condition, _NOT_A_CPU)  # on a CPU a unit is a thread, whoever made it


def _means_two(test: FactTest) -> bool:
    return test.accepts("3.0") and test.accepts("2.2") and not test.accepts("1.2")


def _check_memory(test: FactTest) -> Iterator[Finding]:
    for operator, bound in test.terms:
        if operator in (">=", "==", ">") and bound / _GIB in _NOMINAL_GIB:
            nominal = bound // _GIB
            message = f"a card sold with {nominal} GB reports a little less, and fails this test"
            yield test.at.note("nominal-memory", message, f'write ">={nominal * 7 / 8:g} GiB"')
