"""A role's queues on one device, and a count of all the queues in each context.

The count is for `pool.py`, whose pool is safe only while its context has a single queue.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import pyopencl as cl

from ..choosing.decision import QueueOptions

_OWNERS: WeakValueDictionary[int, Queues] = WeakValueDictionary()  # by a queue's handle
_COUNTS: WeakValueDictionary[int, QueueCount] = WeakValueDictionary()  # by a context's handle
_making_a_count = threading.Lock()


class Queues(Mapping[str | int, cl.CommandQueue]):
    """A role's queues, by name and by position. Unnamed ones have their positions as keys."""

    def __init__(
        self, context: cl.Context, device: cl.Device, wanted: Sequence[QueueOptions]
    ) -> None:
        self._in_order: list[cl.CommandQueue] = []
        self._by_key: dict[str | int, cl.CommandQueue] = {}
        for position, (name, profiling, out_of_order) in enumerate(wanted):
            queue = cl.CommandQueue(context, device, _properties(profiling, out_of_order))
            key = position if name == str(position) else name
            self._in_order.append(queue)
            self._by_key[key] = queue
            _OWNERS[queue.int_ptr] = self
            queue_count(context).add(queue)

    def finish(self) -> None:
        """Wait until every queue has done its work."""
        for queue in self._in_order:
            queue.finish()

    def __getitem__(self, key: str | int) -> cl.CommandQueue:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return self._in_order[key]
        return self._by_key[key]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._in_order)

    def __repr__(self) -> str:
        return f"<Queues {', '.join(map(str, self))}>"


def owner_of(queue: cl.CommandQueue) -> Queues | None:
    """Return the role's queues that this one is among, or None if it is no role's."""
    return _OWNERS.get(queue.int_ptr)


def _properties(profiling: bool, out_of_order: bool) -> Any:
    bits = cl.command_queue_properties
    return profiling * bits.PROFILING_ENABLE | out_of_order * bits.OUT_OF_ORDER_EXEC_MODE_ENABLE


class QueueCount:
    """How many queues clpolicy has made in one context, over all roles of the process."""

    def __init__(self) -> None:
        self.ever_made = 0
        self._tags: WeakSet[_Tag] = WeakSet()

    @property
    def alive(self) -> int:
        """The number of queues that can still be given commands."""
        return len(self._tags)

    def add(self, queue: cl.CommandQueue) -> None:
        """Count a role's queue for as long as anyone holds it, also after its role is gone."""
        tag = _Tag(self)
        vars(queue)["_clpolicy_tag"] = tag
        self._tags.add(tag)
        self.ever_made += 1

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """Count a queue that is used only inside the block, and is finished when the block ends."""
        tag = _Tag(self)
        self._tags.add(tag)
        try:
            yield
        finally:
            self._tags.discard(tag)


class _Tag:
    """Stands for one queue, since pyopencl's queues cannot be referred to weakly."""

    def __init__(self, count: QueueCount) -> None:
        self._count = count  # This keeps the count alive for as long as the context has a queue.


def queue_count(context: cl.Context) -> QueueCount:
    """Return the count of the context's queues."""
    with _making_a_count:
        return _COUNTS.setdefault(context.int_ptr, QueueCount())
