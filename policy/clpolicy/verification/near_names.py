"""Warn of a setting or a role whose name is one typing mistake from an earlier one's.

Both kinds of name are free, so a mistyped one is valid. It adds a new setting or a new role, and
leaves the one that was meant as it was.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ..documents.findings import Finding, Position, is_ignored
from ..language.model import Policy, Quirk, Role, Rule
from ..text import quote
from ..typos import meant_by

# Each new name is compared with all earlier ones, so this keeps the time in step with the file.
_MOST_NEW_NAMES = 200


def check_settings(role: Role, earlier: Collection[str] = ()) -> Iterator[Finding]:
    """Yield a warning for each key that nearly is an earlier key of the role.

    ``earlier`` holds the keys that the role has in the policy under this layer.
    """
    known = set(earlier)
    new_names = 0
    for part in _parts_with_settings(role):
        new = {key: at for key, at in part.settings_at.items() if key not in known}
        new_names += len(new) if known else 0
        if new_names > _MOST_NEW_NAMES:
            return
        # Whoever sets both keys side by side means two settings.
        yield from _near_names("setting", new, known - part.settings_at.keys() if new else ())
        known.update(new)


def check_over(layer: Policy, earlier: Mapping[str, Role]) -> Iterator[Finding]:
    """Yield a warning for each of a layer's roles and settings that nearly is an earlier one."""
    new_roles: dict[str, Position] = {}
    for name, role in layer.roles.items():
        if name not in earlier and not role.extends and len(new_roles) < _MOST_NEW_NAMES:
            new_roles[name] = role.at
        elif name in earlier and layer.layer:
            yield from check_settings(role, _keys_of(earlier[name]))
    if new_roles:
        yield from _near_names("role", new_roles, earlier.keys() - layer.roles.keys())


def _parts_with_settings(role: Role) -> list[Role | Rule | Quirk]:
    return [role, *role.rules, *role.quirks]


def _keys_of(role: Role) -> set[str]:
    return {key for part in _parts_with_settings(role) for key in part.settings}


def _near_names(
    noun: str, new: Mapping[str, Position], known: Collection[str]
) -> Iterator[Finding]:
    for name, at in new.items():
        meant = meant_by(name, known)
        if meant and not is_ignored("misspelt", at.ignore):
            message = f"{quote(name)} is a new {noun}, and leaves {quote(meant)} as it is"
            yield at.warning("misspelt", message, f"did you mean {quote(meant)}?")
