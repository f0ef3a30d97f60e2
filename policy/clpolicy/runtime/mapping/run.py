"""One call of `map`: a thread for each lane, until the rows are done or something stops them.

A *lane* is a thread with a queue and buffers of its own. It takes a chunk from the `Schedule`, has
its `ChunkMover` carry that through `work`, and takes the next. Each device has several lanes, so
that one chunk's transfers overlap another's kernel.
"""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...errors import warn
from ...facts.table import Facts
from ...text import printable
from ..opencl.process import refuse_if_forked
from ..opencl.watching import Watch, events_in, parts_of, raise_if_failed
from .arrays import ArrayError
from .channels import COPY_SOURCE
from .job import MapCall, job_of
from .lanes import Lane
from .mover import ChunkMover
from .results import store_results
from .schedule import ChunkSizing, Schedule
from .sizing import gains_by_copy_kernels, sizings_of
from .timeline import Timeline

if TYPE_CHECKING:
    from ..binding.binding import Binding

Progress = Callable[[int, int], object]


class _Seat(NamedTuple):
    """What one lane works with."""

    member: Binding
    sizing: ChunkSizing
    copier: cl.Program | None  # See `channel_for`.
    device_number: int  # This and the next number are the lane's place in the timeline.
    lane_number: int


def run_map(
    members: Sequence[Binding],
    work: Callable[..., object],
    inputs: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    chunk_rows: int | None,
    progress: Progress | None,
    timeline_path: str | os.PathLike[str] | None,
) -> None:
    """Do all that `Binding.map` promises, on these members of a role."""
    refuse_if_forked()
    job = job_of(inputs, outputs)
    if chunk_rows is not None and operator.index(chunk_rows) < 1:
        raise ArrayError(f"chunk_rows must be at least 1, not {chunk_rows}")
    with ExitStack() as files:
        timeline = None
        if timeline_path is not None:
            # The file is opened first, so that a bad path does not waste the job.
            timeline = Timeline()
            file = files.enter_context(Path(timeline_path).open("w", encoding="utf-8"))
            files.callback(timeline.write, file)
        if job.rows:
            _Run(members, work, job, progress, timeline).run(chunk_rows and int(chunk_rows))


