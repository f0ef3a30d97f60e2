"""Merge several policies into one, and find the roles that a caller names in the result.

A list of policies is one policy. Each item is a *layer*, which is laid over the layers before it.
That is how an application changes the policy of a library, and how a user changes both.

* The lists ``deny`` and ``corrections`` add up. So do a role's ``quirks``, which are its
  workarounds for certain devices.
* A later program, check or route replaces the earlier one of its name.
* A later *role*, which says what devices suit one purpose, replaces the earlier role of its name.
  But a role with ``extend: true`` *extends* the earlier role: it changes only the keys that it
  gives. A role's field ``given`` holds those keys, to tell them from defaults.

Any policy can serve as a layer. One whose field ``layer`` is true is *only a layer*, and is not
meant to be used alone. It may refer to roles and programs that it lacks, so such names are checked
only after the merge. `loading.py` is the main caller.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ..documents.findings import Finding, InvalidPolicyError, errors_in
from ..errors import PolicyError
from ..frozen import frozen
from ..text import literal, quote
from ..typos import did_you_mean
from .conditions import both
from .model import Check, Correction, Denial, Policy, Reference, Role, Variant
from .references import check_references

# An extending role simply replaces the values of these keys. Each key is listed with the fields of
# `Role` into which it is read. `_extended` combines the values of the remaining keys.
_FIELDS_OF_REPLACED_KEY = {
    "rules": ["rules"],
    "prefer": ["prefer"],
    "programs": ["programs"],
    "optional": ["optional"],
    "exclusive": ["exclusive"],
    "lease": ["lease"],
    "apart_from": ["apart_from"],
    "same_device_as": ["same_device_as"],
    "context": ["context"],
    "help": ["help"],
    "mixed": ["mixed"],
    "same": ["same", "same_at"],
    "count": ["devices", "takes_all"],
    "spread": ["spread", "least_used"],
}


def merge(layers: Sequence[Policy]) -> Policy:
    """Return the one policy that ``layers`` make, with each laid over those before it.

    If all of them are only layers, then so is the result. Any other result must be complete, or
    `InvalidPolicyError` is raised.
    """
    name = None
    roles: dict[str, Role] = {}
    deny: list[Denial] = []
    corrections: list[Correction] = []
    programs: dict[str, tuple[Variant, ...]] = {}
    routes: dict[str, tuple[Reference, ...]] = {}
    checks: dict[str, Check] = {}
    sources: list[str] = []

    for layer in layers:
        # The name decides which environment variables are read. The first name counts, so that a
        # library keeps its variables under an application's layer.
        if layer.name and name is None:
            name = layer.name
        lay_roles(roles, layer)
        deny += layer.deny
        corrections += layer.corrections
        programs.update(layer.programs)
        routes.update(layer.routes)
        checks.update(layer.checks)
        sources += layer.sources

    merged = Policy(
        name=name,
        roles=roles,
        deny=tuple(deny),
        corrections=tuple(corrections),
        programs=programs,
        routes=routes,
        layer=all(layer.layer for layer in layers),
        sources=tuple(sources),
        checks=checks,
    )
    if merged.layer:
        return merged
    return checked(merged)


def lay_roles(roles: dict[str, Role], layer: Policy) -> None:
    """Lay the roles of ``layer`` over ``roles``, which is changed in place."""
    for name, role in layer.roles.items():
        earlier = roles.get(name)
        if earlier is None:
            roles[name] = role
        elif role.extends:
            roles[name] = _extended(earlier, role)
        elif earlier.extends:
            # The extending role came before any role that it could extend. It stays, so that
            # `checked` reports the wrong order and the extension is not lost in silence.
            continue
        else:
            roles[name] = _replaced(earlier, role)


def _replaced(earlier: Role, later: Role) -> Role:
    """Return the role that results when ``later`` replaces ``earlier``.

    Under any rules, the program still needs its workarounds and its requirements. So the earlier
    role's quirks stay, and so does its ``require`` unless the later role writes its own.
    """
    require = later.require if "require" in later.given else earlier.require
    return later._replace(
        require=require,
        quirks=earlier.quirks + later.quirks,
        given=later.given | (earlier.given & {"require"}),
    )


def _extended(base: Role, extension: Role) -> Role:
    """Return ``base`` with the changes that a role with ``extend: true`` makes to it."""
    replaced_fields = {}
    for key in extension.given:
        for field in _FIELDS_OF_REPLACED_KEY.get(key, ()):
            replaced_fields[field] = getattr(extension, field)
    role = base._replace(**replaced_fields)

    # Queues merge by name. An extending role that gives no `queues` still has the default queue,
    # and that queue must not be added.
    queues = {}
    for source in (base, extension):
        if "queues" in source.given or not source.extends:
            for queue in source.queues:
                queues[queue.name] = queue

    # The extension's settings go over those of the base's rules. But if the extension brings rules
    # of its own, their settings go over the extension's, as in any role. A rule's `own_settings`
    # are those that go over its role's, and are kept so that the next layer can do the same.
    settings = frozen(base.settings | extension.settings)
    rules = []
    for rule in role.rules:
        own_settings = rule.own_settings
        if "rules" not in extension.given:
            own_settings = own_settings | extension.settings
        rule_settings = frozen(settings | own_settings)
        rules.append(rule._replace(settings=rule_settings, own_settings=own_settings))

    return role._replace(
        require=both(base.require, extension.require),
        settings=settings,
        quirks=base.quirks + extension.quirks,
        rules=tuple(rules),
        queues=tuple(queues.values()) or base.queues,
        given=base.given | extension.given,
        at=extension.at,
    )


def checked(policy: Policy) -> Policy:
    """Return the policy if it is complete, so that it can be used with no further layer.

    Raises `InvalidPolicyError` if a name refers to nothing, if a role has found nothing to extend,
    or if the keys of a role contradict each other.
    """
    errors = errors_in([*check_references(policy), *_mistakes_in_extending(policy)])
    if errors:
        raise InvalidPolicyError(errors)
    return policy


def _mistakes_in_extending(policy: Policy) -> Iterator[Finding]:
    for name, role in policy.roles.items():
        # A role that has extended another takes over that role's `extends`, which is false.
        if role.extends:
            others = [other.name for other in policy.roles.values() if not other.extends]
            help = did_you_mean(name, others) or "name the policy that has it before this one"
            yield role.at.error("unknown-role", f"there is no role {quote(name)} to extend", help)
        # The reader refuses this within one file, but `spread` and `count` may come from two.
        elif role.spread and not role.has_one_device:
            yield role.at.error("conflict", "`spread` is for a role with one device")


def with_roles(policy: Policy) -> Policy:
    """Return the policy. Raises `PolicyError` if it is a layer with no roles, given alone."""
    if policy.layer and not policy.roles:
        raise PolicyError(
            "this file has `layer: true` and no roles, so it only amends another policy; "
            "name that policy before it"
        )
    return policy


def with_only(policy: Policy, names: Collection[str] | None) -> Policy:
    """Return the policy for a caller who has asked, by ``only=``, for just the roles in ``names``.

    `read_overrides` will leave the other roles without a device. They are made optional here, so
    that this is no error. None means that the caller wants every role. Raises `PolicyError` for a
    name that is not a role's.
    """
    if names is None:
        return policy

    wanted = roles_to_place(policy, names)
    roles = {}
    for name, role in policy.roles.items():
        if name not in wanted:
            role = role._replace(optional=True)
        roles[name] = role
    return replace(policy, roles=roles)


def roles_to_place(policy: Policy, names: Iterable[str]) -> set[str]:
    """Return the roles that need a device if those in ``names`` are to have one.

    A role with ``same_device_as`` takes the device of another role, so that role is included too.
    Raises `PolicyError` for a name that is not a role's.
    """
    found = set[str]()
    pending = list(names)
    while pending:
        name = pending.pop()
        require_role(policy, name)
        leader = policy.roles[name].same_device_as
        if leader and name not in found:
            pending.append(leader.name)
        found.add(name)
    return found


def role_in(policy: Policy, named: str | None) -> str:
    """Return the role that a command is for: the ``named`` role, or for None the policy's first.

    Raises `PolicyError` if the policy has no such role.
    """
    if named is not None:
        require_role(policy, named)
        return named

    if not policy.roles:
        raise PolicyError("the policy has no role")
    return next(iter(policy.roles))


def require_role(policy: Policy, name: str) -> None:
    """Raise `PolicyError`, with a suggestion, unless the policy has a role of this name."""
    if name in policy.roles:
        return

    # The name comes from a user's program, which may have passed something other than a string.
    text = name if isinstance(name, str) else literal(name)
    hint = did_you_mean(text, policy.roles) or f"the roles are {', '.join(policy.roles)}"
    raise PolicyError(f"the policy has no role {quote(text)}; {hint}")
