"""The variables under which any OpenCL program sees only some devices.

Loaders are told of one driver, ours, which loads those of the devices and hides their others. Where
that driver is lacking, they are told of just those drivers.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from ...errors import PolicyError, warn
from ...evaluation.denials import denied_among
from ...evaluation.variable_checks import variables_read_by
from ...facts.table import Facts
from ...facts.vendors import POCL_PLATFORM
from ...language.selection import resolve
from ...language.selectors import parse_selector, pyopencl_ctx
from ...machines.machine import Machine, hidden_data
from ...text import printable, series
from ..choosing.loop import Chooser
from ..drivers.live import LiveMachine
from ..drivers.records import Runtime
from ..environment import OuterChoice, read_environment
from ..opencl.devices import Device, Platform, renumbered, twins_among
from ..opencl.loader import (
    HIDING_LIBRARY,
    RUN_VARIABLE,
    LoaderSettings,
    Variables,
    conventions,
    embedded_drivers,
    from_any_folder,
    installed_drivers,
    wheel_drivers,
)
from ..system.folders import is_closed_to_commands
from ..system.host import keeps_empty_variables
from ..system.icd import heeds_its_variables
from .hiding import CannotHideError, hiding_library

_NAMES = (
    *("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OCL_ICD_PLATFORM_SORT", "POCL_DEVICES"),
    *("CLPOLICY_DRIVERS", "CLPOLICY_VISIBLE", "PYOPENCL_CTX", RUN_VARIABLE),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "OCL_ICD_DEFAULT_PLATFORM"),
)
_SELECTOR_VARIABLE = re.compile(r"CLPOLICY_(\w+_)?(DEVICES|ROLE_\w+)", re.ASCII)
_ELEVATED = "its driver is not registered, and an elevated process cannot be told of it"


def variables_to_show_only(
    chosen: Sequence[Facts],
    chooser: Chooser,
    holder: int | None = None,
    is_for_a_shell: bool = False,
) -> Variables:
    """Return the changes to this process's environment. `holder` is the number of its leases.

    Raises `PolicyError` if a device that is denied or broken would stay visible.
    """
    live, machine = chooser.live, chooser.evaluator.corrected
    runtime, environment = chooser.runtime, chooser.runtime.environment
    real, outer = environment.real, environment.outer or OuterChoice((), None, (), {})
    libraries = _libraries_of(chosen, live, runtime)
    chosen_ids = {facts.id for facts in chosen}
    devices = _as_counted_inside(chosen, live, libraries)
    changes: dict[str, str | None] = {**cuda_variables(chosen, machine, real)}
    cuda = changes.get("CUDA_VISIBLE_DEVICES")
    if cuda == "" and not keeps_empty_variables():
        # The driver would take an empty value for none, and show every card. No card is number -1.
        changes["CUDA_VISIBLE_DEVICES"] = "-1"
    try:
        changes |= _through_our_driver(devices, libraries, runtime)
    except CannotHideError as error:
        changes |= _through_whole_drivers(devices, libraries, live, runtime, cuda)
        _judge_what_stays_visible(chosen, chooser, libraries, changes, str(error))
    folder = changes.get("OCL_ICD_VENDORS")
    if folder:  # The platforms have new numbers, and the role's best device is on the first.
        changes["OCL_ICD_DEFAULT_PLATFORM"] = None
    if is_for_a_shell and folder and is_closed_to_commands(Path(folder)):
        warn(
            printable(f"these variables are for this user alone, since others cannot read {folder}")
        )
    changes |= _selectors_as_ids(machine, chosen, real)
    changes[RUN_VARIABLE] = OuterChoice(
        devices=tuple(devices),
        pyopencl_ctx=changes["PYOPENCL_CTX"],
        lease_holders=outer.lease_holders if holder is None else (*outer.lease_holders, holder),
        before={**{name: real.get(name) for name in (*changes, RUN_VARIABLE)}, **outer.before},
        obeyed=tuple(sorted(variables_read_by(chooser.policy).union(outer.obeyed) & real.keys())),
        hidden=tuple(hidden_data(facts) for facts in machine.whole if facts.id not in chosen_ids),
    ).as_text()
    return {name: new for name, new in changes.items() if new is not None or name in real}


def variables_to_restore() -> Variables:
    """Return the changes that bring back the variables as they were before `clpolicy env`."""
    environment = read_environment()
    before = environment.outer.before if environment.outer else {}
    ours = [name for name in before if _SELECTOR_VARIABLE.fullmatch(name)]
    return {name: before.get(name, environment.real.get(name)) for name in (*_NAMES, *ours)}


def _libraries_of(chosen: Sequence[Facts], live: LiveMachine, runtime: Runtime) -> list[str]:
    """Return the real drivers to load: those of these devices, as far as that is known."""
    real, working = runtime.environment.real, runtime.working
    drivers = [live.devices[facts.id].drivers for facts in chosen]
    names = [own[0] for own in drivers if own]
    if len(names) < len(drivers) and conventions().is_steerable:
        installed = installed_drivers(real)
        every = [driver.library for driver in (*installed, *embedded_drivers(installed, real))]
        names = list(working.settings.libraries or every)
    if runtime.environment.outer and real.get("CLPOLICY_DRIVERS"):
        names = real["CLPOLICY_DRIVERS"].split(":")  # among which twins have been counted
    real_ones = (name for name in names if not name.endswith(HIDING_LIBRARY))
    return list(map(from_any_folder, dict.fromkeys(real_ones)))


def _as_counted_inside(
    chosen: Sequence[Facts], live: LiveMachine, libraries: Sequence[str]
) -> list[Device]:
    """Return the chosen devices, with their twins counted among those that will be loaded."""
    listed = list(live.devices.values())
    if not live.observed.outer:  # an enclosing `run` has counted them already
        places = {device.id: _place_of(device, libraries) for device in listed}
        loaded = [device for device in listed if places[device.id] is not None]
        listed = renumbered(sorted(loaded, key=lambda device: places[device.id] or 0))
    by_id = {device.id: device for device in listed}
    devices = [by_id[facts.id]._replace(hardware=facts.hardware) for facts in chosen]
    # Twins go in their driver's order, which is all that tells them apart inside.
    twins = twins_among(devices)
    return [twins[device.fingerprint].pop(0) for device in devices]


def _place_of(device: Device, libraries: Sequence[str]) -> int | None:
    """Return the position of the first of these drivers that may show the device."""
    own = set(map(from_any_folder, device.drivers))
    return next((i for i, name in enumerate(libraries) if name in own), None) if own else 0


def _through_our_driver(
    devices: Sequence[Device], libraries: Sequence[str], runtime: Runtime
) -> dict[str, str | None]:
    environment, settings = runtime.environment, runtime.working.settings
    settings = settings._replace(libraries=(str(hiding_library(environment)),), keeps_order=True)
    if any(":" in name for name in libraries):
        raise CannotHideError("a driver's path holds a colon")
    on_the_first = [d for d in devices if d.platform_handle == devices[0].platform_handle]
    return settings.variables_for_commands(environment.store) | {
        "CLPOLICY_DRIVERS": ":".join(libraries),
        "CLPOLICY_VISIBLE": ",".join(f"{d.fingerprint:016x}.{d.twin}" for d in devices),
        "PYOPENCL_CTX": pyopencl_ctx([[0, position] for position in range(len(on_the_first))]),
    }


def _through_whole_drivers(
    devices: Sequence[Device],
    libraries: Sequence[str],
    live: LiveMachine,
    runtime: Runtime,
    cuda: str | None,
) -> dict[str, str | None]:
    """Return the variables that drop other drivers where possible, and name the devices.

    ``cuda`` is the value that the command gets for CUDA_VISIBLE_DEVICES, or None if that stays.
    """
    first, changes = devices[0], dict[str, str | None]()
    if conventions().is_steerable and not runtime.environment.outer:
        settings = LoaderSettings(tuple(libraries), runtime.working.settings.with_layers, True)
        changes = settings.variables_for_commands(runtime.environment.store)
        platform = _platform_under_its_driver_alone(first, runtime.listing)
        if wheel_drivers() and all(device.platform_name != POCL_PLATFORM for device in devices):
            changes["POCL_DEVICES"] = "none"  # pyopencl loads its wheel's PoCL whatever it is told
    elif added := set(first.drivers).intersection(runtime.working.settings.added):
        others = runtime.environment.real.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        changes["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [*added, *others]))
        platform = "0"  # a loader takes these first
        if not heeds_its_variables():
            warn(f"only programs that use clpolicy will see {printable(first.name)}: {_ELEVATED}")
    else:
        platform = live.machine.indices_by_id[first.id].partition(":")[0]
        if cuda == "":
            names = [each.name for each in runtime.listing]
            platform = platform_without_nvidias(int(platform), names)

    positions = [d.position for d in devices if d.platform_handle == first.platform_handle]
    if cuda and _obeys_cuda(first.platform_name):
        # The driver then shows only the chosen cards, and numbers them anew.
        positions = list(range(len(positions)))
    return changes | {"PYOPENCL_CTX": f"{platform}:{','.join(map(str, positions))}"}


def _platform_under_its_driver_alone(device: Device, listing: Sequence[Platform]) -> str:
    """Return what names a device's platform to pyopencl, once its driver is the first to load."""
    if not device.drivers:  # Then all drivers stay, in an order that is not known.
        return device.platform_name
    of_its_driver = [each.handle for each in listing if each.drivers == device.drivers]
    return str(list(dict.fromkeys(of_its_driver)).index(device.platform_handle))


