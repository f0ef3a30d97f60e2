"""Read the system's files, any of which may be absent, closed or odd, without ever raising.

The modules that look at Linux's GPUs read through a `Root`. They run when something is already
wrong with the computer, so a file that cannot be read counts as empty rather than as an error.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_MAX_BYTES = 256 * 2**20
# The files in /proc and /sys do not tell their real size, so we always try to read this much.
_MIN_BYTES = 64 * 2**10


class Root:
    """The folder that stands for /. In tests it holds the files of a pretend computer.

    Here a *path* is a string as a program of that computer sees it, such as "/dev/kfd". A *file* is
    the `Path` at which that really lies. ``folder`` must end with a slash.
    """

    def __init__(self, folder: str = "/") -> None:
        self.folder = folder

    def file(self, path: str) -> Path:
        """Return where ``path`` really lies."""
        return Path(self.folder + path.lstrip("/"))

    def path_of(self, file: Path) -> str:
        """Return the path under which the computer's programs see ``file``."""
        return "/" + str(file).removeprefix(self.folder)

    def has(self, path: str) -> bool:
        """Return True if there is a file or a folder at ``path``."""
        return os.access(self.file(path), os.F_OK)

    def text(self, path: str) -> str:
        """Return a file's text without the space around it. It is empty if it cannot be read."""
        return content_of(self.file(path)).decode(errors="replace").strip()

    def glob(self, wildcard: str, inside: str = "/") -> list[str]:
        """Return the sorted paths that fit ``wildcard``, below the folder ``inside``.

        ``inside`` is no wildcard, so it may hold any character.
        """
        with suppress(OSError):
            files = self.file(inside).glob(wildcard.lstrip("/"))
            return sorted(map(self.path_of, files))
        return []


def content_of(file: Path, limit: int = _MAX_BYTES) -> bytes:
    """Return up to ``limit`` bytes of a plain file. The result is empty if it cannot be read."""
    with suppress(OSError, ValueError):
        # Reading a pipe or a device that stands in the file's place might never end.
        if file.is_file():
            with file.open("rb") as stream:
                size = max(file.stat().st_size, _MIN_BYTES)
                return stream.read(min(size, limit))
    return b""
