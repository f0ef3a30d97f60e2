"""From the drivers' answers to facts, with what only the live system can add. It is pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...facts.table import FACTS, Facts, platform_of
from ...facts.values import read_value
from ...machines.answers import facts_from
from ...machines.chips import is_mesa
from ...machines.deriving import complete
from ...machines.hardware import is_on_the_host, trusted_uuids
from ..leases.layout import PART
from ..opencl.devices import Device, Platform, devices_in
from .records import Host


def identified(listing: Sequence[Platform], host: Host) -> list[tuple[Facts, Device]]:
    """Return each device's facts, and the device with its id, its hardware and its lease's keys."""
    platforms = {platform.handle: platform for platform in listing}.values()
    answers = (
        (d.answers, index) for index, platform in enumerate(platforms) for d in platform.devices
    )
    architecture = read_value(FACTS["host_arch"], [host.architecture])
    found = complete([facts_from(*pair, os=host.os, host_arch=architecture) for pair in answers])
    listed = devices_in(listing)
    places = _whole_addresses(found, listed, host)
    if places:  # only now, since an id is made of the address that the driver gives
        found = complete([_placed(facts, places.get(facts.id)) for facts in found])
    keys = lease_keys(found) | {id: tuple(each) for id, each in places.items() if len(each) > 1}
    pairs = []
    for facts, device in zip(found, listed, strict=True):
        named = device._replace(id=facts.id, hardware=facts.hardware, lease_keys=keys[facts.id])
        pairs.append((_with_the_hosts_cache(facts, host.last_level_cache), named))
    return pairs


def lease_keys(devices: Sequence[Facts]) -> dict[str, tuple[str, ...]]:
    """Return the keys under which each id is leased. Every release must give the same.

    They are the UUIDs of all views of its hardware, and its address. A device that may be one of
    several at its address has only a part of that; see `rival_keys` in `leases/layout.py`.
    """
    uuids = dict(zip((device.id for device in devices), trusted_uuids(devices), strict=True))
    views, neighbours = defaultdict[str, list[Facts]](list), defaultdict[object, list[str]](list)
    for device in devices:
        views[device.hardware].append(device)
        neighbours[platform_of(device), device.pci].append(device.id)
    keys = {}
    for device in devices:
        own, beside = views[device.hardware], neighbours[platform_of(device), device.pci]
        found = set(filter(None, (uuids[view.id] for view in own)))
        # Mesa and layers show whole cards, under UUIDs of their own making.
        is_part = bool(uuids[device.id]) and not (device.layered or is_mesa(device))
        if device.pci and len(beside) > 1 and not uuids[device.id]:
            is_part = True
            found.add(f"{device.pci} number {beside.index(device.id)}")
        found.update(PART + view.pci if is_part else view.pci for view in own if view.pci)
        if is_on_the_host(device):
            found = {device.hardware}
        keys[device.id] = tuple(sorted(found or (view.id for view in own)))
    return keys


def _whole_addresses(
    found: Sequence[Facts], listed: Sequence[Device], host: Host
) -> dict[str, list[str]]:
    """Return by id the places where a card may be, since AMD's driver gives no PCI domain."""
    reported = {
        facts.id: facts.pci
        for facts, device in zip(found, listed, strict=True)
        if facts.pci
        and "TOPOLOGY_AMD" in device.answers
        and "PCI_BUS_INFO_KHR" not in device.answers
    }
    if not reported:
        return {}
    every = shown = host.amd_addresses
    for value in host.amd_filters:
        indices = value.split(",")
        if all(index.isdecimal() for index in indices):
            shown = [address for index in indices for address in shown[int(index) :][:1]]
    if [_less_domain(address) for address in shown] == list(map(_less_domain, reported.values())):
        places = {id: [address] for id, address in zip(reported, shown, strict=True)}
    else:
        places = {
            id: [a for a in every if _less_domain(a) == _less_domain(pci)]
            for id, pci in reported.items()
        }
    return {id: each for id, each in places.items() if each not in ([], [reported[id]])}


def _less_domain(address: str) -> str:
    return address.partition(":")[2]


def _placed(facts: Facts, places: Sequence[str] | None) -> Facts:
    pci = facts.pci if places is None else places[0] if len(places) == 1 else None
    return replace(facts, pci=pci, hardware="")


def _with_the_hosts_cache(device: Facts, size: int | None) -> Facts:
    if "cpu" not in device.type or device.emulated or not size:
        return device
    derived = tuple(name for name in device.derived if name != "last_level_cache")
    return replace(device, last_level_cache=size, derived=derived)
