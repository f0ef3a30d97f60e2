"""Record what other jobs are doing with a machine's devices, and what this job reserves.

The runtime fills these records from the table of leases, which all jobs on a host share, and from
the cards' memory. `leasing.py` works out what they mean for each role.

A *lease* reserves a card for one job. A job without a lease may still be *registered* on a card, so
that other jobs can count it. A role with ``lease: wait`` waits for a device that is *taken*, which
the device can be in three ways:

* It is *leased* by another process, or promised to a process that has waited for longer.
* It is *occupied*: programs that need not know of clpolicy have filled its memory.
* It is *busy*: it refuses a context for now, as a card does that is full or in exclusive mode.

The devices that an ancestor of this process has leased are not taken. They are a *pool*, which this
process shares with its *family*: that ancestor, and all the processes that it has started.

These records stand apart from `leasing.py` for the sake of a *warm start*, which reuses a stored
decision. It takes leases, but must not import the code that ranks and places.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..frozen import EMPTY

# This is subtracted from the number of users of a device that this process is already on, so that
# the device wins a tie.
STAYING_BONUS = 0.5

# A desktop and a browser can fill half of a small card, and must not hold up the jobs that wait.
_LEAST_OCCUPYING_BYTES = 4 * 2**30

OCCUPIED = "occupied: other programs use more than half of the memory"


def is_filled(total_memory: int | None, free_memory: int | None) -> bool:
    """Return True if so much of a card's memory is in use that it counts as occupied.

    That takes more than half of the memory, and at least 4 GiB. A card whose figures are unknown
    is never filled.

    >>> gib = 2**30
    >>> is_filled(16 * gib, free_memory=7 * gib), is_filled(4 * gib, free_memory=1 * gib)
    (True, False)
    """
    if total_memory is None or free_memory is None:
        return False
    used = total_memory - free_memory
    return used > total_memory / 2 and used >= _LEAST_OCCUPYING_BYTES


class Occupancy(NamedTuple):
    """What other processes are doing with the devices. Devices are known by their ids."""

    # These fields come from the table of leases.
    leased: Mapping[str, str] = EMPTY  # Who holds each leased device or is due to, in words.
    users: Mapping[str, float] = EMPTY  # How many processes are registered on it with no lease.
    holds_a_lease: bool = False  # Whether this process does, or one of its ancestors.
    pool: Mapping[str, float] = EMPTY  # How many processes of this one's family hold each device.
    # The pool, and the devices on which an ancestor is registered with no lease.
    used_by_ancestors: Sequence[str] = ()
    promised: Sequence[str] = ()  # Those of `leased` that are due to a waiter, and not held yet.
    ranks: int = 1  # The number of processes in this one's launch, as by MPI. Each is a *rank*.
    held_by_ranks: Sequence[str] = ()  # For a rank: the devices that are taken until a rank ends.

    # These fields come from the cards themselves.
    occupied: Sequence[str] = ()
    refusing: Mapping[str, str] = EMPTY  # The driver's error for each busy device, in words.

    @property
    def held(self) -> set[str]:
        """The ids that another process really holds, and that are not just promised to one."""
        return self.leased.keys() - set(self.promised)

    @property
    def taken(self) -> dict[str, str]:
        """A new dict of why each taken device is not free, in words that follow "it is"."""
        reasons = dict.fromkeys(self.occupied, OCCUPIED)
        reasons |= dict.fromkeys(self.refusing, "busy: no context can be made there")
        # A holder explains why its card is full or busy, so the holder is named instead. A waiter
        # to whom the card is only promised does not explain that.
        for id, holder in self.leased.items():
            if id not in reasons or id not in self.promised:
                reasons[id] = holder
        return reasons


class Reservation(NamedTuple):
    """The entries that this process's roles need in the table of leases, by role."""

    leased: Mapping[str, Sequence[str]] = EMPTY  # The ids that the role leases.
    used: Mapping[str, Sequence[str]] = EMPTY  # The ids on which the role is registered.

    @property
    def leased_ids(self) -> set[str]:
        """The ids that any role leases."""
        leased_ids: set[str] = set()
        for ids in self.leased.values():
            leased_ids.update(ids)
        return leased_ids


UNOCCUPIED = Occupancy()
NOTHING_RESERVED = Reservation()
