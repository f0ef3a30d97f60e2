"""What a child process found out, and keeping that so as not to ask again."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..opencl.faults import DeviceKey, Fault, FaultKind, Stage
from ..opencl.listing import PlatformListing, devices_in
from ..opencl.loader import loader_library
from ..store import records
from .jobs import Job, ProgramLoad

BUILD_TIMEOUT_FACTOR = 6  # a build may take this many times the timeout of other steps

_GOOD_SECONDS = 30 * 24 * 3600
_FAILED_SECONDS = 3600
_DRIVER_ERROR_SECONDS = 60  # an error while listing costs little to find again, and often passes

# The starts of the names of the variables that drivers, layers and the dynamic linker read.
_VARIABLES = (
    "AMD_", "CL_", "CLOVER_", "CLVK_", "CUDA_", "DRI_", "GALLIUM_", "GPU_", "HIP_", "HSA_", "IGC_",
    "LD_", "LP_", "MESA_", "NEO", "NVIDIA_", "OCL", "OPENCL_", "POCL_", "RADV_", "ROC", "RUSTICL_",
    "VK_", "ZE_", "ZES_", "CLPOLICY_VISIBLE",
)  # fmt: skip
# These say which drivers load. A job names its drivers, or its device's, by itself.
_STEERING = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH")
# A compiler finds its linker and its folders through these, so a failure holds only under them.
_SURROUNDINGS = ("PATH", "LIBRARY_PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR")


class Report:
    """All that is known of one run of a job."""

    def __init__(self) -> None:
        self.stage = Stage.LOADING  # the last one that was entered
        self.device: DeviceKey | None = None  # of that stage
        self.faults: list[Fault] = []
        self.listing: tuple[PlatformListing, ...] = ()
        self.figures: dict[str, float] = {}
        self.hung_after: float | None = None  # the timeout that was in force
        self.was_killed = False  # by the system or by a user, which no driver does
        self.loaded: set[str] = set()  # the libraries that the child loaded
        self.sought: set[str] = set()  # the paths where it looked for one


class Verdict(NamedTuple):
    """The part of a report that is kept. Each fault names its device, or is the whole driver's."""

    faults: tuple[Fault, ...] = ()
    devices: int = 0
    gpus: int = 0
    unexpected: tuple[str, ...] = ()  # drivers that the loader loaded, and the job did not name
    shortage: str | None = None  # what the host lacked, which may have caused the faults

    @property
    def is_busy(self) -> bool:
        return any(fault.kind is FaultKind.BUSY for fault in self.faults)


def verdict_key(job: Job, environ: Mapping[str, str], *more: object) -> str:
    """Return the key of a job's verdict on this host, in this environment."""
    variables = sorted(
        (name, value)
        for name, value in environ.items()
        if name.startswith(_VARIABLES) and name not in _STEERING
    )
    # A home folder can be shared by many hosts, and a new kernel can break a driver.
    host = tuple(os.uname()) if sys.platform != "win32" else os.environ.get("COMPUTERNAME")
    return records.digest(job, more, variables, loader_library(), host)


def recall(job: Job, key: str, timeout: float) -> Verdict | None:
    """Return the kept verdict, if it still holds."""
    if not (record := records.recall(_subfolder(job), key)):
        return None
    verdict = Verdict(
        tuple(map(_fault_from, record["faults"])),
        record["devices"],
        record["gpus"],
        tuple(record["unexpected"]),
    )
    holds = (
        0 <= time.time() - record["time"] < _lifetime(verdict)
        and timeout <= (record["hung_after"] or timeout)  # more patience may be enough
        and (not verdict.faults or record["surroundings"] == _surroundings())
        and all(records.stamp(path) == known for path, known in record["files"].items())
    )
    return verdict if holds else None


def keep(job: Job, key: str, report: Report) -> Verdict:
    """Return the report's verdict, and keep it unless its faults may soon be gone."""
    devices = devices_in(report.listing)
    verdict = Verdict(
        tuple(report.faults),
        len(devices),
        sum("GPU" in device.answers["TYPE"] for device in devices),
        tuple(p.library for p in report.listing if p.library and not p.drivers),
        _shortage() if report.faults else None,
    )
    if verdict.is_busy or verdict.shortage or report.was_killed:
        records.forget(_subfolder(job), key)
        return verdict
    files = report.loaded | report.sought if verdict.faults else report.loaded
    record = verdict._asdict() | {
        "faults": [[f.kind.name, f.stage.name, f.device, f.detail, f.log] for f in verdict.faults],
        "time": time.time(),
        "hung_after": report.hung_after,
        "surroundings": _surroundings(),
        "files": {path: records.stamp(path) for path in files},
    }
    records.remember(_subfolder(job), key, record)
    return verdict


def _subfolder(job: Job) -> str:
    """Programs are many, and must not push the verdicts on drivers and devices out."""
    return "programs" if isinstance(job, ProgramLoad) else "verdicts"


def _fault_from(fields: list[Any]) -> Fault:
    kind, stage, device, detail, log = fields
    return Fault(FaultKind[kind], Stage[stage], device and DeviceKey(*device), detail, log)


def _lifetime(verdict: Verdict) -> int:
    if not verdict.faults:
        return _GOOD_SECONDS
    early = (Stage.LOADING, Stage.LISTING, Stage.QUERYING)
    if all(fault.kind is FaultKind.ERROR and fault.stage in early for fault in verdict.faults):
        return _DRIVER_ERROR_SECONDS
    return _FAILED_SECONDS


def _surroundings() -> str:
    """Return a value that changes with the installed programs, the folders and the limits."""
    programs = [records.stamp(folder) for folder in os.get_exec_path()]
    limits = []
    if sys.platform != "win32":
        import resource

        limits = [resource.getrlimit(kind) for kind in (resource.RLIMIT_AS, resource.RLIMIT_NPROC)]
    return records.digest([os.environ.get(name) for name in _SURROUNDINGS], programs, limits)


def _shortage() -> str | None:
    """Say what keeps this process, and so its children, from writing a compiler's files."""
    import shutil

    needed = 16 * 2**20
    if sys.platform != "win32":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < needed:
            return f"files are limited to {limit:,} bytes"
    for folder in (os.environ.get("TMPDIR") or "/tmp", records.user_cache_folder("pocl").parent):
        with suppress(OSError):
            if os.path.isdir(folder) and shutil.disk_usage(folder).free < needed:  # noqa: PTH112
                return f"the folder {folder} is full"
    return None
