"""What to do next in choosing devices, given all that is known. This module is pure.

`loop.py` looks at the table of leases, asks `next_step`, takes that step, and goes round again. A
function named `after_...` gives the state that follows from something that the loop has seen.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...delivery import command
from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.leasing import is_idle, reservation_for
from ...evaluation.occupancy import NOTHING_RESERVED, UNOCCUPIED, Occupancy, Reservation
from ...evaluation.placement import NO_CHANGES, Changes
from ...evaluation.variants import needs_compiler
from ...frozen import EMPTY
from ...text import printable, series
from ..drivers.problems import Problem
from ..observing.observer import JOBS, LEASED, OCCUPANCY, Question
from ..opencl.devices import Device
from .knowledge import DeviceFindings, Evaluators, why_it_never_builds
from .memory import filled_question, occupied_among

# A card is settling while its `free_memory` and `utilization` lag behind the end of a lease.
_SETTLING_SECONDS = 1.0
# A card is in handover while its last holder's driver may not yet have let go of it.
_HANDOVER_SECONDS, _HANDOVER_RETRY_SECONDS = 5.0, 0.25
# A card that refuses a context is tried again after a tenth of the time waited so far, within these
# bounds. A try may need a child process, which is too dear to start every two seconds for hours.
_SHORTEST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 30.0
# Memory and the site's files change with no sign in the table, so a waiter looks at them between
# pauses. A pause for memory is short after the end of a lease, whose memory may be about to go.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.03, 1.2
_PAUSE_FOR_SITES_SECONDS = 5.0

_LONGEST_BACK_OFF_SECONDS = 0.06


class State(NamedTuple):
    """All that the loop knows. Times are monotonic seconds."""

    evaluators: Evaluators
    findings: DeviceFindings
    may_miss_a_gpu: bool = False  # Nobody has asked the system yet which GPUs OpenCL does not list.
    warned_of: frozenset[object] = frozenset()  # the subjects of `warnings_at_the_end`
    now: float = 0.0
    busy_at: float = -math.inf  # when a device was last found to be busy
    occupancy: Occupancy = UNOCCUPIED
    has_gauges: bool = False  # The choice depends on `free_memory` or `utilization`.
    # The ids that others had at the last look. `occupancy` also has those that are still settling.
    held_by_others: frozenset[str] = frozenset()
    freed_at: Mapping[str, float] = EMPTY  # by id, when another's lease was seen to have ended

    # These belong to one call of the loop.
    changes: Changes = NO_CHANGES
    takes_leases: bool = False
    only_asks: bool = False  # and will not use what it chooses
    ignores_leases: bool = False
    deadline: float = 0.0  # of all waiting
    reserved: Reservation | None = None  # None until this call has made sure of it
    has_collided: bool = False  # Another process has just taken a lease that this one tried for.
    waiting_since: float = math.inf  # when this call first had to wait
    pause: float = _LONGEST_PAUSE_SECONDS  # until memory is read again, if it is awaited

    def for_a_call(
        self,
        changes: Changes,
        deadline: float,
        *,
        takes_leases: bool,
        only_asks: bool = False,
        ignores_leases: bool = False,
    ) -> State:
        return self._replace(
            changes=changes,
            deadline=deadline,
            takes_leases=takes_leases,
            only_asks=only_asks,
            ignores_leases=ignores_leases,
            reserved=None,
            has_collided=False,
            waiting_since=math.inf,
            occupancy=self.occupancy._replace(occupied=()),  # Each call reads memory anew.
            pause=_LONGEST_PAUSE_SECONDS,
        )

    @property
    def evaluator(self) -> Evaluator:
        return self.evaluators.under(self.findings)

    def occupancy_under(self, findings: DeviceFindings) -> Occupancy:
        """Return the occupancy, with the busy devices added if a role can wait for them.

        For any other policy, `Evaluators.under` leaves a busy device out as if it were broken.
        """
        if not self.evaluators.policy.may_wait or not findings.busy:
            return self.occupancy
        reasons = findings.reasons
        return self.occupancy._replace(refusing={id: reasons[id] for id in findings.busy})

    def outcome_under(self, findings: DeviceFindings) -> Outcome:
        return self.evaluators.under(findings).run(self.changes, self.occupancy_under(findings))

    def is_in_handover(self, id: str) -> bool:
        """Whether another process's lease on the device has only just ended."""
        return self.now - self.freed_at.get(id, -math.inf) < _HANDOVER_SECONDS


class CheckHealth(NamedTuple):
    """Give these devices the health check."""

    ids: Sequence[str]


