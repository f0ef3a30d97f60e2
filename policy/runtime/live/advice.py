"""The likely fix for a fault of a driver or a device."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..isolation.vetting import DriverFault
from ..opencl.faults import Fault, FaultKind, Stage
from ..opencl.loader import Driver
from ..store.records import is_writable, user_cache_folder

_POCL = "Portable Computing Language"


def fix_for_device(fault: Fault) -> str | None:
    """Return advice only where the cause can be told."""
    is_pocl = fault.device is not None and fault.device.platform == _POCL
    if fault.kind is FaultKind.HANG:
        return "if it is only slow, raise CLPOLICY_DRIVER_TIMEOUT"
    if fault.kind is FaultKind.BUSY:
        return "check that no other process holds the device or fills its memory"
    if fault.stage is Stage.CONTEXT and not fault.is_fatal:
        return (
            "check that no other process holds the device, and that you may open its files in /dev"
        )
    # A compiler gives no code for this, only its log.
    if is_pocl and "unknown target CPU" in fault.log:
        return "this PoCL is too old for this CPU: install clpolicy's extra `intel-cpu`"
    if is_pocl and fault.stage is Stage.RUNNING and not all(map(shutil.which, ("ld", "gcc"))):
        missing = "gcc" if shutil.which("ld") else "ld"
        return (
            "PoCL links each kernel with `ld` and gcc's libraries, and there is no "
            f"`{missing}` on the PATH: install binutils and gcc, or clpolicy's extra `intel-cpu`"
        )
    return None


def fix_for_driver(driver: Driver, failed: DriverFault) -> str:
    fault = failed.faults[-1]
    is_variable = driver.file == driver.library
    removal = "unset the variable that names it" if is_variable else "remove that file"
    if driver.library != driver.library.strip("\ufeff \t\r"):
        return "the .icd file must hold just the library's name: no spaces, no Windows line end"
    if failed.shortage:
        return f"the host may be at fault: {failed.shortage}"
    if fault.kind is FaultKind.MISSING_LIBRARY:
        return f"install the package that provides {fault.detail}, or {removal}"
    if failed.clashes_with:
        return "these drivers clash in one process: keep one of them"
    return fix_for_device(fault) or f"reinstall the driver and reboot, or {removal}"


def fix_for_empty_platform(name: str) -> str | None:
    """Say why a platform that is otherwise healthy may show no device."""
    if name == "rusticl" and not os.environ.get("RUSTICL_ENABLE"):
        return (
            "rusticl shows no device until it is enabled: set RUSTICL_ENABLE to radeonsi, iris, ..."
        )
    cache = Path(os.environ.get("POCL_CACHE_DIR") or user_cache_folder("pocl")).absolute()
    if name == _POCL and not is_writable(cache):
        return f"PoCL needs a cache, and cannot write {cache}: set POCL_CACHE_DIR to another folder"
    return None
