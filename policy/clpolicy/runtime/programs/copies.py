"""Make temporary copies of a variant's files, for a compiler that must not see the real ones.

A *variant* is one form of a policy's program. Its *snapshot* holds the content of its files and
headers as they were at the *bind*, when the program got its devices. Files can be replaced under a
running service, and a later build, as after `Roles.switch`, must still use the old text that
belongs to the policy in force.

A compiler reads headers by itself, and only from files. So a variant whose files have changed is
built from a *mirror*: a temporary folder that holds each file of the snapshot at its whole path.
For example, ``/app/kernels/common.h`` becomes ``MIRROR/app/kernels/common.h``. That way a relative
``#include`` leads to the same file as before. `shadows.py` builds from a mirror too.

`with_late_head` covers the opposite case, of a file that has appeared only since the bind.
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
    """Return the variant with a head, even if its file did not exist at the bind.

    A variant's *head* is the start of its first file, which shows whether it is source or a binary.
    If no role lists a program, the application may generate its file after the bind. A variant
    whose file was missing in that way has no snapshot, so its head is read here.
    """
    if variant.snapshot is None:
        return with_head(variant)
    return variant


def as_it_was_read(variant: Variant) -> Variant:
    """Return ``variant`` if its files still match its snapshot, or else the variant in a mirror.

    Raises `BuildError` if the mirror cannot be written.
    """
    if not variant.snapshot:
        return variant
    if all(_still_holds(path, content) for path, content in variant.snapshot.items()):
        return variant

    try:
        return mirrored(variant, variant.snapshot)
    except OSError as error:
        raise BuildError(
            "its files have changed, and the old ones cannot be written to a temporary folder: "
            f"{error.strerror or error}; call `reload` to use the new files"
        ) from None


def mirrored(variant: Variant, files: Mapping[Path, bytes]) -> Variant:
    """Write ``files`` to a mirror, and return the variant with its paths leading there.

    Raises `OSError` if the mirror cannot be written.
    """
    root = _write_mirror(tuple(files.items()))
    # The folder of each of the variant's files is needed even if nothing was written to it, as with
    # inline source, because it is searched for headers.
    for file in variant.files:
        _in_mirror(root, file.parent).mkdir(parents=True, exist_ok=True)

    def folder_in_mirror(folder: str) -> str:
        if not Path(folder).is_absolute():
            return folder
        return _in_mirror(root, Path(folder)).as_posix()

    return variant._replace(
        files=tuple(_in_mirror(root, file) for file in variant.files),
        options=with_folders_changed(variant.options, folder_in_mirror),
        snapshot={_in_mirror(root, path): content for path, content in files.items()},
    )


def _in_mirror(root: Path, path: Path) -> Path:
    """Return where ``path`` lies in the mirror whose folder is ``root``."""
    return root / path.relative_to(path.anchor)


def _still_holds(path: Path, content: bytes) -> bool:
    """Return True if the file has just this content. A file that cannot be read has not."""
    with suppress(OSError):
        return path.stat().st_size == len(content) and path.read_bytes() == content
    return False


@cache
def _write_mirror(files: tuple[tuple[Path, bytes], ...]) -> Path:
    """Write a mirror of these paths and contents, and return its folder.

    The same files get the same mirror for the rest of the process. A program's text and options
    name that folder, so a new folder each time would make the program be built again.
    """
    from ...documents.resources import temporary_folder

    root = temporary_folder()
    first_copies: dict[tuple[str, bytes], Path] = {}
    for path, content in files:
        copy = _in_mirror(root, path)
        copy.parent.mkdir(parents=True, exist_ok=True)

        # Links can lead to one file by several paths. It must stay one file, or `#pragma once`
        # would no longer keep it from being included twice. So further paths become hard links.
        identity = (os.path.realpath(path), content)
        first_copy = first_copies.setdefault(identity, copy)
        if first_copy == copy:
            copy.write_bytes(content)
        elif not copy.exists():
            os.link(first_copy, copy)
    return root
