"""Sending one chunk to a device, launching the work on it, and fetching the results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter_ns, sleep
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...facts.table import Facts
from .arrays import pinned_bytes
from .channels import Channel
from .job import Operand
from .timeline import ChunkTiming

_POLL_SECONDS = 0.001


class ChunkMover:
    """Moves the chunks of one job through one channel."""

    def __init__(
        self, channel: Channel, device: Facts, operands: Sequence[Operand], most_rows: int
    ) -> None:
        self._channel, self._operands, self._most_rows = channel, operands, most_rows
        self._shares_memory = bool(device.unified_memory)
        self._is_direct = [
            operand.is_plain and (operand.is_aligned if self._shares_memory else operand.is_pinned)
            for operand in operands
        ]
        self._chunks: dict[int, Array] = {}

    def move(
        self, rows: slice, launch: Callable[[list[Array]], object], sleep_while_waiting: bool
    ) -> ChunkTiming:
        """Upload these rows, launch the work on them, and download the results.

        Drivers spin while they wait, which slows a CPU device. `sleep_while_waiting` avoids that.
        """
        queue, self._channel.rows = self._channel.queue, rows
        began, slots = perf_counter_ns(), range(len(self._operands))
        views = [operand.array[rows] for operand in self._operands]
        hosts = [self._host_side(slot, views[slot]) for slot in slots]
        staged = perf_counter_ns()
        # Dropping the event of a copy would wait for it.
        uploads, downloads = list[cl.Event](), list[cl.Event]()
        try:
            buffers = [self._upload(slot, hosts[slot], uploads) for slot in slots]
            chunks = [self._chunk(slot, hosts[slot], buffers[slot]) for slot in slots]
            result = launch(chunks)
            launched = perf_counter_ns()
            for operand, host, buffer in zip(self._operands, hosts, buffers, strict=True):
                if operand.is_output and buffer is not None:
                    self._download(host, buffer, downloads)
            if sleep_while_waiting and downloads:
                queue.flush()
                while downloads[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                    sleep(_POLL_SECONDS)
        finally:
            queue.finish()  # also after an error: the device may be writing to the caller's memory
        _raise_if_failed([result, *(event for chunk in chunks for event in chunk.events)])
        for transfer in uploads + downloads:
            transfer.wait()  # which raises if its command failed
        finished = perf_counter_ns()
        for operand, host, view in zip(self._operands, hosts, views, strict=True):
            if operand.is_output and host is not view:
                np.copyto(view, host)
        ended = perf_counter_ns()
        event = result if isinstance(result, cl.Event) else None
        return ChunkTiming(began, staged, launched, finished, ended, uploads, event, downloads)

    def _chunk(self, slot: int, host: NDArray[Any], buffer: cl.Buffer | None) -> Array:
        """An Array is slow to construct, so one serves all chunks of its buffer and shape."""
        last = self._chunks.get(slot)
        if last is None or last.base_data is not buffer or last.shape != host.shape:
            last = self._chunks[slot] = Array(
                self._channel.queue, host.shape, host.dtype, data=buffer
            )
        last.events.clear()
        return last

    def _host_side(self, slot: int, view: NDArray[Any]) -> NDArray[Any]:
        """Return the chunk itself if the driver can use its memory, else a pinned copy."""
        operand, stages = self._operands[slot], self._channel.staging_buffers
        if self._is_direct[slot]:
            return view
        size = self._most_rows * operand.row_bytes
        if slot not in stages or stages[slot].size < size:
            stages[slot] = pinned_bytes(self._channel.queue, size)
        stage: NDArray[Any] = np.ndarray(view.shape, operand.dtype, stages[slot])
        if not operand.is_output:
            np.copyto(stage, view)
        return stage

    def _upload(self, slot: int, host: NDArray[Any], pending: list[cl.Event]) -> cl.Buffer | None:
        operand, channel, flags = self._operands[slot], self._channel, cl.mem_flags
        if not host.size:
            return None
        if self._shares_memory:
            access = flags.READ_WRITE if operand.is_output else flags.READ_ONLY
            return cl.Buffer(channel.context, access | flags.USE_HOST_PTR, hostbuf=_bytes(host))
        size = self._most_rows * operand.row_bytes
        if slot not in channel.device_buffers or channel.device_buffers[slot].size < size:
            channel.device_buffers[slot] = cl.Buffer(channel.context, flags.READ_WRITE, size)
        buffer = channel.device_buffers[slot]
        if not operand.is_output:
            pending.append(cl.enqueue_copy(channel.queue, buffer, _bytes(host), is_blocking=False))
        return buffer

    def _download(self, host: NDArray[Any], buffer: cl.Buffer, pending: list[cl.Event]) -> None:
        queue, target = self._channel.queue, _bytes(host)
        if not self._shares_memory:
            pending.append(cl.enqueue_copy(queue, target, buffer, is_blocking=False))
            return
        # Only mapping promises that the host's memory is up to date. On a CPU it copies nothing.
        # It blocks, since rusticl refuses to unmap what is not mapped yet.
        mapped, event = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, target.shape, target.dtype
        )
        pending += [event, mapped.base.release(queue)]


def _raise_if_failed(results: Iterable[object]) -> None:
    """A driver can end a command in an error, and still finish its queue without one."""
    for result in results:
        if isinstance(result, list | tuple):
            _raise_if_failed(result)
        elif isinstance(result, Array):
            _raise_if_failed(result.events)
        elif isinstance(result, cl.Event) and (status := result.command_execution_status) < 0:
            raise cl.RuntimeError(f"a command of `work` ended with the error {status}")


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
