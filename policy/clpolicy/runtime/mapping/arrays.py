"""Copy whole arrays between the host and devices, and allocate pinned memory.

`Binding.take` calls `copied_to`, and `Binding.empty` calls `pinned_empty`. The modules of
`Binding.map` use the smaller functions.

*Pinned* memory is host memory that the driver has allocated, and that the system cannot page out.
A card copies it at the full speed of the bus, while kernels run.

A pyopencl `Array` lies either in a *buffer*, which is the usual case, or in shared virtual memory.
Only buffers can be copied from one to another here. Other arrays go by way of the host.
"""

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
    """Arrays cannot be used as they were given."""


def copied_to(queue: cl.CommandQueue, array: cl_array.Array | NDArray[Any]) -> cl_array.Array:
    """Return a copy of ``array`` on ``queue``, once the commands that write to ``array`` are done.

    Raises `ArrayError` unless ``array`` is a pyopencl or NumPy array that a device can hold.
    """
    # A masked array is refused, because the copy would silently lose its mask.
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        values = np.asarray(array, native_dtype(array.dtype), order="C")
        return cl_array.to_device(queue, values)
    if not isinstance(array, cl_array.Array):
        raise ArrayError(f"`take` needs a pyopencl or NumPy array, not {type(array).__name__}")
    if not array.size:
        return cl_array.empty(queue, array.shape, array.dtype)

    # A driver can copy only a contiguous run of bytes, between two buffers of one context. The flag
    # `forc` means contiguous, in Fortran or C order.
    if array.context != queue.context or not array.flags.forc or not is_in_a_buffer(array):
        values = copied_to_the_host(array)
        if not values.flags.forc:
            values = values.copy()
        return cl_array.to_device(queue, values)

    copy = cl_array.Array(queue, array.shape, array.dtype, strides=array.strides)
    # The copy runs on the source's queue, since the target's queue may have long work before it.
    source_queue = wait_for_values(array)
    enqueue_copy_of(source_queue, array, copy).wait()
    return copy


def wait_for_values(array: cl_array.Array) -> cl.CommandQueue:
    """Wait until ``array`` holds its values, and return a queue that can read them."""
    assert array.context is not None
    queue = array.queue or cl.CommandQueue(array.context)

    # An array's events cover only pyopencl's own operations, and not a kernel that the program has
    # launched on its buffer. So wait for the whole queue as well.
    queue.finish()
    # `Array.finish` would also clear the list, under other threads that read the same array.
    for event in array.events.copy():
        event.wait()
    return queue


def enqueue_copy_of(
    queue: cl.CommandQueue, source: cl_array.Array, target: cl_array.Array
) -> cl.Event:
    """Enqueue a copy of the bytes of ``source`` to the start of the buffer of ``target``.

    ``source`` must be contiguous, and both arrays must be in buffers of the queue's context.
    """
    target_buffer = cast(cl.Buffer, target.base_data)
    source_buffer = cast(cl.Buffer, source.base_data)
    return cl.enqueue_copy(
        queue, target_buffer, source_buffer, byte_count=source.nbytes, src_offset=source.offset
    )


def is_in_a_buffer(array: cl_array.Array) -> bool:
    """Return True if the array is in a buffer, pooled or not, and not in shared virtual memory."""
    return isinstance(array.base_data, cl.MemoryObjectHolder)


def copied_to_the_host(array: cl_array.Array) -> NDArray[Any]:
    """Return the values of an array that is not empty, as a NumPy array with the same strides.

    Unlike `Array.get`, this takes an array with any strides.
    """
    # Find the bytes from the lowest item to the highest. A negative stride reaches backwards.
    start = array.offset
    end = array.offset + array.dtype.itemsize
    for stride, length in zip(array.strides, array.shape, strict=True):
        reach = stride * (length - 1)
        if reach < 0:
            start += reach
        else:
            end += reach
    if not is_in_a_buffer(array):
        start = 0  # pyopencl copies shared virtual memory only from its start.

    host_bytes = np.empty(end - start, np.uint8)
    queue = wait_for_values(array)
    memory = cast(cl.Buffer, array.base_data)
    if start:
        cl.enqueue_copy(queue, host_bytes, memory, src_offset=start)
    else:
        cl.enqueue_copy(queue, host_bytes, memory)
    return np.ndarray(array.shape, array.dtype, host_bytes, array.offset - start, array.strides)


def native_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return ``dtype`` in the host's byte order, which is also the device's.

    Raises `ArrayError` if the type holds Python objects.
    """
    if dtype.hasobject:
        raise ArrayError("an array of Python objects cannot go to a device")

    # Asking `dtype.isnative` would not do, because it overlooks fields that are arrays.
    native = dtype.newbyteorder("=")
    if native == dtype:
        return dtype
    return native


def pinned_bytes(queue: cl.CommandQueue, size: int) -> NDArray[np.uint8]:
    """Return ``size`` bytes of pinned memory. Raises pyopencl's error if the driver has none."""
    # OpenCL has no call for this. Instead, drivers pin the memory that they allocate on the host
    # for a buffer. The buffer is mapped, and stays so for as long as the array refers to it.
    allocated = max(size, 1)  # OpenCL has no empty buffer.
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
    buffer = cl.Buffer(queue.context, flags, allocated)

    access = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    array, _ = cl.enqueue_map_buffer(queue, buffer, access, 0, (allocated,), np.dtype(np.uint8))
    return cast(NDArray[np.uint8], array[:size])


def pinned_empty(
    queue: cl.CommandQueue, shape: int | Sequence[int], dtype: DTypeLike
) -> NDArray[Any]:
    """Return an array like that of `numpy.empty`, but in pinned memory.

    Raises `ArrayError` for an impossible shape or type, or if the driver cannot allocate it.
    """
    refuse_if_forked()
    lengths = [int(length) for length in np.atleast_1d(shape)]
    item_type = np.dtype(dtype)
    if item_type.hasobject or min(lengths, default=0) < 0:
        raise ArrayError(
            f"there is no pinned array of shape {shape} and type {item_type}; "
            "`empty` takes no negative length, and no type that holds Python objects"
        )

    size = math.prod(lengths) * item_type.itemsize
    try:
        return np.ndarray(lengths, item_type, pinned_bytes(queue, size))
    except cl.Error as error:
        raise ArrayError(f"cannot allocate {size:,} bytes of pinned memory: {error}") from error


def is_pinned(array: NDArray[Any]) -> bool:
    """Return True if ``array`` lies in a mapped buffer, as one from `pinned_empty` does."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, cl.MemoryMap)
