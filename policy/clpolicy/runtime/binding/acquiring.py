"""Give each card to one thread of this process at a time, for `Binding.acquire`.

A *card* is one piece of hardware, and is named here by the fact ``hardware``. Two drivers can show
one card as two devices, and two roles can use one device. Because the threads queue for cards, and
the process has a single queue, they exclude each other in those cases too. Other processes are not
affected: keeping them away is what a lease does.

This module is apart from `binding.py` so that only a program that calls `acquire` loads it.
"""

from __future__ import annotations

import threading
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from ...errors import PolicyError


class ThreadQueue:
    """Gives each card to one thread at a time, in the order in which the threads asked."""

    def __init__(self) -> None:
        # This guards both dictionaries, and is notified whenever an entry leaves one of them.
        self._changed = threading.Condition()
        self._thread_by_card: dict[str, threading.Thread] = {}
        # The cards that each waiting thread would accept. The thread that asked first comes first.
        self._waiting: dict[threading.Thread, Sequence[str]] = {}

    @contextmanager
    def holding(self, cards: Sequence[str], timeout: float | None) -> Iterator[int | None]:
        """Hold the first idle card of ``cards`` until the block ends, and yield its index.

        Yields None if no card became idle within ``timeout`` seconds. A ``timeout`` of None sets no
        limit. Raises `PolicyError` if there is no limit and the calling thread itself holds all of
        ``cards``, because that wait could never end.
        """
        index = self._take(cards, timeout)
        try:
            yield index
        finally:
            if index is not None:
                with self._changed:
                    del self._thread_by_card[cards[index]]
                    self._changed.notify_all()

    def _take(self, cards: Sequence[str], timeout: float | None) -> int | None:
        """Wait for one of ``cards`` and mark it as held. Return its index, or None on a timeout."""
        thread = threading.current_thread()
        with self._changed:
            if timeout is None and self._holds_all(thread, cards):
                raise PolicyError(
                    "this thread holds all of the role's devices, and would wait forever; "
                    "leave an earlier `acquire` block first, or pass a `timeout`"
                )

            self._waiting[thread] = cards
            try:
                card = self._changed.wait_for(lambda: self._card_due_to(thread), timeout)
                if card is None:
                    return None
                self._thread_by_card[card] = thread
                return cards.index(card)
            finally:
                # A thread that stops waiting can change which card is due to the threads behind it.
                del self._waiting[thread]
                self._changed.notify_all()

    def _holds_all(self, thread: threading.Thread, cards: Sequence[str]) -> bool:
        return all(self._thread_by_card.get(card) is thread for card in cards)

    def _card_due_to(self, thread: threading.Thread) -> str | None:
        """Return the idle card that is left for ``thread`` once earlier threads have had theirs.

        Returns None if no card that the thread wants is left.
        """
        taken = set(self._thread_by_card)
        for waiting_thread, cards in self._waiting.items():
            card = _first_idle(cards, taken)
            if waiting_thread is thread:
                return card
            if card is not None:
                taken.add(card)
        return None


def _first_idle(cards: Sequence[str], taken: Container[str]) -> str | None:
    for card in cards:
        if card not in taken:
            return card
    return None


ACQUIRED = ThreadQueue()
"""The one queue of the process, which all roles of all policies share."""
