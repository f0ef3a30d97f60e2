"""The live machine at a glance, for `status` and `devices`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...documents.findings import InvalidPolicyError
from ...errors import PolicyError
from ...evaluation.occupancy import is_filled
from ...frozen import EMPTY
from ...machines.machine import Machine
from ..drivers.probe import probe
from ..drivers.sites import under_live_sites
from ..environment import read_environment
from ..leases.devices import shared_devices
from ..leases.jobs import Job, Waiter, holders_of, process_with, users_of, waiters
from ..opencl.devices import lease_keys_of
from ..system.usage import Usage, read_usage
from .memory import addresses_of, occupied_among, own_usages, with_gauges
from .without_binding import whole_machine


class Status(NamedTuple):
    """Who uses the devices. Each mapping is by id."""

    machine: Machine  # as the drivers show it, with the devices that are known to fail marked
    usages: Mapping[str, Usage]
    holders: Mapping[str, Sequence[Job]] = EMPTY
    users: Mapping[str, Sequence[Job]] = EMPTY  # These are registered, and have no lease.
    processes: Mapping[str, Sequence[Job]] = EMPTY  # all that NVML knows
    waiting: Sequence[Waiter] = ()
    occupied: Sequence[str] = ()
    denied: Mapping[str, str] = EMPTY  # by the site, with the reason
    notes: Sequence[str] = ()
    site_error: InvalidPolicyError | None = None


def status(is_a_glance: bool) -> Status:
    """Return the devices and their holders.

    That is all that `clpolicy devices` needs. `clpolicy status` passes ``is_a_glance``, and also
    gets the other jobs, the queue, the occupied cards and the denials. A glance makes no context.
    """
    environment = read_environment()._replace(may_make_contexts=not is_a_glance)
    live, machine = whole_machine(probe(environment))
    readings = read_usage(addresses_of(machine.devices), with_processes=is_a_glance)
    usages = own_usages(machine.devices, readings)
    found = Status(with_gauges(machine, live.devices, usages), usages)
    keys = lease_keys_of(live.devices)
    with suppress(PolicyError):  # then nobody can hold one
        table = shared_devices(keys, environment, only_to_look=True).table
        found = found._replace(holders={id: holders_of(table, keys[id]) for id in keys})
        if is_a_glance:
            users = {id: users_of(table, keys[id]) for id in keys}
            found = found._replace(users=users, waiting=waiters(table, keys))
    if not is_a_glance:
        return found

    try:
        under_sites, notes = under_live_sites(live.machine, environment)
    except InvalidPolicyError as error:  # The queue is still worth showing.
        under_sites, notes, found = live.machine, [], found._replace(site_error=error)
    if environment.outer:
        notes.append("only the devices that `clpolicy run` or `env` chose are shown")
    filled, processes = {}, {}
    for id, usage in usages.items():
        if is_filled(usage.total_memory, usage.free_memory):
            filled[id] = usage.total_memory or 0
        in_order = sorted(usage.processes.items())
        processes[id] = [process_with(pid)._replace(memory=memory) for pid, memory in in_order]
    return found._replace(
        processes=processes,
        occupied=occupied_among(under_sites.devices, filled),
        denied=under_sites.state.unavailable,
        notes=notes,
    )
