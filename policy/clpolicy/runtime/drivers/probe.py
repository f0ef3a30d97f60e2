"""Listing the devices of this machine, in this process or in a child, and making facts of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...facts.table import QUERIES
from ...machines.answers import facts_from
from ...machines.deriving import complete
from ...machines.hardware import lease_keys
from ...machines.machine import ListedPlatform, Machine
from ...text import printable
from ..environment import Environment
from ..opencl import process
from ..opencl.capi import Api
from ..opencl.devices import Device, Platform, devices_in, recognized
from ..opencl.faults import Fault, Progress
from ..opencl.listing import Lister
from ..opencl.loader import loader_library
from .crash_markers import crash_marker
from .measurements import MEASURED, with_measurements
from .startup import Startup, has_called_opencl, why_no_vetting
from .trials import Trials
from .vetting import Vetting

_CHOICE_IS_GONE = (
    "the devices that `clpolicy env` or `run` chose are gone, as after a change of drivers or a "
    'deleted cache; undo it with: eval "$(clpolicy env --unset)"'
)


class LiveMachine(NamedTuple):
    """The devices as their drivers describe them, with the means to try them."""

    machine: Machine
    devices: Mapping[str, Device]  # by id
    trials: Trials
    is_listed_here: bool  # so that the devices' handles hold in this process


def probe(environment: Environment) -> LiveMachine:
    """List the devices, in a child where possible, so that this process stays free to fork."""
    if not has_called_opencl(environment) and not why_no_vetting(environment):
        with suppress(OSError), Vetting(environment) as vetting:
            working = vetting.finish()
            listing = vetting.listing(working.settings)
            return _as_shown(_whole(listing, Trials(working, environment), None), listing)
    with Startup(environment) as startup:
        working = startup.finish()
    return probe_here(Trials(working, environment))


def probe_here(
    trials: Trials, platform: int | None = None, only: Collection[int] = ()
) -> LiveMachine:
    """List the devices in this process. With a platform's handle, see only these of its devices."""
    process.refuse_if_forked()
    api, progress, working = Api(loader_library()), Progress(), trials.working
    lister = Lister(api, QUERIES, [driver.library for driver in working.drivers], progress)
    with process.state.listing_lock, crash_marker(trials.environment.store, working.marker_key):
        platforms = api.platforms()
        listing = [lister.list_one(platform, [*only])] if platform else lister.list_all(platforms)
    live = _whole(listing, trials, progress.faults)
    if not platform:
        return _as_shown(live, listing)
    devices = {id: device for id, device in live.devices.items() if device.handle in only}
    own, other = _numbered(listing[0], devices), ListedPlatform("", ())
    machine = replace(
        live.machine,
        devices=tuple(facts for facts in live.machine.devices if facts.id in devices),
        listing=tuple(own if handle == platform else other for handle in platforms),
    )
    return live._replace(machine=machine, devices=devices)


def _whole(
    listing: Sequence[Platform], trials: Trials, faults_here: Sequence[Fault] | None
) -> LiveMachine:
    """Make facts of a listing. `faults_here` is None if a child has made it."""
    indices = {handle: index for index, handle in enumerate({p.handle: p for p in listing})}
    listed = devices_in(listing)
    found = complete([facts_from(d.answers, indices[d.platform_handle]) for d in listed])
    keys, devices = lease_keys(found), {}
    for facts, device in zip(found, listed, strict=True):
        id = facts.id
        devices[id] = device._replace(id=id, hardware=facts.hardware, lease_keys=keys[id])

    working = trials.working
    # The faults of single devices are told when the device is left out.
    problems = [
        str(problem)
        for problem in working.problems
        if not problem.is_used or not all(fault.device for fault in problem.cause)
    ]
    known = {fault for problem in working.problems for fault in problem.cause}
    problems += [f"a driver {fault}" for fault in faults_here or () if fault not in known]
    why = working.why_not_isolated
    machine = Machine(
        tuple(with_measurements(facts, trials.environment.store) for facts in found),
        tuple(map(printable, problems)),
        (f"drivers were not isolated: {why}",) if why else (),
    )
    return LiveMachine(machine, devices, trials, is_listed_here=faults_here is not None)


def _as_shown(live: LiveMachine, listing: Sequence[Platform]) -> LiveMachine:
    """Return the machine as a program sees it: numbered, and narrowed by an enclosing `run`."""
    if outer := live.trials.environment.outer:
        live = _narrowed(live, outer.devices)
    platforms = tuple(_numbered(platform, live.devices) for platform in listing)
    return live._replace(machine=replace(live.machine, listing=platforms))


def _numbered(platform: Platform, devices: Mapping[str, Device]) -> ListedPlatform:
    ids = {device.key: id for id, device in devices.items()}
    at = {device.position: ids.get(device.key, "") for device in platform.devices}
    in_order = tuple(at.get(position, "") for position in range(max(at, default=-1) + 1))
    return ListedPlatform(platform.name, in_order)


def _narrowed(live: LiveMachine, shown: Sequence[Device]) -> LiveMachine:
    """Keep the devices that `clpolicy run` chose, under the names that they have outside it."""
    kept, devices = [], {}
    unmeasured: dict[str, Any] = dict.fromkeys(MEASURED)
    outside = recognized(list(live.devices.values()), shown)
    for facts, outer in zip(live.machine.devices, outside, strict=True):
        if outer:
            devices[outer.id] = live.devices[facts.id]._replace(
                twin=outer.twin, id=outer.id, hardware=outer.hardware, lease_keys=outer.lease_keys
            )
            renamed = replace(facts, id=outer.id, hardware=outer.hardware, **unmeasured)
            kept.append(with_measurements(renamed, live.trials.environment.store))
    notes = (*live.machine.notes, "only the devices that `clpolicy run` or `env` chose are seen")
    problems = live.machine.problems if kept else (*live.machine.problems, _CHOICE_IS_GONE)
    machine = replace(live.machine, devices=tuple(kept), notes=notes, problems=problems)
    return live._replace(machine=machine, devices=devices)
