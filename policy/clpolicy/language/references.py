"""The names by which parts of a policy refer to each other."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ..documents.findings import Finding
from ..text import quote
from ..typos import did_you_mean
from .conditions import Condition, tests_in
from .model import Policy, Reference, Role, policy_conditions, variable_form

_MOST_ERRORS = 200  # each one searches all names for a suggestion


def check_references(policy: Policy) -> list[Finding]:
    return list(islice(_mistakes(policy), _MOST_ERRORS))


def _mistakes(policy: Policy) -> Iterator[Finding]:
    earlier: set[str] = set()
    by_variable: dict[str, str] = {}
    for role in policy.roles.values():
        twin = by_variable.setdefault(variable_form(role.name), role.name)
        if twin != role.name:
            message = f"{quote(role.name)} and {quote(twin)} differ only in case, `-` or `_`"
            yield role.at.error("duplicate-name", message, "one variable would pin both")
        yield from _constraint_mistakes(policy, role, earlier)
        for name, at in role.programs:
            if name not in policy.programs:
                message = f"there is no program {quote(name)}"
                yield at.error("unknown-program", message, did_you_mean(name, policy.programs))
        earlier.add(role.name)
    for targets in policy.routes.values():
        yield from (_unknown_role(policy, t) for t in targets if t.name not in policy.roles)
    for condition in policy_conditions(policy):
        yield from undefined_checks(policy, condition)


def undefined_checks(policy: Policy, condition: Condition) -> Iterator[Finding]:
    for test in (test for test in tests_in(condition) if test.fact == "failed_checks"):
        for name in (name for name in test.terms if name not in policy.checks):
            help = did_you_mean(name, policy.checks) or "define it under `checks`"
            yield test.at.error("unknown-check", f"there is no check {quote(name)}", help)


def checks_not_allowed(condition: Condition, place: str) -> Iterator[Finding]:
    for test in (test for test in tests_in(condition) if test.fact == "failed_checks"):
        yield test.at.error("invalid-value", f"a check cannot be asked for in {place}")


def _constraint_mistakes(policy: Policy, role: Role, earlier: set[str]) -> Iterator[Finding]:
    same = role.same_device_as
    others = [*role.apart_from, *(other for rule in role.rules for other in rule.apart_from)]
    for other in [*others, same] if same else others:
        if other.name not in policy.roles:
            yield _unknown_role(policy, other)
        elif other.name == role.name:
            yield other.at.error("role-order", f"{quote(role.name)} refers to itself")
        elif other.name not in earlier:
            message = f"{quote(role.name)} can refer only to roles above it"
            help = f"put the constraint on {quote(other.name)}, or move that role up"
            yield other.at.error("role-order", message, help)
    if same and same.name in earlier:
        for party in (role, policy.roles[same.name]):
            if not party.has_one_device:
                message = f"`same_device_as` needs one device, and {quote(party.name)} has `count`"
                yield same.at.error("conflict", message)


def _unknown_role(policy: Policy, reference: Reference) -> Finding:
    message = f"there is no role {quote(reference.name)}"
    return reference.at.error("unknown-role", message, did_you_mean(reference.name, policy.roles))
