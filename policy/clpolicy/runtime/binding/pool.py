"""The memory pool of `Binding.allocator`, which reuses memory only while that is safe.

A pool hands a freed block out again at once, although commands that use the block may still be
pending. That is right if the block's next commands must run after the pending ones, as they do on a
single queue that is in order. With a second queue, an upload can overwrite the block before a
kernel has read it. A plain buffer is always safe, because OpenCL keeps it until its commands are
done.

`queues.py` counts the queues that clpolicy makes in each context, and the pool consults that count
at every allocation. This module is apart from `binding.py` so that only a program that asks for an
allocator loads it.
"""

from __future__ import annotations

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from .queues import queue_count


class BufferPool(MemoryPool):
    """Pools memory while ``queue`` is in order and alone in its context."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(ImmediateAllocator(queue))
        self._queue = queue
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._is_in_order = not queue.properties & out_of_order
        self._queue_count = queue_count(queue.context)
        # How many queues had ever been made in the context when pooling last began.
        self._queues_seen = self._queue_count.ever_made

    def allocate(self, size: int) -> cl.Buffer:  # type: ignore[override]
        """Return ``size`` bytes: a block of the pool if that is safe, or else a plain buffer."""
        # OpenCL has no empty buffer, and pyopencl's pool knows what to give in its place.
        if size == 0 or self._can_reuse_blocks():
            return super().allocate(size)  # type: ignore[return-value]
        return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)

    # pyopencl's arrays call their allocator, and the inherited call would bypass `allocate`.
    __call__ = allocate  # type: ignore[assignment]

    def _can_reuse_blocks(self) -> bool:
        """Return True if pooling is safe now. If a new queue has appeared, free the idle blocks."""
        ever_made = self._queue_count.ever_made
        if ever_made != self._queues_seen:
            # A new queue may have pending commands on any block from before it, even if that queue
            # has been dropped since. So pooling starts again only once all those blocks are gone.
            has_old_blocks = self.active_blocks > 0
            self.free_held()
            if has_old_blocks:
                return False
            self._queues_seen = ever_made

        return self._is_in_order and self._queue_count.alive == 1
