"""What the caller of `bind_roles` or `evaluate` says on top of a policy, as it was given.

A warm start only hashes the arguments, so this module does not need the policy language.
`overrides.py` reads their meaning.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import PolicyError
from ..frozen import EMPTY

if TYPE_CHECKING:
    from ..language.selectors import Selector


class Arguments(NamedTuple):
    """What the caller of `bind_roles` or `evaluate` says, or a command's options."""

    pins: Mapping[str, "Selector"] = EMPTY
    prefer: Mapping[str, "Selector | None"] = EMPTY
    devices: "Selector | None" = None
    local_rank: int | None = None
    only: tuple[str, ...] | None = None
    device_option: tuple[str, str] | None = None  # a role, and what `--device` pins it to
    require: Mapping[str, "Selector"] = EMPTY

    def with_selectors(self, convert: Callable[[Any], Any]) -> "Arguments":
        return self._replace(
            pins={role: convert(pin) for role, pin in self.pins.items()},
            prefer={role: convert(choice) for role, choice in self.prefer.items()},
            devices=convert(self.devices),
            require={role: convert(condition) for role, condition in self.require.items()},
        )

    def for_roles(self, roles: Container[str]) -> "Arguments":
        """Return the arguments less what they say of other roles."""
        return self._replace(
            pins={role: pin for role, pin in self.pins.items() if role in roles},
            prefer={role: choice for role, choice in self.prefer.items() if role in roles},
            require={role: each for role, each in self.require.items() if role in roles},
            only=self.only and tuple(role for role in self.only if role in roles),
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
    """Return a copy of a caller's arguments. Raises `PolicyError` for one of the wrong kind."""
    return Arguments(
        pins=_by_role(pins, "pins"),
        prefer=_by_role(prefer, "prefer"),
        devices=devices,
        local_rank=local_rank,
        only=_role_names(only),
        require=_by_role(require, "require"),
    )


def _by_role(argument: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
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
    return (only,) if isinstance(only, str) else tuple(only)
