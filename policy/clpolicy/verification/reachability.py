"""Rules and roles that no device can reach."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from ..documents.findings import Finding
from ..evaluation.ranking import OUT_OF_ORDER
from ..facts.table import DEVICE_TYPES
from ..language.conditions import AllOf, AnyOf, Condition, Not, is_one_of, tests_in
from ..language.model import Policy, Role, Rule, policy_conditions
from ..text import quote, series
from .logic import covering, is_impossible

_MOST_EARLIER_RULES = 128  # so that time grows with the rules, not with their pairs
_UNAVAILABLE = is_one_of("available", False)
_ONE_TYPE = AnyOf(
    tuple(Not(is_one_of("type", *(t for t in DEVICE_TYPES if t != kind))) for kind in DEVICE_TYPES)
)


def admitted(policy: Policy, role: Role) -> Condition:
    """What a device must meet before the role's rules are tried."""
    queues = [OUT_OF_ORDER] if any(queue.out_of_order for queue in role.queues) else []
    barred = [_UNAVAILABLE, *(denial.match for denial in policy.deny)]
    return AllOf((role.require, *queues, *map(Not, barred)))


def candidacy(policy: Policy, role: Role) -> Condition:
    return AllOf((admitted(policy, role), AnyOf(tuple(rule.match for rule in role.rules))))


def check_contradictions(conditions: Iterable[Condition]) -> Iterator[Finding]:
    for condition in conditions:
        if is_impossible(condition):
            for test in islice(tests_in(condition), 1):
                yield test.at.warning("dead-condition", "this condition contradicts itself")


def check_reachability(policy: Policy) -> Iterator[Finding]:
    yield from check_contradictions(policy_conditions(policy, of_candidacy=False))
    for role in policy.roles.values():
        entry = admitted(policy, role)
        dead = [rule for rule in role.rules if is_impossible(entry, rule.match)]
        if len(dead) == len(role.rules):
            cause = _cause(policy, role, AnyOf(tuple(rule.match for rule in role.rules)))
            message = f"role {quote(role.name)} can never get a device: {cause}"
            yield role.at.finding(
                "warning" if role.optional else "error", "dead-role", message, None
            )
            continue
        dead_names = {rule.name for rule in dead}
        for position, rule in enumerate(role.rules):
            if rule.name in dead_names:
                message = (
                    f"rule {quote(rule.name)} can never match: {_cause(policy, role, rule.match)}"
                )
                yield rule.at.warning("dead-rule", message)
            else:
                earlier = role.rules[max(position - _MOST_EARLIER_RULES, 0) : position]
                yield from _check_rule(role, rule, earlier, entry)


def _cause(policy: Policy, role: Role, match: Condition) -> str:
    if is_impossible(role.require):
        return "`require` contradicts itself"
    if is_impossible(match):
        return "`match` contradicts itself"
    if is_impossible(role.require, match):
        return "`match` contradicts `require`"
    if is_impossible(role.require, match, *(Not(denial.match) for denial in policy.deny)):
        return "`deny` takes every such device"
    return "such a device is unavailable, or cannot make the role's queues"


def _check_rule(
    role: Role, rule: Rule, earlier: tuple[Rule, ...], entry: Condition
) -> Iterator[Finding]:
    # A device that fails an earlier rule's `apart_from` comes on, unless it fails this one's too.
    apart = {other.name for other in role.apart_from + rule.apart_from}
    catching = [r for r in earlier if not r.apart_from or {o.name for o in r.apart_from} <= apart]
    if positions := covering([entry, rule.match], [r.match for r in catching]):
        names = series(quote(catching[position].name) for position in positions[:5])
        message = f"rule {quote(rule.name)} is never reached: its devices all match {names} first"
        yield rule.at.warning("shadowed-rule", message, "put the narrower rule first")
    elif _tests_type_twice(entry, rule.match) and is_impossible(entry, rule.match, _ONE_TYPE):
        message = f"rule {quote(rule.name)} matches only a device that claims several types at once"
        yield rule.at.warning("several-types", message, "for either type, write type: [gpu, cpu]")


def _tests_type_twice(*conditions: Condition) -> bool:
    return sum(test.fact == "type" for test in tests_in(AllOf(conditions))) > 1
