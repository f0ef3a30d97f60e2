"""Check the names by which the parts of a policy refer to each other.

* A *role*, which is one use of a device, names the programs to build. It names other roles in its
  *constraints* ``apart_from`` and ``same_device_as``.
* A *route* names several roles, in the order in which an application is to try them.
* A condition names a *check*, which is a kernel of the policy's own, with ``passes``.

A *layer* is a policy that is meant to lie over another, and may refer to what that one defines. So
`reader.py` comes here only for a policy that is no layer, and `layers.py` comes here after it has
merged several. Lint asks too, before it judges a policy's constraints.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ..documents.findings import Finding
from ..text import quote
from ..typos import did_you_mean
from .conditions import Condition, FactTest, tests_in
from .model import Policy, Reference, Role, policy_conditions, variable_form

# Each error searches all names for a suggestion, so a great many errors would take a long time.
_MOST_ERRORS = 200


def check_references(policy: Policy) -> list[Finding]:
    """Return an error for each name that refers to nothing, or to something that it must not."""
    return list(islice(_mistakes(policy), _MOST_ERRORS))


def _mistakes(policy: Policy) -> Iterator[Finding]:
    earlier_roles: set[str] = set()
    role_of_variable: dict[str, str] = {}
    for role in policy.roles.values():
        # Each role has an environment variable, whose name is in upper case and has `_` for `-`.
        namesake = role_of_variable.setdefault(variable_form(role.name), role.name)
        if namesake != role.name:
            message = f"{quote(role.name)} and {quote(namesake)} differ only in case, `-` or `_`"
            help = "rename one, since one environment variable would choose the device of both"
            yield role.at.error("duplicate-name", message, help)

        yield from _constraint_mistakes(policy, role, earlier_roles)
        yield from _undefined_programs(policy, role)
        earlier_roles.add(role.name)

    for route in policy.routes.values():
        for reference in route:
            if reference.name not in policy.roles:
                yield _unknown_role(policy, reference)

    for condition in policy_conditions(policy):
        yield from undefined_checks(policy, condition)


def undefined_checks(policy: Policy, condition: Condition) -> Iterator[Finding]:
    """Yield an error for each check that ``condition`` asks for and the policy does not define."""
    for test in _tests_of_checks(condition):
        for name in test.terms:
            if name not in policy.checks:
                help = did_you_mean(name, policy.checks) or "define it under `checks`"
                yield test.at.error("unknown-check", f"there is no check {quote(name)}", help)


def checks_not_allowed(condition: Condition, place: str) -> Iterator[Finding]:
    """Yield an error for each check in a condition that must have none.

    ``place`` says where the condition stands, and ends the message.
    """
    for test in _tests_of_checks(condition):
        yield test.at.error("invalid-value", f"a check cannot be asked for in {place}")


def _tests_of_checks(condition: Condition) -> Iterator[FactTest]:
    """Yield the tests of the fact ``failed_checks``, into which ``passes`` is read."""
    for test in tests_in(condition):
        if test.fact == "failed_checks":
            yield test


def _undefined_programs(policy: Policy, role: Role) -> Iterator[Finding]:
    for name, at in role.programs:
        if name not in policy.programs:
            message = f"there is no program {quote(name)}"
            yield at.error("unknown-program", message, did_you_mean(name, policy.programs))


def _constraint_mistakes(policy: Policy, role: Role, earlier_roles: set[str]) -> Iterator[Finding]:
    """Yield the errors in the role's constraints, which may name only the ``earlier_roles``.

    That limit keeps the constraints from forming a cycle.
    """
    references = list(role.apart_from)
    for rule in role.rules:
        references += rule.apart_from
    leader = role.same_device_as
    if leader:
        references.append(leader)

    for other in references:
        if other.name not in policy.roles:
            yield _unknown_role(policy, other)
        elif other.name == role.name:
            yield other.at.error("role-order", f"{quote(role.name)} refers to itself")
        elif other.name not in earlier_roles:
            message = f"{quote(role.name)} can refer only to roles above it"
            help = f"move {quote(other.name)} up, or let that role refer to this one instead"
            yield other.at.error("role-order", message, help)

    if leader and leader.name in earlier_roles:
        for party in (role, policy.roles[leader.name]):
            if not party.has_one_device:
                message = f"`same_device_as` needs one device, and {quote(party.name)} has `count`"
                yield leader.at.error("conflict", message)


def _unknown_role(policy: Policy, reference: Reference) -> Finding:
    message = f"there is no role {quote(reference.name)}"
    return reference.at.error("unknown-role", message, did_you_mean(reference.name, policy.roles))
