"""Give each device its ``id``: a short name such as ``gpu-6299ec``.

An id names one *view*, which is a card as one driver shows it. A card with two drivers has two
ids. ``deriving`` assigns the ids when a machine is read.

Users put ids into policies and scripts, and measurements are stored under them. So **every release
must compute the same id for the same device**. An id should also outlive a driver's update and a
change in the order of the devices. It is therefore a hash of as few of the device's *facts*, or
properties, as possible:

1. The hash covers the device's name, platform, type and PCI address.
2. Devices with equal ids are *twins*. Twins are hashed again with more facts.
3. Twins that no fact tells apart are numbered: ``gpu-6299ec``, ``gpu-6299ec-2`` and so on.

Mesa's driver for AMD's cards, radeonsi, has several *spellings* for the name of one card. The name
shows which compiler is in use, and Mesa has renamed some chips. The id is made from one fixed
spelling. The ids that the other spellings give are the device's *former ids*. A user may have
stored a former id, so the device answers to those too.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from ..facts.table import Facts, PlatformKey, platform_of

# The groups of facts that are hashed, with the most stable group first. A further group is used
# only for devices that the earlier groups leave equal. So wherever it can, an id outlives a
# driver's update and a CPU's changing clock.
# Users store ids, so these lists and their order must never change.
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

# Mesa puts versions into a device's name, as in "AMD NAVI14 (DRM 3.40.0, 5.11.7, LLVM 11.1.0)".
_VERSIONS_IN_A_NAME = re.compile(r"(, | / )?(DRM|LLVM) [^)]*")
# A name of radeonsi's without those versions: the board, the chip, and "ACO" where that compiler
# is in use.
_RADEONSI = re.compile(r"(?P<board>.*) \(radeonsi, (?P<chip>\w+)(, ACO)?\)")
# Mesa has called each of these chips both by a code name and by a number.
_NUMBER_OF_CHIP = {"strix1": "gfx1150", "strix_halo": "gfx1151", "krackan1": "gfx1152"}
_CODE_NAME_OF_CHIP = {number: code_name for code_name, number in _NUMBER_OF_CHIP.items()}

# Takes a device's name, and returns the text to hash.
_Spelling = Callable[[str], str]


def ids_of(devices: Sequence[Facts]) -> list[str]:
    """Return a distinct id for each device of one machine. An id that is already given is kept.

    >>> card = Facts(name="Tesla K80", type=("gpu",), platform="NVIDIA CUDA", pci="0000:05:00.0")
    >>> ids_of([card, card])
    ['gpu-6299ec', 'gpu-6299ec-2']
    """
    return _ids(devices, partial(_respelt, with_aco=False, by_number=True))


def former_ids_of(devices: Sequence[Facts]) -> list[tuple[str, ...]]:
    """Return for each device the ids under which users may have stored it.

    The devices must have their ids already. The result is empty for a device that is not
    radeonsi's. Otherwise it starts with the id that the name gives as the driver spells it, and
    may include the device's own id. An id that another device has is left out.
    """
    if not any(_is_of_radeonsi(device) for device in devices):
        return [() for _ in devices]

    spellings: list[_Spelling] = [lambda name: name]
    for with_aco, by_number in product((False, True), repeat=2):
        spellings.append(partial(_respelt, with_aco=with_aco, by_number=by_number))

    # An id depends on the device's twins, so each spelling is applied to the whole machine.
    without_ids = [replace(device, id="") for device in devices]
    ids_by_spelling = [_ids(without_ids, spelling) for spelling in spellings]
    in_use = {device.id for device in devices}

    former_ids = []
    for index, device in enumerate(devices):
        own_ids: list[str] = []
        if _is_of_radeonsi(device):
            for ids in ids_by_spelling:
                id = ids[index]
                is_another_devices = id in in_use and id != device.id
                if not is_another_devices and id not in own_ids:
                    own_ids.append(id)
        former_ids.append(tuple(own_ids))
    return former_ids


def stored_id(device: Facts) -> str:
    """Return the id under which the device's measurements and tunings are stored.

    That is its first former id if it has one, so that the records of earlier releases are found.
    """
    return device.former_ids[0] if device.former_ids else device.id


def _without_versions(name: str) -> str:
    return _VERSIONS_IN_A_NAME.sub("", name)


def _is_of_radeonsi(device: Facts) -> bool:
    return bool(_RADEONSI.fullmatch(_without_versions(device.name)))


def _respelt(name: str, with_aco: bool, by_number: bool) -> str:
    """Return a name of radeonsi's in one of its spellings. Any other name stays as it is.

    >>> _respelt("AMD Radeon Graphics (radeonsi, strix1, ACO)", with_aco=False, by_number=True)
    'AMD Radeon Graphics (radeonsi, gfx1150)'
    """
    parts = _RADEONSI.fullmatch(name)
    if not parts:
        return name

    renamed = _NUMBER_OF_CHIP if by_number else _CODE_NAME_OF_CHIP
    chip = renamed.get(parts["chip"], parts["chip"])
    compiler = ", ACO" if with_aco else ""
    return f"{parts['board']} (radeonsi, {chip}{compiler})"


def _ids(devices: Sequence[Facts], spelling: _Spelling) -> list[str]:
    """Take the three steps that the module's docstring lists."""
    facts = list(_IDENTIFYING_FACTS[0])
    ids = [device.id or _hashed_id(device, facts, spelling) for device in devices]

    for further_facts in _IDENTIFYING_FACTS[1:]:
        facts += further_facts
        for twins in _twins(ids):
            refined = {}
            for index in twins:
                refined[index] = devices[index].id or _hashed_id(devices[index], facts, spelling)
            # If the further facts tell none of the twins apart, the more stable id stays.
            if len(set(refined.values())) > 1:
                for index, id in refined.items():
                    ids[index] = id

    _number_twins(ids, devices)
    return ids


