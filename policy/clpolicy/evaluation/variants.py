"""Decide which variants of a program a device can take, by what the device advertises.

A policy's *program* has one or more *variants*, in the order in which they are tried. Each variant
has one *form*: OpenCL C source, SPIR-V, NVIDIA's PTX, or a driver's own binary. Its *head* is the
start of its first file, which loading the policy has already read.

Drivers crash on binaries that are not theirs, so the fit is decided here, from the head and the
device's facts, before any driver is asked. An *obstacle* is a reason why a variant surely does not
fit. A variant with no obstacle is worth a try, but may still fail to build.

`ranking.py` uses this to reject a device, and the runtime to skip a variant as it builds.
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

# A SPIR-V module is a series of words: a header, whose second word is the version, and then
# instructions. An instruction's first word has its length in the high half, and its opcode in the
# low half.
_WORD_SIZE = 4
_HEADER_WORDS = 5
_OP_MEMORY_MODEL = 14
_OPENCL_MEMORY_MODEL = 2
_BITS_OF_ADDRESSING_MODEL = {1: 32, 2: 64}  # These models are Physical32 and Physical64.

_LLVM_BITCODE_MAGIC = b"BC\xc0\xde"

# These platforms read only binaries that `owner_of` recognises as theirs.
_READ_ONLY_THEIR_OWN = (POCL_PLATFORM, NVIDIA_PLATFORM)

# Only these makers' drivers give these facts, so on any other device they are surely unknown.
_FACTS_OF_ONE_MAKER = {
    "compute_capability": "nvidia",
    "kernel_timeout": "nvidia",
    "board": "amd",
    "ip_version": "intel",
    "pci_id": "intel",
}


def obstacles(variant: Variant, device: Facts) -> list[str]:
    """Return the reasons why the device cannot take this variant. With none, it can be tried."""
    obstacles_of_form = _OBSTACLES_BY_FORM[form_of_variant(variant)]
    return variant.match.failures(device) or list(obstacles_of_form(variant.head, device))


def unusable_programs(
    programs: Mapping[str, Sequence[Variant]], role: Role, rule: Rule, device: Facts
) -> list[str]:
    """Return a reason for each of the role's programs that a bind would surely fail to build.

    The rule matters because a variant's build options may need the rule's settings.
    """
    reasons = []
    for program in role.programs:
        against_variants = []
        for variant in programs[program.name]:
            found = obstacles(variant, device) or _unfilled_options(variant, rule, device)
            if not found:
                break
            against_variants.append(f"{variant.files[0].name}: {found[0]}")
        else:
            why = "; ".join(against_variants)
            reasons.append(f"program {program.name}: no variant fits ({why})")
    return reasons


def expected_variants(policy: Policy, role: str, device: Facts) -> dict[str, Path | None]:
    """Return for each of the role's programs the file of the first variant that would be tried.

    The value is None for a program of which no variant fits.
    """
    files: dict[str, Path | None] = {}
    for program in policy.roles[role].programs:
        files[program.name] = None
        for variant in policy.programs[program.name]:
            if not obstacles(variant, device):
                files[program.name] = variant.files[0]
                break
    return files


def needs_compiler(policy: Policy, role: str, device: Facts) -> bool:
    """Return True if the role may build source on the device.

    That is taken to be so unless the variants that fit are all binaries. A role with no programs
    counts too, since the application is likely to build its own.
    """
    programs = [policy.programs[program.name] for program in policy.roles[role].programs]
    return not takes_only_binaries(programs, device)


def takes_only_binaries(programs: Iterable[Sequence[Variant]], device: Facts) -> bool:
    """Return True if the device can take some variant of these programs, but no source."""
    usable_forms = set()
    for variants in programs:
        for variant in variants:
            if not obstacles(variant, device):
                usable_forms.add(form_of_variant(variant))
    return bool(usable_forms) and Form.SOURCE not in usable_forms


def _unfilled_options(variant: Variant, rule: Rule, device: Facts) -> list[str]:
    """Return a reason for each ``{setting}`` or ``{facts.NAME}`` in the options that has no value.

    Most unknown facts do not count, since a machine file may lack what the real driver would give.
    """
    options = " ".join(variant.options)
    lacking = [name for name in SETTING_IN_OPTIONS.findall(options) if name not in rule.settings]
    for name in FACT_IN_OPTIONS.findall(options):
        maker = _FACTS_OF_ONE_MAKER.get(name)
        if maker and getattr(device, name) is None and device.vendor != maker:
            lacking.append(f"facts.{name}")
    return [f"its options need {quote(name)}, which has no value here" for name in lacking]


def _obstacles_to_source(_head: bytes, device: Facts) -> Iterator[str]:
    if device.compiler_available is False:
        yield "the device has no compiler"


def _obstacles_to_spirv(head: bytes, device: Facts) -> Iterator[str]:
    if not device.spirv_version:
        yield "the device does not advertise SPIR-V"
        return
    if not head.startswith(SPIRV_MAGIC) or len(head) < 2 * _WORD_SIZE:
        return  # There is no version to read.

    little_endian_magic = SPIRV_MAGIC[0]
    byte_order = "<" if head.startswith(little_endian_magic) else ">"
    words = struct.unpack_from(f"{byte_order}{len(head) // _WORD_SIZE}I", head)

    major = (words[1] >> 16) & 0xFF
    minor = (words[1] >> 8) & 0xFF
    newest_taken = device.spirv_version[-1]
    if (major, minor) > leading_version(newest_taken):
        yield f"it is SPIR-V {major}.{minor}, and the device takes {newest_taken}"
    yield from _obstacles_in_memory_model(words, device)


def _obstacles_in_memory_model(words: Sequence[int], device: Facts) -> Iterator[str]:
    """Check a SPIR-V module's OpMemoryModel. Yield nothing if that is not among these words."""
    index = _HEADER_WORDS
    while index + 2 < len(words):
        length, opcode = divmod(words[index], 2**16)
        if opcode == _OP_MEMORY_MODEL:
            break
        if length == 0:  # The module is damaged, and this loop would never end.
            return
        index += length
    else:
        return

    addressing_model, memory_model = words[index + 1 : index + 3]
    bits = _BITS_OF_ADDRESSING_MODEL.get(addressing_model)
    if bits is None or memory_model != _OPENCL_MEMORY_MODEL:
        yield "its memory model is not OpenCL's, as in a shader for Vulkan"
    elif device.address_bits not in (None, bits):
        yield f"it has {bits}-bit addresses, and the device {device.address_bits}-bit ones"


