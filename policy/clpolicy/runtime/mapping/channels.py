"""Carry one operand's rows between the caller's arrays and a device, for `Binding.map`.

A *chunk* is a run of rows of the caller's arrays. A *lane* is a thread with its own queue and
buffers, which handles one chunk at a time. An *operand* is what one of those buffers holds: an
input, an output, or an array that is both. Its *sources* are the arrays that are copied in, of
which a mere output has none. Its *target* is the array that is copied back, if there is one.

The caller's ``work`` never sees the caller's memory, so every chunk is copied in and out. A
*channel* does that for one operand on one lane. The fastest way depends on the device and on the
array:

* `_Direct`: a card copies straight from and to an array whose pages are pinned or locked, which
  means that the driver keeps the system from paging them out.
* `_Staged`: for any other array, the lane's thread copies the rows through a *stage*, which is a
  pinned piece of host memory.
* `_Shared`: a device that shares the host's memory works in the stage itself.
* `_ByKernels`: a CPU with many cores copies with a kernel. All cores then work on one small chunk,
  which stays in the cache from its copy in to its copy out.

For each chunk, `mover.py` calls a channel's `stage` and `upload` before ``work``. For an output, it
calls `download`, `unmap` and `unstage` afterwards. No copy blocks, because NVIDIA's driver runs one
blocking copy at a time, so that uploads and downloads would no longer overlap.
"""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ...facts.table import Facts
from ..opencl.kernels import making_kernels
from .arrays import native_dtype, pinned_bytes
from .call import Operand
from .lanes import Lane

# The pattern with which buffers are zeroed. Drivers fill a buffer faster with a wide pattern.
_ZERO_PATTERN = np.zeros(4, np.uint32)

# The share of a chunk that one work-item of a copying kernel takes.
_BYTES_PER_WORK_ITEM = 2**17

# The kernels of `_ByKernels`. The caller's arrays need not be aligned, and a packed struct tells
# the compiler so. `vload16` says the same, but PoCL makes it three times as slow.
COPY_SOURCE = (
    f"#define SHARE {_BYTES_PER_WORK_ITEM}"
    + """
typedef struct __attribute__((packed)) { uint16 bytes; } line;

// Each work-item takes its share of `size` bytes, line by line and then byte by byte.
#define OVER_THE_SHARE(FOR_A_LINE, FOR_A_BYTE) \\
    ulong at = (ulong)get_global_id(0) * SHARE, end = at + SHARE < size ? at + SHARE : size; \\
    for (; at + sizeof(line) <= end; at += sizeof(line)) { FOR_A_LINE; } \\
    for (; at < end; at++) { FOR_A_BYTE; }
#define LINE(memory) ((global line *)(memory + at))->bytes

kernel void copy(global uchar *to, global uchar *from, ulong size) {
    OVER_THE_SHARE(LINE(to) = LINE(from), to[at] = from[at])
}

kernel void copy_and_zero(global uchar *to, global uchar *from, ulong size) {
    OVER_THE_SHARE(LINE(to) = LINE(from); LINE(from) = 0, to[at] = from[at]; from[at] = 0)
}
"""
)


