"""Placing a policy's roles on the live machine, on devices that are known to work."""

from __future__ import annotations

from dataclasses import replace

from ...errors import warn
from ...evaluation.changes import NO_CHANGES, Changes
from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.variants import needs_compiler
from ...language.model import Policy
from ...machines.machine import Machine
from .health import Health
from .probe import LiveMachine
from .request import Request


class Chooser:
    """Places the roles, tries the devices that they would get, and places again until all work.

    It makes no context, so binding and the commands that only choose share it. With
    `checks_health=False` no device is tried or judged.
    """

    def __init__(
        self, request: Request, policy: Policy, live: LiveMachine, checks_health: bool = True
    ) -> None:
        self.request, self.policy, self.live = request, policy, live
        self._health = Health(live) if checks_health else None
        self._warned_of: set[str] = set()
        self.evaluator = self._evaluator(self._machine())

    def choose(self, changes: Changes = NO_CHANGES) -> Outcome:
        outcome = self.evaluator.run(changes)
        while self._health and self._health.check(self._to_check(outcome)):
            self._warn_of(
                {option.device.id for chosen in outcome.chosen.values() for option in chosen}
            )
            self.evaluator = self._evaluator(self._machine())
            outcome = self.evaluator.run(changes)
        if self._health and self._health.faults.keys() - self._warned_of:
            self._warn_of(self._passed_over(outcome, changes))
        return outcome

    def forget_busy_devices(self) -> None:
        if self._health and self._health.forget_busy_devices():
            self._warned_of &= self._health.faults.keys()
            self.evaluator = self._evaluator(self._machine())

    def _evaluator(self, machine: Machine) -> Evaluator:
        request = self.request
        return Evaluator(self.policy, machine, request.environ, request.pins, request.local_rank)

    def _machine(self) -> Machine:
        """Return the machine with all that has been found out about its devices."""
        machine = self.live.machine
        if not self._health:
            return machine
        machine = replace(machine, notes=(*machine.notes, *self._health.notes))
        reasons = self._health.reasons()
        for device in (device for device in machine.devices if device.id in reasons):
            failure = {device.id: reasons[device.id]}
            judging = [
                role for role in self.policy.roles if needs_compiler(self.policy, role, device)
            ]
            # A device that cannot compile may still run binaries.
            if len(judging) < len(self.policy.roles) and self._health.fails_only_to_compute(
                device.id
            ):
                machine = machine.without(failure, roles=judging)
            else:
                machine = machine.without(failure)
        return machine

    def _to_check(self, outcome: Outcome) -> list[str]:
        return [
            option.device.id
            for role, chosen in outcome.chosen.items()
            for option in chosen
            if needs_compiler(self.policy, role, option.device)
        ]

    def _passed_over(self, outcome: Outcome, changes: Changes) -> set[str]:
        """Return the devices that a role would have preferred, had they all worked."""
        ids = set()
        for name, role in self._evaluator(self.live.machine).run(changes).plan.items():
            placed = {option.device.id for option in outcome.chosen[name]}
            ids.update({candidate.facts.id for candidate in role.chosen} - placed)
            for candidate in role.candidates:
                if candidate.facts.id in placed:
                    break
                ids.add(candidate.facts.id)
        return ids

    def _warn_of(self, ids: set[str]) -> None:
        """Warn, once, of each of these devices that has failed."""
        reasons = self._health.reasons() if self._health else {}
        new = {id: reasons[id] for id in ids - self._warned_of if id in reasons}
        self._warned_of.update(new)
        for problem in self.live.machine.problems_of(new):
            warn(problem)
