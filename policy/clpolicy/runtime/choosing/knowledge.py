"""What has been found out about each of the live machine's devices. This module is pure.

A driver may list a device that does not work. The loop in `loop.py` finds that out device by
device, and collects the results in a `Knowledge`. It then evaluates the policy on a `Machine` that
shows all of those results. The terms are:

* The *health check* is clpolicy's own small kernel, which a device must get right before it is
  used. A *check* is a kernel of the policy's own, which conditions test with `passes`.
* A *verdict* is the result of either, which an earlier process has stored.
* A *fault* is what went wrong in one call to a driver. A *problem* is a fault together with its
  device and its likely fix.
* A *busy* device refuses a context for now, as when it is full. That is a problem, but it may pass.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...evaluation.evaluator import Evaluator
from ...evaluation.overrides import NO_OVERRIDES, Overrides
from ...evaluation.variants import needs_compiler
from ...facts.table import Facts
from ...frozen import EMPTY
from ...language.model import Policy
from ...machines.machine import Machine
from ...text import indented_log, printable, quote
from ..drivers.live import LiveMachine
from ..drivers.problems import Problem, fix_for_device
from ..drivers.tasks import TaskResult, result_from
from ..drivers.trials import Trial
from ..observing.observer import LINK_TOOL, Answers
from ..opencl.faults import Fault, FaultKind, Stage

CheckResults = Mapping[tuple[str, str], TaskResult]
"""How each of a policy's checks went on each device, by the device's id and the check's name."""

_SUPPOSED_FAILURE = TaskResult((Fault(FaultKind.WRONG_ANSWER, Stage.RUNNING),))


class Knowledge(NamedTuple):
    """The devices that the drivers list, and what has been learnt of each since, by id."""

    # The machine as the administrator's rules make it, with free memory and utilization if needed.
    listed: Machine
    problems: Mapping[str, Problem] = EMPTY  # of the devices that are broken or busy
    checkable: frozenset[str] = frozenset()  # the devices that need the health check before use
    checked: frozenset[str] = frozenset()  # the devices whose health check is behind them
    checks: CheckResults = EMPTY
    notes: tuple[str, ...] = ()  # for the explanation, such as why a health check was skipped
    # The devices with a good verdict on their health. They are not `checked` yet, because a process
    # may have died on one of them since.
    passed_before: frozenset[str] = frozenset()

    @property
    def unchecked(self) -> frozenset[str]:
        """The ids that still need the health check, and have no known problem."""
        return self.checkable - self.checked - self.problems.keys()

    @property
    def busy(self) -> list[str]:
        """The ids of the devices that refused a context when they were last tried."""
        return [id for id, problem in self.problems.items() if problem.is_busy]

    @property
    def reasons(self) -> dict[str, str]:
        """Why each device that has a problem cannot be used, in words for the user."""
        return {id: printable(str(problem)) for id, problem in self.problems.items()}

    def with_problem(self, id: str, problem: Problem) -> Knowledge:
        """Return the knowledge with a device's problem, in place of any earlier problem."""
        return self._replace(problems={**self.problems, id: problem})

    def without_busy(self) -> Knowledge:
        """Forget which devices were busy, so that they are tried again."""
        busy = self.busy
        problems = {id: problem for id, problem in self.problems.items() if id not in busy}
        return self._replace(problems=problems, checked=self.checked.difference(busy))

    def supposing_failed(self, id: str, checks: Iterable[str]) -> Knowledge:
        """Pretend that a device has failed these checks, to see whether that would matter."""
        results = dict(self.checks)
        for name in checks:
            results[id, name] = _SUPPOSED_FAILURE
        return self._replace(checks=results)

    def machine(self, policy: Policy) -> Machine:
        """Build the `Machine` on which the policy is evaluated.

        All that is known goes into that machine. A report holds the machine, so evaluating the
        policy on a report gives the same choice again.
        """
        machine = self.listed
        if policy.checks:
            machine = self._with_checks(policy)
        machine = replace(machine, notes=(*machine.notes, *self.notes))

        reasons = self.reasons
        for device in machine.devices:
            if device.id in reasons:
                roles = _roles_kept_off(device, self.problems[device.id], policy)
                machine = machine.without({device.id: reasons[device.id]}, roles)
        return machine

    def _with_checks(self, policy: Policy) -> Machine:
        """Return the machine with each device's `failed_checks`. A check not yet run has passed."""
        devices = []
        notes = list(self.listed.notes)
        # Go through the devices and the policy's checks, and not through the results, so that the
        # notes do not depend on the order in which the checks have run.
        for device in self.listed.devices:
            id = device.id
            failed = []
            for name in policy.checks:
                result = self.checks.get((id, name), TaskResult())
                if result.why_untried:
                    notes.append(
                        f"the check {name} was not run on {id}, and counts as passed: "
                        f"{result.why_untried}"
                    )
                elif result.fault:
                    failed.append(name)
                    notes.append(f"{id} fails the check {name}: it {result.fault}")
            devices.append(replace(device, failed_checks=tuple(sorted(failed))))
        return replace(self.listed, devices=tuple(devices), notes=tuple(notes))


