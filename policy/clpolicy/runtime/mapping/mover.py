"""Send one chunk to a device, launch the caller's work on it, and fetch the results.

In `Binding.map`, a *chunk* is a run of rows of the caller's arrays. A *lane* is a thread with its
own queue and buffers, which handles one chunk at a time. `run.py` gives each lane a `ChunkMover`,
which runs on that lane's thread. ``work`` is the caller's function that launches the kernels.

An *operand* is what one buffer holds. Its *sources* are the inputs that are copied into the buffer,
and its *target* is the output that is copied out. Each operand has a *channel*, which knows how to
copy it, while the mover decides when. A channel may *stage* the rows, which is to copy them into a
piece of host memory that the device reaches quickly. To *unstage* is to copy them back from there.

The threads share Python's interpreter lock, and a thread that waits for the driver gives it up.
Getting it back costs more than all of a chunk's Python. So a mover waits just twice for each chunk:
once for all uploads, and once for all downloads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns, sleep

import pyopencl as cl
from pyopencl.array import Array

from ...facts.table import Facts
from ..opencl.watching import raise_if_failed
from .call import Argument, MapCall
from .channels import Channel, channel_for
from .chunks import Chunk, PureOutput, chunk_over
from .lanes import Lane
from .timeline import ChunkTiming

Launch = Callable[[list[Array], list[Array]], list[cl.Event]]
"""Calls ``work`` with the inputs and the outputs, and returns the events of what it launched."""

# A lane that sleeps while it waits starts with short sleeps, and doubles them up to a limit.
_FIRST_SLEEP_SECONDS = 0.0001
_LONGEST_SLEEP_SECONDS = 0.001


class ChunkMover:
    """Moves the chunks of one call through one lane, on a device with the facts ``device``.

    No chunk may have more than ``max_rows`` rows. ``copy_program`` holds the kernels with which the
    device copies its chunks, and is None if the device copies them in another way.
    """

    def __init__(
        self,
        lane: Lane,
        device: Facts,
        call: MapCall,
        max_rows: int,
        copy_program: cl.Program | None,
    ) -> None:
        self._lane = lane
        self._call = call

        # There is one channel for each of `call.operands`, in the same order.
        self._channels: list[Channel] = []
        self._output_channels: list[Channel] = []
        for slot, operand in enumerate(call.operands):
            channel = channel_for(lane, device, operand, slot, max_rows, copy_program)
            self._channels.append(channel)
            if operand.target is not None:
                self._output_channels.append(channel)

        # A channel with no sources zeroes its buffer. A card does that with a kernel, which waits
        # for the kernels of other lanes. So those channels come first, and nothing stands between
        # the last upload and the launch of `work`.
        self._upload_order = sorted(self._channels, key=lambda each: bool(each.operand.sources))

    def move(self, rows: slice, launch: Launch, sleep_while_waiting: bool) -> ChunkTiming:
        """Upload ``rows``, call ``launch`` on them, download the results, and return the timing.

        Drivers spin while they wait, which takes a core from a CPU device that is working on other
        chunks. ``sleep_while_waiting`` avoids that, at the price of waking late.

        Raises pyopencl's error if the device fails, and whatever ``launch`` raises.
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
            for channel in self._upload_order:
                uploads += channel.upload()
            inputs, outputs = self._chunks(rows.stop - rows.start)
            # `work` may use another queue than the lane's, which would not wait for the uploads.
            self._wait_for(uploads, sleep_while_waiting)

            launches = launch(inputs, outputs)
            launched = perf_counter_ns()

            for channel in self._output_channels:
                downloads += channel.download()
            # The lane's queue is in order, so all that `work` has put on it ends before the
            # downloads. If there are no downloads, wait for the queue itself.
            self._wait_for(downloads, sleep_while_waiting)
            if not downloads:
                self._lane.queue.finish()
            for channel in self._output_channels:
                channel.unmap()
        except BaseException:
            # The device may still be writing to the caller's memory, which the caller could free.
            self._lane.queue.finish()
            raise
        # A launch can end in an error although its queue and the downloads report none.
        raise_if_failed(launches)
        finished = perf_counter_ns()

        # Nothing can fail from here on. So an array that is both input and output changes only for
        # a chunk that no other device will have to do again.
        for channel in self._output_channels:
            channel.unstage()
        ended = perf_counter_ns()
        return ChunkTiming(began, staged, launched, finished, ended, uploads, launches, downloads)

    def _chunks(self, row_count: int) -> tuple[list[Array], list[Array]]:
        """Return the inputs and the outputs for ``work``, over the channels' buffers.

        An array that the caller gave as both becomes a single object, which is in both lists.
        """
        call = self._call
        chunks: dict[Argument, Chunk] = {}
        for argument in {*call.inputs, *call.outputs}:
            buffer = self._channels[argument.operand].buffer
            shape = (row_count, *argument.row_shape)
            chunks[argument] = chunk_over(buffer, self._lane.queue, shape, argument.dtype)

        # An output that is not also an input holds only zeros. Marking its chunk makes it refuse
        # arithmetic until it has been written to.
        for position, argument in enumerate(call.outputs):
            if not call.operands[argument.operand].sources:
                chunks[argument].pure_output = PureOutput(position)

        inputs: list[Array] = [chunks[argument] for argument in call.inputs]
        outputs: list[Array] = [chunks[argument] for argument in call.outputs]
        return inputs, outputs

    def _wait_for(self, transfers: Sequence[cl.Event], sleep_while_waiting: bool) -> None:
        """Wait for transfers on the lane's queue. Raises pyopencl's error if any has failed."""
        if transfers and sleep_while_waiting:
            # Unlike a wait, asking for an event's status does not send the commands to the device.
            self._lane.queue.flush()
            seconds = _FIRST_SLEEP_SECONDS
            # A command's status counts down to `COMPLETE`, and is below that after an error.
            while transfers[-1].command_execution_status > cl.command_execution_status.COMPLETE:
                sleep(seconds)
                seconds = min(2 * seconds, _LONGEST_SLEEP_SECONDS)

        # Start with the last. Once it has ended, so have the others, and they need no wait.
        raise_if_failed(reversed(transfers))
