"""Placing linked roles: each in turn takes its best option that leaves room for the rest."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from ..language.model import Role
from ..text import quote
from .ranking import Option
from .search import Search
from .space import Move, SearchState, Space

if TYPE_CHECKING:
    from .placement import Demands, Placement


class Placer:
    """Places one group of linked roles, and writes the result into a `Placement`."""

    def __init__(
        self,
        roles: Sequence[Role],
        options: Mapping[str, Sequence[Option]],
        demands: Demands,
        placement: Placement,
    ) -> None:
        space = Space(roles, options)
        self._space, self._demands, self._placement = space, demands, placement
        self._roles = space.roles
        self._indices = {role.name: index for index, role in enumerate(self._roles)}
        self._search = Search(space)
        self._state = space.start
        self._witness: list[Move] = []  # one way to meet the state's needs
        self._admitted: set[int] = set()
        self._taken: list[list[Move]] = [[] for _ in self._roles]

    def run(self, first: Container[str]) -> None:
        """Place the roles. Those named in `first` choose before the others."""
        order = sorted(range(len(self._roles)), key=lambda r: self._roles[r].name not in first)
        pinned = self._demands.pinned
        needed = [r for r in order if not self._roles[r].optional or self._roles[r].name in pinned]
        if not self._admit(needed):
            for role in needed:
                self._admit([role])
        for role in order:
            if self._roles[role].name == self._demands.changes.unpinned:
                self._fill(role)
            else:
                self._stay(role)
        for role in order:
            self._fill(role)
        self._add_peers([role for role in order if self._roles[role].takes_all])
        for role, moves in enumerate(self._taken):
            chosen = [self._as_placed(move).option for move in moves]
            self._placement.chosen[self._roles[role].name] = sorted(
                chosen, key=lambda o: o.sort_key
            )

    def _admit(self, roles: list[int]) -> bool:
        """Promise these roles their devices, and the roles whose device they share, if all fit."""
        new, pending = set[int](), list(roles)
        while pending:
            if (role := pending.pop()) not in new and role not in self._admitted:
                new.add(role)
                if same := self._roles[role].same_device_as:
                    pending.append(self._indices[same.name])
        needs = [self._roles[r].devices if r in new else n for r, n in enumerate(self._state.needs)]
        if new and not self._adopt(SearchState(self._state.open, needs)):
            return False
        self._admitted |= new
        return True

    def _adopt(self, state: SearchState) -> bool:
        witness = self._search.completion(state)
        if witness is not None:
            self._state, self._witness = state, witness
        return witness is not None

    def _take(self, move: Move) -> bool:
        if not self._state.allows(move):
            return False
        after = self._space.after(self._state, move)
        after.needs[move.role] = max(after.needs[move.role], 0)  # `count: all` takes more
        others = [m for m in self._witness if m is not move]
        if len(others) < len(self._witness):
            self._state, self._witness = after, others
        elif not self._adopt(after):
            return False
        self._taken[move.role].append(move)
        return True

    def _stay(self, role: int) -> None:
        before = self._demands.changes.staying.get(self._roles[role].name, ())
        if before and self._admit([role]):
            for option in before:
                moves = [
                    m for m in self._space.moves[role] if m.option.device.id == option.device.id
                ]
                moves.sort(key=lambda move: move.option.rule.name != option.rule.name)
                any(self._take(move) for move in moves)

    def _fill(self, role: int) -> None:
        is_settled = not self._roles[role].optional and role not in self._admitted
        if is_settled or not self._admit([role]):
            return
        if self._roles[role].spread and self._state.needs[role]:
            self._spread(role)
        for move in self._space.moves[role]:
            if self._state.needs[role]:
                self._take(move)

    def _spread(self, role: int) -> None:
        peers: dict[int, Move] = {}
        for move in self._space.moves[role]:
            best = next(iter(peers.values()), move)
            if move.hardware not in peers and move.option.is_peer_of(best.option):
                after = self._space.after(self._state, move)
                if self._state.allows(move) and self._search.completion(after) is not None:
                    peers[move.hardware] = move
        if self._roles[role].least_used:
            users = self._demands.users
            self._take(min(peers.values(), key=lambda move: users.get(move.option.device.id, 0)))
            return
        rank = self._demands.local_rank
        self._take(list(peers.values())[rank % len(peers)])
        if 1 < len(peers) <= rank:
            self._placement.warnings.append(
                f"role {quote(self._roles[role].name)} has {len(peers)} devices to spread over, "
                f"so local rank {rank} shares one with rank {rank % len(peers)}"
            )

    def _add_peers(self, roles: list[int]) -> None:
        # Peers are judged by the rules that all roles really stand under, which may forbid more.
        self._taken = [[self._as_placed(move) for move in moves] for moves in self._taken]
        for move in (move for moves in self._taken for move in moves):
            self._state = SearchState(self._space.after(self._state, move).open, self._state.needs)
        turns = [role for role in roles if self._taken[role]]
        while turns:
            turns = [role for role in turns if self._add_peer(role)]

    def _add_peer(self, role: int) -> bool:
        first = self._taken[role][0].option
        peers = (move for move in self._space.moves[role] if move.option.joins(first))
        return any(self._take(move) for move in peers)

    def _as_placed(self, taken: Move) -> Move:
        """The same device, under the first rule whose `apart_from` holds now."""
        if not any(rule.apart_from for rule in self._roles[taken.role].rules):
            return taken
        sharing = {
            self._roles[move.role].name
            for moves in self._taken
            for move in moves
            if move.hardware == taken.hardware
        }
        return next(
            move
            for move in self._space.moves[taken.role]
            if move.option.device is taken.option.device and not move.option.apart_from & sharing
        )
