"""Explain why OpenCL does not list a phone's GPU, for a program under Android, as in Termux.

`chains.py` calls this in place of its usual tests, because Android has no drivers to install or
register. The phone's maker puts the one driver in /vendor, where nobody can install another.

That driver is a whole OpenCL library. It takes the place of the *loader*, which elsewhere is the
library that finds the drivers through .icd files. Often no loader can load Android's driver, so
clpolicy never tries to add it to the loader's drivers.
"""

from __future__ import annotations

from posixpath import basename, dirname

from ..machines.missing_gpu import Cause
from .inquiry import Diagnosis
from .shadows import is_on_the_library_path
from .system import System
from .unknown import what_was_printed

_LOADERS_NAME = "libOpenCL.so"
# Any other name in /etc/os-release is that of a Linux distribution that runs on top of Android.
_NAMES_OF_ANDROID = ("", "android", "termux")
_IN_TERMUX = "in Termux, the package `opencl-vendor-driver` is made for this"


def diagnose_on_android(system: System) -> Diagnosis:
    """Say why OpenCL does not list the phone's one GPU."""
    library = _androids_driver(system)
    if library is None:
        return Diagnosis(
            Cause.NO_OPENCL_DRIVER,
            f"there is no {_LOADERS_NAME} for this program in /vendor/lib64",
            "compute on the CPU: only the device's maker can supply an OpenCL driver for Android",
        )

    if system.place.distribution not in _NAMES_OF_ANDROID:
        return Diagnosis(
            Cause.UNSUPPORTED,
            f"{library} is built for Android, and this program for {system.place.distribution}",
            "run the program on Android itself, as in Termux, and not in a distribution on it",
        )

    if is_on_the_library_path(library, system.variables):
        evidence = f"{library} is there, and LD_LIBRARY_PATH names its folder"
        fix = "check that pyopencl takes that library, and brings no loader of its own"
        return Diagnosis(Cause.UNKNOWN, evidence + what_was_printed(system), fix)

    # Only a library that has the loader's name can take the loader's place on the linker's path.
    if basename(library) == _LOADERS_NAME:
        fix = f"put {dirname(library)} first on LD_LIBRARY_PATH, so that it goes before the loader"
    else:
        fix = f"try naming {library} in an .icd file"
    evidence = f"Android's driver is {library}, and this program's OpenCL does not look there"
    return Diagnosis(Cause.NOT_REGISTERED, evidence, f"{fix}; {_IN_TERMUX}")


def _androids_driver(system: System) -> str | None:
    """Return the path of the phone's driver for this program's architecture, if there is one."""
    # On Android, only the folders of the phone's maker were searched, so any library is the driver.
    for library in system.libraries:
        if not library.architecture:
            return library.path
    return None
