"""The one loop that places a policy's roles on devices that are free and known to work.

In each round it looks at the table of leases, asks `steps.py` what to do, and does that. It decides
nothing itself. It makes no context either, so binding and the commands that only choose share it.
"""

from __future__ import annotations

import random
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ...errors import warn
from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.occupancy import UNOCCUPIED, Occupancy, Reservation
from ...evaluation.placement import NO_CHANGES, Changes
from ...facts.table import GAUGES
from ...language.model import Policy
from ...language.selectors import ParsedSelector, Selector, origin_of, parse_selector
from ...text import printable, quote
from ..drivers.live import LiveMachine, observe_live_machine, with_handles
from ..drivers.records import Runtime
from ..drivers.trials import Trial
from ..observing.observer import VERDICT, Observer
from ..opencl.devices import lease_keys_of
from ..opencl.faults import Fault
from ..system.usage import nvml_loaded, read_usage
from .deciding import evaluators_for, first_state, policy_checks, relisted
from .health import check_health
from .knowledge import DeviceFindings, problem_of
from .memory import addresses_of, own_usages, with_gauges
from .observation import Request
from .situation import Policies, Situation, situation_of
from .steps import (
    BackOff,
    CheckHealth,
    Finish,
    LookForMissing,
    Reserve,
    RetryBusy,
    RunChecks,
    State,
    Step,
    Wait,
    after_failure,
    after_learning,
    after_looking,
    after_reading_memory,
    after_waiting,
    lease_question,
    memory_question,
    next_step,
    warnings_after_checking,
    warnings_at_the_end,
)

if TYPE_CHECKING:
    from ..leases.devices import SharedDevices
    from ..leases.holder import LeaseHolder
    from .site_watch import SiteWatch


def new_chooser(
    request: Request, policies: Policies, runtime: Runtime, observer: Observer
) -> Chooser:
    """Return a chooser that knows only what earlier processes have left in the cache."""
    for warning in policies.warnings:
        warn(warning)
    live = observe_live_machine(runtime, observer)
    situation = observer.complete(partial(situation_of, request, policies, live))
    situation = _with_fresh_gauges(situation, observer)
    state = observer.complete(partial(first_state, situation))
    return Chooser(situation, state, runtime, observer)


