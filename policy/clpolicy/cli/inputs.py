"""Find the files and the machines that a command line names.

A *machine* here is the description of a computer's devices: a machine file, the saved output of
``clinfo``, or one that ships with clpolicy. A *fleet* is a set of many machines. The name ``-``
stands for standard input.

This module adds to ``machines/`` and ``documents/`` only what a command needs. It reads standard
input, and tells the user about the files that were skipped.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..documents.files import MACHINE_LIMITS, read_stream
from ..documents.findings import InvalidMachineError, UnreadableError, errors_in
from ..documents.kinds import FileKind, files_in
from ..errors import PolicyError
from ..machines.fleet import Source, read_fleet, sources_in
from ..machines.loading import accepted, load_machine, read_machine
from ..machines.machine import Machine
from ..text import printable
from .output import complain

_STDIN = "-"
_STDIN_NAME = "<stdin>"  # This is what results and messages call standard input.


def files_of(folder: Path, *kinds: FileKind, follows_links: bool = False) -> list[Path]:
    """Return the files of these kinds in and below a folder, and tell the user what was skipped."""
    files, notes = files_in(folder, *kinds, follows_links=follows_links)
    for note in notes:
        complain("note", printable(note))
    return files


def machine_named(name: str) -> Machine:
    """Load one machine. Raises InvalidMachineError if it cannot be read or has mistakes."""
    if name != _STDIN:
        return load_machine(name)

    try:
        text = read_stream(sys.stdin.buffer, _STDIN_NAME, MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None
    machine, findings = read_machine(text, _STDIN_NAME)
    return accepted(machine, findings)


class Fleet:
    """The machines that some names stand for. A name may also be a folder or a wildcard.

    One bad file must not hide the results of the others. So iterating skips a machine that cannot
    be read, and keeps its error in ``errors``. The command calls `raise_errors` once it has printed
    its results.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.errors: dict[str, PolicyError] = {}  # By the name of the machine.

    def __iter__(self) -> Iterator[tuple[str, Machine]]:
        """Read the machines one at a time, and yield each with its name.

        Raises PolicyError at the end if the names lead to no machine at all, valid or not.
        """
        sources = self._file_sources()
        warnings = []
        has_a_machine = False

        if _STDIN in self._names:
            has_a_machine = True
            try:
                yield _STDIN_NAME, machine_named(_STDIN)
            except InvalidMachineError as error:
                self.errors[_STDIN_NAME] = error

        for member in read_fleet(sources, Path()):
            name, machine, findings, is_skipped = member
            if not is_skipped:  # A folder may hold files of other kinds, and those are skipped.
                has_a_machine = True

            if machine:
                for finding in findings:
                    warnings.append(f"{finding.place}: {finding.message}")
                yield name, machine
            elif is_skipped:
                warnings.append(member.why_skipped)
            else:
                self.errors[name] = InvalidMachineError(errors_in(findings))

        # The warnings have waited until now, because `read_fleet` may show a progress bar.
        for warning in warnings:
            complain("warning", printable(warning))
        if not has_a_machine:
            raise PolicyError(printable(f"no machine found in {', '.join(self._names)}"))

    def _file_sources(self) -> list[Source]:
        """Return the files that the names stand for, in order and without repeats."""
        sources = []
        for name in self._names:
            if name != _STDIN:
                sources += sources_in(name, Path())
        return list(dict.fromkeys(sources))

    def add_error(self, name: str, cause: PolicyError) -> None:
        """Keep an error that the command has met while it worked on the machine of this name."""
        error = PolicyError(f"{printable(name)}: {cause}")
        # A labelled text says `error: ` itself, so the command line must not add that word again.
        error.is_labelled = cause.is_labelled
        self.errors[name] = error

    def raise_errors(self) -> None:
        """Raise one PolicyError with the texts of all errors that were kept, if there are any."""
        errors = list(self.errors.values())
        if not errors:
            return

        sys.stdout.flush()  # In a log that holds both streams, the results must come first.
        joined = PolicyError("\n".join(map(str, errors)))
        joined.is_labelled = errors[0].is_labelled
        raise joined
