"""Encode roles that constrain each other as a constraint satisfaction problem in bit sets.

`placer.py` builds one `Space` for each group of such roles, and `search.py` searches it. These
terms are used in all three modules:

* An *option* is a device that a role could take, under one of the role's rules.
* A *card* is one piece of hardware, even if several drivers show it as several devices. The
  cards, among which the CPU counts here, are numbered from 0. Roles are numbered too.
* A *move* is one role taking one option.
* A *state* holds, for each role, the options that are still *open* after the moves so far, and the
  role's *need*: the number of devices that it has yet to take.
* Two roles are *linked* if a move of one can close options of the other. ``apart_from``,
  ``same_device_as``, ``exclusive`` and ``context`` link roles.

A role's open options are the bits of one integer, which is read as a table with a column for each
card. The options in one *row* agree in all else that a constraint can ask about: their platform,
the roles that they keep apart from, and their values of the facts in the role's ``same``. An
option's bit is ``row * card_count + card``. For example, take two GPUs on one platform, and a CPU
on another::

                  card 2 (CPU)   card 1   card 0
    row 0 (GPUs)       0           1        1
    row 1 (CPU)        1           0        0        open = 0b100_011

So every constraint is a mask, and a move closes all options that conflict with it in a few
operations on integers. This is known as forward checking. It also makes symmetry easy to see: two
cards are interchangeable if their columns are equal for every role.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import comb
from typing import NamedTuple

from ..errors import PolicyError
from ..facts.table import PlatformKey, platform_of
from ..language.model import Role
from .ranking import Option

# Links are stored pair by pair, so a few lines of policy could otherwise fill the memory.
MOST_LINKS = 1_000_000


class Move(NamedTuple):
    """One role taking one option."""

    role: int  # The role's number, which is its index in `Space.roles`.
    bit: int  # A mask with only this option's bit set.
    card: int  # The number of the option's card.
    option: Option


class SearchState(NamedTuple):
    """What is left to decide after some moves. Both lists are indexed by a role's number."""

    open: list[int]  # The bits of the options that conflict with no move so far.
    needs: list[int]  # How many more devices the role must take.

    def allows(self, move: Move) -> bool:
        """Return True if the move's option is still open."""
        return bool(self.open[move.role] & move.bit)


