"""Laying policies over each other."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ..documents.findings import Finding, InvalidPolicyError, errors_in
from ..errors import PolicyError
from ..frozen import frozen
from ..text import literal, quote
from ..typos import did_you_mean
from .conditions import both
from .model import Policy, Role
from .references import check_references

# The keys that an extending role simply replaces, each with the fields that it is read into.
_REPLACED = {
    **{key: [key] for key in ("rules", "prefer", "programs", "optional", "exclusive", "lease")},
    **{key: [key] for key in ("apart_from", "same_device_as", "context", "help", "mixed")},
    "same": ["same", "same_at"],
    "count": ["devices", "takes_all"],
    "spread": ["spread", "least_used"],
}


def merge(layers: Sequence[Policy]) -> Policy:
    """Make one policy of several. The first name counts, so a library keeps its variables."""
    roles: dict[str, Role] = {}
    for layer in layers:
        lay_roles(roles, layer)
    merged = Policy(
        name=next((layer.name for layer in layers if layer.name), None),
        roles=roles,
        deny=tuple(denial for layer in layers for denial in layer.deny),
        corrections=tuple(fix for layer in layers for fix in layer.corrections),
        programs={name: item for layer in layers for name, item in layer.programs.items()},
        routes={name: route for layer in layers for name, route in layer.routes.items()},
        layer=all(layer.layer for layer in layers),
        sources=tuple(source for layer in layers for source in layer.sources),
        checks={name: check for layer in layers for name, check in layer.checks.items()},
    )
    return merged if merged.layer else checked(merged)


def lay_roles(roles: dict[str, Role], layer: Policy) -> None:
    """Lay the layer's roles over these, in place."""
    for name, role in layer.roles.items():
        earlier = roles.get(name)
        if earlier is None:
            roles[name] = role
        elif role.extends:
            roles[name] = _extended(earlier, role)
        elif earlier.extends:
            continue  # it came before any role that it could extend, which `checked` reports
        else:  # the program still needs its workarounds and its `require`, under any rules
            roles[name] = role._replace(
                require=role.require if "require" in role.given else earlier.require,
                quirks=earlier.quirks + role.quirks,
                given=role.given | (earlier.given & {"require"}),
            )


def checked(policy: Policy) -> Policy:
    """Return the policy, if it is whole. Raises `InvalidPolicyError` otherwise."""
    if errors := errors_in([*check_references(policy), *_mistakes_in_extending(policy)]):
        raise InvalidPolicyError(errors)
    return policy


def with_roles(policy: Policy) -> Policy:
    """Return the policy, unless it is a layer that a command was given alone."""
    if policy.layer and not policy.roles:
        raise PolicyError("a layer has no roles of its own; name the policy under it first")
    return policy


def with_only(policy: Policy, names: Collection[str] | None) -> Policy:
    """Return the policy with the roles optional that `read_overrides` will leave unplaced."""
    if names is None:
        return policy
    placed = roles_to_place(policy, names)
    roles = {n: r if n in placed else r._replace(optional=True) for n, r in policy.roles.items()}
    return replace(policy, roles=roles)


def roles_to_place(policy: Policy, names: Iterable[str]) -> set[str]:
    """Return these roles, and those whose device they take through `same_device_as`."""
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
    """Return the role that a command is for: the one that was named, or else the first."""
    if named is None and not policy.roles:
        raise PolicyError("the policy has no role")
    role = next(iter(policy.roles)) if named is None else named
    require_role(policy, role)
    return role


def require_role(policy: Policy, name: str) -> None:
    if name not in policy.roles:
        text = name if isinstance(name, str) else literal(name)
        hint = did_you_mean(text, policy.roles) or f"the roles are {', '.join(policy.roles)}"
        raise PolicyError(f"the policy has no role {quote(text)}; {hint}")


def _extended(base: Role, layer: Role) -> Role:
    fields = [field for key in layer.given for field in _REPLACED.get(key, ())]
    role = base._replace(**{field: getattr(layer, field) for field in fields})
    with_queues = [r for r in (base, layer) if "queues" in r.given or not r.extends]
    queues = {queue.name: queue for r in with_queues for queue in r.queues}
    settings = frozen(base.settings | layer.settings)
    rules = []
    for rule in role.rules:
        # The layer's settings go over the rules from below it, and under the rules of its own.
        own = rule.own_settings if "rules" in layer.given else rule.own_settings | layer.settings
        rules.append(rule._replace(settings=frozen(settings | own), own_settings=own))
    return role._replace(
        require=both(base.require, layer.require),
        settings=settings,
        quirks=base.quirks + layer.quirks,
        rules=tuple(rules),
        queues=tuple(queues.values()) or base.queues,
        given=base.given | layer.given,
        at=layer.at,
    )


def _mistakes_in_extending(policy: Policy) -> Iterator[Finding]:
    for name, role in policy.roles.items():
        if role.extends:
            others = [other.name for other in policy.roles.values() if not other.extends]
            help = did_you_mean(name, others) or "name the policy that has it before this one"
            yield role.at.error("unknown-role", f"there is no role {quote(name)} to extend", help)
        elif role.spread and not role.has_one_device:
            yield role.at.error("conflict", "`spread` is for a role with one device")
