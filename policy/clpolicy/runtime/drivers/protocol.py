"""The messages between a parent and the child process in which it tries drivers.

`runner.py` is the parent's side, and `child.py` is the child's side. The parent pickles an *order*
to the child's standard input. The order holds the *task*, which is what the child is to do. The
child answers with *events*, in this sequence:

1. `Started` comes first.
2. `Entered` comes before each stage in which a driver is called, and a `Fault` after each error.
3. A benchmark sends `Measured` for each figure.
4. A survey, which is the task that lists the devices, sends `Listed` and then `Idle`. The parent
   answers each `Idle` with the pickled key of a device on which to make a context, or with None.
5. `Ended` comes last.

The events share the child's standard output with whatever the drivers print. So each event is one
line: a random *token* that only these two processes know, and then the pickled event in
hexadecimal. Any other line is something that a driver has printed.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import NamedTuple

from ...facts.queries import Query
from ..opencl.capi import PlatformSource
from ..opencl.devices import Platform
from ..opencl.faults import Fault, FaultKind, Stage, StageTracker
from .tasks import Task


class Order(NamedTuple):
    """A task, with all that the child needs to do it."""

    task: Task
    device: str | None  # This is the key of the device to work on. A survey has None.
    loader: str  # This is the library through which to call OpenCL.
    queries: tuple[Query, ...]  # Each platform and each device is asked these.
    token: bytes
    source: PlatformSource
    # The child makes these its variables. It may have been started before they were known.
    environ: dict[str, str]


class Started(NamedTuple):
    """The process that will call the drivers is running.

    On Linux that is not the process which the parent started, but a fork of that process.
    """

    pid: int


class Entered(NamedTuple):
    """A stage is about to begin. If the child now dies or hangs, this stage gets the blame."""

    stage: Stage
    device: str | None  # This is a device's key, or None for a stage of the whole driver.


class Listed(NamedTuple):
    """A survey has found these platforms, with their devices."""

    platforms: tuple[Platform, ...]


class Idle(NamedTuple):
    """A survey waits for the key of a device on which to make a context, or for None to end."""


class Measured(NamedTuple):
    """One figure of a benchmark is known."""

    fact: str  # This is the name of the fact that the figure becomes, such as "measured_gflops".
    value: float


class Ended(NamedTuple):
    """The task is over, or the process that was doing it has ended."""

    # This is None if the task was done. Otherwise it is the process's exit status, which is
    # negative for a signal. A status of 0 is a failure too, since a driver may call exit(0).
    status: int | None


Event = Started | Entered | Fault | Listed | Idle | Measured | Ended


class Reporter(StageTracker):
    """Passes each stage and each fault on to ``send``, as an event."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        super().__init__()
        self.send = send

    def enter(self, stage: Stage, device: str | None = None) -> None:
        """Note that a stage is about to begin, and send `Entered`."""
        super().enter(stage, device)
        self.send(Entered(stage, device))

    def fail(self, kind: FaultKind, detail: object = "", log: str = "") -> None:
        """Record a fault of the stage that was entered last, and send the fault."""
        super().fail(kind, detail, log)
        self.send(self.faults[-1])


def encode(event: Event, token: bytes) -> bytes:
    """Return the bytes that the child writes for an event."""
    # The first line feed ends any line that a driver has left unfinished.
    return b"\n" + token + pickle.dumps(event).hex().encode() + b"\n"


def decode(line: bytes, token: bytes) -> Event | None:
    """Return the event on a line. Returns None if a driver wrote the line, or wrote into it.

    >>> line = encode(Started(pid=42), b"secret").lstrip()
    >>> decode(line, b"secret")
    Started(pid=42)
    >>> decode(b"No device was found", b"secret") is None
    True
    """
    if not line.startswith(token):
        return None
    try:
        pickled = bytes.fromhex(line.removeprefix(token).decode())
        event: Event = pickle.loads(pickled)
    except (ValueError, EOFError, pickle.UnpicklingError):
        return None
    return event