def platform_without_nvidias(number: int, names: Sequence[str]) -> str:
    """Return what names a platform to pyopencl, once NVIDIA's driver is left with no card.

    ``names`` are the names of all platforms as they are now, and ``number`` is the wanted one's.

    On Linux, NVIDIA's platform vanishes with its last card, so the platforms after it get lower
    numbers. That has not been seen on other systems, so the name is safer than the new number. But
    pyopencl takes the last platform whose name contains the given text, and splits that at colons.
    Where the name would therefore mislead it, this returns the new number.
    """
    dropped = sum(map(_obeys_cuda, names[:number]))
    name = names[number]
    is_shadowed = any(name.lower() in later.lower() for later in names[number + 1 :])
    if dropped and not is_shadowed and ":" not in name:
        return name
    return str(number - dropped)


def _judge_what_stays_visible(
    chosen: Sequence[Facts],
    chooser: Chooser,
    libraries: Sequence[str],
    changes: Variables,
    why: str,
) -> None:
    """Refuse a device that is denied or broken, and warn of any other."""
    live, machine, ids = chooser.live, chooser.evaluator.corrected, {facts.id for facts in chosen}
    loaded = [*libraries, *(d.library for d in wheel_drivers() if "POCL_DEVICES" not in changes)]
    visible = [
        facts
        for facts in machine.devices
        if facts.id not in ids
        and (
            "OCL_ICD_VENDORS" not in changes
            or _place_of(live.devices[facts.id], loaded) is not None
        )
        and not ("CUDA_VISIBLE_DEVICES" in changes and _obeys_cuda(facts.platform))
    ]
    working = chooser.runtime.working
    if not working.settings.source.asks_the_loader:  # which the command will ask
        broken = "; ".join(str(p) for p in working.problems if not p.is_used)
        raise PolicyError(
            printable(f"the command would load a broken driver, since {why}: {broken}")
        )
    denied = denied_among(chooser.policy.deny, machine.whole)
    for facts in visible:
        reason = machine.state.unavailable.get(facts.id) or next(iter(denied[facts.id]), None)
        if reason and facts.id not in chooser.findings.busy:
            subject = f"{facts.name} ({facts.id}) must not be used ({reason})"
            raise PolicyError(printable(f"{subject}, and it cannot be hidden: {why}"))
    if visible:
        warn(printable(f"{series(facts.name for facts in visible)} may stay visible: {why}"))


