"""What the system itself says of its GPUs, apart from OpenCL."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PCI_DEVICES = Path("/sys/bus/pci/devices")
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
        kind = _start_of(f"{folder}/class")
        if kind.startswith((_DISPLAY, _ACCELERATOR)):
            vendor = PCI_VENDORS.get(_start_of(f"{folder}/vendor"))
            if vendor and (kind.startswith(_DISPLAY) or vendor == "amd"):
                places.append(folder)
    on_chip = _entries(f"{root}sys/bus/platform/devices")
    return (*places, *(folder for folder in on_chip if folder.endswith(("gpu", "mali", "mali0"))))


def _entries(folder: str) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]  # noqa: PTH208
    return []


def _start_of(path: str, size: int = 16) -> bytes:
    """Read a file of sysfs. A server has hundreds, and a file object would double the time."""
    try:
        file = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    except OSError:
        return b""
    try:
        return os.read(file, size).strip()
    except OSError:
        return b""
    finally:
        os.close(file)


class AmdNode(NamedTuple):
    """A GPU, or a partition of one, that the kernel offers to ROCm."""

    pci: str
    gfx: int


def amd_nodes(root: str = "/") -> list[AmdNode | None]:
    """Return them in ROCm's order. One that a device cgroup closes is None."""
    nodes: list[AmdNode | None] = []
    folders = _entries(f"{root}sys/class/kfd/kfd/topology/nodes")
    for folder in sorted(folders, key=lambda folder: (len(folder), folder)):
        text = _start_of(f"{folder}/properties", 4096).decode(errors="replace")
        known = {name: int(n) for name, n in re.findall(r"(?m)^(\w+) ([0-9]{1,18})$", text)}
        if at := known.get("location_id"):  # the CPU's nodes have none
            pci = f"{known.get('domain', 0):04x}:{at >> 8:02x}:{at >> 3 & 31:02x}.{at & 7}"
            nodes.append(AmdNode(pci, known.get("gfx_target_version", 0)))
        elif not known:
            nodes.append(None)
    return nodes


def amd_addresses() -> list[str]:
    return [node.pci for node in amd_nodes() if node]


class Usage(NamedTuple):
    """How much of a card is in use. Memory is in bytes, and None stands for unknown."""

    total_memory: int | None = None
    free_memory: int | None = None
    busy_percent: int | None = None


def usage_from_sysfs(pci: str) -> Usage:
    """Read the files that Linux's amdgpu driver keeps for each card."""

    def number(name: str) -> int | None:
        with suppress(OSError, ValueError):
            return int((_PCI_DEVICES / pci / name).read_text())
        return None

    total, used = number("mem_info_vram_total"), number("mem_info_vram_used")
    free = None if total is None or used is None else max(total - used, 0)
    return Usage(total, free, number("gpu_busy_percent"))


def usage_from_nvml(cards: Sequence[tuple[str | None, str | None]]) -> list[Usage]:
    """Ask NVIDIA's management library of each card, which is given as its UUID and PCI address."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return [Usage() for _ in cards]
    try:
        return [_ask_nvml(uuid, pci) for uuid, pci in cards]
    finally:
        pynvml.nvmlShutdown()


def _ask_nvml(uuid: str | None, pci: str | None) -> Usage:
    import pynvml

    # A MIG instance has the PCI address of its whole card, so the UUID goes first.
    lookups = []
    if uuid:
        lookups += [(pynvml.nvmlDeviceGetHandleByUUID, f"{kind}-{uuid}") for kind in ("GPU", "MIG")]
    if pci:
        lookups.append((pynvml.nvmlDeviceGetHandleByPciBusId, pci))
    for look_up, name in lookups:
        with suppress(pynvml.NVMLError):
            handle, usage = look_up(name.encode()), Usage()
            with suppress(pynvml.NVMLError):
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                usage = Usage(int(memory.total), int(memory.free))
            with suppress(pynvml.NVMLError):
                rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
                usage = usage._replace(busy_percent=int(rates.gpu))
            return usage
    return Usage()
