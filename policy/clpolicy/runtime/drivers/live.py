"""From an observation to the live machine, with its facts, its problems and its missing GPUs.

All of it is pure but `observe_live_machine`, which asks the questions for callers with no policy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...delivery import command
from ...errors import warn
from ...facts.table import Facts
from ...machines.machine import HIDDEN_FACTS, ListedPlatform, Machine
from ...machines.missing_gpu import Cause
from ...text import printable
from ..environment import OuterChoice
from ..observing.observer import CARDS, Answers, Observer
from ..opencl.devices import Device, Platform, recognized
from .facts import identified
from .measurements import measurement_questions, with_measurements
from .problems import Problem
from .records import ObservedMachine, Runtime, observe_machine

_CHOICE_IS_GONE = (
    "the devices that `clpolicy env` or `run` chose are gone, as after a change of drivers or a "
    'reboot; undo it with: eval "$(clpolicy env --unset)"'
)


class LiveMachine(NamedTuple):
    """The devices as their drivers describe them."""

    observed: ObservedMachine
    machine: Machine  # Its `problems` are the words for the next two fields.
    devices: Mapping[str, Device]  # by id
    driver_problems: Sequence[Problem] = ()
    other_problems: Sequence[str] = ()
    # A missing GPU's diagnosis says more than these of the drivers' problems do.
    covered: Sequence[Problem] = ()
    warnings: Sequence[str] = ()  # of damaged measurements
    has_looked_for_missing: bool = False

    @property
    def problems_to_warn_of(self) -> list[str]:
        """The problems that no warning of a missing GPU will cover."""
        uncovered = [problem for problem in self.driver_problems if problem not in self.covered]
        return worded([*uncovered, *self.other_problems])


def live_machine(observed: ObservedMachine, answers: Answers) -> LiveMachine:
    """Make facts of a listing, and keep the devices that this process may see."""
    live = _whole(observed)
    if observed.visible is not None:
        live = _in_a_context(live, observed.visible)
    elif observed.outer:
        live = _under_run(live, observed.outer)
    live = _with_measurements(live, answers)
    listing = tuple(_numbered(platform, live.devices) for platform in observed.listing)
    return _with_problems_worded(live._replace(machine=replace(live.machine, listing=listing)))


def with_missing(live: LiveMachine, answers: Answers) -> LiveMachine:
    """Return the machine with the GPUs that the system knows and OpenCL does not list."""
    if live.has_looked_for_missing:
        return live
    live = live._replace(has_looked_for_missing=True)
    if not answers[CARDS,]:
        return live
    from .gpu_search import find_missing, gpu_behind  # The diagnosis is large, and seldom needed.

    working = live.observed.working
    libraries = {driver.library for driver in working.added}
    added = [id for id, device in live.devices.items() if libraries & {*device.drivers}]
    missing = find_missing(working, live.machine.devices, added, answers)

    problems, covered = [], []
    for problem in live.driver_problems:
        gpu = gpu_behind(problem, missing)
        # A driver may answer with an error where its card is hidden, and that is no problem.
        if gpu and gpu.cause is Cause.HIDDEN:
            continue
        problems.append(problem)
        if gpu:
            covered.append(problem)
    machine = replace(live.machine, missing=missing)
    live = live._replace(machine=machine, driver_problems=problems, covered=covered)
    return _with_problems_worded(live)


def with_addresses(machine: Machine, answers: Answers) -> Machine:
    """Return the machine with the PCI addresses that drivers leave out, where the system tells.

    Ids, hardware and the keys of leases stay, since they must not depend on what a policy tests.
    """
    if all(device.pci or "gpu" not in device.type for device in machine.devices):
        return machine
    from ...diagnosis.comparing import addresses_by_hardware

    addresses = addresses_by_hardware(answers[CARDS,], machine.whole)

    def placed(device: Facts) -> Facts:
        if device.pci or device.hardware not in addresses:
            return device
        return replace(device, pci=addresses[device.hardware], derived=(*device.derived, "pci"))

    devices, hidden = map(placed, machine.devices), map(placed, machine.hidden)
    return replace(machine, devices=tuple(devices), hidden=tuple(hidden))


def worded(problems: Sequence[Problem | str]) -> list[str]:
    return [printable(str(problem)) for problem in problems]


def _whole(observed: ObservedMachine) -> LiveMachine:
    working, listing = observed.working, observed.listing
    if observed.visible is not None:  # Only the context's own platform was listed.
        listing = [platform for platform in listing if platform.devices]
    found = identified(listing, observed.host)

    # The fault of a single device is told when that device is left out.
    driver_problems = [
        problem
        for problem in working.problems
        if not problem.is_used or not all(fault.device for fault in problem.cause)
    ]
    known = {fault for problem in working.problems for fault in problem.cause}
    other_problems = [f"a driver {fault}" for fault in observed.faults if fault not in known]

    notes = [_note_on_adding(driver.library) for driver in working.added]
    if working.why_not_isolated:
        notes.append(f"drivers were not isolated: {working.why_not_isolated}")
    machine = Machine(tuple(facts for facts, _ in found), notes=tuple(notes))
    devices = {device.id: device for _, device in found}
    return LiveMachine(observed, machine, devices, driver_problems, other_problems)


def _note_on_adding(library: str) -> str:
    note = f"the driver {library} is not registered, and clpolicy has added it"
    if command():
        note += f"; `{command()} doctor` tells how to register it for other programs"
    return note


def _in_a_context(live: LiveMachine, keys: Sequence[str]) -> LiveMachine:
    """Keep the devices of an application's own context, and hide the rest of their platform."""
    devices = {id: device for id, device in live.devices.items() if device.key in keys}
    machine = replace(
        live.machine,
        devices=tuple(facts for facts in live.machine.devices if facts.id in devices),
        hidden=tuple(facts for facts in live.machine.devices if facts.id not in devices),
    )
    return live._replace(machine=machine, devices=devices)


