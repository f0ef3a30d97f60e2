"""A GPU that the system knows and OpenCL does not list."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from ..facts.table import Facts


class Cause(str, Enum):
    """The first thing that is wrong between a card and OpenCL. It equals its text."""

    NO_KERNEL_DRIVER = "no-kernel-driver"
    WRONG_KERNEL_DRIVER = "wrong-kernel-driver"
    NO_DEVICE_NODE = "no-device-node"
    PERMISSION = "permission"
    NO_OPENCL_DRIVER = "no-opencl-driver"
    NOT_REGISTERED = "not-registered"
    DRIVER_NOT_LOADED = "driver-not-loaded"
    VERSION_MISMATCH = "version-mismatch"
    DRIVER_NOT_ENABLED = "driver-not-enabled"
    UNSUPPORTED = "unsupported"
    HIDDEN = "hidden"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value


class MissingGpu(NamedTuple):
    """An item of `Machine.missing`."""

    pci: str | None  # None for a GPU that is not on that bus
    vendor: str
    name: str
    cause: Cause
    evidence: str
    fix: str
    used: bool = False  # through a driver that clpolicy has added, and other programs lack

    # These decide whether it is worth a warning. A report keeps them under `replay`.
    integrated: bool | None = None
    denied: bool = False  # by a site's file

    @property
    def label(self) -> str:
        return f"{self.name} ({self.pci})" if self.pci else self.name

    @property
    def facts(self) -> Facts:
        """What a condition can test of it. The system's name for a card serves as its board's."""
        name, vendor, pci = self.name, self.vendor, self.pci
        return Facts(name=name, board=name, type=("gpu",), vendor=vendor, pci=pci)

    @property
    def is_lost(self) -> bool:
        """Whether it is out of reach, and nobody has asked for that."""
        return not (self.used or self.denied or self.cause is Cause.HIDDEN)

    def data(self) -> dict[str, object]:
        """Return the record as files and `doctor` give it."""
        return {key: getattr(self, key) for key in RECORD_KEYS}


RECORD_KEYS = ("pci", "vendor", "name", "cause", "evidence", "fix", "used")
