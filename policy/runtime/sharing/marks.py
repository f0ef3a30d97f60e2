"""Marks that a process sets for all others to see, and that the kernel drops when it dies.

A mark is a shared lock on one byte of the lease folder itself. Its offset says what is marked, and
carries a number. So there are no files: no umask, link or stale content can get in the way. Each
mark is also set on the folder's parent, where it is still seen if the folder is deleted.

The locks are those of Linux's open file descriptions. Unlike POSIX locks, they outlive the closing
of some other descriptor of the same folder.
"""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...text import printable
from ..store.records import digest

if sys.platform == "linux":
    import fcntl

_DEFAULT_FOLDER = Path("/tmp/clpolicy-leases")  # not TMPDIR, which differs from job to job
_FLOCK = struct.Struct("hhqqi0q")  # type, whence, start, length, pid
_REGIONS, _NUMBERS = 2**30, 2**32
_LONGEST_TURN_SECONDS = 10  # a process that is stopped in its turn must not stop all others


class Purpose(Enum):
    """What a mark says about its key."""

    LEASE = "lease"  # the number names the holder
    USE = "use"  # the number names a process that is spread on it
    TICKET = "ticket"  # the number is a waiter's place in the queue


class Mark(NamedTuple):
    """One statement of one process."""

    purpose: Purpose
    key: str
    number: int


class LeaseFolder:
    """The open lease folder. Its methods raise `PolicyError` where the locks do not work."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if sys.platform != "linux" or not hasattr(fcntl, "F_OFD_SETLK"):
            raise PolicyError("`lease` and `spread: least-used` need the file locks of Linux")
        with self._as_policy_error():
            self.files = [_open_shared_folder(path)]
        with suppress(OSError):
            self.files.append(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY))

    def set(self, mark: Mark, is_set: bool = True) -> None:
        kind = fcntl.F_RDLCK if is_set else fcntl.F_UNLCK
        for file, start in self._regions(mark.purpose, mark.key):
            with self._as_policy_error():
                fcntl.fcntl(
                    file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, start + mark.number, 1, 0)
                )

    def numbers(self, purpose: Purpose, key: str, below: int = _NUMBERS) -> Iterator[int]:
        """Yield the numbers of other processes' marks, some of them twice."""
        for file, start in self._regions(purpose, key):
            pending = [range(start, start + below)]
            while pending:
                if (offsets := pending.pop()) and (found := self._some_lock(file, offsets)):
                    yield found.start - start
                    pending += [range(offsets.start, found.start), range(found.stop, offsets.stop)]

    def has_marks(self) -> bool:
        return self._some_lock(self.files[0], range(_REGIONS * _NUMBERS)) is not None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other processes from reading and setting marks meanwhile, as far as they answer."""
        deadline, pause = time.monotonic() + _LONGEST_TURN_SECONDS, 0.0005
        try:
            while not self._try_turn() and time.monotonic() < deadline:
                time.sleep(pause := min(pause * 1.5, 0.02))
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(self.files[0], fcntl.LOCK_UN)

    def close(self) -> None:
        for file in self.files:
            os.close(file)

    def _try_turn(self) -> bool:
        try:
            fcntl.flock(self.files[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(
                error, BlockingIOError
            )  # a file system with no flock has no turns
        return True

    def _regions(self, purpose: Purpose, key: str) -> Iterator[tuple[int, int]]:
        for file, folder in zip(self.files, ("", self.path.name), strict=False):
            yield file, _region(folder, purpose, key)

    def _some_lock(self, file: int, offsets: range) -> range | None:
        question = _FLOCK.pack(fcntl.F_WRLCK, 0, offsets.start, offsets.stop - offsets.start, 0)
        with self._as_policy_error():
            kind, _, start, length, _ = _FLOCK.unpack(
                fcntl.fcntl(file, fcntl.F_OFD_GETLK, question)
            )
        if kind == fcntl.F_UNLCK:
            return None
        return range(max(start, offsets.start), start + length if length else offsets.stop)

    @contextmanager
    def _as_policy_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"the lease folder {self.path} cannot be used: {error.strerror}"
            raise PolicyError(printable(f"{message}; set CLPOLICY_LEASE_DIR to another")) from error


def lease_folder_path(environ: Mapping[str, str]) -> Path:
    named = environ.get("CLPOLICY_LEASE_DIR") or os.environ.get("CLPOLICY_LEASE_DIR")
    return Path(os.path.realpath(named)) if named else _DEFAULT_FOLDER


def is_host_shared() -> bool:
    """Whether any process has a mark in the lease folder that the environment names."""
    if os.access(path := lease_folder_path({}), os.F_OK):
        with suppress(PolicyError), closing(LeaseFolder(path)) as folder:
            return folder.has_marks()
    return False


@cache
def _region(folder: str, purpose: Purpose, key: str) -> int:
    """Return the first offset of a key's marks. Every release must compute the same one."""
    return int(digest(folder, purpose.value, key), 16) % _REGIONS * _NUMBERS


def _open_shared_folder(path: Path) -> int:
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    try:
        path.mkdir(parents=True)
    except FileExistsError:
        with suppress(PermissionError):
            return os.open(path, flags)
        time.sleep(0.2)  # another user may have made it just now, and be about to open it up
        return os.open(path, flags)
    file = os.open(path, flags)
    os.fchmod(file, 0o1777)
    return file
