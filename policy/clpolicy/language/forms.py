"""What a variant's file holds: source, SPIR-V, PTX or a driver's own binary.

The *form* of a file is told from its suffix and its *head*, which is its first bytes. The reader
needs it to refuse a setting for a file that is already compiled, and `evaluation/variants.py` to
decide which devices can take the file.
"""

from __future__ import annotations

import re
from enum import Enum
from pathlib import Path

from ..facts.vendors import POCL_PLATFORM
from .model import Variant

SPIRV_MAGIC = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
PTX_TARGET = (
    rb"(?m)^[ \t]*(?:\.version[ \t]+[0-9.]+[ \t]+)?\.target\s+"
    rb"(?P<list>[\w \t,]*\b(?:sm|compute)_(?P<major>[0-9]{1,2})(?P<minor>[0-9])(?P<reach>[af]?)\b"
    rb"(?:\s*,\s*\w+)*)"
)
NVIDIA_PLATFORM = "NVIDIA"

_SOURCE_SUFFIXES = (".cl", ".clh", ".ocl", ".opencl", ".clcpp", ".c", ".h")
_HEAD = 2**16  # This is enough for any header, and for the comments above PTX's.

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


def head_of(path: Path) -> bytes:
    """Return the head of a file, or nothing if it cannot be read, which building reports."""
    try:
        if not path.is_file():  # Opening a named pipe would wait for a writer.
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD)
    except (OSError, ValueError):
        return b""


def form_of(path: Path, head: bytes) -> Form:
    """Return the form of a file. One with no head and an unknown suffix counts as a binary."""
    suffix = path.suffix.lower()
    if head.startswith(SPIRV_MAGIC) or suffix in (".spv", ".spirv"):
        return Form.SPIRV
    if suffix == ".ptx" or re.search(PTX_TARGET, head):
        return Form.PTX
    is_text = head and suffix != ".bin" and b"\0" not in head and not owner_of(head)
    return Form.SOURCE if suffix in _SOURCE_SUFFIXES or is_text else Form.BINARY


def is_compiled(path: Path) -> bool:
    """Return True if a file is surely not source. Of a missing file, only the suffix can say so."""
    head = head_of(path)
    form = form_of(path, head)
    if form is Form.BINARY and not head:
        return path.suffix.lower() == ".bin"
    return form is not Form.SOURCE


def form_of_variant(variant: Variant) -> Form:
    return form_and_head_of(variant)[0]


def form_and_head_of(variant: Variant) -> tuple[Form, bytes]:
    """Return the form and the head of the variant's first file, as a bind has read it."""
    if variant.source is not None:
        return Form.SOURCE, b""
    first = variant.files[0]
    head = head_of(first) if variant.snapshot is None else variant.snapshot.get(first, b"")[:_HEAD]
    return form_of(first, head), head


def owner_of(head: bytes) -> str | None:
    """Return the start of the name of the platform that reads a binary, or None if unknown."""
    for signature, platform in _OWNERS.items():
        if re.match(signature, head, re.DOTALL):
            return platform
    return None
