"""Gathering who uses the live machine's devices, for `clpolicy status` and `clpolicy devices`.

This needs no policy and chooses nothing. The modules in `cli/` lay the result out. The terms are:

* A *holder* is a job that has reserved a device with a lease. A *user* is a job that is only
  registered on a device. A *waiter* is a job in the queue for a lease.
* An *occupied* card is one whose memory other processes have filled.
* A *site's file* holds an administrator's rules, which can deny a device to all jobs.
"""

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
from ..environment import Environment, read_environment
from ..leases.devices import shared_devices
from ..leases.jobs import Job, Waiter, holders_of, process_with, users_of, waiters
from ..opencl.devices import lease_keys_of
from ..system.usage import Usage, read_usage
from .memory import addresses_of, occupied_among, own_usages, with_gauges
from .without_binding import whole_machine


class Status(NamedTuple):
    """Who uses the devices. Each mapping is by id."""

    machine: Machine  # as the drivers show it, with the devices that are known to fail marked
    usages: Mapping[str, Usage]  # the readings of each device's memory and load
    holders: Mapping[str, Sequence[Job]] = EMPTY

    # The rest is filled in only for `clpolicy status`.
    users: Mapping[str, Sequence[Job]] = EMPTY
    # All processes that NVIDIA's driver knows on a device, whether or not they use clpolicy.
    processes: Mapping[str, Sequence[Job]] = EMPTY
    waiting: Sequence[Waiter] = ()  # the queue, in order
    occupied: Sequence[str] = ()
    denied: Mapping[str, str] = EMPTY  # by a site's file, with the reason
    notes: Sequence[str] = ()
    site_error: InvalidPolicyError | None = None  # to be raised once all else has been shown


def status(is_a_glance: bool) -> Status:
    """Return the devices and their holders, which is all that `clpolicy devices` needs.

    `clpolicy status` passes ``is_a_glance``. A *glance* looks at the jobs without disturbing them,
    so it makes no context on any device, not even to try a driver. Its result also has the other
    jobs, the queue, the occupied cards and the site's denials.
    """
    environment = read_environment()._replace(may_make_contexts=not is_a_glance)
    live, machine = whole_machine(probe(environment))

    readings = read_usage(addresses_of(machine.devices), with_processes=is_a_glance)
    usages = own_usages(machine.devices, readings)
    # The gauges are the facts `free_memory` and `utilization`, which come from those readings.
    found = Status(with_gauges(machine, live.devices, usages), usages)

    keys = lease_keys_of(live.devices)
    with suppress(PolicyError):  # If the table of leases cannot be used, no job can be in it.
        table = shared_devices(keys, environment, only_to_look=True).table
        found = found._replace(holders={id: holders_of(table, keys[id]) for id in keys})
        if is_a_glance:
            users = {id: users_of(table, keys[id]) for id in keys}
            found = found._replace(users=users, waiting=waiters(table, keys))

    if is_a_glance:
        return _with_denials_and_memory(found, live.machine, environment)
    return found


def _with_denials_and_memory(found: Status, machine: Machine, environment: Environment) -> Status:
    """Add what the site's files deny, which cards are occupied, and the processes on each card."""
    site_error = None
    notes: list[str] = []
    try:
        machine, notes = under_live_sites(machine, environment)
    except InvalidPolicyError as error:  # The queue is still worth showing.
        site_error = error
    if environment.outer:
        notes.append("only the devices that `clpolicy run` or `env` chose are shown")

    filled = {}  # By id, the total memory, which tells a whole card from a part of one.
    processes: dict[str, list[Job]] = {}
    for id, usage in found.usages.items():
        if is_filled(usage.total_memory, usage.free_memory):
            filled[id] = usage.total_memory or 0
        processes[id] = []
        for pid, memory in sorted(usage.processes.items()):
            processes[id].append(process_with(pid)._replace(memory=memory))

    return found._replace(
        processes=processes,
        occupied=occupied_among(machine.devices, filled),
        denied=machine.state.unavailable,
        notes=notes,
        site_error=site_error,
    )
