"""Which role a kernel or a stage is sent to."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from ..errors import PolicyError
from ..text import quote, series
from ..typos import did_you_mean
from .patterns import matches


def routed_role(routes: Mapping[str, Sequence[str]], name: str, placed: Container[str]) -> str:
    """Return the first placed role on the name's route. Raises `PolicyError` if there is none."""
    key = name if name in routes else next((p for p in routes if matches(p, name)), None)
    if key is None:
        hint = did_you_mean(name, routes) or 'add it to `routes`, or a route for "*"'
        raise PolicyError(f"there is no route for {quote(name)}; {hint}")
    roles = routes[key]
    for role in roles:
        if role in placed:
            return role
    raise PolicyError(
        f"{quote(name)} is routed to {series(map(quote, roles), 'or')}: unplaced here"
    )
