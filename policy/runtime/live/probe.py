"""Listing the devices of this machine, in this process or in a child."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ...facts.table import QUERIES
from ...machines.answers import facts_from
from ...machines.deriving import complete
from ...machines.machine import ListedPlatform, Machine
from ...text import printable
from .. import process
from ..hiding.inherited import Inherited, inherited
from ..hiding.tokens import recognized
from ..isolation.crash_markers import crash_marker
from ..isolation.devices import DeviceTrials
from ..isolation.settings import Isolation, NoChildError
from ..isolation.vetting import Vetted, Vetting
from ..opencl.capi import Api
from ..opencl.faults import DeviceKey, Progress
from ..opencl.listing import DeviceHandle, Lister, PlatformListing, devices_in
from ..opencl.loader import loader_library
from ..sharing.keys import lease_keys
from ..store.measurements import MEASURED, with_measurements

_CHOICE_IS_GONE = (
    "the devices that `clpolicy env` or `run` chose are gone, as after a change of drivers or a "
    'deleted cache; undo it with: eval "$(clpolicy env --unset)"'
)


class LiveMachine(NamedTuple):
    """The devices as their drivers describe them, with the means to try them."""

    machine: Machine
    handles: Mapping[str, DeviceHandle]  # by id
    lease_keys: Mapping[str, tuple[str, ...]]  # by id
    trials: DeviceTrials
    is_listed_here: bool  # so that the handles hold in this process


def probe(isolation: Isolation) -> LiveMachine:
    """List the devices, in a child where possible, so that this process stays free to fork."""
    if not process.why_not_isolated(isolation):
        with suppress(NoChildError, OSError), Vetting(isolation.timeout) as vetting:
            vetted = vetting.finish()
            return live_machine(vetting.listing(vetted.steering), DeviceTrials(vetted, isolation))
    with process.Startup(isolation) as startup:
        vetted = startup.finish()
    return probe_here(DeviceTrials(vetted, isolation))


def probe_here(
    trials: DeviceTrials, platform: int | None = None, only: Collection[int] = ()
) -> LiveMachine:
    """List the devices in this process. With a platform, see only these of its devices."""
    process.refuse_if_forked()
    api, progress, vetted = Api(loader_library()), Progress(), trials.vetted
    lister = Lister(api, QUERIES, [driver.library for driver in vetted.drivers], progress)
    with process.state.listing_lock, crash_marker(vetted.marker_key):
        listing = (
            [lister.list_one(platform, [*only])] if platform else lister.list_all(api.platforms())
        )
    known = {fault for failed in vetted.failed for fault in failed.faults}
    problems = [printable(f"a driver {fault}") for fault in progress.faults if fault not in known]
    if not platform:
        return live_machine(listing, trials, problems)._replace(is_listed_here=True)
    live = _whole_machine(listing, trials, problems)
    devices = tuple(d for d in live.machine.devices if live.handles[d.id].device in only)
    own = _listed(listing[0], {live.handles[d.id].key: d.id for d in devices})
    platforms = tuple(own if p == platform else ListedPlatform("", ()) for p in api.platforms())
    machine = replace(live.machine, devices=devices, listing=platforms)
    return live._replace(machine=machine, is_listed_here=True)


def live_machine(
    listing: Sequence[PlatformListing], trials: DeviceTrials, problems: Sequence[str] = ()
) -> LiveMachine:
    """Make facts of a listing, which may come from a child."""
    live = _whole_machine(listing, trials, problems)
    if outer := inherited():
        live = _narrowed(live, outer)
    ids = {handle.key: id for id, handle in live.handles.items()}
    platforms = tuple(_listed(platform, ids) for platform in listing)
    return live._replace(machine=replace(live.machine, listing=platforms))


def _listed(platform: PlatformListing, ids: Mapping[DeviceKey, str]) -> ListedPlatform:
    at = {device.position: ids.get(device.key, "") for device in platform.devices}
    in_order = tuple(at.get(position, "") for position in range(max(at, default=-1) + 1))
    return ListedPlatform(platform.name, in_order)


def _whole_machine(
    listing: Sequence[PlatformListing], trials: DeviceTrials, problems: Sequence[str]
) -> LiveMachine:
    indices = {handle: index for index, handle in enumerate({p.handle: p for p in listing})}
    found = devices_in(listing)
    devices = complete([facts_from(handle.answers, indices[handle.platform]) for handle in found])
    why = trials.vetted.why_not_isolated
    machine = Machine(
        tuple(map(with_measurements, devices)),
        (*_driver_problems(trials.vetted), *problems),
        (f"drivers were not isolated: {why}",) if why else (),
    )
    handles = {device.id: handle for device, handle in zip(devices, found, strict=True)}
    return LiveMachine(machine, handles, lease_keys(devices), trials, False)


def _narrowed(live: LiveMachine, outer: Inherited) -> LiveMachine:
    """Keep the devices that `clpolicy run` chose, under the names that they have outside it."""
    devices, handles, keys = [], {}, {}
    tokens = recognized(list(live.handles.values()), list(outer.devices))
    for device, token in zip(live.machine.devices, tokens, strict=True):
        if token is not None:
            id, hardware, keys[id] = outer.devices[token]
            handles[id] = live.handles[device.id]
            unmeasured: dict[str, Any] = dict.fromkeys(MEASURED)
            devices.append(
                with_measurements(replace(device, id=id, hardware=hardware, **unmeasured))
            )
    notes = (*live.machine.notes, "only the devices that `clpolicy run` or `env` chose are seen")
    problems = live.machine.problems if devices else (*live.machine.problems, _CHOICE_IS_GONE)
    machine = replace(live.machine, devices=tuple(devices), notes=notes, problems=problems)
    return live._replace(machine=machine, handles=handles, lease_keys=keys)


def _driver_problems(vetted: Vetted) -> list[str]:
    """Word the faults of whole drivers. `health.py` words those of single devices."""
    return [
        str(failed)
        for failed in vetted.failed
        if not failed.is_used or not all(fault.device for fault in failed.faults)
    ]
