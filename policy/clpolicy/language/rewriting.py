"""Adapt a policy to a command or a framework that has its own say in choosing devices.

``clpolicy run`` has options such as ``--count`` and ``--wait``. The pytest plugin tests one role at
a time, and Dask runs many workers side by side. Each of them rewrites the policy with a function
from here, and then has it evaluated like any other policy.

A *lease* reserves a card for one process. A role with ``lease: skip`` passes over a card that
another process has leased, and a role with ``lease: wait`` queues for that card. A rule may have a
``lease`` of its own, which overrides the role's.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from .layers import checked
from .model import Lease, Policy, Role


def role_alone(policy: Policy, name: str) -> Policy:
    """Return a policy of just this role, with one device and no constraints, for pytest's plugin.

    The role waits wherever it would have skipped a leased card, because a test is for one certain
    device and cannot take another.
    """
    role = policy.roles[name]
    rules = []
    for rule in role.rules:
        rules.append(rule._replace(apart_from=(), lease=_waiting_for_skipping(rule.lease)))

    alone = role._replace(
        rules=tuple(rules),
        lease=_waiting_for_skipping(role.lease) or Lease.OFF,
        apart_from=(),
        same_device_as=None,
        context=None,
        devices=1,
        takes_all=False,
    )
    return replace(policy, roles={name: alone}, routes={})


def _waiting_for_skipping(lease: Lease | None) -> Lease | None:
    return Lease.WAIT if lease is Lease.SKIP else lease


def with_leases_only_for(policy: Policy, names: Container[str]) -> Policy:
    """Return the policy with the leases switched off for every role that is not in ``names``.

    A command that starts a program uses only one role, and must not wait for the others' devices.
    """
    roles = {}
    for name, role in policy.roles.items():
        if name not in names:
            rules = tuple(rule._replace(lease=None) for rule in role.rules)
            role = role._replace(lease=Lease.OFF, rules=rules)
        roles[name] = role
    return replace(policy, roles=roles)


def for_a_command(
    policy: Policy, name: str, count: int | str | None, lease: Lease | None
) -> Policy:
    """Return the policy with a command's options applied to the role ``name``.

    ``count`` is a number of devices or ``"all"``. ``lease`` is the lease to take on every device
    but the CPU. For either, None leaves the matter to the policy, and so does `Lease.OFF`.

    Raises `InvalidPolicyError` if the count contradicts another key, such as ``same_device_as``.
    """
    if lease is Lease.OFF:
        lease = None
    role = policy.roles[name]._replace(lease_off_the_cpu=lease)

    if isinstance(count, int):
        role = role._replace(devices=count, takes_all=False)
    elif count is not None:
        role = role._replace(devices=1, takes_all=count == "all")
    return checked(replace(policy, roles=policy.roles | {name: role}))


def as_a_job(policy: Policy, name: str) -> Policy:
    """Return the policy with this role marked as the one on which ``run`` will start a command.

    Among equal cards, such a role takes the card that other jobs use least. It also registers on
    that card even if it takes no lease, so that later jobs can see that the card is in use.
    """
    role = policy.roles[name]._replace(is_a_job=True)
    return replace(policy, roles=policy.roles | {name: role})


def says_nothing_of_leases(role: Role) -> bool:
    """Return True if neither the role nor any of its rules has the key ``lease``.

    Only then does the role get the default ``lease`` that an administrator has set for the machine.
    Even ``lease: off`` overrides that default.
    """
    return "lease" not in role.given and all(rule.lease is None for rule in role.rules)


def for_one_of_many(policy: Policy, dispensable: Container[str] = ()) -> Policy:
    """Return the policy for one of several Dask workers that run side by side.

    Every role with one device gets ``spread``, so that the workers share out the devices. The
    ``dispensable`` roles become optional, so that a worker can start without a device for them.
    """
    roles = {}
    for name, role in policy.roles.items():
        is_optional = role.optional or name in dispensable
        roles[name] = role._replace(spread=role.has_one_device, optional=is_optional)
    return replace(policy, roles=roles)
