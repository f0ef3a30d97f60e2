"""The devices of one computer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..facts.table import FACTS, Facts
from ..text import counted

FORMAT_VERSION = 1


class ListedPlatform(NamedTuple):
    """A platform as pyopencl lists it, which is what `PYOPENCL_CTX` counts in."""

    name: str
    device_ids: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Machine:
    """Get one from `load_machine` or `probe_machine`."""

    devices: tuple[Facts, ...]
    problems: tuple[str, ...] = ()  # about drivers that failed
    notes: tuple[str, ...] = ()  # about how it was probed
    listing: tuple[ListedPlatform, ...] | None = None  # only of the live machine

    def __repr__(self) -> str:
        names = ", ".join(repr(device.name) for device in self.devices)
        return f"<Machine with {counted(len(self.devices), 'device')}{names and ': '}{names}>"


def machine_data(machine: Machine) -> dict[str, Any]:
    """The content of a machine file."""
    keys = (*FACTS, "hardware", "platform_index", "derived")
    devices = [
        {key: value for key in keys if (value := getattr(device, key)) is not None}
        for device in machine.devices
    ]
    return {"version": FORMAT_VERSION, "devices": devices, "problems": list(machine.problems)}
