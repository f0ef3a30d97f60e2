"""What the cards' memory means for a choice. This module is pure; `system/usage.py` reads it.

Memory enters a choice in two ways:

* A role that takes a *lease*, to have a card for itself, keeps off an *occupied* card. That is one
  which other processes have filled. `evaluation/occupancy.py` says how full that is.
* Any policy may name the *gauges*, which are the facts that change from moment to moment:
  `free_memory` and `utilization`.

A *card* is one piece of hardware. Each driver that shows it gives a *view* of it, which is a device
with an id of its own. The readings are of whole cards. So they hold for every view of a card, but
not for a *partition*, which is a device that has only a part of its card.

The argument ``live`` always holds the runtime's record of each device, by id.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from ...facts.table import Facts, platform_of
from ...machines.hardware import is_on_the_host
from ...machines.machine import Machine
from ..drivers.records import FREE_MEMORY_QUERY
from ..observing.observer import FILLED, Question
from ..opencl.devices import Device
from ..system.usage import CardAddress, Usage

# A device can be a partition only if its card has this many times as much memory as it reports.
_PARTITION_RATIO = 1.5


def addresses_of(devices: Sequence[Facts]) -> list[CardAddress]:
    """Return what `read_usage` needs to find each device's card."""
    return [_address_of(facts) for facts in devices]


def _address_of(facts: Facts) -> CardAddress:
    return CardAddress(facts.pci, facts.uuid, is_nvidia=facts.vendor == "nvidia")


def _with_own_memory(devices: Sequence[Facts]) -> list[Facts]:
    """Return the devices that can be occupied. The others use the host's memory."""
    in_host_memory = set()
    for facts in devices:
        if facts.integrated or is_on_the_host(facts):
            in_host_memory.add(facts.hardware)
    return [facts for facts in devices if facts.hardware not in in_host_memory]


def filled_question(
    devices: Sequence[Facts], live: Mapping[str, Device], ids: Container[str]
) -> Question | None:
    """Return what to ask an `Observer` to learn which of these ids other processes have filled.

    Returns None if none of them has memory of its own. The question names all views of each card,
    because a card on which this process has a context through any driver does not count as filled.
    """
    views = _with_own_memory(devices)
    arguments = []
    for facts in views:
        if facts.id in ids:
            keys = [live[view.id].key for view in views if view.hardware == facts.hardware]
            arguments.append((facts.id, tuple(keys), tuple(_address_of(facts))))

    if not arguments:
        return None
    return FILLED, *arguments


def occupied_among(devices: Sequence[Facts], filled: Mapping[str, int]) -> tuple[str, ...]:
    """Return the ids of all views of the occupied cards.

    ``filled`` gives, by id, the total memory of each card that a reading shows as filled.
    """
    occupied_cards = set()
    for facts in _with_own_memory(devices):
        if facts.id in filled and not _is_a_partition(facts, filled[facts.id], devices):
            occupied_cards.add(facts.hardware)
    return tuple(facts.id for facts in devices if facts.hardware in occupied_cards)


def own_usages(devices: Sequence[Facts], usages: Sequence[Usage]) -> dict[str, Usage]:
    """Return the devices' readings by id. A partition gets an empty one, and not its card's."""
    own = {}
    for facts, usage in zip(devices, usages, strict=True):
        if _is_a_partition(facts, usage.total_memory or 0, devices):
            own[facts.id] = Usage()
        else:
            own[facts.id] = usage
    return own


def with_gauges(
    machine: Machine, live: Mapping[str, Device], usages: Mapping[str, Usage]
) -> Machine:
    """Return the machine with the readings of `own_usages` as its devices' gauges."""
    devices = []
    for facts in machine.devices:
        usage = usages[facts.id]
        free_memory = _free_memory(facts, live[facts.id], usage)
        devices.append(replace(facts, free_memory=free_memory, utilization=usage.busy_percent))
    return replace(machine, devices=tuple(devices))


def _is_a_partition(facts: Facts, total_memory: int, devices: Sequence[Facts]) -> bool:
    """Return True if the device is only a part of its card, which has ``total_memory``.

    The card must have much more memory than the device reports. Unless the card is AMD's or
    NVIDIA's, the device's driver must also show a second device on that card. Those two makers'
    drivers can show a process one partition and hide the others.
    """
    is_much_larger = total_memory > _PARTITION_RATIO * (facts.global_memory or math.inf)
    if not is_much_larger:
        return False
    return facts.vendor in ("amd", "nvidia") or _has_a_sibling(facts, devices)


def _has_a_sibling(facts: Facts, devices: Sequence[Facts]) -> bool:
    """Return True if the device's platform shows another device in the same PCI slot."""
    if not facts.pci:
        return False

    slot = facts.pci[:-1]  # The last digit of an address numbers the functions of one card.
    in_the_slot = 0
    for device in devices:
        if platform_of(device) == platform_of(facts) and (device.pci or "")[:-1] == slot:
            in_the_slot += 1
    return in_the_slot > 1


def _free_memory(facts: Facts, device: Device, usage: Usage) -> int | None:
    """Return a device's free memory in bytes, or None if no source tells."""
    # An APU can compute in far more of the host's memory than what is set aside for it. A reading
    # of only that small part would mislead, so one that covers under half the memory is not used.
    is_of_a_small_part = (usage.total_memory or 0) < (facts.global_memory or 0) / 2
    if usage.free_memory is not None and not is_of_a_small_part:
        return usage.free_memory

    # AMD's OpenCL driver gives kibibytes, as of when the devices were listed.
    numbers = device.answers.get(FREE_MEMORY_QUERY, "").split()
    if not numbers:
        return None
    return int(numbers[0]) * 1024
