"""Decide whether roles that constrain each other can all still get their devices.

`placer.py` asks this before it lets a role take a device. The problem is encoded by `space.py`:

* A *card* is one piece of hardware, and an *option* is a device that a role could take.
* A *move* is one role taking one option.
* A *state* holds each role's options that are still open, and its *need*: the number of devices
  that it has yet to take.
* A role is *pending* while it has a need. Two roles are *linked* if a move of one can close options
  of the other.
* A *completion* of a state is a list of moves that meets every need.
* A *clique* is a group of roles of which no two can share a card.

In general, finding a completion is graph colouring, with roles as vertices and cards as colours. A
greedy pass is tried first, since it is enough for most policies. If it fails, a backtracking search
follows, and three things keep that quick:

1. Counting. Before each move, the needs of every clique must fit on different cards, which is a
   bipartite matching. So ten exclusive roles on nine cards fail at once.
2. The most constrained role moves first.
3. Symmetry. When a move has failed, it is not tried on any card that is interchangeable with the
   move's card. A server's eight equal GPUs are thus tried once, and not in every order.

The search is exact. If it takes too long it raises an error, and never gives a wrong answer.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..errors import PolicyError
from .space import Move, SearchState, Space

# This many steps take a few seconds. A step is a unit of work: each operation is charged roughly
# by its cost, so that the limit stands for about the same time whatever a policy's shape. The
# divisors in the calls of `_spend` discount the cheap operations.
MOST_STEPS = 3_000_000

# This keeps a role with no pending linked role from causing a division by zero.
_ALMOST_NO_LINKS = 0.001


class Search:
    """Finds completions of states in one `Space`. All of its searches share one limit of steps."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._steps = 0
        self._cliques_by_roles: dict[tuple[int, ...], list[list[int]]] = {}

    def completion(self, state: SearchState) -> list[Move] | None:
        """Return some moves that meet every need of ``state``, or None if there are none.

        The moves need not be the best ones. The list is empty if no role needs a device. Raises
        PolicyError once this object has spent more than `MOST_STEPS`.
        """
        moves = self._greedy(state)
        if moves is not None:
            return moves
        return self._backtracking(state)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise PolicyError(
                f"finding devices for the roles took more than the limit of {MOST_STEPS:,} steps; "
                "name the devices of some roles, or use fewer `apart_from`"
            )

    def _best_open_move(self, state: SearchState, role: int) -> Move | None:
        for move in self._space.moves[role]:
            if state.allows(move):
                return move
        return None

    def _greedy(self, state: SearchState) -> list[Move] | None:
        """Let each role in turn take its best open options. A result of None proves nothing."""
        moves = []
        for role, need in enumerate(state.needs):
            for _ in range(need):
                move = self._best_open_move(state, role)
                if move is None:
                    return None
                self._spend(1 + len(self._space.linked[role]) // 8)
                moves.append(move)
                state = self._space.after(state, move)
        return moves

    def _backtracking(self, state: SearchState) -> list[Move] | None:
        """Search depth first. A result of None proves that the state has no completion."""
        cliques = self._cliques_of(tuple(_pending_roles(state)))

        # The moves made so far, each with the state before it.
        trail: list[tuple[SearchState, Move]] = []
        while any(state.needs):
            if all(self._has_enough_cards(state, clique) for clique in cliques):
                move = self._best_open_move(state, self._most_constrained_role(state))
                assert move is not None  # The counting has just found a card for every need.
                trail.append((state, move))
                state = self._space.after(state, move)
            elif trail:
                state_before, failed_move = trail.pop()
                state = self._without_equivalent_moves(state_before, failed_move)
            else:
                return None
        return [move for _, move in trail]

    def _most_constrained_role(self, state: SearchState) -> int:
        """Return the pending role that has the fewest cards for each pending role linked to it."""
        pending = set(_pending_roles(state))
        self._spend(len(pending))

        def cards_per_link(role: int) -> float:
            cards = self._space.cards_of(state.open[role]).bit_count()
            links = len(self._space.linked[role] & pending)
            return cards / (links + _ALMOST_NO_LINKS)

        return min(pending, key=cards_per_link)

    def _without_equivalent_moves(self, state: SearchState, failed: Move) -> SearchState:
        """Close a move that has failed, and the same move on every interchangeable card.

        Two cards are interchangeable if each pending role has the same open options on both. To
        swap such cards changes nothing, so the move would fail on the other card too.
        """
        space = self._space
        pending = _pending_roles(state)
        self._spend(len(pending) * space.card_count // 4)

        # A role's open options are the bits of a table with one column for each card. Shifting by a
        # card's number brings that card's column to the place of the first column.
        def options_on(card: int) -> list[int]:
            return [(state.open[role] >> card) & space.first_column[role] for role in pending]

        on_failed_card = options_on(failed.card)
        same_move_on_card_0 = failed.bit >> failed.card
        equivalent_moves = 0
        for card in range(space.card_count):
            if options_on(card) == on_failed_card:
                equivalent_moves |= same_move_on_card_0 << card

        open = state.open.copy()
        open[failed.role] &= ~equivalent_moves
        return SearchState(open, state.needs)

    def _cliques_of(self, roles: tuple[int, ...]) -> list[list[int]]:
        if roles not in self._cliques_by_roles:
            self._cliques_by_roles[roles] = self._find_cliques(roles)
        return self._cliques_by_roles[roles]

    def _find_cliques(self, roles: tuple[int, ...]) -> list[list[int]]:
        """Return cliques such that each of the roles is in at least one.

        The cliques are grown greedily, so they need not be the largest. A smaller clique only makes
        the counting notice a dead end later.
        """
        are_always_apart = self._space.are_always_apart
        apart: dict[int, set[int]] = {}
        for role in roles:
            apart[role] = {each for each in roles if each != role and are_always_apart(role, each)}
        self._spend(len(roles) ** 2 // 4)

        most_apart_first = sorted(roles, key=lambda role: -len(apart[role]))
        cliques = []
        covered: set[int] = set()
        for seed in most_apart_first:
            if seed in covered:
                continue
            clique = [seed]
            apart_from_all = apart[seed]
            for role in most_apart_first:
                if role in apart_from_all:
                    clique.append(role)
                    apart_from_all = apart_from_all & apart[role]
            cliques.append(clique)
            covered.update(clique)
        return cliques

    def _has_enough_cards(self, state: SearchState, clique: list[int]) -> bool:
        """Return True if each need of the clique's roles can have a card of its own.

        This builds a bipartite matching of needs to cards, by one augmenting path for each need.
        """
        usable = {role: self._space.cards_of(state.open[role]) for role in clique}
        self._spend(len(clique))

        owners: dict[int, int] = {}
        taken = 0
        for role in sorted(clique, key=lambda role: usable[role].bit_count()):
            for _ in range(state.needs[role]):
                newly_taken = self._augment(role, usable, owners, taken)
                if not newly_taken:
                    return False
                taken |= newly_taken
        return True

    def _augment(
        self, role: int, usable: dict[int, int], owners: dict[int, int], taken: int
    ) -> int:
        """Give a role one more card in a matching, moving other roles to other cards if need be.

        A card is a mask with one bit here. ``usable`` has the cards that each role could take,
        ``taken`` has the cards in the matching, and ``owners`` has the role of each taken card.

        Updates ``owners``, and returns the card that was free until now. Returns 0 if the role
        cannot have another card.
        """
        # Search breadth first, from a role to the owners of the cards that it could use.
        requests: dict[int, _Request | None] = {role: None}
        queue = [role]
        seen = 0
        for current in queue:
            self._spend(1)
            free = usable[current] & ~taken
            if free:
                card = free & -free  # The lowest bit.
                owners[card] = current
                # Each role on the path has a new card, so it hands over the one that was asked for.
                request = requests[current]
                while request:
                    owners[request.card] = request.by_role
                    request = requests[request.by_role]
                return card

            for card in _single_bits(usable[current] & ~seen):
                owner = owners[card]
                if owner not in requests:
                    requests[owner] = _Request(current, card)
                    queue.append(owner)
            seen |= usable[current]
        return 0


class _Request(NamedTuple):
    """One link of an augmenting path: a role asks a card's owner to move to another card."""

    by_role: int
    card: int


def _pending_roles(state: SearchState) -> list[int]:
    """Return the roles that still need a device."""
    return [role for role, need in enumerate(state.needs) if need]


def _single_bits(mask: int) -> Iterator[int]:
    """Yield a mask for each bit that is set, from the lowest.

    >>> list(_single_bits(0b1101))
    [1, 4, 8]
    """
    while mask:
        yield mask & -mask
        mask &= mask - 1
