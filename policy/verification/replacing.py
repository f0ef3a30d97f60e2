"""What a layer does to the roles of the policy under it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..documents.findings import Finding, InvalidPolicyError
from ..language.layers import merge
from ..language.model import Policy, Role
from ..text import did_you_mean, quote, series
from .reachability import check_reachability


def check_replacing(base: Policy, layer: Policy) -> Iterator[Finding]:
    """Note each role that replaces another, and so drops what the program relies on."""
    for name, role in layer.roles.items():
        if name in base.roles and not role.extends and (keys := _dropped(base.roles[name], role)):
            message = f"this replaces the role in {base.sources[0]}, and loses its "
            message += series(map(quote, keys))
            yield role.at.note("replaced-role", message, "add `extend: true` to keep the rest")


def check_extending(bases: Sequence[Policy], layer: Policy) -> list[Finding]:
    """Return what is wrong with a layer that extends roles, whichever base it is meant for.

    These are warnings at most, since its real base may be none of them.
    """
    names = [name for name, role in layer.roles.items() if role.extends]
    likely = [b for b in bases if any(n in b.roles or did_you_mean(n, b.roles) for n in names)]
    if not likely:
        return []
    own = set(check_reachability(layer))
    found = [[f for f in _over(base, layer) if f not in own] for base in likely]
    if not all(found):
        return []
    return [
        replace(f, severity="warning", message=f"over {likely[0].sources[0]}, {f.message}")
        for f in found[0]
    ]


def _over(base: Policy, layer: Policy) -> list[Finding]:
    try:
        findings = list(check_reachability(merge([base, layer])))
    except InvalidPolicyError as error:
        findings = list(error.findings)
    return [f for f in findings if f.path in layer.sources and f.severity != "note"]


def _dropped(old: Role, new: Role) -> list[str]:
    is_dropped = {
        "require": "require" in old.given and "require" not in new.given,
        "queues": "queues" in old.given
        and {q.name for q in old.queues} - {q.name for q in new.queues},
        "programs": {p.name for p in old.programs} - {p.name for p in new.programs},
        "settings": any(_shared_settings(old) - rule.settings.keys() for rule in new.rules),
    }
    return [key for key, dropped in is_dropped.items() if dropped]


def _shared_settings(role: Role) -> set[str]:
    """Return the settings that a program gets under every rule."""
    return set.intersection(*(set(rule.settings) for rule in role.rules))
