"""`hardware`: which devices are views of one physical thing through several drivers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ..facts.table import Facts, PlatformKey, platform_of
from .chips import amd_chip, real_units
from .names import plain_name

_HOST = "host"
_NOISE = r"^mesa |^zink .*?\(|^d3d12 \(|\b(nvidia|amd|intel)\b|\(.*|\)| compute engine| series"


class _View(NamedTuple):
    device: Facts
    platform: PlatformKey
    pci: str | None
    uuid: str | None  # only a trustworthy one
    units: int | None
    chips: tuple[Hashable, ...]  # views of one chip share at least one of these


def hardware_of(devices: Sequence[Facts]) -> list[str]:
    """The hardware of each device, which must have its id. What a device already has is kept."""
    views = list(map(_view, devices, trusted_uuids(devices)))
    views.sort(key=lambda view: (not view.pci, not view.uuid, view.device.id))
    groups = [[view] for view in views]
    groups = _merge(groups, lambda view: filter(None, [view.device.hardware]), _side_by_side)
    groups = _merge(groups, lambda view: filter(None, [view.pci]), _differ)
    groups = _merge(groups, lambda view: filter(None, [view.uuid]), _differ)
    groups = _merge(groups, lambda view: view.chips, _differ_as_chips)

    names: dict[str, str] = {}
    taken = Counter[str]()
    for group in sorted(groups, key=lambda group: not any(v.device.hardware for v in group)):
        name = base = _name(group)
        while name in taken:
            taken[base] += 1
            name = f"{base}-{taken[base]}"
        taken[name] = 1
        names.update((view.device.id, name) for view in group)
    return [names[device.id] for device in devices]


def is_on_the_host(device: Facts) -> bool:
    """Whether it computes on the host's CPU, as emulators do too."""
    return "cpu" in device.type or bool(device.emulated)


def trusted_uuids(devices: Sequence[Facts]) -> list[str | None]:
    """A UUID of one repeated digit is a placeholder; one that two devices share names a model."""
    counts = Counter((platform_of(device), device.uuid) for device in devices)
    return [
        d.uuid
        if counts[platform_of(d), d.uuid] == 1 and len(set(d.uuid or "") - {"-"}) > 1
        else None
        for d in devices
    ]


def _view(device: Facts, uuid: str | None) -> _View:
    if is_on_the_host(device):  # one CPU has other names, units and clocks under each runtime
        return _View(device, platform_of(device), None, None, None, (_HOST,))
    chips: list[Hashable] = [
        " ".join(re.sub(_NOISE, "", plain_name(name)).split()) or name
        for name in filter(None, (device.name, device.board))
    ]
    if device.vendor == "amd" and (chip := amd_chip(device, guess=False)):
        chips.append(chip)
    if device.integrated:  # a computer has one, whatever its drivers call it
        chips.append(("integrated", device.vendor))
    return _View(device, platform_of(device), device.pci, uuid, real_units(device), tuple(chips))


def _merge(
    groups: list[list[_View]],
    keys_of: Callable[[_View], Iterable[Hashable]],
    differ: Callable[[_View, _View], bool],
) -> list[list[_View]]:
    """Join groups that share a key and are not told apart, the most alike first."""
    by_key: dict[Hashable, dict[PlatformKey, list[int]]] = defaultdict(lambda: defaultdict(list))
    pairs = set[tuple[int, int]]()
    for index, group in enumerate(groups):
        for view in group:
            for key in keys_of(view):
                for platform, others in by_key[key].items():
                    if platform != view.platform:
                        pairs.update((other, index) for other in others if other != index)
                by_key[key][view.platform].append(index)

    homes = list(groups)
    indices = {id(group): [index] for index, group in enumerate(groups)}
    for first, second in sorted(pairs, key=lambda p: (_distance(*(groups[i][0] for i in p)), p)):
        kept, joining = homes[first], homes[second]
        if not any(differ(a, b) for a in kept for b in joining):
            kept += joining
            for index in indices.pop(id(joining)):
                homes[index] = kept
                indices[id(kept)].append(index)
    return [group for group in groups if id(group) in indices]


def _distance(a: _View, b: _View) -> int:
    facts = ("name", "clock_mhz", "global_memory")
    return sum(getattr(a.device, fact) != getattr(b.device, fact) for fact in facts)


def _both_and_unequal(a: object, b: object) -> bool:
    return bool(a and b and a != b)


def _side_by_side(a: _View, b: _View) -> bool:
    return a.platform == b.platform


def _differ(a: _View, b: _View) -> bool:
    return (
        _side_by_side(a, b)
        or _both_and_unequal(a.device.hardware, b.device.hardware)
        or _both_and_unequal(a.pci, b.pci)
        or (_HOST not in a.chips and _both_and_unequal(a.device.vendor, b.device.vendor))
        # Two drivers may disagree on a card's UUID, but one driver does not.
        or (a.device.platform == b.device.platform and _both_and_unequal(a.uuid, b.uuid))
    )


def _differ_as_chips(a: _View, b: _View) -> bool:
    integrated = {a.device.integrated, b.device.integrated}
    if _differ(a, b) or integrated == {True, False}:
        return True
    if integrated == {True}:  # there is only one, however its drivers count its units
        return False
    return _both_and_unequal(a.units, b.units) or _both_and_unequal(a.uuid, b.uuid)


def _name(group: list[_View]) -> str:
    given = [view.device.hardware for view in group]
    places = [_HOST if _HOST in view.chips else view.pci and f"pci-{view.pci}" for view in group]
    return next(filter(None, given + places), None) or min(view.device.id for view in group)
