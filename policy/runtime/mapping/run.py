"""One call of `map`: a thread for each lane, until the rows are done or something stops them."""

from __future__ import annotations

import operator
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...errors import warn
from ...text import printable
from ..arrays import ArrayError
from ..binding import Binding
from ..drivers.startup import refuse_if_forked
from .job import Operand, operands_of
from .lanes import Carrier, Lane, borrowed_lane
from .schedule import Appetite, Schedule
from .sizing import appetites_of
from .timeline import Timeline

Progress = Callable[[int, int], object]


def run_map(
    members: Sequence[Binding],
    work: Callable[..., object],
    inputs: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    chunk_rows: int | None,
    progress: Progress | None,
    timeline_path: str | os.PathLike[str] | None,
) -> None:
    refuse_if_forked()
    operands = operands_of(inputs, outputs)
    if chunk_rows is not None and operator.index(chunk_rows) < 1:
        raise ArrayError(f"chunk_rows must be at least 1, not {chunk_rows}")
    with ExitStack() as files:
        timeline = None
        if timeline_path is not None:  # opened first, so that a bad path does not waste the job
            timeline = Timeline()
            file = files.enter_context(Path(timeline_path).open("w", encoding="utf-8"))
            files.callback(timeline.write, file)
        if len(operands[0].array):
            _Run(work, operands, progress, timeline).on(members, chunk_rows and int(chunk_rows))


class _Run:
    def __init__(
        self,
        work: Callable[..., object],
        operands: Sequence[Operand],
        progress: Progress | None,
        timeline: Timeline | None,
    ) -> None:
        self._work, self._operands = work, operands
        self._progress, self._timeline = progress, timeline
        self._rows, self._done = len(operands[0].array), 0
        self._reporting = threading.Lock()
        self._failures: dict[Binding, cl.Error] = {}

    def on(self, members: Sequence[Binding], chunk_rows: int | None) -> None:
        devices = [member.facts for member in members]
        appetites = appetites_of(devices, self._operands, chunk_rows, bool(self._progress))
        self._schedule = Schedule(self._rows, appetites)
        lanes: list[Callable[[], None]] = []
        for device, (member, appetite) in enumerate(zip(members, appetites, strict=True), start=1):
            if self._timeline:
                self._timeline.name_device(device, f"{member.facts.name} ({member.facts.id})")
            lanes += [
                partial(self._lane, member, appetite, (device, len(lanes) + number + 1))
                for number in range(appetite.lanes)
            ]
        self._run_all(lanes)
        if self._schedule.error is not None:
            raise self._schedule.error
        for member, failure in self._failures.items():
            subject = f"{member.facts.name} ({member.facts.id})"
            warn(printable(f"{subject} failed, and its rows went to the other devices: {failure}"))

    def _run_all(self, lanes: list[Callable[[], None]]) -> None:
        # Not an executor, which refuses work once the main thread has ended.
        threads = [threading.Thread(target=lane, name="clpolicy-lane") for lane in lanes]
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

    def _lane(self, member: Binding, appetite: Appetite, place: tuple[int, int]) -> None:
        rows = slice(0, 0)
        try:
            member.queues.finish()  # `work` may use what the caller has put on the device
            with borrowed_lane(member, profiling=self._timeline is not None) as lane:
                carrier = Carrier(lane, self._operands, appetite.most)
                while taken := self._schedule.take(appetite):
                    rows = taken
                    doze = not appetite.is_host and self._schedule.is_host_working()
                    passage = carrier.carry(rows, partial(self._launch, lane), doze)
                    self._schedule.done(appetite, rows, (passage.ended - passage.began) / 1e9)
                    if self._timeline:
                        self._timeline.add(*place, rows, passage)
                    count, rows = rows.stop - rows.start, slice(0, 0)
                    self._report(count)
        except cl.Error as error:
            self._failures.setdefault(member, error)
            self._schedule.give_back(appetite, rows, error)
        except BaseException as error:
            self._schedule.stop(error)

    def _launch(self, lane: Lane, chunks: list[Array]) -> object:
        try:
            return self._work(lane, *chunks)
        except BaseException as error:
            if not _is_the_devices_fault(error):
                self._schedule.stop(error)
            raise

    def _report(self, rows: int) -> None:
        if self._progress:
            with self._reporting:
                self._done += rows
                try:
                    self._progress(self._done, self._rows)
                except BaseException as error:  # no device's fault, whatever its class
                    self._schedule.stop(error)


def _is_the_devices_fault(error: BaseException) -> bool:
    """pyopencl's `LogicError` is a wrong call, but NVIDIA also reports a dead queue with it."""
    code = getattr(error, "code", None) if isinstance(error, cl.Error) else None
    if isinstance(error, cl.LogicError):
        return code == cl.status_code.INVALID_COMMAND_QUEUE
    return isinstance(error, cl.Error) and code != cl.status_code.BUILD_PROGRAM_FAILURE
