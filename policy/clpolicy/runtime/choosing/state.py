"""`State`: all that the choosing loop knows, and how each event changes it. This module is pure.

The *loop* in `loop.py` chooses devices for a policy's roles. It takes steps, such as trying a
device or waiting for one, until the choice stands. It keeps a state, and `steps.py` picks the next
step from that state alone. A function named ``after_...`` returns the state that follows from
something that the loop has seen or done. A function named ``..._question`` says what the loop must
ask of the world. The terms are:

* A *call* is one run of the loop, as for `bind_roles` or `switch`. A state lasts over many calls.
* A *lease* reserves a device for one process. The *table of leases* shows the whole host who holds
  a lease, and who queues for one. A free device is *promised* to a process ahead in that queue.
* The *occupancy* tells what other processes are doing with the devices: which they have leased, and
  which they have *occupied* by filling the memory.
* A *busy* device refuses a context for now.

A card is not ready at the very moment that another process's lease on it ends:

* It is *settling* while its `free_memory` and `utilization` still show the last holder. It counts
  as leased meanwhile, or a role that tests those facts would pass it over.
* It is in *handover* while the last holder's driver may not have let go of it. If the card is busy
  meanwhile, it is soon tried again, and nobody is warned.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.leasing import is_idle
from ...evaluation.occupancy import UNOCCUPIED, Occupancy, Reservation
from ...evaluation.placement import NO_CHANGES, Changes
from ...frozen import EMPTY
from ..drivers.problems import Problem
from ..observing.observer import JOBS, LEASED, OCCUPANCY, Question
from ..opencl.devices import Device
from .knowledge import Evaluators, Knowledge
from .memory import filled_question, occupied_among

# For how long after the end of a lease its card can be settling, and is in handover.
_SETTLING_SECONDS = 1.0
_HANDOVER_SECONDS = 5.0

# Memory is freed with no sign in the table of leases, so a waiter reads it between pauses. The
# pause is shortest after the end of a lease, whose memory may be about to go, and then doubles.
_SHORTEST_PAUSE_SECONDS = 0.03
_LONGEST_PAUSE_SECONDS = 1.2


class State(NamedTuple):
    """All that the loop knows. Times are monotonic seconds, and devices are given by their ids."""

    evaluators: Evaluators  # These hold the policy.
    knowledge: Knowledge  # of the devices: which are broken, busy or checked
    may_miss_a_gpu: bool = False  # Nobody has asked the system yet which GPUs OpenCL does not list.
    warned_of: frozenset[object] = frozenset()  # the subjects of the warnings given so far
    now: float = 0.0  # when the loop last read the clock
    busy_at: float = -math.inf  # when a device was last found to be busy
    occupancy: Occupancy = UNOCCUPIED
    has_gauges: bool = False  # The choice depends on `free_memory` or `utilization`.
    # The devices that other processes had leased or were promised, at the last look at the table.
    # `occupancy.leased` also has the devices that are still settling.
    held_by_others: frozenset[str] = frozenset()
    freed_at: Mapping[str, float] = EMPTY  # when another process's lease was seen to have ended

    # These belong to one call, and `for_a_call` resets them.
    changes: Changes = NO_CHANGES  # what `switch`, `fail` and failed builds add to the policy
    takes_leases: bool = False  # Otherwise the call only avoids leased devices, and never waits.
    only_asks: bool = False  # The caller will not use the devices that it chooses.
    ignores_leases: bool = False  # The call chooses as if no other process were running.
    deadline: float = 0.0  # of all waiting
    # The entries that this call has made in the table. It is None until the call has set them,
    # because an earlier call may have left entries of its own.
    reserved: Reservation | None = None
    has_collided: bool = False  # Another process has just taken a lease that this one tried for.
    waiting_since: float = math.inf  # when this call first had to wait
    pause: float = _LONGEST_PAUSE_SECONDS  # until a waiter that watches memory reads it again

    def for_a_call(
        self,
        changes: Changes,
        deadline: float,
        *,
        takes_leases: bool,
        only_asks: bool = False,
        ignores_leases: bool = False,
    ) -> State:
        """Return the state at the start of a new call. What is known of the devices stays."""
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
        """The evaluator of the policy on the machine as it is known."""
        return self.evaluators.under(self.knowledge)

    def occupancy_under(self, knowledge: Knowledge) -> Occupancy:
        """Return the occupancy, with the busy devices added if a role can wait for them.

        For any other policy, `Evaluators.under` leaves a busy device out as if it were broken.
        """
        if not self.evaluators.policy.may_wait or not knowledge.busy:
            return self.occupancy
        reasons = knowledge.reasons
        return self.occupancy._replace(refusing={id: reasons[id] for id in knowledge.busy})

    def outcome_under(self, knowledge: Knowledge) -> Outcome:
        """Place the roles by ``knowledge``, which may be this state's own or a supposition."""
        evaluator = self.evaluators.under(knowledge)
        return evaluator.run(self.changes, self.occupancy_under(knowledge))

    def is_in_handover(self, id: str) -> bool:
        """Return True if another process's lease on the device has only just ended."""
        return self.now - self.freed_at.get(id, -math.inf) < _HANDOVER_SECONDS


