"""The jobs that a child process can be given, and the result that any of them has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import PolicyError
from ..opencl.devices import Device, Platform
from ..opencl.faults import Fault, FaultKind, Stage

BUILD_TIMEOUT_FACTOR = 6  # a build may take this many times the timeout of other steps

# A verdict keeps these answers, which are enough to tell which card a device is, and of what kind.
_KEPT_ANSWERS = (
    *("PLATFORM_NAME", "NAME", "TYPE", "VENDOR", "BOARD_NAME_AMD", "HOST_UNIFIED_MEMORY"),
    *("PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "PCI_DOMAIN_ID_NV", "PCI_BUS_ID_NV", "PCI_SLOT_ID_NV"),
    *("ID_INTEL", "IP_VERSION_INTEL", "MAX_COMPUTE_UNITS"),
)


class NoChildError(PolicyError, OSError):
    """A child could not be started, which is no driver's fault."""


class StrainedHostError(PolicyError):
    """A child could not run for now. That is no reason to load drivers untried."""

    def __init__(self, lack: str) -> None:
        self.lack = lack
        super().__init__(lack)

    def __str__(self) -> str:
        advice = "try again, raise `ulimit`, or do without with CLPOLICY_ISOLATION=off"
        return f"the drivers cannot be tried: {self.lack}; {advice}"


class Survey(NamedTuple):
    """Load the drivers, list and question their devices, and make the contexts asked for."""

    drivers: tuple[str, ...]  # the libraries that the loader is expected to load
    added: tuple[str, ...] = ()  # those of them that it cannot find, and the child loads itself


class ContextTest(NamedTuple):
    """Only make a context and a queue."""


class KernelTest(NamedTuple):
    """Build one kernel, run it on zeroed integers, and compare them.

    With one expected value, the integers after the first must all have it or all be left alone.
    """

    source: str
    global_size: int
    expected: tuple[int, ...]
    options: str = ""


class ProgramLoad(NamedTuple):
    """Build a program, to see whether the driver survives it."""

    code: str | bytes  # a text is source
    is_spirv: bool
    options: str


class Benchmark(NamedTuple):
    """Measure a device's arithmetic, its memory, and its link to the host."""

    vector_width: int
    work_items: int
    buffer_size: int
    has_fp64: bool


DeviceJob = ContextTest | KernelTest | ProgramLoad | Benchmark
Job = Survey | DeviceJob


class Result(NamedTuple):
    """How a job went. With neither a fault nor `why_untried`, it passed."""

    faults: tuple[Fault, ...] = ()
    why_untried: str | None = None
    shortage: str | None = None  # what the host lacked, which may have caused the faults
    listing: tuple[Platform, ...] = ()  # of a survey
    printed: str = ""  # the end of what its drivers wrote
    figures: Mapping[str, float] = {}

    # These say for how long the result may be kept.
    files: frozenset[str] = frozenset()  # the libraries that it depends on
    hung_after: float | None = None  # the timeout that was in force
    was_killed: bool = False  # by the system or by a user, which no driver does

    @property
    def fault(self) -> Fault | None:
        return self.faults[0] if self.faults else None

    @property
    def is_busy(self) -> bool:
        return any(fault.kind is FaultKind.BUSY for fault in self.faults)

    def as_data(self) -> list[Any]:
        """Return what a verdict keeps of the result. Its listing only names the devices."""
        faults = [[fault.kind.name, fault.stage.name, *fault[2:]] for fault in self.faults]
        return [faults, list(map(_platform_data, self.listing)), self.printed]


def result_from(data: list[Any] | None) -> Result | None:
    """Return the result that `Result.as_data` stands for, or None for None."""
    if data is None:
        return None
    faults, listing, printed = data
    return Result(
        tuple(Fault(FaultKind[kind], Stage[stage], *rest) for kind, stage, *rest in faults),
        listing=tuple(map(_platform_from, listing)),
        printed=printed,
    )


def as_kept(device: Device) -> Device:
    """Return the device with no more than a verdict keeps of it."""
    answers = {name: text for name, text in device.answers.items() if name in _KEPT_ANSWERS}
    return Device(0, 0, key=device.key, answers=answers)


def _platform_data(platform: Platform) -> list[object]:
    devices = {device.key: as_kept(device).answers for device in platform.devices}
    return [platform.handle, platform.name, platform.library, platform.drivers, devices]


def _platform_from(data: list[Any]) -> Platform:
    handle, name, library, drivers, devices = data
    named = (Device(0, 0, key=key, answers=answers) for key, answers in devices.items())
    return Platform(handle, name, library, tuple(drivers), tuple(named))


_ITEMS = 64
_SQUARES = """
kernel void squares(global int *a) {
    int i = get_global_id(0);
    a[i] += (int)((float)i * i) + 1;
}
"""

HEALTH_CHECK = KernelTest(_SQUARES, _ITEMS, tuple(i * i + 1 for i in range(_ITEMS)))
"""The job that shows whether a device computes at all."""
