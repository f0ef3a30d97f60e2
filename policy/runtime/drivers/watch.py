"""Noticing that a process died among its drivers, though their verdict was good.

A driver can break with no change to its files, as when a GPU wedges. Without this, the kept
verdict would let it kill every start.
"""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..cache import digest, record_path


def _marker(pid: object) -> Path:
    return record_path("starts", f"{digest(platform.node())[:8]}-{pid}")


@contextmanager
def watched_start() -> Iterator[None]:
    """Leaves a marker behind only if the process dies inside the block."""
    marker = _marker(os.getpid())
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            marker.unlink()


def has_a_start_died() -> bool:
    """On this host, since the last call."""
    pattern, has_died = _marker("*"), False
    with suppress(OSError):
        for marker in pattern.parent.glob(pattern.name):
            pid = marker.stem.partition("-")[2]
            if pid == str(os.getpid()) or not Path("/proc", pid).exists():  # containers reuse pids
                has_died = True
                marker.unlink()
    return has_died
