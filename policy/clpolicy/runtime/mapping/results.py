"""Storing the arrays that `work` returns.

`work` may write to its output chunks, or return one array for each of them. A returned array is
copied into its chunk, and then travels back like anything that `work` had written there. An array
that cannot be stored is an error, since dropping it would leave the caller with zeros.
"""

from __future__ import annotations

from collections.abc import Coroutine, Generator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from ...text import counted
from .arrays import (
    ArrayError,
    copied_to_the_host,
    enqueue_copy_of,
    finished_queue_of,
    is_in_a_buffer,
)
from .chunks import blank_output

_Result = Array | NDArray[Any]

# These may hold results, or may stand for a `work` whose body has not run at all.
_UNUSABLE = (Mapping, Generator, Coroutine, cl.MemoryObjectHolder)


def store_results(
    returned: Sequence[object], outputs: Sequence[Array], queue: cl.CommandQueue
) -> list[cl.Event]:
    """Enqueue the copies of what `work` has returned into the output chunks, on the lane's queue.

    Returns their events, and none if `work` returned no array. Raises `ArrayError` unless the
    arrays match the outputs in number and shape.
    """
    results = _arrays_in(returned, outputs)
    if not results:
        return []
    _check(results, outputs)
    # All results are read before any chunk is written, since one may be a view of another output.
    copies = []
    for result, output in zip(results, outputs, strict=True):
        if result is not output and output.size:
            copies.append((_ready_to_copy(result, output, outputs), output))
    events = []
    for source, output in copies:
        if isinstance(source, Array):
            events.append(enqueue_copy_of(queue, source, output))
        else:
            events.append(cl.enqueue_copy(queue, output.data, source, is_blocking=False))  # type: ignore[arg-type]
    return events


def _arrays_in(returned: Sequence[object], outputs: Sequence[Array]) -> list[_Result]:
    arrays: list[_Result] = []
    for part in returned:
        if isinstance(part, cl.Event) or part is None:
            continue
        if isinstance(part, Array | np.ndarray) and not isinstance(part, np.ma.MaskedArray):
            arrays.append(part)
        elif _may_be_meant_as_a_result(part, outputs):
            raise ArrayError(
                f"`map` cannot store the {type(part).__name__} that `work` returned. Return a "
                "pyopencl or NumPy array for each output, or write to the outputs"
            )
    return arrays


def _may_be_meant_as_a_result(value: object, outputs: Sequence[Array]) -> bool:
    """Return True if ignoring this returned value could lose a result.

    That holds for anything that can carry data, such as a mapping or another library's array. A
    number or the like is taken to be returned by accident, unless `work` has written no output.
    """
    if isinstance(value, _UNUSABLE) or (hasattr(value, "__array__") and not np.isscalar(value)):
        return True
    return bool(outputs) and all(map(blank_output, outputs))


def _check(results: Sequence[_Result], outputs: Sequence[Array]) -> None:
    if len(results) != len(outputs):
        raise ArrayError(
            f"`work` returned {counted(len(results), 'array')}, and `map` was given "
            f"{counted(len(outputs), 'output')}. Return one array for each output, or none"
        )
    for position, (result, output) in enumerate(zip(results, outputs, strict=True)):
        if result.shape != output.shape:
            raise ArrayError(
                f"`work` returned an array of shape {result.shape} for outputs[{position}], "
                f"whose chunk has the shape {output.shape}"
            )


def _ready_to_copy(result: _Result, output: Array, outputs: Sequence[Array]) -> _Result:
    """Return the result with the output's type and layout, on the device if it has them there."""
    if isinstance(result, Array):
        if _can_stay_on_the_device(result, output, outputs):
            if result.queue != output.queue:
                finished_queue_of(result)
            return result
        result = copied_to_the_host(result)
    try:
        return np.ascontiguousarray(result, output.dtype)
    except (TypeError, ValueError) as error:
        message = f"`work` returned an array of {result.dtype} for an output of {output.dtype}"
        raise ArrayError(f"{message}: {error}") from error


def _can_stay_on_the_device(result: Array, output: Array, outputs: Sequence[Array]) -> bool:
    has_the_same_bytes = result.dtype == output.dtype and result.flags.c_contiguous
    is_within_reach = result.context == output.context and is_in_a_buffer(result)
    is_about_to_change = any(result.base_data is other.base_data for other in outputs)
    return has_the_same_bytes and is_within_reach and not is_about_to_change
