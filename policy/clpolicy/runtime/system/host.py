"""Answer small questions about this computer and this process, which each system answers its way.

The functions fall into five groups: the host's identity, other processes, the processors, the
limits that `ulimit` sets, and files. They share one module because every start needs some of them,
and each further module would make a start slower.

Several of the answers go into the key of a *verdict*, which is the stored result of trying a driver
or a device. A verdict holds only while its key stays the same.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

# Under lower limits than these, a new Python process may fail to start.
_AMPLE_MEMORY = 4 * 2**30
_AMPLE_OPEN_FILES = 64
# How often to try again on Windows to replace a file that another process is reading.
_REPLACE_RETRIES = 200
_REPLACE_PAUSE_SECONDS = 0.01


# The host's identity.


def host_name() -> object:
    """Return a value that tells this host and its kernel from others that share a home folder."""
    if sys.platform == "win32":
        return os.environ.get("COMPUTERNAME"), tuple(sys.getwindowsversion())
    return tuple(os.uname())


def system_and_architecture() -> tuple[str | None, str]:
    """Return what a policy can test as the facts ``os`` and ``host_arch``.

    The system is None if we have no name for it. The architecture is in the system's own spelling.
    """
    if sys.platform == "win32":
        return "windows", os.environ.get("PROCESSOR_ARCHITECTURE", "")

    architecture = os.uname().machine
    # Before Python 3.13, Android gives its platform as "linux". Only Android has this function.
    if hasattr(sys, "getandroidapilevel"):
        return "android", architecture
    names = {"linux": "linux", "darwin": "macos", "android": "android"}
    return names.get(sys.platform), architecture


def seconds_since_the_start() -> float:
    """Return the time since the host started, on a clock that all of its processes share.

    Processes that wait for a lease compare these times, whichever release of Python each runs.
    """
    if sys.platform != "win32":
        return time.monotonic()
    import ctypes

    # On Windows, Python 3.13 changed the clock behind `time.monotonic`. So ask the older clock
    # directly, on which all releases agree.
    get_milliseconds = ctypes.windll.kernel32["GetTickCount64"]
    get_milliseconds.restype = ctypes.c_uint64
    return float(get_milliseconds() / 1000)


# Other processes.


def namespace_number() -> int:
    """Return the number of this process's PID namespace, or 0 if the system does not tell.

    A process id means the same to two processes only if this number is the same for both. A
    container usually has a namespace of its own.
    """
    with suppress(OSError):
        return Path("/proc/self/ns/pid").stat().st_ino
    return 0


def ancestors_of(pid: int) -> list[int]:
    """Return the ids of a process's parent, its parent's parent and so on, as far as they show."""
    if sys.platform != "linux":
        import psutil  # It is slow to import, so Linux reads /proc instead.

        with suppress(psutil.Error):
            return [parent.pid for parent in psutil.Process(pid).parents()]
        return []

    ancestors: list[int] = []
    parent = _parent_on_linux(pid)
    # If an id is reused while we look, the ids can form a circle.
    while parent and parent not in ancestors:
        ancestors.append(parent)
        parent = _parent_on_linux(parent)
    return ancestors


def _parent_on_linux(pid: int) -> int:
    """Return the id of a process's parent, or 0 if it has none or the system does not tell."""
    # The line is "PID (NAME) STATE PARENT ...". The name may itself hold spaces and brackets.
    line = start_of(f"/proc/{pid}/stat", size=256)
    fields_after_the_name = line.rpartition(b") ")[2].split()
    try:
        return int(fields_after_the_name[1])
    except (IndexError, ValueError):  # The process has ended, or is hidden from this user.
        return 0


def keeps_empty_variables() -> bool:
    """Return False where programs take an empty environment variable for one that is not set."""
    return sys.platform != "win32"


def missing_link_tool() -> str | None:
    """Name a program that PoCL needs to link a kernel, and that is not on the PATH.

    Returns None if all of those programs are there.
    """
    from shutil import which

    for tool in ("ld", "gcc"):
        if not which(tool):
            return tool
    return None


# The processors.


def processors() -> int:
    """Return the number of processors that this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def last_level_cache() -> int | None:
    """Return the size in bytes of the CPU's largest cache, or None if the system does not tell."""
    if sys.platform != "linux":
        return None

    # A CPU may have two kinds of core, with different caches. So look at its first and its last.
    last_core = (os.cpu_count() or 1) - 1
    largest = 0
    for core in {0, last_core}:
        for index in count():
            text = start_of(f"/sys/devices/system/cpu/cpu{core}/cache/index{index}/size")
            try:
                kibibytes = int(text.rstrip(b"K"))
            except ValueError:  # The text is empty, because the core has no further cache.
                break
            largest = max(largest, kibibytes * 1024)
    return largest or None


# The limits that `ulimit` sets. Windows has none.


def limits() -> list[tuple[int, int]]:
    """Return the soft and the hard value of every limit, in a fixed order, for a verdict's key."""
    if sys.platform == "win32":
        return []
    import resource

    names = sorted(name for name in vars(resource) if name.startswith("RLIMIT_"))
    return [resource.getrlimit(getattr(resource, name)) for name in names]


def has_tight_limits() -> bool:
    """Return True if a limit is so low that it might keep a new Python process from starting."""
    if sys.platform == "win32":
        return False
    import resource

    ample_values = {
        resource.RLIMIT_AS: _AMPLE_MEMORY,
        resource.RLIMIT_DATA: _AMPLE_MEMORY,
        resource.RLIMIT_NOFILE: _AMPLE_OPEN_FILES,
    }
    for kind, ample in ample_values.items():
        soft_limit, _ = resource.getrlimit(kind)
        if 0 <= soft_limit < ample:  # A negative value means that there is no limit.
            return True
    return False


def file_size_limit() -> int | None:
    """Return the size in bytes of the largest file that may be written, or None for any size."""
    if sys.platform == "win32":
        return None
    import resource

    soft_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if soft_limit < 0:
        return None
    return soft_limit


# Files.


def start_of(path: str, size: int = 16) -> bytes:
    """Read up to ``size`` bytes of one of the kernel's files, and strip the space around them.

    The result is empty if the file cannot be read. This uses a bare descriptor, because a server
    has hundreds of such files to read, and a file object would double the time.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError:
        return b""
    try:
        return os.read(descriptor, size).strip()
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def replace_file(draft: Path, path: Path) -> None:
    """Put ``draft`` in the place of ``path``, atomically. Raises `OSError` if that fails."""
    # Windows refuses while a reader has the file open, so give the reader time to finish.
    if sys.platform == "win32":
        for _ in range(_REPLACE_RETRIES):
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(_REPLACE_PAUSE_SECONDS)
    draft.replace(path)
