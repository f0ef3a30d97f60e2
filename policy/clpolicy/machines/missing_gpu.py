"""The record of a *missing GPU*: one that the system shows and OpenCL does not list.

``diagnosis`` works out why each such GPU is missing, and makes these records. They are defined
here because a `Machine` holds them. So does a *machine file*, which describes one computer's
devices so that a policy can be tried elsewhere.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from ..facts.table import Facts

# The fields of a `MissingGpu` that machine files and `doctor` show.
RECORD_KEYS = ("pci", "vendor", "name", "cause", "evidence", "fix", "used")


class Cause(str, Enum):
    """The first thing that is wrong on the way from a card to OpenCL.

    A member equals its text, so users can compare it with a plain string. The texts are stored in
    machine files, and must not change.
    """

    NO_KERNEL_DRIVER = "no-kernel-driver"  # no kernel driver is bound to the card
    WRONG_KERNEL_DRIVER = "wrong-kernel-driver"  # the bound one gives no OpenCL, as vfio-pci
    NO_DEVICE_NODE = "no-device-node"  # the card's device files are absent, as in a container
    PERMISSION = "permission"  # this user may not open those files, or read the driver's
    NO_OPENCL_DRIVER = "no-opencl-driver"  # none is installed for the card's maker
    NOT_REGISTERED = "not-registered"  # the driver is installed, but OpenCL is not told of it
    DRIVER_NOT_LOADED = "driver-not-loaded"  # its library cannot be loaded, or crashes
    VERSION_MISMATCH = "version-mismatch"  # NVIDIA's library and its kernel module differ
    DRIVER_NOT_ENABLED = "driver-not-enabled"  # Mesa's rusticl waits for RUSTICL_ENABLE
    UNSUPPORTED = "unsupported"  # this release of the driver does not serve the chip
    HIDDEN = "hidden"  # a variable, a scheduler or `clpolicy run` hides the card on purpose
    UNKNOWN = "unknown"  # none of the causes above can be shown

    def __str__(self) -> str:
        return self.value


class MissingGpu(NamedTuple):
    """A GPU that the system shows and OpenCL does not list. It is an item of `Machine.missing`."""

    #: The PCI address, or None for a GPU that is not on that bus.
    pci: str | None
    #: The maker, as the fact ``vendor`` gives it: ``nvidia``, ``amd`` and so on.
    vendor: str
    #: The system's name for the card.
    name: str
    #: The first thing that is wrong. It equals a text such as ``"no-opencl-driver"``.
    cause: Cause
    #: What was seen that shows the cause.
    evidence: str
    #: What the user can do about it.
    fix: str
    #: True if clpolicy reaches the GPU all the same, through a driver that it has added. Other
    #: programs lack that driver.
    used: bool = False

    # These two decide whether the GPU is worth a warning, and `data` leaves them out. A *report*,
    # which is a machine file from which a choice can be repeated, has them under its key `replay`.
    integrated: bool | None = None  # None if it is not known
    denied: bool = False  # by a site's file, in which an administrator rules devices out

    @property
    def label(self) -> str:
        """The name and the address, for a message."""
        return f"{self.name} ({self.pci})" if self.pci else self.name

    @property
    def facts(self) -> Facts:
        """The little that a condition can test of this GPU.

        The system's name for the card serves as both ``name`` and ``board``.
        """
        return Facts(
            name=self.name, board=self.name, type=("gpu",), vendor=self.vendor, pci=self.pci
        )

    @property
    def is_lost(self) -> bool:
        """Whether the GPU is out of reach, though nobody has hidden or denied it on purpose."""
        return not (self.used or self.denied or self.cause is Cause.HIDDEN)

    def data(self) -> dict[str, object]:
        """Return the record as machine files and ``doctor`` give it in JSON."""
        return {key: getattr(self, key) for key in RECORD_KEYS}
