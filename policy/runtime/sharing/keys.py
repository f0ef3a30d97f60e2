"""The names under which hardware is leased. They must not depend on what else a process can see."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...facts.table import Facts
from ...machines.hardware import is_on_the_host, trusted_uuids


def lease_keys(devices: Sequence[Facts]) -> dict[str, tuple[str, ...]]:
    """Return the keys of each id: the address and the UUID of every view of its hardware."""
    addresses, ids = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for device, uuid in zip(devices, trusted_uuids(devices), strict=True):
        if is_on_the_host(device):
            addresses[device.hardware].add(device.hardware)
        else:
            addresses[device.hardware].update(filter(None, (device.pci, uuid)))
            ids[device.hardware].add(device.id)
    return {d.id: tuple(sorted(addresses[d.hardware] or ids[d.hardware])) for d in devices}
