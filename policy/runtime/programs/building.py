"""One variant on one device, built once."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

from ...errors import BuildError
from ...evaluation.variants import Form, form_of, head_of
from ...language.model import Variant
from ..contexts import Target
from .options import build_options, include_options, included_folders
from .screening import screen
from .sources import joined_source

_making_kernels = threading.Lock()  # pyopencl generates and caches Python code for each


class _Kernels(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[str, cl.Kernel] = {}


class Built:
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


def form(variant: Variant) -> Form:
    return form_of(variant.files[0], head_of(variant.files[0]))


def build(
    variant: Variant, target: Target, settings: Mapping[str, object], defines: Mapping[str, object]
) -> Built:
    words, preamble = build_options(variant.options, settings, defines)
    kind = form(variant)
    code: str | bytes
    if kind is Form.SOURCE:
        words += include_options(file.parent for file in variant.files)
        code = joined_source(variant.files, included_folders(words), preamble)
    else:
        code = _binary(variant.files)
    fingerprint = hashlib.sha256(code.encode() if isinstance(code, str) else code).digest()
    key = target.handle.device, fingerprint, words
    with target.site.building:
        if key not in target.site.programs:
            try:
                target.site.programs[key] = _build(code, kind, list(words), target)
            except cl.Error as error:
                # pyopencl repeats its first words once for each layer that the error passed.
                raise BuildError(re.sub(r"^(.+? - )\1*", "", str(error).strip())) from error
        return target.site.programs[key]


def _binary(files: tuple[Path, ...]) -> bytes:
    if len(files) > 1:
        raise BuildError("only source files can be joined")
    try:
        code = files[0].read_bytes()
    except (OSError, ValueError) as error:
        raise BuildError(f"cannot read the file: {error}") from None
    if not code:
        raise BuildError("the file is empty")
    return code


def _build(code: str | bytes, kind: Form, words: list[str], target: Target) -> Built:
    context, devices = target.site.context, [target.device]
    if isinstance(code, str):
        if len(target.site.devices) == 1:
            # What pyopencl raises when its cache is damaged or cannot be written.
            with suppress(KeyError, AttributeError, OSError):
                return Built(cl.Program(context, code).build(words, devices))
        return Built(cl.Program(context, code).build(words, devices, cache_dir=False))  # type: ignore[arg-type]

    screen(code, kind is Form.SPIRV, " ".join(words), target.handle, target.isolation)
    if kind is Form.SPIRV and not cl.tools.is_spirv(code):  # pyopencl would compile it as source
        raise BuildError("the file is not SPIR-V")
    program = (
        cl.Program(context, code) if kind is Form.SPIRV else cl.Program(context, devices, [code])
    )
    built = Built(program.build(words, devices))
    if not built.names:
        raise BuildError("it builds to a program with no kernel")
    return built


def _kernel_names(program: cl.Program) -> list[str]:
    try:
        names = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    except cl.Error:  # before OpenCL 1.2
        names = [kernel.function_name for kernel in program.all_kernels()]
    return [name for name in names if name]
