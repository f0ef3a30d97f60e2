"""How many lanes a device gets, and how large its chunks may be."""

from __future__ import annotations

import os
from collections.abc import Sequence

from policy.facts.table import Facts
from policy.runtime.arrays import ArrayError
from policy.runtime.mapping.job import Operand
from policy.runtime.mapping.schedule import Appetite, power_of_two_below

_MIB = 2**20
_OVERLAPPING_LANES = 4  # an upload, a kernel and a download at once, and one being launched
_MOST_STAGING_LANES = 12  # one thread copies far slower than the bus carries
_SHARED_CHUNK = 128 * _MIB  # nothing is copied, so this only keeps progress and Ctrl-C lively
_PINNED_CHUNK = 16 * _MIB
_STAGED_CHUNK = 8 * _MIB
_SMALLEST_WORTH_SPLITTING = _MIB
_SHARE_OF_MEMORY = 4  # `work` needs room too
_PROBES_IN_A_JOB = 1024


def appetite_of(device: Facts, operands: Sequence[Operand], chunk_rows: int | None) -> Appetite:
    rows = len(operands[0].array)
    widest = max(1, *(operand.row_bytes for operand in operands))
    all_plain = all(operand.is_plain for operand in operands)
    if device.unified_memory:
        lanes, chunk = (1, _SHARED_CHUNK) if all_plain else (2, _STAGED_CHUNK)
    elif all_plain and all(operand.is_pinned for operand in operands):
        lanes, chunk = _OVERLAPPING_LANES, _PINNED_CHUNK
    else:
        lanes = min(max(_processors() * 3 // 4, _OVERLAPPING_LANES), _MOST_STAGING_LANES)
        chunk = _STAGED_CHUNK

    fitting = (device.max_allocation or chunk * widest) // widest
    if fitting < min(chunk_rows or 1, rows):
        raise ArrayError(
            f"{device.name} cannot allocate a chunk of {(chunk_rows or 1) * widest:,} bytes"
        )
    all_rows = max(1, sum(operand.row_bytes for operand in operands))
    room = (device.global_memory or 2**62) // _SHARE_OF_MEMORY // all_rows
    if chunk_rows:
        least = most = min(chunk_rows, rows)
    else:
        if lanes > 1:  # a small job still overlaps
            chunk = min(chunk, max(rows * widest // (2 * lanes), _SMALLEST_WORTH_SPLITTING))
        most = min(power_of_two_below(min(chunk // widest, fitting, room // lanes)), rows)
        least = min(power_of_two_below(rows // _PROBES_IN_A_JOB), most)
    lanes = max(1, min(lanes, room // most, -(-rows // most)))
    return Appetite(lanes, least, most, is_host="cpu" in device.type)


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
