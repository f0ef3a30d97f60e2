"""The facts that change from moment to moment: `free_memory` and `utilization`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...facts.table import Facts, platform_of
from ...machines.machine import Machine
from ..drivers.records import FREE_MEMORY_QUERY
from ..opencl.devices import Device
from ..system.usage import Usage, usage_from_nvml, usage_from_sysfs


def with_utilization(machine: Machine, devices: Mapping[str, Device]) -> Machine:
    """Return the machine with the readings of this moment, where any source tells."""
    usages = {d.id: usage_from_sysfs(d.pci) for d in machine.devices if d.pci}
    if cards := [facts for facts in machine.devices if facts.vendor == "nvidia"]:
        answers = usage_from_nvml([(card.uuid, card.pci) for card in cards])
        for card, usage in zip(cards, answers, strict=True):
            if usage != Usage():
                usages[card.id] = usage
    for facts in machine.devices:
        if facts.id in usages and _is_a_partition(facts, usages[facts.id], machine.devices):
            del usages[facts.id]
    read = (_with_usage(d, devices[d.id], usages.get(d.id, Usage())) for d in machine.devices)
    return replace(machine, devices=tuple(read))


def _is_a_partition(facts: Facts, usage: Usage, devices: Sequence[Facts]) -> bool:
    """Whether the figures are of a whole card, of which the device is only a part."""
    places = [(platform_of(device), (device.pci or "")[:-1]) for device in devices]
    has_siblings = facts.pci and places.count((platform_of(facts), facts.pci[:-1])) > 1
    is_much_larger = (usage.total_memory or 0) > 1.5 * (facts.global_memory or math.inf)
    return is_much_larger and bool(has_siblings or facts.vendor in ("amd", "nvidia"))


def _with_usage(facts: Facts, device: Device, usage: Usage) -> Facts:
    free = usage.free_memory
    # An APU can compute in far more of the host's memory than what is set aside for it.
    if free is None or (usage.total_memory or 0) < (facts.global_memory or 0) / 2:
        # AMD's driver gives kibibytes, as of when the devices were listed.
        numbers = device.answers.get(FREE_MEMORY_QUERY, "").split()
        free = int(numbers[0]) * 1024 if numbers else None
    return replace(facts, free_memory=free, utilization=usage.busy_percent)
