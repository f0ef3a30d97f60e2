"""Getting arrays to where a queue can use them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import DTypeLike, NDArray

from ...errors import PolicyError
from ..opencl.process import refuse_if_forked


class ArrayError(PolicyError, ValueError):
    """Arrays that cannot be used as they were given."""


def copied_to(queue: cl.CommandQueue, array: cl_array.Array | NDArray[Any]) -> cl_array.Array:
    """Return a copy of the array on this queue, with its values as of now."""
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return cl_array.to_device(queue, np.asarray(array, native(array.dtype), order="C"))
    if not isinstance(array, cl_array.Array):
        raise ArrayError(f"`take` needs a pyopencl or NumPy array, not {type(array).__name__}")
    if not array.size:
        return cl_array.empty(queue, array.shape, array.dtype)
    if array.context != queue.context or not array.flags.forc or not is_in_a_buffer(array):
        values = copied_to_the_host(array)
        return cl_array.to_device(queue, values if values.flags.forc else values.copy())
    copy = cl_array.Array(queue, array.shape, array.dtype, strides=array.strides)
    # The copy runs on the source's queue, since the target's may be busy for long.
    enqueue_copy_of(finished_queue_of(array), array, copy).wait()
    return copy


def finished_queue_of(array: cl_array.Array) -> cl.CommandQueue:
    """Wait until the array holds its values, and return a queue that can read them."""
    assert array.context is not None
    queue = array.queue or cl.CommandQueue(array.context)
    queue.finish()  # Kernels that were launched by hand are not among the array's events.
    # `Array.finish` would also clear the list, under other threads that read the same array.
    for event in array.events.copy():
        event.wait()
    return queue


def enqueue_copy_of(
    queue: cl.CommandQueue, source: cl_array.Array, target: cl_array.Array
) -> cl.Event:
    """Copy the bytes of a contiguous array to the start of another's buffer, in one context."""
    buffers = cast(tuple[cl.Buffer, cl.Buffer], (target.base_data, source.base_data))
    return cl.enqueue_copy(queue, *buffers, byte_count=source.nbytes, src_offset=source.offset)


def is_in_a_buffer(array: cl_array.Array) -> bool:
    """Return True if the array is in a buffer, pooled or not, and not in shared virtual memory."""
    return isinstance(array.base_data, cl.MemoryObjectHolder)


def copied_to_the_host(array: cl_array.Array) -> NDArray[Any]:
    """Return the values of an array that is not empty. Unlike `Array.get`, it takes any strides."""
    # Fetch all bytes from the lowest item to the highest. A negative stride reaches backwards.
    reaches = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    start = array.offset + sum(reach for reach in reaches if reach < 0)
    end = array.offset + sum(reach for reach in reaches if reach > 0) + array.dtype.itemsize
    if not is_in_a_buffer(array):
        start = 0  # pyopencl copies shared virtual memory only from its start.
    span = np.empty(end - start, np.uint8)
    extent = {"src_offset": start} if start else {}
    cl.enqueue_copy(finished_queue_of(array), span, cast(cl.Buffer, array.base_data), **extent)  # type: ignore[call-overload]
    return np.ndarray(array.shape, array.dtype, span, array.offset - start, array.strides)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in the host's byte order, which is the device's."""
    if dtype.hasobject:
        raise ArrayError("an array of Python objects cannot go to a device")
    swapped = dtype.newbyteorder("=")  # `isnative` overlooks the fields that are arrays
    return dtype if swapped == dtype else swapped


def pinned_bytes(queue: cl.CommandQueue, size: int) -> NDArray[np.uint8]:
    """Return host memory of the driver's, which it can copy at full speed while kernels run."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
    buffer = cl.Buffer(queue.context, flags, max(size, 1))
    access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    array, _ = cl.enqueue_map_buffer(queue, buffer, access, 0, (max(size, 1),), np.dtype(np.uint8))
    return cast(NDArray[np.uint8], array[:size])


def pinned_empty(
    queue: cl.CommandQueue, shape: int | Sequence[int], dtype: DTypeLike
) -> NDArray[Any]:
    refuse_if_forked()
    lengths, item = [int(length) for length in np.atleast_1d(shape)], np.dtype(dtype)
    if item.hasobject or min(lengths, default=0) < 0:
        raise ArrayError(f"there is no pinned array of shape {shape} and type {item}")
    size = math.prod(lengths) * item.itemsize
    try:
        return np.ndarray(lengths, item, pinned_bytes(queue, size))
    except cl.Error as error:
        raise ArrayError(f"cannot allocate {size:,} bytes of pinned memory: {error}") from error


def is_pinned(array: NDArray[Any]) -> bool:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, cl.MemoryMap)
