"""A layer's role that replaces another, and so drops what the program relies on."""

from __future__ import annotations

from collections.abc import Iterator

from ..documents.findings import Finding
from ..language.model import Policy, Role
from ..text import quote, series


def check_replacing(base: Policy, layer: Policy) -> Iterator[Finding]:
    for name, role in layer.roles.items():
        if name in base.roles and not role.extends and (keys := _dropped(base.roles[name], role)):
            message = f"this replaces the role in {base.sources[0]}, and loses its "
            message += series(map(quote, keys))
            yield role.at.note("replaced-role", message, "add `extend: true` to keep the rest")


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
