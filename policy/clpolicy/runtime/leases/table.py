"""The host's table of who holds which hardware, who is registered on it, and who waits for it.

This module sets this process's entries and reads those of other processes. It knows hardware only
by *keys*, such as a PCI address. `devices.py` and `holder.py` build on it. Its terms are:

* A *lease* reserves hardware for a process, its *holder*. A *user* is only registered on the
  hardware, and keeps nobody off it.
* A *waiter* queues for a lease. Its *ticket* is the millisecond at which it joined the queue, so a
  lower ticket comes first. Its *pulse* is a heartbeat, by which others see that it still runs.
* An *entry* is a claim or a note. A *claim* puts a lease, a use or a ticket on a key. A *note*
  tells the other processes a value, such as which process has a ticket.
* A process's *number* stands for it in its entries.
* A *place* is something on which locks can be set, such as a folder.
* During its *turn*, a process has the table to itself.
* A device may be only a *part* of a card, as a MIG instance is. A claim *bears on* a key if it is
  for the same hardware, for a part of that hardware, or for the whole card. See `rival_keys`.

Each entry is a lock on a range of bytes, so it ends with its process. `layout.py` says which bytes.
Jobs in containers may share only some places with the rest of the host. So each entry is set in
several places at once, and two processes see each other if they share any of those places.

The locks are shared ones, so setting an entry never fails because of another process. A process
that wants a lease sets its claim first, and then looks whether another process has one too.
"""

from __future__ import annotations

import os
import random
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...text import printable
from ..system import locks
from ..system.host import namespace_number, seconds_since_the_start
from .layout import (
    ALL_LEASES,
    NUMBERS,
    PART,
    Claim,
    Entry,
    Note,
    ProcessId,
    Purpose,
    Topic,
    age_of_pulse,
    as_pulse,
    claims_on,
    notes_on,
    offsets_of,
    process_of,
    rival_keys,
    value_of,
)

ANY_DEVICE = "any"
"""A key under which every claim on a device also stands, so that all claimants can be listed."""

# A waiter whose pulse is older counts as stopped. A loaded host can keep a waiter from running for
# a shorter time, and that must not cost the waiter its place.
_STOPPED_SECONDS = 3.0

# Another process's turn is ignored once it has lasted this long, as that process may be stopped.
_LONGEST_TURN_SECONDS = 1.0
# The wait for a turn ends at the caller's deadline, but within these bounds.
_SHORTEST_WAIT_FOR_A_TURN_SECONDS = 0.25
_LONGEST_WAIT_FOR_A_TURN_SECONDS = 10.0
# The pauses between the tries for a turn grow by a factor.
_FIRST_PAUSE_SECONDS = 0.0005
_LONGEST_PAUSE_SECONDS = 0.02
_PAUSE_GROWTH = 1.5

# The ranks of one launch often seed `random` alike, and would then pause alike and collide again.
_RANDOM = random.SystemRandom()


class Row(NamedTuple):
    """What the table says of one device. The sets hold only other processes."""

    holders: frozenset[ProcessId] = frozenset()
    users: frozenset[ProcessId] = frozenset()
    # A waiter that is ahead of this process in the queue, and is not stopped.
    promised_to: ProcessId | None = None
    is_held_here: bool = False  # whether this process has a lease on the device
    is_used_here: bool = False  # whether this process is registered on the device
    on_parts: frozenset[ProcessId] = frozenset()  # the holders that have only a part of this card

    # `LeaseTable.look` leaves these to `devices.py`, as they cost more and are not always needed.
    eldest: frozenset[ProcessId] = frozenset()  # the holders that descend from no other holder
    is_kept_for_a_set: bool = False  # whether it is promised to a waiter that needs further cards


