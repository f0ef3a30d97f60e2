"""Store the arrays that the caller's ``work`` returns in `Binding.map`.

``work`` gets one *chunk*, or run of rows, of each output. It may write to those chunks, or return
one array for each of them. Such a returned array is called a *result*. After each call of ``work``,
`run.py` has `store_results` copy the results into the chunks. From there they travel back like
anything that ``work`` had written.

A result that cannot be stored is an error, since dropping it would leave the caller with zeros.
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
    is_in_a_buffer,
    wait_for_values,
)
from .chunks import blank_output

_Result = Array | NDArray[Any]

# A mapping or a buffer may hold results. A generator or a coroutine means that the body of `work`
# has not run at all. So returning any of these is an error.
_UNUSABLE_TYPES = (Mapping, Generator, Coroutine, cl.MemoryObjectHolder)


def store_results(
    returned: Sequence[object], outputs: Sequence[Array], queue: cl.CommandQueue
) -> list[cl.Event]:
    """Enqueue on ``queue`` the copies of the results into the chunks ``outputs``.

    ``returned`` is what ``work`` has returned, with its lists and tuples taken apart. Returns the
    copies' events, of which there are none if ``work`` returned no array. Raises `ArrayError` if
    the results do not match the outputs in number and shape, or cannot be converted.
    """
    results = _results_among(returned, outputs)
    if not results:
        return []
    _require_one_for_each_output(results, outputs)

    # A result may lie in the buffer of another output, as when `work` swaps two outputs. So all
    # such results are read in this loop, before the next loop writes to any chunk.
    copies = []
    for result, output in zip(results, outputs, strict=True):
        if result is not output and output.size:
            source = _ready_to_copy(result, output, outputs)
            copies.append((source, output))

    events = []
    for source, output in copies:
        if isinstance(source, Array):
            events.append(enqueue_copy_of(queue, source, output))
        else:
            events.append(cl.enqueue_copy(queue, output.data, source, is_blocking=False))  # type: ignore[arg-type]
    return events


def _results_among(returned: Sequence[object], outputs: Sequence[Array]) -> list[_Result]:
    """Return the arrays in ``returned``. Raises `ArrayError` if anything else may be a result."""
    results: list[_Result] = []
    for part in returned:
        # It is usual for `work` to return nothing, or the event of its launch.
        if isinstance(part, cl.Event) or part is None:
            continue

        if isinstance(part, Array | np.ndarray) and not isinstance(part, np.ma.MaskedArray):
            results.append(part)
        elif _may_be_meant_as_a_result(part, outputs):
            raise ArrayError(
                f"`map` cannot store the {type(part).__name__} that `work` returned. Return a "
                "pyopencl or NumPy array for each output, or write to the outputs"
            )
    return results


def _may_be_meant_as_a_result(value: object, outputs: Sequence[Array]) -> bool:
    """Return True if ignoring this returned value could lose a result."""
    if isinstance(value, _UNUSABLE_TYPES):
        return True
    # This is how the array of another library shows. NumPy's scalars have the method too.
    if hasattr(value, "__array__") and not np.isscalar(value):
        return True
    # A number or the like is taken to be returned by accident, unless `work` has written no output.
    return bool(outputs) and all(map(blank_output, outputs))


def _require_one_for_each_output(results: Sequence[_Result], outputs: Sequence[Array]) -> None:
    """Raise `ArrayError` unless each output has one result, of exactly the output's shape."""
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
    """Return ``result`` in a form whose bytes can be copied straight into ``output``.

    That is the result itself if the device can copy it. Otherwise it is a NumPy array with the
    output's type, in C order. Raises `ArrayError` if NumPy cannot convert the values to that type.
    """
    if isinstance(result, Array):
        if _can_stay_on_the_device(result, output, outputs):
            # The copy will run on the output's queue, which does not wait for any other queue.
            if result.queue != output.queue:
                wait_for_values(result)
            return result
        result = copied_to_the_host(result)

    try:
        return np.ascontiguousarray(result, output.dtype)
    except (TypeError, ValueError) as error:
        message = f"`work` returned an array of {result.dtype} for an output of {output.dtype}"
        raise ArrayError(f"{message}: {error}") from error


def _can_stay_on_the_device(result: Array, output: Array, outputs: Sequence[Array]) -> bool:
    """Return True if a copy from buffer to buffer puts the values of ``result`` into ``output``."""
    has_the_same_bytes = result.dtype == output.dtype and result.flags.c_contiguous
    is_within_reach = result.context == output.context and is_in_a_buffer(result)
    # A result that lies in an output's buffer could be overwritten by the copy of another result.
    is_about_to_change = any(result.base_data is other.base_data for other in outputs)
    return has_the_same_bytes and is_within_reach and not is_about_to_change
