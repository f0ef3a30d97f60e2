"""Run the tests of a test file, for the command ``clpolicy test``.

A *case* is one test, as ``cases`` has read it: a policy, some machines, and what each role should
get on them. A *role* is a use for a device, which a policy names. To run a case is to evaluate the
policy on each machine, and to compare the resulting *plan* with the expectation. Each difference is
a *failure*, which is worded as one line.

No driver is needed, and the real environment variables are never read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os.path import normpath
from typing import NamedTuple

from ..documents.findings import InvalidFileError, Position, errors_in
from ..errors import PolicyError
from ..evaluation.candidates import Candidate, RolePlan
from ..evaluation.corrections import with_corrections
from ..evaluation.evaluator import Evaluator
from ..evaluation.overrides import read_overrides, select
from ..evaluation.plan import Plan
from ..evaluation.variable_checks import variables_read_by
from ..frozen import comparable
from ..language.loading import policy_in_force
from ..language.model import Policy, rule_label
from ..language.names import resolve_names
from ..machines.loading import warn_of
from ..text import counted, quote, series
from ..typos import did_you_mean
from .cases import Case, Expectation
from .gaps import Gaps


class CaseResult(NamedTuple):
    """How a test went, on all of its machines."""

    case: Case
    policy: Policy  # the policy that was evaluated; the test's variables may have changed it
    failures: list[str]  # empty if the test passed
    winners: set[tuple[str, str]]  # each role's name, with a rule that gave the role a device
    failing_plan: Plan | None = None  # of the first machine that failed, to show its explanation


class Uncovered(NamedTuple):
    """A rule that gave its role a device in none of the tests."""

    role: str
    rule: str
    at: Position  # of the rule, in the policy's file


def run_case(case: Case) -> CaseResult:
    """Run one test on each of its machines. A test that fails returns normally.

    Raises InvalidFileError if the test cannot be run at all, as when it has an invalid selector.
    """
    try:
        return _run(case)
    except PolicyError as error:
        in_one_line = " ".join(str(error).split())
        message = f"the test {quote(case.name)} cannot be run: {in_one_line}"
        raise InvalidFileError([case.at.error("invalid-value", message)]) from error


def unchecked(results: Sequence[CaseResult]) -> list[str]:
    """Return a note on each file that the tests passed over, and each fact that they lacked.

    Tests that pass could otherwise seem to prove more than they do.
    """
    skipped = []
    gaps = Gaps()
    for result in results:
        skipped += [member.why_skipped for member in result.case.skipped]
        for member in result.case.machines:
            if member.machine:
                gaps.add(result.policy, member.name, member.machine)

    # Several tests may cover the same folder.
    distinct_skipped = list(dict.fromkeys(skipped))
    return distinct_skipped + list(gaps.notes())


def never_won(results: Sequence[CaseResult]) -> list[Uncovered]:
    """Return the rules of the tested policies that chose no device in any test, for coverage."""
    has_won: dict[Uncovered, bool] = {}
    for result in results:
        for role_name, role in result.policy.roles.items():
            for rule in role.rules:
                # Test files in different folders reach the same policy by different paths.
                at = rule.at._replace(path=normpath(rule.at.path))
                key = Uncovered(role_name, rule.name, at)
                has_won.setdefault(key, False)
                if (role_name, rule.name) in result.winners:
                    has_won[key] = True
    return [rule for rule, won in has_won.items() if not won]


def _run(case: Case) -> CaseResult:
    policy = policy_in_force(case.policy, case.environ, case.folder)
    idle = _idle_variables(case, policy)
    environ = {name: value for name, value in case.environ.items() if name not in idle}
    overrides = read_overrides(policy, environ, case.arguments)

    failures = list(idle.values())
    winners = set()
    failing_plan = None
    warnings: list[str] = []
    for member in case.machines:
        if member.machine is None:  # The machine's file is damaged.
            first_error = errors_in(member.findings)[0]
            failures.append(f"{member.name} cannot be read: {first_error.message}")
            continue

        plan = Evaluator(policy, member.machine, overrides).run().plan
        warnings += plan.warnings
        for role in plan:
            for chosen in plan[role].chosen:
                winners.add((role, chosen.rule))

        for failure in _failures(case, plan):
            failures.append(f"{member.name}: {failure}" if case.is_fleet else failure)
            if failing_plan is None:
                failing_plan = plan

    # A warning that many machines share is given once.
    warn_of([case.at.warning("invalid-value", warning) for warning in dict.fromkeys(warnings)])
    return CaseResult(case, policy, failures, winners, failing_plan)


def _idle_variables(case: Case, policy: Policy) -> dict[str, str]:
    """Return a failure for each of our variables that the test sets in vain, by its name.

    With such a variable, the test would not test what it says.
    """
    read = variables_read_by(policy)
    failures = {}
    for name in case.environ:
        if name.upper().startswith("CLPOLICY_") and name not in read:
            hint = did_you_mean(name, sorted(read))
            failures[name] = _with_hint(f"{name} has no effect in this test", hint)
    return failures


def _failures(case: Case, plan: Plan) -> Iterator[str]:
    """Yield each way in which the plan for one machine is not what the test expects."""
    if case.expected is None:  # The test says `expect: no_device`.
        if plan.ok:
            yield "expected a required role to get no device, but all have one"
        return

    # Binding would fail for lack of these, even if the test says nothing about them.
    for name in plan.missing:
        if name not in case.expected:
            yield f"{name}: this required role has no device"

    for name, expected in case.expected.items():
        if name not in plan:
            yield _with_hint(f"the policy has no role {quote(name)}", did_you_mean(name, plan))
            continue

        failures = list(_role_failures(expected, plan[name]))
        if expected:
            failures += _wrong_devices(expected, plan, name)
        for failure in failures:
            yield f"{name}: {failure}"


def _role_failures(expected: Expectation | None, role: RolePlan) -> Iterator[str]:
    """Compare the number of a role's devices, and its rule, lease and settings.

    ``expected`` is None if the role must get no device.
    """
    got = ", ".join(map(_described, role.chosen)) or "no device"
    if expected is None:
        if role.chosen:
            yield f"expected no device, got {got}"
        return

    # Without `count`, any number of devices but zero will do.
    if expected.devices is None:
        if not role.chosen:
            yield f"expected 1 device, got {got}"
    elif len(role.chosen) != expected.devices:
        yield f"expected {counted(expected.devices, 'device')}, got {got}"
    if not role.chosen:
        return

    # A role's rule, lease and settings are those of its first device, as in a binding.
    first = role.chosen[0]
    if expected.rule is not None and expected.rule != first.rule:
        yield f"expected {rule_label(expected.rule)}, got {_described(first)}"
    if expected.lease and expected.lease.lower() != first.lease:
        yield f"expected lease: {expected.lease}, got lease: {first.lease}"
    for key, value in expected.settings.items():
        if key not in first.settings or comparable(first.settings[key]) != comparable(value):
            yield f"expected the setting {key} = {value!r}, got {first.settings.get(key)!r}"


def _wrong_devices(expected: Expectation, plan: Plan, role: str) -> Iterator[str]:
    """Yield a failure for each of the role's devices that the test's ``device`` does not name.

    If that key holds a mapping, it is the condition ``expected.device``. Otherwise it is
    ``expected.selector``, such as ``gpu:1``.
    """
    # A name in a test must mean what it would in the policy, so it is resolved on the same facts.
    machine = with_corrections(plan.policy, plan.machine)
    condition = resolve_names(expected.device, machine.whole)
    for chosen in plan[role].chosen:
        reasons = condition.failures(chosen.facts)
        if reasons:
            yield f"expected {condition}, got {_described(chosen)}: {'; '.join(reasons)}"

    if expected.selector:
        selection = select(plan.policy, expected.selector, machine)
        wanted = series([quote(term.as_typed) for term in expected.selector.terms], "or")
        for chosen in plan[role].chosen:
            if not selection.condition.holds(chosen.facts):
                yield f"expected {wanted}, got {_described(chosen)}"


def _described(chosen: Candidate) -> str:
    return f"{chosen.facts.name} by {rule_label(chosen.rule)}"


def _with_hint(failure: str, hint: str | None) -> str:
    return f"{failure}; {hint}" if hint else failure
