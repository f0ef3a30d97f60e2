"""Tell what a variant's file holds: source, SPIR-V, PTX or a driver's own binary.

A policy's program has *variants*, and each device gets the first variant that it can use. Which of
the four things a variant's file holds is its *form*. The form is told from the file's suffix and
from its *head*, which is its first bytes:

    >>> form_of(Path("blur.txt"), b"kernel void blur() {}")
    <Form.SOURCE: 'source'>
    >>> form_of(Path("blur.bin"), SPIRV_MAGIC[0])
    <Form.SPIRV: 'SPIR-V'>

The reader of policies needs the form to refuse a setting for a file that is already compiled.
`evaluation/variants.py` needs it to decide which devices can take the file. Loading a policy puts
each head into its `Variant`, so that evaluating the policy opens no file.
"""

from __future__ import annotations

import re
from enum import Enum
from functools import partial
from pathlib import Path

from ..documents.disk import DISK, Disk
from ..facts.vendors import POCL_PLATFORM
from .model import Policy, Variant, with_variants_changed

HEAD_SIZE = 2**16  # This is enough for any format's header, and for the comments above PTX's.

SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")  # little-endian, and big-endian

# The directive that says which GPUs a PTX file is for, such as `.target sm_90a, debug`. The group
# `list` is all of its words, `major` and `minor` are the compute capability, and `reach` is the
# letter that limits the file to one architecture (`a`) or one family (`f`).
PTX_TARGET = (
    rb"(?m)^[ \t]*(?:\.version[ \t]+[0-9.]+[ \t]+)?\.target\s+"
    rb"(?P<list>[\w \t,]*\b(?:sm|compute)_(?P<major>[0-9]{1,2})(?P<minor>[0-9])(?P<reach>[af]?)\b"
    rb"(?:\s*,\s*\w+)*)"
)
NVIDIA_PLATFORM = "NVIDIA"  # how the name of NVIDIA's platform starts

_SOURCE_SUFFIXES = (".cl", ".clh", ".ocl", ".opencl", ".clcpp", ".c", ".h")

# A binary's *owner* is the platform that can read it. Each pattern here matches the start of a
# binary, and gives the start of its owner's name. An ELF file names its processor at byte 18.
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
    """Return the policy with the head of each variant read afresh, and that of each check."""
    if not policy.programs and not policy.checks:
        return policy
    return with_variants_changed(policy, partial(with_head, disk=disk))


def with_head(variant: Variant, disk: Disk = DISK) -> Variant:
    """Return the variant with the head of its first file.

    A file that cannot be read gives an empty head and no error, because building it will say what
    is wrong. A variant whose source stands in the policy has no file, and is returned as it is.
    """
    if variant.source is not None:
        return variant
    return variant._replace(head=disk.read_head(variant.files[0], HEAD_SIZE))


def form_of(path: Path, head: bytes) -> Form:
    """Return the form of a file. An empty head and an unknown suffix count as a binary."""
    suffix = path.suffix.lower()
    if head.startswith(SPIRV_MAGIC) or suffix in (".spv", ".spirv"):
        return Form.SPIRV
    if suffix == ".ptx" or re.search(PTX_TARGET, head):
        return Form.PTX
    if suffix in _SOURCE_SUFFIXES:
        return Form.SOURCE

    # Under any other suffix, the file is source if it looks like text.
    if not head or suffix == ".bin" or b"\0" in head or owner_of(head):
        return Form.BINARY
    return Form.SOURCE


def is_compiled(path: Path, disk: Disk) -> bool:
    """Return True if a file is surely not source."""
    head = disk.read_head(path, HEAD_SIZE)
    form = form_of(path, head)

    # For a missing file, `form_of` says "binary" as a guess. Only the suffix can make that sure.
    if form is Form.BINARY and not head:
        return path.suffix.lower() == ".bin"
    return form is not Form.SOURCE


def form_of_variant(variant: Variant) -> Form:
    """Return the form of a variant, by the head that the variant holds. No file is opened."""
    if variant.source is not None:
        return Form.SOURCE
    return form_of(variant.files[0], variant.head)


def owner_of(head: bytes) -> str | None:
    """Return the start of the name of the platform that reads a binary, or None if unknown."""
    for signature, platform in _OWNERS.items():
        if re.match(signature, head, re.DOTALL):
            return platform
    return None
