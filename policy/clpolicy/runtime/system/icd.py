"""How this system loads an OpenCL loader and its drivers, the installable client drivers."""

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

INTELS_CPU_DRIVER = (
    "Library/bin/intelocl64.dll" if sys.platform == "win32" else "lib/libintelocl.so"
)
"""Where the extra `intel-cpu` puts its driver, below Python's prefix."""

# Under this variable, glibc names each library that it looks for and each that it loads. Only so
# can a child that dies in the middle of `dlopen` tell which files its fault depends on.
LINKER_TRACE = {"LD_DEBUG": "libs,files"}
LINKER_LINE = (
    rb"\s*[0-9]+:\t"
    rb"(?:\s*(?:(?P<loaded>calling init: )|(?:trying )?file=)(?P<path>/.*?)( \[.*)?$)?"
)

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class MissingLibraryError(OSError):
    """A library, or one that it needs, does not exist. The text is its name."""


class ForeignLibraryError(OSError):
    """A library is built for another architecture. The text names that."""

    def __init__(self, architecture: ElfTarget) -> None:
        super().__init__(str(architecture))
        # Such a driver is installed beside its 64-bit twin, and loaders pass over it.
        self.is_for_32_bit_programs = architecture.bits == 32 and sys.maxsize > 2**32


def loader_beside(package: Path) -> str | None:
    """Return pyopencl's loader, on a system where its extension module does not lead to it."""
    if sys.platform != "win32":
        return None
    return str(next(package.with_name("pyopencl.libs").glob("opencl-*.dll"), "OpenCL.dll"))


def systems_loader() -> str | None:
    """Return the loader that a program in C gets on this system, or None if there is none."""
    names = {"win32": "OpenCL.dll", "darwin": "/System/Library/Frameworks/OpenCL.framework/OpenCL"}
    try:
        loader = load_library(names.get(sys.platform, "libOpenCL.so.1"))
        return library_at(ctypes.cast(loader["clGetPlatformIDs"], ctypes.c_void_p).value)
    except (OSError, AttributeError):
        return None


def registered_drivers(environ: Mapping[str, str]) -> list[tuple[str, str]] | None:
    """Return what names each driver to the loader, and its library. None stands for .icd files."""
    if sys.platform == "win32":
        from .windows.registry import registered_drivers as in_the_registry

        listed = environ.get("OCL_ICD_FILENAMES", "") if heeds_its_variables() else ""
        return [(name, name) for name in listed.split(";") if name] + in_the_registry()
    return [] if sys.platform == "darwin" else None


def heeds_its_variables() -> bool:
    """Whether a loader does: on Windows it ignores them in an elevated process."""
    if sys.platform == "win32":
        return not ctypes.WinDLL("shell32").IsUserAnAdmin()
    return True


def lacks_apples_driver(platforms: Iterable[str]) -> bool:
    """Whether this is macOS, and none of these is the platform that it always has."""
    return sys.platform == "darwin" and "Apple" not in platforms


def load_library(name: str) -> ctypes.CDLL:
    """Load a driver as a loader does. Raises `OSError`."""
    if sys.platform == "win32":
        try:
            with _with_the_systems_error():
                return dlls.load(name)
        except FileNotFoundError:
            is_there = any(Path(file).is_file() for file in possible_files(name, {}))
            raise MissingLibraryError(f"a DLL that {name} needs" if is_there else name) from None
    try:
        with _with_the_systems_error():
            return ctypes.CDLL(name, os.RTLD_LAZY)
    except OSError as error:
        # dlopen has no error codes, only this text.
        missing, is_missing, _ = str(error).partition(": cannot open shared object file: No such")
        # It says the same of a library for another processor.
        if architecture := _foreign_architecture(name):
            raise ForeignLibraryError(architecture) from None
        if is_missing:
            raise MissingLibraryError(missing) from None
        raise


def old_library_in(error: OSError) -> tuple[str, str] | None:
    """Read the linker's refusal of a library that was given too old a copy of another.

    Returns that copy's path, and the linker's words for what it lacks. Returns None for any other
    error. `dlopen` has no error codes, only this text.
    """
    found = re.match(r"(.+?): (version `[^']+' not found.*)", str(error))
    return (found[1], found[2]) if found else None


@contextmanager
def _with_the_systems_error() -> Iterator[None]:
    """Raise the error of loading a library itself. PyInstaller wraps it in a guess of its own."""
    try:
        yield
    except OSError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise


def _foreign_architecture(name: str) -> ElfTarget | None:
    """Say what the library of this name is built for, if no such library is built for us."""
    from .libraries import file_of, foreign_architecture, linker_folders

    file = file_of(name, linker_folders(os.environ))
    return foreign_architecture(file) if file else None


def loaded_library(name: str) -> ctypes.CDLL | None:
    """Return the library if this process has already loaded it. Never loads it."""
    if sys.platform == "win32":
        return dlls.loaded(name)
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def library_at(address: int | None) -> str | None:
    """Return the file that holds the code at this address, where the system can tell."""
    if sys.platform == "win32":
        return dlls.file_at(address)
    found = (ctypes.c_void_p * 4)()  # a Dl_info, which starts with the file's name
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found) or not found[0]:
        return None
    return os.path.realpath(os.fsdecode(ctypes.string_at(found[0])))


def possible_files(library: str, environ: Mapping[str, str]) -> list[str]:
    """Return the files that decide what a library's name means to the dynamic linker."""
    if Path(library).name != library:
        return [str(Path(library).absolute())]
    if sys.platform == "win32":
        return [str(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32", library))]
    folders = filter(None, environ.get("LD_LIBRARY_PATH", "").split(":"))
    return ["/etc/ld.so.cache", *(f"{folder}/{library}" for folder in folders)]


def was_loaded_before_fork(driver: ctypes.CDLL) -> bool:
    """Whether a driver came to this process through a fork, and has not run in it since.

    A fork does not copy the page tables of a library's code, and loading one runs some of it. No
    handler for forks could tell: clpolicy may be first imported in the child.
    """
    with suppress(OSError, IndexError, AttributeError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        entry = ctypes.cast(driver.clGetExtensionFunctionAddress, ctypes.c_void_p).value
        if int(flags) & _FORKED_WITHOUT_EXEC and (file := library_at(entry)):
            code = rb" r-xp .* %s\n(?:.*\n)*?Rss: *([0-9]+)" % re.escape(os.fsencode(file))
            return set(re.findall(code, Path("/proc/self/smaps").read_bytes())) == {b"0"}
    return False