class Space:
    """The options of some roles as bits, and the constraints between the roles as masks.

    ``options`` holds each role's options by the role's name, best first. Raises PolicyError if more
    than `MOST_LINKS` pairs of roles are linked.
    """

    def __init__(self, roles: Sequence[Role], options: Mapping[str, Sequence[Option]]) -> None:
        _refuse_too_many_links(roles)
        self.roles = roles
        card_numbers = _number_the_cards(roles, options)
        self.card_count = len(card_numbers)

        # Each of these lists is indexed by a role's number.
        self.moves: list[list[Move]] = []  # The role's moves, best first.
        # The mask of card 0 in every row. Shifted left by a card's number, it masks that card.
        self.first_column: list[int] = []
        # The masks of the role's options on each platform, of those that keep apart from each
        # other role, and of those with each combination of values for the facts in `same`.
        self._on_platform: list[dict[PlatformKey, int]] = []
        self._apart_from: list[dict[str, int]] = []
        self._agreeing: list[dict[object, int]] = []
        for number, role in enumerate(roles):
            self._add_role(number, options[role.name], card_numbers)

        # At the start every option is open. No role needs a device until the placer says so.
        all_open = []
        for moves in self.moves:
            all_open.append(sum(move.bit for move in moves))
        self.start = SearchState(all_open, needs=[0] * len(roles))
        self.linked = self._find_links()

    def after(self, state: SearchState, move: Move) -> SearchState:
        """Return the state that follows a move, with all options closed that conflict with it."""
        role = self.roles[move.role]
        platform = platform_of(move.option.device)
        open = state.open.copy()
        needs = state.needs.copy()

        needs[move.role] -= 1
        open[move.role] &= self._agreeing[move.role][_values_of_same(role, move.option)]

        # The role itself is among those affected. It cannot take one card twice, and with a
        # `context` all of its devices must be on one platform.
        for number in (move.role, *self.linked[move.role]):
            other = self.roles[number]
            on_this_card = self.first_column[number] << move.card

            is_exclusive = other is role or role.exclusive or other.exclusive
            if is_exclusive or other.name in move.option.apart_from:
                open[number] &= ~on_this_card
            else:
                # The other role may still share the card under a rule that does not forbid it.
                open[number] &= ~(on_this_card & self._apart_from[number].get(role.name, 0))

            if _must_share_a_device(role, other):
                open[number] &= on_this_card & self._on_platform[number].get(platform, 0)
            elif role.context and role.context == other.context:
                open[number] &= self._on_platform[number].get(platform, 0)
        return SearchState(open, needs)

    def cards_of(self, options: int) -> int:
        """Fold the rows of a set of options into one, which has a bit for each of their cards."""
        one_row = (1 << self.card_count) - 1
        cards = 0
        while options:
            cards |= options & one_row
            options >>= self.card_count
        return cards

    def are_always_apart(self, first: int, second: int) -> bool:
        """Return True if these two roles cannot share a card, whichever options they take."""
        first_role = self.roles[first]
        second_role = self.roles[second]
        if first_role.exclusive or second_role.exclusive:
            return True

        # An `apart_from` on only some of a role's rules leaves the role a way to share.
        options = self.start.open
        if self._apart_from[first].get(second_role.name) == options[first]:
            return True
        if self._apart_from[second].get(first_role.name) == options[second]:
            return True
        return not self.cards_of(options[first]) & self.cards_of(options[second])

    def _add_role(
        self, role: int, options: Sequence[Option], card_numbers: Mapping[str, int]
    ) -> None:
        """Give each of the role's options a bit, and append the role's moves and masks."""
        row_numbers: dict[object, int] = {}
        moves_by_bit: dict[int, Move] = {}
        on_platform = defaultdict[PlatformKey, int](int)
        apart_from = defaultdict[str, int](int)
        agreeing = defaultdict[object, int](int)

        for option in options:
            platform = platform_of(option.device)
            values = _values_of_same(self.roles[role], option)
            row = row_numbers.setdefault((platform, option.apart_from, values), len(row_numbers))
            card = card_numbers[option.device.hardware]
            bit = 1 << (row * self.card_count + card)

            # No constraint tells two options with one bit apart, so only the better one is kept.
            moves_by_bit.setdefault(bit, Move(role, bit, card, option))
            on_platform[platform] |= bit
            agreeing[values] |= bit
            for other in option.apart_from:
                apart_from[other] |= bit

        self.moves.append(list(moves_by_bit.values()))
        self.first_column.append(sum(1 << (row * self.card_count) for row in row_numbers.values()))
        self._on_platform.append(on_platform)
        self._apart_from.append(apart_from)
        self._agreeing.append(agreeing)

    def _find_links(self) -> list[set[int]]:
        """Return for each role the numbers of the roles that are linked to it, either way round."""
        role_numbers = {role.name: number for number, role in enumerate(self.roles)}
        linked = [set[int]() for _ in self.roles]
        for number, role in enumerate(self.roles):
            names = list(self._apart_from[number])
            if role.same_device_as:
                names.append(role.same_device_as.name)
            others = {role_numbers[name] for name in names if name in role_numbers}

            if role.exclusive or role.context:
                for other, other_role in enumerate(self.roles):
                    if role.exclusive or other_role.context == role.context:
                        others.add(other)

            for other in others - {number}:
                linked[number].add(other)
                linked[other].add(number)
        return linked


def _number_the_cards(
    roles: Sequence[Role], options: Mapping[str, Sequence[Option]]
) -> dict[str, int]:
    """Return the number of each card that some role could take, by its ``hardware``."""
    cards = set()
    for role in roles:
        for option in options[role.name]:
            cards.add(option.device.hardware)
    return {card: number for number, card in enumerate(sorted(cards))}


def _values_of_same(role: Role, option: Option) -> tuple[object, ...]:
    """Return the device's values of the facts in which all of the role's devices must agree."""
    return tuple(getattr(option.device, fact) for fact in role.same)


def _must_share_a_device(first: Role, second: Role) -> bool:
    """Return True if either role names the other in ``same_device_as``."""
    if first.same_device_as and first.same_device_as.name == second.name:
        return True
    return bool(second.same_device_as and second.same_device_as.name == first.name)


def _refuse_too_many_links(roles: Sequence[Role]) -> None:
    """Count the links of ``context`` and ``exclusive``, which grow with the square of the roles."""
    roles_by_context = Counter(role.context for role in roles if role.context)
    links = sum(comb(count, 2) for count in roles_by_context.values())

    # An exclusive role is linked to every other role.
    exclusive = sum(role.exclusive for role in roles)
    links += exclusive * (len(roles) - exclusive) + comb(exclusive, 2)

    if links > MOST_LINKS:
        raise PolicyError(
            f"`context` and `exclusive` link {links:,} pairs of roles, which is more than the "
            f"limit of {MOST_LINKS:,}"
        )
