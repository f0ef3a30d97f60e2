"""Reading the files of a policy's programs, once, so that a later build gets the same text.

Files are replaced under running services. Without this, a failover would build the new kernel with
the old policy's options.

A variant's *snapshot* holds the content of its files and headers, by their paths. It is empty if
one of its files cannot be read. It is None if that file may still come, because no role lists the
program, which the application may generate after the bind.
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
    """Return the policy with a snapshot of each variant, and of each check's kernel."""
    listed = {program.name for role in policy.roles.values() for program in role.programs}
    programs = {}
    for name, variants in policy.programs.items():
        programs[name] = tuple(with_snapshot(each, name in listed, disk) for each in variants)
    checks = {}
    for name, check in policy.checks.items():
        checks[name] = check._replace(kernel=with_snapshot(check.kernel, True, disk))
    return replace(policy, programs=programs, checks=checks)


def read_file_of(variant: Variant, file: Path, disk: Disk) -> bytes:
    """Read one of a variant's files. Raises `UnreadableError`, also for one that is too large."""
    is_source = form_of_variant(variant) is Form.SOURCE
    return disk.read_bytes(file, LARGEST_SOURCE if is_source else _LARGEST_BINARY)


def with_snapshot(variant: Variant, is_listed: bool, disk: Disk) -> Variant:
    """Return the variant with its snapshot. It must have its head, which sets its size limit."""
    files = {}
    if not variant.source:
        try:
            files = {file: read_file_of(variant, file, disk) for file in variant.files}
        except UnreadableError:  # Building reports it.
            return variant._replace(head=b"", snapshot={} if is_listed else None)
        variant = variant._replace(head=files[variant.files[0]][:HEAD_SIZE])
    if form_of_variant(variant) is not Form.SOURCE:
        return variant._replace(snapshot=files)

    # An option such as -DHEADER="x.h" can name a header too.
    texts = [" ".join(variant.options)]
    texts += [variant.source] if variant.source else [source_text(files[f]) for f in variant.files]
    headers = headers_of(texts, header_folders(variant, disk), disk)
    return variant._replace(snapshot=headers | files)
