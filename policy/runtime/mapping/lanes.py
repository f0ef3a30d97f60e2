"""Lanes: a queue with its buffers, through which one thread sends one chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter_ns, sleep
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ..arrays import pinned_bytes
from .job import Operand
from .timeline import Passage

if TYPE_CHECKING:
    from ..binding import Binding
    from ..programs.building import Built

_DOZE_SECONDS = 0.001


class Lane:
    """What `work` launches with. `rows` is the slice of the chunk in hand."""

    def __init__(self, member: Binding) -> None:
        self.queue = self._plain_queue = cl.CommandQueue(member.context, member.device)
        self.rows = slice(0, 0)
        self._member: Binding | None = None
        self._kernels: dict[tuple[Built, str], cl.Kernel] = {}
        self._buffers: dict[int, cl.Buffer] = {}
        self._stages: dict[int, NDArray[np.uint8]] = {}

    @property
    def member(self) -> Binding:
        """The binding of this lane's device, for its facts, settings and programs."""
        assert self._member is not None, "a lane is valid only inside `work`"
        return self._member

    def kernel(self, name: str) -> cl.Kernel:
        """That kernel of the role's programs, for this lane alone."""
        key = self.member._library.home_of(name), name
        if key not in self._kernels:
            self._kernels[key] = key[0].new_kernel(name)
        return self._kernels[key]

    def __repr__(self) -> str:
        return f"<Lane at rows {self.rows.start}:{self.rows.stop}>"


@contextmanager
def borrowed_lane(member: Binding, profiling: bool) -> Iterator[Lane]:
    """An idle lane of the member, or a new one. One that met an error is not used again."""
    try:
        lane = member._idle_lanes.pop()
    except IndexError:
        lane = Lane(member)
    lane._member, lane.queue = member, lane._plain_queue
    if profiling:
        enable = cl.command_queue_properties.PROFILING_ENABLE
        lane.queue = cl.CommandQueue(member.context, member.device, enable)
    yield lane
    lane._member = None  # or it would keep the binding, and so itself, alive
    member._idle_lanes.append(lane)


class Carrier:
    """Moves the chunks of one job through one lane."""

    def __init__(self, lane: Lane, operands: Sequence[Operand], most_rows: int) -> None:
        self._lane, self._operands, self._most_rows = lane, operands, most_rows
        self._shares_memory = bool(lane.member.facts.unified_memory)
        self._is_direct = [
            operand.is_plain and (operand.is_aligned if self._shares_memory else operand.is_pinned)
            for operand in operands
        ]
        self._chunks: dict[int, Array] = {}

    def carry(self, rows: slice, launch: Callable[[list[Array]], object], doze: bool) -> Passage:
        """With `doze`, sleep while the device works: drivers spin, and take a core to do it."""
        queue, self._lane.rows = self._lane.queue, rows
        began, slots = perf_counter_ns(), range(len(self._operands))
        views = [operand.array[rows] for operand in self._operands]
        hosts = [self._host_side(slot, views[slot]) for slot in slots]
        staged = perf_counter_ns()
        # Dropping the event of a copy would wait for it.
        uploads, downloads = list[cl.Event](), list[cl.Event]()
        try:
            buffers = [self._upload(slot, hosts[slot], uploads) for slot in slots]
            result = launch([self._chunk(slot, hosts[slot], buffers[slot]) for slot in slots])
            launched = perf_counter_ns()
            for operand, host, buffer in zip(self._operands, hosts, buffers, strict=True):
                if operand.is_output and buffer is not None:
                    self._download(host, buffer, downloads)
            if doze and downloads:
                queue.flush()
                while downloads[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                    sleep(_DOZE_SECONDS)
        finally:
            queue.finish()  # also after an error: the device may be writing to the caller's memory
        for transfer in uploads + downloads:
            transfer.wait()  # which raises if its command failed
        finished = perf_counter_ns()
        for operand, host, view in zip(self._operands, hosts, views, strict=True):
            if operand.is_output and host is not view:
                np.copyto(view, host)
        ended = perf_counter_ns()
        event = result if isinstance(result, cl.Event) else None
        return Passage(began, staged, launched, finished, ended, uploads, event, downloads)

    def _chunk(self, slot: int, host: NDArray[Any], buffer: cl.Buffer | None) -> Array:
        """An Array is slow to construct, so one serves all chunks of its buffer and shape."""
        last = self._chunks.get(slot)
        if last is None or last.base_data is not buffer or last.shape != host.shape:
            last = self._chunks[slot] = Array(self._lane.queue, host.shape, host.dtype, data=buffer)
        last.events.clear()
        return last

    def _host_side(self, slot: int, view: NDArray[Any]) -> NDArray[Any]:
        """The chunk itself if the driver can use its memory, else a copy in pinned memory."""
        operand, stages = self._operands[slot], self._lane._stages
        if self._is_direct[slot]:
            return view
        size = self._most_rows * operand.row_bytes
        if slot not in stages or stages[slot].size < size:
            stages[slot] = pinned_bytes(self._lane.queue, size)
        stage: NDArray[Any] = np.ndarray(view.shape, operand.dtype, stages[slot])
        if not operand.is_output:
            np.copyto(stage, view)
        return stage

    def _upload(self, slot: int, host: NDArray[Any], pending: list[cl.Event]) -> cl.Buffer | None:
        operand, lane, flags = self._operands[slot], self._lane, cl.mem_flags
        if not host.size:
            return None
        if self._shares_memory:
            access = flags.READ_WRITE if operand.is_output else flags.READ_ONLY
            return cl.Buffer(lane.member.context, access | flags.USE_HOST_PTR, hostbuf=_bytes(host))
        size = self._most_rows * operand.row_bytes
        if slot not in lane._buffers or lane._buffers[slot].size < size:
            lane._buffers[slot] = cl.Buffer(lane.member.context, flags.READ_WRITE, size)
        buffer = lane._buffers[slot]
        if not operand.is_output:
            pending.append(cl.enqueue_copy(lane.queue, buffer, _bytes(host), is_blocking=False))
        return buffer

    def _download(self, host: NDArray[Any], buffer: cl.Buffer, pending: list[cl.Event]) -> None:
        queue, target = self._lane.queue, _bytes(host)
        if not self._shares_memory:
            pending.append(cl.enqueue_copy(queue, target, buffer, is_blocking=False))
            return
        # Only mapping promises that the host's memory is up to date. On a CPU it copies nothing.
        # It blocks, since rusticl refuses to unmap what is not mapped yet.
        mapped, event = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, target.shape, target.dtype
        )
        pending += [event, mapped.base.release(queue)]


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
