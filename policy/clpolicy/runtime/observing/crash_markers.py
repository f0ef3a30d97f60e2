"""Noticing that a process died or hung in a driver, though the driver's verdict was good.

A driver can break with no change to its files, as when a GPU wedges. So a process leaves a marker
on disk for as long as it is inside a driver. Whoever finds an old marker tries that step in a
child. A marker's key says which step it is: loading these drivers, or using this device.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..store import Store
from ..system.file_locks import is_locked, locked

_USUAL_SECONDS = 1.0  # a healthy step seldom takes longer, and if it does it only costs a child
_POLL_SECONDS = 0.005
_PROCESS = os.urandom(4).hex()  # containers reuse process ids


@contextmanager
def crash_marker(store: Store, key: str) -> Iterator[None]:
    """Leave a marker with this key until the block ends."""
    marker = store.folder / "starts" / f"{key}-{time.time_ns()}-{_this_process()}"
    try:
        with ExitStack() as stack:
            with suppress(OSError):
                store.subfolder("starts")
                stack.enter_context(locked(marker))
            yield
    finally:
        remove_markers(store, [marker.name])


@contextmanager
def earlier_crash_or_hang(store: Store, key: str, may_be_long: bool = False) -> Iterator[bool]:
    """Give whether another process died in the step with this key, or seems to hang in it.

    The markers stay until the block ends, so that processes which start meanwhile see them too.
    """
    stale = stale_markers(store, key, may_be_long)
    yield bool(stale)
    remove_markers(store, stale)


def stale_markers(store: Store, key: str, may_be_long: bool = False) -> list[str]:
    """Return the names of other processes' markers with this key that outlast a healthy step.

    That means waiting for a young marker to go, for up to a second. If the step ``may_be_long``,
    only the marker of a dead process counts.
    """
    markers = [m for m in _markers(store, key) if not (may_be_long and is_locked(m))]
    return [marker.name for marker in markers if _outlasts_a_healthy_step(marker)]


def remove_markers(store: Store, names: list[str]) -> None:
    for name in names:
        with suppress(OSError):
            (store.folder / "starts" / name).unlink()


def _this_process() -> str:
    return f"{_PROCESS}.{os.getpid()}"


def _markers(store: Store, key: str) -> list[Path]:
    with suppress(OSError):
        found = (store.folder / "starts").iterdir()
        return [m for m in found if m.name.startswith(key) and not m.name.endswith(_this_process())]
    return []


def _outlasts_a_healthy_step(marker: Path) -> bool:
    began = marker.name.split("-")[1:2]
    age = time.time() - int(began[0]) / 1e9 if began and began[0].isdecimal() else _USUAL_SECONDS
    deadline = time.monotonic() + _USUAL_SECONDS - max(age, 0)
    while marker.exists() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return marker.exists()
