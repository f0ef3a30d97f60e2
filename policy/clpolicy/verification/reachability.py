"""Find the rules and the roles that no device can ever reach.

A *role* is a use for a device, and has a list of *rules*. A device is *admitted* to a role if it is
available, meets the role's ``require``, can make its queues, and matches no ``deny``. An admitted
device is a *candidate* under the first rule whose ``match`` it meets. So lint reports:

* a *dead* rule, whose ``match`` no admitted device meets;
* a dead role, all of whose rules are dead;
* a *shadowed* rule, all of whose devices are taken by earlier rules.

Each finding rests on a proof by ``logic``, so it holds on every machine.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ..documents.findings import Finding, Severity
from ..evaluation.ranking import OUT_OF_ORDER
from ..facts.table import DEVICE_TYPES
from ..language.conditions import AllOf, AnyOf, Condition, Not, is_one_of, tests_in
from ..language.model import Policy, Role, Rule, policy_conditions
from ..text import quote, series
from .logic import covering, is_impossible

# Only this many of the rules before a rule are tried as its shadows, so that the time grows with
# the number of rules, and not with the number of their pairs.
_MOST_EARLIER_RULES = 128
_MOST_RULES_NAMED = 5


def _has_no_type_but(own_type: str) -> Condition:
    other_types = [other for other in DEVICE_TYPES if other != own_type]
    return Not(is_one_of("type", *other_types))


_HAS_ONE_TYPE = AnyOf(tuple(map(_has_no_type_but, DEVICE_TYPES)))
_IS_UNAVAILABLE = is_one_of("available", False)


def admitted(policy: Policy, role: Role) -> Condition:
    """Return the condition that a device must meet before the role's rules are tried."""
    parts = [role.require]
    if any(queue.out_of_order for queue in role.queues):
        parts.append(OUT_OF_ORDER)
    parts.append(Not(_IS_UNAVAILABLE))
    for denial in policy.deny:
        parts.append(Not(denial.match))
    return AllOf(tuple(parts))


def candidacy(policy: Policy, role: Role) -> Condition:
    """Return the condition that a device must meet to be a candidate under any rule."""
    return AllOf((admitted(policy, role), _matches_any_rule(role)))


def check_contradictions(conditions: Iterable[Condition]) -> Iterator[Finding]:
    """Yield a warning for each of these conditions that no device can meet."""
    for condition in conditions:
        if not is_impossible(condition):
            continue
        # Only a test has a position in the file, so the warning stands at the first test.
        tests = list(tests_in(condition))
        if tests:
            yield tests[0].at.warning("dead-condition", "this condition contradicts itself")


def check_reachability(policy: Policy) -> Iterator[Finding]:
    """Yield a finding for each dead role, each dead or shadowed rule, and each contradiction."""
    # The conditions of `require` and of rules are left out here. They get better messages below.
    yield from check_contradictions(policy_conditions(policy, of_candidacy=False))
    for role in policy.roles.values():
        yield from _check_role(policy, role)


def _matches_any_rule(role: Role) -> Condition:
    return AnyOf(tuple(rule.match for rule in role.rules))


def _check_role(policy: Policy, role: Role) -> Iterator[Finding]:
    admission = admitted(policy, role)
    dead_rules = [rule for rule in role.rules if is_impossible(admission, rule.match)]

    if len(dead_rules) == len(role.rules):
        cause = _why_dead(policy, role, _matches_any_rule(role))
        message = f"role {quote(role.name)} can never get a device: {cause}"
        severity: Severity = "warning" if role.optional else "error"
        yield role.at.finding(severity, "dead-role", message, None)
        return

    dead_names = {rule.name for rule in dead_rules}
    for position, rule in enumerate(role.rules):
        if rule.name in dead_names:
            cause = _why_dead(policy, role, rule.match)
            yield rule.at.warning("dead-rule", f"rule {quote(rule.name)} can never match: {cause}")
        else:
            earlier = role.rules[max(position - _MOST_EARLIER_RULES, 0) : position]
            yield from _check_live_rule(role, rule, earlier, admission)


def _why_dead(policy: Policy, role: Role, match: Condition) -> str:
    """Word the simplest reason why no device that is admitted to the role meets ``match``."""
    if is_impossible(role.require):
        return "`require` contradicts itself"
    if is_impossible(match):
        return "`match` contradicts itself"
    if is_impossible(role.require, match):
        return "`match` contradicts `require`"

    not_denied = [Not(denial.match) for denial in policy.deny]
    if is_impossible(role.require, match, *not_denied):
        return "`deny` takes every such device"
    return "such a device is unavailable, or cannot make the role's queues"


def _check_live_rule(
    role: Role, rule: Rule, earlier: Sequence[Rule], admission: Condition
) -> Iterator[Finding]:
    """Warn if a rule that is not dead is shadowed, or matches only a very odd device."""
    rivals = _rules_that_can_shadow(role, rule, earlier)
    # These are the positions of some rivals that together match every device of this rule.
    positions = covering([admission, rule.match], [rival.match for rival in rivals])
    if positions:
        names = series(quote(rivals[position].name) for position in positions[:_MOST_RULES_NAMED])
        message = f"rule {quote(rule.name)} is never reached: its devices all match {names} first"
        yield rule.at.warning("shadowed-rule", message, "put the narrower rule first")
        return

    # `type: gpu` and `type: cpu` together are no contradiction, because simulators claim both. But
    # the author has hardly meant that.
    tests = tests_in(AllOf((admission, rule.match)))
    tests_of_type = sum(test.fact == "type" for test in tests)
    if tests_of_type > 1 and is_impossible(admission, rule.match, _HAS_ONE_TYPE):
        message = f"rule {quote(rule.name)} matches only a device that claims several types at once"
        yield rule.at.warning("several-types", message, "for either type, write type: [gpu, cpu]")


def _rules_that_can_shadow(role: Role, rule: Rule, earlier: Sequence[Rule]) -> list[Rule]:
    """Return the earlier rules that are sure to keep the devices which they match from ``rule``.

    A device that matches an earlier rule, but fails that rule's ``apart_from``, goes on to the
    later rules. It can then reach ``rule``, unless ``rule`` keeps apart from the same roles.
    """
    avoided = {other.name for other in role.apart_from + rule.apart_from}
    rivals = []
    for rival in earlier:
        # `not rival.apart_from` is only a shortcut, for the many rules that have none.
        if not rival.apart_from or all(other.name in avoided for other in rival.apart_from):
            rivals.append(rival)
    return rivals
