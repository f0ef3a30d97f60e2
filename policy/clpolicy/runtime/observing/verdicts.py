"""Keeping the results of jobs on disk, so that a later process need not run them again.

A kept result is a *verdict*. It holds while all that it may depend on stays the same. Some of that
is in its key: the job, and the drivers' *setting*, which is the host, the loader and the variables
that drivers read. The rest is checked each time that the verdict is read.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..environment import Environment
from ..opencl.faults import FaultKind, Stage
from ..opencl.loader import NAMING_VARIABLES, loader_library
from ..store import cache_key, stamp, user_cache_folder
from ..system import host

if TYPE_CHECKING:
    from ..drivers.jobs import Result

_GOOD_SECONDS = 30 * 24 * 3600
_FAILED_SECONDS = 3600
_DRIVER_ERROR_SECONDS = 60  # an error while listing costs little to find again, and often passes

# The starts of the names of the variables that drivers, layers and the dynamic linker read.
_VARIABLES = (
    "AMD_", "CL_", "CLOVER_", "CLVK_", "CUDA_", "DRI_", "GALLIUM_", "GPU_", "HIP_", "HSA_", "IGC_",
    "LD_", "LP_", "MESA_", "NEO", "NVIDIA_", "OCL", "OPENCL_", "POCL_", "RADV_", "ROC", "RUSTICL_",
    "VK_", "ZE_", "ZES_", "CLPOLICY_VISIBLE", "CLPOLICY_DRIVERS",
)  # fmt: skip
# A compiler finds its linker and its folders through these, so a failure holds only under them.
_SURROUNDINGS = ("PATH", "LIBRARY_PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR", "TEMP")
_ROOM_FOR_A_COMPILER = 16 * 2**20


def drivers_setting(environ: Mapping[str, str]) -> str:
    """Return a hash of the host, the loader, and those of these variables that drivers read."""
    variables = sorted(
        (name, value)
        for name, value in environ.items()
        if name.startswith(_VARIABLES) and name not in NAMING_VARIABLES  # A job names its drivers.
    )
    # A home folder can be shared by many hosts, and a new kernel can break a driver.
    return cache_key(variables, loader_library(), host.host_name())


def recall_verdict(environment: Environment, subfolder: str, key: str) -> Any:
    """Return the verdict as `Result.as_data` gave it, or None if there is none that still holds."""
    record = environment.store.recall(subfolder, key)
    if not record:
        return None
    holds = (
        0 <= time.time() - record["time"] < record["lifetime"]
        # More patience than it had then may be enough.
        and environment.timeout <= (record["hung_after"] or environment.timeout)
        and (
            not record["surroundings"] or record["surroundings"] == _surroundings(environment.real)
        )
        and all(stamp(path) == known for path, known in record["files"].items())
    )
    return record["result"] if holds else None


def keep_verdict(
    environment: Environment, subfolder: str, key: str, result: Result, is_final: bool = True
) -> Result:
    """Keep the result, unless it is not final or its faults may soon be gone.

    Returns the result, with its `shortage` filled in if it has faults.
    """
    if result.why_untried:
        return result
    if result.faults:
        result = result._replace(shortage=_shortage(environment.real))
    if result.is_busy or result.shortage or result.was_killed or not is_final:
        environment.store.forget(subfolder, key)
        return result
    record = {
        "result": result.as_data(),
        "time": time.time(),
        "lifetime": _lifetime(result),
        "hung_after": result.hung_after,
        "surroundings": _surroundings(environment.real) if result.faults else None,
        "files": {path: stamp(path) for path in result.files},
    }
    environment.store.remember(subfolder, key, record)
    return result


def _lifetime(verdict: Result) -> int:
    if not verdict.faults:
        return _GOOD_SECONDS
    early = (Stage.LOADING, Stage.LISTING, Stage.QUERYING)
    if all(fault.kind is FaultKind.ERROR and fault.stage in early for fault in verdict.faults):
        return _DRIVER_ERROR_SECONDS
    return _FAILED_SECONDS


def _surroundings(environ: Mapping[str, str]) -> str:
    """Return a value that changes with the installed programs, the folders and the limits."""
    programs = [stamp(folder) for folder in os.get_exec_path(environ)]
    variables = [environ.get(name) for name in _SURROUNDINGS]
    return cache_key(variables, programs, host.limits())


def _shortage(environ: Mapping[str, str]) -> str | None:
    """Say what keeps this process, and so its children, from writing a compiler's files."""
    import shutil  # A warm `run` does not need it.

    limit = host.file_size_limit()
    if limit is not None and limit < _ROOM_FOR_A_COMPILER:
        return f"files are limited to {limit:,} bytes"
    for folder in (
        environ.get("TMPDIR") or environ.get("TEMP") or "/tmp",
        user_cache_folder("pocl").parent,
    ):
        with suppress(OSError):
            is_folder = os.path.isdir(folder)  # noqa: PTH112  (which never raises)
            if is_folder and shutil.disk_usage(folder).free < _ROOM_FOR_A_COMPILER:
                return f"the folder {folder} is full"
    return None
