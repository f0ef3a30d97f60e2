"""Read the files of a policy's programs once, so that a later build gets the same text.

A *bind* gives a device to each of a policy's *roles*, and builds the programs that the role lists.
A role may move to another device later, when the files have been replaced under the running
service. It would then build the new kernel with the old policy's options. So a bind reads all files
at once, and every later build uses what was read.

A program has *variants*, each of which has its own files and options. A variant's *snapshot* holds
the content of its files and of their headers, by path. Two values have a special meaning:

* An empty snapshot of a variant with files means that one of those files could not be read.
* None means that a file could not be read, and may still come. That is so for a program that no
  role lists, because the application may generate such a program after the bind.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..documents.disk import DISK, Disk
from ..documents.files import MIB
from ..documents.findings import UnreadableError
from .forms import HEAD_SIZE, Form, form_of_variant
from .includes import LARGEST_SOURCE, header_folders, headers_of, source_text
from .model import Policy, Variant

_LARGEST_BINARY = 1024 * MIB


def with_snapshots(policy: Policy, disk: Disk = DISK) -> Policy:
    """Return the policy with a snapshot of each variant, and of each check's kernel.

    A *check* is a kernel with which the policy tests a device.
    """
    listed_programs = set()
    for role in policy.roles.values():
        for program in role.programs:
            listed_programs.add(program.name)

    programs = {}
    for name, variants in policy.programs.items():
        is_listed = name in listed_programs
        programs[name] = tuple(with_snapshot(variant, is_listed, disk) for variant in variants)

    checks = {}
    for name, check in policy.checks.items():
        kernel = with_snapshot(check.kernel, is_listed=True, disk=disk)
        checks[name] = check._replace(kernel=kernel)
    return replace(policy, programs=programs, checks=checks)


def read_file_of(variant: Variant, file: Path, disk: Disk) -> bytes:
    """Return the content of one of a variant's files.

    Raises `UnreadableError` if the file cannot be read, or is too large. A binary may be larger
    than a source file.
    """
    if form_of_variant(variant) is Form.SOURCE:
        return disk.read_bytes(file, LARGEST_SOURCE)
    return disk.read_bytes(file, _LARGEST_BINARY)


def with_snapshot(variant: Variant, is_listed: bool, disk: Disk) -> Variant:
    """Return the variant with its snapshot. ``is_listed`` says that a role lists its program.

    The variant must already have its *head*, the first bytes of its file. The head tells source
    from a binary, and so sets the limit on the file's size.
    """
    contents = {}
    if not variant.source:
        try:
            for file in variant.files:
                contents[file] = read_file_of(variant, file, disk)
        except UnreadableError:
            # Building the variant will report the file, if the variant is ever needed.
            return variant._replace(head=b"", snapshot={} if is_listed else None)

        # The file may have changed since its head was read, and the two must agree.
        first_content = contents[variant.files[0]]
        variant = variant._replace(head=first_content[:HEAD_SIZE])

    if form_of_variant(variant) is not Form.SOURCE:
        return variant._replace(snapshot=contents)

    # The options are scanned as well, because one such as -DHEADER="x.h" can name a header.
    texts = [" ".join(variant.options)]
    if variant.source:
        texts.append(variant.source)
    else:
        for file in variant.files:
            texts.append(source_text(contents[file]))

    headers = headers_of(texts, header_folders(variant, disk), disk)
    return variant._replace(snapshot=headers | contents)
