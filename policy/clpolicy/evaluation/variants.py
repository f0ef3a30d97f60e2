"""Which variants of a program a device can take, by what it advertises.

Drivers crash on binaries that are not theirs, so this is decided before any driver is asked.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..facts.table import Facts
from ..facts.values import leading_version, to_depth
from ..facts.vendors import POCL_PLATFORM
from ..language.forms import (
    NVIDIA_PLATFORM,
    PTX_TARGET,
    SPIRV_MAGIC,
    Form,
    form_of_variant,
    owner_of,
)
from ..language.model import FACT_IN_OPTIONS, SETTING_IN_OPTIONS, Policy, Role, Rule, Variant
from ..text import quote

_OP_MEMORY_MODEL, _OPENCL_MEMORY_MODEL = 14, 2
_ADDRESS_BITS = {1: 32, 2: 64}  # of the addressing models Physical32 and Physical64
# Only these makers' drivers give these facts, so on any other device they are surely unknown.
_FACTS_OF_ONE_MAKER = {
    "compute_capability": "nvidia",
    "kernel_timeout": "nvidia",
    "board": "amd",
    "ip_version": "intel",
    "pci_id": "intel",
}

_READ_ONLY_THEIR_OWN = (POCL_PLATFORM, NVIDIA_PLATFORM)


def obstacles(variant: Variant, device: Facts) -> list[str]:
    """Return the reasons why the device cannot take this variant; none if it can be tried."""
    of_its_form = _OBSTACLES[form_of_variant(variant)]
    return variant.match.failures(device) or list(of_its_form(variant.head, device))


def unusable_programs(
    programs: Mapping[str, Sequence[Variant]], role: Role, rule: Rule, device: Facts
) -> list[str]:
    """Return a reason for each of the role's programs that binding would surely fail to build."""
    reasons = []
    for name, _ in role.programs:
        found = [obstacles(v, device) or _unfilled_options(v, rule, device) for v in programs[name]]
        if all(found):
            each = zip(programs[name], found, strict=True)
            why = "; ".join(f"{variant.files[0].name}: {texts[0]}" for variant, texts in each)
            reasons.append(f"program {name}: no variant fits ({why})")
    return reasons


def _unfilled_options(variant: Variant, rule: Rule, device: Facts) -> list[str]:
    options = " ".join(variant.options)
    lacking = [name for name in SETTING_IN_OPTIONS.findall(options) if name not in rule.settings]
    for name in FACT_IN_OPTIONS.findall(options):
        maker = _FACTS_OF_ONE_MAKER.get(name)
        if maker and getattr(device, name) is None and device.vendor != maker:
            lacking.append(f"facts.{name}")
    return [f"its options need {quote(name)}, which has no value here" for name in lacking]


def expected_variants(policy: Policy, role: str, device: Facts) -> dict[str, Path | None]:
    """For each of the role's programs, the first variant that would be tried."""
    return {
        name: next((v.files[0] for v in policy.programs[name] if not obstacles(v, device)), None)
        for name, _ in policy.roles[role].programs
    }


def needs_compiler(policy: Policy, role: str, device: Facts) -> bool:
    """Whether the role may build source there. It will not if it has only binary variants."""
    programs = [policy.programs[name] for name, _ in policy.roles[role].programs]
    return not takes_only_binaries(programs, device)


def takes_only_binaries(programs: Iterable[Sequence[Variant]], device: Facts) -> bool:
    """Return True if the device can take some variant of these programs, but no source."""
    usable = [v for variants in programs for v in variants if not obstacles(v, device)]
    return bool(usable) and Form.SOURCE not in map(form_of_variant, usable)


def _source(_head: bytes, device: Facts) -> Iterator[str]:
    if device.compiler_available is False:
        yield "the device has no compiler"


def _spirv(head: bytes, device: Facts) -> Iterator[str]:
    if not device.spirv_version:
        yield "the device does not advertise SPIR-V"
    elif head.startswith(SPIRV_MAGIC) and len(head) >= 8:
        order = "<" if head.startswith(SPIRV_MAGIC[0]) else ">"
        words = struct.unpack_from(f"{order}{len(head) // 4}I", head)
        major, minor = words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF
        if (major, minor) > leading_version(device.spirv_version[-1]):
            yield f"it is SPIR-V {major}.{minor}, and the device takes {device.spirv_version[-1]}"
        yield from _memory_model(words, device)


def _memory_model(words: Sequence[int], device: Facts) -> Iterator[str]:
    """Check the module's OpMemoryModel. An instruction's first word has its length and opcode."""
    index = 5  # past the header
    while index + 2 < len(words) and words[index] & 0xFFFF != _OP_MEMORY_MODEL:
        index += words[index] >> 16 or len(words)
    if index + 2 >= len(words):
        return
    bits = _ADDRESS_BITS.get(words[index + 1])
    if bits is None or words[index + 2] != _OPENCL_MEMORY_MODEL:
        yield "its memory model is not OpenCL's, as in a shader for Vulkan"
    elif device.address_bits not in (None, bits):
        yield f"it has {bits}-bit addresses, and the device {device.address_bits}-bit ones"


def _ptx(head: bytes, device: Facts) -> Iterator[str]:
    target = re.search(PTX_TARGET, head)
    if device.vendor != "nvidia" or (device.platform and not _is_on(NVIDIA_PLATFORM, device)):
        yield "PTX is for NVIDIA's own driver"
    elif target and b"texmode_independent" not in target["list"]:
        # Such PTX builds, then faults at launch and ruins the context.
        yield "this PTX was made for CUDA; save it from NVIDIA's OpenCL compiler"
    elif target and device.compute_capability:
        major, minor = int(target["major"]), int(target["minor"])
        has = to_depth(leading_version(device.compute_capability), 2)
        # A target that ends in `a` is for that architecture alone, and one in `f` for its family.
        is_too_new = {b"a": has != (major, minor), b"f": has[0] != major}.get(target["reach"])
        if has < (major, minor) or is_too_new:
            yield f"it needs compute capability {major}.{minor}, not {device.compute_capability}"


def _binary(head: bytes, device: Facts) -> Iterator[str]:
    if owner := owner_of(head):
        if not _is_on(owner, device):
            yield f"it is a binary for the platform {owner}"
    elif head.startswith(b"BC\xc0\xde") and "cl_khr_spir" not in (device.extensions or ()):
        yield "it is LLVM bitcode, and the device does not advertise SPIR"
    elif head and any(_is_on(platform, device) for platform in _READ_ONLY_THEIR_OWN):
        yield f"it is not a binary of the platform {device.platform}"


def _is_on(platform: str, device: Facts) -> bool:
    return (device.platform or "").startswith(platform)


_OBSTACLES = {Form.SOURCE: _source, Form.SPIRV: _spirv, Form.PTX: _ptx, Form.BINARY: _binary}
