"""The child process, which does one task with the drivers and may die of it.

A *task* is what the child is asked to do; `tasks.py` defines them. A *survey* is the task of
loading the drivers and listing their devices. Every other task is done on one device.

The task arrives in an *order* on standard input. The child tells its parent of each *stage*, such
as loading or building, before it enters that stage. So if a driver crashes or hangs here, the
parent knows what to blame. An error that the child survives is sent as a *fault*. `protocol.py`
describes these messages, and `runner.py` is the parent's side.

A program waits for this process before it can use OpenCL. So this module imports neither pyopencl
nor anything else that is slow.
"""

from __future__ import annotations

import ctypes
import os
import pickle
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from ..opencl.capi import Api, DriverError, adopt_platforms, platforms_of_driver
from ..opencl.devices import Device, devices_in
from ..opencl.faults import FaultKind, Stage, kind_of_error
from ..opencl.listing import PlatformReader
from ..opencl.session import Session
from ..system.icd import ForeignLibraryError, MissingLibraryError, load_library, old_library_in
from ..system.processes import (
    prepare_to_crash,
    restore_fatal_signals,
    status_of_crash,
    unbuffer_c_output,
)
from .benchmark import run_benchmark
from .protocol import Ended, Entered, Event, Idle, Listed, Order, Reporter, Started, encode
from .tasks import Benchmark, ContextTest, DeviceTask, KernelTest, ProgramLoad, Survey

_STANDARD_INPUT = 0
_STANDARD_OUTPUT = 1
_DEVICE_TYPE_CPU = 2
_DEVICE_TYPE_GPU = 4
_BYTES_PER_INTEGER = 4


def main() -> None:
    """Read an order, do its task, and end the process. This never returns."""
    from_parent = os.fdopen(os.dup(_STANDARD_INPUT), "rb")
    order: Order = pickle.load(from_parent)
    _replace_environment(order.environ)
    # The events go through a copy, because a driver may close or redirect standard output.
    to_parent = os.fdopen(os.dup(_STANDARD_OUTPUT), "wb")

    def send(event: Event) -> None:
        # A driver may have installed signal handlers in the last stage, and those could swallow a
        # crash in the next one.
        if isinstance(event, Entered):
            restore_fatal_signals()
        # The token tells our events from whatever a driver prints to the same pipe.
        to_parent.write(encode(event, order.token))
        to_parent.flush()

    unbuffer_c_output()
    prepare_to_crash(lambda status: send(Ended(status)))
    send(Started(os.getpid()))
    try:
        _carry_out(order, from_parent, Reporter(send))
        send(Ended(None))
    except OSError as error:  # On Windows, ctypes turns a crash in a driver into this exception.
        send(Ended(status_of_crash(error)))

    # Skip the drivers' exit handlers, which are slow and prove nothing.
    os._exit(0)


def _replace_environment(environ: Mapping[str, str]) -> None:
    """Make ``environ`` the whole environment of this process.

    That also takes out the variable by which the parent has turned the dynamic linker's trace on.
    The variable must not reach a program that a driver starts.
    """
    for name in os.environ.keys() - environ.keys():
        del os.environ[name]
    os.environ.update(environ.items() - os.environ.items())


def _carry_out(order: Order, from_parent: IO[bytes], reporter: Reporter) -> None:
    """Load the drivers, and do the order's task."""
    reporter.enter(Stage.LOADING)
    try:
        api = Api(order.loader)
    except OSError as error:
        _report_refusal(error, FaultKind.ERROR, reporter)
        return
    try:
        platforms = api.platforms(order.source)
    except DriverError as error:
        reporter.fail(FaultKind.ERROR, error)
        return

    task = order.task
    if isinstance(task, Survey):
        devices = _survey(api, platforms, task, order, reporter)
        _make_contexts_on_request(api, devices, from_parent, reporter)
        return

    # If the device is not listed, nothing is done. The parent sees that no stage was entered on it.
    listing = PlatformReader(api, order.queries, (), reporter).read_all(platforms)
    for device in devices_in(listing):
        if device.key == order.device:
            do_on_device(api, device, task, reporter)


# Surveying the drivers.


def _survey(
    api: Api, platforms: list[int], task: Survey, order: Order, reporter: Reporter
) -> list[Device]:
    """Report why any driver has not loaded, send the listing, and return the listed devices."""
    for library in task.drivers:
        if library in task.added:
            # The loader cannot find this driver, so its platforms are added to the loader's here.
            adopt = partial(adopt_platforms, listed=platforms)
            platforms += _load_driver(library, adopt, reporter)
        else:
            # The loader has tried this driver already. Loading it again only shows any error.
            _load_driver(library, platforms_of_driver, reporter)

    # The loader makes these calls when it sorts several platforms, so a driver must survive them.
    reporter.enter(Stage.LISTING)
    for platform in platforms:
        for device_type in (_DEVICE_TYPE_GPU, _DEVICE_TYPE_CPU):
            with suppress(DriverError):
                api.devices(platform, device_type)

    listing = PlatformReader(api, order.queries, task.drivers, reporter).read_all(platforms)
    reporter.send(Listed(tuple(listing)))
    return devices_in(listing)


def _make_contexts_on_request(
    api: Api, devices: Sequence[Device], from_parent: IO[bytes], reporter: Reporter
) -> None:
    """Make a context on each device whose key the parent sends, until the parent sends None."""
    devices_by_key = {device.key: device for device in devices}
    while True:
        reporter.send(Idle())
        key = pickle.load(from_parent)
        if not key:
            return
        do_on_device(api, devices_by_key[key], ContextTest(), reporter)


