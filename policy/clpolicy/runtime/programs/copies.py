"""Temporary copies of a variant's files, for a compiler that must not see the real ones.

A compiler reads headers by itself, and only from files. So a variant whose files have changed since
its snapshot was taken is built from a copy of the snapshot. `shadows.py` builds from a copy too.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from ...errors import BuildError
from ...language.forms import with_head
from ...language.includes import with_folders_changed
from ...language.model import Variant


def with_late_head(variant: Variant) -> Variant:
    """Return the variant; if its file came only after the bind, with the head that it has now."""
    return with_head(variant) if variant.snapshot is None else variant


def as_it_was_read(variant: Variant) -> Variant:
    """Return the variant, or a copy of it elsewhere if its files have changed on disk."""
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
        _below(root, file.parent).mkdir(parents=True, exist_ok=True)

    def moved(folder: str) -> str:
        return _below(root, Path(folder)).as_posix() if Path(folder).is_absolute() else folder

    return variant._replace(
        files=tuple(_below(root, file) for file in variant.files),
        options=with_folders_changed(variant.options, moved),
        snapshot={_below(root, path): content for path, content in files.items()},
    )


def _below(root: Path, path: Path) -> Path:
    return root / path.relative_to(path.anchor)


def _is_unchanged(file: tuple[Path, bytes]) -> bool:
    path, content = file
    with suppress(OSError):
        return path.stat().st_size == len(content) and path.read_bytes() == content
    return False


@cache
def _mirror(files: tuple[tuple[Path, bytes], ...]) -> Path:
    from ...documents.resources import temporary_folder

    root = temporary_folder()
    copies: dict[tuple[str, bytes], Path] = {}
    for path, content in files:
        copy = _below(root, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A file that links lead to by several paths must stay one file, for `#pragma once`.
        first = copies.setdefault((os.path.realpath(path), content), copy)
        if first == copy:
            copy.write_bytes(content)
        elif not copy.exists():
            os.link(first, copy)
    return root
