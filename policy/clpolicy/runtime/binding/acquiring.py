"""Which hardware the threads of this process are holding, through `Binding.acquire`."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...errors import PolicyError


class ThreadQueue:
    """Gives each piece of hardware to one thread at a time, in the order in which they asked."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[str, threading.Thread] = {}
        self._waiting: dict[threading.Thread, Sequence[str]] = {}  # the earliest first

    @contextmanager
    def holding(self, wanted: Sequence[str], timeout: float | None) -> Iterator[int | None]:
        """Hold the first idle one of these, and give its position; or None after the timeout."""
        index = self._take(wanted, timeout)
        try:
            yield index
        finally:
            if index is not None:
                with self._changed:
                    del self._held[wanted[index]]
                    self._changed.notify_all()

    def _take(self, wanted: Sequence[str], timeout: float | None) -> int | None:
        me = threading.current_thread()
        with self._changed:
            if timeout is None and all(self._held.get(hardware) is me for hardware in wanted):
                raise PolicyError(
                    "this thread holds all of the role's devices, and would wait forever"
                )
            self._waiting[me] = wanted
            try:
                if (hardware := self._changed.wait_for(lambda: self._due_to(me), timeout)) is None:
                    return None
                self._held[hardware] = me
                return wanted.index(hardware)
            finally:
                del self._waiting[me]
                self._changed.notify_all()

    def _due_to(self, thread: threading.Thread) -> str | None:
        """Return the idle hardware that is left for a thread once earlier waiters have theirs."""
        taken = set(self._held)
        for waiter, wanted in self._waiting.items():
            hardware = next((name for name in wanted if name not in taken), None)
            if waiter is thread:
                return hardware
            taken.add(hardware or "")
        return None


ACQUIRED = ThreadQueue()
