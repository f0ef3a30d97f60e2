"""Which bytes are locked for each entry of the table of leases. This module is pure.

A *lease* reserves hardware for one process. The table tells all processes of a host who has leased
which hardware, and who waits for it. It stores no data. Each entry is a shared lock on a range of
bytes, and all that the entry says is in where that range starts and how long it is. A lock ends
with its process, so no entry is ever stale. `table.py` sets and lists the locks.

Different releases of clpolicy must see each other's leases, so **no offset may ever change**.

There are two sorts of entry. A *claim* says that a process has leased some hardware, uses it with
no lease, or waits for it. A claim locks one byte, whose offset has 63 bits::

    | purpose: 3 | hash of the table's name and the key: 22 | number: 38 |

The *key* names the hardware, such as by its PCI address. The *number* is that of a process, or for
a waiter it is a *ticket*: the millisecond at which the waiter joined the queue, and so its place in
that queue. A process's number is made like this::

    | process id: 22 | the container's namespace: 16 |

A *note* tells a value of up to 40 bits about its *subject*, which is a number of 38 bits too. Each
topic and subject has a *slot* of 2**22 bytes. The lock's start within the slot gives the high half
of the value, and the lock's length gives the low half::

    start:   | topic: 3 | subject: 38 | zero: 2 | high half of the value: 20 |
    length:  low half of the value + 1

A *pulse* is a heartbeat: a note whose value is the time at which it was set.

The system merges two locks of one process if they touch, and readers would then see a single entry.
That is why a note never reaches the end of its slot, and why pulses lie at even offsets.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import NamedTuple

from ..store import digest

PART = "a part of "
"""What stands before a PCI address in the key of a device that may share it with others."""

NUMBERS = 2**38
"""How many numbers there are for processes and for tickets."""

_BYTES_OF_A_KIND = 2**60  # for each purpose and each topic
_KEY_HASHES = 2**22
_NAMESPACES = 2**16
_PROCESS_IDS = NUMBERS // _NAMESPACES

_BYTES_OF_A_SLOT = 2**22
_HALF = 2**20  # how many values each half of a note's value can have

_PULSE_TICKS_A_SECOND = 8
_BYTES_A_TICK = 2  # so that the locks of two pulses never touch


class Purpose(Enum):
    """What a claim says about the hardware that has its key. The value is the offset's top bits."""

    LEASE = 0  # The process with this number has leased the hardware.
    USE = 1  # The process is *registered* there: it uses the hardware, and keeps nobody off it.
    TICKET = 2  # The waiter with this ticket wants the hardware.


class Topic(Enum):
    """What a note tells of its subject. The value is the offset's top bits."""

    SINCE = 3  # of a process: the millisecond at which it first leased a device, or registered
    WAITER = 4  # of a ticket: the number of the process that has it
    PULSE = 5  # of a ticket: a pulse, which shows that its process has not been stopped
    TURN = 6  # of a table: a pulse, set when a process got the table to itself for a moment
    WANTS = 7  # of a ticket: how many cards its process needs at once


ALL_LEASES = range(
    Purpose.LEASE.value * _BYTES_OF_A_KIND, (Purpose.LEASE.value + 1) * _BYTES_OF_A_KIND
)
"""The offsets of all leases, whatever their table and their key."""


class Claim(NamedTuple):
    """An entry by which a process holds a device, is registered on it, or waits for it."""

    purpose: Purpose
    key: str  # one of a device's `lease_keys`
    number: int  # of a process, or a ticket


class Note(NamedTuple):
    """An entry by which a process tells the others a value of up to 40 bits."""

    topic: Topic
    subject: int
    value: int


Entry = Claim | Note


class ProcessId(NamedTuple):
    """Names a process among all of the host's, also across containers."""

    pid: int  # as that process knows itself
    namespace: int  # tells apart the processes of different containers, whose ids may be equal

    @property
    def number(self) -> int:
        """The number that stands for the process in the table's entries."""
        return (self.pid % _PROCESS_IDS) * _NAMESPACES + (self.namespace % _NAMESPACES)


