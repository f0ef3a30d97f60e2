"""Noticing that a process died or hung in a driver that was thought to work.

A driver is tried once in a child process, and the result is stored as a *verdict*. But a driver can
break with no change to its files, as when a GPU wedges, and its verdict then stays good.

So a process leaves a *crash marker*, an empty file in the cache, for as long as it is in a risky
call. A marker that is still there after a second is *stale*: its process has probably died or hung.
Whoever finds a stale marker tries that call in a child again before making it. The risky calls are
those that load the drivers, make a context or a queue, and build a program.

A marker is named ``KEY-TIME-PROCESS``. The key says which call it is about, such as making a
context on this device, and must hold no hyphen. The time is when the call began, in nanoseconds.
The process also holds a lock on its marker, by which others can tell that it is still alive.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..store import Store
from ..system.file_locks import is_locked, locked

_SUBFOLDER = "starts"
# A healthy call seldom takes longer. If it does, the only cost is that another process starts a
# child that it did not need.
_HEALTHY_CALL_SECONDS = 1.0
_POLL_SECONDS = 0.005
# Containers reuse process ids, so an id alone would not tell whose marker it is.
_RANDOM_TAG = os.urandom(4).hex()


@contextmanager
def crash_marker(store: Store, key: str) -> Iterator[None]:
    """Leave a marker with this key until the block ends. If none can be written, go on without."""
    marker = store.folder / _SUBFOLDER / f"{key}-{time.time_ns()}-{_this_process()}"
    try:
        with ExitStack() as stack:
            with suppress(OSError):
                store.subfolder(_SUBFOLDER)
                stack.enter_context(locked(marker))
            yield
    finally:
        remove_markers(store, [marker.name])


@contextmanager
def earlier_crash_or_hang(store: Store, key: str, may_be_long: bool = False) -> Iterator[bool]:
    """Yield True if another process died in the call with this key, or seems to hang in it.

    The block should then try that call in a child. The stale markers are removed only when the
    block ends without an exception, so that processes which start meanwhile see them too.
    """
    stale = stale_markers(store, key, may_be_long)
    yield bool(stale)
    remove_markers(store, stale)


def stale_markers(store: Store, key: str, may_be_long: bool = False) -> list[str]:
    """Return the names of the stale markers with this key that other processes have left.

    This waits for a young marker to go, for up to a second. A call that ``may_be_long``, such as a
    build, is not taken to hang, so then only the marker of a dead process counts.
    """
    markers = _markers_of_others(store, key)
    if may_be_long:
        markers = [marker for marker in markers if not is_locked(marker)]
    return [marker.name for marker in markers if _outlasts_a_healthy_call(marker)]


def remove_markers(store: Store, names: list[str]) -> None:
    """Delete these markers, as far as they still exist and can be deleted."""
    for name in names:
        with suppress(OSError):
            (store.folder / _SUBFOLDER / name).unlink()


def _this_process() -> str:
    """Return the last part of a marker's name. A fork shares the random tag, but not the pid."""
    return f"{_RANDOM_TAG}.{os.getpid()}"


def _markers_of_others(store: Store, key: str) -> list[Path]:
    markers = []
    try:
        for marker in (store.folder / _SUBFOLDER).iterdir():
            if marker.name.startswith(key) and not marker.name.endswith(_this_process()):
                markers.append(marker)
    except OSError:
        return []
    return markers


def _outlasts_a_healthy_call(marker: Path) -> bool:
    """Wait until the marker has gone or is stale. Return True if it is stale."""
    deadline = time.monotonic() + _HEALTHY_CALL_SECONDS - _age_of(marker)
    while marker.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return marker.exists()


def _age_of(marker: Path) -> float:
    """Return a marker's age in seconds. A marker with no time in its name counts as stale."""
    fields = marker.name.split("-")
    if len(fields) < 2 or not fields[1].isdecimal():
        return _HEALTHY_CALL_SECONDS
    began = int(fields[1]) / 1e9
    return max(time.time() - began, 0)
