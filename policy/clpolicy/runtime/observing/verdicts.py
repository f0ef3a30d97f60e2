"""Keeping the results of a child's tasks on disk, so that later processes need not repeat them.

A *child* is the process in which drivers are tried. Its *task* may be to list the devices, or to
run a kernel on one of them. A result that is kept is a *verdict*. The code in `drivers/` keeps
verdicts, and decisions recall them through `observer.py`.

A verdict holds only while all that it may depend on stays the same. Some of that is in its key: the
task, and the drivers' *setting*, which is the host, OpenCL's loader and the variables that drivers
read. The rest is checked each time that the verdict is read:

* It must not have expired. A failure expires much sooner than a success.
* The libraries that the child loaded must be unchanged.
* A hang counts only while the timeout is no longer than it was.
* A failure counts only in the same *surroundings*: the installed programs, the folders that a
  compiler uses, and the limits of `ulimit`.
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
    from ..drivers.tasks import TaskResult

# For how long a verdict holds at most.
_GOOD_SECONDS = 30 * 24 * 3600
_FAILED_SECONDS = 3600
# An error in loading a driver or listing its devices costs little to find again, and often passes.
_DRIVER_ERROR_SECONDS = 60

# The starts of the names of the variables that drivers, layers and the dynamic linker read.
_DRIVER_VARIABLE_PREFIXES = (
    "AMD_", "CL_", "CLOVER_", "CLVK_", "CUDA_", "DRI_", "GALLIUM_", "GPU_", "HIP_", "HSA_", "IGC_",
    "LD_", "LP_", "MESA_", "NEO", "NVIDIA_", "OCL", "OPENCL_", "POCL_", "RADV_", "ROC", "RUSTICL_",
    "VK_", "ZE_", "ZES_", "CLPOLICY_VISIBLE", "CLPOLICY_DRIVERS",
)  # fmt: skip
# A compiler finds its linker and its folders through these variables.
_SURROUNDING_VARIABLES = ("PATH", "LIBRARY_PATH", "HOME", "XDG_CACHE_HOME", "TMPDIR", "TEMP")
# With less room for files than this, a failure is not held against the driver.
_BYTES_FOR_A_COMPILER = 16 * 2**20


def drivers_setting(environ: Mapping[str, str]) -> str:
    """Return a hash of the host, the loader, and those of these variables that drivers read."""
    variables = []
    for name, value in environ.items():
        # The variables that name the drivers to load are left out, since a task names its own.
        if name.startswith(_DRIVER_VARIABLE_PREFIXES) and name not in NAMING_VARIABLES:
            variables.append((name, value))
    variables.sort()

    # A home folder can be shared by many hosts, and a new kernel can break a driver.
    return cache_key(variables, loader_library(), host.host_name())


def recall_verdict(environment: Environment, subfolder: str, key: str) -> Any:
    """Return the verdict as `TaskResult.as_data` gave it, or None if none still holds."""
    record = environment.store.recall(subfolder, key)
    if record and _still_holds(record, environment):
        return record["result"]
    return None


def _still_holds(record: Mapping[str, Any], environment: Environment) -> bool:
    age = time.time() - record["time"]
    if not 0 <= age < record["lifetime"]:
        return False
    # A task that timed out may only have been slow, so a longer timeout gives it another chance.
    if record["hung_after"] and environment.timeout > record["hung_after"]:
        return False
    if record["surroundings"] and record["surroundings"] != _surroundings(environment.real):
        return False
    # A file's stamp is its size and its times.
    return all(stamp(path) == known for path, known in record["files"].items())


def keep_verdict(
    environment: Environment, subfolder: str, key: str, result: TaskResult, is_final: bool = True
) -> TaskResult:
    """Keep a result as a verdict, unless it may say nothing lasting about the driver or device.

    That is so if the device was busy, the host lacked room, the child was killed from outside, or
    the caller passes ``is_final=False``, as for a user's program that took too long to build. Any
    earlier verdict is then deleted. A task that could not be tried at all leaves the earlier
    verdict as it is.

    Returns the result. If it has faults, its `shortage` says what the host lacked, if anything.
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


def _lifetime(verdict: TaskResult) -> int:
    """Return the seconds after which a verdict expires."""
    if not verdict.faults:
        return _GOOD_SECONDS

    early_stages = (Stage.LOADING, Stage.LISTING, Stage.QUERYING)
    for fault in verdict.faults:
        if fault.kind is not FaultKind.ERROR or fault.stage not in early_stages:
            return _FAILED_SECONDS
    return _DRIVER_ERROR_SECONDS


def _surroundings(environ: Mapping[str, str]) -> str:
    """Return a value that changes with the installed programs, the folders and the limits."""
    # Installing a program changes the time of its folder on the PATH.
    programs = [stamp(folder) for folder in os.get_exec_path(environ)]
    variables = [environ.get(name) for name in _SURROUNDING_VARIABLES]
    return cache_key(variables, programs, host.limits())


def _shortage(environ: Mapping[str, str]) -> str | None:
    """Say what keeps this process, and so its children, from writing a compiler's files.

    Returns None if there seems to be room for them.
    """
    import shutil  # A `run` whose verdicts are all stored does not need it.

    limit = host.file_size_limit()
    if limit is not None and limit < _BYTES_FOR_A_COMPILER:
        return f"files are limited to {limit:,} bytes"

    temporary_folder = environ.get("TMPDIR") or environ.get("TEMP") or "/tmp"
    # PoCL and other compilers keep their caches in this folder. PoCL's own may not exist yet.
    folder_of_caches = user_cache_folder("pocl").parent
    for folder in (temporary_folder, folder_of_caches):
        with suppress(OSError):
            is_folder = os.path.isdir(folder)  # noqa: PTH112  (`isdir` never raises)
            if is_folder and shutil.disk_usage(folder).free < _BYTES_FOR_A_COMPILER:
                return f"the folder {folder} is full"
    return None