def lease_question(state: State, keys: Mapping[str, Sequence[str]]) -> Question | None:
    """Return what to ask the table of leases before the next step, or None if it cannot matter.

    ``keys`` are those by which the table knows each id. The answer goes to `after_looking`.

    ``LEASED`` asks only which devices are leased. A policy asks for more if it *shares hardware*,
    which means that it takes leases or picks the least used card, or if it has a *job*, which is
    the command of a `clpolicy run`.
    """
    policy = state.evaluators.policy
    if state.ignores_leases:
        return None
    if policy.shares_hardware:
        return OCCUPANCY, *keys.items()
    if policy.has_a_job:
        return JOBS, *keys.items()
    # A policy that takes no lease still runs no check on a card that another process has leased.
    # It also avoids such a card if another is just as good.
    if state.only_asks or policy.checks or state.evaluator.has_ties:
        return LEASED, *keys.items()
    return None


def memory_question(
    state: State, live: Mapping[str, Device], ids: Container[str]
) -> Question | None:
    """Return what to ask about these ids' memory, or None if it cannot matter, as in a plain bind.

    The answer goes to `after_reading_memory`.
    """
    policy = state.evaluators.policy
    if state.ignores_leases or not (policy.leases or policy.has_a_job):
        return None
    return filled_question(state.evaluator.corrected.devices, live, ids)


def after_reading_memory(state: State, filled: Mapping[str, int], ids: Container[str]) -> State:
    """Add the answer to `memory_question` for these ids. What is known of other ids stays."""
    devices = state.evaluator.corrected.devices
    occupied = {id for id in state.occupancy.occupied if id not in ids}
    occupied.update(occupied_among(devices, filled))

    in_order = tuple(device.id for device in devices if device.id in occupied)
    return state._replace(occupancy=state.occupancy._replace(occupied=in_order))


def after_looking(state: State, now: float, occupancy: Occupancy) -> State:
    """Add a look at the table of leases, which has shown ``occupancy`` at the time ``now``."""
    freed_at = dict(state.freed_at)
    for id in state.held_by_others - occupancy.leased.keys():
        freed_at[id] = now

    # A card that is settling goes on counting as leased, under its last holder's name.
    leased = {}
    for device in state.knowledge.listed.devices:
        was_leased = device.id in state.occupancy.leased
        is_just_freed = now - freed_at.get(device.id, -math.inf) < _SETTLING_SECONDS
        if was_leased and is_just_freed and not is_idle(device):
            leased[device.id] = state.occupancy.leased[device.id]
    leased.update(occupancy.leased)

    # An ancestor of this process may have filled its own card. Waiting for that memory could be for
    # ever, because the ancestor may be waiting for this process to end.
    occupied = [id for id in state.occupancy.occupied if id not in occupancy.used_by_ancestors]
    return state._replace(
        now=now,
        held_by_others=frozenset(occupancy.leased),
        freed_at=freed_at,
        occupancy=occupancy._replace(leased=leased, occupied=tuple(occupied)),
    )


def after_waiting(state: State, has_changed: bool) -> State:
    """Add one spell of waiting. ``has_changed`` says that a change in the table has ended it."""
    pause = _SHORTEST_PAUSE_SECONDS if has_changed else 2 * state.pause
    pause = min(pause, _LONGEST_PAUSE_SECONDS)
    return state._replace(pause=pause, waiting_since=min(state.waiting_since, state.now))


def after_learning(state: State, knowledge: Knowledge) -> State:
    """Replace what is known of the devices, and note the time if one is newly found to be busy."""
    newly_busy = set(knowledge.busy) - set(state.knowledge.busy)
    if newly_busy:
        return state._replace(knowledge=knowledge, busy_at=state.now)
    return state._replace(knowledge=knowledge)


def after_failure(state: State, role: str, id: str, reason: str, problem: Problem | None) -> State:
    """Add that a role's context, queue or program could not be made on a device.

    With a ``problem``, the device is busy or broken, and is left out for all roles. Otherwise it is
    struck off for this role alone.
    """
    if problem:
        return after_learning(state, state.knowledge.with_problem(id, problem))

    # A whole build log may follow the reason's first line, and would swamp the explanation.
    summary = reason.partition("\n")[0].rstrip(":")
    return state._replace(changes=state.changes.excluding({role: {id: summary}}))
