"""What a variant's file holds: source, SPIR-V, PTX or a driver's own binary.

The *form* of a file is told from its suffix and its *head*, which is its first bytes. The reader
needs it to refuse a setting for a file that is already compiled, and `evaluation/variants.py` to
decide which devices can take the file. Loading a policy puts each head into its `Variant`, so that
evaluating the policy opens no file.
"""

from __future__ import annotations

import re
from enum import Enum
from functools import partial
from pathlib import Path

from ..documents.disk import DISK, Disk
from ..facts.vendors import POCL_PLATFORM
from .model import Policy, Variant, with_variants_changed

SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
PTX_TARGET = (
    rb"(?m)^[ \t]*(?:\.version[ \t]+[0-9.]+[ \t]+)?\.target\s+"
    rb"(?P<list>[\w \t,]*\b(?:sm|compute)_(?P<major>[0-9]{1,2})(?P<minor>[0-9])(?P<reach>[af]?)\b"
    rb"(?:\s*,\s*\w+)*)"
)
NVIDIA_PLATFORM = "NVIDIA"

_SOURCE_SUFFIXES = (".cl", ".clh", ".ocl", ".opencl", ".clcpp", ".c", ".h")
HEAD_SIZE = 2**16  # This is enough for any header, and for the comments above PTX's.

# The start of a binary, with the platform that reads it. ELF names its processor at byte 18.
_OWNERS = {
    rb"poclbin": POCL_PLATFORM,
    rb"\x7fELF.{14}\xbe\x00|\x50\xed\x55\xba": NVIDIA_PLATFORM,  # cubin, fatbin
    rb"\x7fELF.{14}\xe0\x00": "AMD Accelerated",
    rb"\x7fELF.{14}\xcd\x00|\x7fELF.{12}[\x01-\x20]\xff": "Intel",  # zebin, and the older kind
}


class Form(Enum):
    """What a variant's file holds."""

    SOURCE = "source"
    SPIRV = "SPIR-V"
    PTX = "PTX"
    BINARY = "a native binary"


def with_heads(policy: Policy, disk: Disk) -> Policy:
    """Return the policy with the head of each variant, as it is now."""
    if not policy.programs and not policy.checks:
        return policy
    return with_variants_changed(policy, partial(with_head, disk=disk))


def with_head(variant: Variant, disk: Disk = DISK) -> Variant:
    """Return the variant with its head. A file that cannot be read has none; building says why."""
    if variant.source is not None:
        return variant
    return variant._replace(head=disk.read_head(variant.files[0], HEAD_SIZE))


def form_of(path: Path, head: bytes) -> Form:
    """Return the form of a file. One with no head and an unknown suffix counts as a binary."""
    suffix = path.suffix.lower()
    if head.startswith(SPIRV_MAGIC) or suffix in (".spv", ".spirv"):
        return Form.SPIRV
    if suffix == ".ptx" or re.search(PTX_TARGET, head):
        return Form.PTX
    is_text = head and suffix != ".bin" and b"\0" not in head and not owner_of(head)
    return Form.SOURCE if suffix in _SOURCE_SUFFIXES or is_text else Form.BINARY


def is_compiled(path: Path, disk: Disk) -> bool:
    """Return True if a file is surely not source. Of a missing file, only the suffix can say so."""
    head = disk.read_head(path, HEAD_SIZE)
    form = form_of(path, head)
    if form is Form.BINARY and not head:
        return path.suffix.lower() == ".bin"
    return form is not Form.SOURCE


def form_of_variant(variant: Variant) -> Form:
    """Return the form of the variant's first file, by the head that the variant holds."""
    if variant.source is not None:
        return Form.SOURCE
    return form_of(variant.files[0], variant.head)


def owner_of(head: bytes) -> str | None:
    """Return the start of the name of the platform that reads a binary, or None if unknown."""
    for signature, platform in _OWNERS.items():
        if re.match(signature, head, re.DOTALL):
            return platform
    return None
