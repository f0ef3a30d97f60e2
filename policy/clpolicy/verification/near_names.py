"""Warn of a setting or a role whose name is one typing mistake from an earlier one's.

A *role* is a use for a device, and its *settings* are values that the policy hands to the program.
A role's rules and its *quirks*, which are workarounds, can replace those settings for some devices.
A *layer* is a file that is laid over a policy, and can replace both roles and settings.

Both kinds of name are free, so a mistyped one is valid. It adds a new setting or a new role, and
leaves the one that was meant as it was. Lint and the reader of test files call this module.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from ..documents.findings import Finding, Position, is_ignored
from ..language.model import Policy, Quirk, Role, Rule
from ..text import quote
from ..typos import meant_by

# Each new name is compared with all earlier ones. This limit keeps the time in step with the size
# of the file.
_MOST_NEW_NAMES = 200


def check_settings(role: Role, earlier: Collection[str] = ()) -> Iterator[Finding]:
    """Yield a warning for each of a role's settings whose name is nearly that of an earlier one.

    If the role is a layer's, ``earlier`` holds the settings that it has in the policy underneath.
    """
    known = set(earlier)
    compared = 0
    for part in _parts_with_settings(role):
        new = {key: at for key, at in part.settings_at.items() if key not in known}
        if new and known:
            compared += len(new)
            if compared > _MOST_NEW_NAMES:
                return
            # Whoever sets both keys side by side means two settings.
            yield from _near_names("setting", new, known - part.settings_at.keys())
        known.update(new)


def check_over(layer: Policy, earlier: Mapping[str, Role]) -> Iterator[Finding]:
    """Yield a warning for each of a layer's roles and settings that is nearly an earlier one.

    ``earlier`` holds the roles of the policies under the layer. Any policy can be laid over
    another, so ``layer`` need not say ``layer: true``. If it does not, it may be unrelated to the
    earlier policies, and its settings are not compared with theirs.
    """
    new_roles: dict[str, Position] = {}
    for name, role in layer.roles.items():
        if name in earlier:
            if layer.layer:
                yield from check_settings(role, _settings_of(earlier[name]))
        elif not role.extends and len(new_roles) < _MOST_NEW_NAMES:
            # A role with `extend` is left out, because to extend an unknown role is an error.
            new_roles[name] = role.at

    if new_roles:
        # A layer that has both names means two roles.
        yield from _near_names("role", new_roles, earlier.keys() - layer.roles.keys())


def _parts_with_settings(role: Role) -> list[Role | Rule | Quirk]:
    return [role, *role.rules, *role.quirks]


def _settings_of(role: Role) -> set[str]:
    """Return the names of the settings that the role, its rules or its quirks give."""
    names: set[str] = set()
    for part in _parts_with_settings(role):
        names.update(part.settings)
    return names


def _near_names(
    noun: str, new: Mapping[str, Position], known: Collection[str]
) -> Iterator[Finding]:
    """Warn of each new name that is one typing mistake from a known one, unless it is silenced."""
    for name, at in new.items():
        meant = meant_by(name, known)
        if meant and not is_ignored("misspelt", at.ignore):
            message = f"{quote(name)} is a new {noun}, and leaves {quote(meant)} as it is"
            yield at.warning("misspelt", message, f"did you mean {quote(meant)}?")