class RunChecks(NamedTuple):
    """Run some of the policy's checks. Each pair is a device's id and a check's name."""

    pairs: Sequence[tuple[str, str]]


class RetryBusy(NamedTuple):
    """Give the devices that were busy another chance, after a pause. Reserved leases stay."""

    seconds: float


class Reserve(NamedTuple):
    """Take these leases, in place of any that are reserved."""

    reservation: Reservation


class Wait(NamedTuple):
    """Queue for these devices, until something changes or the time is up."""

    ids: frozenset[str]
    seconds: float
    cards: int = 1  # how many it needs at once
    watches_memory: bool = False  # Memory is read again during the wait, and not only after it.


class BackOff(NamedTuple):
    """Sleep for a random time, so that two processes that want one lease do not collide again."""

    most_seconds: float


class LookForMissing(NamedTuple):
    """Ask the system for GPUs that OpenCL does not list, since one might have served a role."""


class Finish(NamedTuple):
    """Carry the outcome out, if its plan is ok. If a device fails there, see `after_failure`."""

    outcome: Outcome


Step = CheckHealth | RunChecks | RetryBusy | Reserve | BackOff | Wait | LookForMissing | Finish


def next_step(state: State) -> Step:
    """Return the step to take. Leases come before checks, which must not touch another's card."""
    if state.has_collided:
        return BackOff(_LONGEST_BACK_OFF_SECONDS)
    busy, since_busy = state.findings.busy, state.now - state.busy_at
    if any(map(state.is_in_handover, busy)) and state.now < state.deadline:
        return RetryBusy(max(_HANDOVER_RETRY_SECONDS - since_busy, 0))

    outcome = state.outcome_under(state.findings)
    if state.takes_leases and (wanted := reservation_of(outcome)) != state.reserved:
        return Reserve(wanted)
    if state.takes_leases and outcome.awaited and not outcome.plan.ok:  # see evaluation/leasing.py
        if not (why := _why_not_wait(state, outcome)):
            return _wait_or_retry(state, outcome)
        outcome = outcome._replace(plan=replace(outcome.plan, why_no_wait=printable(why)))

    # Where the roles cannot be placed, no lease is reserved, and so no card is ours to check.
    if (outcome.plan.ok or not state.takes_leases) and (ids_to_check := _unchecked(state, outcome)):
        return CheckHealth(ids_to_check)
    if outcome.plan.policy.checks and (pairs := _deciding_checks(state, outcome)):
        return RunChecks(pairs)
    if state.may_miss_a_gpu and (outcome.lacks_a_gpu or not outcome.plan.ok):
        return LookForMissing()
    return Finish(outcome)


def lease_question(state: State, keys: Mapping[str, Sequence[str]]) -> Question | None:
    """Return what to ask the table of leases before the next step, or None if it cannot matter."""
    policy = state.evaluators.policy
    if state.ignores_leases:
        return None
    if policy.shares_hardware:
        return OCCUPANCY, *keys.items()
    if policy.has_a_job:
        return JOBS, *keys.items()
    # A policy that takes no lease still runs no check on another's card, and avoids it in a tie.
    if state.only_asks or policy.checks or state.evaluator.has_ties:
        return LEASED, *keys.items()
    return None


def memory_question(
    state: State, live: Mapping[str, Device], ids: Container[str]
) -> Question | None:
    """Return what to ask of these ids' memory, or None if it cannot matter, as in a plain bind."""
    policy = state.evaluators.policy
    if state.ignores_leases or not (policy.leases or policy.has_a_job):
        return None
    return filled_question(state.evaluator.corrected.devices, live, ids)


def after_reading_memory(state: State, filled: Mapping[str, int], ids: Container[str]) -> State:
    """Add the answer to `memory_question` for these ids. What is known of the others stays."""
    found = {id for id in state.occupancy.occupied if id not in ids}
    devices = state.evaluator.corrected.devices
    found.update(occupied_among(devices, filled))
    occupied = tuple(device.id for device in devices if device.id in found)
    return state._replace(occupancy=state.occupancy._replace(occupied=occupied))


def after_looking(state: State, now: float, occupancy: Occupancy) -> State:
    """Add a look at the lease table. A freed card counts as leased while it still looks used."""
    freed_at = {
        **state.freed_at,
        **dict.fromkeys(state.held_by_others - occupancy.leased.keys(), now),
    }
    settling = {
        device.id: state.occupancy.leased[device.id]
        for device in state.findings.listed.devices
        if device.id in state.occupancy.leased
        and now - freed_at.get(device.id, -math.inf) < _SETTLING_SECONDS
        and not is_idle(device)
    }
    # An ancestor may have filled its own card, and would wait for this process in turn.
    own = occupancy.used_by_ancestors
    occupied = tuple(id for id in state.occupancy.occupied if id not in own)
    return state._replace(
        now=now,
        held_by_others=frozenset(occupancy.leased),
        freed_at=freed_at,
        occupancy=occupancy._replace(leased={**settling, **occupancy.leased}, occupied=occupied),
    )