class Channel:
    """Copies one operand's chunks for one lane. Each method acts on the lane's current rows.

    This base class copies nothing. It serves by itself for an operand whose rows have no bytes.
    """

    def __init__(
        self, lane: Lane, device: Facts, operand: Operand, slot: int, max_rows: int
    ) -> None:
        """Prepare for chunks of up to ``max_rows`` rows.

        ``slot`` is the operand's index in the call. The lane keeps the operand's memory under it.
        """
        self.operand = operand
        self.buffer: cl.Buffer | None = None  # It holds the chunk once `upload` has been called.
        self._lane = lane
        self._device = device
        self._slot = slot
        self._max_bytes = max_rows * operand.row_bytes
        self._mapping: cl.MemoryMap | None = None  # This is set from `download` until `unmap`.

    def stage(self) -> None:
        """Do the host's part before the upload, which is to fill the stage if there is one."""

    def upload(self) -> list[cl.Event]:
        """Enqueue what brings the rows, or an output's zeros, into `buffer`. Return the events."""
        return []

    def download(self) -> list[cl.Event]:
        """Enqueue what brings an output's rows back. Return the events."""
        return []

    def unmap(self) -> None:
        """Release what `download` has mapped. The download must have ended, or rusticl refuses."""
        if self._mapping is not None:
            self._mapping.release(self._lane.queue)
            self._mapping = None

    def unstage(self) -> None:
        """Do the host's part after the download. It makes no call that a device could fail."""

    def _chunk_bytes(self) -> int:
        rows = self._lane.rows
        return int(rows.stop - rows.start) * self.operand.row_bytes

    def _device_buffer(self) -> cl.Buffer:
        """Return the lane's buffer for this operand, which is made anew if it is too small."""
        buffers = self._lane.buffers.on_device
        size = _in_whole_patterns(self._max_bytes)
        if self._slot not in buffers or buffers[self._slot].size < size:
            buffers[self._slot] = cl.Buffer(self._lane.context, cl.mem_flags.READ_WRITE, size)
        return buffers[self._slot]

    def _enqueue_zeros(self, buffer: cl.Buffer) -> cl.Event:
        """Enqueue the zeroing of as much of ``buffer`` as the chunk takes."""
        queue = self._lane.queue
        if (self._device.version_text or "").startswith(("OpenCL 1.0", "OpenCL 1.1")):
            # These versions cannot fill a buffer, so upload zeros from the host.
            zeros = np.zeros(self._chunk_bytes(), np.uint8)
            return cl.enqueue_copy(queue, buffer, zeros, is_blocking=False)

        size = _in_whole_patterns(self._chunk_bytes())
        return cl.enqueue_fill_buffer(queue, buffer, _ZERO_PATTERN, 0, size)

    def _enqueue_map(self, buffer: cl.Buffer) -> cl.Event:
        """Map a buffer that lies over host memory, to bring that memory up to date.

        OpenCL lets a driver work in a copy of such memory, until the buffer is mapped. A device
        that really works in the host's memory copies nothing for this.
        """
        shape = (buffer.size,)
        byte = np.dtype(np.uint8)
        array, event = cl.enqueue_map_buffer(
            self._lane.queue, buffer, cl.map_flags.READ, 0, shape, byte, is_blocking=False
        )
        self._mapping = array.base
        return cast(cl.Event, event)


def channel_for(
    lane: Lane,
    device: Facts,
    operand: Operand,
    slot: int,
    max_rows: int,
    copy_program: cl.Program | None,
) -> Channel:
    """Return the fastest channel for ``operand`` on ``device``.

    ``copy_program`` is `COPY_SOURCE` built for the device if kernels are to copy, and else None.
    The other arguments are those of `Channel`.
    """
    kind: type[Channel]
    if operand.row_bytes == 0:
        kind = Channel
    elif copy_program is not None:
        kind = _ByKernels
        if not lane.buffers.copy_kernels:
            lane.buffers.copy_kernels = _make_copy_kernels(copy_program)
    elif device.unified_memory:
        kind = _Shared
    elif operand.is_locked:
        kind = _Direct
    else:
        kind = _Staged
    return kind(lane, device, operand, slot, max_rows)


class _Direct(Channel):
    """The driver copies between the array's own memory and a buffer on the device."""

    def upload(self) -> list[cl.Event]:
        self.buffer = self.buffer or self._device_buffer()
        if not self.operand.sources:
            return [self._enqueue_zeros(self.buffer)]
        queue = self._lane.queue
        return [cl.enqueue_copy(queue, self.buffer, self._host_bytes(), is_blocking=False)]

    def download(self) -> list[cl.Event]:
        assert self.buffer is not None
        queue = self._lane.queue
        return [cl.enqueue_copy(queue, self._host_bytes(), self.buffer, is_blocking=False)]

    def _host_bytes(self) -> NDArray[np.uint8]:
        """Return the host memory that the driver is given for the chunk."""
        return self.operand.bytes_of(self._lane.rows)


