"""The ICD loader: which drivers it would load, and making it load only some."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError

STEERING_VARIABLES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "PYOPENCL_HOME")
_SYSTEM_FOLDER = "/etc/OpenCL/vendors"
_LONGEST_PATH = 4096


class Driver(NamedTuple):
    file: str  # what names it to the loader: an .icd file, or the library itself
    library: str

    def __str__(self) -> str:
        return self.file if self.file == self.library else f"{self.file} ({self.library})"


@cache
def loader_library() -> str:
    """A library through which pyopencl's own loader is reached. Imports nothing."""
    if sys.platform == "win32":
        return "OpenCL.dll"
    package = find_spec("pyopencl")
    folders = list(package.submodule_search_locations or ()) if package else []
    extension = PathFinder.find_spec("_cl", folders)
    if extension is None or extension.origin is None:
        raise PolicyError("pyopencl is not installed")
    return extension.origin


def wheel_folder() -> Path:
    return Path(loader_library()).with_name(".libs")


def installed_drivers() -> list[Driver]:
    """In the order in which ocl-icd loads them, repeats included."""
    names = filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(":"))
    drivers = [Driver(name, name) for name in names]
    default = Path(os.environ.get("OPENCL_VENDOR_PATH") or _default_folder())
    vendors = os.environ.get("OCL_ICD_VENDORS")
    if not vendors or os.path.isdir(vendors):  # noqa: PTH112  (which never raises)
        return drivers + _in_folder(Path(vendors or default)) + _in_folder(wheel_folder())
    if not vendors.endswith(".icd"):
        return [*drivers, Driver(vendors, vendors)]
    in_default = [] if "/" in vendors else _named_by(default / vendors)
    return drivers + (in_default or _named_by(Path(vendors)))


def _default_folder() -> Path:
    """The wheel's loader reads the system's folder; conda's has one in its environment."""
    in_prefix = Path(sys.base_prefix, "etc/OpenCL/vendors")
    return in_prefix if in_prefix.is_dir() and not wheel_folder().is_dir() else Path(_SYSTEM_FOLDER)


def _in_folder(folder: Path) -> list[Driver]:
    with suppress(OSError):
        files = [file for file in folder.iterdir() if file.suffix == ".icd"]
        return [driver for file in files for driver in _named_by(file)]
    return []


def _named_by(icd: Path) -> list[Driver]:
    with suppress(OSError), icd.open("rb") as file:
        # Like the loader, drop the line feed and nothing else.
        line = file.readline(_LONGEST_PATH).removesuffix(b"\n").partition(b"\0")[0]
        return [Driver(str(icd), os.fsdecode(line))] if line else []
    return []


def possible_files(driver: Driver) -> list[Path]:
    """The files that decide what the library's name means to the dynamic linker."""
    if "/" in driver.library:
        return [Path(driver.library).absolute()]
    folders = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), str(wheel_folder())]
    return [Path("/etc/ld.so.cache"), *(Path(f, driver.library) for f in folders if f)]


def is_loaded(driver: Driver) -> bool:
    try:
        ctypes.CDLL(driver.library, os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return False
    return True


def steering(drivers: Sequence[Driver], folder: Path, base: Mapping[str, str]) -> dict[str, str]:
    """Fill an empty folder, and return the environment in which only these drivers load."""
    for number in range(len(drivers)):
        (folder / f"{number:04}.icd").touch()
    # The loader takes a folder's files unsorted, and its order decides that of equal platforms.
    for file, driver in zip(list(folder.iterdir()), drivers, strict=True):
        file.write_bytes(os.fsencode(driver.library) + b"\n")
    environ = dict(base) | dict.fromkeys(("OCL_ICD_VENDORS", "PYOPENCL_HOME"), str(folder))
    environ.pop("OCL_ICD_FILENAMES", None)  # an empty one corrupts the loader's heap
    return environ
