"""Say why each device that a role could use was not chosen, and build the role's `RolePlan`.

`evaluator.py` calls this once all roles are placed. The search that placed them keeps no record of
what it tried, so the reasons are worked out afterwards from where the roles ended up.

A *candidate* is a device that a role can use, and an *option* is a candidate under one rule. A
candidate can lose in two ways, and it gets a reason for each way that applies:

* A *constraint* rules it out, given the devices of the other roles. ``apart_from`` is an example.
* It loses the *comparison* with the last device that the role has taken. The reason then tells of
  the first field of `SortKey` in which the two differ.

A *card* is one piece of hardware, which several drivers may show as several devices. A *peer* is a
candidate as good as the best one but for its score. The *saved choice* is a role's selector in
``prefer=``. The *pool* is the cards that an ancestor of this process has leased. The fields *above
the score* are those of `SortKey` that come before the score, and so count for more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..facts.table import FACTS, Facts, platform_of
from ..facts.values import format_value
from ..language.model import Policy, Role
from ..text import counted, series, shorten
from .candidates import Candidate, Rejection, RolePlan
from .placement import Demands
from .ranking import Option, Ranking, SortKey

_MOST_ROLES_NAMED = 3
_LONGEST_VALUE_SHOWN = 100
_NO_ROOM_FOR_OTHERS = "taking it would leave no device for another role"


class _Supply(NamedTuple):
    """How many candidates a role has. One card under two drivers is two devices."""

    devices: int
    cards: int


class _Judged(NamedTuple):
    """A candidate under its final rule, with the reasons why it lost. A winner has no reasons."""

    option: Option
    reasons: tuple[str, ...] = ()
    lost_on_score: bool = False

    def as_candidate(self) -> Candidate:
        """Return the public record."""
        option = self.option
        return Candidate(
            facts=option.device,
            rule=option.rule.name,
            score=_score_in(option.sort_key),
            settings=option.rule.settings,
            reasons=self.reasons,
            lease=option.lease.value,
            lost_on_score=self.lost_on_score,
            quirks=tuple(map(str, option.quirks)),
            fixed_settings=option.fixed_settings,
        )


class Explainer:
    """Explains one placement, role by role.

    ``chosen`` holds the options that each role has taken, best first. ``with_a_saved_choice`` names
    the roles whose saved choice names a candidate.
    """

    def __init__(
        self,
        policy: Policy,
        chosen: Mapping[str, Sequence[Option]],
        demands: Demands,
        with_a_saved_choice: Container[str],
    ) -> None:
        self._chosen = chosen
        self._with_a_saved_choice = with_a_saved_choice
        # This is so when a running program moves one role, and the others keep their devices.
        self._roles_are_staying = bool(demands.changes.staying)

        # The placement is indexed once, so that a policy with many roles is explained quickly.
        self._roles_on_card = defaultdict[str, set[str]](set)
        self._exclusive_roles_on_card = defaultdict[str, set[str]](set)
        # By a card and a role: the roles on that card which keep apart from that role.
        self._roles_keeping_apart = defaultdict[tuple[str, str], set[str]](set)
        self._roles_in_context = defaultdict[str | None, list[str]](list)
        # By a role: the roles that have its device because of `same_device_as`.
        self._followers = defaultdict[str, list[str]](list)

        for name, role in policy.roles.items():
            for option in chosen[name]:
                card = option.device.hardware
                self._roles_on_card[card].add(name)
                if role.exclusive:
                    self._exclusive_roles_on_card[card].add(name)
                for other in option.apart_from:
                    self._roles_keeping_apart[card, other].add(name)
            if chosen[name] and role.context:
                self._roles_in_context[role.context].append(name)
            if chosen[name] and role.same_device_as:
                self._followers[role.same_device_as.name].append(name)

    def role_plan(self, role: Role, ranking: Ranking, required: bool) -> RolePlan:
        """Return what the role gets, with at least one reason against each other device."""
        chosen = {option.device.id: option for option in self._chosen[role.name]}
        supply = _Supply(
            devices=len({option.device.id for option in ranking.options}),
            cards=len({option.device.hardware for option in ranking.options}),
        )
        options_by_loser = defaultdict(list)
        for option in ranking.options:
            if option.device.id not in chosen:
                options_by_loser[option.device.id].append(option)

        judged = [_Judged(option) for option in chosen.values()]
        rejected = [Rejection(device, reasons) for device, reasons in ranking.rejected]
        for options in options_by_loser.values():
            final_option, lost_rules = self._first_option_that_holds(options)
            if final_option is None:
                reasons = (*lost_rules, *_why_other_rules_fail(role, options))
                rejected.append(Rejection(options[0].device, reasons))
            else:
                judged.append(self._judge_loser(role, final_option, lost_rules, supply))

        judged.sort(key=lambda each: each.option.sort_key)
        rejected.sort(key=lambda rejection: rejection.facts.id)
        candidates = tuple(each.as_candidate() for each in judged)
        winners = tuple(candidate for candidate in candidates if not candidate.reasons)
        return RolePlan(role.name, required, winners, candidates, tuple(rejected))

    def _first_option_that_holds(self, options: list[Option]) -> tuple[Option | None, list[str]]:
        """Find the first of one device's options whose rule's ``apart_from`` holds.

        Returns that option, or None if there is none, and a reason for each option before it.
        """
        lost_rules: list[str] = []
        for option in options:
            avoided = {other.name for other in option.rule.apart_from}
            in_the_way = avoided & self._roles_on_card[option.device.hardware]
            if not in_the_way:
                return option, lost_rules
            lost_rules.append(f"{option.rule.label}: {kept_apart(_names(in_the_way))}")
        return None, lost_rules

    def _judge_loser(
        self, role: Role, option: Option, lost_rules: list[str], supply: _Supply
    ) -> _Judged:
        """Gather the reasons why the role did not take a candidate."""
        chosen = self._chosen[role.name]
        reasons = list(self._broken_constraints(role, option.device))
        is_worse = bool(chosen) and chosen[-1].sort_key < option.sort_key

        # A worse device is compared even if it breaks a constraint, or the reader would think that
        # it could win without the constraint. Under `count: all` it could, so there it is not.
        lost_on_score = False
        if not reasons or (is_worse and not role.takes_all):
            reasons.append(self._comparison(role, option, supply))
            lost_on_score = is_worse and _is_decided_by_score(role, option, chosen[-1])
        return _Judged(option, (*lost_rules, *reasons), lost_on_score)

    def _broken_constraints(self, role: Role, device: Facts) -> Iterator[str]:
        """Yield a reason for each constraint that the role would break by taking the device."""
        card = device.hardware
        chosen = self._chosen[role.name]
        for option in chosen:
            if option.device.hardware == card:
                yield f"the same hardware as {option.device.id}"
                return

        if chosen:
            yield from _differences_in_same(role, chosen[0].device, device)

        roles_there = self._roles_on_card[card]
        exclusive_roles = self._exclusive_roles_on_card[card]
        if exclusive_roles:
            yield f"taken by {_names(exclusive_roles)}, which is exclusive"
        elif role.exclusive and roles_there:
            yield f"this role is exclusive, and it is used by {_names(roles_there)}"

        in_the_way = {other.name for other in role.apart_from} & roles_there
        if in_the_way:
            yield kept_apart(_names(in_the_way))
        keeping_apart = self._roles_keeping_apart[card, role.name]
        if keeping_apart:
            yield f"needed by {_names(keeping_apart)}, which is apart_from {role.name}"

        if role.same_device_as:
            leader = role.same_device_as.name
            if not self._chosen[leader]:
                yield f"same_device_as {leader}, which has no device"
            elif self._chosen[leader][0].device.id != device.id:
                yield f"same_device_as {leader}, which is on {self._chosen[leader][0].device.id}"

        sharer = self._another_role_in_context(role)
        if sharer and platform_of(self._chosen[sharer][0].device) != platform_of(device):
            yield f"context {role.context} is shared with {sharer}, on another platform"

    def _another_role_in_context(self, role: Role) -> str | None:
        """Return a placed role that shares this role's ``context``, or None if there is none."""
        for name in self._roles_in_context[role.context]:
            if name != role.name:
                return name
        return None

    def _comparison(self, role: Role, option: Option, supply: _Supply) -> str:
        """Say why the role has its present devices, or none, in place of this option."""
        chosen = self._chosen[role.name]
        if not chosen:
            return _why_none_was_taken(role, supply)
        last = chosen[-1]

        if role.least_used and option.is_peer_of(chosen[0]):
            return f"spread: least-used takes {last.device.id}, since this device is no less used"
        if role.spread and option.is_peer_of(chosen[0]):
            return f"spread: the local rank of this process selects {last.device.id}"

        is_better = option.sort_key < last.sort_key
        is_elsewhere = role.context and platform_of(option.device) != platform_of(chosen[0].device)
        if is_elsewhere and (is_better or role.takes_all):
            return f"context {role.context} has its devices on another platform"
        if is_better:
            return self._why_a_better_device_lost(role, last)

        reason = self._difference_above_the_score(role, option, last)
        if reason:
            return reason
        if role.takes_all:
            return f"count: all takes only devices of the same type as {chosen[0].device.id}"
        return _difference_from_the_score_down(option.sort_key, last.sort_key)

    def _why_a_better_device_lost(self, role: Role, winner: Option) -> str:
        """Give the reason against a device that ranks higher and breaks no constraint by itself."""
        followers = self._followers[role.name]
        if followers:
            return f"does not suit {_names(set(followers))}, which is same_device_as {role.name}"
        if self._roles_are_staying:
            return f"the role stays on {winner.device.id} until `reload`"
        return _NO_ROOM_FOR_OTHERS

    def _difference_above_the_score(self, role: Role, loser: Option, winner: Option) -> str | None:
        """Word the first field above the score in which two options differ. None means a tie.

        The tests must keep the order of the fields of `SortKey`.
        """
        lost = loser.sort_key
        won = winner.sort_key
        if lost.outside_the_pool != won.outside_the_pool:
            return f"a process that started this one has leased {won.id}, and not this device"
        if lost.sharers_in_the_pool != won.sharers_in_the_pool:
            return f"fewer processes of this job are on {won.id}"
        if lost.place_in_pin != won.place_in_pin:
            return f"{won.id} comes first among the devices that were asked for"
        if lost.not_favoured != won.not_favoured:
            if role.name in self._with_a_saved_choice:
                return f"the saved choice names {won.id}"
            return f"PYOPENCL_CTX names {won.id}"
        if lost.place_in_prefer != won.place_in_prefer:
            return f"the saved choice lists {won.id} first"
        if lost.emulated != won.emulated:
            return "emulated, and real devices go first"
        if lost.rule != won.rule:
            return f"{loser.rule.label} comes after {winner.rule.label}"
        if lost.abandoned != won.abandoned:
            return "its makers have abandoned this driver, and another driver shows the same card"
        if lost.layered != won.layered:
            return "layered over Direct3D or Vulkan, and native drivers go first"
        return None


