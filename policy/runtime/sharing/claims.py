"""The marks that this process has set, and on whose behalf."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .marks import LeaseFolder, Mark

_SALT_BITS = 8  # processes in different containers can have one id


def pid_in(number: int) -> int:
    """Return the id of the process that a mark's number names."""
    return number >> _SALT_BITS


class Claims:
    """A mark stays set while any owner claims it, so a process never blocks itself.

    Callers hold `lock` around any sequence of calls that must see one state.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.number = os.getpid() % 2**24 << _SALT_BITS | os.urandom(1)[0]  # names this process
        self._folders: dict[Path, LeaseFolder] = {}
        self._claimed: dict[LeaseFolder, dict[Hashable, frozenset[Mark]]] = {}

    def folder(self, path: Path) -> LeaseFolder:
        from .marks import LeaseFolder  # a policy with no lease pays nothing

        with self.lock:
            if path not in self._folders:
                self._folders[path] = LeaseFolder(path)
            return self._folders[path]

    def marks(self, folder: LeaseFolder | None = None) -> set[Mark]:
        """Return the marks that are set in this folder, or in any."""
        with self.lock:
            tables = [table for where, table in self._claimed.items() if folder in (None, where)]
            return {mark for table in tables for marks in table.values() for mark in marks}

    def replace(self, owner: Hashable, folder: LeaseFolder, marks: Iterable[Mark] = ()) -> None:
        """Make these the owner's marks in the folder."""
        with self.lock:
            before, table = self.marks(folder), self._claimed.setdefault(folder, {})
            table[owner] = frozenset(marks)
            if not table[owner]:
                del table[owner]
            after = self.marks(folder)
            for mark in after - before:
                folder.set(mark)
            for mark in before - after:
                folder.set(mark, False)

    def files(self) -> list[int]:
        """Return the descriptors that the marks live on."""
        return [file for folder, table in self._claimed.items() if table for file in folder.files]

    def close_after_fork(self) -> None:
        """Leave the marks to the parent. They would otherwise last until this child ends too."""
        for folder in self._folders.values():
            folder.close()
