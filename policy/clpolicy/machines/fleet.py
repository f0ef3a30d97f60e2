"""Many machines at once: the files in a folder, or those that a wildcard names."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..documents.files import MACHINE_LIMITS, read_text
from ..documents.findings import Finding, Position, UnreadableError
from ..documents.folders import contents_of
from .loading import is_meant_as_a_machine, locate_machine, read_machine
from .machine import Machine

if TYPE_CHECKING:
    from importlib.abc import Traversable

_MANY = 20  # files; fewer are read before a progress bar could be seen


class Source(NamedTuple):
    """The name of one machine's file."""

    name: str
    is_named: bool = True  # by itself; a folder holds other files too
    why_not_read: str | None = None  # for a hidden file, a pipe and the like


class FleetMachine(NamedTuple):
    """A machine of a fleet. It is None if the file is damaged, or is no machine."""

    name: str
    machine: Machine | None
    findings: Sequence[Finding] = ()
    is_skipped: bool = False  # as a file of another kind

    @property
    def why_skipped(self) -> str:
        return f"{self.name} is skipped: {self.findings[0].message}"


def sources_in(name: str, folder: Path) -> list[Source]:
    """Return a folder's files and those below it, a wildcard's matches, or the one name."""
    if os.path.isdir(folder / name):  # noqa: PTH112  (which never raises)
        return list(_below(name, folder))
    if os.path.lexists(folder / name) or glob.escape(name) == name or "\0" in name:
        return [Source(name)]
    matches = sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
    sources: list[Source] = []
    for match in matches:
        sources += _below(match, folder) if (folder / match).is_dir() else [Source(match, False)]
    return list(dict.fromkeys(sources))


def read_fleet(sources: Sequence[Source], folder: Path) -> Iterator[FleetMachine]:
    """Read each file in turn, with a progress bar on a terminal while the caller works too."""
    if len(sources) < _MANY:
        yield from (_member(source, folder) for source in sources)
        return
    from ..progress import progress_bar  # slow to import

    with progress_bar(len(sources)) as show:
        for done, source in enumerate(sources):
            show(done, Path(source.name).name)
            yield _member(source, folder)


def _below(name: str, folder: Path) -> list[Source]:
    top = folder / name
    files, closed, passed_over = contents_of(top)

    def named(path: Path) -> str:
        return str(Path(name, path.relative_to(top)))

    # A closed folder counts as named, so that reading it fails.
    sources = [Source(named(path)) for path, _ in closed]
    sources += [Source(named(path), False, reason) for path, reason in passed_over]
    for path in files:
        reason = "it is a hidden file" if path.name.startswith(".") else None
        sources.append(Source(named(path), False, reason))
    return sorted(sources, key=lambda source: source.name)


def _member(source: Source, folder: Path) -> FleetMachine:
    if source.why_not_read:
        note = Position(source.name).note("unreadable", source.why_not_read)
        return FleetMachine(source.name, None, [note], is_skipped=True)
    path: Traversable = folder / source.name
    try:
        path = locate_machine(source.name, folder) if source.is_named else path
        machine, findings = read_machine(read_text(path, MACHINE_LIMITS.size, "replace"), str(path))
    except UnreadableError as error:
        machine, findings = None, [error.finding]
    is_other = not (machine or source.is_named or is_meant_as_a_machine(folder / source.name))
    return FleetMachine(source.name, machine, findings, is_other)
