"""The tasks that a child process can be given, and the result that any task has.

A *child* is a process in which drivers are tried, so that a driver's crash or hang does no harm to
the program. A *task* is what the child is asked to do. A `Survey` tries whole drivers, and each of
the other tasks works on one device. `runner.py` sends a task to a child, and `child.py` does it.

A *verdict* is a task's result as it is stored on disk; see `observing/verdicts.py`. The `repr` of
the task is a part of the verdict's key. So renaming a task or its fields discards its verdicts.

The child imports this module, so it must import nothing that is slow.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import PolicyError
from ..opencl.devices import Device, Platform
from ..opencl.faults import Fault, FaultKind, Stage

BUILD_TIMEOUT_FACTOR = 6
"""A build may take this many times the timeout that holds for a task's other stages."""

# A verdict keeps only these of a device's answers to OpenCL's queries. They are enough to tell
# which card the device is, and of what kind.
_KEPT_ANSWERS = (
    "PLATFORM_NAME", "NAME", "TYPE", "VENDOR", "BOARD_NAME_AMD", "HOST_UNIFIED_MEMORY",
    "PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "PCI_DOMAIN_ID_NV", "PCI_BUS_ID_NV", "PCI_SLOT_ID_NV",
    "ID_INTEL", "IP_VERSION_INTEL", "MAX_COMPUTE_UNITS",
)  # fmt: skip


class NoChildError(PolicyError, OSError):
    """No child can be started here, which is no driver's fault.

    Callers catch this as an `OSError`, and go on without the protection of a child.
    """


class StrainedHostError(PolicyError):
    """A child could not run for now, as when the host is short of memory, processes or files.

    A passing shortage is no reason to load drivers untried. So this error is not an `OSError`, and
    the callers that go on without a child do not catch it.
    """

    def __init__(self, lack: str) -> None:
        self.lack = lack  # This says what failed, without the advice.
        super().__init__(lack)

    def __str__(self) -> str:
        advice = (
            "try again, raise `ulimit`, or set CLPOLICY_ISOLATION=off to load the drivers untried"
        )
        return f"the drivers cannot be tried: {self.lack}; {advice}"


class Survey(NamedTuple):
    """Load the drivers, list and query their devices, and make the contexts that are asked for."""

    drivers: tuple[str, ...]  # These are the libraries that are expected to be loaded.
    # These are among the `drivers`. The loader cannot find them, so the child loads them directly.
    added: tuple[str, ...] = ()


class ContextTest(NamedTuple):
    """Make a context and a queue on the device, and do nothing more."""


class KernelTest(NamedTuple):
    """Build a kernel, run it on zeroed integers, and compare the integers with ``expected``.

    The kernel's one argument points to the integers. ``expected`` holds either a value for each
    integer, or a single value. A single value must end up in the first integer. The other integers
    must then all have that value too, or all be left alone.
    """

    source: str
    global_size: int  # This is the number of work-items, and also the number of integers.
    expected: tuple[int, ...]
    options: str = ""  # These are the build options.


class ProgramLoad(NamedTuple):
    """Build a user's program, to see whether the driver survives that. Nothing is run."""

    code: str | bytes  # Text is OpenCL C source. Bytes are SPIR-V, or else a driver's own binary.
    is_spirv: bool
    options: str  # These are the build options.


class Benchmark(NamedTuple):
    """Measure a device's arithmetic, its memory, and its link to the host."""

    vector_width: int  # The arithmetic is done on vectors of this many floats.
    work_items: int  # This is the global size of the kernels that do the arithmetic.
    buffer_size: int  # Each copy moves this many bytes.
    has_fp64: bool  # If this is true, double precision is measured too.


DeviceTask = ContextTest | KernelTest | ProgramLoad | Benchmark
Task = Survey | DeviceTask

