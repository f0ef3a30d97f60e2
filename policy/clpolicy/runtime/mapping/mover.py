"""Sending one chunk to a device, launching the work on it, and fetching the results.

Each lane of `run.py` has a mover, which runs on that lane's thread. The threads share Python's
interpreter lock, and a thread that waits for the driver gives it up. Getting it back costs more
than all of a chunk's Python, so a mover waits once for all uploads, and once for all downloads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns, sleep

import pyopencl as cl
from pyopencl.array import Array

from ...facts.table import Facts
from ..opencl.watching import raise_if_failed
from .channels import channel_for
from .chunks import Chunk, PureOutput, chunk_over
from .job import Argument, MapCall
from .lanes import Lane
from .timeline import ChunkTiming

Launch = Callable[[list[Array], list[Array]], list[cl.Event]]
"""Calls `work` with the inputs and the outputs, and returns the events of what it launched."""

_FIRST_SLEEP, _LONGEST_SLEEP = 0.0001, 0.001  # These are in seconds.


class ChunkMover:
    """Moves the chunks of one job through one lane."""

    def __init__(
        self, lane: Lane, device: Facts, job: MapCall, most_rows: int, copier: cl.Program | None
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
            for channel in self._outgoing:
                channel.unmap()
        except BaseException:
            self._lane.queue.finish()  # The device may still be writing to the caller's memory.
            raise
        raise_if_failed(launches)
        finished = perf_counter_ns()

        # Nothing can fail from here on. So an array in place changes only for a chunk that no
        # other device will have to do again.
        for channel in self._outgoing:
            channel.unstage()
        ended = perf_counter_ns()
        return ChunkTiming(began, staged, launched, finished, ended, uploads, launches, downloads)

    def _chunks(self, rows: int) -> tuple[list[Array], list[Array]]:
        """Return the Arrays for `work`. An array in place is one Array, which is in both lists."""
        job = self._job
        chunks: dict[Argument, Chunk] = {}
        for argument in {*job.inputs, *job.outputs}:
            buffer, shape = self._channels[argument.operand].buffer, (rows, *argument.row_shape)
            chunks[argument] = chunk_over(buffer, self._lane.queue, shape, argument.dtype)
        for position, argument in enumerate(job.outputs):
            if not job.operands[argument.operand].sources:
                chunks[argument].pure_output = PureOutput(position)
        return [chunks[each] for each in job.inputs], [chunks[each] for each in job.outputs]

    def _wait_for(self, transfers: Sequence[cl.Event], is_sleeping: bool) -> None:
        if transfers and is_sleeping:
            self._lane.queue.flush()
            seconds = _FIRST_SLEEP
            while transfers[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                sleep(seconds)
                seconds = min(2 * seconds, _LONGEST_SLEEP)
        # Once the last has ended, so have the others, and they need no wait of their own.
        raise_if_failed(reversed(transfers))
