"""Place one group of roles that constrain each other.

`placement.py` calls this for roles that cannot simply take their best device. The algorithm is
greedy, with a proof at each step: each role in turn takes its best option after which the other
roles can still be placed. The result is the lexicographic optimum. It is the best placement for the
first role, among those the best for the second role, and so on.

* An *option* is a device that a role could take, under one of the role's rules. A *move* is one
  role taking one option, and is *open* while no earlier move rules it out. A *card* is one piece of
  hardware. `space.py` encodes these.
* A role is *pinned* if a user has named its devices. It must then be placed, even if optional.
* A role is *admitted* once it is promised its devices. It then has a *need*, which is the number
  of devices that it has yet to take, and no move may make that need impossible to meet.
* The *witness* is the proof of that promise: a list of moves that would meet every need.
  `search.py` finds it.
* A *peer* is an option that is as good as the role's best but for its score: it has the same type,
  under the same rule. ``spread`` and ``count: all`` choose among peers.

Roles are known by their numbers, which are their indices in the group.
"""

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
    """Places one group of roles, and writes the result into a `Placement`. Use it only once."""

    def __init__(
        self,
        roles: Sequence[Role],
        options: Mapping[str, Sequence[Option]],
        demands: Demands,
        placement: Placement,
    ) -> None:
        self._space = Space(roles, options)
        self._search = Search(self._space)
        self._roles = roles
        self._numbers = {role.name: number for number, role in enumerate(roles)}
        self._demands = demands
        self._placement = placement

        self._state = self._space.start
        self._witness: list[Move] = []
        self._admitted: set[int] = set()
        self._taken: list[list[Move]] = [[] for _ in roles]  # Each role's moves so far.

    def run(self, first: Container[str]) -> None:
        """Place the roles. The roles named in ``first`` choose before the others.

        A role that cannot be placed gets no options. Raises PolicyError if the search takes too
        many steps.
        """
        roles = self._roles
        # False sorts before True, and the sort is stable, so each part keeps the policy's order.
        order = sorted(range(len(roles)), key=lambda role: roles[role].name not in first)
        self._admit_the_required(order)

        # In a running program, roles keep their devices before any role looks for a better one.
        # The exception is a role that has just lost its pin, since it is meant to choose anew.
        for role in order:
            if roles[role].name == self._demands.changes.unpinned:
                self._fill(role)
            else:
                self._keep_present_devices(role)
        for role in order:
            self._fill(role)
        self._add_peers([role for role in order if roles[role].takes_all])

        for role, moves in enumerate(self._taken):
            chosen = [self._under_its_final_rule(move).option for move in moves]
            chosen.sort(key=lambda option: option.sort_key)
            self._placement.chosen[roles[role].name] = chosen

    def _admit_the_required(self, order: list[int]) -> None:
        """Admit the required and the pinned roles. If they do not all fit, earlier roles win."""
        required = []
        for role in order:
            if not self._roles[role].optional or self._roles[role].name in self._demands.pinned:
                required.append(role)

        if not self._admit(required):
            for role in required:
                self._admit([role])

    def _admit(self, roles: list[int]) -> bool:
        """Admit these roles, and the roles that they follow by ``same_device_as``.

        Returns False, and changes nothing, if they cannot all be promised their devices.
        """
        newcomers: set[int] = set()
        pending = list(roles)
        while pending:
            role = pending.pop()
            if role in newcomers or role in self._admitted:
                continue
            newcomers.add(role)
            leader = self._roles[role].same_device_as
            if leader:
                pending.append(self._numbers[leader.name])
        if not newcomers:
            return True

        needs = self._state.needs.copy()
        for role in newcomers:
            needs[role] = self._roles[role].devices
        if not self._adopt(SearchState(self._state.open, needs)):
            return False
        self._admitted |= newcomers
        return True

    def _adopt(self, state: SearchState) -> bool:
        """Go on from ``state`` if all of its needs can be met. Return False if they cannot."""
        witness = self._search.completion(state)
        if witness is None:
            return False
        self._state = state
        self._witness = witness
        return True

    def _take(self, move: Move) -> bool:
        """Make a move if it is open and leaves room for every need. Return True if it was made."""
        if not self._state.allows(move):
            return False
        after = self._space.after(self._state, move)
        # A role with `count: all` takes more devices than it needs.
        after.needs[move.role] = max(after.needs[move.role], 0)

        # If the move is part of the witness, the rest of the witness is a proof for the new state.
        # That saves a search for most moves.
        rest_of_witness = [other for other in self._witness if other is not move]
        if len(rest_of_witness) < len(self._witness):
            self._state = after
            self._witness = rest_of_witness
        elif not self._adopt(after):
            return False

        self._taken[move.role].append(move)
        return True

    def _keep_present_devices(self, role: int) -> None:
        """Let a role take the devices that it already has, as far as the constraints allow."""
        present = self._demands.changes.staying.get(self._roles[role].name, ())
        if not present or not self._admit([role]):
            return

        for option in present:
            moves = self._space.moves[role]
            moves = [move for move in moves if move.option.device.id == option.device.id]
            # Try the present rule first, so that the role keeps its settings too.
            moves.sort(key=lambda move: move.option.rule.name != option.rule.name)
            for move in moves:
                if self._take(move):
                    break

    def _fill(self, role: int) -> None:
        """Let a role take its best options until its need is met, if the role can be admitted."""
        # A required role has had its chance of admission, and there is less room now than then.
        was_refused = not self._roles[role].optional and role not in self._admitted
        if was_refused or not self._admit([role]):
            return

        if self._roles[role].spread and self._state.needs[role]:
            self._spread(role)
        for move in self._space.moves[role]:
            if self._state.needs[role]:
                self._take(move)

    def _spread(self, role: int) -> None:
        """Let a role with ``spread`` take the least used peer, or the peer of its local rank.

        The *local rank* is this process's number among those of its launch on this host.
        """
        peers = self._possible_peers(role)
        if self._roles[role].least_used:
            users = self._demands.users
            self._take(min(peers, key=lambda move: users.get(move.option.device.id, 0)))
            return

        rank = self._demands.local_rank
        self._take(peers[rank % len(peers)])
        # The ranks have wrapped round. With a single device, sharing it surprises nobody.
        if 1 < len(peers) <= rank:
            self._placement.warnings.append(
                f"role {quote(self._roles[role].name)} has {len(peers)} devices to spread over, "
                f"so local rank {rank} shares one with rank {rank % len(peers)}"
            )

    def _possible_peers(self, role: int) -> list[Move]:
        """Return the best move that the role could make now, and its peers, one for each card.

        The list is never empty for an admitted role with a need.
        """
        peers: list[Move] = []
        cards = set()
        for move in self._space.moves[role]:
            if move.card in cards or not self._state.allows(move):
                continue
            if peers and not move.option.is_peer_of(peers[0].option):
                continue
            if self._search.completion(self._space.after(self._state, move)) is not None:
                peers.append(move)
                cards.add(move.card)
        return peers

    def _add_peers(self, roles: list[int]) -> None:
        """Let these roles, which have ``count: all``, take turns to add one device each."""
        # A role may end up under an earlier rule than that of its move, and the earlier rule's
        # `apart_from` may forbid more. Apply it now, so that no added device makes a role lose
        # that rule.
        final_moves = []
        for moves in self._taken:
            final_moves.append([self._under_its_final_rule(move) for move in moves])
        self._taken = final_moves
        for moves in final_moves:
            for move in moves:
                still_open = self._space.after(self._state, move).open
                self._state = SearchState(still_open, self._state.needs)

        growing = [role for role in roles if self._taken[role]]
        while growing:
            still_growing = []
            for role in growing:
                if self._add_peer(role):
                    still_growing.append(role)
            growing = still_growing

    def _add_peer(self, role: int) -> bool:
        """Give the role one more device. Return False if it can have no more."""
        first = self._taken[role][0].option
        for move in self._space.moves[role]:
            if move.option.can_join(first) and self._take(move):
                return True
        return False

    def _under_its_final_rule(self, taken: Move) -> Move:
        """Return the move to the same device, under the first rule whose ``apart_from`` holds.

        A role can take a device under a later rule in order to leave room on that card for another
        role. If the other role has then gone elsewhere, the earlier rule holds after all.
        """
        if not any(rule.apart_from for rule in self._roles[taken.role].rules):
            return taken

        roles_on_the_card = set()
        for moves in self._taken:
            for move in moves:
                if move.card == taken.card:
                    roles_on_the_card.add(self._roles[move.role].name)

        for move in self._space.moves[taken.role]:
            is_same_device = move.option.device is taken.option.device
            if is_same_device and not move.option.apart_from & roles_on_the_card:
                return move
        raise AssertionError("the move that was taken is always among those that hold")