def _number_twins(ids: list[str], devices: Sequence[Facts]) -> None:
    """Make ``ids`` distinct, by adding a number to the id of each twin but the first."""
    platform_ranks = _platform_ranks(ids, devices)

    def precedence(index: int) -> tuple[bool, int]:
        # A device whose id was given goes first, so that it keeps that id.
        device = devices[index]
        return not device.id, platform_ranks[platform_of(device)]

    taken = set(ids)
    numbers_tried = Counter[str]()
    for twins in _twins(ids):
        twins.sort(key=precedence)
        for index in twins[1:]:
            base = ids[index]
            while ids[index] in taken:
                numbers_tried[base] += 1
                ids[index] = f"{base}-{numbers_tried[base] + 1}"
            taken.add(ids[index])


def _platform_ranks(ids: Sequence[str], devices: Sequence[Facts]) -> dict[PlatformKey, int]:
    """Rank the platforms by the ids of their devices, and only then by their own index.

    Twins may be on two platforms of one name. If those platforms' other devices differ, each twin
    then gets the same number in whichever order the platforms are listed.
    """
    ids_by_platform: dict[PlatformKey, list[str]] = defaultdict(list)
    for index in sorted(range(len(ids)), key=ids.__getitem__):
        ids_by_platform[platform_of(devices[index])].append(ids[index])

    def sort_key(platform: PlatformKey) -> tuple[list[str], int]:
        _name, platform_index = platform
        return ids_by_platform[platform], platform_index

    ranked = sorted(ids_by_platform, key=sort_key)
    return {platform: rank for rank, platform in enumerate(ranked)}


def _twins(ids: Sequence[str]) -> list[list[int]]:
    """Return the indices of each id that occurs more than once."""
    indices_by_id = defaultdict(list)
    for index, id in enumerate(ids):
        indices_by_id[id].append(index)
    return [indices for indices in indices_by_id.values() if len(indices) > 1]


def _hashed_id(device: Facts, facts: Sequence[str], spelling: _Spelling) -> str:
    """Return an id made of the device's type, and of a hash of its name and these facts.

    A *derived* fact is one that clpolicy has worked out because no driver reported it. Such facts
    are left out, because another release may derive them differently.
    """
    values: list[object] = [spelling(_without_versions(device.name))]
    for fact in facts:
        if fact not in device.derived:
            values.append(getattr(device, fact))

    known_values = [value for value in values if value]
    digest = hashlib.sha256(ascii(known_values).encode()).hexdigest()
    main_type = device.type[0]
    return f"{main_type[:3]}-{digest[:6]}"
