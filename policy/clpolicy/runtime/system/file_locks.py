"""Lock a whole file, in such a way that the system drops the lock when its process dies.

These locks have two uses:

* A process leaves a *crash marker*, which is a file, while it does something in which a driver
  might kill it. The marker is locked, so that others can tell a process that is still at work from
  a dead one. See `observing/crash_markers.py`.
* Of several processes that start together, only the one that gets a lock tries a device, and the
  others wait for its result. See `drivers/trials.py`.

Leases use another kind of lock, which is in `locks.py`.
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
    """Make a file if it is absent, and try to hold its lock until the block ends. This never waits.

    Yields False if another process holds the lock. Raises `OSError` if the file cannot be made.
    """
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        yield _try_to_lock(descriptor, is_shared=False)
    finally:
        # Closing is not enough, because a process that was forked meanwhile would keep the lock.
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Return True if the file exists and another process holds its lock."""
    try:
        with path.open("rb") as file:
            # Asking means taking the lock for a moment. Take it shared, so that two processes that
            # ask at once do not mistake each other for its holder.
            return not _try_to_lock(file.fileno(), is_shared=True)
    except OSError:
        return False


def _try_to_lock(descriptor: int, is_shared: bool) -> bool:
    """Take the lock, and return False if another process has it. Windows ignores ``is_shared``."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            kind = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        # The file system has no locks, so every process goes ahead.
        pass
    return True
