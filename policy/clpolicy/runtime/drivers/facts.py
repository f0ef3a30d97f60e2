"""Turn the drivers' answers into facts, and give each live device its names. This module is pure.

A *fact* is a property of a device that a policy can test. `machines/` derives the facts from a
device's answers to OpenCL's queries, whether those come from a driver or from clinfo's output. This
module adds what only the live system can tell: the PCI domain of AMD's cards, and the CPU's cache.
`live.py` calls it, as does any code that must know which card a listed device is.

A *card* is one piece of hardware, and a *view* is a card as one driver shows it. Each listed device
is a view. It gets three names here:

* Its *id* names the view to users.
* Its *hardware* is the same for all views of one card.
* Its *lease keys* are what a process locks when it takes a *lease* on the card, to have the card
  for itself. Another process may see the card through another driver, or see fewer cards. So the
  keys are made of what such a process would also see, which is UUIDs and PCI addresses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
    """Return each listed device's facts, and its record with the id, hardware and lease keys."""
    devices = devices_in(listing)
    all_facts = complete(_reported_facts(listing, host))

    # The addresses are corrected only now that the devices have their ids, because an id is made of
    # the address that the driver gives.
    addresses = _possible_addresses(all_facts, devices, host)
    if addresses:
        all_facts = complete([_with_address(facts, addresses.get(facts.id)) for facts in all_facts])

    keys = lease_keys(all_facts)
    for id, possible in addresses.items():
        # If a card may be at any of several addresses, a lease on it has to cover all of them.
        if len(possible) > 1:
            keys[id] = tuple(possible)

    pairs = []
    for facts, device in zip(all_facts, devices, strict=True):
        named = device._replace(id=facts.id, hardware=facts.hardware, lease_keys=keys[facts.id])
        pairs.append((_with_the_hosts_cache(facts, host.last_level_cache), named))
    return pairs


def _reported_facts(listing: Sequence[Platform], host: Host) -> list[Facts]:
    """Return the facts that each device's own answers give, in the order of `devices_in`."""
    architecture = read_value(FACTS["host_arch"], [host.architecture])
    platforms_by_handle = {platform.handle: platform for platform in listing}

    reported = []
    for index, platform in enumerate(platforms_by_handle.values()):
        for device in platform.devices:
            reported.append(facts_from(device.answers, index, os=host.os, host_arch=architecture))
    return reported


def _with_the_hosts_cache(device: Facts, size: int | None) -> Facts:
    """Give a real CPU the size of cache that the system tells, whatever its driver has said."""
    if "cpu" not in device.type or device.emulated or not size:
        return device
    derived = tuple(name for name in device.derived if name != "last_level_cache")
    return replace(device, last_level_cache=size, derived=derived)


# The keys of leases.


def lease_keys(devices: Sequence[Facts]) -> dict[str, tuple[str, ...]]:
    """Return the lease keys of each of a machine's devices, by id.

    The keys are the UUIDs and the PCI addresses of all views of the device's card. A device that
    may be one of several at its address, as an instance of NVIDIA's MIG is, has a key for only a
    *part* of that address. Parts do not exclude each other, but each excludes a lease on the whole
    address; see `rival_keys` in `leases/layout.py`.

    Programs with different releases of clpolicy share a host, so every release must give the same
    keys.
    """
    ids = [device.id for device in devices]
    uuids = dict(zip(ids, trusted_uuids(devices), strict=True))

    views_by_card = defaultdict[str, list[Facts]](list)
    ids_by_platform_and_address = defaultdict[object, list[str]](list)
    for device in devices:
        views_by_card[device.hardware].append(device)
        ids_by_platform_and_address[platform_of(device), device.pci].append(device.id)

    keys = {}
    for device in devices:
        views = views_by_card[device.hardware]
        ids_at_its_address = ids_by_platform_and_address[platform_of(device), device.pci]
        keys[device.id] = tuple(sorted(_keys_of(device, views, ids_at_its_address, uuids)))
    return keys


