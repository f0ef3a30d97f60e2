"""When each step of each chunk ran, in the trace format that Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple, TextIO

import pyopencl as cl


class ChunkTiming(NamedTuple):
    """When each step of one chunk ended, by the host's clock in nanoseconds, with its events."""

    began: int
    staged: int
    launched: int
    finished: int
    ended: int
    uploads: Sequence[cl.Event]
    launches: Sequence[cl.Event]
    downloads: Sequence[cl.Event]


class Timeline:
    """Collects the timings of a job's chunks, and writes them out at its end."""

    def __init__(self) -> None:
        self._start = perf_counter_ns()
        self._labels: list[dict[str, Any]] = []
        self._timings: list[tuple[dict[str, Any], ChunkTiming]] = []

    def name_device(self, device: int, name: str) -> None:
        label = {"ph": "M", "name": "process_name", "pid": device, "args": {"name": name}}
        self._labels.append(label)

    def add(self, device: int, lane: int, rows: slice, timing: ChunkTiming) -> None:
        where = {"pid": device, "tid": lane, "args": {"rows": [rows.start, rows.stop]}}
        self._timings.append((where, timing))

    def write(self, file: TextIO) -> None:
        # Only now are events asked for their times: NVIDIA's are not ready as soon as they end.
        events = list(self._labels)
        for where, timing in self._timings:
            for name, (start, end) in _steps(timing).items():
                times = {"ts": (start - self._start) / 1000, "dur": max(end - start, 0) / 1000}
                events.append({"ph": "X", "name": name, **times, **where})
        json.dump({"traceEvents": events}, file)


def _steps(timing: ChunkTiming) -> dict[str, tuple[int, int]]:
    staged, finished = timing.staged, timing.finished
    steps = {"stage": (timing.began, staged), "unstage": (finished, timing.ended)}
    groups = {"upload": timing.uploads, "work": timing.launches, "download": timing.downloads}
    try:
        # The device has a clock of its own. It is set against ours where a command was enqueued.
        for first in [*timing.uploads, *timing.downloads][:1]:
            offset = (staged if timing.uploads else timing.launched) - first.profile.queued
            for name, events in groups.items():
                if events:
                    start, end = events[0].profile.start + offset, events[-1].profile.end + offset
                    steps[name] = min(max(start, staged), finished), min(end, finished)
    except cl.Error:  # a driver without a usable clock
        pass
    # Where `work` launched no kernel, all the time between the transfers is its.
    after_upload = steps.get("upload", (staged, staged))[1]
    steps.setdefault("work", (after_upload, steps.get("download", (finished, finished))[0]))
    return steps
