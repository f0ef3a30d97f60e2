"""The facts that change from moment to moment: `free_memory` and `utilization`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...facts.table import Facts
from ...machines.machine import Machine
from ..opencl.devices import Device
from ..system.gpus import Usage, usage_from_nvml, usage_from_sysfs


def with_utilization(machine: Machine, devices: Mapping[str, Device]) -> Machine:
    """Return the machine with the readings of this moment, where any source tells."""
    usages = {d.id: usage_from_sysfs(d.pci) for d in machine.devices if d.pci}
    if cards := [facts for facts in machine.devices if facts.vendor == "nvidia"]:
        answers = usage_from_nvml([(card.uuid, card.pci) for card in cards])
        for card, usage in zip(cards, answers, strict=True):
            if usage != Usage():
                usages[card.id] = usage
    read = (_with_usage(d, devices[d.id], usages.get(d.id, Usage())) for d in machine.devices)
    return replace(machine, devices=tuple(read))


def _with_usage(facts: Facts, device: Device, usage: Usage) -> Facts:
    free = usage.free_memory
    # An APU can compute in far more of the host's memory than what is set aside for it.
    if free is None or (usage.total_memory or 0) < (facts.global_memory or 0) / 2:
        # AMD's driver gives kibibytes, as of when the devices were listed.
        numbers = device.answers.get("GLOBAL_FREE_MEMORY_AMD", "").split()
        free = int(numbers[0]) * 1024 if numbers else None
    return replace(facts, free_memory=free, utilization=usage.busy_percent)
