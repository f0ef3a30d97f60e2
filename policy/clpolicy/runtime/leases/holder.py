"""Taking the leases that a choice of devices needs, or waiting in the queue for them.

The loop in `choosing/loop.py` decides when to do which, and a `LeaseHolder` does it. The terms are:

* A *lease* reserves a device for one process. A process can also just *register* on a device, which
  keeps nobody off it.
* A *ticket* is a waiter's place in the queue: the millisecond at which it joined. A free device
  goes to the lowest ticket that is on it.
* The *table* of leases is shared by all processes of the host. Each of its entries is a lock on a
  range of bytes, and so ends with its process. A process's *number* stands for it there.
* A *claim* is an entry that puts a lease, a registration or a ticket on a device. A *note* is an
  entry that tells the other processes a value.
* A *pulse* is a note of the time, which a waiter renews twice a second. Other processes pass over a
  waiter whose pulse is old, so that a stopped job does not hold up the queue.

Nothing wakes a waiter when a lease ends, so it polls the table.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from ...errors import PolicyError
from ...evaluation.occupancy import Reservation
from ..environment import Environment
from ..opencl.devices import Device
from ..system.host import seconds_since_the_start
from .devices import SharedDevices, shared_devices
from .layout import Claim, Entry, Note, Purpose, Topic, as_pulse
from .table import LeaseTable, milliseconds, own_claims, own_number

# At this rate a waiter notices a freed device within 100 ms. It still takes under 1% of a core,
# even where system calls are slow.
_POLL_SECONDS = 0.06
_PULSE_SECONDS = 0.5
# With more waiters than this ahead of it, a waiter polls only as often as it renews its pulse.
_FAR_BACK = 12


class LeaseHolder:
    """The leases of one `Roles`, or of one `clpolicy run`.

    What `reserve` takes is provisional, because a device may yet fail its checks. `keep` makes the
    reservation last, and `abandon` gives it back. Leases that were kept earlier stay until the next
    `keep`, so a `Roles.switch` to other devices loses nothing if it fails.

    For that, the holder owns four separate sets of entries in a table. Their owners are the pairs
    of this object with "reserved", "kept", "ticket" and "pulse".
    """

    def __init__(self) -> None:
        self._tables: set[LeaseTable] = set()  # all in which this holder may have entries
        self._reserved: dict[tuple[LeaseTable, str], set[Entry]] = {}  # by table and role
        # The ticket is remembered until `keep` or `abandon`. So if a reserved device turns out to
        # be unusable, the holder returns to its old place in the queue.
        self.ticket: int | None = None

    def reserve(self, devices: SharedDevices, wanted: Reservation) -> bool:
        """Reserve all of the ``wanted`` devices in place of any others, and leave the queue.

        Returns False, with nothing reserved, if another process has just leased one of them.
        """
        table = devices.table
        number = own_number()
        self._tables.add(table)

        new_ids = []
        for id in wanted.leased_ids:
            if not table.look(devices.keys[id]).is_held_here:
                new_ids.append(id)

        self._reserved = {}
        entries: set[Entry] = set()
        for role in {*wanted.leased, *wanted.used}:
            leases = devices.claims(Purpose.LEASE, wanted.leased.get(role, ()), number)
            uses = devices.claims(Purpose.USE, wanted.used.get(role, ()), number)
            self._reserved[table, role] = leases | uses
            entries |= leases | uses
        table.take((self, "reserved"), entries)

        # Each process sets its claims first and looks afterwards. So if two want the same device,
        # at least one sees the other's claim, and gives way. A *stranger* is any holder but an
        # ancestor of this process that shares its device with it.
        if any(map(devices.is_held_by_a_stranger, new_ids)):
            self._give_back()
            return False

        self.leave_the_queue()
        return True

    def queue_up(self, devices: SharedDevices, awaited: Collection[str], count: int) -> None:
        """Put this holder's ticket on the ``awaited`` ids, of which it needs ``count`` at once.

        The holder draws a ticket if it has none. The ticket is taken off any other devices.
        """
        table = devices.table
        self._tables.add(table)
        if self.ticket is None:
            self.ticket = _unused_ticket(table)

        self._renew_the_pulse(table)
        claims = devices.claims(Purpose.TICKET, awaited, self.ticket)
        who_waits = Note(Topic.WAITER, self.ticket, own_number())
        for_how_many = Note(Topic.WANTS, self.ticket, count)
        table.take((self, "ticket"), [*claims, who_waits, for_how_many])

    def wait(self, devices: SharedDevices, held: Collection[str], seconds: float) -> bool:
        """Wait until one of the ``held`` ids comes free, or this process's own claims change.

        Its claims change if another thread takes or ends a lease. Returns True for either event,
        and False if the time was up first.

        For each device, only one claim that stands in the way is watched, because looking at all
        claims would take more than 1% of a core.
        """
        table = devices.table
        claims_at_first = own_claims()
        obstacles: dict[str, Claim | None] = dict.fromkeys(held)
        until = time.monotonic() + seconds
        next_pulse = 0.0
        pause = _POLL_SECONDS

        while own_claims() == claims_at_first:
            is_pulse_due = time.monotonic() >= next_pulse
            for id, claim in obstacles.items():
                # A waiter ahead keeps its ticket when it is stopped, so `still_has` would not
                # notice that. Only a fresh look for an obstacle does.
                may_be_stopped = claim and claim.purpose is Purpose.TICKET and is_pulse_due
                if not claim or may_be_stopped or not table.still_has(claim):
                    obstacles[id] = table.obstacle(devices.keys[id], self.ticket)
            if None in obstacles.values():
                return True

            seconds_left = until - time.monotonic()
            if seconds_left <= 0:
                return False

            if is_pulse_due:
                self._renew_the_pulse(table)
                next_pulse = time.monotonic() + _PULSE_SECONDS
                pause = _PULSE_SECONDS if self._is_far_back(devices, held) else _POLL_SECONDS
            self._while_waiting()
            time.sleep(min(seconds_left, pause))
        return True

    def leave_the_queue(self) -> None:
        """Take the ticket off all devices. A later `queue_up` still uses the same ticket."""
        for table in self._tables:
            table.release((self, "ticket"))
            table.release((self, "pulse"))

    def keep(self, roles: Container[str] | None = None) -> None:
        """Make the reservation last for these roles, or with None for all roles.

        All else is given back, including what was kept before. So with nothing reserved, this ends
        the holder's leases.
        """
        for table in self._tables:
            kept: set[Entry] = set()
            for (reserved_in, role), entries in self._reserved.items():
                if reserved_in is table and (roles is None or role in roles):
                    kept |= entries
            table.take((self, "kept"), kept)
        self.abandon()

    def abandon(self) -> None:
        """Give back what is only reserved, and forget the ticket. What was kept stays."""
        self.ticket = None
        self._give_back()

    def _while_waiting(self) -> None:
        """Do nothing. `wait` calls this at each poll, so that a subclass can tell the user."""

    def _give_back(self) -> None:
        self._reserved = {}
        for table in self._tables:
            table.release((self, "reserved"))

    def _renew_the_pulse(self, table: LeaseTable) -> None:
        assert self.ticket is not None
        pulse = as_pulse(seconds_since_the_start())
        table.take((self, "pulse"), [Note(Topic.PULSE, self.ticket, pulse)])

    def _is_far_back(self, devices: SharedDevices, ids: Iterable[str]) -> bool:
        """Return True if none of these devices can be this holder's soon, or ``ids`` is empty."""
        for id in ids:
            ahead = devices.table.waiting_before(self.ticket, devices.keys[id])
            # The queue may be hundreds long, so no more of it is read than the answer needs.
            first_few = list(islice(ahead, _FAR_BACK + 1))
            if len(first_few) <= _FAR_BACK:
                return False
        return True


