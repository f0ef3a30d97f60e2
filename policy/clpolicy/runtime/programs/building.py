"""Build one variant of a program for one device, once for each context.

A *variant* is one form of a policy's program: source, SPIR-V or a binary. `library.py` picks the
variants to try, and calls `build` for each.

A driver can crash or hang on a program, and would take the user's process with it. So a risky
program first gets a *trial*: it is loaded in a *child*, a process that exists only to try drivers.
The trial's *verdict* is stored, by the program's content and the driver, so it is reached once.
While this process builds, it also leaves a *crash marker* on disk. If the process dies there, the
next process finds the marker, and knows that the program is risky.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

import pyopencl as cl

from ...errors import BuildError, warn
from ...facts.table import Facts
from ...language.forms import Form, form_of_variant
from ...language.model import SETTING_IN_OPTIONS, Variant
from ..drivers.records import Runtime
from ..drivers.tasks import ProgramLoad, TaskResult
from ..drivers.trials import Trial, Trials
from ..opencl.capi import Api, DriverError
from ..opencl.devices import Device
from ..opencl.kernels import CheckedKernel, making_kernels
from ..opencl.loader import loader_library, pyopencl_folder
from ..opencl.process import SharedContext
from .options import build_options, include_options
from .shadows import source_to_build
from .sources import content_of


class Target(NamedTuple):
    """A device in a context, for which programs are built."""

    # The context, which also holds the programs that have been built in it.
    shared: SharedContext
    # The device as clpolicy has listed it. A child finds the device by this record.
    listed: Device
    facts: Facts
    # The drivers and the environment with which a child is started.
    runtime: Runtime

    @property
    def device(self) -> cl.Device:
        """pyopencl's object for the device."""
        return self.shared.devices[self.listed.handle]


class _ThreadsKernels(threading.local):
    """The kernel objects of the calling thread."""

    def __init__(self) -> None:
        self.by_name: dict[str, cl.Kernel] = {}


class BuiltProgram:
    """A program that has been built, and its kernels.

    A kernel object holds the arguments of its next launch. So each thread has objects of its own,
    and no thread launches with another's arguments.
    """

    def __init__(self, program: cl.Program) -> None:
        self.program = program
        self.kernel_names = _kernel_names(program)
        self._kernels = _ThreadsKernels()

    def kernel(self, name: str) -> cl.Kernel:
        """Return the calling thread's object for this kernel. The first call makes it."""
        kernels = self._kernels.by_name
        if name not in kernels:
            kernels[name] = self.new_kernel(name)
        return kernels[name]

    def new_kernel(self, name: str) -> cl.Kernel:
        """Make a new object for this kernel, which refuses buffers of another context."""
        with making_kernels:
            return CheckedKernel(self.program, name)


def build(
    variant: Variant, target: Target, settings: Mapping[str, object], defines: Mapping[str, object]
) -> BuiltProgram:
    """Build ``variant``, or return what was built of the same code and options before.

    ``settings`` fill the placeholders in the variant's options, and ``defines`` are further macros.
    Raises `BuildError` for any failure, with the compiler's log if there is one.
    """
    form = form_of_variant(variant)
    code: str | bytes
    if form is Form.SOURCE:
        source = source_to_build(variant, target.facts, settings, defines)
        code = source.text
        options = source.words
        code_hash = hashlib.sha256(code.encode()).digest()
    else:
        code = _binary_of(variant)
        options = build_options(variant.options, target.facts, settings, defines).words
        code_hash = hashlib.sha256(code).digest()

    built_programs = target.shared.programs
    key = (target.listed.handle, code_hash, options)
    with target.shared.build_lock:
        if key not in built_programs:
            task = _load_task(code, form, options)
            try:
                with _guarded_against_crashes(task, target):
                    built_programs[key] = _build_here(code, form, list(options), target)
            except cl.Error as error:
                raise BuildError(_without_repeated_prefix(str(error).strip())) from error
        return cast(BuiltProgram, built_programs[key])


def _without_repeated_prefix(message: str) -> str:
    """Strip a leading part such as ``clBuildProgram failed: BUILD_PROGRAM_FAILURE - ``.

    pyopencl repeats those words once for each of its layers that the error has passed.
    """
    return re.sub(r"^(.+? - )\1*", "", message)


