"""Set and list shared locks on ranges of bytes, on Linux, macOS and other POSIX systems.

This is the back end of `locks.py`. From its locks, `leases/table.py` makes *leases*, by which a
process reserves a device. The bytes need not exist: only a lock's *offsets* carry meaning, and no
file is ever read or written. Every lock is a read lock, so locks never conflict, and anyone who can
open the file can set and list them.

There are two kinds of such lock:

* Linux has locks of *open file descriptions*. Such a lock survives the closing of another
  descriptor of the same file. So it can lie on something that the program may also open, and that
  already exists, such as /run. Then no umask, link or stale content can get in the way.
* Elsewhere a lock belongs to the process, which loses it by closing any descriptor of the file. So
  the locks lie on one empty file of our own, in a folder that all users share.
"""

from __future__ import annotations

import os
import re
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

assert sys.platform != "win32"

import fcntl

HAS_OPEN_FILE_LOCKS = sys.platform == "linux" and hasattr(fcntl, "F_OFD_SETLK")
_COMMAND_PREFIX = "F_OFD_" if HAS_OPEN_FILE_LOCKS else "F_"
_SET_LOCK = getattr(fcntl, f"{_COMMAND_PREFIX}SETLK")
_GET_LOCK = getattr(fcntl, f"{_COMMAND_PREFIX}GETLK")

# POSIX leaves the order of the fields of `struct flock` open. macOS has the order of the BSDs.
if sys.platform in ("linux", "android"):
    _FLOCK = struct.Struct("hhqqi0q")
    _FLOCK_FIELDS = ("kind", "whence", "start", "length", "pid")
else:
    _FLOCK = struct.Struct("qqihh8x")
    _FLOCK_FIELDS = ("start", "length", "pid", "kind", "whence")

# Each lock is set on all three of these, so two processes see each other's locks if they share any
# one. A job may have its own /tmp, and a container its own /run, but few lack all three. The
# first two paths each lead to one inode for all processes in a namespace, whatever is mounted.
_HOST_WIDE_PATHS = ("/proc/self/ns/user", "/proc/self/ns/time", "/run")

# A descriptor that a command inherits gets a number from here on, so that the redirections of a
# shell script do not replace it. The lower number is for when `ulimit -n` forbids the higher.
_HIGH_DESCRIPTOR = 200
_LOW_DESCRIPTOR = 10

_READABLE_FOLDER = 0o755
_SHARED_FOLDER = 0o1777  # This is the mode of /tmp.
_READABLE_FILE = 0o444
# Another user who has just made the shared folder needs a moment to open it to all.
_SECONDS_TO_OPEN_UP = 0.2


class RangeLocks:
    """The locks on one open file or folder. Its methods raise `OSError` if the system refuses.

    ``file`` is the descriptor, which this object takes over. ``held`` is the set of the ranges that
    were locked through this object.
    """

    def __init__(self, file: int) -> None:
        self.file = file
        self.held: set[range] = set()
        self._status = os.fstat(file)

    @property
    def is_open(self) -> bool:
        """Whether the descriptor still stands for our file.

        A program that turns into a daemon closes all descriptors, and then reuses their numbers.
        """
        try:
            return os.path.samestat(os.fstat(self.file), self._status)
        except OSError:
            return False

    def set(self, offsets: range, is_locked: bool) -> None:
        """Lock or unlock ``offsets``. This never waits."""
        # `held` is replaced rather than changed, because a copy of this object shares that set.
        if is_locked:
            self._request(_SET_LOCK, fcntl.F_RDLCK, offsets)
            self.held = self.held | {offsets}
        else:
            self._request(_SET_LOCK, fcntl.F_UNLCK, offsets)
            self.held = self.held - {offsets}

    def release_all(self) -> None:
        """Release every lock, also for the other processes that have inherited this descriptor."""
        # To the system, a length of 0 reaches to the last possible byte.
        self.set(range(0), False)

    def locked_by_others(self, offsets: range) -> Iterator[range]:
        """Yield the ranges that other processes have locked among ``offsets``, in no order."""
        # The system cannot list locks. But asked whether a write lock could be set, it names any
        # one lock that is in the way. So we ask again on both sides of each lock that it names.
        pending = [offsets]
        while pending:
            part = pending.pop()
            if not part:
                continue
            kind, start, length = self._request(_GET_LOCK, fcntl.F_WRLCK, part)
            if kind == fcntl.F_UNLCK:
                continue

            end = start + length if length else part.stop
            yield range(max(start, part.start), end)
            pending.append(range(part.start, start))
            pending.append(range(end, part.stop))

    def copy(self, is_inherited: bool) -> RangeLocks:
        """Return the same locks under another descriptor, which a forked child keeps.

        If ``is_inherited`` is set, the descriptor also stays open through exec.
        """
        try:
            copy = RangeLocks(fcntl.fcntl(self.file, fcntl.F_DUPFD, _HIGH_DESCRIPTOR))
        except OSError:
            copy = RangeLocks(fcntl.fcntl(self.file, fcntl.F_DUPFD, _LOW_DESCRIPTOR))
        os.set_inheritable(copy.file, is_inherited)
        copy.held = self.held
        return copy

    def close(self) -> None:
        """Close the descriptor, unless its number now stands for a file that is not ours."""
        if self.is_open:
            os.close(self.file)

    def _request(self, command: int, kind: int, offsets: range) -> tuple[int, int, int]:
        """Call `fcntl` about a lock, and return the kind, start and length in its answer."""
        fields = {"kind": kind, "start": offsets.start, "length": offsets.stop - offsets.start}
        values = [fields.get(name, 0) for name in _FLOCK_FIELDS]
        packed_answer = fcntl.fcntl(self.file, command, _FLOCK.pack(*values))

        answer = dict(zip(_FLOCK_FIELDS, _FLOCK.unpack(packed_answer), strict=True))
        return answer["kind"], answer["start"], answer["length"]


