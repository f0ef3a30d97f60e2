"""Which hardware the threads of this process are holding."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..errors import PolicyError

_changed = threading.Condition()
_holders: dict[str, threading.Thread] = {}


@contextmanager
def lease(wanted: Sequence[str], wait: bool) -> Iterator[int | None]:
    """Hold the first idle one of these pieces of hardware, and give its position."""
    me = threading.current_thread()
    with _changed:
        while wait and all(hardware in _holders for hardware in wanted):
            if all(_holders[hardware] is me for hardware in wanted):
                raise PolicyError(
                    "this thread holds all of the role's devices, and would wait forever"
                )
            _changed.wait()
        index = next((i for i, hardware in enumerate(wanted) if hardware not in _holders), None)
        if index is not None:
            _holders[wanted[index]] = me
    try:
        yield index
    finally:
        if index is not None:
            with _changed:
                del _holders[wanted[index]]
                _changed.notify_all()
