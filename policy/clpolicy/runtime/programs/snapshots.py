"""Keeping a policy's programs as a bind has read them, so that a later build gets the same text.

Files are replaced under running services. Without this, a failover would build the new kernel
with the old policy's options.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...errors import BuildError
from ...language.forms import Form, form_of_variant
from ...language.includes import header_folders
from ...language.model import Policy, Variant
from .options import below, with_folders_under
from .sources import content_of, headers_of, texts_of


def with_snapshots(policy: Policy) -> Policy:
    """Return the policy with the files and headers of each variant, as they are now."""
    listed = {program.name for role in policy.roles.values() for program in role.programs}
    programs = {
        name: tuple(_with_snapshot(variant, name in listed) for variant in variants)
        for name, variants in policy.programs.items()
    }
    checks = {
        name: check._replace(kernel=_with_snapshot(check.kernel, True))
        for name, check in policy.checks.items()
    }
    return replace(policy, programs=programs, checks=checks)


def as_it_was_read(variant: Variant) -> Variant:
    """Return the variant, or a copy of it elsewhere if its files have changed on disk.

    A compiler reads headers by itself, and only from files.
    """
    if not variant.snapshot or all(map(_is_unchanged, variant.snapshot.items())):
        return variant
    try:
        return copied_elsewhere(variant, variant.snapshot)
    except OSError as error:
        message = f"its files have changed, and the old ones cannot be written: {error}"
        raise BuildError(message) from None


def copied_elsewhere(variant: Variant, files: Mapping[Path, bytes]) -> Variant:
    """Write the files below a temporary folder, each at its whole path. Raises `OSError`.

    Returns the variant with its paths leading there.
    """
    root = _mirror(tuple(files.items()))
    for file in variant.files:
        below(root, file.parent).mkdir(parents=True, exist_ok=True)
    return variant._replace(
        files=tuple(below(root, file) for file in variant.files),
        options=with_folders_under(root, variant.options),
        snapshot={below(root, path): content for path, content in files.items()},
    )


def _is_unchanged(file: tuple[Path, bytes]) -> bool:
    path, content = file
    with suppress(OSError):
        return path.stat().st_size == len(content) and path.read_bytes() == content
    return False


def _with_snapshot(variant: Variant, is_listed: bool) -> Variant:
    variant = variant._replace(snapshot=None)
    try:
        files = {} if variant.source else {f: content_of(variant, f) for f in variant.files}
    except BuildError:  # which building reports
        # A program that no role lists may be generated after the bind.
        return variant._replace(snapshot={} if is_listed else None)
    variant = variant._replace(snapshot=files)
    return variant._replace(snapshot=_headers(variant) | files)


def _headers(variant: Variant) -> dict[Path, bytes]:
    """Return the headers that the variant may include, on any device and with any settings."""
    if form_of_variant(variant) is not Form.SOURCE:
        return {}
    return headers_of([" ".join(variant.options), *texts_of(variant)], header_folders(variant))


@cache
def _mirror(files: tuple[tuple[Path, bytes], ...]) -> Path:
    from ...documents.resources import temporary_folder

    root = temporary_folder()
    copies: dict[tuple[str, bytes], Path] = {}
    for path, content in files:
        copy = below(root, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A file that links lead to by several paths must stay one file, for `#pragma once`.
        first = copies.setdefault((os.path.realpath(path), content), copy)
        if first == copy:
            copy.write_bytes(content)
        elif not copy.exists():
            os.link(first, copy)
    return root
