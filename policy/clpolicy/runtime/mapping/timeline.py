"""Write when each phase of each chunk ran, for the argument ``timeline`` of `Binding.map`.

A *chunk* is a run of rows of the caller's arrays, and a *lane* is a thread that handles one chunk
at a time on one device. A chunk has up to five *phases*: the host's copy into pinned memory
(``stage``), ``upload``, ``work``, ``download``, and the host's copy back (``unstage``).

`run.py` collects the chunks' timings in a `Timeline`. The file is JSON in the Trace Event Format,
which Perfetto opens. Each device appears as a process, each lane as a thread, and each phase as a
bar.

Two clocks are involved. The host's clock times the host's phases, and the driver's events time the
other phases by the device's clock. That clock starts elsewhere, and its unit, or *tick*, is not
always the nanosecond that OpenCL requires. This module converts the device's times to the host's.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import perf_counter_ns
from typing import Any, NamedTuple, TextIO

import pyopencl as cl

# A device's times are scaled only if its tick is provably more than this many nanoseconds. A clock
# that only has a coarse resolution can seem slow, but never by this factor.
_CLEARLY_SLOW_TICK = 2

# The file's times are in microseconds.
_NANOSECONDS_PER_MICROSECOND = 1000


class ChunkTiming(NamedTuple):
    """The moments of one chunk by the host's clock, in nanoseconds, and the driver's events."""

    began: int
    staged: int  # The host has prepared the inputs, and is about to enqueue the uploads.
    launched: int  # `work` has returned, and the downloads are about to be enqueued.
    finished: int  # The downloads have ended.
    ended: int  # The results are in the caller's arrays.
    uploads: Sequence[cl.Event]
    launches: Sequence[cl.Event]
    downloads: Sequence[cl.Event]


class _Entry(NamedTuple):
    """One finished chunk, with the numbers of the device and the lane that have done it."""

    device: int
    lane: int
    rows: slice
    timing: ChunkTiming


class _Span(NamedTuple):
    """A stretch of time, by one of the two clocks."""

    start: int
    end: int


class Timeline:
    """Collects the timings of a call's chunks, and writes them out at its end."""

    def __init__(self) -> None:
        self._start = perf_counter_ns()
        self._labels: list[dict[str, Any]] = []
        self._entries: list[_Entry] = []

    def name_device(self, device: int, name: str) -> None:
        """Give the device with this number the name under which its lanes are shown."""
        # In the format, `ph` is the kind of an event, and "M" stands for metadata.
        label = {"ph": "M", "name": "process_name", "pid": device, "args": {"name": name}}
        self._labels.append(label)

    def add(self, device: int, lane: int, rows: slice, timing: ChunkTiming) -> None:
        """Record a finished chunk. Any lane's thread may call this."""
        self._entries.append(_Entry(device, lane, rows, timing))

    def write(self, file: TextIO) -> None:
        """Write all chunks to ``file``. No lane may be running any more."""
        # Only now are events asked for their times: NVIDIA's are not ready as soon as they end.
        tick_by_device = self._ticks()

        trace_events = list(self._labels)
        for entry in self._entries:
            for name, span in _phases(entry.timing, tick_by_device[entry.device]).items():
                bar = {
                    "ph": "X",  # This kind of event has a start, `ts`, and a duration.
                    "name": name,
                    "ts": (span.start - self._start) / _NANOSECONDS_PER_MICROSECOND,
                    "dur": max(span.end - span.start, 0) / _NANOSECONDS_PER_MICROSECOND,
                    "pid": entry.device,
                    "tid": entry.lane,
                    "args": {"rows": [entry.rows.start, entry.rows.stop]},
                }
                trace_events.append(bar)
        json.dump({"traceEvents": trace_events}, file)

    def _ticks(self) -> dict[int, float]:
        """Return the length of each device's tick in nanoseconds, by the device's number."""
        lanes_by_device: dict[int, dict[int, list[ChunkTiming]]] = defaultdict(dict)
        for entry in self._entries:
            timings_by_lane = lanes_by_device[entry.device]
            timings_by_lane.setdefault(entry.lane, []).append(entry.timing)

        ticks = {}
        for device, timings_by_lane in lanes_by_device.items():
            ticks[device] = _tick_of(timings_by_lane.values())
        return ticks


