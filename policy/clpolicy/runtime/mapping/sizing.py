"""How many lanes each device gets, and how large its chunks may be.

The figures come from sweeps on a host with an H100 and 16 cores. There, a chunk costs from 0.2 to
0.6 ms whatever its size, since only one lane can run Python at a time. So chunks are as large as
the caches and the bound on memory allow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...documents.files import MIB
from ...facts.table import Facts
from ...facts.values import leading_version
from ...facts.vendors import POCL_PLATFORM
from ..system import host
from .arrays import ArrayError
from .job import MapCall
from .schedule import FAR_SLOWER, ChunkSizing, power_of_two_below

# The size of a chunk is in bytes of all arrays together.
_DIRECT_LANES, _DIRECT_CHUNK = 5, 64 * MIB
_STAGED_CHUNK = 32 * MIB
_KERNEL_LANES = 3
_SMALLEST_WORTH_SPLITTING = 2 * MIB

# With fewer cores, the lanes' threads copy as fast as kernels do. A smaller job does not make up
# for building the kernel, which takes 5 to 40 ms from a driver's cache.
_FEWEST_CORES_FOR_KERNELS, _SMALLEST_JOB_FOR_KERNELS = 6, 256 * MIB

_PAGE = 2**12
_SMALLEST_OPENING = 2**15  # Ctrl-C waits for the first chunk, whose speed is not known.
_SHARE_OF_MEMORY = 4  # `map` takes a quarter of a device's memory, since `work` needs room too.
_PROBES_IN_A_JOB = 16384
_OPENINGS_IN_A_JOB = 64
_STEPS_OF_PROGRESS = 16

# Seconds that a far faster device has to itself. Staging needs the host's cores, so it gets more.
_HEAD_START, _STAGING_HEAD_START = 0.01, 0.25


class _Ideal(NamedTuple):
    """The lanes and the chunk that suit a device, if the job and its memory are large enough."""

    lanes: int
    chunk_bytes: int
    is_staging: bool = False


def gains_by_copy_kernels(device: Facts, job: MapCall) -> bool:
    """Return True if the device should copy this job's chunks with a kernel. See `channels.py`."""
    is_the_host = "cpu" in device.type and device.unified_memory and not device.emulated
    if not is_the_host or job.rows * job.row_bytes < _SMALLEST_JOB_FOR_KERNELS:
        return False
    cores = min(device.compute_units or 1, host.processors())
    return cores >= _FEWEST_CORES_FOR_KERNELS and all(operand.is_plain for operand in job.operands)


def sizings_of(
    devices: Sequence[Facts],
    by_kernels: Sequence[bool],
    job: MapCall,
    chunk_rows: int | None,
    reports_progress: bool,
) -> list[ChunkSizing]:
    """Size each device's chunks. `by_kernels` says for each whether it copies with a kernel."""
    cards = sum(not device.unified_memory for device in devices)
    processors = host.processors() // max(cards, 1)
    speeds = sorted(device.gflops for device in devices)
    sizings = []
    for device, copies_by_kernels in zip(devices, by_kernels, strict=True):
        ideal = _ideal(device, copies_by_kernels, job, processors)
        sizing = _fitted(ideal, device, job, chunk_rows)
        sizing.is_far_ahead = len(speeds) > 1 and device.gflops > FAR_SLOWER * speeds[-2]
        sizing.grows_alone = _aborts_on_a_growing_launch(device)
        if chunk_rows:
            sizing.first = sizing.probe = sizing.least = sizing.most
        else:
            _leave_room_to_adapt(sizing, job, reports_progress, is_alone=len(devices) == 1)
        sizings.append(sizing)

    for leader in (sizing for sizing in sizings if sizing.is_far_ahead):
        for cpu in (other for other in sizings if other.is_host and other is not leader):
            cpu.delay = _STAGING_HEAD_START if leader.is_staging else _HEAD_START
    return sizings


def _aborts_on_a_growing_launch(device: Facts) -> bool:
    """Return True for a driver that cannot run a kernel's largest launch so far beside another.

    PoCL loads a kernel again for such a launch, and counts the users of each copy. Before 6.0, the
    end of the smaller launch is counted against the new copy, and an assertion ends the process.
    PoCL 3 has that flaw too, but counts each user twice, which hides it.
    """
    version = leading_version(device.driver_version or "")
    return device.platform == POCL_PLATFORM and (4,) <= version < (6,)


def _ideal(device: Facts, copies_by_kernels: bool, job: MapCall, processors: int) -> _Ideal:
    if copies_by_kernels:
        # The chunks of all lanes together should fit in the cache, which grows with the cores.
        return _Ideal(_KERNEL_LANES, _within(processors, 8, 16) * 2 * MIB)
    if device.unified_memory:
        # The lanes' threads copy. More cores have more cache, and on small chunks they would wait
        # for Python.
        return _Ideal(_within(processors, 2, 8), _within(processors, 2, 16) * 4 * MIB)
    if all(operand.is_locked for operand in job.operands):
        return _Ideal(_DIRECT_LANES, _DIRECT_CHUNK)
    # One thread stages far more slowly than the bus carries.
    return _Ideal(_within(processors, 4, 16), _STAGED_CHUNK, is_staging=True)


def _fitted(ideal: _Ideal, device: Facts, job: MapCall, chunk_rows: int | None) -> ChunkSizing:
    """Cut the ideal down to the job and the device. Raises `ArrayError` if no chunk fits."""
    widest = max(1, *(operand.row_bytes for operand in job.operands))
    rows_in_a_buffer = (device.max_allocation or 2**62) // widest
    rows_needed = min(chunk_rows or 1, job.rows)
    if rows_in_a_buffer < rows_needed:
        raise ArrayError(f"{device.name} cannot allocate a chunk of {rows_needed * widest:,} bytes")
    rows_in_memory = (device.global_memory or 2**62) // _SHARE_OF_MEMORY // job.row_bytes

    # A small job gets two chunks for each lane, so that its transfers still overlap its kernels.
    overlapping = max(job.rows * job.row_bytes // (2 * ideal.lanes), _SMALLEST_WORTH_SPLITTING)
    ideal_rows = min(ideal.chunk_bytes, overlapping) // job.row_bytes
    fitting = power_of_two_below(min(ideal_rows, rows_in_a_buffer, rows_in_memory // ideal.lanes))
    most = min(chunk_rows or fitting, job.rows)
    chunks = -(-job.rows // most)
    lanes = max(1, min(ideal.lanes, rows_in_memory // most, chunks))
    return ChunkSizing(lanes, most, is_host="cpu" in device.type, is_staging=ideal.is_staging)


def _leave_room_to_adapt(
    sizing: ChunkSizing, job: MapCall, reports_progress: bool, is_alone: bool
) -> None:
    """Set the sizes below `most`, between which the schedule follows the devices' speeds."""
    rows, row_bytes = job.rows, job.row_bytes
    if reports_progress:  # One large chunk would show none.
        sizing.most = min(sizing.most, power_of_two_below(rows // _STEPS_OF_PROGRESS))
    sizing.least = max(sizing.most // 4, 1)
    probe = max(rows // _PROBES_IN_A_JOB, min(_PAGE // row_bytes, rows // _OPENINGS_IN_A_JOB))
    sizing.first = sizing.probe = min(power_of_two_below(probe), sizing.least)
    if is_alone or sizing.is_far_ahead:
        opening = max(rows // _OPENINGS_IN_A_JOB, _SMALLEST_OPENING // row_bytes)
        sizing.first = min(power_of_two_below(opening), sizing.most)


def _within(number: int, least: int, most: int) -> int:
    return min(max(number, least), most)
