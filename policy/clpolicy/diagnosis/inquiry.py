"""The input and the output of a link: an `Inquiry` and a `Diagnosis`.

A *card* is one GPU as the kernel shows it. A *link* is a function that tests one thing that must
hold for an OpenCL driver to list a card. `chains.py` makes an inquiry for each driver that might
list a missing card, and hands it to one link after another.

The properties of an inquiry pick out of the whole system what concerns its driver. They speak of
*registrations*, which are the .icd files and the variables that name a driver's library to
OpenCL's loader. A registration is *heeded* if this program's loader reads it.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from posixpath import basename, dirname
from typing import NamedTuple

from ..machines.missing_gpu import Cause
from .cards import Card
from .known_drivers import KnownDriver
from .places import Place
from .system import DeviceNode, DisabledFile, Registration, SharedLibrary, System


class Diagnosis(NamedTuple):
    """Why a card is missing, and what its user can do about that."""

    cause: Cause
    # What was seen and what to do, which `doctor` prints after "why" and "fix".
    evidence: str
    fix: str
    # A driver's library that lacks only its registration, and that clpolicy may safely add.
    unregistered: str | None = None
    # Whether the driver was switched off on purpose. Another driver might still list the card.
    is_switched_off: bool = False


class Inquiry(NamedTuple):
    """A card that OpenCL does not list, and one OpenCL driver that might list it."""

    system: System
    card: Card
    driver: KnownDriver
    # How many cards of the same maker OpenCL does list.
    listed_count: int = 0

    @property
    def place(self) -> Place:
        """The distribution and the sandbox in which the program runs."""
        return self.system.place

    @property
    def registrations(self) -> list[Registration]:
        """The registrations that may be this driver's, with the likeliest to work first."""
        own = filter(self._may_name_the_driver, self.system.registrations)
        return sorted(own, key=_nearness_to_working, reverse=True)

    @property
    def unheeded_registration(self) -> Registration | None:
        """The best registration of this driver that only other loaders read, if there is one."""
        for registration in self.registrations:
            if not registration.is_heeded:
                return registration
        return None

    @property
    def added(self) -> Registration | None:
        """The record of this driver if clpolicy has tried it unregistered, and otherwise None."""
        for registration in self.system.added:
            if self.driver.is_library(registration.name or ""):
                return registration
        return None

    @property
    def registration_in_use(self) -> Registration | None:
        """The registration through which this driver is loaded, or None if it is not loaded."""
        added = self.added
        if added:
            return added
        for registration in self.registrations:
            if registration.name and registration.is_heeded:
                return registration
        return None

    @property
    def disabled_file(self) -> DisabledFile | None:
        """A file that would register this driver, had it not been renamed or emptied.

        It is None if there is no such file, or if a heeded registration makes up for the file.
        """
        registered_folders = []
        for registration in self.registrations:
            if not registration.name:
                continue
            if registration.is_heeded:
                return None
            registered_folders.append(f"{dirname(registration.file)}/")

        for disabled in self.system.disabled:
            # Beside a file that does register the driver, a renamed file is only a backup.
            if disabled.file.startswith(tuple(registered_folders)):
                continue
            if self.driver.is_library(disabled.name):
                return disabled
            # An empty file names no library, so only its own name tells whose it is.
            if not disabled.name and self.driver.is_its_icd_file(disabled.file):
                return disabled
        return None

    @property
    def libraries(self) -> list[SharedLibrary]:
        """This driver's files that suit this program's architecture, the registered ones first."""
        libraries = []
        for registration in self.registrations:
            if registration.library:
                libraries.append(registration.library)
        for library in self.system.libraries:
            if self.driver.is_library(library.path):
                libraries.append(library)
        # A library's `architecture` is set only if it differs from this program's.
        return [library for library in libraries if not library.architecture]

    @property
    def library(self) -> SharedLibrary | None:
        """The file of this driver that is in use, or else the best on disk, or else None."""
        registration = self.registration_in_use
        if registration and registration.library:
            return registration.library
        libraries = self.libraries
        return libraries[0] if libraries else None

    @property
    def is_present(self) -> bool:
        """Whether there is any trace of this driver: a library, or a registration that names it."""
        if self.libraries:
            return True
        return any(registration.name for registration in self.registrations)

    @property
    def own_node(self) -> DeviceNode | None:
        """The file in /dev that belongs to this card alone, or None if it does not exist.

        If it is not known which file is the card's, this is the most accessible one that could be.
        """
        if self.card.node:
            return self.system.nodes.get(self.card.node)

        possible_nodes = []
        for path, node in self.system.nodes.items():
            if fnmatchcase(path, self.driver.own_nodes):
                possible_nodes.append(node)
        # The members of `Access` go from best to worst.
        return min(possible_nodes, key=lambda node: node.access.value, default=None)

    def _may_name_the_driver(self, registration: Registration) -> bool:
        if registration.name is not None:
            return self.driver.is_library(registration.name)
        # The registration cannot be read, so only its path is known. If that is a whole folder,
        # the folder may hold any driver's file.
        is_a_folder = not basename(registration.file).lower().endswith(".icd")
        return is_a_folder or self.driver.is_its_icd_file(registration.file)


def _nearness_to_working(registration: Registration) -> tuple[bool, ...]:
    """Return a sort key that is greatest for a registration with nothing against it."""
    library = registration.library
    suits_this_program = bool(library and not library.architecture)
    return (
        registration.is_heeded and suits_this_program,
        suits_this_program,
        not registration.failure,
        registration.is_heeded,
    )
