"""Folders whose files a loader will load, and which only their user may therefore write."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from .records import digest, own_folder


def private_folder(name: str) -> Path:
    """Return a folder of this name in the cache or, failing that, in the temporary folder.

    Raises `OSError` if there can be neither.
    """
    try:
        return _made_private(own_folder("loaded").absolute() / name)
    except OSError:
        import tempfile

        return _made_private(Path(tempfile.gettempdir(), f"clpolicy-{name}"))


def _made_private(path: Path) -> Path:
    if sys.platform == "win32":
        raise OSError("private folders need a POSIX system")
    folder = path.with_name(f"{path.name}-{os.geteuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    return folder


def vendors_folder(libraries: Sequence[str]) -> Path:
    """Return a folder of .icd files from which a loader takes these libraries, in this order."""
    folder = private_folder(f"vendors-{digest(libraries)[:16]}")
    names = {f"{number:04}.icd" for number in range(len(libraries))}
    for name in names:
        os.close(os.open(folder / name, os.O_CREAT | os.O_RDONLY, 0o600))
    # A loader takes the files unsorted, and its order decides that of equal platforms. So they
    # are filled in the folder's own order, and in place, which leaves that order alone.
    files = [file for file in folder.iterdir() if file.name in names]
    for file, library in zip(files, libraries, strict=True):
        if file.read_bytes() != (line := os.fsencode(library) + b"\n"):
            with file.open("r+b") as stream:
                stream.write(line)
                stream.truncate()
    return folder
