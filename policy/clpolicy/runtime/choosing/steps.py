"""What to do next in choosing devices, given all that is known. This module is pure.

A *step* is something that has to be done before the choice is final, such as checking a device or
waiting for one. `loop.py` looks at the table of leases, asks `next_step`, takes that step, and goes
round again until the step is `Finish`. Each round places the roles anew, on what the `State` knows
by then. The result is an *outcome*, whose plan is *ok* if every required role has its devices.

The other terms are:

* A *role* is a use for a device, which the policy names.
* A *lease* reserves a device for one process. A device is *taken* if another process has leased it,
  has *occupied* it by filling its memory, or if it is *busy*, which is to refuse a context for now.
  The *awaited* devices are those for which the roles would queue.
* For a moment after a lease has ended, its card is in *handover*, as the last holder's driver may
  not have let go of it. It is also *settling*, as its readings may still show that holder.
* The *health check* is clpolicy's own small kernel. A *check* is a kernel of the policy's own.
* A *rank* is one of several processes that a program such as `mpiexec` has started as one *launch*.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...delivery import command
from ...evaluation.evaluator import Outcome
from ...evaluation.leasing import reservation_for
from ...evaluation.occupancy import NOTHING_RESERVED, Reservation
from ...evaluation.variants import needs_compiler
from ...text import printable, series
from .state import State

_LONGEST_BACK_OFF_SECONDS = 0.06

# A busy card that is in handover is tried again this often.
_HANDOVER_RETRY_SECONDS = 0.25
# Any other busy card is tried again after a tenth of the time waited so far, within these bounds. A
# try may need a child process, which costs too much to start every two seconds for hours.
_SHORTEST_RETRY_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 30.0

# An administrator can edit the files that deny devices, with no sign in the table of leases. So no
# single wait lasts longer than this, and the loop looks at those files between waits.
_LONGEST_WAIT_SECONDS = 5.0


class BackOff(NamedTuple):
    """Sleep for a random time, so that two processes that want one lease do not collide again."""

    most_seconds: float


class RetryBusy(NamedTuple):
    """Give the devices that were busy another chance, after a pause. Reserved leases stay."""

    seconds: float


class Reserve(NamedTuple):
    """Take these leases, in place of any that are reserved. An empty reservation gives all back."""

    reservation: Reservation


class Wait(NamedTuple):
    """Queue for these devices, until something changes or the time is up."""

    ids: frozenset[str]
    seconds: float
    cards: int = 1  # how many of them the roles need at once
    watches_memory: bool = False  # Memory is read again during the wait, and not only after it.


class CheckHealth(NamedTuple):
    """Give these devices the health check."""

    ids: Sequence[str]


class RunChecks(NamedTuple):
    """Run some of the policy's checks. Each pair is a device's id and a check's name."""

    pairs: Sequence[tuple[str, str]]


class LookForMissing(NamedTuple):
    """Ask the system for GPUs that OpenCL does not list, since one might have served a role."""


class Finish(NamedTuple):
    """Stop, since nothing more can be learnt. The outcome's plan may or may not be ok."""

    outcome: Outcome


Step = BackOff | RetryBusy | Reserve | Wait | CheckHealth | RunChecks | LookForMissing | Finish


def next_step(state: State) -> Step:
    """Return the step to take. The steps are considered in the order of their classes above.

    Leases come before checks, because a check must not run on a card that another process holds.
    """
    if state.has_collided:
        return BackOff(_LONGEST_BACK_OFF_SECONDS)

    if any(map(state.is_in_handover, state.knowledge.busy)) and state.now < state.deadline:
        since_the_last_try = state.now - state.busy_at
        return RetryBusy(max(_HANDOVER_RETRY_SECONDS - since_the_last_try, 0))

    outcome = state.outcome_under(state.knowledge)
    if state.takes_leases:
        wanted = reservation_of(outcome)
        if wanted != state.reserved:
            return Reserve(wanted)

        # `evaluation/leasing.py` names awaited devices only if waiting for them would help.
        if outcome.awaited and not outcome.plan.ok:
            why_not = _why_not_wait(state, outcome)
            if not why_not:
                return _wait_or_retry(state, outcome)
            outcome = outcome._replace(plan=replace(outcome.plan, why_no_wait=printable(why_not)))

    # If the roles cannot be placed, no lease is reserved, and so no card is ours to check.
    if outcome.plan.ok or not state.takes_leases:
        ids = _in_need_of_the_health_check(state, outcome)
        if ids:
            return CheckHealth(ids)

    if outcome.plan.policy.checks:
        pairs = _checks_that_matter(state, outcome)
        if pairs:
            return RunChecks(pairs)

    if state.may_miss_a_gpu and (outcome.lacks_a_gpu or not outcome.plan.ok):
        return LookForMissing()
    return Finish(outcome)


