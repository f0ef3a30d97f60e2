"""Each driver's health, found out afresh, with the likely mend for each fault."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from ...errors import PolicyError
from .isolation import system_obstacle
from .loader import Driver, installed_drivers
from .trial import Result, Trial
from .vetting import Vetting

_LINKER = "PoCL links each kernel with `ld` and gcc's libraries: install binutils and gcc"
_RUSTICL = "rusticl shows no device until it is enabled: set RUSTICL_ENABLE to radeonsi, iris, ..."


class DeviceHealth(NamedTuple):
    name: str
    platform: str
    kernel: str  # correct, failed, or not run


class Health(NamedTuple):
    file: str
    library: str
    loads: bool
    devices: list[DeviceHealth]
    fault: str | None
    mend: str | None


def examine(timeout: float) -> Iterator[Health]:
    """Renews the verdicts that binding goes by."""
    if obstacle := system_obstacle():
        raise PolicyError(f"drivers cannot be tried one by one: {obstacle}; try `clpolicy devices`")
    drivers = installed_drivers()
    with Vetting(drivers, timeout, renew=True) as vetting:
        vetted = vetting.finish()
    for driver in dict.fromkeys(drivers):
        fault, result = vetted.faults.get(driver), None
        if driver in vetted.safe or "when loaded with" in (fault or ""):
            uncached = os.environ | {"POCL_KERNEL_CACHE": "0"}  # or it would not need its linker
            with Trial([driver], timeout, uncached, kernel=True) as trial:
                result = trial.result()
            fault = result.verdict.fault or fault
        loads = result is not None or "while loading" not in (fault or "")
        devices = list(_devices(result)) if result else []
        platforms = [p.answers.get("PLATFORM_NAME", "") for p in result.listing] if result else []
        mend = _mend(driver, fault, platforms) if fault else None
        if "rusticl" in platforms and not devices and not os.environ.get("RUSTICL_ENABLE"):
            mend = mend or _RUSTICL
        yield Health(driver.file, driver.library, loads, devices, fault, mend)


def _devices(result: Result) -> Iterator[DeviceHealth]:
    for platform in result.listing:
        for _, answers in platform.devices:
            untested = "failed" if result.verdict.fault else "not run"
            kernel = "correct" if "TESTED" in answers else untested
            yield DeviceHealth(answers["NAME"], platform.answers["PLATFORM_NAME"], kernel)


def _mend(driver: Driver, fault: str, platforms: list[str]) -> str:
    removal = (
        "unset the variable that names it" if driver.file == driver.library else "remove that file"
    )
    if driver.library != driver.library.strip("\ufeff \t\r"):
        return "the .icd file must hold just the library's name: no spaces, no Windows line end"
    if missing := re.search(r"loading: (.*): cannot open shared object file", fault):
        return f"install the package that provides {missing[1]}, or {removal}"
    if "when loaded with" in fault:
        return "these drivers clash in one process: keep one of them"
    if "test kernel" in fault and "Portable Computing Language" in platforms:
        return _LINKER + ("" if shutil.which("ld") else " (there is no `ld` on the PATH)")
    if fault.startswith("hung"):
        return f"if it is only slow, raise CLPOLICY_DRIVER_TIMEOUT; else reinstall it, or {removal}"
    if fault.startswith("failed while making a context"):
        return (
            "check that no other process holds the device, and that you may open its files in /dev"
        )
    return f"reinstall the driver and reboot, or {removal}"