def default_folder() -> Path | None:
    """Return the folder for the whole host's locks, or None if `open_host_wide` needs no folder."""
    if HAS_OPEN_FILE_LOCKS:
        return None
    # macOS tidies up its /tmp, and deleting the file would hide its locks from others.
    parent = "/Users/Shared" if sys.platform == "darwin" else "/var/tmp"
    return Path(parent, ".clpolicy-leases")


def open_host_wide() -> list[RangeLocks]:
    """Open the files that are one and the same for as many of the host's processes as can be.

    The list is empty if this system's locks need a folder, or if none of those files takes locks.
    """
    if not HAS_OPEN_FILE_LOCKS:
        return []

    opened = []
    for path in _HOST_WIDE_PATHS:
        with suppress(FileNotFoundError, PermissionError):
            locks = RangeLocks(os.open(path, os.O_RDONLY))
            # A sandbox may show a stand-in that takes no locks. Ask it once, to find that out.
            try:
                next(locks.locked_by_others(range(1)), None)
                opened.append(locks)
            except OSError:
                locks.close()
    return opened


def open_shared_folder(path: Path, makes_it: bool) -> RangeLocks | None:
    """Open a folder for the locks of all users. If it is absent, make it if ``makes_it`` is set.

    Returns None if the folder is absent and is not to be made. Raises `OSError` if it cannot be
    opened, or if it is a link.
    """
    if not makes_it and not os.path.lexists(path):
        return None
    try:
        return _open_or_make(path)
    except PermissionError:
        time.sleep(_SECONDS_TO_OPEN_UP)
        return _open_or_make(path)


def _open_or_make(path: Path) -> RangeLocks:
    for parent in reversed(path.parents):
        if not os.path.lexists(parent):
            os.close(_open_folder(parent, mode_if_new=_READABLE_FOLDER))

    folder = _open_folder(path, mode_if_new=_SHARED_FOLDER)
    if HAS_OPEN_FILE_LOCKS:
        return RangeLocks(folder)
    try:
        return _open_lock_file(folder)
    finally:
        os.close(folder)


def _open_folder(path: Path, mode_if_new: int) -> int:
    """Return a descriptor of a folder. A new one gets its mode whatever this user's umask is."""
    is_new = False
    with suppress(FileExistsError):
        path.mkdir()
        is_new = True
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if is_new:
        os.fchmod(folder, mode_if_new)
    return folder


def _open_lock_file(folder: int) -> RangeLocks:
    """Open the empty file that carries the locks of a folder, and make it if it is absent.

    The file must be opened only once, since closing a second descriptor would end our locks.
    """
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        file = os.open("locks", flags | os.O_CREAT | os.O_EXCL, dir_fd=folder)
        os.fchmod(file, _READABLE_FILE)
    except FileExistsError:
        file = os.open("locks", flags, dir_fd=folder)
    return RangeLocks(file)


def name_on_its_disk(folder: Path) -> str:
    """Return a name for ``folder`` that is the same wherever it is mounted, and once it is deleted.

    A user may name a folder for the leases. On Linux, its locks are also set on the host-wide
    files, and this name keeps them apart from the locks of other such folders. Elsewhere the locks
    lie only in the folder itself, and the name is empty.
    """
    if not HAS_OPEN_FILE_LOCKS:
        return ""

    # Find the innermost mount that holds the folder. Of mounts at one point, the last is on top.
    name = str(folder)
    longest_match = -1
    with suppress(OSError, ValueError):
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            # These are the disk's numbers, the disk's folder that is mounted, and where it shows.
            disk, source, mount_point = map(_unescaped, line.split()[2:5])
            holds_the_folder = f"{folder}/".startswith(f"{mount_point.rstrip('/')}/")
            if holds_the_folder and len(mount_point) >= longest_match:
                source = source.removesuffix("//deleted")
                path_on_the_disk = Path(source, folder.relative_to(mount_point))
                name = f"{disk} {path_on_the_disk}"
                longest_match = len(mount_point)
    return name


def _unescaped(field: bytes) -> str:
    """Decode a field of mountinfo, which writes a space and the like as a backslash and octal."""

    def byte_of(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)])

    return os.fsdecode(re.sub(rb"\\([0-7]{3})", byte_of, field))
