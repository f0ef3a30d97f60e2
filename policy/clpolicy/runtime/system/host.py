"""This computer and this user: names, limits and processors."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path

if sys.platform != "win32":
    import resource


def host_name() -> object:
    """Return a value that tells this host and its kernel from others that share a home folder."""
    return os.environ.get("COMPUTERNAME") if sys.platform == "win32" else tuple(os.uname())


def processors() -> int:
    """Return the number of processors that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory_and_process_limits() -> list[tuple[int, int]]:
    if sys.platform == "win32":
        return []
    return [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_NPROC)]


def file_size_limit() -> int | None:
    if sys.platform == "win32":
        return None
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return None if limit < 0 else limit


def make_private_folder(path: Path) -> Path:
    """Return a folder named after the path and this user, which nobody else can write.

    Raises `OSError` if there can be none.
    """
    if sys.platform == "win32":
        raise OSError("private folders need a POSIX system")
    folder = path.with_name(f"{path.name}-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    return folder