def _load_driver(
    library: str, platforms_of: Callable[[ctypes.CDLL], list[int]], reporter: Reporter
) -> list[int]:
    """Load a driver, and return what ``platforms_of`` gives for it.

    If that fails, report why and return an empty list. The loader skips such a driver in silence,
    so only this function can tell the user what is wrong.
    """
    try:
        loaded = load_library(library)
    except MissingLibraryError as error:
        reporter.fail(FaultKind.MISSING_LIBRARY, error)
        return []
    except ForeignLibraryError as error:
        # A driver for 32-bit programs is installed beside the 64-bit one, and that is no fault.
        if not error.is_for_32_bit_programs:
            reporter.fail(FaultKind.FOREIGN_LIBRARY, error)
        return []
    except OSError as error:
        _report_refusal(error, FaultKind.UNLOADABLE, reporter)
        return []

    try:
        return platforms_of(loaded)
    except AttributeError:
        reporter.fail(FaultKind.NOT_A_DRIVER)
    except DriverError as error:
        reporter.fail(FaultKind.ERROR, error)
    return []


def _report_refusal(error: OSError, usual_kind: FaultKind, reporter: Reporter) -> None:
    """Report why the dynamic linker has refused a driver or the loader.

    The fault is of the ``usual_kind``, unless the linker names a library that is too old.
    """
    old_library = old_library_in(error)
    if old_library:
        path, what_it_lacks = old_library
        reporter.fail(FaultKind.OLD_LIBRARY, path, log=what_it_lacks)
    else:
        reporter.fail(usual_kind, error)


# Working on one device.


def do_on_device(api: Api, device: Device, task: DeviceTask, reporter: Reporter) -> None:
    """Make a context and a queue on the device, and do the task there. Errors go to ``reporter``.

    Where no child can run, `runner.run_here` calls this function in the program's own process.
    """
    reporter.enter(Stage.CONTEXT, device.key)
    try:
        with Session(api, device) as session:
            # A `ContextTest` needs no case, since making the session is all that it asks for.
            match task:
                case KernelTest():
                    _test_kernel(session, task, reporter)
                case ProgramLoad():
                    _load_program(session, task, reporter)
                case Benchmark():
                    run_benchmark(session, task, reporter)
    except DriverError as error:
        is_of_queue = error.function.startswith("clCreateCommandQueue")
        kind = kind_of_error(error.status, reporter.stage, is_of_queue)
        reporter.fail(kind, error, error.log)


def _test_kernel(session: Session, task: KernelTest, reporter: Reporter) -> None:
    """Build and run the task's kernel, and report a wrong answer. Raises `DriverError`."""
    reporter.enter(Stage.BUILDING, reporter.device)
    program = session.from_source(task.source.encode())
    kernels = session.build(program, task.options)
    if len(kernels) > 1:
        raise DriverError(f"it must have one kernel, not {len(kernels)}")
    kernel = kernels[0]
    session.require_one_argument(kernel)

    reporter.enter(Stage.RUNNING, reporter.device)
    buffer = session.buffer(_BYTES_PER_INTEGER * task.global_size)

    def run_kernel(filler: int) -> array[int]:
        values = array("i", [filler]) * task.global_size
        values[0] = 0
        host = (ctypes.c_int32 * task.global_size).from_buffer(values)
        session.write(buffer, host, ctypes.sizeof(host))
        session.launch(kernel, task.global_size, buffer)
        session.read(buffer, host, ctypes.sizeof(host))
        return values

    mistake = _find_mistake(task.expected, run_kernel)
    if mistake:
        reporter.fail(FaultKind.WRONG_ANSWER, mistake)


def _find_mistake(expected: Sequence[int], run_kernel: Callable[[int], array[int]]) -> str | None:
    """Run a kernel, and say what is wrong with its result. Returns None if the result is right.

    The kernel works on an array of integers. ``expected`` has a value for each of them, or a single
    value for all. ``run_kernel`` returns the integers after a run. Before the run it sets the first
    integer to 0, and all the others to its argument.

    With a single value, a kernel may leave all integers but the first alone. It may not write a
    wrong 0 to them:

    >>> _find_mistake([7], lambda filler: array("i", [7, filler, filler])) is None
    True
    >>> _find_mistake([7], lambda filler: array("i", [7, 0, 0]))
    '0 in place of 7, at index 1'
    """
    values = run_kernel(0)
    wanted = array("i", expected) * (len(values) // len(expected))
    others = len(values) - 1

    is_first_right = values[0] == wanted[0]
    if len(expected) == 1 and others and is_first_right and values[1:].count(0) == others:
        # The other integers are all 0. Only a run in which they start as something else can tell a
        # 0 that the kernel has written from a 0 that it has left alone.
        left_alone = run_kernel(1)[1:].count(1)
        if left_alone == others:
            return None
        # Where 0 is the expected value, the comparison below could not see such a mixture.
        if wanted[0] == 0 and left_alone:
            return f"the kernel wrote some of its integers, and left {left_alone} unwritten"

    if values == wanted:
        return None

    index = 0
    while values[index] == wanted[index]:
        index += 1
    mistake = f"{values[index]} in place of {wanted[index]}"
    if index:
        mistake += f", at index {index}"
    return mistake


def _load_program(session: Session, task: ProgramLoad, reporter: Reporter) -> None:
    """Build the task's program. Raises `DriverError` if the driver refuses it."""
    reporter.enter(Stage.LOADING_PROGRAM, reporter.device)
    if isinstance(task.code, str):
        program = session.from_source(task.code.encode())
    elif task.is_spirv:
        program = session.from_spirv(task.code)
    else:
        program = session.from_binary(task.code)
    session.build(program, task.options)
