"""Building one variant of a program for one device, once for each context."""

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
from ..drivers.jobs import ProgramLoad, Result
from ..drivers.records import Runtime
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
    """A device in a context, with the means to try a program on it in a child process."""

    shared: SharedContext
    listed: Device
    facts: Facts
    runtime: Runtime

    @property
    def device(self) -> cl.Device:
        return self.shared.devices[self.listed.handle]


class _Kernels(threading.local):
    """The kernel objects of the calling thread."""

    def __init__(self) -> None:
        self.by_name: dict[str, cl.Kernel] = {}


class BuiltProgram:
    """A program and its kernels. A kernel holds its arguments, so each thread has its own."""

    def __init__(self, program: cl.Program) -> None:
        self.program = program
        self.names = _kernel_names(program)
        self._kernels = _Kernels()

    def kernel(self, name: str) -> cl.Kernel:
        kernels = self._kernels.by_name
        if name not in kernels:
            kernels[name] = self.new_kernel(name)
        return kernels[name]

    def new_kernel(self, name: str) -> cl.Kernel:
        with making_kernels:
            return CheckedKernel(self.program, name)


def build(
    variant: Variant, target: Target, settings: Mapping[str, object], defines: Mapping[str, object]
) -> BuiltProgram:
    """Build the variant, or return what was built of the same text and options before."""
    kind = form_of_variant(variant)
    code: str | bytes
    if kind is Form.SOURCE:
        source = source_to_build(variant, target.facts, settings, defines)
        code, words = source.text, source.words
    else:
        code = _binary(variant)
        words = build_options(variant.options, target.facts, settings, defines).words
    fingerprint = hashlib.sha256(code.encode() if isinstance(code, str) else code).digest()
    key = target.listed.handle, fingerprint, words
    with target.shared.build_lock:
        if key not in target.shared.programs:
            try:
                with _screened(_trial_job(code, kind, words, target), target):
                    target.shared.programs[key] = _build(code, kind, list(words), target)
            except cl.Error as error:
                # pyopencl repeats its first words once for each layer that the error passed.
                raise BuildError(re.sub(r"^(.+? - )\1*", "", str(error).strip())) from error
        return cast(BuiltProgram, target.shared.programs[key])


@contextmanager
def _screened(job: ProgramLoad, target: Target) -> Iterator[None]:
    """Guard a block that builds the program. Raises `BuildError` if a child shows that it fails.

    A damaged binary crashes or hangs real drivers, so every binary is tried. Source is tried only
    once a process has died or hung in building it.
    """
    if target.runtime.environment.why_no_child:
        yield
        return
    trials, is_source = Trials(target.runtime), isinstance(job.code, str)
    trial = Trial(target.listed, job)
    with trials.earlier_crash_or_hang(trial) as is_suspect:
        if is_suspect or not is_source:
            (result,) = trials.run([trial], ignore_kept=is_suspect)
        else:
            result = trials.recall(trial) or Result()
    fault = result.fault
    if why := "the device is busy" if result.is_busy else result.why_untried:
        warn(f"a program is loaded without a trial in a child process: {why}")
    elif fault and (fault.is_fatal or not is_source):  # the build here will give the whole log
        raise BuildError(f"the driver {fault}")
    with trials.crash_marker(trial):
        yield


def _binary(variant: Variant) -> bytes:
    if len(variant.files) > 1:
        raise BuildError("only source files can be joined")
    code = content_of(variant, variant.files[0])
    if not code:
        raise BuildError("the file is empty")
    if SETTING_IN_OPTIONS.search(" ".join(variant.options)):
        # Reading the policy refuses this too, unless the file was made only after that.
        raise BuildError("it is already compiled, so it cannot take a setting")
    return code


def _trial_job(
    code: str | bytes, kind: Form, words: tuple[str, ...], target: Target
) -> ProgramLoad:
    if kind is Form.SOURCE:
        words += include_options([pyopencl_folder() / "cl"])  # which pyopencl adds to any build
    return ProgramLoad(code, kind is Form.SPIRV, " ".join(words))


def _build(code: str | bytes, kind: Form, words: list[str], target: Target) -> BuiltProgram:
    context, devices = target.shared.context, [target.device]
    if isinstance(code, str):
        if len(target.shared.devices) == 1:
            # What pyopencl raises when its cache is damaged or cannot be written.
            with suppress(KeyError, AttributeError, OSError):
                return BuiltProgram(cl.Program(context, code).build(words, devices))
        return BuiltProgram(cl.Program(context, code).build(words, devices, cache_dir=False))  # type: ignore[arg-type]

    if kind is Form.SPIRV and not cl.tools.is_spirv(code):  # pyopencl would compile it as source
        raise BuildError("the file is not SPIR-V")
    program = (
        _from_spirv(code, target) if kind is Form.SPIRV else cl.Program(context, devices, [code])
    )
    built = BuiltProgram(program.build(words, devices))
    if not built.names:
        raise BuildError("it builds to a program with no kernel")
    return built


def _from_spirv(code: bytes, target: Target) -> cl.Program:
    """pyopencl knows only the call of OpenCL 2.1, on which an older driver crashes."""
    context = target.shared.context.int_ptr
    try:
        made = Api(loader_library()).program_from_il(target.listed, context, code)
    except DriverError as error:
        raise BuildError(str(error)) from None
    return cast(cl.Program, cl.Program.from_int_ptr(made.value or 0, retain=False))


def _kernel_names(program: cl.Program) -> list[str]:
    try:
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    except cl.Error:  # before OpenCL 1.2
        names = [kernel.function_name for kernel in program.all_kernels()]
    return [name for name in names if name]
