"""Work out how many lanes each device gets in `Binding.map`, and how large its chunks may be.

`map` streams the caller's arrays through the devices, and calls the caller's function ``work`` on
each chunk. `run.py` calls this module before the first chunk. The `Schedule` then picks the size of
each chunk within these bounds, by the speeds that it measures.

* A *chunk* is a run of rows of the caller's arrays. Its size in bytes counts all arrays together.
* A *lane* is a thread with its own queue and buffers, which handles one chunk at a time.
* A *card* is a device with memory of its own.
* Host memory is *pinned* or *locked* if the driver keeps the system from paging it out.

The best figures depend on the way in which a device's chunks are copied (see `channels.py`). A card
copies pinned or locked arrays *directly*. It *stages* other arrays, which means that the lane's
thread copies them through pinned memory. A device that *shares* the host's memory works in that
pinned memory. A CPU with many cores copies *by kernels*.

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
from .call import MapCall
from .schedule import FAR_SLOWER, ChunkSizing, power_of_two_below

# The figures for each way of copying. `_ideal` scales some of them by the number of cores.
_DIRECT_LANES = 5
_DIRECT_CHUNK_BYTES = 64 * MIB
_STAGED_CHUNK_BYTES = 32 * MIB
_SHARED_CHUNK_BYTES_PER_CORE = 4 * MIB
_KERNEL_LANES = 3
_KERNEL_CHUNK_BYTES_PER_CORE = 2 * MIB

# With fewer cores, the lanes' threads copy as fast as kernels do.
_MIN_CORES_FOR_KERNELS = 6
# A smaller call does not make up for building the kernels, which takes 5 to 40 ms even from a
# driver's cache.
_MIN_BYTES_FOR_KERNELS = 256 * MIB

# A small call is cut into this many chunks for each lane, so that its transfers still overlap its
# kernels. But below a certain size, a chunk is not worth splitting for that.
_MIN_CHUNKS_PER_LANE = 2
_MIN_BYTES_TO_OVERLAP = 2 * MIB

# The lanes' buffers take at most a quarter of a device's memory, since `work` needs room too.
_MEMORY_DIVISOR = 4
# This stands in for a size that the driver does not report.
_UNLIMITED_BYTES = 2**62

# A *probe* is the tiny first chunk of a device that works beside others, and finds its speed. An
# *opening* is the larger first chunk of a device that does nearly all the work. Neither can be very
# large, since Ctrl-C waits for the first chunk, whose speed is not known.
_PROBES_PER_CALL = 16384
_MIN_PROBE_BYTES = 2**12
_OPENINGS_PER_CALL = 64
_MIN_OPENING_BYTES = 2**15

# A chunk of less than a quarter of the largest size is not worth a launch.
_WORTHWHILE_DIVISOR = 4

# A caller's `progress` is called at least about this often, since one large chunk would show none.
_MIN_PROGRESS_REPORTS = 16

# A far faster device has this long to itself before a CPU may join. A device that stages needs the
# host's cores for that, so it gets longer.
_HEAD_START_SECONDS = 0.01
_STAGING_HEAD_START_SECONDS = 0.25


class _Ideal(NamedTuple):
    """The lanes and the chunk that suit a device, if the call and its memory are large enough."""

    lanes: int
    chunk_bytes: int
    is_staging: bool = False


def gains_by_copy_kernels(device: Facts, call: MapCall) -> bool:
    """Return True if the device should copy this call's chunks by kernels."""
    is_the_host = "cpu" in device.type and device.unified_memory and not device.emulated
    if not is_the_host or call.rows * call.row_bytes < _MIN_BYTES_FOR_KERNELS:
        return False

    cores = min(device.compute_units or 1, host.processors())
    if cores < _MIN_CORES_FOR_KERNELS:
        return False
    # The kernels copy bytes as they lie, and cannot follow strides or swap a byte order.
    return all(operand.is_plain for operand in call.operands)


def sizings_of(
    devices: Sequence[Facts],
    by_kernels: Sequence[bool],
    call: MapCall,
    chunk_rows: int | None,
    reports_progress: bool,
) -> list[ChunkSizing]:
    """Return the number of lanes and the bounds on chunks for each of ``devices``.

    ``by_kernels`` says for each device whether it copies by kernels. ``chunk_rows`` is the fixed
    size that the caller has asked for, or None.

    Raises `ArrayError` if a device cannot hold a chunk.
    """
    # The lanes of all cards run on the same host, so each card counts on its share of the cores.
    cards = sum(not device.unified_memory for device in devices)
    cores = host.processors() // max(cards, 1)
    is_alone = len(devices) == 1
    speeds = sorted(device.gflops for device in devices)

    sizings = []
    for device, copies_by_kernels in zip(devices, by_kernels, strict=True):
        ideal = _ideal(device, copies_by_kernels, call, cores)
        sizing = _fitted(ideal, device, call, chunk_rows)
        if len(speeds) > 1:
            second_best_speed = speeds[-2]
            sizing.is_far_ahead = device.gflops > FAR_SLOWER * second_best_speed
        sizing.grows_alone = _aborts_on_a_growing_launch(device)

        if chunk_rows:
            # Equal bounds leave the schedule no choice.
            sizing.first_rows = sizing.min_rows = sizing.worthwhile_rows = sizing.max_rows
        else:
            _leave_room_to_adapt(sizing, call, reports_progress, is_alone)
        sizings.append(sizing)

    for sizing in sizings:
        if sizing.is_far_ahead:
            _give_a_head_start(sizing, sizings)
    return sizings


