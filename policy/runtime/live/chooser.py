"""Placing a policy's roles on the live machine, on devices that are free and known to work."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...errors import PolicyError, warn
from ...evaluation.changes import NO_CHANGES, Changes
from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.leasing import UNOCCUPIED, Occupancy
from ...evaluation.variants import needs_compiler
from ...language.conditions import tests_in
from ...language.model import Policy, policy_conditions
from ...language.selectors import Selector
from ...machines.machine import Machine
from ...text import printable
from .. import process
from ..hiding.inherited import inherited
from .gauges import is_idle
from .knowledge import Knowledge, names_a_gauge
from .probe import LiveMachine
from .request import Request

if TYPE_CHECKING:
    import pyopencl as cl

    from .lessee import Lessee
    from .occupancy import Observer

# The gauges, `free_memory` and `utilization`, can lag this far behind the end of a lease.
_SETTLING_SECONDS = 1.0
# A holder's lease can end before its driver has let go of the card.
_HANDOVER_SECONDS, _HANDOVER_PAUSE_SECONDS = 5.0, 0.25
_BUSY_RETRY_SECONDS = 2.0  # of a process that is waiting for a lease anyway


class Chooser:
    """Places the roles, tries the devices that they would get, and places again until all work.

    It makes no context, so binding and the commands that only choose share it. With
    `checks_health=False` no device gets the health check.
    """

    def __init__(
        self,
        request: Request,
        policy: Policy,
        live: LiveMachine,
        checks_health: bool = True,
        is_building: bool = False,
    ) -> None:
        self._is_building, outer = is_building, inherited()
        self._foreign = request.foreign.union(outer.obeyed if outer else ())
        self.request, self.policy, self.live = request, policy, live
        self._known = Knowledge(request, policy, live, checks_health)
        self._pins = {role: self._device_as_id(pin) for role, pin in request.pins.items()}
        self._warned_of: set[str] = set()
        self._occupancy = UNOCCUPIED  # as of the last placement
        self._leased: set[str] = set()  # the ids that others had leased then
        self._released: dict[str, float] = {}  # by id, when a lease was seen to have ended
        self._observer: Observer | None = None
        if policy.shares_hardware:
            from ..sharing.marks import lease_folder_path
            from .occupancy import Observer

            folder = process.state.claims.folder(lease_folder_path(request.environ))
            self._observer = Observer(folder, live.lease_keys)
            if self._known.health:  # what was busy may only have been leased
                self._known.health.forget_busy_devices()
        self._renew_evaluator()

    def choose(
        self, changes: Changes = NO_CHANGES, lessee: Lessee | None = None, deadline: float = 0
    ) -> Outcome:
        """Return a placement whose devices have passed the health check and the policy's checks.

        A lessee takes the leases, and waits for them until `deadline`, a monotonic time. With no
        lessee, devices that others have leased are avoided, but no lease is taken.
        """
        while True:
            self._await_handover(deadline)
            outcome = self.place(changes, lessee, deadline)
            lacks_its_leases = lessee and self._observer and not outcome.plan.ok
            has_learnt = not lacks_its_leases and self._check_health(outcome)
            if not has_learnt and not self._run_checks(outcome, changes):
                break
            self._renew_evaluator()
        if self._known.checks:
            self._known.checks.warn_of_those_that_never_build()
        if self._known.health and self._known.health.faults.keys() - self._warned_of:
            self._warn_of(self._passed_over(outcome, changes))
        return outcome

    def place(self, changes: Changes, lessee: Lessee | None = None, deadline: float = 0) -> Outcome:
        """Place the roles as `choose` does, but by what is known so far, with no new check."""
        retry_at = time.monotonic() + _BUSY_RETRY_SECONDS

        def evaluate_with(occupancy: Occupancy) -> Outcome:
            if time.monotonic() > retry_at:
                self._retry_busy_devices()
            self._occupancy = self._settled(occupancy)
            return self.evaluator.run(changes, self._occupancy)

        if self._observer and lessee:
            return lessee.place(self._observer, evaluate_with, deadline)
        return evaluate_with(self._observer.occupancy() if self._observer else UNOCCUPIED)

    def broken_checks(self, role: str) -> list[str]:
        """Say which of the checks that the policy tests cannot be read, or build nowhere."""
        if not self._known.checks:
            return []
        tests = (t for condition in policy_conditions(self.policy) for t in tests_in(condition))
        names = {name for test in tests if test.fact == "failed_checks" for name in test.terms}
        candidates = self._evaluator(self._known.listed).run().plan[role].candidates
        return self._known.checks.broken(sorted(names), [c.facts.id for c in candidates])

    def ignore_leases(self) -> None:
        self._observer = None

    def selector(self, selector: Selector | cl.Device) -> Selector:
        """Return a selector that the pure code can read, and read the gauges if it names one."""
        if names_a_gauge([selector]):
            self._known.has_gauges = True
            self._read_gauges()
        return self._device_as_id(selector)

    @property
    def busy_devices(self) -> list[str]:
        return self._known.health.busy_devices if self._known.health else []

    def forget_busy_devices(self) -> None:
        self._warned_of -= {*self.busy_devices}
        self._retry_busy_devices()

    def note_refusal(self, id: str, error: cl.Error) -> bool:
        """Leave out a device that has refused a context, if it is only busy. Returns whether so."""
        if not (self._known.health and self._known.health.note_refusal(id, error)):
            return False
        self._renew_evaluator()
        return True

    def _retry_busy_devices(self) -> None:
        if self._known.health and self._known.health.forget_busy_devices():
            self._renew_evaluator()

    def _await_handover(self, deadline: float) -> None:
        """Try a busy device again if its lease has only just ended. Ours stays meanwhile."""
        is_recent = any(self._free_for(id) < _HANDOVER_SECONDS for id in self.busy_devices)
        if is_recent and time.monotonic() < deadline:
            time.sleep(_HANDOVER_PAUSE_SECONDS)
            self._retry_busy_devices()

    def _free_for(self, id: str) -> float:
        """Return the seconds since another process's lease on the device was seen to end."""
        return time.monotonic() - self._released.get(id, -math.inf)

    def _device_as_id(self, selector: Selector | cl.Device) -> Selector:
        if not hasattr(selector, "int_ptr"):
            return selector
        for id, handle in self.live.handles.items():
            if handle.device == selector.int_ptr:
                return id
        raise PolicyError(printable(f"{selector!r} is none of the devices that the roles can see"))

    def _evaluator(self, machine: Machine) -> Evaluator:
        request = self.request
        return Evaluator(
            self.policy,
            machine,
            request.environ,
            self._pins,
            request.local_rank,
            self._is_building,
            self._foreign,
        )

    def _renew_evaluator(self) -> None:
        self.evaluator = self._evaluator(self._known.machine())

    def _read_gauges(self) -> None:
        self._known.read_gauges()
        self._renew_evaluator()

    def _settled(self, occupancy: Occupancy) -> Occupancy:
        """Count a device as leased for a moment longer, while the gauges still show its holder."""
        ended = self._occupancy.leased.keys() - occupancy.leased.keys()
        self._released |= dict.fromkeys(self._leased - occupancy.leased.keys(), time.monotonic())
        self._leased = set(occupancy.leased)
        if not self._known.has_gauges or not ended:
            return occupancy
        self._read_gauges()
        settling = {
            device.id: self._occupancy.leased[device.id]
            for device in self._known.listed.devices
            if device.id in ended
            and self._free_for(device.id) < _SETTLING_SECONDS
            and not is_idle(device)
        }
        return occupancy._replace(leased={**occupancy.leased, **settling})

    def _check_health(self, outcome: Outcome) -> bool:
        """Check the chosen devices. Returns whether anything was learnt."""
        if not (health := self._known.health):
            return False
        ids = [
            option.device.id
            for role, chosen in outcome.chosen.items()
            for option in chosen
            if health.is_to_check(option.device.id)
            and needs_compiler(self.policy, role, option.device)
        ]
        if not ids or not health.check(ids):
            return False
        self._warn_of({id for id in ids if self._free_for(id) > _HANDOVER_SECONDS})
        return True

    def _run_checks(self, outcome: Outcome, changes: Changes) -> bool:
        """Run those of the policy's checks that could change the choice. Returns whether any."""
        if not (checks := self._known.checks):
            return False
        from ...evaluation.checks import can_gain_by_failing, choice_in, deciding_checks

        pins = [*self.evaluator.overrides.pins.values(), *changes.pins.values()]
        ids = {option.device.id for chosen in outcome.chosen.values() for option in chosen}
        if can_gain_by_failing(self.policy, [pin.condition for pin in pins]):
            ids.update(self.live.handles)
        untried = {id: names for id in sorted(ids) if (names := checks.untried(id))}
        if not untried:
            return False
        choice, pairs = choice_in(outcome), list[tuple[str, str]]()
        for id in untried:

            def would_change(names: Sequence[str], id: str = id) -> bool:
                machine = self._known.machine(supposing=[(id, name) for name in names])
                supposed = self._evaluator(machine).run(changes, self._occupancy)
                return choice_in(supposed) != choice

            pairs += [(id, name) for name in deciding_checks(untried[id], would_change)]
        checks.run(pairs)
        return bool(pairs)

    def _passed_over(self, outcome: Outcome, changes: Changes) -> set[str]:
        """Return the devices that a role would have preferred, had they all worked."""
        ids = set()
        hoped = self._evaluator(self._known.machine(ignore_faults=True)).run(
            changes, self._occupancy
        )
        for name, role in hoped.plan.items():
            placed = {option.device.id for option in outcome.chosen[name]}
            ids.update({candidate.facts.id for candidate in role.chosen} - placed)
            for candidate in role.candidates:
                if candidate.facts.id in placed:
                    break
                ids.add(candidate.facts.id)
        return ids

    def _warn_of(self, ids: set[str]) -> None:
        """Warn, once, of each of these devices that has failed."""
        reasons = self._known.health.reasons() if self._known.health else {}
        new = {id: reasons[id] for id in ids - self._warned_of if id in reasons}
        self._warned_of.update(new)
        for problem in self.live.machine.problems_of(new):
            warn(problem)