def kept_apart(roles: str) -> str:
    """Say that ``apart_from`` rules a device out. ``roles`` names the roles that are on it."""
    return f"used by {roles}, and this role is apart_from {roles}"


def _difference_from_the_score_down(lost: SortKey, won: SortKey) -> str:
    """Word the difference in score, or else what broke the tie, in the order of `SortKey`."""
    if lost.negated_score != won.negated_score:
        places = _places_to_show(lost.negated_score - won.negated_score)
        return f"scores {_score_in(lost):.{places}f}, against {_score_in(won):.{places}f}"
    if lost.leased != won.leased:
        return f"ties with {won.id}, and another process has leased or filled this one"
    if lost.users != won.users:
        return f"ties with {won.id}, which has fewer other jobs"
    if lost.superseded != won.superseded:
        return f"ties with {won.id}, and a newer driver shows this hardware too"
    if lost.negated_gflops != won.negated_gflops:
        return f"ties with {won.id}, which has more gflops"
    if lost.address != won.address:
        return f"ties with {won.id}, whose PCI address comes first"
    return f"ties with {won.id}, whose id sorts first"


def _places_to_show(gap: float) -> int:
    """Return enough decimal places that two scores which are ``gap`` apart look different."""
    if gap > 0.01:
        return 2
    # Scores are rounded to six places. Only the points that a version earns can differ by less.
    if gap > 9e-7:
        return 6
    return 12


