"""Sending one chunk to a device, launching the work on it, and fetching the results.

Each lane of `run.py` has a mover, which runs on that lane's thread. The threads share Python's
interpreter lock, and a thread that waits for the driver gives it up. Getting it back costs more
than all of a chunk's Python, so a mover waits only twice: for its uploads, and for its downloads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from time import perf_counter_ns, sleep
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from ...facts.table import Facts
from ..opencl.watching import raise_if_failed
from .channels import Lane, channel_for
from .job import Argument, Job
from .outputs import PureOutput, Usage
from .timeline import ChunkTiming

Launch = Callable[[list[Array], list[Array]], list[cl.Event]]
"""Calls `work` with the inputs and the outputs, and returns the events of what it launched."""

_FIRST_SLEEP, _LONGEST_SLEEP = 0.0001, 0.001  # These are in seconds.


class ChunkMover:
    """Moves the chunks of one job through one lane."""

    def __init__(
        self, lane: Lane, device: Facts, job: Job, most_rows: int, copier: cl.Program | None
    ) -> None:
        self._lane, self._job = lane, job
        self._channels = [
            channel_for(lane, device, operand, slot, most_rows, copier)
            for slot, operand in enumerate(job.operands)
        ]
        self._outgoing = [each for each in self._channels if each.operand.target is not None]
        # A card zeroes a buffer with a kernel, which waits for the kernels of other lanes. That
        # comes first, so that nothing stands between an upload and the launch of `work`.
        self._incoming = sorted(self._channels, key=lambda each: bool(each.operand.sources))

    def move(self, rows: slice, launch: Launch, sleep_while_waiting: bool) -> ChunkTiming:
        """Upload these rows, launch the work on them, and download the results.

        Drivers spin while they wait, which slows a CPU device. `sleep_while_waiting` avoids that.
        """
        self._lane.rows = rows
        began = perf_counter_ns()
        for channel in self._channels:
            channel.stage()
        staged = perf_counter_ns()

        # The events are kept to the end, because dropping the event of a copy waits for the copy.
        uploads: list[cl.Event] = []
        downloads: list[cl.Event] = []
        try:
            for channel in self._incoming:
                uploads += channel.upload()
            inputs, outputs = self._chunks(rows.stop - rows.start)
            self._wait_for(uploads, sleep_while_waiting)  # `work` may use another queue.
            launches = launch(inputs, outputs)
            launched = perf_counter_ns()
            for channel in self._outgoing:
                downloads += channel.download()
            # The lane's queue is in order, so all that `work` has put on it ends before these.
            self._wait_for(downloads, sleep_while_waiting)
            if not downloads:
                self._lane.queue.finish()
        except BaseException:
            self._lane.queue.finish()  # The device may still be writing to the caller's memory.
            raise
        raise_if_failed(launches)
        finished = perf_counter_ns()

        for channel in self._outgoing:
            channel.unstage()
        ended = perf_counter_ns()
        return ChunkTiming(began, staged, launched, finished, ended, uploads, launches, downloads)

    def _chunks(self, rows: int) -> tuple[list[Array], list[Array]]:
        """Return the Arrays for `work`. An array in place is one Array, which is in both lists."""
        job = self._job
        chunks = {argument: self._chunk(argument, rows) for argument in {*job.inputs, *job.outputs}}
        inputs = [chunks[argument] for argument in job.inputs]
        outputs = [chunks[argument] for argument in job.outputs]
        for position, output in enumerate(outputs):
            if isinstance(output, PureOutput):
                output.usage = Usage(position)
        return inputs, outputs

    def _chunk(self, argument: Argument, rows: int) -> Array:
        """Return an Array over the argument's buffer."""
        channel = self._channels[argument.operand]
        chunk = object.__new__(Array if channel.operand.sources else PureOutput)
        vars(chunk).update(_layout((rows, *argument.row_shape), argument.dtype))
        chunk.queue, chunk.context = self._lane.queue, self._lane.context
        chunk.dtype = argument.dtype  # The cache takes types as equal whose metadata differ.
        chunk.base_data = channel.buffer
        chunk.events = []
        return chunk

    def _wait_for(self, transfers: Sequence[cl.Event], is_sleeping: bool) -> None:
        if transfers and is_sleeping:
            self._lane.queue.flush()
            seconds = _FIRST_SLEEP
            while transfers[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                sleep(seconds)
                seconds = min(2 * seconds, _LONGEST_SLEEP)
        # Once the last has ended, so have the others, and they need no wait of their own.
        raise_if_failed(reversed(transfers))


@lru_cache(maxsize=256)
def _layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes of an Array that has this shape and type, but no queue and no buffer.

    Copying them is twenty times as fast as pyopencl's constructor, for which all lanes would wait.
    """
    attributes = vars(Array(None, shape, dtype, data=object()))
    del attributes["base_data"]
    return attributes
