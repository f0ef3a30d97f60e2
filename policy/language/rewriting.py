"""A policy, adapted to a framework that has its own say in placing roles."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from .model import Policy


def role_alone(policy: Policy, name: str) -> Policy:
    """Just this role, with one device and no ties to the others."""
    role = policy.roles[name]
    rules = tuple(rule._replace(apart_from=()) for rule in role.rules)
    untied = role._replace(rules=rules, apart_from=(), same_device_as=None, context=None)
    return replace(policy, roles={name: untied._replace(devices=1, takes_all=False)}, routes={})


def for_one_of_many(policy: Policy, dispensable: Container[str] = ()) -> Policy:
    """For a worker among others: roles of one device are spread, and some may stay unplaced."""
    roles = {
        name: role._replace(
            spread=role.has_one_device, optional=role.optional or name in dispensable
        )
        for name, role in policy.roles.items()
    }
    return replace(policy, roles=roles)
