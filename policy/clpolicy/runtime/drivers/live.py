"""Make the `Machine` that a policy is evaluated on, from what the drivers have listed.

The *live machine* is the computer that this process runs on, as opposed to one that is read from a
file. `live_machine` builds it from an `ObservedMachine`, which holds the drivers' raw answers:

1. Each device gets its facts, and the drivers' problems are collected.
2. Only the devices that this process may see are kept. That is fewer if the application has passed
   in a context of its own, or if the process runs under `clpolicy run`.
3. The measurements that `clpolicy bench` has stored are added to the facts.

Two additions cost more, and are made only where they matter. `with_missing` adds the *missing
GPUs*, which the system shows and OpenCL does not list. `with_addresses` adds PCI addresses.

An *added* driver is one that is installed but not registered, and that clpolicy loads all the same.
A device has three kinds of name: its ``id``, its ``hardware``, which is the same under every driver
of one card, and its *lease keys*, by which processes reserve that card.

These functions are pure. They learn of files and of the system through `Answers`, and raise
`NotObservedError` for an answer that is lacking; see `observing/observer.py`. For example,
``answers[CARDS,]`` gives the GPUs that the system shows. Only `observe_live_machine` looks at the
world, for the callers that have no policy.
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
from ..opencl.faults import Fault
from .facts import identified
from .measurements import measurement_questions, with_measurements
from .problems import Problem
from .records import ObservedMachine, Runtime, observe_machine

_CHOICE_IS_GONE = (
    "the devices that `clpolicy env` or `run` chose are gone, as after a change of drivers or a "
    'reboot; undo it with: eval "$(clpolicy env --unset)"'
)


class LiveMachine(NamedTuple):
    """The machine that a policy sees, with the runtime's own records of its devices."""

    observed: ObservedMachine  # All the other fields are made from this.
    # The machine's ``problems`` are the words for ``driver_problems`` and ``other_problems``.
    machine: Machine
    devices: Mapping[str, Device]  # These are by id. They have no handles until `with_handles`.

    driver_problems: Sequence[Problem] = ()  # These were found by trying the drivers in a child.
    other_problems: Sequence[str] = ()
    # These are the ``driver_problems`` that the diagnosis of a missing GPU explains better.
    covered: Sequence[Problem] = ()
    warnings: Sequence[str] = ()  # There is one for each damaged file of measurements.
    has_looked_for_missing: bool = False

    @property
    def problems_to_warn_of(self) -> list[str]:
        """The words for the problems that no warning of a missing GPU will cover."""
        uncovered = [problem for problem in self.driver_problems if problem not in self.covered]
        return worded([*uncovered, *self.other_problems])


def live_machine(observed: ObservedMachine, answers: Answers) -> LiveMachine:
    """Make facts of the listed devices, and keep the devices that this process may see."""
    live = _with_every_device(observed)
    if observed.visible is not None:
        live = _narrowed_to_a_context(live, observed.visible)
    elif observed.outer:
        live = _narrowed_to_the_outer_choice(live, observed.outer)
    live = _with_stored_measurements(live, answers)

    listing = tuple(_as_listed_platform(platform, live.devices) for platform in observed.listing)
    live = live._replace(machine=replace(live.machine, listing=listing))
    return _with_problems_worded(live)


