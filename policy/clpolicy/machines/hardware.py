"""Work out ``hardware``: which devices are one card under several drivers.

A *card* is one piece of hardware, and a *view* is a card as one driver shows it. OpenCL lists each
view as a device of its own, and does not say which belong together. clpolicy has to know, or two
roles that must stay apart could land on the same card. ``deriving`` calls `hardware_of`, which
gives all views of a card the same name, such as ``pci-0000:03:00.0`` or ``host``.

Each view starts in a group of its own. Groups are then joined in four rounds, with the strongest
evidence first:

1. the same ``hardware``, where a file that describes the machine gives it;
2. the same PCI address;
3. the same UUID;
4. the same chip, with the same number of compute units.

Two groups stay apart if something shows that they differ. Above all, a platform lists a card only
once, so two devices of one platform are never joined.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ..facts.table import Facts, PlatformKey, platform_of
from .chips import amd_chip, real_units
from .names import plain_name

_HOST = "host"  # the name of the host's CPU
# Drivers add these words to a product's name. They are removed so that names can be compared.
_NOISE = r"^mesa |^zink .*?\(|^d3d12 \(|\b(nvidia|amd|intel)\b|\(.*|\)| compute engine| series"


class _View(NamedTuple):
    """A device, with the evidence of which card it is. None is for what is unknown."""

    device: Facts
    platform: PlatformKey
    pci: str | None
    uuid: str | None  # only one that can be trusted; see `trusted_uuids`
    units: int | None  # as a data sheet counts them, so that drivers can be compared
    chips: tuple[Hashable, ...]  # names for its chip; two views of a chip share at least one


_Group = list[_View]


def hardware_of(devices: Sequence[Facts]) -> list[str]:
    """Return the ``hardware`` of each device of one machine. A value that is given is kept.

    The devices must have their ids already.

    >>> amd = Facts(id="a", name="gfx1030", platform="AMD", vendor="amd", pci="0000:03:00.0")
    >>> mesa = Facts(id="b", name="AMD SIENNA_CICHLID", platform="Clover", vendor="amd")
    >>> hardware_of([amd, mesa, Facts(id="c", name="Xeon", type=("cpu",))])
    ['pci-0000:03:00.0', 'pci-0000:03:00.0', 'host']
    """
    views = list(map(_view, devices, trusted_uuids(devices)))
    # Sort, so that the result does not depend on the order in which drivers list their devices.
    views.sort(key=lambda view: (not view.pci, not view.uuid, view.device.id))

    groups = [[view] for view in views]
    groups = _join(groups, lambda view: _if_known(view.device.hardware), _on_one_platform)
    groups = _join(groups, lambda view: _if_known(view.pci), _differ)
    groups = _join(groups, lambda view: _if_known(view.uuid), _differ)
    groups = _join(groups, lambda view: view.chips, _differ_as_chips)

    names_by_id = _name_groups(groups)
    return [names_by_id[device.id] for device in devices]


def is_on_the_host(device: Facts) -> bool:
    """Return True if the device computes on the host's CPU, as emulators do too."""
    return "cpu" in device.type or bool(device.emulated)


def trusted_uuids(devices: Sequence[Facts]) -> list[str | None]:
    """Return each device's UUID, or None where it has none that identifies a card.

    A UUID of one repeated digit is a placeholder. A UUID that two devices of one platform share
    names their model.
    """
    counts = Counter((platform_of(device), device.uuid) for device in devices)

    uuids: list[str | None] = []
    for device in devices:
        is_unique = counts[platform_of(device), device.uuid] == 1
        digits = set(device.uuid or "") - {"-"}
        if is_unique and len(digits) > 1:
            uuids.append(device.uuid)
        else:
            uuids.append(None)
    return uuids


def _view(device: Facts, uuid: str | None) -> _View:
    platform = platform_of(device)
    if is_on_the_host(device):
        # One CPU has other names, units and clocks under each driver, so none of them is evidence.
        return _View(device, platform, pci=None, uuid=None, units=None, chips=(_HOST,))

    chips: list[Hashable] = []
    for name in (device.name, device.board):
        if name:
            words = re.sub(_NOISE, "", plain_name(name)).split()
            chips.append(" ".join(words) or name)

    if device.vendor == "amd":
        chip = amd_chip(device, guess=False)
        if chip:
            chips.append(chip)

    # A computer has only one integrated GPU, whatever its drivers call it.
    if device.integrated:
        chips.append(("integrated", device.vendor))
    return _View(device, platform, device.pci, uuid, real_units(device), tuple(chips))


def _if_known(key: str | None) -> list[str]:
    return [key] if key else []