_HEALTH_CHECK_ITEMS = 64
_HEALTH_CHECK_SOURCE = """
kernel void squares(global int *a) {
    int i = get_global_id(0);
    a[i] += (int)((float)i * i) + 1;
}
"""

HEALTH_CHECK = KernelTest(
    source=_HEALTH_CHECK_SOURCE,
    global_size=_HEALTH_CHECK_ITEMS,
    expected=tuple(index * index + 1 for index in range(_HEALTH_CHECK_ITEMS)),
)
"""The *health check*: the task that shows whether a device computes at all."""


class TaskResult(NamedTuple):
    """How a task went. The task has passed if there are no ``faults`` and no ``why_untried``."""

    faults: tuple[Fault, ...] = ()
    why_untried: str | None = None  # This is set if the task could not be done at all.
    # This says what the host lacked, such as disk space. That lack may have caused the faults.
    shortage: str | None = None

    # Only a survey has these two.
    listing: tuple[Platform, ...] = ()
    printed: str = ""  # This is the end of what the drivers wrote to standard output and error.

    # Only a benchmark has figures. Each is under the name of its fact, such as "measured_gflops".
    figures: Mapping[str, float] = {}

    # The other fields decide for how long the result may serve as a verdict.
    files: frozenset[str] = frozenset()  # The result holds only while these libraries are the same.
    hung_after: float | None = None  # If the child hung, this is the timeout that was in force.
    was_killed: bool = False  # The system or a user has killed the child, so no driver is to blame.

    @property
    def fault(self) -> Fault | None:
        """The first fault, or None if there is none."""
        return self.faults[0] if self.faults else None

    @property
    def is_busy(self) -> bool:
        """Whether a device was busy or full, so that the task may well pass later."""
        return any(fault.kind is FaultKind.BUSY for fault in self.faults)

    def as_data(self) -> list[Any]:
        """Return what a verdict keeps of the result, in a form that JSON can hold.

        That is the faults, the printed text, and enough of the listing to identify the devices.
        """
        faults = [_fault_data(fault) for fault in self.faults]
        listing = [_platform_data(platform) for platform in self.listing]
        return [faults, listing, self.printed]


def result_from(data: list[Any] | None) -> TaskResult | None:
    """Rebuild a result from what `TaskResult.as_data` gave. Returns None if ``data`` is None.

    >>> crashed = TaskResult(faults=(Fault(FaultKind.CRASH, Stage.LOADING),))
    >>> result_from(crashed.as_data()) == crashed
    True
    """
    if data is None:
        return None
    faults, listing, printed = data
    return TaskResult(
        faults=tuple(map(_fault_from, faults)),
        listing=tuple(map(_platform_from, listing)),
        printed=printed,
    )


def as_kept(device: Device) -> Device:
    """Return the device with only what a verdict keeps of it: its key, and some of its answers."""
    answers = {name: text for name, text in device.answers.items() if name in _KEPT_ANSWERS}
    return _kept_device(device.key, answers)


def _kept_device(key: str, answers: Mapping[str, str]) -> Device:
    # A verdict keeps neither `fingerprint` nor `twin`, but a `Device` must have both.
    return Device(fingerprint=0, twin=0, key=key, answers=answers)


def _fault_data(fault: Fault) -> list[object]:
    return [fault.kind.name, fault.stage.name, fault.device, fault.detail, fault.log]


def _fault_from(data: list[Any]) -> Fault:
    kind, stage, device, detail, log = data
    return Fault(FaultKind[kind], Stage[stage], device, detail, log)


def _platform_data(platform: Platform) -> list[object]:
    answers_by_key = {device.key: as_kept(device).answers for device in platform.devices}
    return [platform.handle, platform.name, platform.library, platform.drivers, answers_by_key]


def _platform_from(data: list[Any]) -> Platform:
    handle, name, library, drivers, answers_by_key = data
    devices = [_kept_device(key, answers) for key, answers in answers_by_key.items()]
    return Platform(handle, name, library, tuple(drivers), tuple(devices))
