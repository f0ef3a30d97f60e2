"""List the files below a folder, for the commands that take one: `lint`, `test`, `diff`, `explain`.

A green run must not hide that it left something out. So the walk returns what it passed over beside
what it found.
"""

from __future__ import annotations

import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple


class Contents(NamedTuple):
    """What lies in and below a folder. Each list is sorted."""

    files: list[Path]  # A broken link counts, so that reading it fails.
    closed: list[tuple[Path, str]]  # the folders that cannot be listed, each with the reason
    passed_over: list[tuple[Path, str]]  # the folders and files left out on purpose, and why


def contents_of(
    top: Path, skipped_folders: Container[str] = (), follows_links: bool = True
) -> Contents:
    """Walk a folder. Hidden folders, and those with the names given, are not entered."""
    contents = Contents([], [], [])

    def note_closed(error: OSError) -> None:
        contents.closed.append((Path(error.filename), error.strerror or "it cannot be listed"))

    # A link to a folder above would lead the walk round in a circle, or over the whole disk.
    real_top = Path(os.path.realpath(top))
    seen = {real_top}
    for parent, folders, names in os.walk(top, onerror=note_closed, followlinks=follows_links):
        to_enter = []
        for name in sorted(folders):
            path = Path(parent, name)
            real = Path(os.path.realpath(path))
            if name.startswith(".") or name in skipped_folders:
                contents.passed_over.append((path, "it is a hidden folder"))
            elif path.is_symlink() and not follows_links:
                contents.passed_over.append((path, "it is a link"))
            elif real in real_top.parents:
                contents.passed_over.append((path, "it links to a folder above this one"))
            elif real not in seen:
                seen.add(real)
                to_enter.append(name)
        folders[:] = to_enter

        for path in (Path(parent, name) for name in names):
            # Reading a pipe would wait for ever. These two functions never raise.
            if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
                contents.passed_over.append((path, "it is not a regular file"))
            else:
                contents.files.append(path)
    return Contents(sorted(contents.files), sorted(contents.closed), sorted(contents.passed_over))
