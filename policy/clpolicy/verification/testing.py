"""Running the cases of test files."""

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
    policy: Policy  # as the test's variables have made it
    failures: list[str]
    winners: set[tuple[str, str]]  # each role with a rule that gave it a device
    failing_plan: Plan | None = None  # the first, to explain


class Uncovered(NamedTuple):
    role: str
    rule: str
    at: Position


def run_case(case: Case) -> CaseResult:
    try:
        return _run(case)
    except PolicyError as error:
        message = f"the test {quote(case.name)} cannot be run: {' '.join(str(error).split())}"
        raise InvalidFileError([case.at.error("invalid-value", message)]) from error


def _run(case: Case) -> CaseResult:
    policy = policy_in_force(case.policy, case.environ, case.folder)
    idle = _idle_variables(case, policy)
    environ = {name: value for name, value in case.environ.items() if name not in idle}
    overrides = read_overrides(policy, environ, case.arguments)
    result, warnings = CaseResult(case, policy, list(idle.values()), set()), dict[str, None]()
    for name, machine, findings, _ in case.machines:
        if machine is None:
            result.failures.append(f"{name} cannot be read: {errors_in(findings)[0].message}")
            continue
        plan = Evaluator(policy, machine, overrides).run().plan
        warnings |= dict.fromkeys(plan.warnings)
        result.winners.update((role, c.rule) for role in plan for c in plan[role].chosen)
        failures = [f"{name}: {text}" if case.is_fleet else text for text in _failures(case, plan)]
        result.failures.extend(failures)
        if failures and result.failing_plan is None:
            result = result._replace(failing_plan=plan)
    warn_of([case.at.warning("invalid-value", warning) for warning in warnings])
    return result


def unchecked(results: Sequence[CaseResult]) -> list[str]:
    """Return a note on each file that the tests passed over, and each fact that they lacked."""
    gaps = Gaps()
    for result in results:
        for name, machine, _, _ in result.case.machines:
            if machine:
                gaps.add(result.policy, name, machine)
    skipped = (member.why_skipped for result in results for member in result.case.skipped)
    return [*dict.fromkeys(skipped), *gaps.notes()]


def never_won(results: Sequence[CaseResult]) -> list[Uncovered]:
    won: dict[Uncovered, bool] = {}
    for result in results:
        for name, role in result.policy.roles.items():
            for rule in role.rules:
                key = Uncovered(name, rule.name, rule.at._replace(path=normpath(rule.at.path)))
                won[key] = won.get(key, False) or (name, rule.name) in result.winners
    return [rule for rule, has_won in won.items() if not has_won]


def _idle_variables(case: Case, policy: Policy) -> dict[str, str]:
    """Return a failure for each variable with no effect: the test would not test what it says."""
    read, failures = variables_read_by(policy), {}
    for name in case.environ:
        if name.upper().startswith("CLPOLICY_") and name not in read:
            hint = did_you_mean(name, sorted(read))
            failures[name] = f"{name} has no effect in this test" + (f"; {hint}" if hint else "")
    return failures


def _failures(case: Case, plan: Plan) -> Iterator[str]:
    if case.expected is None:
        if plan.ok:
            yield "expected a required role to be unplaced, but all are placed"
        return
    for name in plan.missing:
        if name not in case.expected:
            yield f"{name}: this required role has no device"
    for name, expected in case.expected.items():
        if name not in plan:
            hint = did_you_mean(name, plan)
            yield f"the policy has no role {quote(name)}" + (f"; {hint}" if hint else "")
            continue
        yield from (f"{name}: {failure}" for failure in _role_failures(expected, plan[name]))
        if expected:
            yield from (f"{name}: {failure}" for failure in _wrong_devices(expected, plan, name))


def _wrong_devices(expected: Expectation, plan: Plan, role: str) -> Iterator[str]:
    """Yield a failure for each of the role's devices that the test's `device` does not name."""
    machine = with_corrections(plan.policy, plan.machine)
    condition = resolve_names(expected.device, machine.whole)
    for chosen in plan[role].chosen:
        if reasons := condition.failures(chosen.facts):
            yield f"expected {condition}, got {_described(chosen)}: {'; '.join(reasons)}"
    if not (selector := expected.selector):
        return
    selection = select(plan.policy, selector, machine)
    wanted = series((quote(term.as_typed) for term in selector.terms), "or")
    for chosen in plan[role].chosen:
        if not selection.condition.holds(chosen.facts):
            yield f"expected {wanted}, got {_described(chosen)}"


def _role_failures(expected: Expectation | None, role: RolePlan) -> Iterator[str]:
    got = ", ".join(map(_described, role.chosen)) or "no device"
    if expected is None:
        if role.chosen:
            yield f"expected no device, got {got}"
        return
    wanted = 1 if expected.devices is None else expected.devices
    if len(role.chosen) != wanted and (expected.devices is not None or not role.chosen):
        yield f"expected {counted(wanted, 'device')}, got {got}"
    # The role's rule and settings are those of its first device, as in a binding.
    for first in role.chosen[:1]:
        if expected.rule not in (None, first.rule):
            yield f"expected {rule_label(expected.rule or '')}, got {_described(first)}"
        if expected.lease and expected.lease.lower() != first.lease:
            yield f"expected lease: {expected.lease}, got lease: {first.lease}"
        for key, value in expected.settings.items():
            if key not in first.settings or comparable(first.settings[key]) != comparable(value):
                yield f"expected the setting {key} = {value!r}, got {first.settings.get(key)!r}"


def _described(chosen: Candidate) -> str:
    return f"{chosen.facts.name} by {rule_label(chosen.rule)}"
