"""Build and run kernels on one device through OpenCL's C interface.

A *session* is a context and a queue on one device, with all that has been made in that context. The
child process that tries a device works through a session, because it does without pyopencl, which
is slow to import. See `drivers/child.py` and `drivers/benchmark.py`.

Programs, kernels and buffers are plain handles here. Every call waits until its work is done, so
there are no events.
"""

from __future__ import annotations

import ctypes
import sys
from contextlib import ExitStack, suppress
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from typing import Any

from .capi import Api, DriverError
from .devices import Device

# These are OpenCL's constants, named without their prefix.
_PROGRAM_BUILD_LOG = 0x1183
_KERNEL_NUM_ARGS = 0x1191
_MEM_READ_WRITE = 1 << 0
_MEM_ALLOC_HOST_PTR = 1 << 4
_MAP_READ_AND_WRITE = 3
_BLOCKING = 1

# A function that enqueues a command ends with three arguments: the number of events to wait for,
# those events, and a place for the command's own event.
_NO_EVENTS = 0, None, None


class Session(ExitStack):
    """A context and a queue on one device. Leaving the `with` block releases all that was made.

    Making a session, and each of its methods, raises `DriverError` if the driver returns an error.
    """

    def __init__(self, api: Api, device: Device) -> None:
        super().__init__()
        self._api = api
        self._device = device
        self._device_handle = c_void_p(device.handle)
        self._context = self._make_context()
        try:
            self._queue = self._make_queue()
        except DriverError:
            # The caller's `with` block never begins, so nothing else would release the context.
            self.close()
            raise

    def _make_context(self) -> c_void_p:
        # No property names the platform, because the loader ocl-icd refuses a platform that it has
        # not loaded itself.
        properties = None
        devices = byref(self._device_handle)
        context = self._api.create("clCreateContext", properties, 1, devices, None, None)
        return self._release_later("Context", context)

    def _make_queue(self) -> c_void_p:
        # pyopencl picks between the two functions in the same way.
        if self._device.answers["PLATFORM_VERSION"].startswith("OpenCL 1."):
            function = "clCreateCommandQueue"
            properties = c_uint64(0)
        else:
            function = "clCreateCommandQueueWithProperties"
            properties = None
        queue = self._api.create(function, self._context, self._device_handle, properties)
        return self._release_later("CommandQueue", queue)

    def _release_later(self, kind: str, handle: c_void_p) -> c_void_p:
        """Have ``clRelease{kind}`` called on the handle when the session ends, and return it."""

        def release() -> None:
            with suppress(DriverError):
                self._api.call(f"clRelease{kind}", handle)

        self.callback(release)
        return handle

    def from_source(self, code: bytes) -> c_void_p:
        """Return a program, not yet built, of OpenCL C source."""
        sources = byref(c_char_p(code))
        program = self._api.create("clCreateProgramWithSource", self._context, 1, sources, None)
        return self._release_later("Program", program)

    def from_spirv(self, code: bytes) -> c_void_p:
        """Return a program, not yet built, of SPIR-V."""
        program = self._api.program_from_il(self._device, self._context.value or 0, code)
        return self._release_later("Program", program)

    def from_binary(self, code: bytes) -> c_void_p:
        """Return a program, not yet built, of a binary in the driver's own format."""
        # OpenCL takes three arrays, with one element for each device.
        devices = byref(self._device_handle)
        lengths = byref(c_size_t(len(code)))
        binaries = byref(c_char_p(code))
        program = self._api.create(
            "clCreateProgramWithBinary", self._context, 1, devices, lengths, binaries, None
        )
        return self._release_later("Program", program)

    def build(self, program: c_void_p, options: str = "") -> list[c_void_p]:
        """Build a program, and return its kernels. A program with no kernel counts as an error.

        If the build fails, the `DriverError` holds the build log.
        """
        devices = byref(self._device_handle)
        encoded_options = options.encode(errors="surrogateescape")
        try:
            self._api.call("clBuildProgram", program, 1, devices, encoded_options, None, None)
        except DriverError as error:
            with suppress(DriverError):
                error.log = self._build_log(program)
            raise

        kernels = self._api.handles("clCreateKernelsInProgram", program)
        if not kernels:
            raise DriverError("it builds to a program with no kernel")
        return [self._release_later("Kernel", c_void_p(kernel)) for kernel in kernels]

    def _build_log(self, program: c_void_p) -> str:
        log = self._api.info(
            "clGetProgramBuildInfo", _PROGRAM_BUILD_LOG, program.value, self._device_handle.value
        )
        return log.partition(b"\0")[0].decode(errors="replace")

    def require_one_argument(self, kernel: c_void_p) -> None:
        """Raise `DriverError` unless the kernel takes exactly one argument."""
        answer = self._api.info("clGetKernelInfo", _KERNEL_NUM_ARGS, kernel.value)
        count = int.from_bytes(answer, sys.byteorder)
        if count != 1:
            raise DriverError(f"the kernel must have one argument, not {count}")

    def buffer(self, size: int, flags: int = _MEM_READ_WRITE) -> c_void_p:
        """Return a new buffer of ``size`` bytes."""
        buffer = self._api.create(
            "clCreateBuffer", self._context, c_uint64(flags), c_size_t(size), None
        )
        return self._release_later("MemObject", buffer)

    def page_locked_memory(self, size: int) -> c_void_p:
        """Return the address of ``size`` bytes on the host that the driver copies at full speed."""
        buffer = self.buffer(size, _MEM_ALLOC_HOST_PTR)
        access = c_uint64(_MAP_READ_AND_WRITE)
        offset = c_size_t(0)
        return self._api.create(
            "clEnqueueMapBuffer",
            self._queue,
            buffer,
            _BLOCKING,
            access,
            offset,
            c_size_t(size),
            *_NO_EVENTS,
        )

    def write(self, buffer: c_void_p, host: Any, size: int) -> None:
        """Copy ``size`` bytes to the buffer from ``host``, an address or a ctypes array."""
        self._transfer("clEnqueueWriteBuffer", buffer, host, size)

    def read(self, buffer: c_void_p, host: Any, size: int) -> None:
        """Copy ``size`` bytes from the buffer to ``host``, an address or a ctypes array."""
        self._transfer("clEnqueueReadBuffer", buffer, host, size)

    def _transfer(self, function: str, buffer: c_void_p, host: Any, size: int) -> None:
        offset = c_size_t(0)
        self._api.call(
            function, self._queue, buffer, _BLOCKING, offset, c_size_t(size), host, *_NO_EVENTS
        )

    def launch(self, kernel: c_void_p, work_items: int, *arguments: Any) -> None:
        """Run a kernel in one dimension, and wait for its end. The arguments are ctypes values."""
        for index, argument in enumerate(arguments):
            size = c_size_t(ctypes.sizeof(argument))
            self._api.call("clSetKernelArg", kernel, index, size, byref(argument))

        dimensions = 1
        offset = None
        global_size = byref(c_size_t(work_items))
        local_size = None  # The driver chooses the size of a work-group.
        self._api.call(
            "clEnqueueNDRangeKernel",
            self._queue,
            kernel,
            dimensions,
            offset,
            global_size,
            local_size,
            *_NO_EVENTS,
        )
        self._api.call("clFinish", self._queue)
