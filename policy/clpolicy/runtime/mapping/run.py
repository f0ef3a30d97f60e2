"""Run one call of `Binding.map`: a thread for each lane, until the rows are done or one fails.

* A *member* is a role on one of its devices. Each member has a `Binding` of its own.
* A *chunk* is a run of rows of the caller's arrays.
* A *lane* is a thread with a queue and buffers of its own. It takes a chunk from the `Schedule`,
  has its `ChunkMover` carry that chunk through the caller's ``work``, and takes the next. Each
  member has several lanes, so that one chunk's transfers overlap another chunk's kernel.
* The *timeline* records when each lane moved each chunk, for a file that the caller may ask for.

The calling thread only starts the lanes and waits. An error in a lane is of one of two kinds. If
the device is to blame, its chunks go back to the schedule for the other devices. Any other error
would happen on every device, so it *stops* the schedule, and the calling thread raises it.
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
from .call import MapCall, map_call_of
from .channels import COPY_SOURCE
from .lanes import Lane
from .mover import ChunkMover
from .results import store_results
from .schedule import ChunkSizing, Schedule
from .sizing import gains_by_copy_kernels, sizings_of
from .timeline import Timeline

if TYPE_CHECKING:
    from ..binding.binding import Binding

Progress = Callable[[int, int], object]
"""Is called with the number of rows that are done, and the number of all rows."""

_NO_ROWS = slice(0, 0)
_NANOSECONDS_PER_SECOND = 1e9


class _LaneSetup(NamedTuple):
    """What the thread of one lane is started with."""

    member: Binding
    # The schedule's record of the member's device. All lanes of the member share it.
    sizing: ChunkSizing
    # The kernels with which the device copies its chunks, or None if it copies in another way.
    copy_program: cl.Program | None
    # These two are the lane's place in the timeline. Both count from 1, over the whole call.
    device_number: int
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
    call = map_call_of(inputs, outputs)
    if chunk_rows is not None:
        # `operator.index` takes any integer, such as one of NumPy's, and refuses a float.
        if operator.index(chunk_rows) < 1:
            raise ArrayError(f"chunk_rows must be at least 1, not {chunk_rows}")
        chunk_rows = int(chunk_rows)

    with ExitStack() as cleanup:
        timeline = None
        if timeline_path is not None:
            # The file is opened first, so that a bad path does not waste the whole computation. It
            # is written when the block ends, even after an error.
            timeline = Timeline()
            file = cleanup.enter_context(Path(timeline_path).open("w", encoding="utf-8"))
            cleanup.callback(timeline.write, file)

        if call.rows:
            _Run(members, work, call, progress, timeline).run(chunk_rows)


class _Run:
    """The state that the threads of one call share."""

    # `run` makes this before it starts any thread.
    _schedule: Schedule

    def __init__(
        self,
        members: Sequence[Binding],
        work: Callable[..., object],
        call: MapCall,
        progress: Progress | None,
        timeline: Timeline | None,
    ) -> None:
        self._members = members
        self._work = work
        self._call = call
        self._progress = progress
        self._timeline = timeline

        # The lock guards the count, and lets only one thread at a time call `progress`.
        self._reporting = threading.Lock()
        self._rows_reported = 0
        # The first error of each device that has failed.
        self._failures: dict[Facts, cl.Error] = {}

    def run(self, chunk_rows: int | None) -> None:
        """Run all chunks. Raises what stopped the schedule, or else warns of each failed device."""
        # `work` may use data that the caller's pending commands on any member are still producing.
        for member in self._members:
            with suppress(cl.Error):  # The member's own lanes will meet the error, and handle it.
                member.queues.finish()

        copy_programs = [_copy_program_for(member, self._call) for member in self._members]
        devices = [member.facts for member in self._members]
        by_kernels = [program is not None for program in copy_programs]
        sizings = sizings_of(devices, by_kernels, self._call, chunk_rows, bool(self._progress))
        self._schedule = Schedule(self._call.rows, sizings)
        self._run_lanes(self._lane_setups(sizings, copy_programs))

        if self._schedule.error is not None:
            raise self._schedule.error
        for facts, failure in self._failures.items():
            subject = f"{facts.name} ({facts.id})"
            warn(printable(f"{subject} failed, and its rows went to the other devices: {failure}"))

    def _lane_setups(
        self, sizings: Sequence[ChunkSizing], copy_programs: Sequence[cl.Program | None]
    ) -> list[_LaneSetup]:
        """Return a setup for each lane of each member, and name the devices in the timeline."""
        setups: list[_LaneSetup] = []
        for index, member in enumerate(self._members):
            device_number = index + 1
            if self._timeline:
                label = f"{member.facts.name} ({member.facts.id})"
                self._timeline.name_device(device_number, label)

            sizing = sizings[index]
            for _ in range(sizing.lanes):
                lane_number = len(setups) + 1
                setup = _LaneSetup(member, sizing, copy_programs[index], device_number, lane_number)
                setups.append(setup)
        return setups

    def _run_lanes(self, setups: list[_LaneSetup]) -> None:
        """Start a thread for each lane, and wait until all of those threads have ended."""
        # An executor will not do, since it refuses work once the main thread has ended.
        threads = []
        for setup in setups:
            thread = threading.Thread(target=self._run_lane, args=[setup], name="clpolicy-lane")
            threads.append(thread)

        try:
            for thread in threads:
                thread.start()
            self._schedule.wait_until_over()
        except BaseException as error:  # This is how Ctrl-C arrives.
            self._schedule.stop(error)
            raise
        finally:
            # Lanes finish the chunks in hand, and may write to the caller's arrays until then. A
            # thread that was never started is not alive, and cannot be joined.
            for thread in threads:
                if thread.is_alive():
                    thread.join()

    def _run_lane(self, setup: _LaneSetup) -> None:
        """Move chunks until none is left. This is the body of a lane's thread, and never raises."""
        member = setup.member
        sizing = setup.sizing
        schedule = self._schedule
        is_profiling = bool(self._timeline)

        # The rows that another device must do if this device fails now.
        unfinished = _NO_ROWS
        try:
            with member._borrowed_lane() as lane, _queue_in_use(lane, is_profiling):
                mover = ChunkMover(
                    lane, member.facts, self._call, sizing.max_rows, setup.copy_program
                )
                watch = Watch(member._shared.arguments_lock)
                launch = partial(self._launch, member, lane, watch)

                while rows := schedule.take(sizing):
                    unfinished = rows
                    # Drivers spin while they wait, which would take cores from a CPU's own lanes.
                    must_sleep = schedule.must_spare_the_cpu(sizing)
                    timing = mover.move(rows, launch, must_sleep)
                    unfinished = _NO_ROWS

                    seconds = (timing.ended - timing.began) / _NANOSECONDS_PER_SECOND
                    schedule.done(sizing, rows, seconds)
                    if self._timeline:
                        self._timeline.add(setup.device_number, setup.lane_number, rows, timing)
                    self._report_progress(rows.stop - rows.start)
        except cl.Error as error:
            # If this error is a mistake in `work`, `_launch` has stopped the schedule already.
            self._failures.setdefault(member.facts, error)
            schedule.give_back(sizing, unfinished, error)
        except BaseException as error:
            schedule.stop(error)

    def _launch(
        self, member: Binding, lane: Lane, watch: Watch, inputs: list[Array], outputs: list[Array]
    ) -> list[cl.Event]:
        """Call ``work`` on one chunk, store the arrays that it returns, and return all events.

        The downloads that follow wait only for the lane's own queue. So this method waits for all
        that ``work`` has enqueued anywhere else. ``watch`` collects the event of every launch.
        """
        try:
            with watch as launches:
                returned = parts_of(self._work(lane, *inputs, *outputs))
        except BaseException as error:
            if not _is_the_devices_fault(error):
                self._schedule.stop(error)
            raise
        finally:
            self._finish_queues_in_reach(member)

        # An event can be among the launches, be returned, and belong to an array. Keep it once.
        other_events = events_in([*returned, *inputs, *outputs])
        events = list(dict.fromkeys([*launches, *other_events]))
        on_other_queues = [event for event in events if event.command_queue != lane.queue]
        raise_if_failed(on_other_queues)
        return events + store_results(returned, outputs, lane.queue)

    def _finish_queues_in_reach(self, member: Binding) -> None:
        """Finish the role's queues in this member's context, since ``work`` may have used any."""
        for other in self._members:
            has_the_same_context = other._shared is member._shared
            if other is not member and has_the_same_context:
                # An error here is the other device's. Its own lanes will meet it, and handle it.
                with suppress(cl.Error):
                    other.queues.finish()
        member.queues.finish()

    def _report_progress(self, rows: int) -> None:
        """Tell the caller's ``progress``, if there is one, that so many more rows are done."""
        if not self._progress:
            return

        with self._reporting:
            self._rows_reported += rows
            try:
                self._progress(self._rows_reported, self._call.rows)
            except BaseException as error:
                # Even one of pyopencl's errors is the caller's here, and must not fail the device.
                self._schedule.stop(error)


