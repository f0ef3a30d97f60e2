"""Word the advice of `clpolicy doctor` for a driver that fails, or that lists no device.

A *fault* is one thing that went wrong when a driver was tried, and a `Problem` holds all of a
driver's faults. A *fix* is a short text that tells the user what to try.

`doctor.py` asks for a fix here. If the driver turns out to be why OpenCL does not list some GPU,
`doctor.py` shows the fix of `diagnosis/` instead, which knows more about that GPU.

These fixes look at the live system, for example to see where the dynamic linker finds a library.
That is why they stand apart from `problems.py`, which is pure.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...diagnosis.installing import reinstall_in_words
from ...diagnosis.shadows import fix_for_an_old_library, try_without
from ...facts.vendors import POCL_PLATFORM
from ..opencl.devices import Device
from ..opencl.faults import Fault, FaultKind, Stage
from ..opencl.loader import Driver
from ..store import is_writable, user_cache_folder
from ..system.host import missing_link_tool
from ..system.libraries import file_of, linker_folders, shadowing_copies
from ..system.place import read_place
from ..system.root import Root
from .problems import Problem, fix_for_device

# An editor may leave these around the name in an .icd file: a byte-order mark, blanks, and the
# carriage return of a Windows line end. The loader takes them for a part of the name.
_STRAY_CHARACTERS = "\ufeff \t\r"


def fix_for_driver(driver: Driver, problem: Problem, environ: Mapping[str, str]) -> str:
    """Return the fix for the last of a driver's faults. The surest causes are tested first."""
    fault = problem.cause[-1]
    # The place is what this program runs in. If that is a package in which the user can change no
    # file, `unless_packaged` advises asking the package's publisher instead.
    place = read_place(environ, Root())

    if driver.library != driver.library.strip(_STRAY_CHARACTERS):
        fix = "the .icd file must hold just the library's name: no spaces, no Windows line end"
        return place.unless_packaged(fix, driver.file)
    if problem.shortage:  # The host lacked something, such as disk space, during the try.
        return f"the host may be at fault: {problem.shortage}"
    if fault.kind is FaultKind.OLD_LIBRARY:
        return fix_for_an_old_library(fault.detail, environ, place)
    if fault.kind is FaultKind.MISSING_LIBRARY:
        fix = f"install the package that provides {fault.detail}, or {_how_to_unregister(driver)}"
        return place.unless_packaged(fix, driver.file)
    if problem.drivers:  # The driver works alone, and fails only beside these others.
        return place.unless_packaged("these drivers clash in one process: keep one of them")

    devices_fix = fix_for_device(fault, _device_of(fault, problem), missing_link_tool())
    if devices_fix:
        return devices_fix

    # The cause is not known. But a driver that fails as it loads may have been given another
    # program's copy of a library, in place of the system's.
    fix = f"{reinstall_in_words('the driver', place)} and reboot, or {_how_to_unregister(driver)}"
    library = file_of(driver.library, linker_folders(environ))
    if library and fault.stage is Stage.LOADING:
        copies = [str(copy) for copy in shadowing_copies(library, environ)]
        if copies:
            fix = f"{try_without(copies)}. If it still fails, {fix}"
    return place.unless_packaged(fix, driver.file)


def _device_of(fault: Fault, problem: Problem) -> Device | None:
    """Return the device on which one of a problem's faults happened, or None if it was on none."""
    for device in problem.devices:
        if device.key == fault.device:
            return device
    return None


def _how_to_unregister(driver: Driver) -> str:
    """Say how to keep the loader from loading a driver. The report has just named its file."""
    if driver.file == driver.library:  # No file or key registers it.
        return "unset the variable that names it"
    if driver.file.startswith("HKLM\\"):
        return "remove the value that names it from that key of the registry"
    return "remove that file"


def fix_for_empty_platform(name: str, environ: Mapping[str, str]) -> str | None:
    """Say why a healthy platform of this name shows no device. Returns None if that is unknown."""
    if name == "rusticl" and not environ.get("RUSTICL_ENABLE"):
        return (
            "only if you want this driver: rusticl shows no device until you set RUSTICL_ENABLE "
            "to radeonsi, iris, ..."
        )

    cache = Path(environ.get("POCL_CACHE_DIR") or user_cache_folder("pocl")).absolute()
    if name == POCL_PLATFORM and not is_writable(cache):
        return f"PoCL needs a cache, and cannot write {cache}: set POCL_CACHE_DIR to another folder"
    return None
