"""Find the role to which a kernel or a stage of a program is sent.

A policy's ``routes`` map a name, or a pattern with ``*``, to a list of roles. Such a list is a
*route*. It has several roles because an optional role may have no device on some machines, and the
next role then takes the work.

`Roles.route` calls this module. It stands apart from `model` and takes plain data, so that a
program which has started from a stored decision can follow a route without importing the rest of
the policy language.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from ..errors import PolicyError
from ..text import quote, series
from ..typos import did_you_mean
from .patterns import matches


def routed_role(routes: Mapping[str, Sequence[str]], name: str, placed: Container[str]) -> str:
    """Return the first role on the route of ``name`` that is among the ``placed`` roles.

    A role is placed if it has a device. Raises `PolicyError` if the name has no route, or if no
    role on its route is placed.

    >>> routed_role({"blur*": ["fpga", "compute"]}, "blur_rows", placed={"compute"})
    'compute'
    """
    route = _route_of(name, routes)
    for role in route:
        if role in placed:
            return role

    roles = series(map(quote, route), "or")
    raise PolicyError(
        f"{quote(name)} is routed to {roles}, but no role on that route has a device "
        "on this computer; add another role to the route"
    )


def _route_of(name: str, routes: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """Return the route of exactly this name, or else that of the first pattern that matches."""
    if name in routes:
        return routes[name]
    for pattern, route in routes.items():
        if matches(pattern, name):
            return route

    hint = did_you_mean(name, routes) or 'add it to `routes`, or a route for "*"'
    raise PolicyError(f"there is no route for {quote(name)}; {hint}")