def _give_a_head_start(leader: ChunkSizing, sizings: Sequence[ChunkSizing]) -> None:
    """Make the CPUs wait before they join a ``leader`` that is estimated to be far faster."""
    seconds = _STAGING_HEAD_START_SECONDS if leader.is_staging else _HEAD_START_SECONDS
    for other in sizings:
        if other.is_cpu and other is not leader:
            other.delay_seconds = seconds


def _aborts_on_a_growing_launch(device: Facts) -> bool:
    """Return True for a driver that cannot run a kernel's largest launch so far beside another.

    PoCL loads a kernel again for such a launch, and counts the users of each copy. Before 6.0, the
    end of the smaller launch is counted against the new copy, and an assertion ends the process.
    PoCL 3 has that flaw too, but counts each user twice, which hides it.
    """
    version = leading_version(device.driver_version or "")
    return device.platform == POCL_PLATFORM and (4,) <= version < (6,)


def _ideal(device: Facts, copies_by_kernels: bool, call: MapCall, cores: int) -> _Ideal:
    """Return what suits the device's way of copying, if it can count on so many host ``cores``."""
    if copies_by_kernels:
        # The chunks of all lanes together should fit in the cache, which grows with the cores.
        chunk_bytes = _clamp(cores, low=8, high=16) * _KERNEL_CHUNK_BYTES_PER_CORE
        return _Ideal(_KERNEL_LANES, chunk_bytes)

    if device.unified_memory:
        # The lanes' threads do the copying. More cores get larger chunks, because they have more
        # cache, and because on small chunks they would wait for Python.
        lanes = _clamp(cores, low=2, high=8)
        chunk_bytes = _clamp(cores, low=2, high=16) * _SHARED_CHUNK_BYTES_PER_CORE
        return _Ideal(lanes, chunk_bytes)

    if all(operand.is_locked for operand in call.operands):
        return _Ideal(_DIRECT_LANES, _DIRECT_CHUNK_BYTES)

    # One thread stages far more slowly than the bus carries, so there is a lane for each core.
    lanes = _clamp(cores, low=4, high=16)
    return _Ideal(lanes, _STAGED_CHUNK_BYTES, is_staging=True)


def _fitted(ideal: _Ideal, device: Facts, call: MapCall, chunk_rows: int | None) -> ChunkSizing:
    """Cut ``ideal`` down to the size of the call and to the device's memory.

    Raises `ArrayError` if the device cannot allocate a buffer for one row, or for ``chunk_rows``.
    """
    # Each array has a buffer of its own, so the driver's limit on a buffer concerns the widest.
    row_sizes = [operand.row_bytes for operand in call.operands]
    widest_row = max(max(row_sizes), 1)
    rows_in_a_buffer = (device.max_allocation or _UNLIMITED_BYTES) // widest_row
    rows_needed = min(chunk_rows or 1, call.rows)
    if rows_in_a_buffer < rows_needed:
        advice = "pass a smaller `chunk_rows`"
        if rows_in_a_buffer < 1:
            advice = "that is too much even for one row, so reshape the arrays to shorter rows"
        needed_bytes = rows_needed * widest_row
        raise ArrayError(
            f"{device.name} cannot allocate a chunk of {needed_bytes:,} bytes; {advice}"
        )

    usable_bytes = (device.global_memory or _UNLIMITED_BYTES) // _MEMORY_DIVISOR
    rows_in_memory = usable_bytes // call.row_bytes

    total_bytes = call.rows * call.row_bytes
    bytes_to_overlap = total_bytes // (_MIN_CHUNKS_PER_LANE * ideal.lanes)
    chunk_bytes = min(ideal.chunk_bytes, max(bytes_to_overlap, _MIN_BYTES_TO_OVERLAP))
    ideal_rows = chunk_bytes // call.row_bytes

    rows_per_lane = rows_in_memory // ideal.lanes
    fitting_rows = power_of_two_below(min(ideal_rows, rows_in_a_buffer, rows_per_lane))
    max_rows = min(chunk_rows or fitting_rows, call.rows)

    # Have no more lanes than there is memory for, or than there are chunks.
    chunk_count = (call.rows + max_rows - 1) // max_rows
    lanes = max(1, min(ideal.lanes, rows_in_memory // max_rows, chunk_count))
    return ChunkSizing(lanes, max_rows, is_cpu="cpu" in device.type, is_staging=ideal.is_staging)


def _leave_room_to_adapt(
    sizing: ChunkSizing, call: MapCall, reports_progress: bool, is_alone: bool
) -> None:
    """Set the sizes below ``max_rows``, between which the schedule follows the devices' speeds."""
    if reports_progress:
        rows_per_report = power_of_two_below(call.rows // _MIN_PROGRESS_REPORTS)
        sizing.max_rows = min(sizing.max_rows, rows_per_report)
    sizing.worthwhile_rows = max(sizing.max_rows // _WORTHWHILE_DIVISOR, 1)

    # A probe is a tiny part of the call. In a small call it is raised to a least size in bytes, but
    # never above the part of the call that an opening takes.
    opening_part = call.rows // _OPENINGS_PER_CALL
    least_probe_rows = min(_MIN_PROBE_BYTES // call.row_bytes, opening_part)
    probe_rows = max(call.rows // _PROBES_PER_CALL, least_probe_rows)
    sizing.min_rows = min(power_of_two_below(probe_rows), sizing.worthwhile_rows)

    if is_alone or sizing.is_far_ahead:
        opening_rows = max(opening_part, _MIN_OPENING_BYTES // call.row_bytes)
        sizing.first_rows = min(power_of_two_below(opening_rows), sizing.max_rows)
    else:
        sizing.first_rows = sizing.min_rows


def _clamp(number: int, low: int, high: int) -> int:
    return min(max(number, low), high)