def after_waiting(state: State, has_changed: bool) -> State:
    pause = _SHORTEST_PAUSE_SECONDS if has_changed else 2 * state.pause
    since = min(state.waiting_since, state.now)
    return state._replace(pause=min(pause, _LONGEST_PAUSE_SECONDS), waiting_since=since)


def after_learning(state: State, findings: DeviceFindings) -> State:
    is_newly_busy = set(findings.busy) - set(state.findings.busy)
    return state._replace(findings=findings, busy_at=state.now if is_newly_busy else state.busy_at)


def after_failure(state: State, role: str, id: str, reason: str, problem: Problem | None) -> State:
    """Leave a busy or broken device out for all roles. Strike any other off for this role alone."""
    if problem:
        return after_learning(state, state.findings.with_problem(id, problem))
    summary = reason.partition("\n")[0].rstrip(":")
    return state._replace(changes=state.changes.excluding({role: {id: summary}}))


def warnings_at_the_end(state: State, outcome: Outcome) -> dict[object, str]:
    """Return the warnings that are still due, each under its subject: a check, or a device's id."""
    warnings: dict[object, str] = {}
    for name in state.evaluators.policy.checks:
        why = why_it_never_builds(name, state.findings.checks)
        if why and ("check", name) not in state.warned_of:
            warnings["check", name] = why
    if state.findings.problems.keys() - state.warned_of:
        passed_over = _passed_over(state, outcome)
        if outcome.plan.why_no_wait:  # The error tells of these.
            passed_over -= outcome.awaited
        warnings |= _warnings_of_devices(state, passed_over)
    return warnings


def warnings_after_checking(state: State, ids: Sequence[str]) -> dict[object, str]:
    """Return the warnings of devices that have failed the health check, and are not tried again."""
    settled = {id for id in ids if not state.is_in_handover(id)}
    if state.evaluators.policy.may_wait:
        settled.difference_update(state.findings.busy)
    return _warnings_of_devices(state, settled)


def _warnings_of_devices(state: State, ids: Container[str]) -> dict[object, str]:
    """Return a warning for each of these devices that has a problem, and has not had one."""
    reasons, machine = state.findings.reasons, state.findings.listed
    warnings: dict[object, str] = {}
    for id in (device.id for device in machine.devices):
        if id in ids and id in reasons and id not in state.warned_of:
            (warnings[id],) = machine.problems_of({id: reasons[id]})
    return warnings


def _passed_over(state: State, outcome: Outcome) -> set[str]:
    """Return the devices that a role would have preferred, had they all worked."""
    ids = set()
    hoped = state.outcome_under(state.findings._replace(problems=EMPTY))
    for name, role in hoped.plan.items():
        placed = {option.device.id for option in outcome.chosen[name]}
        ids.update({candidate.facts.id for candidate in role.chosen} - placed)
        for candidate in role.candidates:
            if candidate.facts.id in placed:
                break
            ids.add(candidate.facts.id)
    return ids


def reservation_of(outcome: Outcome) -> Reservation:
    """Leases are taken for all roles or for none, so that no two waiters block each other."""
    if not outcome.plan.ok:
        return NOTHING_RESERVED
    return reservation_for(outcome.plan.policy.roles, outcome.chosen)


