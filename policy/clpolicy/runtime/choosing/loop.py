"""The one loop that places a policy's roles on devices that are free and known to work.

It observes the machine, asks `steps.py` what to do, does that, and goes round with what it has
learnt. It makes no context itself, so binding and the commands that only choose share it.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ...errors import PolicyError, warn
from ...evaluation.corrections import under_sites, with_corrections
from ...evaluation.demands import NO_CHANGES, Changes
from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.leasing import UNOCCUPIED, Occupancy
from ...evaluation.overrides import read_overrides
from ...facts.table import GAUGES, Facts
from ...language.model import Policy, facts_named
from ...language.names import with_names_resolved
from ...language.selectors import ParsedSelector, Selector, parse_selector
from ...machines.machine import Machine
from ...text import printable, quote
from ..drivers.probe import LiveMachine, with_addresses, with_missing
from ..opencl.faults import Fault
from .findings import DeviceFindings
from .health import HealthChecks
from .request import Request
from .sites import sites_in_force
from .steps import (
    CheckHealth,
    Finish,
    Reserve,
    RetryBusy,
    RunChecks,
    State,
    Step,
    Wait,
    after_looking,
    after_waiting,
    next_step,
    passed_over,
)

if TYPE_CHECKING:
    import pyopencl as cl

    from ..leases.holder import LeaseHolder, SharedDevices
    from .checks import PolicyChecks

    LiveSelector = Selector | cl.Device | Sequence[Selector | cl.Device]

T = TypeVar("T")

_LONGEST_BACK_OFF_SECONDS = 0.06


class DeviceFailedError(Exception):
    """Tells the loop that a role's context, queue or program could not be made on a device."""

    def __init__(
        self, role: str, device: Facts, reason: str, refusal: int | Fault | None = None
    ) -> None:
        self.role, self.device, self.reason = role, device, reason
        self.refusal = refusal  # of a context of its own: OpenCL's error code, or a child's fault


