"""Find and load OpenCL's loader and its drivers, which each operating system does differently.

The *loader* is the library that a program calls for OpenCL, such as libOpenCL.so.1. It loads each
*driver* that is registered with it, and passes the calls on. The standard calls such a driver an
installable client driver, or ICD. The *linker* is the system's dynamic linker, which finds a
library by its name and loads it.

`runtime/opencl/` asks this module where the loader and the drivers are. The *child*, which is the
process in which drivers are tried, uses it to load each driver and to learn why that failed.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if sys.platform == "win32":
    from .windows import dlls

if TYPE_CHECKING:
    from .libraries import ElfTarget

# Where clpolicy's extra `intel-cpu` puts its driver, below Python's prefix.
if sys.platform == "win32":
    INTELS_CPU_DRIVER = "Library/bin/intelocl64.dll"
else:
    INTELS_CPU_DRIVER = "lib/libintelocl.so"

# Under this variable, glibc's linker prints each library that it looks for and each that it loads.
# If a child dies during `dlopen`, only this output tells which files its fault depends on.
LINKER_TRACE = {"LD_DEBUG": "libs,files"}
# This matches any line of that output. The group `path` is the file that the line names, if any.
# The group `loaded` is set if that file was loaded, and not only looked for.
LINKER_LINE = (
    rb"\s*[0-9]+:\t"
    rb"(?:\s*(?:(?P<loaded>calling init: )|(?:trying )?file=)(?P<path>/.*?)( \[.*)?$)?"
)

# Linux sets this flag, PF_FORKNOEXEC, on a process that was forked and has not called exec since.
_FORKED_WITHOUT_EXEC = 0x40
# The position of the flags in /proc/self/stat, among the fields after the process's name.
_FLAGS_FIELD = 6


class MissingLibraryError(OSError):
    """A library, or one that it needs, does not exist. The error's text is that library's name."""


class ForeignLibraryError(OSError):
    """A library is built for another architecture. The error's text names that architecture."""

    def __init__(self, architecture: ElfTarget) -> None:
        super().__init__(str(architecture))
        # A driver for 32-bit programs is no fault. It is installed beside its 64-bit twin, and the
        # loader of a 64-bit program passes over it.
        self.is_for_32_bit_programs = architecture.bits == 32 and sys.maxsize > 2**32


# The loader.


def loader_beside(package: Path) -> str | None:
    """Return the loader that pyopencl uses on Windows. ``package`` is pyopencl's folder.

    Returns None on other systems. There the loader's functions can be reached through pyopencl's
    own extension module, which is linked against the loader.
    """
    if sys.platform != "win32":
        return None
    # A wheel of pyopencl brings its own loader. Any other build uses the system's.
    for bundled in package.with_name("pyopencl.libs").glob("opencl-*.dll"):
        return str(bundled)
    return "OpenCL.dll"


def systems_loader() -> str | None:
    """Load the loader that a program in C gets here, and return its file. None if there is none."""
    names = {"win32": "OpenCL.dll", "darwin": "/System/Library/Frameworks/OpenCL.framework/OpenCL"}
    try:
        loader = load_library(names.get(sys.platform, "libOpenCL.so.1"))
        address = ctypes.cast(loader["clGetPlatformIDs"], ctypes.c_void_p).value
        return library_at(address)
    except (OSError, AttributeError):
        return None


def registered_drivers(environ: Mapping[str, str]) -> list[tuple[str, str]] | None:
    """Return the drivers that the loader is told of, on a system that has no .icd files.

    Each pair is where the driver is registered, and the driver's library. For a driver that a
    variable names, the library stands in both places. On macOS the list is empty, because the one
    driver there is part of the system.

    Returns None if this system does use .icd files, which the caller must then read.
    """
    if sys.platform == "win32":
        from .windows.registry import registered_drivers as drivers_in_the_registry

        drivers = []
        if heeds_its_variables():
            for library in environ.get("OCL_ICD_FILENAMES", "").split(";"):
                if library:
                    drivers.append((library, library))
        return drivers + drivers_in_the_registry()
    if sys.platform == "darwin":
        return []
    return None


def heeds_its_variables() -> bool:
    """Return False if a loader ignores variables such as OCL_ICD_FILENAMES in this process.

    On Windows it does so in a process that runs as an administrator.
    """
    if sys.platform == "win32":
        return not ctypes.WinDLL("shell32").IsUserAnAdmin()
    return True


def lacks_apples_driver(platforms: Iterable[str]) -> bool:
    """Return True if this is macOS, and the platform that macOS always has is not among these."""
    return sys.platform == "darwin" and "Apple" not in platforms


# Loading a library.


