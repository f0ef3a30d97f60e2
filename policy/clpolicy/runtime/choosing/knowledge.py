"""All that has been found out about the live machine's devices. This module is pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from ...evaluation.evaluator import Evaluator
from ...evaluation.overrides import NO_OVERRIDES, Overrides
from ...evaluation.variants import needs_compiler
from ...frozen import EMPTY
from ...language.model import Policy
from ...machines.machine import Machine
from ...text import indented_log, printable, quote
from ..drivers.jobs import Result, result_from
from ..drivers.live import LiveMachine
from ..drivers.problems import Problem, fix_for_device
from ..drivers.trials import Trial
from ..observing.observer import LINK_TOOL, Answers
from ..opencl.faults import Fault, FaultKind, Stage

CheckResults = Mapping[tuple[str, str], Result]
"""How each of a policy's checks went on each device, by the device's id and the check's name."""

_SUPPOSED_FAILURE = Result((Fault(FaultKind.WRONG_ANSWER, Stage.RUNNING),))


class DeviceFindings(NamedTuple):
    """The drivers' listing, and what has been learnt of each device since. All is by id."""

    listed: Machine  # under the site's files, and with its utilization if that is needed
    problems: Mapping[str, Problem] = EMPTY
    checkable: frozenset[str] = frozenset()  # those that are to get the health check
    checked: frozenset[str] = frozenset()
    checks: CheckResults = EMPTY
    notes: tuple[str, ...] = ()
    passed_before: frozenset[str] = frozenset()  # those that have a good verdict on their health

    @property
    def unchecked(self) -> frozenset[str]:
        return self.checkable - self.checked - self.problems.keys()

    @property
    def busy(self) -> list[str]:
        return [id for id, problem in self.problems.items() if problem.is_busy]

    @property
    def reasons(self) -> dict[str, str]:
        """Why each device that has a problem cannot be used."""
        return {id: printable(str(problem)) for id, problem in self.problems.items()}

    def with_problem(self, id: str, problem: Problem) -> DeviceFindings:
        return self._replace(problems={**self.problems, id: problem})

    def without_busy(self) -> DeviceFindings:
        """Return the findings under which the devices that were busy get another chance."""
        busy = self.busy
        problems = {id: problem for id, problem in self.problems.items() if id not in busy}
        return self._replace(problems=problems, checked=self.checked.difference(busy))

    def supposing_failed(self, id: str, checks: Iterable[str]) -> DeviceFindings:
        failed = {(id, name): _SUPPOSED_FAILURE for name in checks}
        return self._replace(checks={**self.checks, **failed})

    def machine(self, policy: Policy) -> Machine:
        """Build the `Machine` that the policy is evaluated on, so that a report replays."""
        machine = self._with_checks(policy) if policy.checks else self.listed
        machine = replace(machine, notes=(*machine.notes, *self.notes))
        reasons = self.reasons
        for device in (device for device in machine.devices if device.id in reasons):
            problem = self.problems[device.id]
            compiling = [role for role in policy.roles if needs_compiler(policy, role, device)]
            # A device that makes a context and cannot compile may still run binaries.
            has_a_context = not problem.is_busy and problem.cause[0].stage is not Stage.CONTEXT
            is_of_use = has_a_context and len(compiling) < len(policy.roles)
            reason = {device.id: reasons[device.id]}
            machine = machine.without(reason, compiling if is_of_use else None)
        return machine

    def _with_checks(self, policy: Policy) -> Machine:
        failed: dict[str, list[str]] = {device.id: [] for device in self.listed.devices}
        notes = list(self.listed.notes)
        # The notes must not depend on the order in which the checks have run.
        for id, name in product(failed, policy.checks):
            result = self.checks.get((id, name), Result())
            if why := result.why_untried:
                notes.append(f"the check {name} was not run on {id}, and counts as passed: {why}")
            elif result.fault:
                failed[id].append(name)
                notes.append(f"{id} fails the check {name}: it {result.fault}")
        devices = (
            replace(d, failed_checks=tuple(sorted(failed[d.id]))) for d in self.listed.devices
        )
        return replace(self.listed, devices=tuple(devices), notes=tuple(notes))


class Evaluators:
    """Evaluates one policy under changing findings, and keeps the last evaluator for reuse."""

    def __init__(
        self, policy: Policy, overrides: Overrides = NO_OVERRIDES, is_building: bool = False
    ) -> None:
        self.policy = policy
        self._overrides = overrides
        self._is_building = is_building
        self._last: tuple[DeviceFindings, Evaluator] | None = None

    def under(self, findings: DeviceFindings) -> Evaluator:
        findings = findings._replace(checked=frozenset())  # A check that passed changes nothing.
        # A role that waits must not give a busy device up. `State.occupancy_under` tells of it.
        if self.policy.may_wait:
            findings = findings.without_busy()
        if not self._last or self._last[0] != findings:
            machine = findings.machine(self.policy)
            evaluator = Evaluator(self.policy, machine, self._overrides, self._is_building)
            self._last = findings, evaluator
        return self._last[1]


def known_health(live: LiveMachine, listed: Machine, answers: Answers) -> DeviceFindings:
    """Return what the vetting of the drivers and the verdicts on the health check say."""
    observed = live.observed
    faults = {}
    for problem in observed.working.problems:
        faults.update({fault.device: fault for fault in problem.cause})
    questions = {}
    for id, device in live.devices.items():
        if device.can_compile and not observed.why_no_health_check:
            questions[id] = Trial(device).verdict_question(observed.trial_setting)
    answers.require(questions.values())

    problems, passed = {}, set()
    for id, device in live.devices.items():
        verdict = result_from(answers[questions[id]]) if id in questions else None
        fault = faults.get(device.key) or (verdict.fault if verdict else None)
        if fault:
            problems[id] = problem_of(live, id, fault, answers[LINK_TOOL,])
        elif verdict:
            passed.add(id)
    why = observed.why_no_health_check
    notes = (f"the health check was skipped: {why}",) if why else ()
    return DeviceFindings(
        listed, problems, frozenset(questions), notes=notes, passed_before=frozenset(passed)
    )


def problem_of(
    live: LiveMachine, id: str, fault: Fault, missing_tool: str | None = None
) -> Problem:
    """Return a device's fault as a problem, with the likely fix and the device's driver."""
    device = live.devices[id]
    drivers = [d for d in live.observed.working.drivers if d.library in device.drivers]
    fix = fix_for_device(fault, device, missing_tool)
    return Problem(device, (fault,), fix, tuple(drivers[:1]))


def why_it_never_builds(name: str, results: CheckResults) -> str | None:
    """Give the log of a check that built on no device, which must not look like bad hardware."""
    faults = [r.fault for (_, n), r in results.items() if n == name and not r.why_untried]
    errors = [f for f in faults if f and (f.kind, f.stage) == (FaultKind.ERROR, Stage.BUILDING)]
    if not errors or len(errors) < len(faults):
        return None
    log = indented_log(errors[0].log.strip() or errors[0].detail)
    return f"the check {quote(name)} builds on no device that was tried:\n{log}"
