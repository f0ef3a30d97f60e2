"""The host's table of who holds which hardware, who is spread on it, and who waits for it.

An entry is a lock on one byte of the lease folder itself, so it ends with its process. Its offset
says what it is about, and carries a number. Each lock is also set on the folder's parent, where it
is still seen if the folder is deleted.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...text import printable
from ..store import digest
from ..system.locks import RangeLocks, has_range_locks, open_shared_folder

_REGIONS, _NUMBERS = 2**30, 2**32
_SALT_BITS = 8  # below the process id in a number, since containers can have equal ids
_LONGEST_TURN_SECONDS = 10  # a process that is stopped in its turn must not stop all others
LAST_TICKET = _NUMBERS - 1


class Purpose(Enum):
    """What a lock says about its key."""

    LEASE = "lease"  # the number names the holder
    USE = "use"  # the number names a process that is spread on it
    TICKET = "ticket"  # the number is a waiter's place in the queue


class RangeLock(NamedTuple):
    """A lock on one byte of the lease folder, by which a process holds a device or waits for it."""

    purpose: Purpose
    key: str  # one of a device's `lease_keys`
    number: int


class Holder(NamedTuple):
    """Another process that holds a device, or is spread on it."""

    pid: int  # as that process knows itself
    salt: int


class Row(NamedTuple):
    """What the table says of one device."""

    holders: frozenset[Holder] = frozenset()
    users: frozenset[Holder] = frozenset()
    is_promised: bool = False  # to a process that has been waiting for longer
    is_held_here: bool = False
    is_used_here: bool = False


class LeaseTable:
    """One lease folder, as this process sees it. Get it from `table_at`.

    A lock stays set while any owner in this process has it, so a process never blocks itself.
    The methods raise `PolicyError` where the locks do not work.
    """

    def __init__(self, path: Path) -> None:
        if not has_range_locks():
            raise PolicyError("`lease` and `spread: least-used` need the file locks of Linux")
        self._path = path
        self._owned: dict[Hashable, frozenset[RangeLock]] = {}
        with self._as_policy_error():
            self._folders = {"": open_shared_folder(path)}
        with suppress(OSError):
            self._folders[path.name] = RangeLocks(path.parent)

    def look(self, keys: Sequence[str], ticket: int | None = None) -> Row:
        """Return the row of the device with these keys. Later tickets than this do not count."""

        def holders(purpose: Purpose) -> frozenset[Holder]:
            return frozenset(Holder(*divmod(n, 2**_SALT_BITS)) for n in self.numbers(purpose, keys))

        own = {lock.purpose for lock in self.own_locks() if lock.key in keys}
        return Row(
            holders(Purpose.LEASE),
            holders(Purpose.USE),
            is_promised=self._has_any(Purpose.TICKET, keys, ticket),
            is_held_here=Purpose.LEASE in own,
            is_used_here=Purpose.USE in own,
        )

    def take(self, owner: Hashable, locks: Iterable[RangeLock]) -> None:
        """Make these the owner's only locks."""
        with _process.lock:
            before = self.own_locks()
            self._owned[owner] = frozenset(locks)
            if not self._owned[owner]:
                del self._owned[owner]
            after = self.own_locks()
            with self._as_policy_error():
                for lock in [*(after - before), *(before - after)]:
                    for name, folder in self._folders.items():
                        start = _region(name, lock.purpose, lock.key)
                        folder.set(start + lock.number, lock in after)

    def release(self, owner: Hashable) -> None:
        self.take(owner, ())

    def is_free(self, keys: Sequence[str], ticket: int | None) -> bool:
        """Whether no other process holds the device or is due to. It is cheaper than `look`."""
        return not (
            self._has_any(Purpose.LEASE, keys) or self._has_any(Purpose.TICKET, keys, ticket)
        )

    def numbers(
        self, purpose: Purpose, keys: Sequence[str], below: int | None = None
    ) -> Iterator[int]:
        """Yield the numbers of other processes' locks, some of them twice."""
        for key in keys:
            for name, folder in self._folders.items():
                start = _region(name, purpose, key)
                try:
                    for offset in folder.locked_by_others(
                        range(start, start + (below or _NUMBERS))
                    ):
                        yield offset - start
                except OSError as error:
                    raise self._unusable(error) from error

    def own_locks(self) -> set[RangeLock]:
        with _process.lock:
            return {lock for locks in self._owned.values() for lock in locks}

    @property
    def files(self) -> list[int]:
        """The descriptors that the locks live on."""
        return [folder.file for folder in self._folders.values()]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other threads and processes from looking and taking, as far as they answer."""
        deadline, pause = time.monotonic() + _LONGEST_TURN_SECONDS, 0.0005
        with _process.lock:
            try:
                while not self._folders[""].try_to_lock_whole() and time.monotonic() < deadline:
                    time.sleep(pause := min(pause * 1.5, 0.02))
                yield
            finally:
                self._folders[""].unlock_whole()

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()
        self._folders, self._owned = {}, {}

    def _has_any(self, purpose: Purpose, keys: Sequence[str], below: int | None = None) -> bool:
        return next(self.numbers(purpose, keys, below), None) is not None

    @contextmanager
    def _as_policy_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> PolicyError:
        message = f"the lease folder {self._path} cannot be used: {error.strerror}"
        return PolicyError(printable(f"{message}; set CLPOLICY_LEASE_DIR to another"))


class _Process:
    """The open tables of this process. The one instance is `_process`."""

    def __init__(self) -> None:
        self.tables: dict[Path, LeaseTable] = {}
        self.begin_afresh()

    def begin_afresh(self) -> None:
        """In a forked child, leave the locks to the parent, or they would outlast it."""
        while self.tables:
            self.tables.popitem()[1].close()
        self.lock = threading.RLock()
        self.number = os.getpid() % 2**24 << _SALT_BITS | os.urandom(1)[0]


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.begin_afresh)


def table_at(path: Path) -> LeaseTable:
    with _process.lock:
        if path not in _process.tables:
            _process.tables[path] = LeaseTable(path)
        return _process.tables[path]


def own_number() -> int:
    """Return the number that names this process in its locks."""
    return _process.number


def all_own_locks() -> set[RangeLock]:
    """Return the locks of this process in any table."""
    with _process.lock:
        return {lock for table in _process.tables.values() for lock in table.own_locks()}


def is_in_use(path: Path) -> bool:
    """Whether any process has a lock in the folder. This makes no folder."""
    if not has_range_locks():
        return False
    with suppress(OSError), closing(RangeLocks(path)) as folder:
        return next(folder.locked_by_others(range(_REGIONS * _NUMBERS)), None) is not None
    return False


@cache
def _region(folder: str, purpose: Purpose, key: str) -> int:
    """Return the first offset of a key's locks. Every release must compute the same one."""
    return int(digest(folder, purpose.value, key), 16) % _REGIONS * _NUMBERS
