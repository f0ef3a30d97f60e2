"""All that has been found out about the live machine's devices. This module is pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...evaluation.variants import needs_compiler
from ...frozen import EMPTY
from ...language.model import Policy
from ...machines.machine import Machine
from ...text import printable
from ..drivers.jobs import Result
from ..drivers.problems import Problem
from ..opencl.faults import Fault, FaultKind, Stage

_SUPPOSED_FAILURE = Result((Fault(FaultKind.WRONG_ANSWER, Stage.RUNNING),))


class DeviceFindings(NamedTuple):
    """The drivers' listing, and what has been learnt of each device since. All is by id."""

    listed: Machine  # under the site's files, and with its utilization if that is needed
    problems: Mapping[str, Problem] = EMPTY
    checkable: frozenset[str] = frozenset()  # those that are to get the health check
    checked: frozenset[str] = frozenset()
    checks: Mapping[tuple[str, str], Result] = EMPTY  # the policy's own, by id and name
    notes: tuple[str, ...] = ()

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
        machine = self._with_checks() if policy.checks else self.listed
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

    def _with_checks(self) -> Machine:
        failed: dict[str, list[str]] = {device.id: [] for device in self.listed.devices}
        notes = list(self.listed.notes)
        for (id, name), result in self.checks.items():
            if why := result.why_untried:
                notes.append(f"the check {name} was not run on {id}, and counts as passed: {why}")
            elif result.fault:
                failed[id].append(name)
                notes.append(f"{id} fails the check {name}: it {result.fault}")
        devices = (
            replace(d, failed_checks=tuple(sorted(failed[d.id]))) for d in self.listed.devices
        )
        return replace(self.listed, devices=tuple(devices), notes=tuple(notes))
