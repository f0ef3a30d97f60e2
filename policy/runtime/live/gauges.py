"""The facts that change from moment to moment: `free_memory` and `utilization`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...facts.table import Facts
from ...machines.machine import Machine
from ..opencl.listing import DeviceHandle

_PCI_DEVICES = Path("/sys/bus/pci/devices")


def with_gauges(machine: Machine, handles: Mapping[str, DeviceHandle]) -> Machine:
    """Return the machine with the readings of this moment, where any source tells."""
    with _nvml(machine.devices) as nvml:
        readings = [
            _from_nvml(nvml, device) if nvml and device.vendor == "nvidia" else {}
            for device in machine.devices
        ]
    devices = (
        replace(device, **_from_amds_query(handles[device.id]) | _from_sysfs(device) | reading)
        for device, reading in zip(machine.devices, readings, strict=True)
    )
    return replace(machine, devices=tuple(devices))


def is_idle(device: Facts) -> bool:
    """Whether the gauges show no other user. A driver keeps some memory for itself."""
    is_full = device.free_memory is not None and device.free_memory < 0.9 * (
        device.global_memory or 0
    )
    return not is_full and (device.utilization or 0) < 10


@contextmanager
def _nvml(devices: Sequence[Facts]) -> Iterator[Any]:
    """Give NVIDIA's management library, started; or None where it is not needed or not there."""
    library = None
    if any(device.vendor == "nvidia" for device in devices):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            library = pynvml
    try:
        yield library
    finally:
        if library:
            library.nvmlShutdown()


def _from_nvml(nvml: Any, device: Facts) -> dict[str, Any]:
    # A MIG instance has the PCI address of its whole card, so the UUID goes first.
    lookups = [
        (nvml.nvmlDeviceGetHandleByUUID, f"{kind}-{device.uuid}")
        for kind in ("GPU", "MIG")
        if device.uuid
    ]
    lookups += [(nvml.nvmlDeviceGetHandleByPciBusId, device.pci)] if device.pci else []
    readings = {}
    for look_up, name in lookups:
        with suppress(nvml.NVMLError):
            handle = look_up(name.encode())
            with suppress(nvml.NVMLError):
                readings["free_memory"] = int(nvml.nvmlDeviceGetMemoryInfo(handle).free)
            with suppress(nvml.NVMLError):
                readings["utilization"] = int(nvml.nvmlDeviceGetUtilizationRates(handle).gpu)
            break
    return readings


def _from_amds_query(handle: DeviceHandle) -> dict[str, Any]:
    """Its first number is the free memory in KiB, as of when the devices were listed."""
    kibibytes = handle.answers.get("GLOBAL_FREE_MEMORY_AMD", "").split()
    return {"free_memory": int(kibibytes[0]) * 1024} if kibibytes else {}


def _from_sysfs(device: Facts) -> dict[str, Any]:
    """Read the files that Linux's amdgpu driver keeps for each card."""

    def number(name: str) -> int:
        return int((_PCI_DEVICES / str(device.pci) / name).read_text())

    readings = {}
    with suppress(OSError, ValueError):
        readings["utilization"] = number("gpu_busy_percent")
    with suppress(OSError, ValueError):
        # An APU can compute in far more of the host's memory than what is set aside for it.
        if (total := number("mem_info_vram_total")) >= (device.global_memory or 0) / 2:
            readings["free_memory"] = max(total - number("mem_info_vram_used"), 0)
    return readings
