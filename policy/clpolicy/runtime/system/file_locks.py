"""A lock on a whole file, which the system drops when its process dies.

A crash marker is locked so that others can tell a process that is still at work from a dead one.
A trial is locked so that only one of the processes that start together runs it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Make a file, and hold its lock until the block ends. Gives False if another process has it.

    Raises `OSError` if the file cannot be made.
    """
    file = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        yield _try_to_lock(file, is_shared=False)
    finally:
        if sys.platform != "win32":  # A process that was forked meanwhile would keep the lock.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def is_locked(path: Path) -> bool:
    """Return True if the file exists and another process holds its lock."""
    try:
        with path.open("rb") as file:
            # The lock is shared, so that two who ask at once do not take each other for its holder.
            return not _try_to_lock(file.fileno(), is_shared=True)
    except OSError:
        return False


def _try_to_lock(file: int, is_shared: bool) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(file, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # The file system has no locks, so everyone goes ahead.
        pass
    return True
