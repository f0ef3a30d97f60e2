"""Call OpenCL's C interface through ctypes, on the loader that pyopencl is linked to.

The *loader* is the library that finds the installed drivers and passes each call on to one of them.
We call it without pyopencl for two reasons. A child process that tries the drivers starts much
faster without importing pyopencl. And pyopencl cannot ask a device for its UUID or its PCI address.
`listing.py` and `session.py` are built on this module.

A driver and a loader meet as the extension ``cl_khr_icd`` describes. Each object that a driver
makes starts with a pointer to the driver's *dispatch table*, which is an array of its functions.
The loader only calls through that table. So the loader's functions also serve a driver that we have
loaded *directly*, without the loader's knowledge. That is how a broken driver is kept out where the
loader cannot be told to leave it out.

A *handle* is the address of one of OpenCL's objects. It is valid only in the process that got it.
"""

import ctypes
from collections.abc import Container
from contextlib import suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from ..system.icd import library_at, load_library
from .devices import Device

# These are OpenCL's constants, named without their prefixes.
_ALL_TYPES = 0xFFFFFFFF
_DEVICE_NOT_FOUND = -1
_OUT_OF_HOST_MEMORY = -6
_PLATFORM_NOT_FOUND = -1001

_PLATFORM_INFO_SLOT = 1  # This is the index of `clGetPlatformInfo` in a dispatch table.
# Under version 2 of `cl_khr_icd`, this value stands in the first slot of a dispatch table.
_VERSION_2_TAG = 0x4F50454E434C3331 if ctypes.sizeof(c_void_p) == 8 else 0x434C3331

_INTELS_GPU_DRIVER = "igdrcl"  # This is in the name of that driver's library, on every system.
_USUAL_ANSWER_BYTES = 2**12
_LONGEST_ANSWER_BYTES = 2**20  # A driver that announces a longer answer is taken to be broken.


class DriverError(Exception):
    """A driver returned an error code, or an answer that makes no sense."""

    def __init__(self, message: str, status: int = 0, function: str = "") -> None:
        super().__init__(message)
        self.status = status  # This is OpenCL's error code, or 0 if the driver gave none.
        self.function = function  # This is set only for a function that makes an object.
        self.log = ""  # `Session.build` puts the log of a failed build here.


class PlatformSource(NamedTuple):
    """Where the platforms come from: the loader, drivers that are loaded directly, or both."""

    # If this is false, the loader is never asked for its platforms, and so it loads no driver.
    asks_the_loader: bool = True
    direct: tuple[str, ...] = ()  # These are the libraries of the drivers to load directly.


THE_LOADER = PlatformSource()
"""The usual source: the loader's own platforms, and no others."""


class Api:
    """The functions of one loader. Making it raises `OSError` if ``library`` cannot be loaded.

    The methods raise `DriverError` if the driver returns an error. Those that list handles give
    them as integers, as pyopencl's `int_ptr` does.
    """

    def __init__(self, library: str) -> None:
        self._library = ctypes.CDLL(library)

    def has(self, function: str) -> bool:
        """Return True if the loader offers ``function``. An old loader lacks the newer ones."""
        return hasattr(self._library, function)

    def call(self, function: str, *arguments: Any) -> None:
        """Call a function whose result is an error code."""
        status = getattr(self._library, function)(*arguments)
        if status:
            raise DriverError(f"{function} returned the error {status}", status)

    def create(self, function: str, *arguments: Any) -> c_void_p:
        """Call a function that makes an object, and return the object's handle.

        Leave out the function's last argument, through which it gives its error code.
        """
        maker = self._library[function]
        maker.restype = c_void_p
        return self._create(function, maker, *arguments)

    def program_from_il(self, device: Device, context: int, code: bytes) -> c_void_p:
        """Make a program from SPIR-V, which OpenCL calls an intermediate language (IL)."""
        arguments = c_void_p(context), code, c_size_t(len(code))
        is_before_2_1 = device.answers["PLATFORM_VERSION"].startswith(("OpenCL 1.", "OpenCL 2.0"))
        if not is_before_2_1:
            return self.create("clCreateProgramWithIL", *arguments)

        # An older platform has the function only in the extension `cl_khr_il_program`.
        function = "clCreateProgramWithILKHR"
        lookup = self._library["clGetExtensionFunctionAddressForPlatform"]
        lookup.restype = c_void_p
        address = lookup(c_void_p(device.platform_handle), function.encode())
        if not address:
            raise DriverError(f"the platform has no {function}")

        prototype = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p, c_size_t, c_void_p)
        return self._create(function, prototype(address), *arguments)

    def _create(self, function: str, maker: Any, *arguments: Any) -> c_void_p:
        """Call ``maker``, which is the C function of the name ``function``, as `create` does."""
        status = c_int32()
        handle = maker(*arguments, byref(status))
        if status.value or not handle:
            message = f"{function} returned the error {status.value}"
            raise DriverError(message, status.value, function)
        return c_void_p(handle)

    def handles(self, function: str, *arguments: Any, if_empty: int | None = None) -> list[int]:
        """Call a function that lists handles: first for their number, and then for the handles.

        Leave out the function's last three arguments. Some functions return an error code where
        they have nothing to list. Pass that code as ``if_empty`` to get an empty list instead.
        """
        count = c_uint32()
        try:
            self.call(function, *arguments, 0, None, byref(count))
        except DriverError as error:
            if error.status == if_empty:
                return []
            raise

        handles = (c_void_p * count.value)()
        if count.value:
            self.call(function, *arguments, count, handles, None)
        return [handle for handle in handles if handle]

    def platforms(self, source: PlatformSource = THE_LOADER) -> list[int]:
        """Return the loader's platforms, and then those of the drivers that are loaded directly.

        The first call loads the drivers. A direct driver that fails is passed over in silence,
        just as the loader passes over a driver of its own.
        """
        platforms = []
        if source.asks_the_loader:
            platforms = self.handles("clGetPlatformIDs", if_empty=_PLATFORM_NOT_FOUND)

        for name in source.direct:
            try:
                library = load_library(name)
            except OSError:
                continue
            with suppress(AttributeError, DriverError):
                platforms += adopt_platforms(library, platforms)
        return platforms

    def devices(self, platform: int, types: int = _ALL_TYPES) -> list[int]:
        """Return a platform's devices. ``types`` is a bit set of OpenCL's device types."""
        return self.handles(
            "clGetDeviceIDs", c_void_p(platform), c_uint64(types), if_empty=_DEVICE_NOT_FOUND
        )

    def info(self, function: str, query: int, *handles: int | None) -> bytes:
        """Ask one query through a function such as `clGetDeviceInfo`, and return the raw answer.

        The ``handles`` name what is asked about. Most such functions take one handle, and
        `clGetProgramBuildInfo` takes two.
        """
        subject = [c_void_p(handle) for handle in handles]
        size = c_size_t()
        self.call(function, *subject, query, c_size_t(0), None, byref(size))
        if size.value > _LONGEST_ANSWER_BYTES:
            raise DriverError(f"{function} announced an answer of {size.value} bytes")

        # ctypes makes a class for each size of buffer, which takes longer than the query does. So
        # all short answers get a buffer of the same size.
        answer = ctypes.create_string_buffer(max(size.value, _USUAL_ANSWER_BYTES))
        if size.value:
            self.call(function, *subject, query, size, answer, None)
        return answer.raw[: size.value]

    def library_of_loader(self) -> str | None:
        """Return the file of the loader itself, or None if the system cannot tell.

        The library that this object was made with may only be linked to the loader.
        """
        address = ctypes.cast(self._library["clGetPlatformIDs"], c_void_p).value
        return library_at(address)


