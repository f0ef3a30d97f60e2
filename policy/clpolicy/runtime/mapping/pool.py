"""A memory pool that is safe inside `map`."""

from __future__ import annotations

import threading

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool


class LaneThread(threading.Thread):
    """A thread that calls the `work` of `map`."""


class Pool(MemoryPool):
    """A pool for one queue, which gives a lane plain buffers.

    A pool hands a freed block out again at once, which is right only within one queue. Lanes have
    queues of their own, and OpenCL keeps a plain buffer until its commands are done.
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        super().__init__(ImmediateAllocator(queue))
        self._context = queue.context

    def allocate(self, size: int) -> cl.Buffer:  # type: ignore[override]
        if size and isinstance(threading.current_thread(), LaneThread):
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        return super().allocate(size)  # type: ignore[return-value]

    __call__ = allocate  # type: ignore[assignment]
