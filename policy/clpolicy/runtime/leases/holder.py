"""Taking the leases that a placement needs, all at once or not at all, and waiting in turn."""

from __future__ import annotations

import time
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...evaluation.leasing import Occupancy, Reservation
from ...text import series
from ..environment import Environment
from ..opencl.devices import Device
from .table import (
    LAST_TICKET,
    LeaseTable,
    Purpose,
    RangeLock,
    Row,
    all_own_locks,
    own_number,
    table_at,
)

_POLL_SECONDS = 0.06  # short of 100 ms, and under 1% of a core even where system calls are slow
_QUEUE = "queue"  # every ticket also stands under this key, so that the last can be found


class SharedDevices(NamedTuple):
    """The devices of this machine in a lease table."""

    table: LeaseTable
    keys: Mapping[str, Sequence[str]]  # by id
    launchers: Container[int]  # the enclosing `clpolicy run`s, whose leases are ours too

    def occupancy(self, ticket: int | None = None) -> Occupancy:
        """Return what this process may not take. Waiters with later tickets do not count."""
        rows = {id: self.table.look(keys, ticket) for id, keys in self.keys.items()}
        holds_a_lease = any(lock.purpose is Purpose.LEASE for lock in all_own_locks())
        return occupancy_of(rows, self.launchers, holds_a_lease)

    def holders(self, id: str) -> list[int]:
        """Return the ids of the other processes that hold a lease on the device."""
        return sorted({holder.pid for holder in self.table.look(self.keys[id]).holders})

    def locks(self, purpose: Purpose, ids: Iterable[str], number: int) -> set[RangeLock]:
        return {RangeLock(purpose, key, number) for id in ids for key in self.keys[id]}


def shared_devices(devices: Mapping[str, Device], environment: Environment) -> SharedDevices:
    """Open the lease folder, and make it if need be. Raises `PolicyError`."""
    keys = {id: device.lease_keys for id, device in devices.items()}
    launchers = environment.outer.lease_holders if environment.outer else ()
    return SharedDevices(table_at(environment.lease_folder), keys, launchers)


class LeaseHolder:
    """The leases of one `Roles`, or of one `clpolicy run`.

    What `reserve` takes is provisional: `keep` makes it last, and `abandon` gives it back.
    """

    def __init__(self) -> None:
        self._tables: set[LeaseTable] = set()
        self._reserved: dict[tuple[LeaseTable, str], set[RangeLock]] = {}  # for each role
        # Its place in the queue is kept until the bind ends, in case a device turns out unusable.
        self.ticket: int | None = None

    def reserve(self, devices: SharedDevices, wanted: Reservation) -> bool:
        """Reserve the devices in place of any others, and leave the queue.

        Returns False, with nothing reserved, if another process has just leased one of them.
        """
        table, number = devices.table, own_number()
        self._tables.add(table)
        rows = {id: table.look(devices.keys[id]) for id in wanted.leased_ids}
        inherited = {
            id for id, row in rows.items() if _is_held_by_a_launcher(row, devices.launchers)
        }
        self._reserved = {}
        for role in {*wanted.leased, *wanted.used}:
            leases = devices.locks(
                Purpose.LEASE, {*wanted.leased.get(role, ())} - inherited, number
            )
            uses = devices.locks(Purpose.USE, wanted.used.get(role, ()), number)
            self._reserved[table, role] = leases | uses
        table.take((self, "reserved"), set().union(*self._reserved.values()))

        # Looking and taking are one step only where the file system gives turns.
        new = [id for id, row in rows.items() if id not in inherited and not row.is_held_here]
        if any(map(devices.holders, new)):
            self._give_back()
            return False
        self.leave_the_queue()
        return True

    def queue_up(self, devices: SharedDevices, awaited: Iterable[str]) -> None:
        """Put this holder's ticket on the awaited devices. It draws one if it has none."""
        self._tables.add(devices.table)
        if self.ticket is None:
            own = [lock.number for lock in all_own_locks() if lock.purpose is Purpose.TICKET]
            last = max([*own, *devices.table.numbers(Purpose.TICKET, [_QUEUE])], default=0)
            self.ticket = min(last + 1, LAST_TICKET)
        tickets = devices.locks(Purpose.TICKET, awaited, self.ticket)
        tickets.add(RangeLock(Purpose.TICKET, _QUEUE, self.ticket))
        devices.table.take((self, "ticket"), tickets)

    def wait(self, devices: SharedDevices, is_free: Mapping[str, bool], seconds: float) -> bool:
        """Wait until a device is no longer as free as given, or this process's locks change.

        Returns False if the time was up first.
        """
        own, until = all_own_locks(), time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            now = {id: devices.table.is_free(devices.keys[id], self.ticket) for id in is_free}
            if now != is_free or own != all_own_locks():
                return True
        return False

    def leave_the_queue(self) -> None:
        for table in self._tables:
            table.release((self, "ticket"))

    def _give_back(self) -> None:
        self._reserved = {}
        for table in self._tables:
            table.release((self, "reserved"))

    def keep(self, roles: Container[str] | None = None) -> None:
        """Keep what was reserved for these roles, or for all, and give back everything else."""
        for table in self._tables:
            kept = set[RangeLock]()
            for (where, role), locks in self._reserved.items():
                if where is table and (roles is None or role in roles):
                    kept |= locks
            table.take((self, "kept"), kept)
        self.abandon()

    def abandon(self) -> None:
        self.ticket = None
        self._give_back()


def occupancy_of(
    rows: Mapping[str, Row], launchers: Container[int], holds_a_lease: bool
) -> Occupancy:
    """Return what the table's rows mean for a choice of this process."""
    leased, users = {}, {}
    for id, row in rows.items():
        if _is_held_by_a_launcher(row, launchers):
            holds_a_lease = True
        elif row.holders and not row.is_held_here:
            pids = sorted({holder.pid for holder in row.holders})
            leased[id] = f"leased by process {series(map(str, pids))}"
        elif row.is_promised and not row.is_held_here:
            leased[id] = "promised to a process that is waiting for a lease"
        others = [user for user in row.users if user.pid not in launchers]
        is_here = row.is_used_here or len(others) < len(row.users)
        if others or is_here:
            # Half a user less breaks a tie, so that a process stays where it already is.
            users[id] = len(others) - (0.5 if is_here else 0)
    return Occupancy(leased, users, holds_a_lease)


def _is_held_by_a_launcher(row: Row, launchers: Container[int]) -> bool:
    return any(holder.pid in launchers for holder in row.holders)
