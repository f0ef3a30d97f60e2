"""Read how full and how busy a card is now, without asking OpenCL.

A *card* is one GPU. The figures decide whether other processes have filled a card, give the facts
``free_memory`` and ``utilization``, and are shown by `clpolicy status`. They have two sources:

* *NVML* is the management library of NVIDIA's driver, which we call through the package pynvml.
* Linux's driver amdgpu keeps a few files for each of AMD's cards in sysfs.

For any other card, and where a source fails, the figures are unknown. That is never an error.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...frozen import EMPTY
from .host import namespace_number

_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Linux's PROC_PID_INIT_INO. It is the number of the host's own PID namespace, and of no other.
_HOSTS_PID_NAMESPACE = 0xEFFFFFFC


class CardAddress(NamedTuple):
    """What is needed to find a card in the two sources. None stands for unknown."""

    pci: str | None
    # The UUID without the prefix that NVML puts before it, such as "GPU-".
    uuid: str | None
    is_nvidia: bool


class Usage(NamedTuple):
    """How much of a card is in use. Memory is in bytes, and None stands for unknown."""

    total_memory: int | None = None
    free_memory: int | None = None
    busy_percent: int | None = None
    # The memory that each process has on the card, by the id under which we see that process.
    processes: Mapping[int, int | None] = EMPTY


def read_usage(
    cards: Sequence[CardAddress], *, with_busy: bool = True, with_processes: bool = False
) -> list[Usage]:
    """Return the figures of each of ``cards``, in the same order.

    Each question to NVML can take some milliseconds. So NVML is asked for `Usage.busy_percent` only
    if ``with_busy`` is set, and for `Usage.processes` only if ``with_processes`` is.
    """
    usages = []
    with nvml_loaded(cards) as has_nvml:
        for card in cards:
            usage = Usage()
            if has_nvml and card.is_nvidia:
                usage = _from_nvml(card, with_busy, with_processes)
            if usage == Usage() and card.pci:
                usage = _from_sysfs(card.pci)
            usages.append(usage)
    return usages


@contextmanager
def nvml_loaded(cards: Sequence[CardAddress]) -> Iterator[bool]:
    """Keep NVML loaded during the block, if any card is NVIDIA's. Yields whether it is loaded.

    Loading takes some 20 ms. NVML counts its users, so that cost is paid only by the outermost
    block, and a caller that reads again and again should stay inside one.
    """
    is_loaded = False
    if any(card.is_nvidia for card in cards):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            is_loaded = True
    try:
        yield is_loaded
    finally:
        if is_loaded:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _from_sysfs(pci: str) -> Usage:
    """Read the files that amdgpu keeps for the card at this address."""
    total = _number_in_sysfs(pci, "mem_info_vram_total")
    used = _number_in_sysfs(pci, "mem_info_vram_used")
    free = None
    if total is not None and used is not None:
        free = max(total - used, 0)
    return Usage(total, free, busy_percent=_number_in_sysfs(pci, "gpu_busy_percent"))


def _number_in_sysfs(pci: str, name: str) -> int | None:
    with suppress(OSError, ValueError):
        return int((_PCI_DEVICES / pci / name).read_text())
    return None


def _from_nvml(card: CardAddress, with_busy: bool, with_processes: bool) -> Usage:
    """Ask NVML, which must be loaded. If it refuses one figure, the others are still asked for."""
    import pynvml

    usage = Usage()
    handle = _nvml_handle(card)
    if handle is None:
        return usage

    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        usage = Usage(int(memory.total), int(memory.free))
    if with_busy:
        with suppress(pynvml.NVMLError):
            rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
            usage = usage._replace(busy_percent=int(rates.gpu))
    if with_processes:
        usage = usage._replace(processes=_processes_on(handle))
    return usage


def _nvml_handle(card: CardAddress) -> Any:
    """Return NVML's handle of the card, or None if NVML does not know the card."""
    import pynvml

    # MIG divides a card into instances, each of which has the PCI address of the whole card. So
    # the UUID goes first. It does not say whether it is a card's or an instance's, so try both.
    if card.uuid:
        for prefix in ("GPU", "MIG"):
            with suppress(pynvml.NVMLError):
                return pynvml.nvmlDeviceGetHandleByUUID(f"{prefix}-{card.uuid}".encode())
    if card.pci:
        with suppress(pynvml.NVMLError):
            return pynvml.nvmlDeviceGetHandleByPciBusId(card.pci.encode())
    return None


def _processes_on(handle: Any) -> dict[int, int | None]:
    """Return the memory of each process on a card, leaving out those that we cannot identify."""
    import pynvml

    memory_by_pid: dict[int, int | None] = {}
    for list_processes in (
        pynvml.nvmlDeviceGetGraphicsRunningProcesses,
        pynvml.nvmlDeviceGetComputeRunningProcesses,
    ):
        # Beside an older driver, some releases of pynvml raise an error that is no NVMLError.
        with suppress(Exception):
            processes = list_processes(handle)
            memory_by_pid |= {int(process.pid): process.usedGpuMemory for process in processes}
    return {pid: memory for pid, memory in memory_by_pid.items() if _means_the_same_here(pid)}


def _means_the_same_here(pid: int) -> bool:
    """Return True if an id from NVML surely names the process that has this id here.

    In a container NVML may give the host's ids, and any process inside can have such a number by
    chance. So there the process must also be seen to have one of NVIDIA's devices open.
    """
    if sys.platform != "linux":
        return True
    folder = Path("/proc", str(pid))
    if namespace_number() == _HOSTS_PID_NAMESPACE:
        return os.path.lexists(folder)

    with suppress(OSError):
        for descriptor in folder.glob("fd/*"):
            if os.path.realpath(descriptor).startswith("/dev/nvidia"):
                return True
    return False