def load_library(name: str) -> ctypes.CDLL:
    """Load a library by its name or its path, in the way that a loader loads a driver.

    Raises `MissingLibraryError` if the library or one that it needs is absent,
    `ForeignLibraryError` if it is for another architecture, and `OSError` for any other fault.
    """
    if sys.platform == "win32":
        try:
            with _with_the_systems_error():
                return dlls.load(name)
        except FileNotFoundError:
            # Windows gives the same error for an absent DLL and for one whose dependency is absent.
            if any(Path(file).is_file() for file in possible_files(name, {})):
                raise MissingLibraryError(f"a DLL that {name} needs") from None
            raise MissingLibraryError(name) from None

    try:
        with _with_the_systems_error():
            return ctypes.CDLL(name, os.RTLD_LAZY)
    except OSError as error:
        # The linker also says "No such file" of a library for another processor. Test that first.
        architecture = _foreign_architecture(name)
        if architecture:
            raise ForeignLibraryError(architecture) from None

        # `dlopen` has no error codes, only this text.
        missing, is_missing, _ = str(error).partition(": cannot open shared object file: No such")
        if is_missing:
            raise MissingLibraryError(missing) from None
        raise


def old_library_in(error: OSError) -> tuple[str, str] | None:
    """Recognise an error which says that a library cannot load because a dependency is too old.

    Returns the path at which the linker has found that dependency, and the linker's words for what
    the dependency lacks. Returns None for any other error.
    """
    # `dlopen` has no error codes, only this text.
    match = re.match(r"(.+?): (version `[^']+' not found.*)", str(error))
    if match is None:
        return None
    return match[1], match[2]


@contextmanager
def _with_the_systems_error() -> Iterator[None]:
    """Raise the system's own error for a library that does not load inside the block.

    In a frozen program, PyInstaller wraps that error in a guess of its own, which hides the cause.
    """
    try:
        yield
    except OSError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise


def _foreign_architecture(name: str) -> ElfTarget | None:
    """Say what the library of this name is built for, if no file of that name suits this program.

    Returns None if a file does suit this program, or if there is no such file at all.
    """
    from .libraries import file_of, foreign_architecture, linker_folders

    file = file_of(name, linker_folders(os.environ))
    if file is None:
        return None
    return foreign_architecture(file)


def possible_files(library: str, environ: Mapping[str, str]) -> list[str]:
    """Return the files that decide which library a name stands for. They need not exist.

    What is known about a driver stays true only while none of these files changes or appears.
    """
    is_a_path = Path(library).name != library
    if is_a_path:
        return [str(Path(library).absolute())]
    if sys.platform == "win32":
        return [str(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", library))]

    files = ["/etc/ld.so.cache"]
    for folder in environ.get("LD_LIBRARY_PATH", "").split(":"):
        if folder:
            files.append(f"{folder}/{library}")
    return files


# Libraries that are already loaded.


def loaded_library(name: str) -> ctypes.CDLL | None:
    """Return the library if this process has already loaded it, or else None. Never loads it."""
    if sys.platform == "win32":
        return dlls.loaded(name)
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def library_at(address: int | None) -> str | None:
    """Return the file that holds the code at ``address``, or None if the system cannot tell."""
    if sys.platform == "win32":
        return dlls.file_at(address)

    # This is C's Dl_info: four pointers, of which the first is to the file's name.
    info = (ctypes.c_void_p * 4)()
    is_found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    if not is_found or not info[0]:
        return None
    return os.path.realpath(os.fsdecode(ctypes.string_at(info[0])))


def was_loaded_before_fork(driver: ctypes.CDLL) -> bool:
    """Return True if ``driver`` came to this process through a fork, and has not run here since.

    Such a driver has lost its threads, and would hang. A handler for forks could not tell this,
    because clpolicy may be imported only after the fork. So we ask Linux, and return False on any
    other system.

    A fork does not copy the page tables of a library's code, whereas loading a library runs some of
    its code. So a driver was inherited if none of its code is resident in this process.
    """
    with suppress(OSError, IndexError, AttributeError):
        fields_after_the_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        flags = fields_after_the_name[_FLAGS_FIELD]
        entry_point = ctypes.cast(driver.clGetExtensionFunctionAddress, ctypes.c_void_p).value
        if not int(flags) & _FORKED_WITHOUT_EXEC:
            return False
        file = library_at(entry_point)
        if not file:
            return False

        # Find the resident size (Rss) of each executable mapping (r-xp) of the driver's file.
        pattern = rb" r-xp .* %s\n(?:.*\n)*?Rss: *([0-9]+)" % re.escape(os.fsencode(file))
        resident_sizes = re.findall(pattern, Path("/proc/self/smaps").read_bytes())
        return set(resident_sizes) == {b"0"}
    return False