class Chooser:
    """Chooses for one reading of a policy on one listing of the machine, as often as asked.

    `is_building` says that the caller builds the roles' programs. With `sees_all=False`, the
    devices are an application's own: none gets the health check, and no other GPU is missed.
    """

    def __init__(
        self,
        request: Request,
        policy: Policy,
        live: LiveMachine,
        *,
        is_building: bool = False,
        sees_all: bool = True,
    ) -> None:
        self.request = request
        self._is_building, environment = is_building, request.environment
        self._sees_all = sees_all
        # A driver's problem may only be the sign of a card that is hidden or closed.
        self.live = with_missing(live) if sees_all and live.machine.problems else live
        self._sites = sites_in_force(environment, request.folder)
        arguments = request.arguments.with_selectors(self.as_plain_selector)
        # A variable that an enclosing `run` has obeyed is no typo, whatever this policy's roles.
        foreign = request.foreign.union(environment.outer.obeyed if environment.outer else ())
        self._overrides = read_overrides(policy, environment.given, arguments, foreign)
        named = self._overrides.facts.union(*map(facts_named, (policy, *self._sites)))
        self._reads_utilization = bool(named & GAUGES)
        self._reads_addresses = "pci" in named

        listed = self._listed()
        corrected = with_corrections(policy, listed)
        self.policy = with_names_resolved(policy, corrected.whole)  # for the programs' variants
        self._health = HealthChecks(live) if sees_all else None
        findings = self._health.known(listed) if self._health else DeviceFindings(listed)
        self.checks: PolicyChecks | None = None
        if policy.checks:
            from .checks import PolicyChecks

            self.checks = PolicyChecks(policy.checks, live, corrected.devices)
            findings = findings._replace(checks=self.checks.known())
        self.shared: SharedDevices | None = None  # the lease table, if the policy heeds it
        if policy.shares_hardware:
            from ..leases.holder import shared_devices

            self.shared = shared_devices(live.devices, environment)
            findings = findings.without_busy()  # what was busy may only have been leased

        self._state, self._ignores_leases = State(findings), False
        self._last_evaluator: tuple[DeviceFindings, Evaluator] | None = None
        self._warned_of: set[object] = set()  # the ids of devices, and the checks

    def choose(
        self,
        use: Callable[[Outcome, Changes], T],
        changes: Changes = NO_CHANGES,
        *,
        holder: LeaseHolder | None = None,
        deadline: float = 0,
        falls_back: bool = True,
        only_asks: bool = False,
    ) -> T:
        """Place the roles, and return what `use` makes of the outcome, whether or not it is ok.

        If `use` raises `DeviceFailedError`, the roles are placed again without that device; with
        `falls_back=False`, its cause comes out. A holder takes the leases, and waits for them
        until `deadline`, a monotonic time. With none, leased devices are only avoided.
        For a caller that `only_asks`, no check is run on a device that another has leased.
        """
        holder = holder if self.shared else None
        self._state = self._state.for_a_call(changes, bool(holder), deadline, only_asks)
        try:
            while True:
                step = self._decide_and_claim(holder) if holder else self._decide()
                if not isinstance(step, Finish):
                    self._take(step, holder)
                    continue
                if (
                    step.outcome.lacks_a_gpu or not step.outcome.plan.ok
                ) and self.look_for_missing():
                    continue
                self._warn_of_what_was_passed_over(step.outcome)
                try:
                    return use(step.outcome, self._state.changes)
                except DeviceFailedError as failure:
                    self._leave_out(failure, falls_back)
        finally:
            if holder:
                holder.leave_the_queue()

    def outcome(self) -> Outcome:
        """Choose for a command that takes no lease and makes no context."""
        return self.choose(lambda outcome, _: outcome, only_asks=True)

    def outcome_as_known(self, changes: Changes = NO_CHANGES) -> Outcome:
        """Place the roles by what is known so far, with no new check and no lease."""
        self._observe()
        return self.evaluator.run(changes, self._state.occupancy)

    @property
    def evaluator(self) -> Evaluator:
        return self._evaluator_for(self._state.findings)

    @property
    def findings(self) -> DeviceFindings:
        return self._state.findings

    def look_for_missing(self) -> bool:
        """Ask the system for GPUs that OpenCL does not list. Returns whether that found more."""
        before = self.live.machine.missing
        self.live = with_missing(self.live) if self._sees_all else self.live
        if self.live.machine.missing != before:
            self._learn(self.findings._replace(listed=self._listed()))
        return self.live.machine.missing != before

    def retry_busy_devices(self) -> None:
        """Give the devices that were busy another chance, and warn anew if they still are."""
        self._warned_of.difference_update(self.findings.busy)
        self._learn(self.findings.without_busy())

    def ignore_leases(self) -> None:
        self.shared, self._ignores_leases = None, True

    def leased_by_others(self) -> Mapping[str, str]:
        from ..leases.holder import leased_by_others

        return leased_by_others(self.live.devices, self.request.environment)

    def as_plain_selector(self, selector: LiveSelector) -> Selector:
        """Return a selector that the pure code can read: for pyopencl's device, its id."""
        if isinstance(selector, list | tuple):
            return [self._as_id(item) for item in selector]
        return self._as_id(selector)

    def _as_id(self, selector: Any) -> Selector:
        if not hasattr(selector, "int_ptr"):
            return cast("Selector", selector)
        for id, device in self.live.devices.items():
            if device.handle == selector.int_ptr:
                return id
        raise PolicyError(printable(f"{selector!r} is none of the devices that the roles can see"))

    def read_selector(self, selector: Selector, origin: str) -> ParsedSelector:
        """Parse a selector that comes after the bind, and read the facts that it needs."""
        parsed = parse_selector(selector, origin)
        if parsed.facts & {*GAUGES, "pci"}:
            self._reads_utilization |= bool(parsed.facts & GAUGES)
            self._reads_addresses |= "pci" in parsed.facts
            self._learn(self.findings._replace(listed=self._listed()))
        return parsed

    # Observing.

    def _observe(self, ticket: int | None = None) -> None:
        occupancy = self.shared.occupancy(ticket) if self.shared else UNOCCUPIED
        if not self.shared and self._must_know_of_leases():
            occupancy = Occupancy(self.leased_by_others())
        has_one_ended = self._state.occupancy.leased.keys() - occupancy.leased.keys()
        if has_one_ended and self._reads_utilization:
            self._learn(self.findings._replace(listed=self._listed()))
        self._state = after_looking(self._state, time.monotonic(), occupancy)

    def _must_know_of_leases(self) -> bool:
        """Whether others' leases matter to a policy that takes none, as they seldom do."""
        may_check = self._state.only_asks or self.checks is not None
        return not self._ignores_leases and (may_check or self.evaluator.has_ties)

    def _listed(self) -> Machine:
        machine = self.live.machine
        if self._reads_addresses:
            machine = with_addresses(machine, self.request.environment)
        if self._reads_utilization:
            from .utilization import with_utilization

            machine = with_utilization(machine, self.live.devices)
        return under_sites(self._sites, machine)

    def _evaluator_for(self, findings: DeviceFindings) -> Evaluator:
        findings = findings._replace(checked=frozenset())  # a check that passed changes nothing
        if not self._last_evaluator or self._last_evaluator[0] != findings:
            machine = findings.machine(self.policy)
            evaluator = Evaluator(self.policy, machine, self._overrides, self._is_building)
            self._last_evaluator = findings, evaluator
        return self._last_evaluator[1]

    # Deciding on a step, and taking it.

    def _decide(self, ticket: int | None = None) -> Step:
        self._observe(ticket)
        return next_step(self._state, self._evaluator_for)

    def _decide_and_claim(self, holder: LeaseHolder) -> Step:
        """Decide, and take the leases or the place in the queue, with no other process between.

        Returns `Reserve` only if another process has got there first all the same.
        """
        assert self.shared
        with self.shared.table.turn(self._state.deadline):
            while isinstance(step := self._decide(holder.ticket), Reserve):
                if not holder.reserve(self.shared, step.reservation):
                    self._state = self._state._replace(reserved=None)
                    return step
                self._state = self._state._replace(reserved=step.reservation, awaited=frozenset())
            if isinstance(step, Wait):
                holder.queue_up(self.shared, step.ids)
                self._state = self._state._replace(awaited=step.ids)
        return step

    def _take(self, step: Step, holder: LeaseHolder | None) -> None:
        match step:
            case CheckHealth(ids):
                assert self._health
                self._learn(self._health.run(self.findings, ids))
                self._warn_of({id for id in ids if not self._state.is_in_handover(id)})
            case RunChecks(pairs):
                assert self.checks
                results = {**self.findings.checks, **self.checks.run(pairs)}
                self._learn(self.findings._replace(checks=results))
            case RetryBusy(seconds):
                time.sleep(seconds)
                self._learn(self.findings.without_busy())
            case Reserve():
                # Or the two meet again. The shared generator is the program's, and may be seeded.
                time.sleep(random.SystemRandom().uniform(0, _LONGEST_BACK_OFF_SECONDS))
            case Wait(ids, seconds):
                assert self.shared and holder
                is_free = {id: id not in self._state.held_by_others for id in ids}
                has_changed = holder.wait(self.shared, is_free, seconds)
                self._state = after_waiting(self._state, has_changed)

    def _leave_out(self, failure: DeviceFailedError, falls_back: bool) -> None:
        """Leave a busy or broken device out, and strike any other off for the role."""
        role, device, cause = failure.role, failure.device, failure.__cause__
        problem = self._health and self._health.problem_of(device.id, failure.refusal, str(cause))
        if problem:
            self._learn(self.findings.with_problem(device.id, problem))
        if not falls_back:
            raise cause or failure from None
        if not problem:
            summary = failure.reason.partition("\n")[0].rstrip(":")
            changes = self._state.changes.excluding({role: {device.id: summary}})
            self._state = self._state._replace(changes=changes)
            subject = printable(f"{device.name} ({device.id})")
            warn(f"{subject} is struck off for role {quote(role)}: {failure.reason}")

    def _learn(self, findings: DeviceFindings) -> None:
        if set(findings.busy) - set(self.findings.busy):
            self._state = self._state._replace(busy_at=time.monotonic())
        self._state = self._state._replace(findings=findings)

    # Warning, once of each thing.

    def _warn_of_what_was_passed_over(self, outcome: Outcome) -> None:
        if self.checks:
            from .checks import why_it_never_builds

            for name in self.policy.checks:
                why = why_it_never_builds(name, self.findings.checks)
                if why and ("check", name) not in self._warned_of:
                    self._warned_of.add(("check", name))
                    warn(why)
        if self.findings.problems.keys() - self._warned_of:
            self._warn_of(passed_over(self._state, outcome, self._evaluator_for))

    def _warn_of(self, ids: set[str]) -> None:
        reasons = {id: why for id, why in self.findings.reasons.items() if id in ids}
        new = {id: why for id, why in reasons.items() if id not in self._warned_of}
        self._warned_of.update(new)
        for problem in self.live.machine.problems_of(new):
            warn(problem)
