"""The files and the machine that a command is about."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..documents.files import MACHINE_LIMITS, read_stream
from ..documents.findings import InvalidMachineError, UnreadableError, errors_in
from ..documents.kinds import FileKind, files_in
from ..errors import PolicyError
from ..machines.fleet import read_fleet, sources_in
from ..machines.loading import accepted, load_machine, read_machine
from ..machines.machine import Machine
from ..text import printable
from .output import complain


def files_of(folder: Path, *kinds: FileKind, follows_links: bool = False) -> list[Path]:
    """Return a folder's files of these kinds, and say what was passed over."""
    files, notes = files_in(folder, *kinds, follows_links=follows_links)
    for note in notes:
        complain("note", printable(note))
    return files


class Fleet:
    """The machines that some names stand for. A file that cannot be read hides no other."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.errors: dict[str, PolicyError] = {}  # by machine

    def __iter__(self) -> Iterator[tuple[str, Machine]]:
        files = [name for name in self._names if name != "-"]
        sources = dict.fromkeys(source for name in files for source in sources_in(name, Path()))
        doubts, is_empty = [], True
        if "-" in self._names:
            is_empty = False
            try:
                yield "<stdin>", machine_named("-")
            except InvalidMachineError as error:
                self.errors["<stdin>"] = error
        for member in read_fleet(list(sources), Path()):
            name, machine, findings, is_skipped = member
            is_empty &= is_skipped
            if machine:
                doubts += [f"{finding.place}: {finding.message}" for finding in findings]
                yield name, machine
            elif is_skipped:
                doubts.append(member.why_skipped)
            else:
                self.errors[name] = InvalidMachineError(errors_in(findings))
        for doubt in doubts:  # only now, when no progress bar is in the way
            complain("warning", printable(doubt))
        if is_empty:
            raise PolicyError(printable(f"no machine found in {', '.join(self._names)}"))

    def add_error(self, name: str, cause: PolicyError) -> None:
        """Keep an error that has come of working with this machine."""
        self.errors[name] = PolicyError(f"{printable(name)}: {cause}")
        self.errors[name].is_labelled = cause.is_labelled

    def raise_errors(self) -> None:
        """Fail the command, once it has shown all that it could."""
        if errors := list(self.errors.values()):
            sys.stdout.flush()
            joined = PolicyError("\n".join(map(str, errors)))
            joined.is_labelled = errors[0].is_labelled
            raise joined


def machine_named(name: str) -> Machine:
    if name != "-":
        return load_machine(name)
    try:
        text = read_stream(sys.stdin.buffer, "<stdin>", MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None
    return accepted(*read_machine(text, "<stdin>"))
