"""What the system itself says of its GPUs, apart from OpenCL."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from .host import start_of

PCI_VENDORS = {b"0x10de": "nvidia", b"0x1002": "amd", b"0x8086": "intel"}
_DISPLAY, _ACCELERATOR = b"0x03", b"0x1200"  # PCI classes; AMD's Instinct cards have the second
_OTHER_SIGNS = ("dev/nvidiactl", "dev/dxg")  # of a card where the bus is not shown


@cache
def gpu_places(root: str = "/") -> tuple[str, ...]:
    """Return the paths that may stand for a GPU. On a machine with none, this is all the cost."""
    if sys.platform == "win32":
        from .windows.registry import display_adapters

        return tuple(adapter.hardware_id for adapter in display_adapters())
    if sys.platform != "linux":  # on macOS, the one driver lists every GPU
        return ()
    places = [root + sign for sign in _OTHER_SIGNS if os.access(root + sign, os.F_OK)]
    for folder in _entries(f"{root}sys/bus/pci/devices"):
        kind = start_of(f"{folder}/class")
        if kind.startswith((_DISPLAY, _ACCELERATOR)):
            vendor = PCI_VENDORS.get(start_of(f"{folder}/vendor"))
            if vendor and (kind.startswith(_DISPLAY) or vendor == "amd"):
                places.append(folder)
    on_chip = _entries(f"{root}sys/bus/platform/devices")
    return (*places, *(folder for folder in on_chip if folder.endswith(("gpu", "mali", "mali0"))))


def _entries(folder: str) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]  # noqa: PTH208
    return []


class AmdNode(NamedTuple):
    """A GPU, or a partition of one, that the kernel offers to ROCm."""

    pci: str
    gfx: int


def amd_nodes(root: str = "/") -> list[AmdNode | None]:
    """Return them in ROCm's order. One that a device cgroup closes is None."""
    nodes: list[AmdNode | None] = []
    folders = _entries(f"{root}sys/class/kfd/kfd/topology/nodes")
    for folder in sorted(folders, key=lambda folder: (len(folder), folder)):
        text = start_of(f"{folder}/properties", 4096).decode(errors="replace")
        known = {name: int(n) for name, n in re.findall(r"(?m)^(\w+) ([0-9]{1,18})$", text)}
        if at := known.get("location_id"):  # the CPU's nodes have none
            pci = f"{known.get('domain', 0):04x}:{at >> 8:02x}:{at >> 3 & 31:02x}.{at & 7}"
            nodes.append(AmdNode(pci, known.get("gfx_target_version", 0)))
        elif not known:
            nodes.append(None)
    return nodes


def amd_addresses() -> list[str]:
    return [node.pci for node in amd_nodes() if node]
