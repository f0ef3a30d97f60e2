"""Listing the devices of this machine, in this process or in a child, and making facts of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ...facts.table import QUERIES, Facts
from ...machines.machine import HIDDEN_FACTS, ListedPlatform, Machine
from ...machines.missing import Cause
from ...text import printable
from ..environment import Environment
from ..opencl import process
from ..opencl.capi import Api
from ..opencl.devices import Device, Platform, recognized
from ..opencl.faults import Fault, Progress
from ..opencl.listing import Lister
from ..opencl.loader import loader_library
from ..system.gpus import gpu_places
from .crash_markers import crash_marker
from .facts import identified
from .measurements import MEASURED, with_measurements
from .startup import Startup, has_called_opencl
from .trials import Trials
from .vetting import Vetting

if TYPE_CHECKING:
    from .runner import Child

_ADDED = (
    "the driver {} is not registered, and clpolicy has added it; "
    "`clpolicy doctor` tells how to register it for other programs"
)
_CHOICE_IS_GONE = (
    "the devices that `clpolicy env` or `run` chose are gone, as after a change of drivers or a "
    'reboot; undo it with: eval "$(clpolicy env --unset)"'
)


class LiveMachine(NamedTuple):
    """The devices as their drivers describe them, with the means to try them."""

    machine: Machine
    devices: Mapping[str, Device]  # by id
    trials: Trials
    is_listed_here: bool  # so that the devices' handles hold in this process
    lister: Child | None = None
    has_looked_for_missing: bool = False
    # The machine's problems of which a missing GPU's diagnosis says more.
    covered_problems: tuple[str, ...] = ()


def probe(environment: Environment, keeps_child: bool = False) -> LiveMachine:
    """List the devices, in a child where possible, so that this process stays free to fork.

    With `keeps_child`, that child is left running as `lister`, for the caller to close.
    """
    if not has_called_opencl(environment) and not environment.why_no_child:
        with suppress(OSError), Vetting(environment) as vetting:
            working = vetting.finish()
            listing = vetting.surveys.listing(working.settings)
            live = live_machine_of(listing, Trials(working, environment))
            return live._replace(lister=vetting.surveys.detach_lister()) if keeps_child else live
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
        platforms = api.platforms(working.settings.source)
        listing = [lister.list_one(platform, [*only])] if platform else lister.list_all(platforms)
    live = _whole(listing, trials, progress.faults)
    if not platform:
        return _as_shown(live, listing)
    devices = {id: device for id, device in live.devices.items() if device.handle in only}
    own, other = _numbered(listing[0], devices), ListedPlatform("", ())
    machine = replace(
        live.machine,
        devices=tuple(facts for facts in live.machine.devices if facts.id in devices),
        hidden=tuple(facts for facts in live.machine.devices if facts.id not in devices),
        listing=tuple(own if handle == platform else other for handle in platforms),
    )
    return live._replace(machine=machine, devices=devices)


def with_missing(live: LiveMachine) -> LiveMachine:
    """Return the machine with the GPUs that the system knows and OpenCL does not list."""
    if live.has_looked_for_missing or not gpu_places():
        return live
    from .missing import find_missing, gpu_behind

    working = live.trials.working
    libraries = {driver.library for driver in working.added}
    added = [id for id, device in live.devices.items() if libraries & {*device.drivers}]
    missing = find_missing(working, live.trials.environment, live.machine.devices, added)
    behind = {printable(str(problem)): gpu_behind(problem, missing) for problem in working.problems}
    problems, covered = [], []
    for problem in live.machine.problems:
        gpu = behind.get(problem)
        # A driver may answer with an error where its card is hidden, and that is no problem.
        if not gpu or gpu.cause is not Cause.HIDDEN:
            problems.append(problem)
            covered += [problem] if gpu else []
    machine = replace(live.machine, missing=missing, problems=tuple(problems))
    return live._replace(
        machine=machine, has_looked_for_missing=True, covered_problems=tuple(covered)
    )


def with_addresses(machine: Machine, environment: Environment) -> Machine:
    """Return the machine with the PCI addresses that drivers leave out, where the system tells.

    Ids, hardware and the keys of leases stay, since they must not depend on what a policy tests.
    """
    if all(device.pci or "gpu" not in device.type for device in machine.devices):
        return machine
    from ...diagnosis.missing import addresses_by_hardware
    from ..system.gpu_stack import GpuStack

    addresses = addresses_by_hardware(GpuStack(environment.real).cards, machine.whole)

    def placed(device: Facts) -> Facts:
        if device.pci or device.hardware not in addresses:
            return device
        return replace(device, pci=addresses[device.hardware], derived=(*device.derived, "pci"))

    devices, hidden = map(placed, machine.devices), map(placed, machine.hidden)
    return replace(machine, devices=tuple(devices), hidden=tuple(hidden))


def live_machine_of(listing: Sequence[Platform], trials: Trials) -> LiveMachine:
    """Make facts of a child's listing."""
    return _as_shown(_whole(listing, trials, None), listing)


def _whole(
    listing: Sequence[Platform], trials: Trials, faults_here: Sequence[Fault] | None
) -> LiveMachine:
    """Make facts of a listing. `faults_here` is None if a child has made it."""
    working = trials.working
    found = identified(listing, working.environ)
    devices = {device.id: device for _, device in found}
    # The faults of single devices are told when the device is left out.
    problems = [
        str(problem)
        for problem in working.problems
        if not problem.is_used or not all(fault.device for fault in problem.cause)
    ]
    known = {fault for problem in working.problems for fault in problem.cause}
    problems += [f"a driver {fault}" for fault in faults_here or () if fault not in known]
    notes = [_ADDED.format(driver.library) for driver in working.added]
    if why := working.why_not_isolated:
        notes.append(f"drivers were not isolated: {why}")
    machine = Machine(
        tuple(with_measurements(facts, trials.environment.store) for facts, _ in found),
        tuple(map(printable, problems)),
        tuple(notes),
    )
    return LiveMachine(machine, devices, trials, is_listed_here=faults_here is not None)


def _as_shown(live: LiveMachine, listing: Sequence[Platform]) -> LiveMachine:
    """Return the machine as a program sees it: numbered, and narrowed by an enclosing `run`."""
    if outer := live.trials.environment.outer:
        live = _narrowed(live, outer.devices)
        hidden = (Facts(**{f: each[f] for f in HIDDEN_FACTS if f in each}) for each in outer.hidden)
        live = live._replace(machine=replace(live.machine, hidden=tuple(hidden)))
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
