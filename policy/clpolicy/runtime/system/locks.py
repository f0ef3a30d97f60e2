"""Shared locks on single bytes of a folder, which the kernel drops when their process dies.

There are no files, so no umask, link or stale content can get in the way. The locks are those of
Linux's open file descriptions. Unlike POSIX locks, they outlive the closing of some other
descriptor of the same folder.
"""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

if sys.platform == "linux":
    import fcntl

_FLOCK = struct.Struct("hhqqi0q")  # type, whence, start, length, pid


def has_range_locks() -> bool:
    return sys.platform == "linux" and hasattr(fcntl, "F_OFD_SETLK")


class RangeLocks:
    """The locks on one open folder. Its methods raise `OSError`."""

    def __init__(self, path: Path, flags: int = 0) -> None:
        self.file = os.open(path, os.O_RDONLY | os.O_DIRECTORY | flags)

    def set(self, offset: int, is_locked: bool) -> None:
        kind = fcntl.F_RDLCK if is_locked else fcntl.F_UNLCK
        fcntl.fcntl(self.file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, offset, 1, 0))

    def locked_by_others(self, offsets: range) -> Iterator[int]:
        """Yield the start of each lock of another process among these offsets."""
        pending = [offsets]
        while pending:
            if part := pending.pop():
                question = _FLOCK.pack(fcntl.F_WRLCK, 0, part.start, part.stop - part.start, 0)
                answer = fcntl.fcntl(self.file, fcntl.F_OFD_GETLK, question)
                kind, _, start, length, _ = _FLOCK.unpack(answer)
                if kind != fcntl.F_UNLCK:  # it is any one of them, so look on both sides
                    yield max(start, part.start)
                    end = start + length if length else part.stop
                    pending += [range(part.start, start), range(end, part.stop)]

    def try_to_lock_whole(self) -> bool:
        """Take a lock on the folder that only one process can have. The bytes' locks ignore it."""
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:  # a file system that has no such lock
            pass
        return True

    def unlock_whole(self) -> None:
        with suppress(OSError):
            fcntl.flock(self.file, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self.file)


def open_shared_folder(path: Path) -> RangeLocks:
    """Open a folder that all users can use, and make it if need be. It must not be a link."""
    try:
        path.mkdir(parents=True)
    except FileExistsError:
        with suppress(PermissionError):
            return RangeLocks(path, os.O_NOFOLLOW)
        time.sleep(0.2)  # another user may have made it just now, and be about to open it up
        return RangeLocks(path, os.O_NOFOLLOW)
    locks = RangeLocks(path, os.O_NOFOLLOW)
    os.fchmod(locks.file, 0o1777)
    return locks
