"""Whether roles that constrain each other can all still be placed.

In general that is graph colouring. Two things keep real policies quick: counting hardware before
each step, and never trying a second piece of hardware that is just like one that failed.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import PolicyError
from .space import Move, SearchState, Space

MOST_STEPS = 3_000_000


class Search:
    """Finds moves that meet every need, or shows that there are none."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._steps = 0
        self._cliques: dict[tuple[int, ...], list[list[int]]] = {}

    def completion(self, state: SearchState) -> list[Move] | None:
        greedy = self._greedy(state)
        return greedy if greedy is not None else self._backtracking(state)

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise PolicyError(
                f"placing the roles took more than the limit of {MOST_STEPS:,} steps; "
                "pin some of them, or use fewer `apart_from`"
            )

    def _best(self, state: SearchState, role: int) -> Move | None:
        return next((move for move in self._space.moves[role] if state.allows(move)), None)

    def _greedy(self, state: SearchState) -> list[Move] | None:
        moves = []
        for role, need in enumerate(state.needs):
            for _ in range(need):
                if (move := self._best(state, role)) is None:
                    return None
                self._spend(1 + len(self._space.linked[role]) // 8)
                moves.append(move)
                state = self._space.after(state, move)
        return moves

    def _backtracking(self, state: SearchState) -> list[Move] | None:
        cliques = self._cliques_of(tuple(role for role, need in enumerate(state.needs) if need))
        trail: list[tuple[SearchState, Move]] = []
        while any(state.needs):
            if all(self._enough_hardware(state, clique) for clique in cliques):
                move = self._best(state, self._tightest(state))
                assert move is not None
                trail.append((state, move))
                state = self._space.after(state, move)
            elif trail:
                state = self._without_its_like(*trail.pop())
            else:
                return None
        return [move for _, move in trail]

    def _tightest(self, state: SearchState) -> int:
        pending = {role for role, need in enumerate(state.needs) if need}
        self._spend(len(pending))

        def slack(role: int) -> float:
            choices = self._space.hardware(state.open[role]).bit_count()
            return choices / (len(self._space.linked[role] & pending) + 0.001)

        return min(pending, key=slack)

    def _without_its_like(self, state: SearchState, failed: Move) -> SearchState:
        """A move that failed would fail on any interchangeable hardware too."""
        space = self._space
        pending = [role for role, need in enumerate(state.needs) if need]
        self._spend(len(pending) * space.width // 4)

        def signature(hardware: int) -> list[int]:
            return [state.open[role] >> hardware & space.columns[role] for role in pending]

        like, layer = signature(failed.hardware), failed.bit >> failed.hardware
        open = state.open.copy()
        open[failed.role] &= ~sum(layer << h for h in range(space.width) if signature(h) == like)
        return SearchState(open, state.needs)

    def _cliques_of(self, roles: tuple[int, ...]) -> list[list[int]]:
        """Groups in which no two roles can share hardware. Each role is in at least one."""
        if roles not in self._cliques:
            space, cliques, covered = self._space, [], set[int]()
            apart = {a: {b for b in roles if a != b and space.always_apart(a, b)} for a in roles}
            self._spend(len(roles) ** 2 // 4)
            by_degree = sorted(roles, key=lambda role: -len(apart[role]))
            for seed in by_degree:
                if seed not in covered:
                    clique, fitting = [seed], apart[seed]
                    for role in by_degree:
                        if role in fitting:
                            clique.append(role)
                            fitting = fitting & apart[role]
                    cliques.append(clique)
                    covered.update(clique)
            self._cliques[roles] = cliques
        return self._cliques[roles]

    def _enough_hardware(self, state: SearchState, clique: list[int]) -> bool:
        """Whether each need of these roles can have hardware of its own: a bipartite matching."""
        usable = {role: self._space.hardware(state.open[role]) for role in clique}
        owners: dict[int, int] = {}
        taken = 0
        self._spend(len(clique))
        for role in sorted(clique, key=lambda role: usable[role].bit_count()):
            for _ in range(state.needs[role]):
                if not (freed := self._augment(role, usable, owners, taken)):
                    return False
                taken |= freed
        return True

    def _augment(
        self, role: int, usable: dict[int, int], owners: dict[int, int], taken: int
    ) -> int:
        """Give the role one more piece, moving others along. Returns the piece newly in use."""
        came_from: dict[int, tuple[int, int] | None] = {role: None}
        queue, seen = [role], 0
        for current in queue:
            self._spend(1)
            if free := usable[current] & ~taken:
                piece = free & -free
                owners[piece] = current
                while step := came_from[current]:
                    current, handed_over = step
                    owners[handed_over] = current
                return piece
            for piece in _bits(usable[current] & ~seen):
                if owners[piece] not in came_from:
                    came_from[owners[piece]] = (current, piece)
                    queue.append(owners[piece])
            seen |= usable[current]
        return 0


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield mask & -mask
        mask &= mask - 1