class LeaseTable:
    """One set of leases, as this process sees it. Get it from `table_at`.

    Within this process, each entry has *owners*, such as two `Roles` that lease the same card. The
    entry stays while any owner has it, so a process never blocks itself.

    The methods raise `PolicyError` where the locks do not work.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._is_folder_open = False
        self._entries_by_owner: dict[Hashable, frozenset[Entry]] = {}
        self.entries = Counter[Entry]()  # of this process, each with the count of its owners

        with self._as_policy_error():
            self._name = locks.name_on_its_disk(folder) if folder else ""
            self.places = locks.open_host_wide()
            if not (self.places or folder):
                raise OSError(0, "this host has no file that all of its processes can lock")

    def open_folder(self, makes_it: bool) -> None:
        """Add the table's folder to its places, if it has a folder that is not among them yet.

        That folder is the one place that a container is sure to share. If the folder does not
        exist, it is made only with ``makes_it``.
        """
        if not self._folder or self._is_folder_open:
            return
        with self._as_policy_error():
            place = locks.open_shared_folder(self._folder, makes_it)
        if place:
            self.places = [place, *self.places]
            self._is_folder_open = True

    def reopen_if_closed(self) -> None:
        """Begin afresh if the program has closed our descriptors, as a daemon does.

        Closing them has ended this process's locks, so its entries are forgotten too.
        """
        if all(place.is_open for place in self.places):
            return

        was_folder_open = self._is_folder_open
        self._is_folder_open = False
        self.close()
        with self._as_policy_error():
            self.places = locks.open_host_wide()
        self.open_folder(makes_it=was_folder_open)

    def close(self) -> None:
        """Close this process's descriptors of the places, and forget its entries."""
        for place in self.places:
            place.close()
        self.places = []
        self._entries_by_owner = {}
        self.entries = Counter()

    # Reading.

    def look(self, keys: Sequence[str], ticket: int | None = None) -> Row:
        """Return the row of the device with these keys.

        Only the waiters ahead of ``ticket`` count. With no ticket, all waiters are ahead.
        """
        own_purposes = self._own_purposes(keys)

        holders = set()
        holders_of_the_whole = set()
        for claim in self._claims_of_others(Purpose.LEASE, keys, None):
            holder = process_of(claim.number)
            holders.add(holder)
            if not claim.key.startswith(PART):
                holders_of_the_whole.add(holder)

        return Row(
            holders=frozenset(holders),
            users=frozenset(map(process_of, self.numbers(Purpose.USE, keys))),
            promised_to=self._a_waiter_before(ticket, keys),
            is_held_here=Purpose.LEASE in own_purposes,
            is_used_here=Purpose.USE in own_purposes,
            on_parts=frozenset(holders - holders_of_the_whole),
        )

    def has_leases(self) -> bool:
        """Return True if another process may have a lease. This is cheaper than any `look`.

        The lease may belong to another table of this host, so only False is certain.
        """
        return self._is_any_locked(ALL_LEASES)

    def obstacle(self, keys: Sequence[str], ticket: int | None) -> Claim | None:
        """Return one claim that keeps a device from the waiter with ``ticket``.

        That is another process's lease, or else the ticket of a waiter that is ahead and is not
        stopped. Returns None if the device is free for this waiter.
        """
        for lease in self._claims_of_others(Purpose.LEASE, keys, None):
            return lease
        for claim in self._claims_of_others(Purpose.TICKET, keys, ticket):
            if not self.is_stopped(claim.number):
                return claim
        return None

    def still_has(self, claim: Claim) -> bool:
        """Return True if another process's claim still stands. This is cheap enough to poll."""
        return self._is_any_locked(offsets_of(claim, self._name))

    def waiting_before(self, ticket: int | None, keys: Sequence[str]) -> Iterator[int]:
        """Yield the tickets on these keys that are ahead of ``ticket``, in no order.

        The tickets of stopped processes are left out. With no ticket, all waiters are ahead.
        """
        for other in self.numbers(Purpose.TICKET, keys, ticket):
            if not self.is_stopped(other):
                yield other

    def is_stopped(self, ticket: int) -> bool:
        """Return True if the waiter with this ticket has not renewed its pulse, as after Ctrl-Z."""
        pulse = self.note(Topic.PULSE, ticket)
        if pulse is None:
            return False
        return age_of_pulse(pulse, seconds_since_the_start()) > _STOPPED_SECONDS

    def numbers(
        self, purpose: Purpose, keys: Sequence[str], below: int | None = None
    ) -> Iterator[int]:
        """Yield the numbers of other processes' claims that bear on these keys, each once.

        They are tickets for `Purpose.TICKET`, and otherwise the numbers of processes. With
        ``below``, only the lower numbers are yielded.
        """
        seen = set()
        for claim in self._claims_of_others(purpose, keys, below):
            if claim.number not in seen:
                seen.add(claim.number)
                yield claim.number

    def note(self, topic: Topic, subject: int) -> int | None:
        """Return the value of another process's note, or None if there is no such note."""
        for lock in self._locks_of_others(notes_on(topic, subject)):
            return value_of(lock)
        return None

    def _own_purposes(self, keys: Sequence[str]) -> set[Purpose]:
        """Return the purposes of this process's own claims that bear on these keys."""
        purposes = set()
        with _process.lock:
            for entry in self.entries:
                if isinstance(entry, Claim) and entry.key in rival_keys(keys):
                    purposes.add(entry.purpose)
        return purposes

    def _a_waiter_before(self, ticket: int | None, keys: Sequence[str]) -> ProcessId | None:
        for other in self.waiting_before(ticket, keys):
            number = self.note(Topic.WAITER, other)
            if number:  # A waiter that has left the queue just now has no note any more.
                return process_of(number)
        return None

    def _claims_of_others(
        self, purpose: Purpose, keys: Sequence[str], below: int | None
    ) -> Iterator[Claim]:
        """Yield the claims that bear on these keys. A claim comes once for each shared place."""
        for key in rival_keys(keys):
            # A claim's number is its position among these offsets, so the slice applies `below`.
            offsets = claims_on(self._name, purpose, key)[:below]
            for lock in self._locks_of_others(offsets):
                yield Claim(purpose, key, lock.start - offsets.start)

    def _is_any_locked(self, offsets: range) -> bool:
        for _lock in self._locks_of_others(offsets):
            return True
        return False

    def _locks_of_others(self, offsets: range) -> Iterator[range]:
        try:
            for place in self.places:
                yield from place.locked_by_others(offsets)
        except OSError as error:
            raise self._unusable(error) from error

    # Writing.

    def take(self, owner: Hashable, entries: Iterable[Entry]) -> None:
        """Give ``owner`` exactly these entries, in place of those that it had."""
        with _process.lock, self._as_policy_error():
            self.reopen_if_closed()
            old = self._entries_by_owner.pop(owner, frozenset())
            new = frozenset(entries)
            if new:
                self._entries_by_owner[owner] = new

            gained = new - old
            lost = old - new
            self.entries.update(gained)
            self.entries.subtract(lost)
            # A lock changes only with its first owner and with its last.
            to_lock = [entry for entry in gained if self.entries[entry] == 1]
            to_unlock = [entry for entry in lost if self.entries[entry] == 0]
            self.entries = +self.entries  # This drops the entries that have no owner left.

            # Locking comes first, so that a waiter which renews its pulse is never without one.
            for entry in to_lock + to_unlock:
                for place in self.places:
                    place.set(offsets_of(entry, self._name), entry in self.entries)
            self._update_the_note_since()

    def release(self, owner: Hashable) -> None:
        """Take all of its entries from ``owner``."""
        self.take(owner, ())

    def _update_the_note_since(self) -> None:
        """Tell since when this process has leased or used a device, for as long as it does so.

        The note belongs to no caller, so the text "since" stands in as its owner.
        """
        purposes = {entry.purpose for entry in self.entries if isinstance(entry, Claim)}
        is_at_work = Purpose.LEASE in purposes or Purpose.USE in purposes
        has_the_note = "since" in self._entries_by_owner
        if is_at_work and not has_the_note:
            self.take("since", [Note(Topic.SINCE, own_number(), milliseconds())])
        elif has_the_note and not is_at_work:
            self.release("since")

    # Taking turns.

    @contextmanager
    def turn(self, deadline: float) -> Iterator[None]:
        """Have the table to this process alone for the block, as far as that is possible.

        Processes take *turns*, so that no other comes between one's look at the table and the lease
        or ticket that it then takes. That keeps the queue in order, and spreads jobs evenly.

        No lease depends on turns to be exclusive. So the block also runs without a turn, if none
        is had by about ``deadline``, a monotonic time. Nor does it wait for a process that has
        stopped in its turn.
        """
        with _process.lock:
            self.reopen_if_closed()
            # Each table has turns of its own, so the note's subject is a hash of the table's name.
            # The offsets of a key hold such a hash, above the bits that are for the numbers.
            subject = claims_on(self._name, Purpose.LEASE, "").start // NUMBERS
            try:
                self._wait_for_a_turn(subject, deadline)
                yield
            finally:
                self.release("turn")

    def _wait_for_a_turn(self, subject: int, deadline: float) -> None:
        began = time.monotonic()
        give_up_at = max(deadline, began + _SHORTEST_WAIT_FOR_A_TURN_SECONDS)
        give_up_at = min(give_up_at, began + _LONGEST_WAIT_FOR_A_TURN_SECONDS)

        pause = _FIRST_PAUSE_SECONDS
        while time.monotonic() < give_up_at:
            if not self._is_anothers_turn(subject):
                self.take("turn", [Note(Topic.TURN, subject, as_pulse(seconds_since_the_start()))])
                if not self._is_anothers_turn(subject):
                    return
                # Another process began a turn at the same moment. Both may give way, so each comes
                # back after a random pause.
                self.release("turn")
            pause = min(pause * _PAUSE_GROWTH, _LONGEST_PAUSE_SECONDS)
            time.sleep(pause * _RANDOM.uniform(0.5, 1))

    def _is_anothers_turn(self, subject: int) -> bool:
        now = seconds_since_the_start()
        for lock in self._locks_of_others(notes_on(Topic.TURN, subject)):
            if age_of_pulse(value_of(lock), now) <= _LONGEST_TURN_SECONDS:
                return True
        return False

    # Errors.

    @contextmanager
    def _as_policy_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> PolicyError:
        subject = f"the lease folder {self._folder}" if self._folder else "leases"
        advice = "set CLPOLICY_LEASE_DIR to a folder that all jobs share"
        return PolicyError(printable(f"{subject} cannot be used: {error.strerror}; {advice}"))