def _roles_kept_off(device: Facts, problem: Problem, policy: Policy) -> list[str] | None:
    """Return the roles that a device's problem keeps off it, or None if that is every role.

    A device that makes a context and then fails to build source may still run binaries. So it stays
    open to the roles that need no compiler.
    """
    compiling = [role for role in policy.roles if needs_compiler(policy, role, device)]
    makes_a_context = not problem.is_busy and problem.cause[0].stage is not Stage.CONTEXT
    if makes_a_context and len(compiling) < len(policy.roles):
        return compiling
    return None


class _Cached(NamedTuple):
    """An evaluator, with the knowledge for which it was made."""

    knowledge: Knowledge
    evaluator: Evaluator


class Evaluators:
    """Makes the `Evaluator` of one policy for whatever is known at the moment.

    Making an evaluator ranks all devices anew, and most rounds of the loop learn nothing that
    changes the ranking. So the last evaluator is kept for reuse.
    """

    def __init__(
        self, policy: Policy, overrides: Overrides = NO_OVERRIDES, is_building: bool = False
    ) -> None:
        self.policy = policy
        self._overrides = overrides
        self._is_building = is_building
        self._last: _Cached | None = None

    def under(self, knowledge: Knowledge) -> Evaluator:
        """Return the evaluator of the policy on the machine that ``knowledge`` describes."""
        # Passing the health check changes no ranking, so it must not cost a new evaluator.
        knowledge = knowledge._replace(checked=frozenset())
        # A role that waits must not give a busy device up as if it were broken. So that device
        # stays in the machine, and `State.occupancy_under` reports it as taken.
        if self.policy.may_wait:
            knowledge = knowledge.without_busy()

        if not self._last or self._last.knowledge != knowledge:
            machine = knowledge.machine(self.policy)
            evaluator = Evaluator(self.policy, machine, self._overrides, self._is_building)
            self._last = _Cached(knowledge, evaluator)
        return self._last.evaluator


def known_health(live: LiveMachine, listed: Machine, answers: Answers) -> Knowledge:
    """Return what is known of the devices' health before any of them is checked.

    That is the faults that showed when the drivers were tried, and the verdicts on the health
    check. Raises `NotObservedError` if ``answers`` lacks a verdict.
    """
    observed = live.observed
    faults_by_key = {}
    for problem in observed.working.problems:
        for cause in problem.cause:
            faults_by_key[cause.device] = cause

    # The health check builds a kernel, so a device with no compiler does not get it.
    questions = {}
    for id, device in live.devices.items():
        if device.can_compile and not observed.why_no_health_check:
            questions[id] = Trial(device).verdict_question(observed.trial_setting)
    answers.require(questions.values())

    problems = {}
    passed = set()
    for id, device in live.devices.items():
        verdict = result_from(answers[questions[id]]) if id in questions else None
        fault = faults_by_key.get(device.key)
        if verdict and not fault:
            fault = verdict.fault

        if fault:
            problems[id] = problem_of(live, id, fault, answers[LINK_TOOL,])
        elif verdict:
            passed.add(id)

    notes = []
    if observed.why_no_health_check:
        notes.append(f"the health check was skipped: {observed.why_no_health_check}")
    return Knowledge(
        listed,
        problems,
        checkable=frozenset(questions),
        notes=tuple(notes),
        passed_before=frozenset(passed),
    )


def problem_of(
    live: LiveMachine, id: str, fault: Fault, missing_tool: str | None = None
) -> Problem:
    """Return a device's fault as a problem, with the likely fix and the device's driver.

    ``missing_tool`` names a program that PoCL needs to link a kernel, if the host lacks one.
    """
    device = live.devices[id]
    all_drivers = live.observed.working.drivers
    drivers = [driver for driver in all_drivers if driver.library in device.drivers]
    fix = fix_for_device(fault, device, missing_tool)
    return Problem(device, (fault,), fix, tuple(drivers[:1]))


def why_it_never_builds(name: str, results: CheckResults) -> str | None:
    """Return a message with the build log, if a check has built on no device that tried it.

    The cause is then usually a typing mistake, which must not look like bad hardware. Returns None
    if no device has tried the check, or if any device had another result than a build error.
    """
    build_errors = []
    for (_, check), result in results.items():
        if check != name or result.why_untried:
            continue
        fault = result.fault
        if not fault or fault.kind is not FaultKind.ERROR or fault.stage is not Stage.BUILDING:
            return None
        build_errors.append(fault)
    if not build_errors:
        return None

    first = build_errors[0]
    log = indented_log(first.log.strip() or first.detail)
    return f"the check {quote(name)} builds on no device that was tried:\n{log}"
