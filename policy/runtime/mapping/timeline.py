"""When each step of each chunk ran, in the trace format that Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple, TextIO

import pyopencl as cl


class Passage(NamedTuple):
    """One chunk's way through a lane. Times are the host's, in nanoseconds."""

    began: int
    staged: int
    launched: int
    finished: int
    ended: int
    uploads: Sequence[cl.Event]
    launch: cl.Event | None  # if `work` returned one
    downloads: Sequence[cl.Event]


class Timeline:
    def __init__(self) -> None:
        self._start = perf_counter_ns()
        self._labels: list[dict[str, Any]] = []
        self._passages: list[tuple[dict[str, Any], Passage]] = []

    def name_device(self, device: int, name: str) -> None:
        label = {"ph": "M", "name": "process_name", "pid": device, "args": {"name": name}}
        self._labels.append(label)

    def add(self, device: int, lane: int, rows: slice, passage: Passage) -> None:
        where = {"pid": device, "tid": lane, "args": {"rows": [rows.start, rows.stop]}}
        self._passages.append((where, passage))

    def write(self, file: TextIO) -> None:
        # Only now are events asked for their times: NVIDIA's are not ready as soon as they end.
        events = list(self._labels)
        for where, passage in self._passages:
            for name, (start, end) in _steps(passage).items():
                times = {"ts": (start - self._start) / 1000, "dur": max(end - start, 0) / 1000}
                events.append({"ph": "X", "name": name, **times, **where})
        json.dump({"traceEvents": events}, file)


def _steps(passage: Passage) -> dict[str, tuple[int, int]]:
    staged, finished = passage.staged, passage.finished
    steps = {"stage": (passage.began, staged), "unstage": (finished, passage.ended)}
    launches = [] if passage.launch is None else [passage.launch]
    groups = {"upload": passage.uploads, "work": launches, "download": passage.downloads}
    try:
        # The device has a clock of its own. It is set against ours where a command was enqueued.
        for first in [*passage.uploads, *passage.downloads][:1]:
            offset = (staged if passage.uploads else passage.launched) - first.profile.queued
            for name, events in groups.items():
                if events:
                    start, end = events[0].profile.start + offset, events[-1].profile.end + offset
                    steps[name] = min(max(start, staged), finished), min(end, finished)
    except cl.Error:  # a driver without a usable clock
        pass
    # Without an event from `work`, all the time between the transfers is its.
    after_upload = steps.get("upload", (staged, staged))[1]
    steps.setdefault("work", (after_upload, steps.get("download", (finished, finished))[0]))
    return steps