class _Process:
    """This process's open tables and its number. The one instance is `_process`."""

    def __init__(self) -> None:
        self.tables: dict[Path | None, LeaseTable] = {}
        self.begin_afresh()

    def begin_afresh(self) -> None:
        """Start with no table. A forked child calls this too.

        The child closes the descriptors that it has inherited. Otherwise they would keep the
        parent's locks alive after the parent has ended.
        """
        while self.tables:
            _, table = self.tables.popitem()
            table.close()
        self.lock = threading.RLock()  # guards the tables and their entries against other threads
        self.number = ProcessId(os.getpid(), namespace_number()).number


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.begin_afresh)


def table_at(folder: Path | None, only_to_look: bool = False) -> LeaseTable:
    """Return the table that a folder names, or with None the whole host's table.

    The folder is made if need be, unless the caller is ``only_to_look``. Raises `PolicyError` if
    the table cannot be used.
    """
    folder = folder or locks.default_folder()
    with _process.lock:
        if folder not in _process.tables:
            _process.tables[folder] = LeaseTable(folder)
        table = _process.tables[folder]
        table.reopen_if_closed()
        table.open_folder(makes_it=not only_to_look)
        return table


def own_number() -> int:
    """Return the number that stands for this process in its entries."""
    return _process.number


def milliseconds() -> int:
    """Return the time since the host started, which all of its processes agree on."""
    return int(seconds_since_the_start() * 1000) % NUMBERS  # It has to fit in a claim's number.


def own_claims() -> set[Claim]:
    """Return the claims that this process has in any table."""
    claims = set()
    with _process.lock:
        for table in _process.tables.values():
            for entry in table.entries:
                if isinstance(entry, Claim):
                    claims.add(entry)
    return claims


def is_in_use(folder: Path | None) -> bool:
    """Return True if another process holds a lease in a table. An unusable table has no leases."""
    with suppress(PolicyError):
        table = table_at(folder, only_to_look=True)
        for _holder in table.numbers(Purpose.LEASE, [ANY_DEVICE]):
            return True
    return False
