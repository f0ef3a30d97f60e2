"""The machine that a command is about."""

from __future__ import annotations

import sys

from ..documents.files import MACHINE_LIMITS, read_stream
from ..documents.findings import InvalidMachineError, UnreadableError
from ..machines.loading import accepted, load_machine, read_machine
from ..machines.machine import Machine


def machine_named(name: str) -> Machine:
    if name != "-":
        return load_machine(name)
    try:
        text = read_stream(sys.stdin.buffer, "<stdin>", MACHINE_LIMITS.size, "replace")
    except UnreadableError as error:
        raise InvalidMachineError([error.finding]) from None
    return accepted(*read_machine(text, "<stdin>"))