def platforms_of_driver(library: ctypes.CDLL) -> list[int]:
    """Ask a driver for its platforms, as a loader does.

    The list is empty if the driver finds none of its hardware. Raises `DriverError` if the driver
    fails, and `AttributeError` if the library is not a driver.
    """
    get_platforms = _entry_point(library, "clIcdGetPlatformIDsKHR", c_uint32, c_void_p, c_void_p)
    count = c_uint32()
    status = get_platforms(0, None, byref(count))

    # Intel's GPU driver blames the host's memory whenever it finds no GPU that it serves. If the
    # driver should have found a GPU, the diagnosis of missing GPUs reports that card.
    is_intels = _INTELS_GPU_DRIVER in library._name.lower()
    if status == _PLATFORM_NOT_FOUND or (is_intels and status == _OUT_OF_HOST_MEMORY):
        return []
    if status:
        raise DriverError(f"clIcdGetPlatformIDsKHR returned the error {status}", status)

    handles = (c_void_p * count.value)()
    if count.value:
        get_platforms(count, handles, None)
    return [handle for handle in handles if handle]


def adopt_platforms(library: ctypes.CDLL, listed: Container[int]) -> list[int]:
    """Make a loader's functions serve a driver that the loader has not loaded.

    Returns the driver's platforms, less those that are already ``listed``. Raises as
    `platforms_of_driver` does.
    """
    platforms = [handle for handle in platforms_of_driver(library) if handle not in listed]
    for platform in platforms:
        table = _dispatch_table(platform)
        if table and table[0] == _VERSION_2_TAG:
            # A loader of version 2 calls such a platform through a second table, which the loader
            # attaches as it loads the driver. It crashes if there is no second table. So attach the
            # driver's own table. That has the same layout, and is the table through which a loader
            # of version 1 would call.
            attach = _entry_point(library, "clIcdSetPlatformDispatchDataKHR", c_void_p, c_void_p)
            status = attach(platform, table)
            if status:
                message = f"clIcdSetPlatformDispatchDataKHR returned the error {status}"
                raise DriverError(message, status)
    return platforms


def library_of_platform(platform: int) -> str | None:
    """Return the file that holds a platform's code, or None if that cannot be told.

    The platform must have the extension ``cl_khr_icd``, since only then is it known to start with
    a pointer to a dispatch table.
    """
    table = _dispatch_table(platform)
    if not table:
        return None
    return library_at(table[_PLATFORM_INFO_SLOT])


def _dispatch_table(platform: int) -> Any:
    """Return the pointer to the dispatch table with which a platform of ``cl_khr_icd`` starts."""
    return ctypes.cast(platform, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]


def _entry_point(library: ctypes.CDLL, name: str, *argument_types: Any) -> Any:
    """Return a function that a driver offers to loaders, and whose result is an error code.

    Raises `AttributeError` if the library offers no function of this name.
    """
    lookup = library.clGetExtensionFunctionAddress
    lookup.restype = c_void_p
    address = lookup(name.encode())
    if not address:
        raise AttributeError(name)
    return ctypes.CFUNCTYPE(c_int32, *argument_types)(address)