def _unused_ticket(table: LeaseTable) -> int:
    """Return a ticket for this moment that neither this process nor another has drawn.

    Tickets are odd. Two threads of one process may both wait, and the locks of neighbouring
    tickets would merge into one.
    """
    own_numbers = {claim.number for claim in own_claims()}
    ticket = milliseconds() | 1
    while ticket in own_numbers or table.note(Topic.WAITER, ticket) is not None:
        ticket += 2
    return ticket


@contextmanager
def leased_for_a_while(device: Device, environment: Environment) -> Iterator[None]:
    """Hold a device until the block ends, as `clpolicy bench` does while it measures.

    This never waits. It raises `PolicyError` if another process holds the device or waits for it.
    If the table cannot be used, nobody can hold a lease in it, so the block runs without one.
    """
    holder = LeaseHolder()
    devices = None
    with suppress(PolicyError):
        devices = shared_devices({device.id: device.lease_keys}, environment)

    try:
        if devices:
            why_taken = devices.occupancy().leased.get(device.id)
            wanted = Reservation({"": [device.id]})  # The lease is for no role.
            if not why_taken and not holder.reserve(devices, wanted):
                why_taken = "leased by another process"
            if why_taken:
                raise PolicyError(f"it is {why_taken}, and is left alone")
        yield
    finally:
        holder.abandon()
