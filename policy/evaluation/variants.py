"""Which variants of a program a device can take, by what it advertises.

Drivers crash on binaries that are not theirs, so this is decided before any driver is asked.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path

from ..facts.table import Facts
from ..facts.values import leading_version
from ..language.model import Policy, Variant

_SOURCE_SUFFIXES = (".cl", ".clh", ".ocl", ".opencl", ".clcpp", ".c", ".h")
_SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
_HEAD = 4096  # enough for any header, and for the comments above PTX's

# The start of a binary, with the platform that reads it. ELF names its processor at byte 18.
_NVIDIA = "NVIDIA"
_OWNERS = {
    rb"poclbin": "Portable Computing Language",
    rb"\x7fELF.{14}\xbe\x00|\x50\xed\x55\xba": _NVIDIA,  # cubin, fatbin
    rb"\x7fELF.{14}\xe0\x00": "AMD Accelerated",
    rb"\x7fELF.{14}\xcd\x00|\x7fELF.{12}[\x01-\x20]\xff": "Intel",  # zebin, and the older kind
}
_READ_ONLY_THEIR_OWN = ("Portable Computing Language", _NVIDIA)


class Form(Enum):
    """What a variant's file holds."""

    SOURCE = "source"
    SPIRV = "SPIR-V"
    PTX = "PTX"
    BINARY = "a native binary"


def head_of(path: Path) -> bytes:
    """The start of a file; nothing if it cannot be read, which building reports."""
    try:
        with path.open("rb") as file:
            return file.read(_HEAD)
    except (OSError, ValueError):
        return b""


def form_of(path: Path, head: bytes) -> Form:
    suffix = path.suffix.lower()
    if head.startswith(_SPIRV_MAGIC) or suffix in (".spv", ".spirv"):
        return Form.SPIRV
    if suffix == ".ptx" or re.search(rb"(?m)^\.target sm_", head):
        return Form.PTX
    is_text = head and suffix != ".bin" and b"\0" not in head and not _owner(head)
    return Form.SOURCE if suffix in _SOURCE_SUFFIXES or is_text else Form.BINARY


def form_of_variant(variant: Variant) -> Form:
    first = variant.files[0]
    return Form.SOURCE if variant.source is not None else form_of(first, head_of(first))


def obstacles(variant: Variant, device: Facts) -> list[str]:
    """Why the device cannot take this variant; empty if it can be tried."""
    head = head_of(variant.files[0])
    form = Form.SOURCE if variant.source is not None else form_of(variant.files[0], head)
    return variant.match.failures(device) or list(_OBSTACLES[form](head, device))


def expected_variants(policy: Policy, role: str, device: Facts) -> dict[str, Path | None]:
    """For each of the role's programs, the first variant that would be tried."""
    return {
        name: next((v.files[0] for v in policy.programs[name] if not obstacles(v, device)), None)
        for name, _ in policy.roles[role].programs
    }


def needs_compiler(policy: Policy, role: str, device: Facts) -> bool:
    """Whether the role may build source there. It will not if it has only binary variants."""
    programs = (policy.programs[name] for name, _ in policy.roles[role].programs)
    usable = [v for variants in programs for v in variants if not obstacles(v, device)]
    return not usable or Form.SOURCE in map(form_of_variant, usable)


def _source(_head: bytes, device: Facts) -> Iterator[str]:
    if device.compiler_available is False:
        yield "the device has no compiler"


def _spirv(head: bytes, device: Facts) -> Iterator[str]:
    if not device.spirv_version:
        yield "the device does not advertise SPIR-V"
    elif head.startswith(_SPIRV_MAGIC) and len(head) >= 8:
        major, minor = (head[6], head[5]) if head.startswith(_SPIRV_MAGIC[0]) else head[5:7]
        if (major, minor) > leading_version(device.spirv_version[-1]):
            yield f"it is SPIR-V {major}.{minor}, and the device takes {device.spirv_version[-1]}"


def _ptx(head: bytes, device: Facts) -> Iterator[str]:
    target = re.search(rb"(?m)^\.target sm_([0-9]{1,3})([0-9])(.*)", head)
    if device.vendor != "nvidia" or (device.platform and not _is_on(_NVIDIA, device)):
        yield "PTX is for NVIDIA's own driver"
    elif target and b"texmode_independent" not in target[3]:
        # Such PTX builds, then faults at launch and ruins the context.
        yield "this PTX was made for CUDA; save it from NVIDIA's OpenCL compiler"
    elif target and device.compute_capability:
        major, minor = int(target[1]), int(target[2])
        if (major, minor) > leading_version(device.compute_capability):
            yield f"it needs compute capability {major}.{minor}, not {device.compute_capability}"


def _binary(head: bytes, device: Facts) -> Iterator[str]:
    if owner := _owner(head):
        if not _is_on(owner, device):
            yield f"it is a binary for the platform {owner}"
    elif head.startswith(b"BC\xc0\xde") and "cl_khr_spir" not in (device.extensions or ()):
        yield "it is LLVM bitcode, and the device does not advertise SPIR"
    elif head and any(_is_on(platform, device) for platform in _READ_ONLY_THEIR_OWN):
        yield f"it is not a binary of the platform {device.platform}"


def _owner(head: bytes) -> str | None:
    return next((name for sign, name in _OWNERS.items() if re.match(sign, head, re.DOTALL)), None)


def _is_on(platform: str, device: Facts) -> bool:
    return (device.platform or "").startswith(platform)


_OBSTACLES = {Form.SOURCE: _source, Form.SPIRV: _spirv, Form.PTX: _ptx, Form.BINARY: _binary}
