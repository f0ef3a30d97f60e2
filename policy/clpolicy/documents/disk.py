"""`Disk`, through which the code that reads policies reaches files.

A bind stores its decision under a hash of all that it has read, so that the next start can reuse
the decision if nothing has changed. That hash is complete only if no reader opens a file by itself.
So each reader takes a `Disk`. The runtime passes a subclass that records what is read. Everyone
else passes `DISK`, which simply reads.

A `Disk` does all its work through *looks*. A look is one of the small functions in ``looks.py``,
such as the one that tells whether a file exists.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from . import looks
from .files import decoded, unreadable, within_limit
from .findings import Position, UnreadableError
from .nodes import Node
from .trees import Tree, tree_of

_Answer = TypeVar("_Answer")


class Disk:
    """The file system as it is now.

    A subclass may replace `look`, `tree` and `note_other_input`. The other methods are built on
    `look`.
    """

    def look(self, look: Callable[..., _Answer], *arguments: str | int) -> _Answer:
        """Call one of the functions of ``looks.py``, and return its answer."""
        return look(*arguments)

    def tree(self, content: str | Node, name: str, schema: str = "policy") -> Tree:
        """Parse a document, and check it against a schema. The arguments are those of `tree_of`."""
        return tree_of(content, name, schema)

    def note_other_input(self) -> None:
        """Take note that a reader has used something which no look covers, such as a zip.

        The runtime then stores no decision, because it could not tell when that input changes.
        """

    def read_bytes(self, path: Path, limit: int) -> bytes:
        """Return a file's content.

        Raises UnreadableError if the file cannot be read, or has over ``limit`` bytes.
        """
        # One byte more than the limit is enough to tell that the file is too large.
        content = self.look(looks.content, str(path), limit + 1)
        if isinstance(content, str):  # A text in place of bytes is the reason for a failure.
            raise unreadable(str(path), content)
        return within_limit(content, limit, str(path))

    def read_text(self, path: Path, limit: int) -> str:
        """Return a file's text. Raises UnreadableError as `read_bytes` does, or if it is binary."""
        return decoded(self.read_bytes(path, limit), str(path))

    def read_head(self, path: Path, size: int) -> bytes:
        """Return the first ``size`` bytes of a file, or no bytes if it cannot be read."""
        if not self.is_file(path):  # Opening a named pipe would wait for a writer.
            return b""
        content = self.look(looks.content, str(path), size)
        if isinstance(content, str):
            return b""
        return content

    def is_file(self, path: Path) -> bool:
        """Return True if ``path`` leads to a regular file."""
        return self.look(looks.is_file, str(path))

    def exists(self, path: Path) -> bool:
        """Return True if anything has this name, even a broken link."""
        return self.look(looks.exists, str(path))

    def absolute(self, path: Path) -> Path:
        """Return ``path`` as an absolute path, without following links.

        The current folder is looked at only for a relative path. So a decision that has used only
        absolute paths holds in any folder.
        """
        if path.is_absolute():
            return path
        return self.look(looks.current_folder) / path

    def yaml_file_in(self, folder: Path, stem: str) -> Path | None:
        """Return the folder's ``STEM.yaml`` or ``STEM.yml``, or None if it has neither.

        Raises UnreadableError if it has both.
        """
        return only_file(self.yaml_files_in(folder, stem))

    def yaml_files_in(self, folder: Path, stem: str) -> list[Path]:
        """Return those of ``STEM.yaml`` and ``STEM.yml`` that the folder has."""
        spellings = [folder / f"{stem}.yaml", folder / f"{stem}.yml"]
        return [path for path in spellings if self.exists(path)]


DISK = Disk()


def only_file(spellings: Sequence[Path]) -> Path | None:
    """Return the one file that `Disk.yaml_files_in` has found, or None if it has found none.

    Raises UnreadableError if there are two, because reading either would silently ignore the other.
    """
    if not spellings:
        return None
    if len(spellings) > 1:
        at = Position(str(spellings[0]))
        message = f"`{spellings[1].name}` lies beside this file"
        raise UnreadableError(at.error("conflict", message, "keep one of the two"))
    return spellings[0]