def _keys_of(
    device: Facts,
    views: Sequence[Facts],
    ids_at_its_address: Sequence[str],
    uuids: Mapping[str, str | None],
) -> set[str]:
    """Return one device's lease keys.

    ``views`` are all views of the device's card. ``ids_at_its_address`` are the devices that the
    device's own platform lists at its address. Both include the device itself. ``uuids`` holds each
    device's UUID by id, or None if the device has none that can be trusted.
    """
    # A CPU has no address, and all of its views must exclude each other whatever their UUIDs are.
    if is_on_the_host(device):
        return {device.hardware}

    keys = set()
    for view in views:
        uuid = uuids[view.id]
        if uuid:
            keys.add(uuid)

    if uuids[device.id]:
        # The UUID may be that of a part, even if this process sees no other part. But Mesa, and the
        # drivers that are layered on another API, show whole cards under UUIDs of their own making.
        is_part = not (device.layered or is_mesa(device))
    elif device.pci and len(ids_at_its_address) > 1:
        # Only its position tells this device from the others at its address.
        is_part = True
        keys.add(f"{device.pci} number {ids_at_its_address.index(device.id)}")
    else:
        is_part = False

    prefix = PART if is_part else ""
    for view in views:
        if view.pci:
            keys.add(prefix + view.pci)

    # A card with neither a UUID nor an address can be named only by the ids of its views.
    return keys or {view.id for view in views}


# The addresses of AMD's cards.


def _possible_addresses(
    all_facts: Sequence[Facts], devices: Sequence[Device], host: Host
) -> dict[str, list[str]]:
    """Return the whole PCI addresses at which each of AMD's cards may be, by id.

    AMD's driver gives an address without its PCI domain, and two cards can differ in the domain
    alone. The kernel knows the whole addresses. A device is left out of the result if its address
    is right as it is, or if the kernel knows no address that fits.
    """
    reported = {}
    for facts, device in zip(all_facts, devices, strict=True):
        lacks_domain = "TOPOLOGY_AMD" in device.answers and "PCI_BUS_INFO_KHR" not in device.answers
        if facts.pci and lacks_domain:
            reported[facts.id] = facts.pci
    if not reported:
        return {}

    # If the driver lists just the cards that we expect, in the order that we expect, then each
    # device is the card in its position. Otherwise it may be any card whose address fits.
    expected = _addresses_shown_to_rocm(host)
    is_as_expected = list(map(_less_domain, expected)) == list(map(_less_domain, reported.values()))

    addresses = {}
    for position, (id, address) in enumerate(reported.items()):
        possible = [expected[position]] if is_as_expected else _addresses_that_fit(address, host)
        if possible and possible != [address]:
            addresses[id] = possible
    return addresses


def _addresses_shown_to_rocm(host: Host) -> Sequence[str]:
    """Return the addresses of the cards that AMD's driver should list, in its order.

    A *filter* is the value of ROCR_VISIBLE_DEVICES or of GPU_DEVICE_ORDINAL. Each filter selects
    cards by their index among those that are still shown. A filter is ignored if it is not a list
    of numbers.

    >>> cards = ["0000:03:00.0", "0001:03:00.0", "0002:03:00.0"]
    >>> _addresses_shown_to_rocm(Host(amd_addresses=cards, amd_filters=["2,0", "0"]))
    ['0002:03:00.0']
    """
    shown = host.amd_addresses
    for value in host.amd_filters:
        words = value.split(",")
        if all(word.isdecimal() for word in words):
            indices = map(int, words)
            shown = [shown[index] for index in indices if index < len(shown)]
    return shown


def _addresses_that_fit(reported: str, host: Host) -> list[str]:
    """Return the addresses of AMD's cards that differ from ``reported`` at most in the domain."""
    wanted = _less_domain(reported)
    return [address for address in host.amd_addresses if _less_domain(address) == wanted]


def _less_domain(address: str) -> str:
    return address.partition(":")[2]


def _with_address(facts: Facts, possible: Sequence[str] | None) -> Facts:
    """Correct a device's address. None leaves it as it is, and several addresses make it unknown.

    The device's hardware is cleared in any case, so that `complete` works it out again.
    """
    if possible is None:
        address = facts.pci
    elif len(possible) == 1:
        address = possible[0]
    else:
        address = None
    return replace(facts, pci=address, hardware="")
