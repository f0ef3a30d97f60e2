"""Decide whether to show a role's ``help`` to a user for whom the role has no device.

A *role* is a use that a program has for devices. A policy's author writes ``help`` to say what the
role needs, as in "Fractal needs double precision". That text would mislead if a suitable device is
there, but is broken, forbidden, or reserved by another job. It would also mislead if the user has
mistyped a *selector*, which is a text such as ``gpu:1`` that names devices. So `evaluator.py` asks
here whether the role is *asking too much*: whether its own conditions are why it has no device.

To find that out, the roles are *placed*, or given devices, again on an ideal machine. It has the
same devices, but all of them work, none is forbidden, and no other job uses them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..facts.table import Facts
from ..language.model import Role
from ..language.selection import Selection
from .leasing import as_if_idle
from .placement import Demands, place
from .ranking import DevicesToRank, rank


class UserLimits(NamedTuple):
    """The selectors by which the user or the calling program has narrowed the roles' choice."""

    visible: Sequence[Selection]  # No role sees a device outside any of these.
    pins: Mapping[str, Selection]  # By role: the selector that takes the place of its rules.
    required: Mapping[str, Selection]  # By role: what `require=` adds.

    def devices_left(self, role: str, devices: Sequence[Facts]) -> Sequence[Facts]:
        """Return the devices that all selectors leave to this role."""
        for selection in (*self.visible, self.pins.get(role), self.required.get(role)):
            if selection:
                devices = selection.among(devices)
        return devices


def roles_asking_too_much(
    unplaced: Sequence[str],
    roles: Mapping[str, Role],
    to_rank: DevicesToRank,
    limits: UserLimits,
    local_rank: int,
) -> tuple[str, ...]:
    """Return those of the ``unplaced`` roles that have no device because of their own conditions.

    That is so if none of the devices that the user has left to the role meets its conditions. It is
    also so if the role could not be placed even with every device at its disposal, as when its
    ``count`` is too high. It is not so if the user has left the role no device at all, or if the
    role's ``same_device_as`` names a *leader* that has no device itself.

    ``roles`` are all roles as the policy has them, without what ``require=`` adds. ``local_rank``
    is this process's number among those of its launch on this host.
    """
    idle_devices = [as_if_idle(device) for device in to_rank.devices]
    ideal = _with_nothing_barred(to_rank, idle_devices)
    options = {name: rank(role, ideal, pin=None).options for name, role in roles.items()}
    # A role that counts as pinned is placed even if it is optional, so each gets its best chance.
    demands = Demands(pinned=frozenset(unplaced), local_rank=local_rank)
    at_best = place(list(roles.values()), options, demands).chosen

    names = []
    for name in unplaced:
        role = roles[name]
        left = limits.devices_left(name, idle_devices)
        if not left:
            continue

        ranking = rank(role, _with_nothing_barred(to_rank, left), limits.pins.get(name))
        lacks_its_leader = role.same_device_as and not at_best[role.same_device_as.name]
        cannot_be_placed = not at_best[name] and not lacks_its_leader
        if not ranking.options or cannot_be_placed:
            names.append(name)
    return tuple(names)


def _with_nothing_barred(to_rank: DevicesToRank, devices: Sequence[Facts]) -> DevicesToRank:
    """Return an input for `rank` in which only a role's own conditions rule a device out."""
    barred: dict[str, list[str]] = {device.id: [] for device in devices}
    return to_rank._replace(devices=devices, barred=barred)