def _copy_program_for(member: Binding, call: MapCall) -> cl.Program | None:
    """Return the program with which the member is to copy its chunks.

    Returns None if another way of copying is as fast, or if the device cannot build the program.
    """
    if gains_by_copy_kernels(member.facts, call):
        return member._library().build_helper(COPY_SOURCE)
    return None


@contextmanager
def _queue_in_use(lane: Lane, is_profiling: bool) -> Iterator[None]:
    """Wait for the lane's queue when the block ends.

    With ``is_profiling``, the lane has another queue during the block, which times its commands.
    Nothing is restored after an error, since a lane that has met one is not used again.
    """
    plain_queue = lane.queue
    if is_profiling:
        properties = cl.command_queue_properties.PROFILING_ENABLE
        lane.queue = cl.CommandQueue(lane.context, plain_queue.device, properties)

    yield

    lane.queue.finish()
    lane.queue = plain_queue


def _is_the_devices_fault(error: BaseException) -> bool:
    """Return True if an error from ``work`` means that the device has failed, and not the code."""
    if not isinstance(error, cl.Error):
        return False

    # An error that was raised from Python, with only a text, has no code.
    code = getattr(error, "code", None)
    if isinstance(error, cl.LogicError):
        # This class means a wrong call. But NVIDIA's driver also reports a dead queue with it.
        return code == cl.status_code.INVALID_COMMAND_QUEUE
    return code != cl.status_code.BUILD_PROGRAM_FAILURE
