"""Carrying one operand's rows between the caller's arrays and a device.

`work` never sees the caller's memory, so every chunk is copied in and out. A *channel* does that
for one operand on one lane. The fastest way depends on the device and on the array:

* `_Direct`: a card copies straight from and to an array whose pages are pinned or locked.
* `_Staged`: for any other array, the lane's thread copies the rows through a *stage*, which is a
  pinned piece of host memory.
* `_Shared`: a device that shares the host's memory works in the stage itself.
* `_ByKernels`: a CPU with many cores copies with a kernel. All cores then work on one small chunk,
  which stays in the cache from its copy in to its copy out.

`mover.py` takes a channel through its steps for each chunk: `stage` and `upload` before `work`,
and for an output `download`, `unmap` and `unstage` after it. No copy blocks, because NVIDIA's
driver runs one blocking copy at a time, so that uploads and downloads would no longer overlap.
"""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ...facts.table import Facts
from ..opencl.kernels import making_kernels
from .arrays import native, pinned_bytes
from .job import Operand
from .lanes import Lane

_ZEROS = np.zeros(4, np.uint32)  # Drivers fill a buffer faster with a wide pattern.
_BYTES_OF_A_WORK_ITEM = 2**17

# The caller's arrays need not be aligned, and a packed struct tells the compiler so. `vload16` says
# the same, but PoCL makes it three times as slow.
COPY_SOURCE = (
    f"#define SHARE {_BYTES_OF_A_WORK_ITEM}"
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
    """The steps of every channel. This base class serves an operand whose rows have no bytes."""

    def __init__(self, lane: Lane, device: Facts, operand: Operand, slot: int, rows: int) -> None:
        """Prepare for chunks of up to `rows` rows. `slot` is the operand's position in the job."""
        self.operand = operand
        self.buffer: cl.Buffer | None = None  # It holds the chunk once `upload` has been called.
        self._lane, self._device, self._slot = lane, device, slot
        self._capacity = rows * operand.row_bytes
        self._mapping: cl.MemoryMap | None = None

    def stage(self) -> None:
        """Do the host's part before the upload of the lane's rows."""

    def upload(self) -> list[cl.Event]:
        """Enqueue what brings the rows, or an output's zeros, into `buffer`."""
        return []

    def download(self) -> list[cl.Event]:
        """Enqueue what brings an output's rows back."""
        return []

    def unmap(self) -> None:
        """Release what `download` has mapped. That must have ended, or rusticl refuses."""
        if self._mapping is not None:
            self._mapping.release(self._lane.queue)
            self._mapping = None

    def unstage(self) -> None:
        """Do the host's part after the download. It makes no call that a device could fail."""

    def _size(self) -> int:
        """Return the number of bytes in the lane's rows."""
        rows = self._lane.rows
        return int(rows.stop - rows.start) * self.operand.row_bytes

    def _device_buffer(self) -> cl.Buffer:
        """Return the lane's buffer for this operand, which is made anew if it is too small."""
        buffers = self._lane.buffers.on_device
        size = _rounded_up(self._capacity)
        if self._slot not in buffers or buffers[self._slot].size < size:
            buffers[self._slot] = cl.Buffer(self._lane.context, cl.mem_flags.READ_WRITE, size)
        return buffers[self._slot]

    def _enqueue_zeros(self, buffer: cl.Buffer) -> cl.Event:
        queue = self._lane.queue
        if (self._device.version_text or "").startswith(("OpenCL 1.0", "OpenCL 1.1")):
            zeros = np.zeros(self._size(), np.uint8)  # These versions cannot fill a buffer.
            return cl.enqueue_copy(queue, buffer, zeros, is_blocking=False)
        return cl.enqueue_fill_buffer(queue, buffer, _ZEROS, 0, _rounded_up(self._size()))

    def _enqueue_map(self, buffer: cl.Buffer) -> cl.Event:
        """Map a buffer that lies over host memory, since only that brings the memory up to date.

        A device that really works in the host's memory copies nothing for it.
        """
        shape, byte = (buffer.size,), np.dtype(np.uint8)
        array, event = cl.enqueue_map_buffer(
            self._lane.queue, buffer, cl.map_flags.READ, 0, shape, byte, is_blocking=False
        )
        self._mapping = array.base
        return cast(cl.Event, event)


def channel_for(
    lane: Lane, device: Facts, operand: Operand, slot: int, rows: int, copier: cl.Program | None
) -> Channel:
    """Return the fastest channel. `copier` is `COPY_SOURCE`, built, if kernels are to copy."""
    kind: type[Channel]
    if operand.row_bytes == 0:
        kind = Channel
    elif copier is not None:
        kind = _ByKernels
        if not lane.buffers.copy_kernels:
            lane.buffers.copy_kernels = _kernels_of(copier)
    elif device.unified_memory:
        kind = _Shared
    elif operand.is_locked:
        kind = _Direct
    else:
        kind = _Staged
    return kind(lane, device, operand, slot, rows)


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
        """Return the host memory that the driver is given for the lane's rows."""
        return self.operand.bytes_of(self._lane.rows)


class _Staged(_Direct):
    """The driver is given a stage, and the lane's thread copies between that and the arrays."""

    def stage(self) -> None:
        if not self.operand.sources:
            return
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
        stages = self._lane.buffers.stages
        if self._slot not in stages or stages[self._slot].size < self._capacity:
            stages[self._slot] = pinned_bytes(self._lane.queue, self._capacity)
        return stages[self._slot][: self._size()]

    def _stage_like(self, chunk: NDArray[Any]) -> NDArray[Any]:
        """Return the stage with the chunk's shape and type, in C order and native byte order."""
        return np.ndarray(chunk.shape, native(chunk.dtype), self._host_bytes())

    def _zero_the_stage(self) -> None:
        stage = self._host_bytes()
        ctypes.memset(stage.ctypes.data, 0, stage.size)


class _Shared(_Staged):
    """The device works in the stage, through a buffer that is made over it for each chunk."""

    def stage(self) -> None:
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
    cache at that moment, and a launch is saved.
    """

    _zeroed_bytes = 0

    def upload(self) -> list[cl.Event]:
        self.buffer = self.buffer or self._device_buffer()
        if self.operand.sources:
            return [self._launch("copy", self.buffer, self._over_the_rows())]
        if self._zeroed_bytes < self._size():
            return [self._enqueue_zeros(self.buffer)]
        return []

    def download(self) -> list[cl.Event]:
        assert self.buffer is not None
        target = self._over_the_rows()
        copied = self._launch("copy_and_zero", target, self.buffer)
        self._zeroed_bytes = self._size()
        return [copied, self._enqueue_map(target)]

    def _over_the_rows(self) -> cl.Buffer:
        # There is no flag for the access: Intel's runtime would copy a buffer that is `READ_ONLY`,
        # and pyopencl would refuse `READ_WRITE` over a read-only input.
        memory = self.operand.bytes_of(self._lane.rows)
        return cl.Buffer(self._lane.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def _launch(self, name: str, target: cl.Buffer, source: cl.Buffer) -> cl.Event:
        kernel, size = self._lane.buffers.copy_kernels[name], self._size()
        work_items = -(-size // _BYTES_OF_A_WORK_ITEM)
        return kernel(self._lane.queue, (work_items,), (1,), target, source, size)


def _kernels_of(copier: cl.Program) -> dict[str, cl.Kernel]:
    with making_kernels:
        kernels = {name: cl.Kernel(copier, name) for name in ("copy", "copy_and_zero")}
        for kernel in kernels.values():
            # pyopencl takes ten times as long over a number whose type it must find out.
            kernel.set_scalar_arg_dtypes([None, None, np.uint64])
    return kernels


def _rounded_up(size: int) -> int:
    """Round a size up to a whole number of the patterns that fill a buffer."""
    return size + -size % _ZEROS.nbytes
