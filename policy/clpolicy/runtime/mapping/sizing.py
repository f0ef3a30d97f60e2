"""How many lanes each device gets, and how large its chunks may be.

The figures come from `benchmarks/mapping.py` on an H100. A chunk costs Python about half a
millisecond whatever its size, which is why none of them is smaller.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...documents.files import MIB
from ...facts.table import Facts
from ..system import host
from .arrays import ArrayError
from .job import Job
from .schedule import FAR_SLOWER, ChunkSizing, power_of_two_below

_PAGE = 2**12
_OVERLAPPING_LANES = 4  # an upload, a kernel and a download at once, and one being launched
_SHARED_LANES = range(2, 9)
_STAGING_LANES = range(4, 17)  # one thread copies far slower than the bus carries

# Bytes of all arrays together.
# It should stay in the cache from its copy in to its copy out. More cores have more cache, and
# need larger chunks, since they would otherwise wait for Python.
_SHARED_CHUNK_A_PROCESSOR, _MOST_PROCESSORS = 4 * MIB, 16
_COPIED_CHUNK = 32 * MIB
_SMALLEST_WORTH_SPLITTING = 2 * MIB

_SMALLEST_OPENING = 2**15  # Ctrl-C waits for the first chunk, whose speed is not known
_SHARE_OF_MEMORY = 4  # `work` needs room too
_PROBES_IN_A_JOB = 16384
_OPENINGS_IN_A_JOB = 64
_STEPS_OF_PROGRESS = 16

# Seconds that a far faster device has to itself. Staging needs the host's cores, so it gets more.
_HEAD_START, _STAGING_HEAD_START = 0.01, 0.25


def sizings_of(
    devices: Sequence[Facts],
    job: Job,
    chunk_rows: int | None,
    reports_progress: bool,
) -> list[ChunkSizing]:
    """Size each device's chunks. Where progress is reported, one large chunk would show none."""
    staging = max(1, sum(not device.unified_memory for device in devices))
    sizings = [_sizing(d, job, chunk_rows, host.processors() // staging) for d in devices]
    rows, row_bytes = job.rows, job.row_bytes
    speeds = sorted(device.gflops for device in devices)
    for device, sizing in zip(devices, sizings, strict=True):
        sizing.is_far_ahead = len(speeds) > 1 and device.gflops > FAR_SLOWER * speeds[-2]
        if chunk_rows:
            sizing.first = sizing.probe = sizing.least = sizing.most
        else:
            _leave_room_to_adapt(
                sizing, rows, row_bytes, reports_progress, is_alone=len(devices) == 1
            )
        if sizing.is_far_ahead:
            for cpu in (other for other in sizings if other.is_host and other is not sizing):
                cpu.delay = _STAGING_HEAD_START if sizing.is_staging else _HEAD_START
    return sizings


def _leave_room_to_adapt(
    sizing: ChunkSizing, rows: int, row_bytes: int, reports_progress: bool, is_alone: bool
) -> None:
    if reports_progress:
        sizing.most = min(sizing.most, power_of_two_below(rows // _STEPS_OF_PROGRESS))
    sizing.least = max(sizing.most // 4, 1)
    probe = max(rows // _PROBES_IN_A_JOB, min(_PAGE // row_bytes, rows // _OPENINGS_IN_A_JOB))
    sizing.first = sizing.probe = min(power_of_two_below(probe), sizing.least)
    if is_alone or sizing.is_far_ahead:
        opening = max(rows // _OPENINGS_IN_A_JOB, _SMALLEST_OPENING // row_bytes)
        sizing.first = min(power_of_two_below(opening), sizing.most)


def _sizing(device: Facts, job: Job, chunk_rows: int | None, processors: int) -> ChunkSizing:
    is_staging = not device.unified_memory and not all(o.is_direct for o in job.operands)
    if device.unified_memory:
        lanes = min(max(processors, _SHARED_LANES[0]), _SHARED_LANES[-1])
        chunk = min(max(processors, 2), _MOST_PROCESSORS) * _SHARED_CHUNK_A_PROCESSOR
    elif is_staging:
        lanes, chunk = min(max(processors, _STAGING_LANES[0]), _STAGING_LANES[-1]), _COPIED_CHUNK
    else:
        lanes, chunk = _OVERLAPPING_LANES, _COPIED_CHUNK

    rows, row_bytes = job.rows, job.row_bytes
    widest = max(1, *(operand.row_bytes for operand in job.operands))
    fitting = (device.max_allocation or 2**62) // widest
    if fitting < (needed := min(chunk_rows or 1, rows)):
        raise ArrayError(f"{device.name} cannot allocate a chunk of {needed * widest:,} bytes")
    room = (device.global_memory or 2**62) // _SHARE_OF_MEMORY // row_bytes
    if lanes > 1:  # a small job still overlaps
        chunk = min(chunk, max(rows * row_bytes // (2 * lanes), _SMALLEST_WORTH_SPLITTING))
    natural = power_of_two_below(min(chunk // row_bytes, fitting, room // lanes))
    most = min(chunk_rows or natural, rows)
    lanes = max(1, min(lanes, room // most, -(-rows // most)))
    return ChunkSizing(lanes, most, is_host="cpu" in device.type, is_staging=is_staging)