def _tick_of(lanes: Iterable[Sequence[ChunkTiming]]) -> float:
    """Return how many nanoseconds a tick of one device lasts, given each of its lanes' chunks.

    That should be 1, but on Apple Silicon it is about 42. A chunk's transfers all happen between
    its ``staged`` and its ``finished``, so the host's clock bounds the tick from both sides. The
    result is 1 unless those bounds rule that out, which they never do for a correct driver.
    """
    lower_bound = 0.0
    upper_bound = math.inf
    for chunks in lanes:
        first = chunks[0]
        last = chunks[-1]
        # A chunk may have no transfer, and a driver may have no usable clock.
        with suppress(IndexError, cl.Error):
            first_transfers = _span_of_transfers(first)
            last_transfers = _span_of_transfers(last)

            # From the start of the first chunk to the end of the last, the host's time includes the
            # device's. So the host has counted at least as long as those ticks really took.
            outer_ticks = last_transfers.end - first_transfers.start
            if outer_ticks > 0:
                upper_bound = min(upper_bound, (last.finished - first.staged) / outer_ticks)

            # From the end of the first chunk to the start of the last, it is the other way round.
            # A lane with a single chunk has no such stretch, and gives no lower bound.
            inner_ticks = last_transfers.start - first_transfers.end
            if inner_ticks > 0:
                lower_bound = max(lower_bound, (last.staged - first.finished) / inner_ticks)

    if _CLEARLY_SLOW_TICK < lower_bound <= upper_bound < math.inf:
        # The upper bound is the nearer one, since it is off only by the delays of two calls.
        return upper_bound
    return 1


def _span_of_transfers(timing: ChunkTiming) -> _Span:
    """Return when a chunk's first transfer was enqueued and its last ended, in the device's ticks.

    Raises `IndexError` if the chunk has no transfer, and pyopencl's error if it has no times.
    """
    transfers = [*timing.uploads, *timing.downloads]
    return _Span(transfers[0].profile.queued, transfers[-1].profile.end)


def _phases(timing: ChunkTiming, tick: float) -> dict[str, _Span]:
    """Return the chunk's phases by name, in the host's time. ``tick`` is in nanoseconds."""
    phases = {
        "stage": _Span(timing.began, timing.staged),
        "unstage": _Span(timing.finished, timing.ended),
    }
    # A driver without a usable clock raises when an event is asked for its times.
    with suppress(cl.Error):
        _add_device_phases(phases, timing, tick)

    # If no event has timed `work`, as when it launched no kernel, it gets all the time between the
    # transfers.
    if "work" not in phases:
        start = timing.staged
        if "upload" in phases:
            start = phases["upload"].end
        end = timing.finished
        if "download" in phases:
            end = phases["download"].start
        phases["work"] = _Span(start, end)
    return phases


def _add_device_phases(phases: dict[str, _Span], timing: ChunkTiming, tick: float) -> None:
    """Add to ``phases`` those that the chunk's events have timed, in the host's time."""
    # The two clocks are matched at a moment that both have recorded: when the chunk's first
    # transfer was enqueued. Without a transfer there is no such moment.
    if timing.uploads:
        host_origin = timing.staged
        device_origin = timing.uploads[0].profile.queued
    elif timing.downloads:
        host_origin = timing.launched
        device_origin = timing.downloads[0].profile.queued
    else:
        return

    groups = {"upload": timing.uploads, "work": timing.launches, "download": timing.downloads}
    for name, events in groups.items():
        if not events:
            continue
        start = host_origin + round((events[0].profile.start - device_origin) * tick)
        end = host_origin + round((events[-1].profile.end - device_origin) * tick)

        # The match is not exact, so keep the phase within the time in which it must have run.
        start = min(max(start, timing.staged), timing.finished)
        end = min(end, timing.finished)
        phases[name] = _Span(start, end)