def _score_in(key: SortKey) -> float:
    return 0.0 - key.negated_score  # A plain minus could give -0.0, which is printed with a sign.


def _is_decided_by_score(role: Role, loser: Option, winner: Option) -> bool:
    if role.spread and loser.is_peer_of(winner):
        return False  # `spread` chooses among peers whatever their scores.
    has_another_score = loser.sort_key.negated_score != winner.sort_key.negated_score
    return has_another_score and loser.sort_key.above_the_score == winner.sort_key.above_the_score


def _why_none_was_taken(role: Role, supply: _Supply) -> str:
    """Say why a role got no device, though it has candidates."""
    if role.devices > supply.cards:
        usable = counted(supply.cards, "device")
        reason = f"count is {role.devices}, and the role can use only {usable}"
        if supply.devices > supply.cards:  # The reader sees more rows than this number.
            reason += " (hardware under several drivers counts once)"
        return reason
    if role.devices > 1 and role.same:
        return f"count is {role.devices}, and too few devices agree in {series(role.same)}"
    if role.devices > 1:
        return f"count is {role.devices}, and keys such as apart_from and exclusive leave too few"
    return _NO_ROOM_FOR_OTHERS


def _why_other_rules_fail(role: Role, options: list[Option]) -> Iterator[str]:
    """Yield the reasons against the rules under which one device has none of its ``options``."""
    matched = {option.rule.name for option in options}
    for rule in role.rules:
        if rule.name not in matched:
            for failure in rule.match.failures(options[0].device):
                yield f"{rule.label}: {failure}"


def _differences_in_same(role: Role, first: Facts, device: Facts) -> Iterator[str]:
    """Yield a reason for each fact of ``same`` in which a device differs from the role's first."""
    for fact in role.same:
        wanted = getattr(first, fact)
        if getattr(device, fact) != wanted:
            value = shorten(format_value(FACTS[fact], wanted), _LONGEST_VALUE_SHOWN)
            yield f"same: its {fact} differs from that of {first.id}, {value}"


def _names(roles: set[str]) -> str:
    """List some roles in alphabetical order, or only count them if they are many.

    >>> _names({"b", "a"}), _names({"d", "c", "b", "a"})
    ('a and b', 'a and 3 other roles')
    """
    if len(roles) > _MOST_ROLES_NAMED:
        return f"{min(roles)} and {len(roles) - 1} other roles"
    return series(sorted(roles))
