"""The files and the machine that a command is about."""

from __future__ import annotations

import sys
from pathlib import Path

from ..documents.files import MACHINE_LIMITS, read_stream
from ..documents.findings import InvalidMachineError, UnreadableError
from ..documents.kinds import FileKind, files_in
from ..machines.loading import accepted, load_machine, read_machine
from ..machines.machine import Machine
from ..text import printable
from .output import complain


def files_of(folder: Path, *kinds: FileKind) -> list[Path]:
    """Return a folder's files of these kinds, and say what was passed over."""
    files, notes = files_in(folder, *kinds)
    for note in notes:
        complain("note", printable(note))
    return files


def machine_named(name: str) -> Machine:
    if name != "-":
        return load_machine(name)
    try:
        text = read_stream(sys.stdin.buffer, "<stdin>", MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None
    return accepted(*read_machine(text, "<stdin>"))
