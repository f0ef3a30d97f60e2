"""Placing all roles, in groups that cannot affect each other, and what a placement must respect."""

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
    """The device and the settings that `tune` has found for a role, or is trying."""

    id: str
    settings: Mapping[str, Any]
    notes: Sequence[str] = ()  # the times, for explanations


class Changes(NamedTuple):
    """What a placement must respect beside the policy, the machine and the variables."""

    pins: Mapping[str, Selection] = EMPTY  # from `switch`
    excluded: ExcludedDevices = EMPTY
    staying: Mapping[str, Sequence[Option]] = EMPTY  # these move only if a constraint forces it
    unpinned: str | None = None  # this role has lost its pin, and chooses before lesser ones stay
    tuned: Mapping[str, Tuning] = EMPTY

    def tuning(self, role: str, tuning: Tuning | None) -> Changes:
        """Replace a role's tuning, or with None take it back."""
        others = {name: other for name, other in self.tuned.items() if name != role}
        return self._replace(tuned=others | ({role: tuning} if tuning else {}))

    def excluding(self, more: ExcludedDevices) -> Changes:
        """Add devices that roles must not use. A device that is excluded keeps its first reason."""
        merged = {role: {**ids, **self.excluded.get(role, {})} for role, ids in more.items() if ids}
        return self._replace(excluded={**self.excluded, **merged})


NO_CHANGES = Changes()


class Demands(NamedTuple):
    """What a placement must respect beside the policy."""

    pinned: frozenset[str] = frozenset()  # these must be placed, even if optional
    local_rank: int = 0
    changes: Changes = NO_CHANGES
    users: Mapping[str, float] = EMPTY  # by id, for `spread: least-used`


class Placement(NamedTuple):
    """The options that each role takes."""

    chosen: dict[str, list[Option]]
    warnings: list[str]


def place(
    roles: Sequence[Role], options: Mapping[str, Sequence[Option]], demands: Demands
) -> Placement:
    """Place the roles. Where not all required ones fit, those that do are placed, in order."""
    placement, first = Placement({}, []), _choosing_first(roles)
    for group in _linked_groups(roles, options):
        role = group[0]
        if len(group) == 1 and role.has_one_device and not role.spread:
            before = demands.changes.staying.get(role.name, ())
            placement.chosen[role.name] = _alone(options[role.name], before)
        else:
            from .placer import Placer  # most policies need no search

            Placer(group, options, demands, placement).run(first)
    return placement


def _choosing_first(roles: Sequence[Role]) -> set[str]:
    """Return the required roles, and the optional ones that those keep apart from.

    Keeping apart from a role must not cost that role its device.
    """
    first = {role.name for role in roles if not role.optional}
    reached = set(first)
    for role in reversed(roles):  # a role refers only to those above it
        if role.name in reached:
            shunned = {other.name for other in role.apart_from}
            shunned.update(other.name for rule in role.rules for other in rule.apart_from)
            first |= shunned
            reached |= shunned
            if role.same_device_as:
                reached.add(role.same_device_as.name)
    return first


def _alone(options: Sequence[Option], before: Sequence[Option]) -> list[Option]:
    """A role that is linked to no other stays on its device if it can, and else takes its best."""
    same = [option for option in options for old in before if option.device.id == old.device.id]
    return list((same or options)[:1])


def _linked_groups(
    roles: Sequence[Role], options: Mapping[str, Sequence[Option]]
) -> Iterable[list[Role]]:
    """Split the roles into groups that cannot affect each other."""
    parents: dict[object, object] = {}

    def root(key: object) -> object:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents.setdefault(parent, parent)
        return key

    contested = {o.device.hardware for r in roles if r.exclusive for o in options[r.name]}
    for role in roles:
        links: set[object] = {("context", role.context)} if role.context else set()
        links.update([role.same_device_as.name] if role.same_device_as else [])
        for option in options[role.name]:
            links.update(option.apart_from)
            if option.device.hardware in contested:
                links.add(("hardware", option.device.hardware))
        for link in links:
            parents[root(link)] = root(role.name)
    groups = defaultdict(list)
    for role in roles:
        groups[root(role.name)].append(role)
    return groups.values()