@contextmanager
def _guarded_against_crashes(task: ProgramLoad, target: Target) -> Iterator[None]:
    """Guard a block that builds the program of ``task`` in this process.

    Raises `BuildError` instead of entering the block if a trial shows that the program fails.

    A damaged binary crashes or hangs real drivers, so every binary gets a trial. Source gets one
    only once a process has died or hung in building it. Where no child can run, there is no guard.
    """
    if target.runtime.environment.why_no_child:
        yield
        return

    trials = Trials(target.runtime)
    trial = Trial(target.listed, task)
    is_source = isinstance(task.code, str)
    with trials.earlier_crash_or_hang(trial) as is_suspect:
        if is_suspect or not is_source:
            # After a crash, a stored verdict that the program works can no longer be trusted.
            (result,) = trials.run([trial], ignore_kept=is_suspect)
        else:
            # An earlier trial may have found that this source kills the compiler.
            result = trials.recall(trial) or TaskResult()

    fault = result.fault
    why_untried = "the device is busy" if result.is_busy else result.why_untried
    if why_untried:
        warn(f"a program is loaded with no test of whether it crashes the driver: {why_untried}")
    elif fault and (fault.is_fatal or not is_source):
        # Source that merely fails to compile is let through, because building it in this process
        # gives the compiler's whole log.
        raise BuildError(f"the driver {fault}")

    with trials.crash_marker(trial):
        yield


def _binary_of(variant: Variant) -> bytes:
    """Return the content of a variant that is not source. Raises `BuildError` if it is unusable."""
    if len(variant.files) > 1:
        raise BuildError("`file` lists several files, and only source files can be joined")

    code = content_of(variant, variant.files[0])
    if not code:
        raise BuildError("the file is empty")
    if SETTING_IN_OPTIONS.search(" ".join(variant.options)):
        # The policy's reader refuses this too, but cannot if the file did not exist at that time.
        raise BuildError("it is already compiled, so it cannot take a setting")
    return code


def _load_task(code: str | bytes, form: Form, options: tuple[str, ...]) -> ProgramLoad:
    """Return the task with which a child loads the program just as this process would."""
    if form is Form.SOURCE:
        # pyopencl adds the folder of its own headers to any build, so the child must add it too.
        options += include_options([pyopencl_folder() / "cl"])
    return ProgramLoad(code, form is Form.SPIRV, " ".join(options))


def _build_here(code: str | bytes, form: Form, options: list[str], target: Target) -> BuiltProgram:
    """Build the code in this process. Raises pyopencl's error or `BuildError` if that fails."""
    if isinstance(code, str):
        return _build_source(code, options, target)

    devices = [target.device]
    if form is Form.SPIRV:
        # Given anything else, pyopencl would try to compile the bytes as source.
        if not cl.tools.is_spirv(code):
            raise BuildError("the file is not SPIR-V")
        program = _program_from_spirv(code, target)
    else:
        program = cl.Program(target.shared.context, devices, [code])

    # A damaged binary can build without an error, to a program with nothing in it.
    built = BuiltProgram(program.build(options, devices))
    if not built.kernel_names:
        raise BuildError("it builds to a program with no kernel")
    return built


def _build_source(text: str, options: list[str], target: Target) -> BuiltProgram:
    """Compile source, with pyopencl's cache of binaries if the context has just this device."""
    context = target.shared.context
    devices = [target.device]
    if len(target.shared.devices) == 1:
        # pyopencl raises these errors if its cache is damaged or cannot be written. The program is
        # then built again below, without that cache.
        with suppress(KeyError, AttributeError, OSError):
            return BuiltProgram(cl.Program(context, text).build(options, devices))

    program = cl.Program(context, text)
    return BuiltProgram(program.build(options, devices, cache_dir=False))  # type: ignore[arg-type]


def _program_from_spirv(code: bytes, target: Target) -> cl.Program:
    """Make an unbuilt program from SPIR-V. Raises `BuildError` if the driver refuses.

    This goes round pyopencl, which knows only the call of OpenCL 2.1. An older driver takes SPIR-V
    through an extension, and crashes on that call.
    """
    context_handle = target.shared.context.int_ptr
    try:
        handle = Api(loader_library()).program_from_il(target.listed, context_handle, code)
    except DriverError as error:
        raise BuildError(str(error)) from None
    # The new program has one reference already, which pyopencl's object takes over.
    return cast(cl.Program, cl.Program.from_int_ptr(handle.value or 0, retain=False))


def _kernel_names(program: cl.Program) -> list[str]:
    try:
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    except cl.Error:
        # Drivers before OpenCL 1.2 lack that query.
        names = [kernel.function_name for kernel in program.all_kernels()]
    # Splitting the answer for a program with no kernel gives one empty name.
    return [name for name in names if name]