def _obstacles_to_ptx(head: bytes, device: Facts) -> Iterator[str]:
    is_another_driver = device.platform and not _is_on(NVIDIA_PLATFORM, device)
    if device.vendor != "nvidia" or is_another_driver:
        yield "PTX is for NVIDIA's own driver"
        return

    # The directive looks like this: `.target sm_90a, texmode_independent`.
    target = re.search(PTX_TARGET, head)
    if not target:
        return
    if b"texmode_independent" not in target["list"]:
        # Such PTX builds, but then faults at launch and ruins the context.
        yield "this PTX was made for CUDA; save it from NVIDIA's OpenCL compiler"
    elif device.compute_capability:
        major = int(target["major"])
        minor = int(target["minor"])
        if not _runs_target(device.compute_capability, major, minor, target["reach"]):
            yield f"it needs compute capability {major}.{minor}, not {device.compute_capability}"


def _runs_target(compute_capability: str, major: int, minor: int, suffix: bytes) -> bool:
    """Return True if a device of this compute capability runs PTX for a target such as ``sm_90a``.

    A plain target also runs on all later devices. The suffix ``a`` limits it to that architecture
    alone, and ``f`` to its family.

    >>> _runs_target("10.0", 9, 0, b""), _runs_target("10.0", 9, 0, b"a")
    (True, False)
    """
    capability = to_depth(leading_version(compute_capability), 2)
    if suffix == b"a":
        return capability == (major, minor)
    if suffix == b"f" and capability[0] != major:
        return False
    return capability >= (major, minor)


def _obstacles_to_binary(head: bytes, device: Facts) -> Iterator[str]:
    owner = owner_of(head)
    if owner:
        if not _is_on(owner, device):
            yield f"it is a binary for the platform {owner}"
    elif head.startswith(_LLVM_BITCODE_MAGIC) and "cl_khr_spir" not in (device.extensions or ()):
        yield "it is LLVM bitcode, and the device does not advertise SPIR"
    elif head and any(_is_on(platform, device) for platform in _READ_ONLY_THEIR_OWN):
        yield f"it is not a binary of the platform {device.platform}"


def _is_on(platform: str, device: Facts) -> bool:
    """Return True if the name of the device's platform starts with ``platform``."""
    return (device.platform or "").startswith(platform)


_OBSTACLES_BY_FORM = {
    Form.SOURCE: _obstacles_to_source,
    Form.SPIRV: _obstacles_to_spirv,
    Form.PTX: _obstacles_to_ptx,
    Form.BINARY: _obstacles_to_binary,
}
