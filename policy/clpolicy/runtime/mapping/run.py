"""One call of `map`: a thread for each lane, until the rows are done or something stops them."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...errors import warn
from ...facts.table import Facts
from ...text import printable
from ..opencl.patches import events_in, raise_if_failed, watching
from ..opencl.process import SharedContext, refuse_if_forked
from .arrays import ArrayError
from .job import Job, job_of
from .mover import ChunkMover, Lane
from .pool import LaneThread
from .schedule import ChunkSizing, Schedule
from .sizing import sizings_of
from .timeline import Timeline

Progress = Callable[[int, int], object]


class MapDevice(NamedTuple):
    """One of the devices that a call of `map` runs on."""

    facts: Facts
    shared: SharedContext
    finish_queues: Callable[[], None]
    borrow_lane: Callable[[], AbstractContextManager[Lane]]


def run_map(
    members: Sequence[MapDevice],
    work: Callable[..., object],
    inputs: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    chunk_rows: int | None,
    progress: Progress | None,
    timeline_path: str | os.PathLike[str] | None,
) -> None:
    refuse_if_forked()
    job = job_of(inputs, outputs)
    if chunk_rows is not None and operator.index(chunk_rows) < 1:
        raise ArrayError(f"chunk_rows must be at least 1, not {chunk_rows}")
    with ExitStack() as files:
        timeline = None
        if timeline_path is not None:  # opened first, so that a bad path does not waste the job
            timeline = Timeline()
            file = files.enter_context(Path(timeline_path).open("w", encoding="utf-8"))
            files.callback(timeline.write, file)
        if job.rows:
            _Run(members, work, job, progress, timeline).run(chunk_rows and int(chunk_rows))


class _Run:
    """The state that the threads of one call share."""

    def __init__(
        self,
        members: Sequence[MapDevice],
        work: Callable[..., object],
        job: Job,
        progress: Progress | None,
        timeline: Timeline | None,
    ) -> None:
        self._members, self._work, self._job = members, work, job
        self._progress, self._timeline = progress, timeline
        self._done = 0
        self._reporting = threading.Lock()
        self._failures: dict[Facts, cl.Error] = {}

    def run(self, chunk_rows: int | None) -> None:
        members = self._members
        for member in members:  # `work` may use what the caller has put on any of them
            with suppress(cl.Error):  # which its own lanes will meet
                member.finish_queues()
        devices = [member.facts for member in members]
        sizings = sizings_of(devices, self._job, chunk_rows, bool(self._progress))
        self._schedule = Schedule(self._job.rows, sizings)
        lanes: list[Callable[[], None]] = []
        for device, (member, sizing) in enumerate(zip(members, sizings, strict=True), start=1):
            if self._timeline:
                self._timeline.name_device(device, f"{member.facts.name} ({member.facts.id})")
            lanes += [
                partial(self._lane, member, sizing, (device, len(lanes) + number + 1))
                for number in range(sizing.lanes)
            ]
        self._run_all(lanes)
        if self._schedule.error is not None:
            raise self._schedule.error
        for facts, failure in self._failures.items():
            subject = f"{facts.name} ({facts.id})"
            warn(printable(f"{subject} failed, and its rows went to the other devices: {failure}"))

    def _run_all(self, lanes: list[Callable[[], None]]) -> None:
        # Not an executor, which refuses work once the main thread has ended.
        threads = [LaneThread(target=lane, name="clpolicy-lane") for lane in lanes]
        try:
            for thread in threads:
                thread.start()
            self._schedule.wait_until_over()
        except BaseException as error:  # Ctrl-C
            self._schedule.stop(error)
            raise
        finally:
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()

    def _lane(self, member: MapDevice, sizing: ChunkSizing, place: tuple[int, int]) -> None:
        """Move chunks until none is left. `place` is this thread's row in the timeline."""
        rows = slice(0, 0)
        try:
            member.finish_queues()
            with member.borrow_lane() as lane, _profiling(lane, bool(self._timeline)):
                mover = ChunkMover(lane, member.facts, self._job, sizing.most)
                while taken := self._schedule.take(sizing):
                    rows = taken
                    sleep_while_waiting = not sizing.is_host and self._schedule.is_host_working()
                    timing = mover.move(
                        rows, partial(self._launch, member, lane), sleep_while_waiting
                    )
                    self._schedule.done(sizing, rows, (timing.ended - timing.began) / 1e9)
                    if self._timeline:
                        self._timeline.add(*place, rows, timing)
                    count, rows = rows.stop - rows.start, slice(0, 0)
                    self._report(count)
        except cl.Error as error:
            self._failures.setdefault(member.facts, error)
            self._schedule.give_back(sizing, rows, error)
        except BaseException as error:
            self._schedule.stop(error)

    def _launch(self, member: MapDevice, lane: Lane, chunks: list[Array]) -> list[cl.Event]:
        """Call `work`, and wait for all that it has enqueued anywhere but on the lane's queue."""
        try:
            with watching(member.shared.arguments_lock) as launches:
                result = self._work(lane, *chunks)
        except BaseException as error:
            if not _is_the_devices_fault(error):
                self._schedule.stop(error)
            raise
        finally:
            for other in self._members:
                if other is not member and other.shared is member.shared:
                    with suppress(cl.Error):  # which its own lanes will meet
                        other.finish_queues()
            member.finish_queues()
        events = list(dict.fromkeys([*launches, *events_in([result, *chunks])]))
        raise_if_failed([event for event in events if event.command_queue != lane.queue])
        return events

    def _report(self, rows: int) -> None:
        if self._progress:
            with self._reporting:
                self._done += rows
                try:
                    self._progress(self._done, self._job.rows)
                except BaseException as error:  # no device's fault, whatever its class
                    self._schedule.stop(error)


@contextmanager
def _profiling(lane: Lane, is_wanted: bool) -> Iterator[None]:
    """Give the lane a queue that times its commands, if that is wanted, until the block ends."""
    plain = lane.queue
    if is_wanted:
        enable = cl.command_queue_properties.PROFILING_ENABLE
        lane.queue = cl.CommandQueue(lane.context, plain.device, enable)
    yield
    lane.queue = plain


def _is_the_devices_fault(error: BaseException) -> bool:
    """pyopencl's `LogicError` is a wrong call, but NVIDIA also reports a dead queue with it."""
    code = getattr(error, "code", None) if isinstance(error, cl.Error) else None
    if isinstance(error, cl.LogicError):
        return code == cl.status_code.INVALID_COMMAND_QUEUE
    return isinstance(error, cl.Error) and code != cl.status_code.BUILD_PROGRAM_FAILURE
