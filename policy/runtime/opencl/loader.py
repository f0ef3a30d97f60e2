"""pyopencl's ICD loader, and the drivers that it is expected to load.

Loaders differ in their variables and in their built-in folder, so both are read from the loader's
own file. That is still a guess. `isolation/vetting.py` holds it against what the loader loads.
"""

from __future__ import annotations

import ctypes
import os
import re
import site
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from .capi import Api, library_at

RUN_VARIABLE = "CLPOLICY_RUN"
_SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_LONGEST_PATH = 4096
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class Driver(NamedTuple):
    """An OpenCL driver, as a loader is told of it."""

    file: str  # what names it: an .icd file, or the library itself
    library: str

    def __str__(self) -> str:
        return self.file if self.file == self.library else f"{self.file} ({self.library})"


class _Conventions(NamedTuple):
    """Where one loader looks for drivers."""

    variables: frozenset[str]
    folder: str
    reads_subfolders: bool


@cache
def pyopencl_folder() -> Path:
    package = find_spec("pyopencl")
    if package is None or package.origin is None:
        raise PolicyError("pyopencl is not installed")
    return Path(package.origin).parent


@cache
def loader_library() -> str:
    """Return a library through which pyopencl's own loader is reached. Imports nothing."""
    if sys.platform == "win32":
        in_wheel = pyopencl_folder().with_name("pyopencl.libs").glob("opencl-*.dll")
        return str(next(in_wheel, "OpenCL.dll"))
    if "pyopencl._cl" in sys.modules:  # a frozen program has no folder to search
        return str(sys.modules["pyopencl._cl"].__file__)
    extension = PathFinder.find_spec("_cl", [str(pyopencl_folder())])
    if extension is None or extension.origin is None:
        raise PolicyError("pyopencl is not installed")
    return extension.origin


def wheel_folder() -> Path:
    """Return the folder where `pyopencl[pocl]` puts its driver."""
    return pyopencl_folder() / ".libs"


def installed_drivers() -> list[Driver]:
    """Return the drivers in the order in which the loader takes them, repeats included."""
    conventions = _conventions()
    known = {name: os.environ.get(name, "") for name in conventions.variables}
    drivers = [Driver(name, name) for name in known.get("OCL_ICD_FILENAMES", "").split(":") if name]
    default = Path(known.get("OPENCL_VENDOR_PATH") or conventions.folder)
    vendors = known.get("OCL_ICD_VENDORS", "")
    if not _names_one_driver(vendors):
        drivers += _in_folder(Path(vendors or default), conventions.reads_subfolders)
        return drivers + (wheel_drivers() if "PYOPENCL_HOME" in known else [])
    if not vendors.endswith(".icd"):
        return [*drivers, Driver(vendors, vendors)]
    in_default = [] if "/" in vendors else _named_by(default / vendors)
    return drivers + (in_default or _named_by(Path(vendors)))


def wheel_drivers() -> list[Driver]:
    """Return the drivers in pyopencl's wheel, by whole paths, which any loader can open."""
    found = _in_folder(wheel_folder(), with_subfolders=False)
    return [driver._replace(library=str(wheel_folder() / driver.library)) for driver in found]


def embedded_drivers(installed: list[Driver]) -> list[Driver]:
    """Return the driver of the extra `intel-cpu`, if it is there and no loader would find it.

    Like the wheel's PoCL, it is left out where `OCL_ICD_VENDORS` names a single driver. Under
    `clpolicy run` it is among the installed ones, if it was chosen.
    """
    if _names_one_driver(os.environ.get("OCL_ICD_VENDORS", "")) or os.environ.get(RUN_VARIABLE):
        return []
    user = site.USER_BASE if site.ENABLE_USER_SITE else None
    for prefix in filter(None, (sys.prefix, f"{sys.prefix}/local", user, sys.base_prefix)):
        if (library := Path(prefix, "lib/libintelocl.so")).is_file():
            listed = {os.path.realpath(driver.library) for driver in installed}
            is_listed = os.path.realpath(library) in listed
            return [] if is_listed else [Driver(str(library), str(library))]
    return []


def possible_files(library: str) -> list[str]:
    """Return the files that decide what a library's name means to the dynamic linker."""
    if "/" in library:
        return [str(Path(library).absolute())]
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    return ["/etc/ld.so.cache", *(f"{folder}/{library}" for folder in folders)]


@cache
def _conventions() -> _Conventions:
    variables = "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH", "PYOPENCL_HOME"
    try:
        content = Path(Api(loader_library()).library_of_loader() or "").read_bytes()
    except OSError:
        return _Conventions(frozenset(variables), _SYSTEM_FOLDER, reads_subfolders=False)
    end = content.find(b"/OpenCL/vendors")
    built_in = re.match(rb"/[^\0]*", content[content.rfind(b"\0", 0, end) + 1 :][:_LONGEST_PATH])
    folder = os.fsdecode(built_in[0]) if end >= 0 and built_in else _SYSTEM_FOLDER
    # conda-forge patches its loader to follow the link that `ocl-icd-system` puts in its folder.
    is_conda = Path(folder, "../../../conda-meta").is_dir()
    return _Conventions(frozenset(v for v in variables if v.encode() in content), folder, is_conda)


def _names_one_driver(vendors: str) -> bool:
    return bool(vendors) and not os.path.isdir(vendors)  # noqa: PTH112  (which never raises)


def _in_folder(folder: Path, with_subfolders: bool) -> list[Driver]:
    drivers = []
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.suffix == ".icd":
                drivers += _named_by(entry)
            elif with_subfolders:
                drivers += _in_folder(entry, with_subfolders=False)
    return drivers


def _named_by(icd: Path) -> list[Driver]:
    with suppress(OSError), icd.open("rb") as file:
        # Like the loader, drop the line feed and nothing else.
        line = file.readline(_LONGEST_PATH).removesuffix(b"\n").partition(b"\0")[0]
        return [Driver(str(icd), os.fsdecode(line))] if line else []
    return []


def was_loaded_before_fork(name: str) -> bool:
    """Whether a loaded driver came to this process through a fork, and has not run in it since.

    A fork does not copy the page tables of a library's code, and loading one runs some of it.
    """
    with suppress(OSError, IndexError, AttributeError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        if not int(flags) & _FORKED_WITHOUT_EXEC:
            return False
        entry = ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_LAZY).clGetExtensionFunctionAddress
        file = os.fsencode(library_at(ctypes.cast(entry, ctypes.c_void_p).value) or name)
        code = rb" r-xp .* %s\n(?:.*\n)*?Rss: *([0-9]+)" % re.escape(file)
        return set(re.findall(code, Path("/proc/self/smaps").read_bytes())) == {b"0"}
    return False