class Chooser:
    """Chooses for one reading of a policy on one listing of the machine, as often as asked.

    A *call* is one wish for a placement. It starts with `begin`. Then `choose` gives an outcome,
    and if a device fails as that is carried out, `leave_out` and `choose` give the next.
    """

    def __init__(
        self, situation: Situation, state: State, runtime: Runtime, observer: Observer
    ) -> None:
        self.runtime = runtime
        self._observer = observer
        self._situation = situation._replace(live=with_handles(situation.live, runtime))
        self._state = state
        self._holder: LeaseHolder | None = None
        self._turn: ExitStack | None = None
        self._site_watch: SiteWatch | None = None
        self._nvml: ExitStack | None = None

    @property
    def policy(self) -> Policy:
        return self._state.evaluators.policy

    @property
    def live(self) -> LiveMachine:
        return self._situation.live

    @property
    def findings(self) -> DeviceFindings:
        return self._state.findings

    @property
    def occupancy(self) -> Occupancy:
        """What other jobs were doing with the devices at the last look."""
        return self._state.occupancy

    @property
    def evaluator(self) -> Evaluator:
        return self._state.evaluator

    @property
    def changes(self) -> Changes:
        """What the present call must respect, with the devices that it has struck off."""
        return self._state.changes

    @cached_property
    def shared(self) -> SharedDevices:
        """The table of leases, for a policy that shares hardware. Raises `PolicyError`."""
        from ..leases.devices import shared_devices

        return shared_devices(lease_keys_of(self.live.devices), self.runtime.environment)

    def begin(
        self,
        changes: Changes = NO_CHANGES,
        holder: LeaseHolder | None = None,
        deadline: float = 0,
        *,
        only_asks: bool = False,
        ignores_leases: bool = False,
    ) -> None:
        """Start a call. A ``holder`` takes the leases, and waits for them until ``deadline``.

        Only `run` and a policy that shares hardware have a holder. With none, leased devices are
        only avoided. For a caller that ``only_asks``, no check is run on another's device.
        """
        self._holder = holder
        self._state = self._state.for_a_call(
            changes,
            deadline,
            takes_leases=bool(self._holder),
            only_asks=only_asks,
            ignores_leases=ignores_leases,
        )
        self._site_watch = None
        self._read_memory(self.live.devices.keys())

    def choose(self) -> Outcome:
        """Take steps until nothing more can be learnt. The outcome's plan may not be ok."""
        try:
            while not isinstance(step := self._next_step(), Finish):
                self._take(step)
        finally:
            self._end_the_turn()
            if self._nvml:
                self._nvml.close()
                self._nvml = None
            if self._holder:
                self._holder.leave_the_queue()
        self._warn(warnings_at_the_end(self._state, step.outcome))
        return step.outcome

    def leave_out(self, role: str, id: str, reason: str, fault: Fault | None) -> None:
        """Take note that a role could not use a device. With a ``fault``, no role can use it."""
        # Whoever has turned the health check off wants no verdict on a device, so a refused context
        # then counts only against this role. But `run` and a role that waits must know that the
        # device is busy, since they treat it as taken and not as broken.
        checks_health = not self.runtime.environment.why_no_health_check
        counts_for_all_roles = checks_health or self.policy.has_a_job or self.policy.may_wait
        problem = problem_of(self.live, id, fault) if fault and counts_for_all_roles else None
        state = self._state._replace(now=time.monotonic())
        self._state = after_failure(state, role, id, reason, problem)
        if not problem:
            name = next(each.name for each in self.evaluator.corrected.devices if each.id == id)
            subject = printable(f"{name} ({id})")
            warn(f"{subject} is struck off for role {quote(role)}: {reason}")

    def ask(self, ignores_leases: bool = False) -> Outcome:
        """Choose for a command that takes no lease and makes no context."""
        self.begin(only_asks=True, ignores_leases=ignores_leases)
        return self.choose()

    def outcome_as_known(self, changes: Changes = NO_CHANGES) -> Outcome:
        """Place the roles by what is known so far, with no new check and no lease."""
        self._look_at_leases()
        return self._state._replace(changes=changes).outcome_under(self.findings)

    def look_for_missing(self) -> None:
        """Ask the system for GPUs that OpenCL does not list, unless that has been done."""
        self._relist(self._observer.complete(self._situation.with_missing))

    def retry_busy_devices(self) -> None:
        """Give the devices that were busy another chance, and warn anew if they still are."""
        warned_of = self._state.warned_of.difference(self.findings.busy)
        self._state = self._state._replace(warned_of=warned_of)
        self._learn(self.findings.without_busy())

    def leased_by_others(self) -> Mapping[str, str]:
        from ..leases.devices import leased_by_others

        return leased_by_others(lease_keys_of(self.live.devices), self.runtime.environment)

    def read_selector(self, selector: Selector) -> ParsedSelector:
        """Parse a selector that comes after the bind, and find out the facts that it needs."""
        parsed = parse_selector(selector, origin_of(selector))
        if parsed.facts & {*GAUGES, "pci"}:
            needed = self._situation.facts_needed | parsed.facts
            situation = self._situation._replace(facts_needed=needed)
            self._relist(_with_fresh_gauges(situation, self._observer))
        return parsed

    def why_check_is_broken(self, name: str, candidates: Sequence[str]) -> str | None:
        checks = policy_checks(self._situation, self.findings)
        return checks.why_broken(name, candidates, self.runtime)

    # Observing.

    def _next_step(self) -> Step:
        if self._holder and not self._turn:
            # No other process may come between this look and the lease or ticket that follows.
            self._turn = ExitStack()
            self._turn.enter_context(self.shared.table.turn(self._state.deadline))
        self._look_at_leases()
        step = next_step(self._state)
        # A site's file that has become invalid does not end the wait, since it may be mended in
        # time. But no job may start under it, because it might deny the very card.
        if self._site_watch and self._site_watch.error and not isinstance(step, Wait | RetryBusy):
            raise self._site_watch.error
        return step

    def _end_the_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            turn.close()

    def _look_at_leases(self) -> None:
        occupancy = UNOCCUPIED
        if question := lease_question(self._state, lease_keys_of(self.live.devices)):
            if self._holder and self._holder.ticket:  # Those behind it in the queue do not count.
                occupancy = self.shared.occupancy(self._holder.ticket)
            else:
                occupancy = self._observer.answer_now(question)
            # The observation keeps the first look. Later ones show this process's own leases.
            self._observer.answers.setdefault(question, occupancy)

        if ended := self._state.occupancy.leased.keys() - occupancy.leased.keys():
            self._read_memory(ended)
            if self._situation.needs_gauges:
                self._relist(_with_fresh_gauges(self._situation, self._observer))
        self._state = after_looking(self._state, time.monotonic(), occupancy)

    def _read_memory(self, ids: Container[str]) -> None:
        """Find out which of these devices are occupied, if that matters to the choice."""
        if question := memory_question(self._state, self.live.devices, ids):
            filled = self._observer.answer_now(question)
            self._observer.answers.setdefault(question, filled)
            self._state = after_reading_memory(self._state, filled, ids)

    def _catch_up(self) -> None:
        """Observe again what a wait can have outdated: the site's files, the gauges and memory."""
        situation, observer = self._situation, self._observer
        if not self._site_watch:
            from .site_watch import SiteWatch

            environment, warned_of = self.runtime.environment, situation.as_read.warnings
            self._site_watch = SiteWatch(
                situation.request, environment, observer.answers, warned_of
            )

        # The watch reports its first reading as a change. With no file then or now, it is none.
        sites = self._site_watch.changed_sites()
        if sites is not None and (sites or situation.as_read.sites):
            changed = observer.complete(partial(situation.with_new_sites, sites))
            self._relist(_with_fresh_gauges(changed, observer))
            # A site's `lease` and its corrections change the policy too, and not only the machine.
            evaluators = evaluators_for(self._situation, self.findings.listed)
            self._state = self._state._replace(evaluators=evaluators)
        else:
            fresh = _with_fresh_gauges(situation, observer)
            if fresh.gauges != situation.gauges:
                self._relist(fresh)

        # A held card is skipped, since `_look_at_leases` reads its memory when its lease ends.
        self._read_memory(self.live.devices.keys() - self.occupancy.held)

    def _relist(self, situation: Situation) -> None:
        self._state = self._observer.complete(partial(relisted, self._state, situation))
        self._situation = situation

    # Taking a step.

    def _take(self, step: Step) -> None:
        if not isinstance(step, Reserve | Wait):  # Only these two write to the table.
            self._end_the_turn()
        match step:
            case Reserve(reservation):
                self._reserve(reservation)
            case Wait():
                self._wait(step)
            case BackOff(most_seconds):
                # The ranks of one job often seed the shared generator alike.
                time.sleep(random.SystemRandom().uniform(0, most_seconds))
                self._state = self._state._replace(has_collided=False)
            case RetryBusy(seconds):
                time.sleep(seconds)
                self._learn(self.findings.without_busy())
            case CheckHealth(ids):
                self._check_health(ids)
            case RunChecks(pairs):
                results = policy_checks(self._situation, self.findings).run(pairs, self.runtime)
                self._learn(self.findings._replace(checks={**self.findings.checks, **results}))
                self._observer.forget(VERDICT)
            case LookForMissing():
                self.look_for_missing()

    def _reserve(self, reservation: Reservation) -> None:
        assert self._holder
        if self._holder.reserve(self.shared, reservation):
            self._state = self._state._replace(reserved=reservation)
        else:
            self._state = self._state._replace(reserved=None, has_collided=True)

    def _wait(self, step: Wait) -> None:
        """Stand in the queue until the time is up, or until anything that matters has changed."""
        assert self._holder
        self._holder.queue_up(self.shared, step.ids, step.cards)
        self._end_the_turn()
        # NVML stays loaded, because loading it for each reading would take more than 1% of a core.
        if not self._nvml:
            self._nvml = ExitStack()
            self._nvml.enter_context(nvml_loaded(addresses_of(self.findings.listed.devices)))
        held, until = step.ids & self._state.held_by_others, time.monotonic() + step.seconds
        while True:
            seconds = until - time.monotonic()
            if step.watches_memory:
                seconds = min(seconds, self._state.pause)
            has_changed = self._holder.wait(self.shared, held, seconds)
            self._state = after_waiting(self._state, has_changed)
            before = self._state
            self._catch_up()
            # Returning means placing the roles again, which costs far more than another look.
            if has_changed or self._state != before or time.monotonic() >= until:
                return

    def _check_health(self, ids: Sequence[str]) -> None:
        self._learn(check_health(ids, self.findings, self.live, self.runtime))
        # The check may have left new verdicts, and has cleared these devices' crash markers.
        self._observer.forget(VERDICT)
        for id in ids:
            trial = Trial(self.live.devices[id])
            self._observer.note(trial.crash_question(self.live.observed.trial_setting), [])
        self._warn(warnings_after_checking(self._state, ids))

    def _learn(self, findings: DeviceFindings) -> None:
        self._state = after_learning(self._state._replace(now=time.monotonic()), findings)

    def _warn(self, by_subject: Mapping[object, str]) -> None:
        self._state = self._state._replace(warned_of=self._state.warned_of.union(by_subject))
        for warning in by_subject.values():
            warn(warning)


def _with_fresh_gauges(situation: Situation, observer: Observer) -> Situation:
    if not situation.needs_gauges:
        return situation
    machine = observer.complete(situation.addressed)
    usages = own_usages(machine.devices, read_usage(addresses_of(machine.devices)))
    machine = with_gauges(machine, situation.live.devices, usages)
    gauges = {}
    for device in machine.devices:
        gauges[device.id] = {name: getattr(device, name) for name in GAUGES}
    return situation._replace(gauges=gauges)
