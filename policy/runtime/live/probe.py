"""Listing the devices of this machine, in this process or in a child."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...facts.table import QUERIES
from ...machines.answers import facts_from
from ...machines.deriving import complete
from ...machines.machine import ListedPlatform, Machine
from ...text import printable
from .. import process
from ..isolation.devices import DeviceTrials
from ..isolation.settings import Isolation, NoChildError
from ..isolation.vetting import Vetted, Vetting
from ..isolation.watch import watched
from ..opencl.capi import Api
from ..opencl.faults import Progress
from ..opencl.listing import DeviceHandle, Lister, PlatformListing, devices_in
from ..opencl.loader import loader_library
from ..store.measurements import with_measurements


class LiveMachine(NamedTuple):
    """The devices as their drivers describe them, with the means to try them."""

    machine: Machine
    handles: Mapping[str, DeviceHandle]  # by id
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
    with process.state.listing_lock, watched(vetted.step):
        listing = (
            [lister.list_one(platform, [*only])] if platform else lister.list_all(api.platforms())
        )
    known = {fault for failed in vetted.failed for fault in failed.faults}
    problems = [printable(f"a driver {fault}") for fault in progress.faults if fault not in known]
    live = live_machine(listing, trials, problems)._replace(is_listed_here=True)
    if platform:
        devices = tuple(d for d in live.machine.devices if live.handles[d.id].device in only)
        return live._replace(machine=Machine(devices, live.machine.problems, live.machine.notes))
    return live


def live_machine(
    listing: Sequence[PlatformListing], trials: DeviceTrials, problems: Sequence[str] = ()
) -> LiveMachine:
    """Make facts of a listing, which may come from a child."""
    indices = {handle: index for index, handle in enumerate({p.handle: p for p in listing})}
    found = devices_in(listing)
    devices = complete([facts_from(handle.answers, indices[handle.platform]) for handle in found])
    ids = {handle.key: device.id for device, handle in zip(devices, found, strict=True)}
    machine = Machine(
        tuple(map(with_measurements, devices)),
        (*_driver_problems(trials.vetted), *problems),
        tuple(
            f"drivers were not isolated: {why}" for why in [trials.vetted.why_not_isolated] if why
        ),
        tuple(ListedPlatform(p.name, tuple(ids[d.key] for d in p.devices)) for p in listing),
    )
    return LiveMachine(machine, {ids[handle.key]: handle for handle in found}, trials, False)


def _driver_problems(vetted: Vetted) -> list[str]:
    """Word the faults of whole drivers. `health.py` words those of single devices."""
    return [
        str(failed)
        for failed in vetted.failed
        if not failed.is_used or not all(fault.device for fault in failed.faults)
    ]
