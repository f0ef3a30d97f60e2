"""Sending one chunk to a device, launching the work on it, and fetching the results.

`work` never sees the caller's memory. A device that shares the host's memory works in a staging
buffer, and any other gets a copy of that or, if the array is pinned, of the array itself.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from time import perf_counter_ns, sleep
from typing import Any, Protocol

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...facts.table import Facts
from ..opencl.patches import raise_if_failed
from .arrays import native, pinned_bytes
from .job import Job, Operand
from .timeline import ChunkTiming

Launch = Callable[[list[Array]], list[cl.Event]]
"""Calls `work`, waits for the role's queues, and returns the events of what it launched."""

_POLL_SECONDS = 0.001
_ZEROS = np.zeros(4, np.uint32)  # drivers fill faster with a wide pattern


class Lane(Protocol):
    """A queue with its buffers, through which one thread sends one chunk at a time."""

    context: cl.Context
    queue: cl.CommandQueue
    rows: slice
    device_buffers: dict[int, cl.Buffer]
    staging_buffers: dict[int, NDArray[Any]]


class ChunkMover:
    """Moves the chunks of one job through one lane."""

    def __init__(self, lane: Lane, device: Facts, job: Job, most_rows: int) -> None:
        self._lane, self._job, self._most_rows = lane, job, most_rows
        self._shares_memory = bool(device.unified_memory)
        self._can_fill = not (device.version_text or "").startswith(("OpenCL 1.0", "OpenCL 1.1"))
        self._chunks: dict[int, Array] = {}

    def move(self, rows: slice, launch: Launch, sleep_while_waiting: bool) -> ChunkTiming:
        """Upload these rows, launch the work on them, and download the results.

        Drivers spin while they wait, which slows a CPU device. `sleep_while_waiting` avoids that.
        """
        queue, self._lane.rows, operands = self._lane.queue, rows, self._job.operands
        began = perf_counter_ns()
        hosts = [self._host_side(slot, rows) for slot in range(len(operands))]
        staged = perf_counter_ns()
        # Dropping the event of a copy would wait for it.
        uploads, downloads = list[cl.Event](), list[cl.Event]()
        try:
            buffers = [self._upload(slot, host, uploads) for slot, host in enumerate(hosts)]
            chunks = self._arrays(buffers, rows.stop - rows.start)
            self._wait_for(uploads, sleep_while_waiting)  # `work` may use another queue
            launches = launch(chunks)
            launched = perf_counter_ns()
            for operand, host, buffer in zip(operands, hosts, buffers, strict=True):
                if operand.target is not None and buffer is not None:
                    self._download(host, buffer, downloads)
            self._wait_for(downloads, sleep_while_waiting)
        finally:
            queue.finish()  # also after an error: the device may be writing to the caller's memory
        raise_if_failed(launches)
        finished = perf_counter_ns()
        for operand, host in zip(operands, hosts, strict=True):
            if operand.target is not None and not self._is_direct(operand):
                np.copyto(operand.target[rows], _typed_like(operand.target[rows], host))
        ended = perf_counter_ns()
        return ChunkTiming(began, staged, launched, finished, ended, uploads, launches, downloads)

    def _is_direct(self, operand: Operand) -> bool:
        return operand.is_direct and not self._shares_memory

    def _host_side(self, slot: int, rows: slice) -> NDArray[np.uint8]:
        """Return the bytes that the driver is given: the array's own, or a filled stage."""
        operand, stages = self._job.operands[slot], self._lane.staging_buffers
        if self._is_direct(operand):
            array = operand.sources[0] if operand.target is None else operand.target
            return array[rows].reshape(-1).view(np.uint8)
        size = self._most_rows * operand.row_bytes
        if slot not in stages or stages[slot].size < size:
            stages[slot] = pinned_bytes(self._lane.queue, size)
        stage = stages[slot][: (rows.stop - rows.start) * operand.row_bytes]
        if operand.starts_zeroed and (operand.sources or self._shares_memory):
            ctypes.memset(stage.ctypes.data, 0, stage.size)
        for source in operand.sources:
            np.copyto(_typed_like(source[rows], stage), source[rows])
        return stage

    def _upload(
        self, slot: int, host: NDArray[np.uint8], pending: list[cl.Event]
    ) -> cl.Buffer | None:
        operand, lane, flags = self._job.operands[slot], self._lane, cl.mem_flags
        if not host.size:
            return None
        if self._shares_memory:
            return cl.Buffer(lane.context, flags.READ_WRITE | flags.USE_HOST_PTR, hostbuf=host)
        size = _rounded_up(self._most_rows * operand.row_bytes)
        if slot not in lane.device_buffers or lane.device_buffers[slot].size < size:
            lane.device_buffers[slot] = cl.Buffer(lane.context, flags.READ_WRITE, size)
        queue, buffer = lane.queue, lane.device_buffers[slot]
        if operand.sources:
            pending.append(cl.enqueue_copy(queue, buffer, host, is_blocking=False))
        elif self._can_fill:
            pending.append(cl.enqueue_fill_buffer(queue, buffer, _ZEROS, 0, _rounded_up(host.size)))
        else:
            pending.append(cl.enqueue_copy(queue, buffer, np.zeros_like(host), is_blocking=False))
        return buffer

    def _arrays(self, buffers: Sequence[cl.Buffer | None], rows: int) -> list[Array]:
        """An Array is slow to construct, so one serves all chunks of its buffer and shape."""
        arrays = {}
        for position, argument in enumerate(self._job.arguments):
            buffer, shape = buffers[argument.operand], (rows, *argument.row_shape)
            if argument not in arrays:  # an array in place is one chunk, given twice
                last = self._chunks.get(position)
                if last is None or last.base_data is not buffer or last.shape != shape:
                    last = Array(self._lane.queue, shape, argument.dtype, data=buffer)
                last.events.clear()
                arrays[argument] = self._chunks[position] = last
        return [arrays[argument] for argument in self._job.arguments]

    def _download(
        self, host: NDArray[np.uint8], buffer: cl.Buffer, pending: list[cl.Event]
    ) -> None:
        queue = self._lane.queue
        if not self._shares_memory:
            pending.append(cl.enqueue_copy(queue, host, buffer, is_blocking=False))
            return
        # Only mapping promises that the host's memory is up to date. On a CPU it copies nothing.
        # It blocks, since rusticl refuses to unmap what is not mapped yet.
        mapped, event = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, host.shape, host.dtype
        )
        pending += [event, mapped.base.release(queue)]

    def _wait_for(self, transfers: Sequence[cl.Event], is_sleeping: bool) -> None:
        if transfers and is_sleeping:
            self._lane.queue.flush()
            while transfers[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                sleep(_POLL_SECONDS)
        for transfer in reversed(transfers):
            transfer.wait()  # which raises if its command failed


def _typed_like(array: NDArray[Any], memory: NDArray[np.uint8]) -> NDArray[Any]:
    return np.ndarray(array.shape, native(array.dtype), memory)


def _rounded_up(size: int) -> int:
    return size + -size % _ZEROS.nbytes
