"""`id`: a short name for one device as one driver shows it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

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

_VERSIONS_IN_A_NAME = re.compile(r"(, | / )?(DRM|LLVM) [^)]*")  # Mesa's
# What is left of radeonsi's names: the board, the chip, and ACO where that compiler is in use.
_RADEONSI = re.compile(r"(?P<board>.*) \(radeonsi, (?P<chip>\w+)(, ACO)?\)")
_RENAMED_CHIPS = {"strix1": "gfx1150", "strix_halo": "gfx1151", "krackan1": "gfx1152"}

_Spelling = Callable[[str], str]


def ids_of(devices: Sequence[Facts]) -> list[str]:
    """Return the id of each device. One that a device already has is kept."""
    return _ids(devices, partial(_respelt, with_aco=False, by_number=True))


def former_ids_of(devices: Sequence[Facts]) -> list[tuple[str, ...]]:
    """Return the other ids under which users may have stored each device, which has its own.

    Ids were once made of Mesa's name as it stood, which changes with the compiler and the chip's
    name. The first of a device's former ids is the one that its present name gave.
    """
    if not any(_RADEONSI.fullmatch(_without_versions(device.name)) for device in devices):
        return [() for _ in devices]
    spellings: list[_Spelling] = [lambda name: name]
    for with_aco, by_number in product((False, True), repeat=2):
        spellings.append(partial(_respelt, with_aco=with_aco, by_number=by_number))
    unnamed = [replace(device, id="") for device in devices]
    in_use = {device.id for device in devices}
    found = []
    for device, *ids in zip(devices, *(_ids(unnamed, s) for s in spellings), strict=True):
        own = [id for id in dict.fromkeys(ids) if id == device.id or id not in in_use]
        found.append(tuple(own) if _RADEONSI.fullmatch(_without_versions(device.name)) else ())
    return found


def stored_id(device: Facts) -> str:
    """Return the id under which the device's measurements and tunings are stored."""
    return device.former_ids[0] if device.former_ids else device.id


def _without_versions(name: str) -> str:
    return _VERSIONS_IN_A_NAME.sub("", name)


def _respelt(name: str, with_aco: bool, by_number: bool) -> str:
    """Return a name of radeonsi's as it is with either compiler, and with either name of a chip."""
    if not (parts := _RADEONSI.fullmatch(name)):
        return name
    names = _RENAMED_CHIPS if by_number else {old: new for new, old in _RENAMED_CHIPS.items()}
    chip = names.get(parts["chip"], parts["chip"])
    return f"{parts['board']} (radeonsi, {chip}{', ACO' if with_aco else ''})"


def _ids(devices: Sequence[Facts], spelling: _Spelling) -> list[str]:
    ids = [device.id or _digest(device, _IDENTIFYING_FACTS[0], spelling) for device in devices]
    for depth in range(2, len(_IDENTIFYING_FACTS) + 1):
        facts = [name for group in _IDENTIFYING_FACTS[:depth] for name in group]
        for twins in _twins(ids):
            refined = [devices[i].id or _digest(devices[i], facts, spelling) for i in twins]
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


def _digest(device: Facts, facts: Sequence[str], spelling: _Spelling) -> str:
    name = spelling(_without_versions(device.name))
    values = [name, *(getattr(device, fact) for fact in facts if fact not in device.derived)]
    digest = hashlib.sha256(ascii([value for value in values if value]).encode()).hexdigest()
    return f"{device.type[0][:3]}-{digest[:6]}"
