"""What a parent sends its child, and the events that the child sends back.

The order goes to the child's standard input, pickled, as do later keys. Each event comes back as
one line of its standard output, pickled, in hexadecimal, and after a token that only these two
processes know. Any other line is something that a driver printed.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import NamedTuple

from ...facts.queries import Query
from ..opencl.capi import PlatformSource
from ..opencl.devices import Platform
from ..opencl.faults import Fault, FaultKind, Progress, Stage
from .jobs import Job


class Order(NamedTuple):
    """A job, with all that is needed to do it."""

    job: Job
    device: str | None  # the key of the one that the job is for
    loader: str
    queries: tuple[Query, ...]
    token: bytes
    source: PlatformSource
    environ: dict[str, str]  # The child may have been started before these were known.


class Started(NamedTuple):
    """The process that will call the drivers is running."""

    pid: int


class Entered(NamedTuple):
    """A step is about to be taken. If the child now dies, it died of this."""

    stage: Stage
    device: str | None


class Listed(NamedTuple):
    """These are the platforms and devices."""

    platforms: tuple[Platform, ...]


class Idle(NamedTuple):
    """A survey waits for the key of a device on which to make a context, or for None."""


class Measured(NamedTuple):
    """One figure of a benchmark is known."""

    fact: str
    value: float


class Ended(NamedTuple):
    """The job is over. Only a status of None means that it was done: a driver may call exit(0)."""

    status: int | None  # negative for a signal


Event = Started | Entered | Fault | Listed | Idle | Measured | Ended


class Reporter(Progress):
    """Passes each step and each fault on as an event."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        super().__init__()
        self.send = send

    def enter(self, stage: Stage, device: str | None = None) -> None:
        super().enter(stage, device)
        self.send(Entered(stage, device))

    def fail(self, kind: FaultKind, detail: object = "", log: str = "") -> None:
        super().fail(kind, detail, log)
        self.send(self.faults[-1])


def encode(event: Event, token: bytes) -> bytes:
    return b"\n" + token + pickle.dumps(event).hex().encode() + b"\n"


def decode(line: bytes, token: bytes) -> Event | None:
    """Return the event on this line, or None if a driver wrote the line, or wrote into it."""
    try:
        return (
            pickle.loads(bytes.fromhex(line[len(token) :].decode()))
            if line.startswith(token)
            else None
        )
    except (ValueError, EOFError, pickle.UnpicklingError):
        return None
