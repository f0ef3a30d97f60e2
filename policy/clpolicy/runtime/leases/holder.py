"""Taking the leases that a placement needs, all at once or not at all, and waiting in turn."""

from __future__ import annotations

import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from ...errors import PolicyError
from ...evaluation.occupancy import STAYING_BONUS, Occupancy, Reservation
from ...text import series
from ..environment import Environment
from ..opencl.devices import Device
from ..system.host import seconds_since_the_start
from .layout import Claim, Entry, Note, Purpose, Topic, as_pulse
from .table import ANY_DEVICE, LeaseTable, Row, milliseconds, own_claims, own_number, table_at

_POLL_SECONDS = 0.06  # short of 100 ms, and under 1% of a core even where system calls are slow
_PULSE_SECONDS = 0.5  # a waiter that is far back in the queue looks only this often
_FAR_BACK = 12


class SharedDevices(NamedTuple):
    """The devices of this machine in a lease table."""

    table: LeaseTable
    keys: Mapping[str, Sequence[str]]  # by id
    launchers: Container[int]  # the enclosing `clpolicy run`s, whose leases are ours too

    def occupancy(self, ticket: int | None = None) -> Occupancy:
        """Return what this process may not take. Waiters with later tickets do not count."""
        rows = {id: self.table.look(keys, ticket) for id, keys in self.keys.items()}
        holds_a_lease = any(claim.purpose is Purpose.LEASE for claim in own_claims())
        return occupancy_of(rows, self.launchers, holds_a_lease)

    def holders(self, id: str) -> list[int]:
        """Return the ids of the other processes that hold a lease on the device."""
        return sorted({holder.pid for holder in self.table.look(self.keys[id]).holders})

    def claims(self, purpose: Purpose, ids: Iterable[str], number: int) -> set[Entry]:
        keys = (key for id in ids for key in (*self.keys[id], ANY_DEVICE))
        return {Claim(purpose, key, number) for key in keys}


def shared_devices(
    keys: Mapping[str, Sequence[str]], environment: Environment, only_to_look: bool = False
) -> SharedDevices:
    """Open the lease table for the devices with these keys. Raises `PolicyError`."""
    launchers = environment.outer.lease_holders if environment.outer else ()
    return SharedDevices(table_at(environment.lease_folder, only_to_look), keys, launchers)


def leased_by_others(
    keys: Mapping[str, Sequence[str]], environment: Environment
) -> Mapping[str, str]:
    """Say who holds each of these devices that another process does. It changes nothing."""
    with suppress(PolicyError):  # then nobody can hold one
        devices = shared_devices(keys, environment, only_to_look=True)
        if devices.table.has_claims():  # Most hosts have none, and need not load `hashlib`.
            return devices.occupancy(ticket=0).leased
    return {}


class LeaseHolder:
    """The leases of one `Roles`, or of one `clpolicy run`.

    What `reserve` takes is provisional: `keep` makes it last, and `abandon` gives it back.
    """

    def __init__(self) -> None:
        self._tables: set[LeaseTable] = set()
        self._reserved: dict[tuple[LeaseTable, str], set[Entry]] = {}  # for each role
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
            leases = devices.claims(
                Purpose.LEASE, {*wanted.leased.get(role, ())} - inherited, number
            )
            uses = devices.claims(Purpose.USE, wanted.used.get(role, ()), number)
            self._reserved[table, role] = leases | uses
        table.take((self, "reserved"), set().union(*self._reserved.values()))
        # Of two processes that take and then look, at least one sees the other.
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
            own = {claim.number for claim in own_claims()}
            self.ticket = milliseconds() | 1  # odd, since neighbouring locks would merge
            while self.ticket in own or devices.table.note(Topic.WAITER, self.ticket) is not None:
                self.ticket += 2
        self._show_a_pulse(devices.table)
        tickets = devices.claims(Purpose.TICKET, awaited, self.ticket)
        devices.table.take(
            (self, "ticket"), {*tickets, Note(Topic.WAITER, self.ticket, own_number())}
        )

    def wait(self, devices: SharedDevices, is_free: Mapping[str, bool], seconds: float) -> bool:
        """Wait until a device is no longer as free as given, or this process's claims change.

        Returns False if the time was up first.
        """
        table, own = devices.table, own_claims()
        until, next_pulse, pause = time.monotonic() + seconds, 0.0, _POLL_SECONDS
        while (left := until - time.monotonic()) > 0:
            if time.monotonic() >= next_pulse:
                self._show_a_pulse(table)
                next_pulse = time.monotonic() + _PULSE_SECONDS
                pause = _PULSE_SECONDS if self._is_far_back(devices, is_free) else _POLL_SECONDS
            self._while_waiting(devices, is_free)
            time.sleep(min(left, pause))
            now = {id: table.is_free(devices.keys[id], self.ticket) for id in is_free}
            if now != is_free or own != own_claims():
                return True
        return False

    def leave_the_queue(self) -> None:
        for table in self._tables:
            table.release((self, "ticket"))
            table.release((self, "pulse"))

    def keep(self, roles: Container[str] | None = None) -> None:
        """Keep what was reserved for these roles, or for all, and give back everything else."""
        for table in self._tables:
            kept = set[Entry]()
            for (where, role), entries in self._reserved.items():
                if where is table and (roles is None or role in roles):
                    kept |= entries
            table.take((self, "kept"), kept)
        self.abandon()

    def abandon(self) -> None:
        self.ticket = None
        self._give_back()

    def _while_waiting(self, devices: SharedDevices, ids: Iterable[str]) -> None:
        """Is called at each look at the table, for a subclass that has something to say."""

    def _give_back(self) -> None:
        self._reserved = {}
        for table in self._tables:
            table.release((self, "reserved"))

    def _show_a_pulse(self, table: LeaseTable) -> None:
        """Others pass over a waiter whose pulse is old, since it must be stopped."""
        assert self.ticket is not None
        pulse = as_pulse(seconds_since_the_start())
        table.take((self, "pulse"), [Note(Topic.PULSE, self.ticket, pulse)])

    def _is_far_back(self, devices: SharedDevices, ids: Iterable[str]) -> bool:
        queues = (devices.table.waiting_before(self.ticket, devices.keys[id]) for id in ids)
        return all(any(islice(queue, _FAR_BACK, None)) for queue in queues)


@contextmanager
def leased_for_a_while(device: Device, environment: Environment) -> Iterator[None]:
    """Hold a device until the block ends. Raises `PolicyError` if another process has it."""
    holder, devices = LeaseHolder(), None
    with suppress(PolicyError):  # then nobody can hold one
        devices = shared_devices({device.id: device.lease_keys}, environment)
    try:
        if devices:
            whose = devices.occupancy().leased.get(device.id)
            if whose or not holder.reserve(devices, Reservation({"": [device.id]})):
                raise PolicyError(
                    f"it is {whose or 'leased by another process'}, and is left alone"
                )
        yield
    finally:
        holder.abandon()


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
        others = [user for user in row.users if user.number not in launchers]
        is_here = row.is_used_here or len(others) < len(row.users)
        if others or is_here:
            users[id] = len(others) - (STAYING_BONUS if is_here else 0)
    return Occupancy(leased, users, holds_a_lease)


def _is_held_by_a_launcher(row: Row, launchers: Container[int]) -> bool:
    return any(holder.number in launchers for holder in row.holders)
