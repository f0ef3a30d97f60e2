"""OpenCL's C interface through ctypes, on the loader that pyopencl is linked to.

A child process starts much faster without pyopencl, and pyopencl cannot ask for a UUID or a PCI
address. This module imports only the standard library.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

_ALL_TYPES = 0xFFFFFFFF
_CONTEXT_PLATFORM = 0x1084
_DEVICE_NOT_FOUND = -1
PLATFORM_NOT_FOUND = -1001
_LONGEST_ANSWER = 2**20


class DriverError(Exception):
    """A driver returned an error, or nonsense."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Handles are integers, as pyopencl's `int_ptr` gives them."""

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)

    def call(self, function: str, *arguments: Any) -> None:
        if status := self._library[function](*arguments):
            raise DriverError(f"{function} returned the error {status}", status)

    def create(self, function: str, *arguments: Any) -> c_void_p:
        status, maker = c_int32(), self._library[function]
        maker.restype = c_void_p
        handle = maker(*arguments, byref(status))
        if status.value or not handle:
            raise DriverError(f"{function} returned the error {status.value}", status.value)
        return c_void_p(handle)

    def handles(self, function: str, *arguments: Any, none: int | None = None) -> list[int]:
        """`none` is the status by which the function says that there are none."""
        count = c_uint32()
        try:
            self.call(function, *arguments, 0, None, byref(count))
        except DriverError as error:
            if error.status == none:
                return []
            raise
        handles = (c_void_p * count.value)()
        if count.value:
            self.call(function, *arguments, count, handles, None)
        return [handle for handle in handles if handle]

    def platforms(self) -> list[int]:
        return self.handles("clGetPlatformIDs", none=PLATFORM_NOT_FOUND)

    def devices(self, platform: int, types: int = _ALL_TYPES) -> list[int]:
        arguments = c_void_p(platform), c_uint64(types)
        return self.handles("clGetDeviceIDs", *arguments, none=_DEVICE_NOT_FOUND)

    def info(self, function: str, handle: int, query: int) -> bytes:
        size = c_size_t()
        self.call(function, c_void_p(handle), query, c_size_t(0), None, byref(size))
        if size.value > _LONGEST_ANSWER:
            raise DriverError(f"{function} announced an answer of {size.value} bytes")
        answer = ctypes.create_string_buffer(size.value)
        if size.value:
            self.call(function, c_void_p(handle), query, size, answer, None)
        return answer.raw

    def context(self, platform: int, device: int) -> c_void_p:
        properties = (c_void_p * 3)(_CONTEXT_PLATFORM, platform, 0)
        return self.create("clCreateContext", properties, 1, byref(c_void_p(device)), None, None)

    def queue(self, context: c_void_p, device: int, platform_version: str) -> c_void_p:
        """Through the same function as pyopencl would."""
        if platform_version.startswith("OpenCL 1."):
            return self.create("clCreateCommandQueue", context, c_void_p(device), c_uint64(0))
        return self.create("clCreateCommandQueueWithProperties", context, c_void_p(device), None)

    def build(self, program: c_void_p, device: int, options: bytes) -> None:
        self.call("clBuildProgram", program, 1, byref(c_void_p(device)), options, None, None)
