"""Describe the *place* in which a program runs: its distribution, and its sandbox or package.

The place decides what a user can do about a fault, so the fixes of this folder are worded for it.
`runtime/system/place.py` finds out the place of this process.

A *sandbox* stands between the program and the *host*, whose kernel the program uses. A snap and a
Flatpak are *sealed* sandboxes: only their publisher can change the libraries in them. An AppImage
is no sandbox, since it uses the host's drivers. But the files that an AppImage brings can also be
changed only by its publisher.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

NIXOS = "nixos"


class Sandbox(Enum):
    """What stands between this process and the host. The value is its name in a message."""

    CONTAINER = "container"
    FLATPAK = "Flatpak"
    SNAP = "snap"


class Place(NamedTuple):
    """The system as this process sees it. In a sandbox, the distribution is not the host's."""

    # The values of ID and VERSION_ID in /etc/os-release, such as "debian" and "13".
    distribution: str = ""
    release: str = ""
    # The distributions that this one says it is like, as Manjaro names "arch".
    relatives: tuple[str, ...] = ()
    # Whether the system comes as a whole, read-only image, as Fedora Silverblue does.
    is_an_image: bool = False
    sandbox: Sandbox | None = None
    # The folder at which the program's snap or AppImage is mounted.
    package_folder: str | None = None
    # Whether the user is root, and so needs no `sudo`.
    is_root: bool = False
    # Whether the host is Android. This is true in a distribution that runs there under proot, too.
    is_android: bool = False

    @property
    def is_sealed(self) -> bool:
        """Whether this is a sandbox in which the user cannot install or change a library."""
        return self.sandbox in (Sandbox.FLATPAK, Sandbox.SNAP)

    @property
    def host(self) -> Place:
        """The place in which a fault of the kernel must be fixed.

        A sandbox tells nothing about its host, so from there the host is an empty `Place`.
        """
        if self.sandbox:
            return Place()
        return self

    def on_the_host(self, fix: str) -> str:
        """Return a fix that concerns the kernel, saying where to apply it if that is not here.

        >>> Place(sandbox=Sandbox.CONTAINER).on_the_host("reboot")
        'on the host, reboot'
        """
        if self.sandbox:
            return f"on the host, {fix}"
        return fix

    def is_in_the_package(self, path: str) -> bool:
        """Return True if a file or a folder is part of the program's snap or AppImage."""
        if not self.package_folder:
            return False
        return f"{path}/".startswith(f"{self.package_folder}/")

    def ask_the_publisher(self, file: str = "") -> str | None:
        """Return the fix for a fault among the libraries that only a publisher can mend.

        Returns None if the user can mend the fault. ``file`` is the file at fault, if it is known.
        """
        if self.sandbox and self.is_sealed:
            package = self.sandbox.value
        elif self.is_in_the_package(file):
            package = "AppImage"
        else:
            return None
        return (
            f"the fault is the {package}'s, and you can neither install nor change a library in "
            f"it: report this to its publisher, or get the program without the {package}"
        )

    def unless_packaged(self, fix: str, file: str = "") -> str:
        """Return ``fix``, which changes ``file`` or installs a library, if the user can do that.

        Otherwise return the advice to ask the package's publisher.

        >>> Place().unless_packaged("reinstall it")
        'reinstall it'
        >>> Place(sandbox=Sandbox.SNAP).unless_packaged("reinstall it").split(",")[0]
        "the fault is the snap's"
        """
        return self.ask_the_publisher(file) or fix