def with_missing(live: LiveMachine, answers: Answers) -> LiveMachine:
    """Return the machine with its missing GPUs. A second call changes nothing.

    This also finds out which of the drivers' problems those GPUs explain.
    """
    if live.has_looked_for_missing:
        return live
    live = live._replace(has_looked_for_missing=True)
    if not answers[CARDS,]:
        return live

    from .gpu_search import find_missing, gpu_behind  # The diagnosis is large, and seldom needed.

    working = live.observed.working
    added_libraries = {driver.library for driver in working.added}
    through_added = []
    for id, device in live.devices.items():
        if added_libraries.intersection(device.drivers):
            through_added.append(id)
    missing = find_missing(working, live.machine.devices, through_added, answers)

    problems = []
    covered = []
    for problem in live.driver_problems:
        gpu = gpu_behind(problem, missing)
        # A driver may answer with an error where its card is hidden on purpose. That is no problem.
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

    This is called only if some condition or selector tests an address. So the devices keep their
    ids, hardware and lease keys, which must not depend on what a policy tests.
    """
    if all(device.pci or "gpu" not in device.type for device in machine.devices):
        return machine

    from ...diagnosis.comparing import addresses_by_hardware

    addresses = addresses_by_hardware(answers[CARDS,], machine.whole)

    def with_address(device: Facts) -> Facts:
        if device.pci or device.hardware not in addresses:
            return device
        return replace(device, pci=addresses[device.hardware], derived=(*device.derived, "pci"))

    return replace(
        machine,
        devices=tuple(map(with_address, machine.devices)),
        hidden=tuple(map(with_address, machine.hidden)),
    )


def worded(problems: Sequence[Problem | str]) -> list[str]:
    """Return each problem as a text that is safe to print, whatever a driver has put into it."""
    return [printable(str(problem)) for problem in problems]


def observe_live_machine(runtime: Runtime, observer: Observer) -> LiveMachine:
    """Return the runtime's machine, with handles on its devices, and warn of damaged measurements.

    The ``observer`` looks up whatever `live_machine` asks for.
    """
    live = observer.complete(partial(live_machine, observe_machine(runtime)))
    for warning in live.warnings:
        warn(warning)
    return with_handles(live, runtime)


def with_handles(live: LiveMachine, runtime: Runtime) -> LiveMachine:
    """Give the devices back the handles that an observation leaves out, so they can be used."""
    devices = {id: runtime.with_handles(device) for id, device in live.devices.items()}
    return live._replace(devices=devices)


def _with_every_device(observed: ObservedMachine) -> LiveMachine:
    """Return the machine of all listed devices, with the problems and notes on their drivers."""
    working = observed.working
    listing = observed.listing
    if observed.visible is not None:
        # Only the platform of the application's context was listed. The others are placeholders.
        listing = [platform for platform in listing if platform.devices]
    found = identified(listing, observed.host)

    driver_problems = []
    known_faults: set[Fault] = set()
    for problem in working.problems:
        known_faults.update(problem.cause)
        # The fault of a single device is reported later, if that device is passed over for it.
        is_only_of_devices = problem.is_used and all(fault.device for fault in problem.cause)
        if not is_only_of_devices:
            driver_problems.append(problem)

    # Listing in this process meets the same errors as the child did, which are reported only once.
    other_problems = [f"a driver {fault}" for fault in observed.faults if fault not in known_faults]

    notes = [_note_on_an_added_driver(driver.library) for driver in working.added]
    if working.why_not_isolated:
        notes.append(f"drivers were not isolated: {working.why_not_isolated}")

    machine = Machine(tuple(facts for facts, _ in found), notes=tuple(notes))
    devices = {device.id: device for _, device in found}
    return LiveMachine(observed, machine, devices, driver_problems, other_problems)


def _note_on_an_added_driver(library: str) -> str:
    note = f"the driver {library} is not registered, and clpolicy has added it"
    if command():  # The user of a frozen application does not have our commands.
        note += f"; `{command()} doctor` tells how to register it for other programs"
    return note


def _narrowed_to_a_context(live: LiveMachine, keys: Sequence[str]) -> LiveMachine:
    """Keep the devices of an application's own context, and hide the rest of their platform."""
    devices = {id: device for id, device in live.devices.items() if device.key in keys}

    kept = []
    hidden = []
    for facts in live.machine.devices:
        if facts.id in devices:
            kept.append(facts)
        else:
            hidden.append(facts)

    machine = replace(live.machine, devices=tuple(kept), hidden=tuple(hidden))
    return live._replace(machine=machine, devices=devices)


def _narrowed_to_the_outer_choice(live: LiveMachine, outer: OuterChoice) -> LiveMachine:
    """Keep the devices that an enclosing `clpolicy run` or `env` has chosen.

    Hiding a device can change the names of the devices that are identical to it. So each device
    gets back the id, the hardware and the lease keys that it has outside.
    """
    kept = []
    devices = {}
    matches = recognized(list(live.devices.values()), outer.devices)
    for facts, outside in zip(live.machine.devices, matches, strict=True):
        if outside is None:
            continue
        kept.append(replace(facts, id=outside.id, hardware=outside.hardware))
        devices[outside.id] = live.devices[facts.id]._replace(
            twin=outside.twin,
            id=outside.id,
            hardware=outside.hardware,
            lease_keys=outside.lease_keys,
        )

    # `run` hands down a few facts of the devices that it hides, since a policy may name those.
    hidden = []
    for handed_down in outer.hidden:
        values = {fact: handed_down[fact] for fact in HIDDEN_FACTS if fact in handed_down}
        hidden.append(Facts(**values))

    problems = live.other_problems
    if not kept:
        problems = [*problems, _CHOICE_IS_GONE]

    notes = (*live.machine.notes, "only the devices that `clpolicy run` or `env` chose are seen")
    machine = replace(live.machine, devices=tuple(kept), hidden=tuple(hidden), notes=notes)
    return live._replace(machine=machine, devices=devices, other_problems=problems)


def _with_stored_measurements(live: LiveMachine, answers: Answers) -> LiveMachine:
    """Add to each device's facts what `clpolicy bench` has measured on it."""
    cache_folder = live.observed.cache_folder

    # Ask for all the files at once, or the caller would be run again for each of them.
    questions = []
    for device in live.machine.devices:
        questions += measurement_questions(device, cache_folder)
    answers.require(questions)

    devices = []
    warnings = []
    for device in live.machine.devices:
        measured, its_warnings = with_measurements(device, cache_folder, answers)
        devices.append(measured)
        warnings += its_warnings
    return live._replace(machine=replace(live.machine, devices=tuple(devices)), warnings=warnings)


def _as_listed_platform(platform: Platform, devices: Mapping[str, Device]) -> ListedPlatform:
    """Return a platform with its devices' ids in the positions that pyopencl counts.

    A position holds "" if its device is not among ``devices``, or could not answer the queries.
    """
    ids_by_key = {device.key: id for id, device in devices.items()}
    last_position = max((device.position for device in platform.devices), default=-1)

    ids = [""] * (last_position + 1)
    for device in platform.devices:
        ids[device.position] = ids_by_key.get(device.key, "")
    return ListedPlatform(platform.name, tuple(ids))


def _with_problems_worded(live: LiveMachine) -> LiveMachine:
    """Bring the texts in `Machine.problems` up to date with the records of the problems."""
    problems = worded([*live.driver_problems, *live.other_problems])
    return live._replace(machine=replace(live.machine, problems=tuple(problems)))
