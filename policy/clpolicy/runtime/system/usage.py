"""How full and how busy a card is now, as Linux's amdgpu driver or NVIDIA's library tells."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PCI_DEVICES = Path("/sys/bus/pci/devices")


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
