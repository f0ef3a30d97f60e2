"""What to do next in choosing devices, given all that is known. This module is pure.

`loop.py` looks at the table of leases, asks `next_step`, takes that step, and goes round again. A
function named `after_...` gives the state that follows from something that the loop has seen.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.leasing import is_idle, reservation_for
from ...evaluation.occupancy import NOTHING_RESERVED, UNOCCUPIED, Occupancy, Reservation
from ...evaluation.placement import NO_CHANGES, Changes
from ...evaluation.variants import needs_compiler
from ...frozen import EMPTY
from ..drivers.problems import Problem
from ..observing.observer import LEASED, OCCUPANCY, Question
from .findings import DeviceFindings, Evaluators, why_it_never_builds

# A card is settling while its `free_memory` and `utilization` lag behind the end of a lease.
_SETTLING_SECONDS = 1.0
# A card is in handover while its last holder's driver may not yet have let go of it.
_HANDOVER_SECONDS, _HANDOVER_RETRY_SECONDS = 5.0, 0.25
_BUSY_RETRY_SECONDS = 2.0  # of a process that is waiting for a lease anyway
# A waiter also places the roles again now and then, since free memory changes by itself.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5.0

_LONGEST_BACK_OFF_SECONDS = 0.06

_WOULD_DEADLOCK = "this process holds a lease, so it does not wait for another: that could deadlock"


class State(NamedTuple):
    """All that the loop knows. Times are monotonic seconds."""

    evaluators: Evaluators
    findings: DeviceFindings
    may_miss_a_gpu: bool = False  # Nobody has asked the system yet which GPUs OpenCL does not list.
    warned_of: frozenset[object] = frozenset()  # the subjects of `warnings_at_the_end`
    now: float = 0.0
    busy_at: float = -math.inf  # when a device was last found to be busy
    occupancy: Occupancy = UNOCCUPIED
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
    awaited: frozenset[str] = frozenset()  # all that it has queued for since it last reserved
    pause: float = _LONGEST_PAUSE_SECONDS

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
            awaited=frozenset(),
            pause=_LONGEST_PAUSE_SECONDS,
        )

    @property
    def evaluator(self) -> Evaluator:
        return self.evaluators.under(self.findings)

    def outcome_under(self, findings: DeviceFindings) -> Outcome:
        return self.evaluators.under(findings).run(self.changes, self.occupancy)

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
        if why := _why_not_wait(state):
            plan = replace(outcome.plan, warnings=(*outcome.plan.warnings, why))
            outcome = outcome._replace(plan=plan)
        elif busy and since_busy >= _BUSY_RETRY_SECONDS:
            return RetryBusy(0)
        else:
            until_retry = _BUSY_RETRY_SECONDS - since_busy if busy else math.inf
            # Tickets stay on freed devices, or a waiter for two could starve.
            ids = state.awaited | outcome.awaited
            return Wait(ids, min(state.pause, state.deadline - state.now, until_retry))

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
    # A policy that takes no lease still runs no check on another's card, and avoids it in a tie.
    if state.only_asks or policy.checks or state.evaluator.has_ties:
        return LEASED, *keys.items()
    return None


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
    return state._replace(
        now=now,
        held_by_others=frozenset(occupancy.leased),
        freed_at=freed_at,
        occupancy=occupancy._replace(leased={**settling, **occupancy.leased}),
    )


def after_waiting(state: State, has_changed: bool) -> State:
    pause = _SHORTEST_PAUSE_SECONDS if has_changed else 2 * state.pause
    return state._replace(pause=min(pause, _LONGEST_PAUSE_SECONDS))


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
        warnings |= warnings_of_devices(state, _passed_over(state, outcome))
    return warnings


def warnings_of_devices(state: State, ids: Container[str]) -> dict[object, str]:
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


def _why_not_wait(state: State) -> str | None:
    if state.occupancy.holds_a_lease:
        return _WOULD_DEADLOCK
    return "the wait for a lease has timed out" if state.now >= state.deadline else None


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
