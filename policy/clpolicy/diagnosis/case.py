"""One card under one OpenCL driver: what the links of the chain look at, and what they find."""

from __future__ import annotations

from fnmatch import fnmatchcase
from posixpath import basename, dirname
from typing import NamedTuple

from ..machines.missing_gpu import Cause
from .cards import Card
from .places import Place
from .runtimes import KnownDriver
from .system import DeviceNode, DisabledFile, Registration, SharedLibrary, System


class Diagnosis(NamedTuple):
    """A link that is broken."""

    cause: Cause
    evidence: str
    fix: str
    unregistered: str | None = None  # the library that would be worth adding
    is_switched_off: bool = False  # This driver is off on purpose, but another might serve.


class Inquiry(NamedTuple):
    """A card that OpenCL does not list, and a driver that might list it."""

    system: System
    card: Card
    runtime: KnownDriver
    listed: int = 0  # how many cards of this maker OpenCL does list

    @property
    def registrations(self) -> list[Registration]:
        """Those that name this driver, the most promising first."""

        def is_ours(entry: Registration) -> bool:
            if entry.name is not None:
                return self.runtime.is_library(entry.name)
            file = basename(entry.file).lower()
            is_folder = not file.endswith(".icd")
            return is_folder or any(word in file for word in self.runtime.icd_words)

        def promise(entry: Registration) -> tuple[bool, ...]:
            is_native = bool(entry.library and not entry.library.architecture)
            return entry.is_heeded and is_native, is_native, not entry.failure, entry.is_heeded

        return sorted(filter(is_ours, self.system.registrations), key=promise, reverse=True)

    @property
    def disabled(self) -> DisabledFile | None:
        """A file that would register this driver, had it not been renamed or emptied."""
        live = [entry for entry in self.registrations if entry.name]
        if any(entry.is_heeded for entry in live):
            return None
        live_folders = tuple(f"{dirname(entry.file)}/" for entry in live)
        for entry in self.system.disabled:
            if entry.file.startswith(live_folders):  # Beside a live file it is only a backup.
                continue
            file = basename(entry.file).lower()
            is_named_after_it = any(word in file for word in self.runtime.icd_words)
            if self.runtime.is_library(entry.name) or (is_named_after_it and not entry.name):
                return entry
        return None

    @property
    def added(self) -> Registration | None:
        """This driver, if clpolicy has tried it though it is not registered."""
        return next((r for r in self.system.added if self.runtime.is_library(r.name or "")), None)

    @property
    def in_use(self) -> Registration | None:
        """What the loader is told of this driver."""
        return self.added or next((r for r in self.registrations if r.name and r.is_heeded), None)

    @property
    def libraries(self) -> list[SharedLibrary]:
        """This driver's files for programs like this one, the registered ones first."""
        registered = [entry.library for entry in self.registrations if entry.library]
        on_disk = [file for file in self.system.libraries if self.runtime.is_library(file.path)]
        return [file for file in (*registered, *on_disk) if not file.architecture]

    @property
    def is_present(self) -> bool:
        """Whether there is any trace of this driver."""
        return bool(self.libraries or any(entry.name for entry in self.registrations))

    @property
    def own_node(self) -> DeviceNode | None:
        """The card's file in /dev. Where it is not known which that is, any that could be."""
        if self.card.node:
            return self.system.nodes.get(self.card.node)
        like = (n for p, n in self.system.nodes.items() if fnmatchcase(p, self.runtime.own_nodes))
        return min(like, key=lambda node: node.access.value, default=None)

    @property
    def library(self) -> SharedLibrary | None:
        """The file of this driver that is in use, or would be."""
        entry = self.in_use
        return (entry and entry.library) or next(iter(self.libraries), None)

    @property
    def place(self) -> Place:
        return self.system.place
