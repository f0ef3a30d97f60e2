"""The one loop that places a policy's roles on devices that are free and known to work.

In each round the loop looks at the table of leases, asks `steps.py` for the next *step*, and takes
that step. A step may be to reserve devices, to wait for them, or to check that they work. The loop
ends with an *outcome*, which is a plan and the devices that it gives to each role.

This module does all the looking, sleeping and locking, and decides nothing itself. What it knows is
in one `State`, which only the pure functions of `state.py` and `steps.py` interpret. It makes no
context either. So `binding/placing.py` shares it with the commands, which only choose.

The other terms are:

* A *lease* reserves a device for one process. A `LeaseHolder` takes the leases, or queues for them
  with a *ticket*, which is its place in the queue.
* During its *turn*, a process has the table of leases to itself.
* A *busy* device refuses a context for now. An *occupied* one is filled by other processes' memory.
* The *gauges* are the facts that change from moment to moment: `free_memory` and `utilization`.
* A *site's file* holds an administrator's rules, which apply whatever the policy says.
* The *request* is what the caller has asked for. The *situation* is what holds for a whole bind:
  the request, the policy, the site's files and the listed devices.
* A *verdict* is the stored result of checking a device. A *crash marker* is a file that shows that
  a process has died or hung on a device.
* A device is *struck off* for a role once the role has failed to use that device.
* The `Observer` asks *questions* of the world, and records the answers. After a bind, those answers
  are the key under which a decision is stored for the next start. `Observer.complete` calls a pure
  function, and asks whichever questions that function needs answered.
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
from .due_warnings import warnings_after_checking, warnings_at_the_end
from .health import check_health
from .knowledge import Knowledge, problem_of
from .memory import addresses_of, own_usages, with_gauges
from .observation import Request
from .situation import Policies, Situation, situation_of
from .state import (
    State,
    after_failure,
    after_learning,
    after_looking,
    after_reading_memory,
    after_waiting,
    lease_question,
    memory_question,
)
from .steps import (
    BackOff,
    CheckHealth,
    Finish,
    LookForMissing,
    Reserve,
    RetryBusy,
    RunChecks,
    Step,
    Wait,
    next_step,
)

if TYPE_CHECKING:  # Most policies take no lease, so these are imported only where they are used.
    from ..leases.devices import SharedDevices
    from ..leases.holder import LeaseHolder
    from .site_watch import SiteWatch


def new_chooser(
    request: Request, policies: Policies, runtime: Runtime, observer: Observer
) -> Chooser:
    """Return a chooser that knows only what earlier processes have left in the cache.

    This warns of site's files that are passed over. Raises `PolicyError` for a mistake in the
    request's variables or arguments.
    """
    for warning in policies.warnings:
        warn(warning)

    live = observe_live_machine(runtime, observer)
    situation = observer.complete(partial(situation_of, request, policies, live))
    situation = _with_fresh_gauges(situation, observer)
    state = observer.complete(partial(first_state, situation))
    return Chooser(situation, state, runtime, observer)


class Chooser:
    """Chooses for one reading of a policy on one listing of the machine, as often as asked.

    A *call* is one wish for a placement, such as a bind or a `Roles.switch`. What one call learns
    of the devices serves the later calls too. A call goes like this::

        chooser.begin(changes, holder, deadline)
        outcome = chooser.choose()
        # If a device then fails as the outcome is carried out:
        chooser.leave_out(role, id, reason, fault)
        outcome = chooser.choose()

    The outcome's leases are only reserved. The caller has the holder keep or abandon them.
    """

    def __init__(
        self, situation: Situation, state: State, runtime: Runtime, observer: Observer
    ) -> None:
        self.runtime = runtime
        self._observer = observer
        self._situation = situation._replace(live=with_handles(situation.live, runtime))
        self._state = state

        # These belong to one call.
        self._holder: LeaseHolder | None = None
        self._site_watch: SiteWatch | None = None  # from the call's first wait on

        # These are open only within `choose`.
        self._turn: ExitStack | None = None  # while this process has its turn
        self._nvml: ExitStack | None = None  # while NVIDIA's library for readings is kept loaded

    @property
    def policy(self) -> Policy:
        """The policy, as the request and the site's files change it."""
        return self._state.evaluators.policy

    @property
    def live(self) -> LiveMachine:
        """The devices as their drivers describe them."""
        return self._situation.live

    @property
    def knowledge(self) -> Knowledge:
        """What has been found out about the devices so far."""
        return self._state.knowledge

    @property
    def occupancy(self) -> Occupancy:
        """What other jobs were doing with the devices at the last look."""
        return self._state.occupancy

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator of the policy on the machine as it is known so far."""
        return self._state.evaluator

    @property
    def changes(self) -> Changes:
        """What the present call must respect, with the devices that it has struck off."""
        return self._state.changes

    @cached_property
    def shared(self) -> SharedDevices:
        """The devices in the table of leases. Raises `PolicyError` if the table cannot be used."""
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
        """Start a call, which must respect ``changes``, such as those of a `switch`.

        ``holder`` takes the leases, and waits for them until the monotonic time ``deadline``. Only
        `clpolicy run` and a policy that shares hardware have a holder. With none, leased devices
        are merely avoided.

        A caller that ``only_asks`` will not use the devices, so no check is run on a device that
        another process holds. With ``ignores_leases``, other processes do not count at all.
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
        """Take steps until nothing more can be learnt, and warn of the devices that have failed.

        A role with no device is no error here, so the caller must test the outcome's ``plan.ok``.
        Raises `PolicyError` if the table of leases cannot be used, and `InvalidPolicyError` if a
        site's file has become invalid during a wait.
        """
        try:
            step = self._next_step()
            while not isinstance(step, Finish):
                self._take(step)
                step = self._next_step()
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
        """Take note that a role could not use a device, so that the next `choose` passes it over.

        A ``fault`` says that the device would be of no use to the other roles either.
        """
        # Whoever has turned the health check off wants no device judged as a whole, so a refused
        # context then counts only against this role. But `run` and a role that waits must know that
        # the device is busy, since they treat it as taken and not as broken.
        checks_health = not self.runtime.environment.why_no_health_check
        counts_for_all_roles = checks_health or self.policy.has_a_job or self.policy.may_wait
        problem = None
        if fault and counts_for_all_roles:
            problem = problem_of(self.live, id, fault)

        state = self._state._replace(now=time.monotonic())
        self._state = after_failure(state, role, id, reason, problem)

        # A device with a problem gets its warning from `warnings_at_the_end` instead.
        if not problem:
            names = {device.id: device.name for device in self.evaluator.corrected.devices}
            subject = printable(f"{names[id]} ({id})")
            warn(f"{subject} will not be used for role {quote(role)}: {reason}")

    def ask(self, ignores_leases: bool = False) -> Outcome:
        """Make a whole call for a command that takes no lease and makes no context."""
        self.begin(only_asks=True, ignores_leases=ignores_leases)
        return self.choose()

    def outcome_as_known(self, changes: Changes = NO_CHANGES) -> Outcome:
        """Place the roles by what is known so far. This runs no check and takes no lease."""
        self._look_at_leases()
        return self._state._replace(changes=changes).outcome_under(self.knowledge)

    def look_for_missing(self) -> None:
        """Ask the system for GPUs that OpenCL does not list, unless that has been done."""
        self._adopt(self._observer.complete(self._situation.with_missing))

    def retry_busy_devices(self) -> None:
        """Give the devices that were busy another chance, and warn anew if they still are."""
        warned_of = self._state.warned_of.difference(self.knowledge.busy)
        self._state = self._state._replace(warned_of=warned_of)
        self._learn(self.knowledge.without_busy())

    def leased_by_others(self) -> Mapping[str, str]:
        """Return the ids that other jobs hold at this moment, each with words that say who does."""
        from ..leases.devices import leased_by_others

        return leased_by_others(lease_keys_of(self.live.devices), self.runtime.environment)

    def read_selector(self, selector: Selector) -> ParsedSelector:
        """Parse a selector that comes after the bind, as that of a `switch` does.

        The gauges and some PCI addresses are found out only when something tests them. If this
        selector does, they are found out now.
        """
        parsed = parse_selector(selector, origin_of(selector))
        if parsed.facts & {*GAUGES, "pci"}:
            needed = self._situation.facts_needed | parsed.facts
            situation = self._situation._replace(facts_needed=needed)
            self._adopt(_with_fresh_gauges(situation, self._observer))
        return parsed

    def why_check_is_broken(self, name: str, candidates: Sequence[str]) -> str | None:
        """Say that one of the policy's checks cannot be read or built anywhere, or return None.

        This runs the check, at first only on the ids in ``candidates``.
        """
        checks = policy_checks(self._situation, self.knowledge)
        return checks.why_broken(name, candidates, self.runtime)

    # Observing.

    def _next_step(self) -> Step:
        if self._holder and not self._turn:
            # No other process may come between this look at the table and the lease or the ticket
            # that follows from it.
            self._turn = ExitStack()
            self._turn.enter_context(self.shared.table.turn(self._state.deadline))
        self._look_at_leases()
        step = next_step(self._state)

        # A site's file that has become invalid does not end the wait, since it may be mended in
        # time. But no job may start under that file, because it might deny the very card.
        if self._site_watch and self._site_watch.error and not isinstance(step, Wait | RetryBusy):
            raise self._site_watch.error
        return step

    def _end_the_turn(self) -> None:
        turn = self._turn
        self._turn = None
        if turn:
            turn.close()

    def _look_at_leases(self) -> None:
        """Bring the state up to date with the table of leases and with the clock."""
        occupancy = self._occupancy_now()

        # A holder that has ended may have freed its memory too, so the old readings are worthless.
        ended = self._state.occupancy.leased.keys() - occupancy.leased.keys()
        if ended:
            self._read_memory(ended)
            if self._situation.needs_gauges:
                self._adopt(_with_fresh_gauges(self._situation, self._observer))
        self._state = after_looking(self._state, time.monotonic(), occupancy)

    def _occupancy_now(self) -> Occupancy:
        question = lease_question(self._state, lease_keys_of(self.live.devices))
        if not question:
            return UNOCCUPIED

        if self._holder and self._holder.ticket:  # The waiters behind this process do not count.
            occupancy = self.shared.occupancy(self._holder.ticket)
        else:
            occupancy = self._observer.answer_now(question)
        # Only the first look is recorded for the stored decision. Later looks show this process's
        # own leases, which the next start will not find.
        self._observer.answers.setdefault(question, occupancy)
        return occupancy

    def _read_memory(self, ids: Container[str]) -> None:
        """Find out which of these devices are occupied, if that matters to the choice."""
        question = memory_question(self._state, self.live.devices, ids)
        if question:
            filled = self._observer.answer_now(question)
            self._observer.answers.setdefault(question, filled)
            self._state = after_reading_memory(self._state, filled, ids)

    def _catch_up(self) -> None:
        """Observe again what a wait can have outdated: the site's files, the gauges and memory."""
        sites = self._changed_sites()
        if sites is not None:
            changed = self._observer.complete(partial(self._situation.with_new_sites, sites))
            self._adopt(_with_fresh_gauges(changed, self._observer))
            # A site's `lease` and its corrections change the policy too, and not only the machine.
            evaluators = evaluators_for(self._situation, self.knowledge.listed)
            self._state = self._state._replace(evaluators=evaluators)
        else:
            fresh = _with_fresh_gauges(self._situation, self._observer)
            if fresh.gauges != self._situation.gauges:
                self._adopt(fresh)

        # A held card is skipped, since `_look_at_leases` reads its memory when its lease ends.
        self._read_memory(self.live.devices.keys() - self.occupancy.held)

    def _changed_sites(self) -> Sequence[Policy] | None:
        """Return the site's files if they may have changed and are valid, or else None."""
        as_read = self._situation.as_read
        if not self._site_watch:
            from .site_watch import SiteWatch

            self._site_watch = SiteWatch(
                self._situation.request,
                self.runtime.environment,
                at_the_start=self._observer.answers,
                warned_of=as_read.warnings,
            )

        sites = self._site_watch.changed_sites()
        # The watch reports its first reading as a change. But nothing has changed if there was no
        # file at the start, and there still is none.
        if not sites and not as_read.sites:
            return None
        return sites

    def _adopt(self, situation: Situation) -> None:
        """Go on with a newer situation, and bring the state's machine into line with it."""
        self._state = self._observer.complete(partial(relisted, self._state, situation))
        self._situation = situation

    # Taking a step.

    def _take(self, step: Step) -> None:
        # Only these two steps write to the table. Any other would keep other processes waiting for
        # their turn to no purpose.
        if not isinstance(step, Reserve | Wait):
            self._end_the_turn()

        match step:
            case BackOff(most_seconds):
                # Another process took the lease first. Sleep for a random time, so that the two do
                # not collide again. The ranks of one launch often seed `random` alike, so the time
                # comes from the system's generator.
                time.sleep(random.SystemRandom().uniform(0, most_seconds))
                self._state = self._state._replace(has_collided=False)
            case RetryBusy(seconds):
                time.sleep(seconds)
                self._learn(self.knowledge.without_busy())
            case Reserve(reservation):
                self._reserve(reservation)
            case Wait():
                self._wait(step)
            case CheckHealth(ids):
                self._check_health(ids)
            case RunChecks(pairs):
                self._run_checks(pairs)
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
            self._nvml.enter_context(nvml_loaded(addresses_of(self.knowledge.listed.devices)))

        held = step.ids & self._state.held_by_others
        until = time.monotonic() + step.seconds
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
        self._learn(check_health(ids, self.knowledge, self.live, self.runtime))

        # The check may have stored new verdicts, and has removed these devices' crash markers. The
        # observer must give the answers that the next start will find.
        self._observer.forget(VERDICT)
        for id in ids:
            trial = Trial(self.live.devices[id])
            self._observer.note(trial.crash_question(self.live.observed.trial_setting), [])

        self._warn(warnings_after_checking(self._state, ids))

    def _run_checks(self, pairs: Sequence[tuple[str, str]]) -> None:
        results = policy_checks(self._situation, self.knowledge).run(pairs, self.runtime)
        self._learn(self.knowledge._replace(checks={**self.knowledge.checks, **results}))
        self._observer.forget(VERDICT)  # The checks may have stored new verdicts.

    def _learn(self, knowledge: Knowledge) -> None:
        state = self._state._replace(now=time.monotonic())
        self._state = after_learning(state, knowledge)

    def _warn(self, by_subject: Mapping[object, str]) -> None:
        """Issue warnings, and note their subjects so that none is warned of twice."""
        self._state = self._state._replace(warned_of=self._state.warned_of.union(by_subject))
        for warning in by_subject.values():
            warn(warning)


def _with_fresh_gauges(situation: Situation, observer: Observer) -> Situation:
    """Read every device's gauges, if the choice depends on them."""
    if not situation.needs_gauges:
        return situation

    machine = observer.complete(situation.addressed)
    readings = read_usage(addresses_of(machine.devices))
    usages = own_usages(machine.devices, readings)
    machine = with_gauges(machine, situation.live.devices, usages)

    gauges = {}
    for device in machine.devices:
        gauges[device.id] = {name: getattr(device, name) for name in GAUGES}
    return situation._replace(gauges=gauges)
