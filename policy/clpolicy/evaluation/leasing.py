"""What other processes' leases mean for each role: what it skips, and what it would wait for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..facts.table import Facts
from ..frozen import EMPTY
from ..language.model import Lease, Role
from ..machines.machine import ExcludedDevices
from .occupancy import Reservation
from .placement import Demands, place
from .ranking import Option


def reservation_for(
    roles: Mapping[str, Role], chosen: Mapping[str, Sequence[Option]]
) -> Reservation:
    leased, used = {}, {}
    for name, options in chosen.items():
        if ids := [option.device.id for option in options if option.lease is not Lease.OFF]:
            leased[name] = ids
        if options and roles[name].least_used:
            used[name] = [option.device.id for option in options]
    return Reservation(leased, used)


class LeaseLimits(NamedTuple):
    """The devices that leases keep each role from."""

    held: ExcludedDevices = EMPTY
    worse: ExcludedDevices = EMPTY  # free, but no peers of what a waiting role wants
    awaited: frozenset[str] = frozenset()  # with these, all required roles could be placed


def is_idle(device: Facts) -> bool:
    """Whether its `free_memory` and `utilization` show no user. A driver keeps some memory."""
    free, total = device.free_memory, device.global_memory or 0
    return (free is None or free >= 0.9 * total) and (device.utilization or 0) < 10


def as_if_idle(device: Facts) -> Facts:
    """Return a device as it will be once its holder is gone."""
    return replace(
        device,
        free_memory=None if device.free_memory is None else device.global_memory,
        utilization=None if device.utilization is None else 0,
    )


def lease_limits(
    roles: Sequence[Role],
    options: Mapping[str, Sequence[Option]],
    once_idle: Mapping[str, Sequence[Option]],
    leased: Mapping[str, str],
    demands: Demands,
) -> LeaseLimits:
    """`once_idle` holds each role's options on the leased devices, were those idle."""
    held = {
        name: {o.device.id: leased[o.device.id] for o in own if _is_held(o, leased)}
        for name, own in options.items()
    }
    with_patience = {
        name: sorted(
            [o for o in own if not _is_held(o, leased)]
            + [o for o in once_idle[name] if o.lease is Lease.WAIT],
            key=lambda option: option.sort_key,
        )
        for name, own in options.items()
    }
    wanted = place(roles, with_patience, demands).chosen
    worse, awaited, claimed = {}, set[str](), set[str]()
    for role in roles:
        best = wanted[role.name]
        peers = {o.device.id for o in with_patience[role.name] if any(map(o.is_peer_of, best))}
        if any(option.lease is Lease.WAIT for option in best) and peers & leased.keys():
            reason = f"lease: wait takes only a peer of {best[0].device.id}"
            worse[role.name] = {
                o.device.id: reason for o in options[role.name] if o.device.id not in peers
            }
            awaited.update(() if role.optional else peers & leased.keys())
        # It also claims the free devices that it will need, or later jobs could starve it.
        free = (o for o in with_patience[role.name] if o.device.id in peers - leased.keys())
        if not role.optional:
            claimed.update([o.device.id for o in free if o.lease is Lease.WAIT][: role.devices])
    is_possible = all(wanted[r.name] for r in roles if not r.optional or r.name in demands.pinned)
    return LeaseLimits(held, worse, frozenset(awaited | claimed if is_possible and awaited else ()))


def _is_held(option: Option, leased: Mapping[str, str]) -> bool:
    return option.lease is not Lease.OFF and option.device.id in leased
