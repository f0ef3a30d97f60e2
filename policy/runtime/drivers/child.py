"""The child process of a trial. It may die at any line, so it reports each step before taking it.

It appends JSON lines to a file, since standard output is not safe from drivers. It imports only
the standard library, `capi` and `queries`.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from contextlib import suppress
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from .capi import PLATFORM_NOT_FOUND, Api, DriverError
from .queries import Listed, Progress, survey

_TEST_KERNEL = b"kernel void square(global int *a) { int i = get_global_id(0); a[i] = i * i; }"
_TEST_ITEMS = 64
_CPU, _GPU = 2, 4


class _Report(Progress):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)

    def send(self, **fields: object) -> None:
        os.write(self._file, json.dumps(fields).encode() + b"\n")

    def stage(self, stage: str) -> None:
        super().stage(stage)
        # LLVM installs handlers that swallow one such signal, also one of another driver.
        for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT):
            signal.signal(number, signal.SIG_DFL)
        self.send(stage=stage)

    def error(self, error: object) -> None:
        super().error(error)
        self.send(errors=self.errors)


def main(report_path: str, job_text: str) -> None:
    job = json.loads(job_text)
    _die_cleanly()
    api, report = Api(job["loader"]), _Report(report_path)
    report.stage("loading")
    platforms = api.platforms()
    for library in job["libraries"]:
        _check_library(library, report)
    report.stage("listing devices")
    for handle in platforms:
        for kind in (_GPU, _CPU):  # as the loader does when it sorts several platforms
            with suppress(DriverError):
                api.devices(handle, kind)
    listing = [survey(api, platform, report) for platform in platforms]
    report.send(listing=listing, files=_loaded_libraries())
    if "program" in job:
        _try_program(api, listing, job["program"], report)
    elif job["contexts"]:
        for platform in {platform.handle: platform for platform in listing}.values():
            for device, answers in platform.devices:
                if answers.get("AVAILABLE") != "0":
                    _try_device(api, platform, device, answers, job["kernel"], report)
    report.send(listing=listing, done=True)
    os._exit(0)  # drivers' exit handlers are slow, and prove nothing


def _die_cleanly() -> None:
    """Leave no core file, and do not outlive a parent that is killed while a driver hangs."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def _check_library(name: str, report: _Report) -> None:
    """The loader skips in silence what it cannot use. Find out whether it did, and why."""
    try:
        lookup = ctypes.CDLL(name, os.RTLD_LAZY).clGetExtensionFunctionAddress
    except OSError as error:
        return report.error(error)
    except AttributeError:
        return report.error("the library is not an OpenCL driver")
    lookup.restype = c_void_p
    if address := lookup(b"clIcdGetPlatformIDsKHR"):
        list_platforms = ctypes.CFUNCTYPE(c_int32, c_uint32, c_void_p, c_void_p)(address)
        status = list_platforms(0, None, byref(c_uint32()))
        if status not in (0, PLATFORM_NOT_FOUND):
            report.error(f"clIcdGetPlatformIDsKHR returned the error {status}")
    return None


def _try_device(
    api: Api, platform: Listed, device: int, answers: dict[str, str], run: bool, report: _Report
) -> None:
    report.stage("making a context")
    try:
        context = api.context(platform.handle, device)
        queue = api.queue(context, device, platform.answers["PLATFORM_VERSION"])
        if run and answers.get("COMPILER_AVAILABLE") != "0":
            _run_test_kernel(api, context, queue, device, report)
            answers["TESTED"] = "1"
        api.call("clReleaseCommandQueue", queue)
        api.call("clReleaseContext", context)
    except DriverError as error:
        report.error(f"{error}, on {answers['NAME']}")
        answers["AVAILABLE"] = "0"


def _run_test_kernel(
    api: Api, context: c_void_p, queue: c_void_p, device: int, report: _Report
) -> None:
    report.stage("building a test kernel")
    source = byref(c_char_p(_TEST_KERNEL))
    program = api.create("clCreateProgramWithSource", context, 1, source, None)
    api.build(program, device, b"")
    report.stage("running a test kernel")
    kernel = api.create("clCreateKernel", program, b"square")
    values = (c_int32 * _TEST_ITEMS)()
    size, copy_from_host = c_size_t(ctypes.sizeof(values)), c_uint64(1 << 5)
    buffer = api.create("clCreateBuffer", context, copy_from_host, size, values)
    api.call("clSetKernelArg", kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
    items = byref(c_size_t(_TEST_ITEMS))
    api.call("clEnqueueNDRangeKernel", queue, kernel, 1, None, items, None, 0, None, None)
    api.call("clEnqueueReadBuffer", queue, buffer, 1, c_size_t(0), size, values, 0, None, None)
    if list(values) != [i * i for i in range(_TEST_ITEMS)]:
        raise DriverError("the answer is wrong")


def _try_program(api: Api, listing: list[Listed], job: dict[str, Any], report: _Report) -> None:
    found = [
        (platform.handle, device)
        for platform in listing
        for device, answers in platform.devices
        if (platform.answers | answers).items() >= job["device"].items()
    ]
    if not found:
        return
    report.errors.clear()  # about other devices
    report.send(errors=[])
    report.stage("loading the program")
    platform, device = found[0]
    with open(job["path"], "rb") as file:  # noqa: PTH123  (pathlib is slow to import)
        code = file.read()
    try:
        context, size = api.context(platform, device), c_size_t(len(code))
        if job["is_spirv"]:
            program = api.create("clCreateProgramWithIL", context, code, size)
        else:
            one_each = byref(c_void_p(device)), byref(size), byref(c_char_p(code))
            program = api.create("clCreateProgramWithBinary", context, 1, *one_each, None)
        api.build(program, device, job["options"].encode())
        if not api.handles("clCreateKernelsInProgram", program):
            raise DriverError("it builds to a program with no kernel")
    except DriverError as error:
        report.error(error)


def _loaded_libraries() -> list[str]:
    try:
        with open("/proc/self/maps", errors="replace") as maps:  # noqa: PTH123
            paths = {line[line.find("/") :].rstrip("\n") for line in maps if ".so" in line}
    except OSError:
        return []
    return sorted(paths)
