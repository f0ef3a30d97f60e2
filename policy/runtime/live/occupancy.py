"""Reading from the lease folder what other processes are doing with the devices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...evaluation.leasing import Occupancy
from ...text import series
from .. import process
from ..hiding.inherited import inherited
from ..sharing.claims import pid_in
from ..sharing.marks import LeaseFolder, Purpose

NO_TICKET = 2**32


class Observer:
    """Looks at the marks on some devices. `keys` holds the lease keys of each id."""

    def __init__(self, folder: LeaseFolder, keys: Mapping[str, Sequence[str]]) -> None:
        self.folder, self.keys = folder, keys
        outer = inherited()
        self._launchers = outer.lease_holders if outer else ()  # their leases are ours too

    def occupancy(self, ticket: int = NO_TICKET) -> Occupancy:
        """Return what this process may not take. Waiters with later tickets do not count."""
        own = {(mark.purpose, mark.key) for mark in process.state.claims.marks(self.folder)}
        leased, users = {}, {}
        for id, keys in self.keys.items():
            is_ours = any(
                (Purpose.LEASE, key) in own for key in keys
            ) or self.is_leased_by_launcher(id)
            if not is_ours and (pids := self.holders(id)):
                leased[id] = f"leased by process {series(map(str, pids))}"
            elif not is_ours and self._has_mark(Purpose.TICKET, id, ticket):
                leased[id] = "promised to a process that is waiting for a lease"
            numbers = set(self._marks(Purpose.USE, id))
            others = {number for number in numbers if pid_in(number) not in self._launchers}
            # Among equals, a process stays where it already is.
            is_here = others != numbers or any((Purpose.USE, key) in own for key in keys)
            if others or is_here:
                users[id] = len(others) - is_here / 2
        return Occupancy(leased, users)

    def holders(self, id: str) -> list[int]:
        """Return the ids of the other processes that hold a lease on the device."""
        return sorted({pid_in(number) for number in self._marks(Purpose.LEASE, id)})

    def is_leased_by_launcher(self, id: str) -> bool:
        """Whether the `clpolicy run` that started this process holds the device."""
        return bool(self._launchers) and any(pid in self._launchers for pid in self.holders(id))

    def is_free(self, id: str, ticket: int) -> bool:
        return not (self._has_mark(Purpose.LEASE, id) or self._has_mark(Purpose.TICKET, id, ticket))

    def _has_mark(self, purpose: Purpose, id: str, below: int = NO_TICKET) -> bool:
        return next(self._marks(purpose, id, below), None) is not None

    def _marks(self, purpose: Purpose, id: str, below: int = NO_TICKET) -> Iterator[int]:
        for key in self.keys[id]:
            yield from self.folder.numbers(purpose, key, below)
