"""When each step of each chunk ran, in the trace format that Perfetto opens."""

from __future__ import annotations

import json
import os
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyopencl as cl

_DEVICE_STEPS = ("upload", "work", "download")


class ChunkClock:
    """Told of a chunk's steps. This one ignores them."""

    def staged(self) -> None: ...

    def mark(self, queue: cl.CommandQueue) -> None: ...

    def finished(self) -> None: ...

    def unstaged(self) -> None: ...


class Timeline:
    def __init__(self) -> None:
        self._start = time.perf_counter_ns()
        self._events: list[dict[str, Any]] = []

    def name_device(self, device: int, name: str) -> None:
        self._events.append(
            {"ph": "M", "name": "process_name", "pid": device, "args": {"name": name}}
        )

    def clock(self, device: int, lane: int, rows: slice) -> ChunkClock:
        return _RecordingClock(
            self, {"pid": device, "tid": lane, "args": {"rows": [rows.start, rows.stop]}}
        )

    def add(self, name: str, start: int, end: int, where: dict[str, Any]) -> None:
        times = {"ts": (start - self._start) / 1000, "dur": max(end - start, 0) / 1000}
        self._events.append({"ph": "X", "name": name, **times, **where})

    def write(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps({"traceEvents": self._events}), encoding="utf-8")


class _RecordingClock(ChunkClock):
    def __init__(self, timeline: Timeline, where: dict[str, Any]) -> None:
        self._timeline, self._where = timeline, where
        self._markers: list[cl.Event] = []
        self._since = time.perf_counter_ns()

    def _host_step(self, name: str) -> None:
        start, self._since = self._since, time.perf_counter_ns()
        self._timeline.add(name, start, self._since, self._where)

    def staged(self) -> None:
        self._host_step("stage")

    def mark(self, queue: cl.CommandQueue) -> None:
        self._markers.append(cl.enqueue_marker(queue))

    def finished(self) -> None:
        # The device has a clock of its own. Its last marker ended just now.
        now, ends = time.perf_counter_ns(), [marker.profile.end for marker in self._markers]
        times = [min(max(now - ends[-1] + end, self._since), now) for end in ends]
        for name, (start, end) in zip(_DEVICE_STEPS, pairwise(times), strict=True):
            self._timeline.add(name, start, end, self._where)
        self._since = now

    def unstaged(self) -> None:
        self._host_step("unstage")
