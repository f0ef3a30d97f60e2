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


def moved_to(queue: cl.CommandQueue, array: cl_array.Array | NDArray[Any]) -> cl_array.Array:
    """Return the array's values as of now, on this queue."""
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return cl_array.to_device(queue, np.asarray(array, native(array.dtype), order="C"))
    if not isinstance(array, cl_array.Array):
        raise ArrayError(f"`take` needs a pyopencl or NumPy array, not {type(array).__name__}")
    if array.queue == queue:
        cl.enqueue_barrier(queue, wait_for=array.events)  # they may be of other queues
        return array
    if not array.size:
        return cl_array.empty(queue, array.shape, array.dtype)
    assert array.context is not None
    source = array.queue or cl.CommandQueue(array.context)
    source.finish()  # kernels that were launched by hand are not among the array's events
    array.finish()
    if array.context != queue.context or not array.flags.forc or not _is_in_a_buffer(array):
        return _copied_through_the_host(source, queue, array)
    # On the source's queue, since the target's may be busy for long.
    copy = cl_array.Array(queue, array.shape, array.dtype, strides=array.strides)
    buffers = cast(tuple[cl.Buffer, cl.Buffer], (copy.base_data, array.base_data))
    cl.enqueue_copy(source, *buffers, byte_count=array.nbytes, src_offset=array.offset).wait()
    return copy


def _is_in_a_buffer(array: cl_array.Array) -> bool:
    """Whether it is in a buffer, pooled or not, and not in shared virtual memory."""
    return isinstance(array.base_data, cl.MemoryObjectHolder)


def _copied_through_the_host(
    source: cl.CommandQueue, queue: cl.CommandQueue, array: cl_array.Array
) -> cl_array.Array:
    reaches = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    first = sum(reach for reach in reaches if reach < 0)
    size, start = sum(map(abs, reaches)) + array.dtype.itemsize, array.offset + first
    skipped = start if _is_in_a_buffer(array) else 0  # SVM is copied from its start
    span = np.empty(start - skipped + size, np.uint8)
    extent = {"src_offset": skipped} if skipped else {}
    cl.enqueue_copy(source, span, cast(cl.Buffer, array.base_data), **extent)  # type: ignore[call-overload]
    view = np.ndarray(array.shape, array.dtype, span, array.offset - skipped, array.strides)
    return cl_array.to_device(queue, view if view.flags.forc else view.copy())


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