def reservation_of(outcome: Outcome) -> Reservation:
    """Return the leases that an outcome needs, which are none unless its plan is ok.

    Leases are taken for all roles or for none. Otherwise two waiters could each hold a card that
    the other needs.
    """
    if not outcome.plan.ok:
        return NOTHING_RESERVED
    return reservation_for(outcome.plan.policy.roles, outcome.chosen)


# Waiting.


def _wait_or_retry(state: State, outcome: Outcome) -> Wait | RetryBusy:
    """Return a wait that ends when there is reason to choose again, or a retry if one is due."""
    seconds = min(_LONGEST_WAIT_SECONDS, state.deadline - state.now)

    if state.knowledge.busy:
        waited = state.now - state.waiting_since
        interval = min(max(waited / 10, _SHORTEST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        until_retry = state.busy_at + interval - state.now
        if until_retry <= 0:
            return RetryBusy(0)
        seconds = min(seconds, until_retry)

    # A settling card still counts as leased, although nobody holds it. It stops settling by the
    # clock alone, and nothing would wake the waiter for that.
    settling = state.occupancy.leased.keys() - state.held_by_others
    if settling:
        seconds = min(seconds, state.pause)

    # Only the first in the queue watches an occupied card's memory. To the waiters behind it, that
    # card is promised to another process, and so is among `held_by_others`.
    only_occupied = outcome.awaited.intersection(state.occupancy.occupied) - state.held_by_others
    # A policy that goes by `free_memory` or `utilization` has gauges, and always needs watching.
    watches_memory = bool(only_occupied) or state.has_gauges
    return Wait(outcome.awaited, seconds, outcome.cards_wanted, watches_memory)


def _why_not_wait(state: State, outcome: Outcome) -> str | None:
    """Tell the user why the wait ends, or must not begin. Return None if the roles are to wait."""
    if state.occupancy.holds_a_lease:
        return (
            "This process or one that started it holds a lease, so it does not wait for another, "
            f"which could deadlock: {_obstacles(state, outcome)}."
        )
    if _needs_a_ranks_card(state, outcome):
        return (
            "This process is one of several that a launcher such as mpirun has started together. "
            "It does not wait for such processes, "
            f"which could deadlock: {_obstacles(state, outcome)}. "
            f"{_advice_for_a_launch(state, outcome)}"
        )
    if state.now >= state.deadline:
        return f"The wait timed out: {_obstacles(state, outcome)}."
    return None


def _needs_a_ranks_card(state: State, outcome: Outcome) -> bool:
    """Return True if this process is a rank, and could not be placed before another rank ends.

    A rank keeps its card while it waits for the rest of its launch. So within one launch, the wait
    would never end. Two launches that had half of the cards each would block each other too.
    """
    occupancy = state.occupancy
    if not occupancy.held_by_ranks:
        return False

    # Place the roles as if the ranks' cards were gone for good, and see whether anything is left
    # to wait for.
    ranks_cards = {id: occupancy.leased[id] for id in occupancy.held_by_ranks}
    for_every_role = dict.fromkeys(outcome.plan, ranks_cards)
    changes = state.changes.excluding(for_every_role)
    # Without those cards a role might fall to a worse device, which a role that waits never takes.
    changes = changes.excluding(outcome.plan.passed_over)

    without_them = state._replace(changes=changes).outcome_under(state.knowledge)
    return not without_them.awaited


def _advice_for_a_launch(state: State, outcome: Outcome) -> str:
    """Say how to start this process's launch so that no rank has to wait."""
    if not command():  # The user of a frozen application has no `clpolicy run`.
        return "Start fewer processes, or start again when no other launch has these cards."

    devices = state.knowledge.listed.devices
    awaited_cards = {device.hardware for device in devices if device.id in outcome.awaited}
    count = min(state.occupancy.ranks * outcome.cards_wanted, len(awaited_cards))
    run = f"{command()} run --wait --count {count} --"
    return f"Lease the cards for the whole launch, with `{run}` in front of the launcher."


def _obstacles(state: State, outcome: Outcome) -> str:
    """Name the awaited devices that are taken, as in "A (a) and B (b) are leased by process 7"."""
    taken = state.occupancy_under(state.knowledge).taken
    names_by_reason = defaultdict[str, list[str]](list)
    for device in state.knowledge.listed.devices:
        if device.id in outcome.awaited and device.id in taken:
            names_by_reason[taken[device.id]].append(f"{device.name} ({device.id})")

    clauses = []
    for reason, names in names_by_reason.items():
        verb = "is" if len(names) == 1 else "are"
        clauses.append(f"{series(names)} {verb} {reason}")
    return "; ".join(clauses)


# Checking.


def _in_need_of_the_health_check(state: State, outcome: Outcome) -> list[str]:
    """Return the chosen ids that are to build source, and have not had the health check."""
    unchecked = state.knowledge.unchecked
    # A caller that will not use its choice has no reason to disturb another process's card.
    if state.only_asks:
        unchecked -= state.held_by_others

    ids = []
    for role, chosen in outcome.chosen.items():
        for option in chosen:
            device = option.device
            is_new = device.id in unchecked and device.id not in ids
            if is_new and needs_compiler(outcome.plan.policy, role, device):
                ids.append(device.id)
    return ids


def _checks_that_matter(state: State, outcome: Outcome) -> list[tuple[str, str]]:
    """Return the checks that have not run and could change the choice, each with a device's id.

    A check counts as passed until it has run. So it matters if its failure would change the choice.
    """
    from ...evaluation.checks import choice_in, deciding_checks  # Most policies have no check.

    choice = choice_in(outcome)

    def would_change(id: str, names: Sequence[str]) -> bool:
        """Return True if the choice would be another, had this device failed these checks."""
        supposed = state.knowledge.supposing_failed(id, names)
        return choice_in(state.outcome_under(supposed)) != choice

    all_checks = outcome.plan.policy.checks
    pairs = []
    for id in sorted(_ids_to_run_checks_on(state, outcome)):
        untried = [name for name in all_checks if (id, name) not in state.knowledge.checks]
        for name in deciding_checks(untried, partial(would_change, id)):
            pairs.append((id, name))
    return pairs


def _ids_to_run_checks_on(state: State, outcome: Outcome) -> set[str]:
    """Return the ids on which a failed check could matter, and on which a check may be run."""
    from ...evaluation.checks import can_gain_by_failing

    chosen_ids: set[str] = set()
    for chosen in outcome.chosen.values():
        chosen_ids.update(option.device.id for option in chosen)

    # Failing a check usually moves a device down, which matters only if the device was chosen. But
    # a condition can also ask for a failure, and then any device could move up.
    ids = chosen_ids.copy()
    evaluator = state.evaluator
    selections = [
        *evaluator.pins.values(),
        *evaluator.preferred.values(),
        *state.changes.pins.values(),
    ]
    conditions = [selection.condition for selection in selections]
    if can_gain_by_failing(outcome.plan.policy, conditions):
        ids.update(device.id for device in state.knowledge.listed.devices)

    # A card that another process holds is left alone, unless the caller is about to use it anyway.
    left_alone = state.held_by_others
    if not state.only_asks:
        left_alone -= chosen_ids
    return ids - left_alone
