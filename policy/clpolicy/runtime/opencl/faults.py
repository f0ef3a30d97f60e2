"""Describe what can go wrong in a driver, as values.

A driver that crashes or hangs raises no exception. So code that calls a driver says beforehand
which *stage* it is entering, such as loading the driver or making a context. Whatever then goes
wrong is a *fault* of that stage. A child process sends each stage to its parent, so the parent can
describe the fault even if the child dies.

A `Fault` is plain data. It can be sent between processes and stored, and decisions are made on its
fields. It becomes words only when it is shown, and those words follow the name of a driver or a
device:

    >>> print("the driver", Fault(FaultKind.CRASH, Stage.CONTEXT, detail="Segmentation fault"))
    the driver crashed (Segmentation fault) while making a context
"""

import re
from enum import Enum
from typing import NamedTuple

# These are OpenCL's error codes, named without their prefix.
_DEVICE_NOT_AVAILABLE = -2
_MEM_OBJECT_ALLOCATION_FAILURE = -4
_OUT_OF_RESOURCES = -5
_OUT_OF_HOST_MEMORY = -6
_INVALID_DEVICE = -33

_OUT_OF_MEMORY = (_MEM_OBJECT_ALLOCATION_FAILURE, _OUT_OF_RESOURCES, _OUT_OF_HOST_MEMORY)
# NVIDIA's driver gives INVALID_DEVICE for a card in exclusive mode that another process holds.
_HELD_BY_ANOTHER_PROCESS = (_DEVICE_NOT_AVAILABLE, _INVALID_DEVICE)

# These patterns find the line of a log that names the cause. The surer sign comes first.
_SIGNS_OF_A_CAUSE = (r"(error|fatal)\s*:", r"error|fatal|cannot|not found|fail|assert")
_LONGEST_SHOWN_LINE = 300


class Stage(Enum):
    """A part of the work in which a driver is called.

    The value follows the word "while" in a message. Stored faults hold the member's name.
    """

    LOADING = "loading"
    LISTING = "listing devices"
    QUERYING = "answering queries"
    CONTEXT = "making a context"
    BUILDING = "building a test kernel"
    RUNNING = "running a test kernel"
    LOADING_PROGRAM = "loading the program"
    MEASURING = "being measured"


class FaultKind(Enum):
    """How a stage went wrong.

    The value is the template for the fault's message. Stored faults hold the member's name.
    """

    # The process did not survive.
    CRASH = "crashed ({detail}) while {stage}"
    HANG = "hung for {detail} while {stage}"
    EXIT = "called exit({detail}) while {stage}"

    # The driver returned an error code, or a kernel computed a wrong result.
    ERROR = "failed while {stage}: {detail}"
    BUSY = "is busy or full, and failed while {stage}: {detail}"
    NO_QUEUE = "failed while {stage}: it gives no queue: {detail}"
    WRONG_ANSWER = "gave a wrong answer while {stage}: {detail}"

    # The driver's library could not be used at all.
    MISSING_LIBRARY = "failed while {stage}: {detail} cannot be found"
    OLD_LIBRARY = "failed while {stage}: {detail} is too old"
    UNLOADABLE = "failed while {stage}: its library is refused: {detail}"
    FOREIGN_LIBRARY = "failed while {stage}: its library is built for {detail}"
    NOT_A_DRIVER = "failed while {stage}: the library is not an OpenCL driver"


def kind_of_error(status: int | None, stage: Stage, is_of_queue: bool = False) -> FaultKind:
    """Tell a device that is busy or full from one that is broken, by OpenCL's error code.

    ``is_of_queue`` says that the call which failed was making a queue.

    >>> out_of_host_memory = -6
    >>> kind_of_error(out_of_host_memory, Stage.CONTEXT).name
    'BUSY'
    >>> kind_of_error(out_of_host_memory, Stage.CONTEXT, is_of_queue=True).name
    'NO_QUEUE'
    """
    # AMD's driver gives this code for any failure to make a queue, so it is no sign of a full host.
    if is_of_queue and status == _OUT_OF_HOST_MEMORY:
        return FaultKind.NO_QUEUE

    is_held = stage is Stage.CONTEXT and status in _HELD_BY_ANOTHER_PROCESS
    if is_held or status in _OUT_OF_MEMORY:
        return FaultKind.BUSY
    return FaultKind.ERROR


class Fault(NamedTuple):
    """One thing that went wrong in a driver."""

    kind: FaultKind
    stage: Stage
    device: str | None = None  # This is the `Device.key`, or None for a fault of the whole driver.
    detail: str = ""  # This fills the gap of that name in the kind's template.
    log: str = ""  # This is the build log, or what the driver printed before the process died.

    @property
    def is_fatal(self) -> bool:
        """Whether the fault takes down the process in which it happens."""
        return self.kind in (FaultKind.CRASH, FaultKind.HANG, FaultKind.EXIT)

    @property
    def is_only_an_error(self) -> bool:
        """Whether the driver did no worse than return an error code.

        Such a driver may be intact, since some drivers return an error where they find no card.
        """
        return self.kind in (FaultKind.ERROR, FaultKind.BUSY)

    @property
    def telling_line(self) -> str | None:
        """The line of the log that most likely names the cause, or None if no line seems to."""
        lines = [line.strip() for line in self.log.splitlines() if line.strip()]
        for sign in _SIGNS_OF_A_CAUSE:
            for line in lines:
                if re.search(sign, line, re.IGNORECASE):
                    return line[:_LONGEST_SHOWN_LINE]

        # The log of a failed build is all about the failure, so its first line will do. What a
        # driver printed before it died may be about anything.
        if lines and not self.is_fatal:
            return lines[0][:_LONGEST_SHOWN_LINE]
        return None

    def __str__(self) -> str:
        text = self.kind.value.format(detail=self.detail, stage=self.stage.value)
        line = self.telling_line
        if line:
            text += f": {line}"
        return text


class StageTracker:
    """Knows which stage the calls to a driver have reached, and collects the faults."""

    def __init__(self) -> None:
        self.stage = Stage.LOADING
        self.device: str | None = None  # This is the key of the device that the stage is about.
        self.faults: list[Fault] = []

    def enter(self, stage: Stage, device: str | None = None) -> None:
        """Note that a stage is about to begin, for the whole driver or for one device's key."""
        self.stage = stage
        self.device = device

    def fail(self, kind: FaultKind, detail: object = "", log: str = "") -> None:
        """Record a fault of the stage that was entered last."""
        self.faults.append(Fault(kind, self.stage, self.device, str(detail), log))