class _Staged(_Direct):
    """The driver is given a stage, and the lane's thread copies between that and the arrays.

    NumPy does the thread's copying, so the arrays can have any strides and byte order.
    """

    def stage(self) -> None:
        if not self.operand.sources:
            return  # `upload` zeroes the buffer on the device.

        # NumPy does not copy the gaps between the fields of a record. Without zeros, the gaps would
        # keep an earlier chunk's bytes.
        if self.operand.starts_zeroed:
            self._zero_the_stage()
        for source in self.operand.sources:
            chunk = source[self._lane.rows]
            np.copyto(self._stage_like(chunk), chunk)

    def unstage(self) -> None:
        assert self.operand.target is not None
        chunk = self.operand.target[self._lane.rows]
        np.copyto(chunk, self._stage_like(chunk))

    def _host_bytes(self) -> NDArray[np.uint8]:
        """Return the chunk's part of the lane's stage, which is made anew if it is too small."""
        stages = self._lane.buffers.stages
        if self._slot not in stages or stages[self._slot].size < self._max_bytes:
            stages[self._slot] = pinned_bytes(self._lane.queue, self._max_bytes)
        return stages[self._slot][: self._chunk_bytes()]

    def _stage_like(self, chunk: NDArray[Any]) -> NDArray[Any]:
        """Return the stage with the chunk's shape and type, in C order and native byte order."""
        return np.ndarray(chunk.shape, native_dtype(chunk.dtype), self._host_bytes())

    def _zero_the_stage(self) -> None:
        stage = self._host_bytes()
        ctypes.memset(stage.ctypes.data, 0, stage.size)


class _Shared(_Staged):
    """The device works in the stage, through a buffer that is made over it for each chunk."""

    def stage(self) -> None:
        # There is no other memory, so an output's zeros must be written into the stage.
        if not self.operand.sources:
            self._zero_the_stage()
        super().stage()

    def upload(self) -> list[cl.Event]:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        self.buffer = cl.Buffer(self._lane.context, flags, hostbuf=self._host_bytes())
        return []

    def download(self) -> list[cl.Event]:
        assert self.buffer is not None
        return [self._enqueue_map(self.buffer)]


class _ByKernels(Channel):
    """A kernel copies between a buffer over the array's own rows and a buffer of the lane's.

    The kernel that copies an output back also zeroes it for the next chunk. The bytes are in the
    cache at that moment, and a launch is saved. An array that is both input and output never gets
    this channel.
    """

    # How many bytes at the start of `buffer` the last download has left at zero.
    _zeroed_bytes = 0

    def upload(self) -> list[cl.Event]:
        self.buffer = self.buffer or self._device_buffer()
        if self.operand.sources:
            return [self._launch("copy", self.buffer, self._buffer_over_the_rows())]
        if self._zeroed_bytes < self._chunk_bytes():
            return [self._enqueue_zeros(self.buffer)]
        return []

    def download(self) -> list[cl.Event]:
        assert self.buffer is not None
        target = self._buffer_over_the_rows()
        copied = self._launch("copy_and_zero", target, self.buffer)
        self._zeroed_bytes = self._chunk_bytes()
        return [copied, self._enqueue_map(target)]

    def _buffer_over_the_rows(self) -> cl.Buffer:
        # There is no flag for the access: Intel's runtime would copy a buffer that is `READ_ONLY`,
        # and pyopencl would refuse `READ_WRITE` over a read-only input.
        memory = self.operand.bytes_of(self._lane.rows)
        return cl.Buffer(self._lane.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def _launch(self, name: str, target: cl.Buffer, source: cl.Buffer) -> cl.Event:
        """Launch the copying kernel ``name`` over the chunk's bytes."""
        kernel = self._lane.buffers.copy_kernels[name]
        size = self._chunk_bytes()
        work_items = (size + _BYTES_PER_WORK_ITEM - 1) // _BYTES_PER_WORK_ITEM
        # Each work-item is a work-group of its own, because a CPU spreads only groups over cores.
        return kernel(self._lane.queue, (work_items,), (1,), target, source, size)


def _make_copy_kernels(copy_program: cl.Program) -> dict[str, cl.Kernel]:
    """Return new kernel objects for one lane, by name. Lanes cannot share a kernel's arguments."""
    with making_kernels:
        kernels = {name: cl.Kernel(copy_program, name) for name in ("copy", "copy_and_zero")}
        for kernel in kernels.values():
            # pyopencl takes ten times as long over a number whose type it must find out.
            kernel.set_scalar_arg_dtypes([None, None, np.uint64])
    return kernels


def _in_whole_patterns(size: int) -> int:
    """Round a size up to a multiple of `_ZERO_PATTERN`, since OpenCL fills only whole patterns."""
    padding = -size % _ZERO_PATTERN.nbytes
    return size + padding