class _Run:
    """The state that the threads of one call share."""

    def __init__(
        self,
        members: Sequence[Binding],
        work: Callable[..., object],
        job: MapCall,
        progress: Progress | None,
        timeline: Timeline | None,
    ) -> None:
        self._members, self._work, self._job = members, work, job
        self._progress, self._timeline = progress, timeline
        self._done = 0
        self._reporting = threading.Lock()
        self._failures: dict[Facts, cl.Error] = {}

    def run(self, chunk_rows: int | None) -> None:
        """Run all chunks. Raises what stopped the job, and warns of each device that failed."""
        # `work` may use what the caller has put on any member's queues.
        for member in self._members:
            with suppress(cl.Error):  # The member's own lanes will meet the error.
                member.queues.finish()
        self._run_all(self._seats(chunk_rows))
        if self._schedule.error is not None:
            raise self._schedule.error
        for facts, failure in self._failures.items():
            subject = f"{facts.name} ({facts.id})"
            warn(printable(f"{subject} failed, and its rows went to the other devices: {failure}"))

    def _seats(self, chunk_rows: int | None) -> list[_Seat]:
        """Make the schedule, and return a seat for each lane of each member."""
        members, job = self._members, self._job
        copiers = [_copier_for(member, job) for member in members]
        devices = [member.facts for member in members]
        by_kernels = [copier is not None for copier in copiers]
        sizings = sizings_of(devices, by_kernels, job, chunk_rows, bool(self._progress))
        self._schedule = Schedule(job.rows, sizings)
        seats: list[_Seat] = []
        for index, member in enumerate(members):
            if self._timeline:
                self._timeline.name_device(index + 1, f"{member.facts.name} ({member.facts.id})")
            for _ in range(sizings[index].lanes):
                seats.append(
                    _Seat(member, sizings[index], copiers[index], index + 1, len(seats) + 1)
                )
        return seats

    def _run_all(self, seats: list[_Seat]) -> None:
        # An executor will not do, since it refuses work once the main thread has ended.
        threads = [
            threading.Thread(target=self._lane, args=[seat], name="clpolicy-lane") for seat in seats
        ]
        try:
            for thread in threads:
                thread.start()
            self._schedule.wait_until_over()
        except BaseException as error:  # This is how Ctrl-C arrives.
            self._schedule.stop(error)
            raise
        finally:
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()

    def _lane(self, seat: _Seat) -> None:
        """Move chunks until none is left. If the device fails, give its chunk to the others."""
        member, sizing, schedule = seat.member, seat.sizing, self._schedule
        unfinished = slice(0, 0)
        try:
            with member._borrowed_lane() as lane, _using(lane, is_profiling=bool(self._timeline)):
                mover = ChunkMover(lane, member.facts, self._job, sizing.most, seat.copier)
                launch = partial(self._launch, member, lane, Watch(member._shared.arguments_lock))
                while rows := schedule.take(sizing):
                    unfinished = rows
                    timing = mover.move(rows, launch, schedule.must_spare_the_host(sizing))
                    unfinished = slice(0, 0)
                    schedule.done(sizing, rows, (timing.ended - timing.began) / 1e9)
                    if self._timeline:
                        self._timeline.add(seat.device_number, seat.lane_number, rows, timing)
                    self._report(rows.stop - rows.start)
        except cl.Error as error:
            self._failures.setdefault(member.facts, error)
            schedule.give_back(sizing, unfinished, error)
        except BaseException as error:
            schedule.stop(error)

    def _launch(
        self, member: Binding, lane: Lane, watch: Watch, inputs: list[Array], outputs: list[Array]
    ) -> list[cl.Event]:
        """Call `work`, and wait for all that it has enqueued anywhere but on the lane's queue."""
        try:
            with watch as launches:
                returned = parts_of(self._work(lane, *inputs, *outputs))
        except BaseException as error:
            if not _is_the_devices_fault(error):
                self._schedule.stop(error)
            raise
        finally:
            self._finish_queues_in_reach(member)
        events = list(dict.fromkeys([*launches, *events_in([*returned, *inputs, *outputs])]))
        raise_if_failed([event for event in events if event.command_queue != lane.queue])
        return events + store_results(returned, outputs, lane.queue)

    def _finish_queues_in_reach(self, member: Binding) -> None:
        """Finish the role's queues in this member's context, since `work` may have used any."""
        for other in self._members:
            if other is not member and other._shared is member._shared:
                with suppress(cl.Error):  # The other's own lanes will meet the error.
                    other.queues.finish()
        member.queues.finish()

    def _report(self, rows: int) -> None:
        if self._progress:
            with self._reporting:
                self._done += rows
                try:
                    self._progress(self._done, self._job.rows)
                except BaseException as error:  # It is no device's fault, whatever its class.
                    self._schedule.stop(error)


def _copier_for(member: Binding, job: MapCall) -> cl.Program | None:
    """Return the program with which the member copies its chunks, or None if it needs none."""
    if gains_by_copy_kernels(member.facts, job):
        return member._library().helper(COPY_SOURCE)
    return None


@contextmanager
def _using(lane: Lane, is_profiling: bool) -> Iterator[None]:
    """Wait for the lane's queue after the block.

    For profiling, the lane has another queue during the block, which times its commands. Nothing
    is restored after an error, since a lane that has met one is not used again.
    """
    plain = lane.queue
    if is_profiling:
        enable = cl.command_queue_properties.PROFILING_ENABLE
        lane.queue = cl.CommandQueue(lane.context, plain.device, enable)
    yield
    lane.queue.finish()
    lane.queue = plain


def _is_the_devices_fault(error: BaseException) -> bool:
    """pyopencl's `LogicError` is a wrong call, but NVIDIA also reports a dead queue with it."""
    code = getattr(error, "code", None) if isinstance(error, cl.Error) else None
    if isinstance(error, cl.LogicError):
        return code == cl.status_code.INVALID_COMMAND_QUEUE
    return isinstance(error, cl.Error) and code != cl.status_code.BUILD_PROGRAM_FAILURE
