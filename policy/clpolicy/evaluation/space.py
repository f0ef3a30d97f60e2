"""Roles that constrain each other, as a problem in bits.

A role's remaining options are the bits of an integer. Each option is a piece of hardware in a
*layer*, one layer for each combination of a platform, a set of roles to keep apart from, and the
values of the role's `same`. Its bit is `layer * hardware count + hardware`. So a constraint is a
mask, and two pieces of hardware with the same bits in every role are interchangeable.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import PolicyError
from ..facts.table import PlatformKey, platform_of
from ..language.model import Role
from .ranking import Option

MOST_LINKS = 1_000_000


class Move(NamedTuple):
    """One role taking one option."""

    role: int
    bit: int
    hardware: int
    option: Option


class SearchState(NamedTuple):
    """For each role: the options that what is placed leaves it, and the devices it still needs."""

    open: list[int]
    needs: list[int]

    def allows(self, move: Move) -> bool:
        return bool(self.open[move.role] & move.bit)


class Space:
    """The options of some roles, as bits, and the constraints between them, as masks."""

    def __init__(self, roles: Sequence[Role], options: Mapping[str, Sequence[Option]]) -> None:
        _refuse_too_many_links(roles)
        self.roles = roles
        names = sorted({option.device.hardware for role in roles for option in options[role.name]})
        numbers = {name: number for number, name in enumerate(names)}
        self.width = len(names)
        self.moves: list[list[Move]] = []
        self.columns: list[int] = []  # each layer's lowest bit; shifted, it masks one hardware
        self._on_platform: list[dict[PlatformKey, int]] = []
        self._apart: list[dict[str, int]] = []
        self._agreeing: list[dict[object, int]] = []
        for index, role in enumerate(roles):
            self._add(index, options[role.name], numbers)
        self.start = SearchState(
            [sum(m.bit for m in moves) for moves in self.moves], [0] * len(roles)
        )
        self.linked = self._links()

    def _add(self, role: int, options: Sequence[Option], numbers: Mapping[str, int]) -> None:
        layers: dict[object, int] = {}
        agreeing = defaultdict[object, int](int)
        on_platform, apart = defaultdict[PlatformKey, int](int), defaultdict[str, int](int)
        moves: dict[int, Move] = {}
        for option in options:
            platform, hardware = platform_of(option.device), numbers[option.device.hardware]
            values = _values_of_same(self.roles[role], option)
            layer = layers.setdefault((platform, option.apart_from, values), len(layers))
            bit = 1 << (layer * self.width + hardware)
            moves.setdefault(bit, Move(role, bit, hardware, option))
            on_platform[platform] |= bit
            agreeing[values] |= bit
            for other in option.apart_from:
                apart[other] |= bit
        self.moves.append(list(moves.values()))
        self.columns.append(sum(1 << (layer * self.width) for layer in layers.values()))
        self._on_platform.append(on_platform)
        self._apart.append(apart)
        self._agreeing.append(agreeing)

    def _links(self) -> list[set[int]]:
        indices = {role.name: index for index, role in enumerate(self.roles)}
        linked = [set[int]() for _ in self.roles]
        for index, role in enumerate(self.roles):
            names = list(self._apart[index])
            names += [role.same_device_as.name] if role.same_device_as else []
            others = {indices[name] for name in names if name in indices}
            if role.exclusive or role.context:
                others |= {
                    i
                    for i, r in enumerate(self.roles)
                    if role.exclusive or r.context == role.context
                }
            for other in others - {index}:
                linked[index].add(other)
                linked[other].add(index)
        return linked

    def after(self, state: SearchState, move: Move) -> SearchState:
        """The state once a role has taken an option."""
        role, platform = self.roles[move.role], platform_of(move.option.device)
        open, needs = state.open.copy(), state.needs.copy()
        needs[move.role] -= 1
        open[move.role] &= self._agreeing[move.role][_values_of_same(role, move.option)]
        for index in (move.role, *self.linked[move.role]):
            other, there = self.roles[index], self.columns[index] << move.hardware
            is_exclusive = other is role or role.exclusive or other.exclusive
            if is_exclusive or other.name in move.option.apart_from:
                open[index] &= ~there
            else:
                open[index] &= ~(there & self._apart[index].get(role.name, 0))
            if on_same_device(role, other):
                open[index] &= there & self._on_platform[index].get(platform, 0)
            elif role.context and role.context == other.context:
                open[index] &= self._on_platform[index].get(platform, 0)
        return SearchState(open, needs)

    def hardware(self, bits: int) -> int:
        """The hardware of these options, one bit each."""
        folded, layer = 0, (1 << self.width) - 1
        while bits:
            folded, bits = folded | bits & layer, bits >> self.width
        return folded

    def always_apart(self, a: int, b: int) -> bool:
        first, second, open = self.roles[a], self.roles[b], self.start.open
        return (
            first.exclusive
            or second.exclusive
            or self._apart[a].get(second.name) == open[a]
            or self._apart[b].get(first.name) == open[b]
            or not self.hardware(open[a]) & self.hardware(open[b])
        )


def _values_of_same(role: Role, option: Option) -> tuple[object, ...]:
    return tuple(getattr(option.device, fact) for fact in role.same)


def _refuse_too_many_links(roles: Sequence[Role]) -> None:
    sharing = Counter(role.context for role in roles if role.context)
    exclusive = sum(role.exclusive for role in roles)
    links = sum(n * (n - 1) // 2 for n in sharing.values())
    links += exclusive * (len(roles) - exclusive) + exclusive * (exclusive - 1) // 2
    if links > MOST_LINKS:
        raise PolicyError(
            f"`context` and `exclusive` link {links:,} pairs of roles, which is more than the "
            f"limit of {MOST_LINKS:,}"
        )


def on_same_device(a: Role, b: Role) -> bool:
    return any(x.same_device_as and x.same_device_as.name == y.name for x, y in ((a, b), (b, a)))