def process_of(number: int) -> ProcessId:
    """Return the process that a number stands for. Its namespace has only the lowest 16 bits.

    >>> process_of(ProcessId(pid=1234, namespace=56).number)
    ProcessId(pid=1234, namespace=56)
    """
    pid, namespace = divmod(number, _NAMESPACES)
    return ProcessId(pid, namespace)


def offsets_of(entry: Entry, table: str) -> range:
    """Return the bytes to lock for an entry in the table of this name."""
    if isinstance(entry, Claim):
        of_the_key = claims_on(table, entry.purpose, entry.key)
        return of_the_key[entry.number : entry.number + 1]

    high_half, low_half = divmod(entry.value, _HALF)
    start = notes_on(entry.topic, entry.subject).start + high_half
    return range(start, start + low_half + 1)


@cache
def claims_on(table: str, purpose: Purpose, key: str) -> range:
    """Return the offsets of all possible claims on a key, in the order of their numbers.

    Several tables of a host may lock bytes of the same file or folder. The name ``table`` is hashed
    with the key, so that jobs which use different tables do not see each other's claims.
    """
    key_hash = int(digest(table, key), 16) % _KEY_HASHES
    start = purpose.value * _BYTES_OF_A_KIND + key_hash * NUMBERS
    return range(start, start + NUMBERS)


def rival_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys under which another process's lease would exclude a lease under ``keys``.

    Most keys, such as a UUID, exclude only themselves. But several devices can be parts of one
    card, as MIG instances are, and share its PCI address. A part and the whole card exclude each
    other. Two parts do not, so a part's key is no rival of itself.

    >>> rival_keys(["0000:01:00.0"])
    ['0000:01:00.0', 'a part of 0000:01:00.0']
    >>> rival_keys(["a part of 0000:01:00.0"])
    ['0000:01:00.0']
    """
    rivals = []
    for key in keys:
        is_pci_address = re.fullmatch(r"[0-9a-f]+:..:..\..", key)
        if is_pci_address:
            rivals += [key, PART + key]
        else:
            rivals.append(key.removeprefix(PART))
    return rivals


def notes_on(topic: Topic, subject: int) -> range:
    """Return the offsets of the slot in which any note on this topic and subject lies."""
    start = topic.value * _BYTES_OF_A_KIND + subject * _BYTES_OF_A_SLOT
    return range(start, start + _BYTES_OF_A_SLOT)


def value_of(lock: range) -> int:
    """Return the value of the note that has locked these bytes.

    >>> value_of(offsets_of(Note(Topic.WANTS, subject=7, value=5_000_000), table=""))
    5000000
    """
    high_half = lock.start % _BYTES_OF_A_SLOT
    # No note is longer than `_HALF` bytes. A longer lock must not spill into the high half.
    low_half = min(lock.stop - lock.start - 1, _HALF - 1)
    return high_half * _HALF + low_half


def as_pulse(seconds: float) -> int:
    """Encode a time as a note's value, to an eighth of a second. It wraps round after 18 hours.

    The note locks one byte at an even offset. So a process can set its new pulse before it releases
    the old pulse, and the two locks never merge.
    """
    ticks = int(seconds * _PULSE_TICKS_A_SECOND)
    high_half = (ticks * _BYTES_A_TICK) % _HALF
    return high_half * _HALF


def age_of_pulse(value: int, now: float) -> float:
    """Return the seconds between a pulse and ``now``, whichever of the two is the later.

    >>> age_of_pulse(as_pulse(100.0), now=102.5)
    2.5
    """
    bytes_forward = ((as_pulse(now) - value) // _HALF) % _HALF
    # Pulses wrap round, so the distance is measured the shorter way. A pulse that was set just
    # after the caller read its clock then counts as young, and not as 18 hours old.
    distance = min(bytes_forward, _HALF - bytes_forward)
    return distance / (_BYTES_A_TICK * _PULSE_TICKS_A_SECOND)
