"""Why OpenCL does not list a phone's GPU, as under Termux.

The phone's maker puts the driver in /vendor, where nobody can install another. It is a whole OpenCL
library, and often one that no loader can take, so clpolicy never adds it.
"""

from __future__ import annotations

from posixpath import basename, dirname

from ..machines.missing_gpu import Cause
from .case import Diagnosis
from .shadows import is_on_the_library_path
from .system import System
from .unknown import what_was_printed

_LOADERS_NAME = "libOpenCL.so"
_IN_TERMUX = "in Termux, the package `opencl-vendor-driver` is made for this"


def diagnose_on_android(system: System) -> Diagnosis:
    """Diagnose the phone's one GPU. Of the system's libraries, only Android's own were sought."""
    library = next((file.path for file in system.libraries if not file.architecture), None)
    if library is None:
        return Diagnosis(
            Cause.NO_OPENCL_DRIVER,
            f"there is no {_LOADERS_NAME} for this program in /vendor/lib64",
            "compute on the CPU: only the device's maker can supply an OpenCL driver for Android",
        )
    if system.place.distribution not in ("", "android", "termux"):
        return Diagnosis(
            Cause.UNSUPPORTED,
            f"{library} is built for Android, and this program for {system.place.distribution}",
            "run the program on Android itself, as in Termux, and not in a distribution on it",
        )
    if is_on_the_library_path(library, system.variables):
        evidence = f"{library} is there, and LD_LIBRARY_PATH names its folder"
        fix = "check that pyopencl takes that library, and brings no loader of its own"
        return Diagnosis(Cause.UNKNOWN, evidence + what_was_printed(system), fix)

    evidence = f"Android's driver is {library}, and this program's OpenCL does not look there"
    fix = f"put {dirname(library)} first on LD_LIBRARY_PATH, so that it goes before the loader"
    if basename(library) != _LOADERS_NAME:
        fix = f"try naming {library} in an .icd file"
    return Diagnosis(Cause.NOT_REGISTERED, evidence, f"{fix}; {_IN_TERMUX}")
