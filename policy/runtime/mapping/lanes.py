"""Lanes: a queue with its buffers, through which one thread sends one chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from policy.runtime.arrays import pinned_bytes
from policy.runtime.mapping.job import Operand
from policy.runtime.mapping.timeline import ChunkClock

if TYPE_CHECKING:
    from policy.runtime.binding import Binding
    from policy.runtime.programs.building import Built

_ENOUGH_ALIGNMENT = 16  # what NumPy gives, and a float4 needs


class Lane:
    """What `work` launches with. `rows` is the slice of the chunk in hand."""

    def __init__(self, member: Binding) -> None:
        self.queue = cl.CommandQueue(
            member.context, member.device, cl.command_queue_properties.PROFILING_ENABLE
        )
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
def borrowed_lane(member: Binding) -> Iterator[Lane]:
    """An idle lane of the member, or a new one. One that met an error is not used again."""
    try:
        lane = member._idle_lanes.pop()
    except IndexError:
        lane = Lane(member)
    lane._member = member
    yield lane
    lane._member = None  # or it would keep the binding, and so itself, alive
    member._idle_lanes.append(lane)


class Carrier:
    """Moves the chunks of one job through one lane."""

    def __init__(self, lane: Lane, operands: Sequence[Operand], most_rows: int) -> None:
        self._lane, self._operands, self._most_rows = lane, operands, most_rows
        self._shares_memory = bool(lane.member.facts.unified_memory)

    def carry(self, rows: slice, launch: Callable[[list[Array]], None], clock: ChunkClock) -> None:
        queue, self._lane.rows = self._lane.queue, rows
        slots = range(len(self._operands))
        views = [operand.array[rows] for operand in self._operands]
        hosts = [self._host_side(slot, views[slot]) for slot in slots]
        clock.staged()
        pending: list[cl.Event] = []  # dropping the event of a copy would wait for it
        try:
            clock.mark(queue)
            buffers = [self._upload(slot, hosts[slot], pending) for slot in slots]
            clock.mark(queue)
            launch([Array(queue, hosts[s].shape, hosts[s].dtype, data=buffers[s]) for s in slots])
            clock.mark(queue)
            for operand, host, buffer in zip(self._operands, hosts, buffers, strict=True):
                if operand.is_output and buffer is not None:
                    self._download(host, buffer, pending)
            clock.mark(queue)
        finally:
            queue.finish()  # also after an error: the device may be writing to the caller's memory
        for event in pending:
            event.wait()  # which raises if its command failed
        clock.finished()
        for operand, host, view in zip(self._operands, hosts, views, strict=True):
            if operand.is_output and host is not view:
                np.copyto(view, host)
        clock.unstaged()

    def _host_side(self, slot: int, view: NDArray[Any]) -> NDArray[Any]:
        """The chunk itself if the driver can use its memory, else a copy in pinned memory."""
        operand, stages = self._operands[slot], self._lane._stages
        is_usable = _is_aligned(view, operand) if self._shares_memory else operand.is_pinned
        if operand.is_plain and is_usable:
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
        mapped, event = cl.enqueue_map_buffer(
            queue, buffer, cl.map_flags.READ, 0, target.shape, target.dtype, is_blocking=False
        )
        pending += [event, mapped.base.release(queue)]


def _bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _is_aligned(view: NDArray[Any], operand: Operand) -> bool:
    """CPU drivers use the address as it is, and a vector type faults on a misaligned one."""
    of_row = min(operand.row_bytes & -operand.row_bytes, _ENOUGH_ALIGNMENT)
    return view.ctypes.data % max(of_row, view.itemsize & -view.itemsize, 1) == 0
