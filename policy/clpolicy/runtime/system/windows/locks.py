"""Shared locks on ranges of numbers, which the processes of all users can list.

This is the back end of ``system/locks.py`` for Windows, so it has the same public names as the one
for POSIX systems, even where they have nothing to do here.

A *lease*, by which a job reserves a card, is made of such locks. ``runtime/leases/`` decides what
the numbers mean. A lock excludes nobody, so several processes may lock the same range. All that
matters is that others can see the lock, and that it vanishes when its process dies.

Other systems use locks on the bytes of a file, which is why the numbers are called *offsets*.
Windows has such locks too, but cannot list them. The only way to ask about one is to take it, which
others would see as a lease. So here each lock is an open file, in a folder that all users share::

    START-STOP-OWNER-SERIAL.lock

The file is opened so that nobody else can open or delete it, and so that Windows deletes it when
its process ends. A power cut can still leave one behind. Such a stale file is told from a live lock
by the fact that it can be opened.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes.wintypes import HANDLE
from itertools import count
from pathlib import Path

assert sys.platform == "win32"  # This makes mypy skip the module on other systems.

from .api import call, handle_from

# The arguments of CreateFile.
_FILE_READ_DATA = 1
_SHARE_NOTHING = 0
_SHARE_ALL = 7  # Others may read, write and delete the file.
_CREATE_NEW = 1
_OPEN_EXISTING = 3
_NO_FLAGS = 0
_DELETE_ON_CLOSE = 0x04000000

_LOCK_NAME = re.compile(r"([0-9a-f]+)-([0-9a-f]+)-([0-9a-f]+)-[0-9]+\.lock")


class RangeLocks:
    """The locks in one folder: those that this object holds, and a way to list all others.

    Its methods raise OSError if the folder cannot be used.
    """

    # On other systems, a program that closes all its file descriptors ends its locks by accident.
    # These locks are held by handles, which that does not touch.
    is_open = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owner = os.urandom(6).hex()  # This stands in the names of our own locks.
        self._handles: dict[range, HANDLE] = {}
        # A name may stay taken for a moment after its file is closed. So each lock gets a new
        # serial number, even if the same range was locked before.
        self._serials = count()

    def set(self, offsets: range, is_locked: bool) -> None:
        """Lock or unlock a range. Unlocking needs the very range that was locked."""
        if is_locked and offsets not in self._handles:
            name = f"{offsets.start:x}-{offsets.stop:x}-{self._owner}-{next(self._serials)}.lock"
            self._folder.mkdir(parents=True, exist_ok=True)
            self._handles[offsets] = self._open(name, _SHARE_NOTHING, _CREATE_NEW, _DELETE_ON_CLOSE)
        elif not is_locked and offsets in self._handles:
            call("kernel32", "CloseHandle", self._handles.pop(offsets))

    def locked_by_others(self, offsets: range) -> Iterator[range]:
        """Yield the locks of other processes that start among these offsets, in no order."""
        with suppress(FileNotFoundError):  # The folder is absent until someone takes a lock.
            # A job that waits for a lease polls this, so it does without making `Path` objects.
            for name in os.listdir(self._folder):  # noqa: PTH208
                parts = _LOCK_NAME.fullmatch(name)
                if not parts:
                    continue
                start_digits, stop_digits, owner = parts.groups()
                if owner == self._owner:
                    continue

                start = int(start_digits, 16)
                if start in offsets and self._is_held(name):
                    yield range(start, int(stop_digits, 16))

    def close(self) -> None:
        """Release every lock that this object holds."""
        for offsets in list(self._handles):
            self.set(offsets, False)

    def _is_held(self, name: str) -> bool:
        """Return True if a process holds this lock's file. Delete the file if it is stale."""
        try:
            handle = self._open(name, _SHARE_ALL, _OPEN_EXISTING, _NO_FLAGS)
            call("kernel32", "CloseHandle", handle)
        except OSError as error:
            # We are refused if the holder has the file open. We may also be refused another user's
            # file, which then counts as held because it cannot be shown to be stale.
            return isinstance(error, PermissionError)

        with suppress(OSError):
            (self._folder / name).unlink()
        return False

    def _open(self, name: str, sharing: int, disposition: int, flags: int) -> HANDLE:
        path = str(self._folder / name)
        return handle_from(
            "kernel32",
            "CreateFileW",
            path,
            _FILE_READ_DATA,
            sharing,
            None,
            disposition,
            flags,
            None,
        )


def default_folder() -> Path | None:
    """Return the folder that holds the locks of the whole host.

    It lies in ProgramData, because there every user may add files and read those of the others.
    """
    return Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "clpolicy-leases")


def open_host_wide() -> list[RangeLocks]:
    """Return the places for locks that a whole host shares without a folder. Windows has none."""
    return []


def open_shared_folder(path: Path, makes_it: bool) -> RangeLocks | None:
    """Return the locks in a folder, or None if it is absent and ``makes_it`` is not set.

    Raises OSError if the folder cannot be made.
    """
    if makes_it:
        path.mkdir(parents=True, exist_ok=True)
    return RangeLocks(path) if path.is_dir() else None


def name_on_its_disk(folder: Path) -> str:
    """Return a name that keeps this folder's locks apart from those of other folders.

    On Windows the name is empty. The locks lie in the folder itself, and so are apart already.
    """
    return ""
