"""Say what is wrong with a driver or a device, and how to fix it where the cause can be told.

A *fault* is one thing that went wrong in a driver, such as a crash while it made a context; see
`opencl/faults.py`. A *problem* puts faults together with their subject, which is a driver, a
device, or the installed OpenCL layers. `vetting.py` finds the problems of drivers and layers, which
are tried in child processes before they are loaded. `choosing/health.py` finds those of devices,
each of which has to run a small kernel before it is used.

A problem stays a record until it is shown to the user, and nothing is decided on its words:

    >>> crash = Fault(FaultKind.CRASH, Stage.LOADING, detail="Aborted")
    >>> print(Problem(Driver("old.icd", "libold.so"), (crash,)))
    the driver old.icd (libold.so) crashed (Aborted) while loading; it is not used
"""

from __future__ import annotations

from typing import NamedTuple

from ...delivery import is_frozen
from ...facts.vendors import POCL_PLATFORM
from ..opencl.devices import Device
from ..opencl.faults import Fault, FaultKind, Stage
from ..opencl.loader import Driver


class OpenCLLayers(str):
    """The installed OpenCL layers, as the subject of a problem.

    An OpenCL layer is a library that the loader puts between a program and the drivers. Layers are
    only tried all together. So this text lists all the files, and the variable, that name them.
    """


class Problem(NamedTuple):
    """What went wrong with a driver, a device or the OpenCL layers."""

    subject: Driver | Device | OpenCLLayers
    cause: tuple[Fault, ...]
    fix: str | None = None

    # For a device, these are the drivers that show it. For a driver that works alone, these are the
    # drivers with which it clashes in one process.
    drivers: tuple[Driver, ...] = ()
    devices: tuple[Device, ...] = ()  # For a driver, these are the devices on which it has failed.
    shortage: str | None = None  # The host lacked this, such as disk space, and may be to blame.

    is_used: bool = False  # A driver may be loaded all the same, as for its other devices.

    @property
    def is_busy(self) -> bool:
        """Whether nothing is wrong except that a device was busy or full."""
        return all(fault.kind is FaultKind.BUSY for fault in self.cause)

    @property
    def description(self) -> str:
        """What happened, in words that follow the subject's name."""
        # Several devices of one driver may have failed in the same words, which are said once.
        distinct_faults = dict.fromkeys(str(fault) for fault in self.cause)
        text = "; ".join(distinct_faults)

        files = ", ".join(driver.file for driver in self.drivers)
        if files and isinstance(self.subject, Device):
            text += f" (driver {files})"
        elif files:
            text += f", when loaded with {files}"

        if self.shortage:
            text += f", perhaps only because {self.shortage}"
        return text

    def __str__(self) -> str:
        # A device's problem is shown right after the device's name, so "it" is enough.
        if isinstance(self.subject, Device):
            text = f"it {self.description}"
            if self.fix:
                text += f"; {self.fix}"
            return text

        if isinstance(self.subject, OpenCLLayers):
            text = f"a layer of {self.subject} {self.description}"
        else:
            text = f"the driver {self.subject} {self.description}"
        if not self.is_used:
            text += "; it is not used"
        return text


def fix_for_device(fault: Fault, device: Device | None, missing_tool: str | None) -> str | None:
    """Return advice for a device's fault, or None if the cause cannot be told.

    ``device`` is None for a fault of a whole driver. ``missing_tool`` is what `missing_link_tool`
    returns: a program that PoCL needs and that is not on the PATH, if there is one.
    """
    if fault.kind is FaultKind.HANG:
        return "if it is only slow, raise CLPOLICY_DRIVER_TIMEOUT"
    if fault.kind is FaultKind.BUSY:
        return "check that no other process holds the device or fills its memory"
    if fault.kind is FaultKind.NO_QUEUE:
        return "the driver's installation may be broken: it needs its compiler to make a queue"
    if fault.stage is Stage.CONTEXT and not fault.is_fatal:
        return "check that no other process holds the device, and that you may use it"

    if device is not None and device.platform_name == POCL_PLATFORM:
        return _fix_for_pocl(fault, missing_tool)
    return None


def _fix_for_pocl(fault: Fault, missing_tool: str | None) -> str | None:
    """Return advice for the two known faults of PoCL, or None for any other fault."""
    intels_driver = "clpolicy's extra `intel-cpu`"
    if is_frozen():  # The user of a frozen program, as PyInstaller makes, cannot use pip.
        intels_driver = "Intel's CPU Runtime for OpenCL Applications"

    # No error code stands for this fault. Only the compiler's log tells of it.
    if "unknown target CPU" in fault.log:
        return f"this PoCL is too old for this CPU: install {intels_driver}"

    # PoCL links a kernel only at its first launch, so the build itself succeeds without a linker.
    if fault.stage is Stage.RUNNING and missing_tool:
        return (
            "PoCL links each kernel with `ld` and gcc's libraries, and there is no "
            f"`{missing_tool}` on the PATH: install binutils and gcc, or {intels_driver}"
        )
    return None
