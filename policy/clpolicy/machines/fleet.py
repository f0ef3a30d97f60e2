"""Read a *fleet*: many machines at once, from a folder or from the files that a wildcard names.

A *machine* is the description of a computer's devices, such as the saved output of ``clinfo``.

The commands ``test``, ``diff`` and ``explain`` take fleets. They call `sources_in` to list the
files, and then `read_fleet`. Nothing here raises for a bad file, so that one file does not keep the
others from being shown. Each file has one of three outcomes:

* It is read as a machine.
* It is *damaged*: it was meant as a machine, and cannot be read. The caller treats it as an error.
* It is *skipped*: it is something else that lies in the folder, such as a README. The caller names
  it, so that a run which passes does not hide what it left out.
"""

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

# Fewer files than this are read before a progress bar could be seen.
_LEAST_FILES_FOR_A_BAR = 20


class Source(NamedTuple):
    """A file that may hold a machine."""

    name: str  # a path, or the name of a machine that clpolicy ships
    # True if the user named this very file, and False if a folder or a wildcard led to it. A named
    # file is never skipped.
    is_named: bool = True
    why_not_read: str | None = None  # set for a hidden file, a pipe and the like


class FleetMachine(NamedTuple):
    """The outcome of reading one `Source`."""

    name: str
    machine: Machine | None  # None if the file is damaged or skipped
    findings: Sequence[Finding] = ()  # the machine's warnings, or why there is no machine
    is_skipped: bool = False

    @property
    def why_skipped(self) -> str:
        """The sentence that tells a user of a skipped file."""
        return f"{self.name} is skipped: {self.findings[0].message}"


def sources_in(name: str, folder: Path) -> list[Source]:
    """List the files that a user means by ``name``, which is relative to ``folder``.

    For a folder, those are the files in it and below it. For a wildcard, they are its matches. In
    either case there may be none. Any other name is returned as it is, even if no such file exists.
    """
    if os.path.isdir(folder / name):  # noqa: PTH112  (which never raises)
        return _sources_below(name, folder)

    # A file may have a `*` or a `[` in its real name. A name with a NUL cannot be searched for, so
    # it is passed on too, and reading it then reports the mistake.
    has_no_wildcard = glob.escape(name) == name
    if os.path.lexists(folder / name) or has_no_wildcard or "\0" in name:
        return [Source(name)]

    sources: list[Source] = []
    for match in sorted(glob.glob(name, root_dir=folder, recursive=True)):  # noqa: PTH207
        if (folder / match).is_dir():
            sources += _sources_below(match, folder)
        else:
            sources.append(Source(match, is_named=False))
    # `**` matches both a folder and the files in it, which would then be listed twice.
    return list(dict.fromkeys(sources))


def read_fleet(sources: Sequence[Source], folder: Path) -> Iterator[FleetMachine]:
    """Read each source in turn, and show a progress bar on a terminal if there are many.

    A file is read only when the caller asks for it. So the bar also covers the caller's own work
    on each machine.
    """
    if len(sources) < _LEAST_FILES_FOR_A_BAR:
        for source in sources:
            yield _read_source(source, folder)
        return

    from ..progress import progress_bar  # It is slow to import.

    with progress_bar(len(sources)) as show:
        for done, source in enumerate(sources):
            show(done, Path(source.name).name)
            yield _read_source(source, folder)


def _sources_below(name: str, folder: Path) -> list[Source]:
    """List all that lies in and below the folder ``name``, sorted by name."""
    top = folder / name
    files, closed_folders, passed_over = contents_of(top)

    def name_of(path: Path) -> str:
        return str(Path(name, path.relative_to(top)))

    sources = []
    # A folder that cannot be listed may hold machines. It counts as named, so that it is an error.
    for path, _ in closed_folders:
        sources.append(Source(name_of(path)))
    for path, reason in passed_over:
        sources.append(Source(name_of(path), is_named=False, why_not_read=reason))
    for path in files:
        why_not_read = "it is a hidden file" if path.name.startswith(".") else None
        sources.append(Source(name_of(path), is_named=False, why_not_read=why_not_read))
    return sorted(sources, key=lambda source: source.name)


def _read_source(source: Source, folder: Path) -> FleetMachine:
    if source.why_not_read:
        note = Position(source.name).note("unreadable", source.why_not_read)
        return FleetMachine(source.name, None, [note], is_skipped=True)

    path: Traversable = folder / source.name
    try:
        if source.is_named:
            path = locate_machine(source.name, folder)
        text = read_text(path, MACHINE_LIMITS.size, "replace")
        machine, findings = read_machine(text, str(path))
    except UnreadableError as error:
        machine = None
        findings = [error.finding]

    is_skipped = not (machine or source.is_named or is_meant_as_a_machine(folder / source.name))
    return FleetMachine(source.name, machine, findings, is_skipped)
