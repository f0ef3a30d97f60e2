"""Find the constraints between roles that no machine can satisfy.

A *role* is a use for a device. Each role may be fine alone, while two of them ask for the
impossible together. For example, one is ``exclusive`` and the other must share its device. Lint
calls `check_constraints` to find such pairs.

Roles are tied together in three ways:

* ``same_device_as`` makes them share a device.
* Conditions that allow only one and the same ``id`` make them share a device too.
* The same ``context`` makes them share a platform.

A role's *partners* are the earlier roles that are tied to it, and that must have a device whenever
it has one. An optional role can give way, so it is a partner only of the roles that name it in
``same_device_as``, directly or through others. A role's *candidacy* is the condition that a device
must meet for the role to be able to use it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..documents.findings import Finding, Position, Severity
from ..language.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    Condition,
    FactTest,
    Not,
    is_one_of,
    tests_in,
)
from ..language.model import Policy, Reference, Role
from ..text import counted, quote
from .logic import is_impossible
from .reachability import candidacy

# A role's conditions are solved together with those of this many partners, so that the time grows
# only in step with the number of roles.
_MOST_PARTNERS = 4


def check_constraints(policy: Policy) -> Iterator[Finding]:
    """Yield a finding for each role that can never get its devices, given its partners.

    Every role that the policy refers to must be in it. So do not pass a *layer*, which is a file
    that only changes another policy, and may name that policy's roles.
    """
    # For each role, the name of the role at which its chain of `same_device_as` ends.
    heads: dict[str, str] = {}
    # The required roles that have been checked so far, by what ties them together.
    required_by_head = defaultdict[str, list[Role]](list)
    required_by_id = defaultdict[str | None, list[Role]](list)
    required_by_context = defaultdict[str | None, list[Role]](list)

    for role in policy.roles.values():
        head = role.name
        if role.same_device_as:
            head = heads[role.same_device_as.name]
            partners = _followed_roles(policy, role)
            partners += reversed(required_by_head[head])
            yield from _check_sharing(policy, role, partners, role.same_device_as.at)
        heads[role.name] = head

        ids = _allowed_ids(policy, role)
        only_id = ids[0] if ids and len(ids) == 1 else None
        if only_id:
            yield from _check_sharing(policy, role, required_by_id[only_id], role.at)
        if ids and len(ids) < role.devices:  # `role.devices` is the role's `count`.
            cause = f"it needs {role.devices} devices, and allows only {counted(len(ids), 'id')}"
            yield _unsatisfiable(role, role.at, cause)
        if role.devices > 1 and "id" in role.same:
            yield _unsatisfiable(role, role.same_at, "no two devices have the same `id`")

        if role.context:
            yield from _check_platform(policy, role, required_by_context[role.context])

        if not role.optional:
            required_by_head[head].append(role)
            required_by_id[only_id].append(role)
            required_by_context[role.context].append(role)


def _unsatisfiable(role: Role, at: Position, cause: str) -> Finding:
    message = f"role {quote(role.name)} can never get a device: {cause}"
    severity: Severity = "warning" if role.optional else "error"
    return at.finding(severity, "unsatisfiable", message, None)


def _followed_roles(policy: Policy, role: Role) -> list[Role]:
    """Return the roles along this role's chain of ``same_device_as``, the nearest first."""
    followed = []
    while role.same_device_as:
        role = policy.roles[role.same_device_as.name]
        followed.append(role)
    return followed


def _allowed_ids(policy: Policy, role: Role) -> list[str] | None:
    """Return the ids to which the role's conditions limit it, or None if they allow others too."""
    condition = candidacy(policy, role)
    named: set[str] = set()
    for test in tests_in(condition):
        if test.fact == "id":
            named.update(test.terms)

    ids = sorted(named)
    if ids and is_impossible(condition, Not(is_one_of("id", *ids))):
        return ids
    return None


def _check_sharing(
    policy: Policy, role: Role, partners: list[Role], at: Position
) -> Iterator[Finding]:
    """Yield the first reason why the role cannot share one device with all of ``partners``.

    If it can, yield a warning for each of its rules that keeps apart from a partner.
    """
    # A role that can have no device even alone is reported by `reachability`.
    if not partners or is_impossible(candidacy(policy, role)):
        return

    for sharer in (role, *partners):
        if sharer.exclusive:
            cause = f"it must share a device, and {quote(sharer.name)} is exclusive"
            yield _unsatisfiable(role, at, cause)
            return

    # The role avoids a partner if it says so itself, or if every one of its rules does.
    partner_names = {partner.name for partner in partners}
    blocked_rules = [rule for rule in role.rules if _first_among(rule.apart_from, partner_names)]
    avoided = _first_among(role.apart_from, partner_names)
    if not avoided and len(blocked_rules) == len(role.rules):
        avoided = _first_among(blocked_rules[0].apart_from, partner_names)
    if avoided:
        cause = f"it must both share a device with {quote(avoided)} and avoid it"
        yield _unsatisfiable(role, at, cause)
        return

    conditions = [candidacy(policy, sharer) for sharer in (role, *partners[:_MOST_PARTNERS])]
    if is_impossible(*conditions):
        yield _unsatisfiable(role, at, f"no device suits both it and {quote(partners[0].name)}")
        return

    for rule in blocked_rules:
        message = f"rule {quote(rule.name)} can never match: it avoids the role's only device"
        yield rule.at.warning("dead-rule", message)


def _first_among(references: Iterable[Reference], names: set[str]) -> str | None:
    """Return the first name in ``references`` that is one of ``names``, or None if none is."""
    for reference in references:
        if reference.name in names:
            return reference.name
    return None


def _check_platform(policy: Policy, role: Role, partners: list[Role]) -> Iterator[Finding]:
    """Yield a finding if no platform suits both the role and the partners in its context."""
    own = _about_platform(candidacy(policy, role))
    if not partners or not any(tests_in(own)) or is_impossible(own):
        return

    others = [_about_platform(candidacy(policy, other)) for other in partners[:_MOST_PARTNERS]]
    # If the partners conflict among themselves, this role is not the one to blame.
    if is_impossible(own, *others) and not is_impossible(*others):
        cause = f"no platform suits all the roles of context {quote(role.context or '')}"
        yield _unsatisfiable(role, role.at, cause)


def _about_platform(condition: Condition, wanted: bool = True) -> Condition:
    """Return what the condition demands of the platform alone.

    The roles of a context may have different devices, so only their tests of ``platform`` can
    conflict. Every other test is taken to come out in the condition's favour. That outcome is
    ``wanted``, which each ``not`` on the way turns round.
    """
    if isinstance(condition, FactTest):
        if condition.fact == "platform":
            return condition
        return ALWAYS if wanted else Not(ALWAYS)
    if isinstance(condition, Not):
        return Not(_about_platform(condition.part, not wanted))

    parts = tuple(_about_platform(part, wanted) for part in condition.parts)
    if isinstance(condition, AllOf):
        return AllOf(parts)
    return AnyOf(parts)
