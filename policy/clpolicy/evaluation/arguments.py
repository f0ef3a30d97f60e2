"""Hold what the caller of `bind_roles` or `evaluate` says on top of a policy, as it was given.

Most arguments are *selectors*, which name devices, as ``"gpu:1"`` does. They are not parsed here.
`overrides.py` does that, and combines them with the environment's variables.

This module stands apart from `overrides.py` for the sake of a *warm start*, which looks up a stored
decision by a hash of its inputs. It only hashes the arguments, and must not import the policy
language.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import PolicyError
from ..frozen import EMPTY

if TYPE_CHECKING:
    from ..language.selectors import Selector


class Arguments(NamedTuple):
    """The arguments or a command's options that steer a choice. Each mapping is keyed by role."""

    pins: Mapping[str, "Selector"] = EMPTY  # These take the place of a role's rules.
    prefer: Mapping[str, "Selector | None"] = EMPTY  # These only put their devices first.
    devices: "Selector | None" = None  # No role sees a device outside this selector.
    local_rank: int | None = None  # This process's number on its host, for `spread: true`.
    only: tuple[str, ...] | None = None  # The roles that are to get devices. None means all.
    device_option: tuple[str, str] | None = None  # A role, and the text of `--device` for it.
    require: Mapping[str, "Selector"] = EMPTY  # These add to a role's own `require`.

    def with_selectors(self, convert: Callable[[Any], Any]) -> "Arguments":
        """Return a copy with ``convert`` applied to each selector, even to one that is None."""
        return self._replace(
            pins={role: convert(pin) for role, pin in self.pins.items()},
            prefer={role: convert(choice) for role, choice in self.prefer.items()},
            devices=convert(self.devices),
            require={role: convert(condition) for role, condition in self.require.items()},
        )

    def for_roles(self, roles: Container[str]) -> "Arguments":
        """Return a copy that says nothing of any role but these.

        >>> Arguments(pins={"a": "gpu", "b": "cpu"}).for_roles(["a"]).pins
        {'a': 'gpu'}
        """
        only = self.only
        if only:
            only = tuple(role for role in only if role in roles)
        return self._replace(
            pins=_for_roles(self.pins, roles),
            prefer=_for_roles(self.prefer, roles),
            require=_for_roles(self.require, roles),
            only=only,
        )


NO_ARGUMENTS = Arguments()


def checked_arguments(
    *,
    pins: Mapping[str, Any] | None,
    prefer: Mapping[str, Any] | None,
    require: Mapping[str, Any] | None,
    devices: Any,
    local_rank: int | None,
    only: Iterable[str] | None,
) -> Arguments:
    """Return a caller's arguments as a record, with copies of the mappings and of ``only``.

    Raises PolicyError if one of those is of the wrong kind. The selectors and ``local_rank`` are
    checked later, when they are read.
    """
    return Arguments(
        pins=_as_dict(pins, "pins"),
        prefer=_as_dict(prefer, "prefer"),
        devices=devices,
        local_rank=local_rank,
        only=_role_names(only),
        require=_as_dict(require, "require"),
    )


def _for_roles(selectors: Mapping[str, Any], roles: Container[str]) -> dict[str, Any]:
    return {role: selector for role, selector in selectors.items() if role in roles}


def _as_dict(argument: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    try:
        return dict(argument or {})
    except (TypeError, ValueError):
        example = "{'compute': 'gpu'}"
        raise PolicyError(f"`{name}` maps roles to selectors, as in {example}") from None


def _role_names(only: Iterable[str] | None) -> tuple[str, ...] | None:
    if only is None:
        return None
    if not isinstance(only, Iterable):
        raise PolicyError("`only` is a list of roles, as in ['compute']")
    if isinstance(only, str):  # It names one role, and must not be taken letter by letter.
        return (only,)
    return tuple(only)
