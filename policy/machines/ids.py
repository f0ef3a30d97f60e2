"""`id`: a short name for one device as one driver shows it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..facts.table import Facts, PlatformKey, platform_of

# Most stable first. A further group is used only by devices that the ones before leave equal,
# so an id outlives a driver's update, and a CPU's changing clock, wherever it can.
# Users store ids, so these lists and their order never change.
_IDENTIFYING_FACTS = (
    ["platform", "type", "pci"],
    ["uuid", "board", "compute_units", "platform_version", "driver_version"],
    """
    name board platform vendor_name version_text type vendor cache_type extensions
    platform_extensions opencl_c_features unified_memory integrated emulated layered fp64 fp16
    images svm out_of_order available compiler_available compute_units clock_mhz
    max_work_group_size vector_width gflops gflops_fp64 global_memory max_allocation local_memory
    cache_size cache_line_size opencl_version platform_version driver_version compute_capability
    opencl_c_version spirv_version id uuid pci
    """.split(),  # noqa: SIM905
)


def ids_of(devices: Sequence[Facts]) -> list[str]:
    """The id of each device. One that a device already has is kept."""
    ids = [device.id or _digest(device, _IDENTIFYING_FACTS[0]) for device in devices]
    for depth in range(2, len(_IDENTIFYING_FACTS) + 1):
        facts = [name for group in _IDENTIFYING_FACTS[:depth] for name in group]
        for twins in _twins(ids):
            refined = [devices[i].id or _digest(devices[i], facts) for i in twins]
            if len(set(refined)) > 1:
                for index, id in zip(twins, refined, strict=True):
                    ids[index] = id

    # Full twins are numbered. Their platforms' other devices still tell some of them apart.
    company: dict[PlatformKey, list[str]] = defaultdict(list)
    for id, device in sorted(zip(ids, devices, strict=True), key=lambda pair: pair[0]):
        company[platform_of(device)].append(id)
    places = {key: n for n, key in enumerate(sorted(company, key=lambda k: (company[k], k[1])))}
    taken, numbers = set(ids), Counter[str]()
    for twins in _twins(ids):
        twins.sort(key=lambda i: (not devices[i].id, places[platform_of(devices[i])]))
        for index in twins[1:]:
            base = ids[index]
            while ids[index] in taken:
                numbers[base] += 1
                ids[index] = f"{base}-{numbers[base] + 1}"
            taken.add(ids[index])
    return ids


def _twins(ids: Sequence[str]) -> list[list[int]]:
    indices = defaultdict(list)
    for index, id in enumerate(ids):
        indices[id].append(index)
    return [group for group in indices.values() if len(group) > 1]


def _digest(device: Facts, facts: Sequence[str]) -> str:
    # Mesa puts the versions of the kernel and of LLVM into the name.
    name = re.sub(r"(, | / )?(DRM|LLVM) [^)]*", "", device.name)
    values = [name, *(getattr(device, fact) for fact in facts if fact not in device.derived)]
    digest = hashlib.sha256(ascii([value for value in values if value]).encode()).hexdigest()
    return f"{device.type[0][:3]}-{digest[:6]}"