def _selectors_as_ids(
    machine: Machine, chosen: Sequence[Facts], environ: Mapping[str, str]
) -> dict[str, str]:
    """Rewrite numbers and lists as ids, because the command will see and count fewer devices."""
    changes, visible = {}, {facts.id for facts in chosen}
    for name in filter(_SELECTOR_VARIABLE.fullmatch, environ):
        with suppress(PolicyError):  # which is for the command to report
            selector = parse_selector(environ[name], name)
            if selector.depends_on_the_listing:
                selection = resolve(selector, machine.as_counted)
                named = selection.among(machine.devices)
                # Each term of a pin must name a device, so the hidden ones go.
                kept = [device for device in named if device.id in visible] or named
                terms = (
                    ", ".join(d.id for d in own) for _, own in groupby(kept, selection.place_of)
                )
                if kept:
                    changes[name] = ",".join(f"{{id: [{ids}]}}" for ids in terms)
                elif not selection.idle:  # Its `!` terms have taken every device away.
                    changes[name] = "!all"
    return changes


def cuda_variables(
    chosen: Sequence[Facts], machine: Machine, environ: Mapping[str, str]
) -> dict[str, str]:
    """Return CUDA_VISIBLE_DEVICES, and what keeps it from misleading HIP, which reads it too."""
    cards = [facts for facts in machine.devices if facts.vendor == "nvidia"]
    own, given = [f for f in chosen if f.vendor == "nvidia"], environ.get("CUDA_VISIBLE_DEVICES")
    if not cards or not all(facts.uuid for facts in own):
        return {}
    names = [f"GPU-{facts.uuid}" for facts in own]
    if own and _is_partitioned(cards, environ):
        # OpenCL does not say whether its UUID is an instance's or the card's, unless this shows it.
        names = [f"MIG-{facts.uuid}" for facts in own]
        if not set(names) <= set((given or "").split(",")):
            return {}
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names)}
    amds = {f.hardware for f in machine.devices if f.vendor == "amd" and "gpu" in f.type}
    if amds and "HIP_VISIBLE_DEVICES" not in environ:
        every = ",".join(map(str, range(len(amds))))
        variables["HIP_VISIBLE_DEVICES"] = every if given is None else given
    return variables


def _obeys_cuda(platform: str | None) -> bool:
    """Return True if the platform of this name shows only the cards of CUDA_VISIBLE_DEVICES."""
    return (platform or "").startswith("NVIDIA")


def _is_partitioned(cards: Sequence[Facts], environ: Mapping[str, str]) -> bool:
    """Whether there is any sign of MIG."""
    named = [environ.get(name, "") for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")]
    addresses = [(card.platform, card.pci) for card in cards if card.pci]
    return (
        any(re.search(r"MIG-|[0-9]:[0-9]", text) for text in named)
        or any(re.search(r"\bMIG\b", card.name) for card in cards)
        or len(set(addresses)) < len(addresses)
    )
