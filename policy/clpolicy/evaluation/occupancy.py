"""What a choice learns from the table of leases, and what it asks of that table.

These records stand apart from `leasing.py` because a warm start takes leases and evaluates nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..frozen import EMPTY

# This is taken off the users of a device that this process is on already, so that it wins a tie.
STAYING_BONUS = 0.5


class Occupancy(NamedTuple):
    """What other processes are doing with the devices, by id."""

    leased: Mapping[str, str] = EMPTY  # who holds it, in words
    users: Mapping[str, float] = EMPTY  # how many are spread on it
    holds_a_lease: bool = False  # whether this process does


class Reservation(NamedTuple):
    """The ids that each role leases, and those on which it counts as spread."""

    leased: Mapping[str, Sequence[str]] = EMPTY
    used: Mapping[str, Sequence[str]] = EMPTY

    @property
    def leased_ids(self) -> set[str]:
        return {id for ids in self.leased.values() for id in ids}


UNOCCUPIED = Occupancy()
NOTHING_RESERVED = Reservation()