def _join(
    groups: list[_Group],
    keys_of: Callable[[_View], Iterable[Hashable]],
    differ: Callable[[_View, _View], bool],
) -> list[_Group]:
    """Join the groups that share a key, unless a view of one differs from a view of the other.

    A group may fit several others, so the pairs that are most alike are joined first. The lists in
    ``groups`` are extended in place. Returns the groups that remain.
    """

    def likeliest_first(pair: tuple[int, int]) -> tuple[int, tuple[int, int]]:
        first, second = pair
        return _distance(groups[first][0], groups[second][0]), pair

    pairs = sorted(_pairs_with_a_shared_key(groups, keys_of), key=likeliest_first)

    # The pairs hold indices of the original groups. `home` gives the index of the group that each
    # is a part of by now, and `members` is the reverse, for the groups that remain.
    home = list(range(len(groups)))
    members = {index: [index] for index in home}
    for first, second in pairs:
        kept = home[first]
        joining = home[second]
        # This also passes over a pair that is in one group already: `differ` holds for two views
        # on one platform, and so for a view and itself.
        if any(differ(one, other) for one in groups[kept] for other in groups[joining]):
            continue

        groups[kept] += groups[joining]
        for index in members.pop(joining):
            home[index] = kept
            members[kept].append(index)
    return [groups[index] for index in members]


def _pairs_with_a_shared_key(
    groups: Sequence[_Group], keys_of: Callable[[_View], Iterable[Hashable]]
) -> set[tuple[int, int]]:
    """Return the indices of each two groups that have the same key on different platforms."""
    pairs = set()
    # For each key, the groups in which it was seen so far, by platform.
    seen: dict[Hashable, dict[PlatformKey, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, group in enumerate(groups):
        for view in group:
            for key in keys_of(view):
                for platform, others in seen[key].items():
                    if platform != view.platform:
                        pairs.update([(other, index) for other in others if other != index])
                seen[key][view.platform].append(index)
    return pairs


def _distance(one: _View, other: _View) -> int:
    """Count the differences that hint at two cards, but prove nothing."""
    facts = ("name", "clock_mhz", "global_memory")
    return sum(getattr(one.device, fact) != getattr(other.device, fact) for fact in facts)


def _known_and_unequal(one: object, other: object) -> bool:
    return bool(one and other and one != other)


def _on_one_platform(one: _View, other: _View) -> bool:
    return one.platform == other.platform


def _differ(one: _View, other: _View) -> bool:
    """Return True if two views cannot be of one card, even if they share an address or a UUID."""
    if _on_one_platform(one, other):
        return True
    if _known_and_unequal(one.device.hardware, other.device.hardware):
        return True
    if _known_and_unequal(one.pci, other.pci):
        return True

    # An emulator has a vendor of its own, and still runs on the host's CPU.
    if _HOST not in one.chips and _known_and_unequal(one.device.vendor, other.device.vendor):
        return True

    # Two drivers may disagree on a card's UUID, but a driver that is installed twice does not.
    is_one_driver = one.device.platform == other.device.platform
    return is_one_driver and _known_and_unequal(one.uuid, other.uuid)


def _differ_as_chips(one: _View, other: _View) -> bool:
    """Return True if two views of the same kind of chip seem to be two cards.

    A shared chip is weaker evidence than a shared address, so this heeds more differences than
    `_differ` does.
    """
    integrated = {one.device.integrated, other.device.integrated}
    if _differ(one, other) or integrated == {True, False}:
        return True
    if integrated == {True}:
        # There is only one integrated GPU, however its drivers count its units.
        return False
    return _known_and_unequal(one.units, other.units) or _known_and_unequal(one.uuid, other.uuid)


def _name_groups(groups: Sequence[_Group]) -> dict[str, str]:
    """Give each group a distinct name. Return the name for each view, by the view's id."""
    names_by_id = {}
    last_numbers: dict[str, int] = {}  # for each name that is taken, the last number added to it

    # Groups whose name is given go first, so that no other group takes that name.
    for group in sorted(groups, key=lambda group: not _given_name(group)):
        base = _given_name(group) or _derived_name(group)
        name = base
        while name in last_numbers:
            last_numbers[base] += 1
            name = f"{base}-{last_numbers[base]}"
        last_numbers[name] = 1

        for view in group:
            names_by_id[view.device.id] = name
    return names_by_id


def _given_name(group: _Group) -> str | None:
    for view in group:
        if view.device.hardware:
            return view.device.hardware
    return None


def _derived_name(group: _Group) -> str:
    """Name a card by its place in the computer, or else by the least of its views' ids."""
    for view in group:
        if _HOST in view.chips:
            return _HOST
        if view.pci:
            return f"pci-{view.pci}"
    return min(view.device.id for view in group)
