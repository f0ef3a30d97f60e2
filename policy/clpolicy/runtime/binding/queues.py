"""The command queues of a role on one device, and what the process knows about all such queues.

`resources.py` makes a `Queues` for each role on each of its devices. Making one also enters its
queues in two tables of the process:

* `owner_of` leads from a queue to its `Queues`. `Binding.take` uses that to wait for all queues of
  the role that an array comes from.
* `queue_count` tells how many queues a context has. `pool.py` uses that, because its pool is safe
  only while the context has a single queue.

Both tables are keyed by a *handle*, the address by which OpenCL knows an object, because pyopencl
can wrap one queue or context in many Python objects. Both are weak, and keep nothing alive.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import pyopencl as cl

from ..choosing.decision import QueueOptions

_OWNER_BY_QUEUE: WeakValueDictionary[int, Queues] = WeakValueDictionary()
_COUNT_BY_CONTEXT: WeakValueDictionary[int, QueueCount] = WeakValueDictionary()
_making_a_count = threading.Lock()


class Queues(Mapping[str | int, cl.CommandQueue]):
    """A role's command queues on one device, as a read-only mapping. Get it from `Binding.queues`.

    Each value is a ``pyopencl.CommandQueue``. Look a queue up by the name that the policy gives it,
    or by its position. For a role with ``queues: {run: {}, upload: {}}``::

        assert compute.queues["run"] is compute.queues[0] is compute.queue
        assert compute.queues["upload"] is compute.queues[-1]

    Iterating gives the names, in the policy's order. A queue with no name has its position as its
    key. An unknown name or position raises ``KeyError``.
    """

    def __init__(
        self, context: cl.Context, device: cl.Device, wanted: Sequence[QueueOptions]
    ) -> None:
        self._by_position: list[cl.CommandQueue] = []
        self._by_key: dict[str | int, cl.CommandQueue] = {}
        for position, (name, profiling, out_of_order) in enumerate(wanted):
            queue = cl.CommandQueue(context, device, _properties(profiling, out_of_order))
            # A queue that the policy does not name arrives with its position as its name.
            key = position if name == str(position) else name
            self._by_position.append(queue)
            self._by_key[key] = queue

            _OWNER_BY_QUEUE[queue.int_ptr] = self
            queue_count(context).add(queue)

    def finish(self) -> None:
        """Wait until every queue has run all of its commands."""
        for queue in self._by_position:
            queue.finish()

    def __getitem__(self, key: str | int) -> cl.CommandQueue:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return self._by_position[key]
        return self._by_key[key]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_position)

    def __repr__(self) -> str:
        return f"<Queues {', '.join(map(str, self))}>"


def owner_of(queue: cl.CommandQueue) -> Queues | None:
    """Return the `Queues` that ``queue`` is among, or None if it belongs to no role."""
    return _OWNER_BY_QUEUE.get(queue.int_ptr)


def _properties(profiling: bool, out_of_order: bool) -> Any:
    """Return OpenCL's bit field for a queue with these options."""
    properties = 0
    if profiling:
        properties |= cl.command_queue_properties.PROFILING_ENABLE
    if out_of_order:
        properties |= cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    return properties


class QueueCount:
    """How many queues clpolicy has made in one context, over all roles of the process."""

    def __init__(self) -> None:
        # The number of roles' queues so far. It never falls, so it shows that a queue has been
        # made even if that queue is gone again.
        self.ever_made = 0
        self._tags: WeakSet[_Tag] = WeakSet()

    @property
    def alive(self) -> int:
        """The number of queues that can still be given commands."""
        return len(self._tags)

    def add(self, queue: cl.CommandQueue) -> None:
        """Count a role's queue for as long as anyone holds it, also after its role is gone."""
        tag = _Tag(self)
        # The queue holds the only strong reference to its tag, so both go at the same time.
        vars(queue)["_clpolicy_tag"] = tag
        self._tags.add(tag)
        self.ever_made += 1

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """Count a queue that is used only inside the block, and is finished when the block ends.

        `Binding.map` counts its own queues so. They leave no pending commands behind, and therefore
        do not add to `ever_made`.
        """
        tag = _Tag(self)
        self._tags.add(tag)
        try:
            yield
        finally:
            self._tags.discard(tag)


class _Tag:
    """Stands for one queue in a weak set, since pyopencl's queues cannot be referred to weakly."""

    def __init__(self, count: QueueCount) -> None:
        self._count = count  # This keeps the count alive for as long as the context has a queue.


def queue_count(context: cl.Context) -> QueueCount:
    """Return the count of the context's queues, which all roles in that context share."""
    with _making_a_count:
        return _COUNT_BY_CONTEXT.setdefault(context.int_ptr, QueueCount())