def _under_run(live: LiveMachine, outer: OuterChoice) -> LiveMachine:
    """Keep the devices that `clpolicy run` chose, under the names that they have outside it."""
    kept, devices = [], {}
    outside = recognized(list(live.devices.values()), outer.devices)
    for facts, named in zip(live.machine.devices, outside, strict=True):
        if named:
            devices[named.id] = live.devices[facts.id]._replace(
                twin=named.twin, id=named.id, hardware=named.hardware, lease_keys=named.lease_keys
            )
            kept.append(replace(facts, id=named.id, hardware=named.hardware))

    hidden = []
    for known in outer.hidden:
        hidden.append(Facts(**{fact: known[fact] for fact in HIDDEN_FACTS if fact in known}))
    notes = (*live.machine.notes, "only the devices that `clpolicy run` or `env` chose are seen")
    machine = replace(live.machine, devices=tuple(kept), hidden=tuple(hidden), notes=notes)
    problems = live.other_problems if kept else [*live.other_problems, _CHOICE_IS_GONE]
    return live._replace(machine=machine, devices=devices, other_problems=problems)


def _with_measurements(live: LiveMachine, answers: Answers) -> LiveMachine:
    folder, devices = live.observed.cache_folder, live.machine.devices
    answers.require(each for device in devices for each in measurement_questions(device, folder))
    measured, warnings = [], []
    for device in devices:
        facts, of_this_device = with_measurements(device, folder, answers)
        measured.append(facts)
        warnings += of_this_device
    return live._replace(machine=replace(live.machine, devices=tuple(measured)), warnings=warnings)


def _numbered(platform: Platform, devices: Mapping[str, Device]) -> ListedPlatform:
    ids = {device.key: id for id, device in devices.items()}
    at = {device.position: ids.get(device.key, "") for device in platform.devices}
    in_order = tuple(at.get(position, "") for position in range(max(at, default=-1) + 1))
    return ListedPlatform(platform.name, in_order)


def _with_problems_worded(live: LiveMachine) -> LiveMachine:
    problems = worded([*live.driver_problems, *live.other_problems])
    return live._replace(machine=replace(live.machine, problems=tuple(problems)))


def observe_live_machine(runtime: Runtime, observer: Observer) -> LiveMachine:
    """Return the runtime's machine, with devices that can be used. Warn of damaged measurements."""
    live = observer.complete(partial(live_machine, observe_machine(runtime)))
    for warning in live.warnings:
        warn(warning)
    return with_handles(live, runtime)


def with_handles(live: LiveMachine, runtime: Runtime) -> LiveMachine:
    devices = {id: runtime.with_handles(device) for id, device in live.devices.items()}
    return live._replace(devices=devices)
