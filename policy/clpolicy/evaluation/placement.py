"""Assign devices to all of a policy's roles together.

`evaluator.py` and `leasing.py` call `place` with each role's *options*: the devices that the role
could take, each under one of its rules, best first. The result is a *placement*.

Most roles simply take their best option. But keys such as ``apart_from`` and ``exclusive`` *link*
roles, so that one role's choice limits another's. This module splits the roles into groups that
cannot affect each other, and hands each group that needs a search to `placer.py`.

The records here say what a placement must respect beside the policy. A *pin* is a selector by which
a user or the program names a role's devices, in place of the role's rules.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..frozen import EMPTY
from ..language.model import Role
from ..language.selection import Selection
from ..machines.machine import ExcludedDevices
from .ranking import Option


class Tuning(NamedTuple):
    """The device and the settings that `Roles.tune` has found for a role, or is trying."""

    id: str
    settings: Mapping[str, Any]
    notes: Sequence[str] = ()  # The measured times, in words, for explanations.


class Changes(NamedTuple):
    """What has happened in a running program that a new placement must respect.

    Each mapping is keyed by the name of a role.
    """

    pins: Mapping[str, Selection] = EMPTY  # The pins that `Roles.switch` has set.
    excluded: ExcludedDevices = EMPTY  # The ids that a role must not use, each with the reason.
    # What the roles have now. A role moves from there only if a constraint forces it to.
    staying: Mapping[str, Sequence[Option]] = EMPTY
    # The role that has just lost its pin. It chooses anew, and may take a device from a later role.
    unpinned: str | None = None
    tuned: Mapping[str, Tuning] = EMPTY

    def tuning(self, role: str, tuning: Tuning | None) -> Changes:
        """Return a copy with the role's tuning replaced, or removed if ``tuning`` is None."""
        tuned = dict(self.tuned)
        tuned.pop(role, None)
        if tuning:
            tuned[role] = tuning
        return self._replace(tuned=tuned)

    def excluding(self, more: ExcludedDevices) -> Changes:
        """Return a copy with more devices that roles must not use.

        A device that is excluded already keeps its first reason.

        >>> changes = Changes(excluded={"compute": {"gpu-1": "failed"}})
        >>> changes.excluding({"compute": {"gpu-1": "leased", "gpu-2": "leased"}}).excluded
        {'compute': {'gpu-1': 'failed', 'gpu-2': 'leased'}}
        """
        excluded = dict(self.excluded)
        for role, reasons in more.items():
            if reasons:
                excluded[role] = {**reasons, **self.excluded.get(role, {})}
        return self._replace(excluded=excluded)


NO_CHANGES = Changes()


class Demands(NamedTuple):
    """All that `place` must respect beside the roles and their options."""

    pinned: frozenset[str] = frozenset()  # These roles must be placed, even if they are optional.
    local_rank: int = 0  # This process's number on its host, for `spread: true`.
    changes: Changes = NO_CHANGES
    # How many other processes use each device, by id, for `spread: least-used`.
    users: Mapping[str, float] = EMPTY


class Placement(NamedTuple):
    """The result of `place`."""

    # Each role's options, best first. The list is empty for a role that got no device.
    chosen: dict[str, list[Option]]
    warnings: list[str]


def place(
    roles: Sequence[Role], options: Mapping[str, Sequence[Option]], demands: Demands
) -> Placement:
    """Give each role its best options that leave room for the required roles.

    If the required roles do not all fit, the earlier roles are placed and the others get no device.
    Raises PolicyError if the roles constrain each other in too many ways to search.
    """
    placement = Placement(chosen={}, warnings=[])
    first = _roles_that_choose_first(roles)
    for group in _linked_groups(roles, options):
        role = group[0]
        if len(group) == 1 and role.has_one_device and not role.spread:
            present = demands.changes.staying.get(role.name, ())
            placement.chosen[role.name] = _place_alone(options[role.name], present)
        else:
            from .placer import Placer  # Most policies need no search, and skip this import.

            Placer(group, options, demands, placement).run(first)
    return placement


def _roles_that_choose_first(roles: Sequence[Role]) -> set[str]:
    """Return the required roles, and the optional roles that those keep apart from.

    Other optional roles choose last. But keeping apart from a role must not cost that role its
    device, as it would if the required role chose first and took that device.
    """
    first = {role.name for role in roles if not role.optional}

    # Follow the references from the required roles. A role refers only to roles above it, so one
    # pass from the bottom finds them all.
    reached = set(first)
    for role in reversed(roles):
        if role.name not in reached:
            continue
        avoided = {other.name for other in role.apart_from}
        for rule in role.rules:
            avoided.update(other.name for other in rule.apart_from)
        first |= avoided
        reached |= avoided
        if role.same_device_as:
            reached.add(role.same_device_as.name)
    return first


def _place_alone(options: Sequence[Option], present: Sequence[Option]) -> list[Option]:
    """Place a role that is linked to no other: on its present device, or else on its best."""
    present_ids = {option.device.id for option in present}
    for option in options:
        if option.device.id in present_ids:
            return [option]
    return list(options[:1])


def _linked_groups(
    roles: Sequence[Role], options: Mapping[str, Sequence[Option]]
) -> Iterable[list[Role]]:
    """Split the roles into groups that cannot affect each other. Each keeps the policy's order."""
    # An exclusive role affects only the roles that could take the same hardware.
    contested: set[str] = set()
    for role in roles:
        if role.exclusive:
            contested.update(option.device.hardware for option in options[role.name])

    # Join each role to the roles that it names, to its context and to its contested hardware. The
    # last two are keyed by tuples, so that they cannot be mistaken for the name of a role.
    sets = _DisjointSets()
    for role in roles:
        links: set[object] = set()
        if role.context:
            links.add(("context", role.context))
        if role.same_device_as:
            links.add(role.same_device_as.name)
        for option in options[role.name]:
            links.update(option.apart_from)
            if option.device.hardware in contested:
                links.add(("hardware", option.device.hardware))
        for link in links:
            sets.join(link, role.name)

    groups = defaultdict(list)
    for role in roles:
        groups[sets.root_of(role.name)].append(role)
    return groups.values()


class _DisjointSets:
    """A union-find structure. A key that has not been joined to another is a set of its own."""

    def __init__(self) -> None:
        self._parents: dict[object, object] = {}

    def join(self, first: object, second: object) -> None:
        """Merge the sets of the two keys."""
        self._parents[self.root_of(first)] = self.root_of(second)

    def root_of(self, key: object) -> object:
        """Return the key that stands for the whole set of ``key``."""
        parents = self._parents
        while parents.setdefault(key, key) != key:
            # Point the key at its grandparent, so that long chains get shorter as they are walked.
            grandparent = parents[parents[key]]
            parents[key] = grandparent
            key = grandparent
        return key
