"""List the files below a folder, for the commands ``lint``, ``test``, ``diff`` and ``explain``.

A run that passes must not hide that it has left something out. So the walk returns what it has
passed over along with what it has found, and the commands can tell their user.

Both ``kinds.py`` and the reader of a fleet of machines use this walk.
"""

from __future__ import annotations

import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple


class Contents(NamedTuple):
    """What lies in and below a folder. Each list is sorted."""

    files: list[Path]  # A broken link counts as a file, so that reading it fails and is reported.
    closed: list[tuple[Path, str]]  # The folders that cannot be listed, each with the reason.
    passed_over: list[tuple[Path, str]]  # What is left out on purpose, each with the reason.


def contents_of(
    top: Path, skipped_folders: Container[str] = (), follows_links: bool = True
) -> Contents:
    """Walk the folder ``top``, and return what lies in it and below it.

    The walk does not enter hidden folders, nor folders whose names are in ``skipped_folders``. It
    enters links to folders only if ``follows_links`` is set, and enters no folder twice.
    """
    contents = Contents(files=[], closed=[], passed_over=[])

    def note_closed(error: OSError) -> None:
        contents.closed.append((Path(error.filename), error.strerror or "it cannot be listed"))

    real_top = Path(os.path.realpath(top))
    entered = {real_top}
    for parent, folders, names in os.walk(top, onerror=note_closed, followlinks=follows_links):
        to_enter = []
        for name in sorted(folders):
            path = Path(parent, name)
            real_path = Path(os.path.realpath(path))
            if name.startswith(".") or name in skipped_folders:
                contents.passed_over.append((path, "it is a hidden folder"))
            elif path.is_symlink() and not follows_links:
                contents.passed_over.append((path, "it is a link"))
            elif real_path in real_top.parents:
                # Such a link would lead the walk round in a circle, or over the whole disk.
                contents.passed_over.append((path, "it links to a folder above this one"))
            elif real_path not in entered:
                entered.add(real_path)
                to_enter.append(name)
        folders[:] = to_enter  # `os.walk` goes on into the folders that are left in its list.

        for name in names:
            path = Path(parent, name)
            # Reading a pipe would wait for ever. Unlike `Path`'s, these two functions never raise.
            if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
                contents.passed_over.append((path, "it is not a regular file"))
            else:
                contents.files.append(path)

    return Contents(sorted(contents.files), sorted(contents.closed), sorted(contents.passed_over))
