"""Building one variant of a program for one device, once for each context."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import cast

import pyopencl as cl

from ...errors import BuildError
from ...evaluation.variants import Form, form_of_variant
from ...language.model import Variant
from ..isolation.jobs import ProgramLoad
from ..opencl.capi import Api, DriverError
from ..opencl.loader import loader_library, pyopencl_folder
from .options import build_options, include_options
from .screening import screened
from .snapshots import as_it_was_read
from .sources import content_of, source_of
from .target import Target

_making_kernels = threading.Lock()  # pyopencl generates and caches Python code for each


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
        with _making_kernels:
            return cl.Kernel(self.program, name)


def build(
    variant: Variant, target: Target, settings: Mapping[str, object], defines: Mapping[str, object]
) -> BuiltProgram:
    """Build the variant, or return what was built of the same text and options before."""
    kind = form_of_variant(variant)
    code: str | bytes
    if kind is Form.SOURCE:
        code, words, _ = source_of(as_it_was_read(variant), target.facts, settings, defines)
    else:
        code = _binary(variant)
        words = build_options(variant.options, target.facts, settings, defines).words
    fingerprint = hashlib.sha256(code.encode() if isinstance(code, str) else code).digest()
    key = target.handle.device, fingerprint, words
    with target.shared.build_lock:
        if key not in target.shared.programs:
            try:
                with screened(_trial_job(code, kind, words, target), target):
                    target.shared.programs[key] = _build(code, kind, list(words), target)
            except cl.Error as error:
                # pyopencl repeats its first words once for each layer that the error passed.
                raise BuildError(re.sub(r"^(.+? - )\1*", "", str(error).strip())) from error
        return cast(BuiltProgram, target.shared.programs[key])


def _binary(variant: Variant) -> bytes:
    if len(variant.files) > 1:
        raise BuildError("only source files can be joined")
    code = content_of(variant, variant.files[0])
    if not code:
        raise BuildError("the file is empty")
    return code


def _trial_job(
    code: str | bytes, kind: Form, words: tuple[str, ...], target: Target
) -> ProgramLoad:
    if kind is Form.SOURCE:
        words += include_options([pyopencl_folder() / "cl"])  # which pyopencl adds to any build
    return ProgramLoad(target.handle.key, code, kind is Form.SPIRV, " ".join(words))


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
    platform = target.handle.platform, target.handle.key.platform_version
    try:
        made = Api(loader_library()).program_from_il(*platform, target.shared.context.int_ptr, code)
    except DriverError as error:
        raise BuildError(str(error)) from None
    return cast(cl.Program, cl.Program.from_int_ptr(made.value or 0, retain=False))


def _kernel_names(program: cl.Program) -> list[str]:
    try:
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    except cl.Error:  # before OpenCL 1.2
        names = [kernel.function_name for kernel in program.all_kernels()]
    return [name for name in names if name]