def _wait_or_retry(state: State, outcome: Outcome) -> Wait | RetryBusy:
    """Wait until there is reason to choose again, or try the busy devices if that is due."""
    seconds = min(_PAUSE_FOR_SITES_SECONDS, state.deadline - state.now)
    if state.findings.busy:
        waited = state.now - state.waiting_since
        interval = min(max(waited / 10, _SHORTEST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        until_retry = state.busy_at + interval - state.now
        if until_retry <= 0:
            return RetryBusy(0)
        seconds = min(seconds, until_retry)

    # A card stops settling by the clock alone, and nothing would wake the waiter for that.
    settling = state.occupancy.leased.keys() - state.held_by_others
    if settling:
        seconds = min(seconds, state.pause)

    # Only the first in the queue watches a card's memory. To the others that card is promised.
    only_occupied = outcome.awaited.intersection(state.occupancy.occupied) - state.held_by_others
    watches_memory = bool(only_occupied) or state.has_gauges
    return Wait(outcome.awaited, seconds, outcome.cards_wanted, watches_memory)


def _why_not_wait(state: State, outcome: Outcome) -> str | None:
    """Say why the wait ends, or must not begin. Returns None if the roles are to wait."""
    occupancy = state.occupancy
    if occupancy.holds_a_lease:
        return (
            "This process or one that started it holds a lease, so it does not wait for another, "
            f"which could deadlock: {_obstacles(state, outcome)}."
        )
    if _needs_a_ranks_card(state, outcome):
        devices = state.findings.listed.devices
        cards = {device.hardware for device in devices if device.id in outcome.awaited}
        count = min(occupancy.ranks * outcome.cards_wanted, len(cards))
        return (
            "This process is one rank of a launch, so it does not wait for other ranks, "
            f"which could deadlock: {_obstacles(state, outcome)}. {_advice_for_a_launch(count)}"
        )
    if state.now >= state.deadline:
        return f"The wait timed out: {_obstacles(state, outcome)}."
    return None


def _advice_for_a_launch(count: int) -> str:
    """Say how to start a launch that needs ``count`` cards, so that no rank has to wait."""
    if not command():  # The user of a frozen application has no `run`.
        return "Start fewer ranks, or start again when no other launch has these cards."
    run = f"{command()} run --wait --count {count} --"
    return f"Lease the cards for the whole launch, with `{run}` in front of the launcher."


def _needs_a_ranks_card(state: State, outcome: Outcome) -> bool:
    """Return True if this process is a rank, and could not be placed before another rank ends.

    A rank keeps its card while it waits for the rest of its launch. So that wait would be for ever
    within one launch, and two launches that had half of the cards each would block each other too.
    """
    if not state.occupancy.held_by_ranks:
        return False
    for_good = {id: state.occupancy.leased[id] for id in state.occupancy.held_by_ranks}
    changes = state.changes.excluding(dict.fromkeys(outcome.plan, for_good))
    # Without those cards a role might fall to a worse device, which is no way out.
    changes = changes.excluding(outcome.plan.passed_over)
    return not state._replace(changes=changes).outcome_under(state.findings).awaited


def _obstacles(state: State, outcome: Outcome) -> str:
    """Name the awaited devices that are taken, and who has each."""
    taken = state.occupancy_under(state.findings).taken
    names_by_reason = defaultdict[str, list[str]](list)
    for device in state.findings.listed.devices:
        if device.id in outcome.awaited and device.id in taken:
            names_by_reason[taken[device.id]].append(f"{device.name} ({device.id})")
    clauses = []
    for reason, names in names_by_reason.items():
        clauses.append(f"{series(names)} {'is' if len(names) == 1 else 'are'} {reason}")
    return "; ".join(clauses)


def _unchecked(state: State, outcome: Outcome) -> list[str]:
    """Return the chosen devices that are to build source, and have not had the health check."""
    unchecked, ids = state.findings.unchecked, []
    if state.only_asks:
        unchecked -= state.held_by_others
    for role, chosen in outcome.chosen.items():
        for device in (option.device for option in chosen):
            if device.id in unchecked and needs_compiler(outcome.plan.policy, role, device):
                ids.append(device.id)
    return list(dict.fromkeys(ids))


def _deciding_checks(state: State, outcome: Outcome) -> list[tuple[str, str]]:
    """Return those of the policy's checks that have not run, and could change the choice."""
    from ...evaluation.checks import can_gain_by_failing, choice_in, deciding_checks

    policy, findings = outcome.plan.policy, state.findings
    evaluator = state.evaluator
    pins = [*evaluator.pins.values(), *evaluator.preferred.values(), *state.changes.pins.values()]
    chosen_ids = {option.device.id for chosen in outcome.chosen.values() for option in chosen}
    ids = chosen_ids.copy()
    if can_gain_by_failing(policy, [pin.condition for pin in pins]):
        ids.update(device.id for device in findings.listed.devices)

    # Another's card is left alone, unless it is to be used.
    ids -= state.held_by_others - (set() if state.only_asks else chosen_ids)
    choice, pairs = choice_in(outcome), []
    for id in sorted(ids):

        def would_change(names: Sequence[str], id: str = id) -> bool:
            return choice_in(state.outcome_under(findings.supposing_failed(id, names))) != choice

        untried = [name for name in policy.checks if (id, name) not in findings.checks]
        pairs += [(id, name) for name in deciding_checks(untried, would_change)]
    return pairs
