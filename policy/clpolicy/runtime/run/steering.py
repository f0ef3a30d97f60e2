"""Make the environment variables under which any OpenCL program sees only some devices.

`launching.py` calls this for ``clpolicy run`` and ``clpolicy env``. A *loader* is the library that
programs know as OpenCL, and its variables tell it which drivers to load. There are two ways:

1. Loaders are told only of the *hiding driver*, which is ours. It loads the real drivers of the
   chosen devices, and hides their other devices. See `hiding.c`.
2. Where the hiding driver is lacking, loaders are told of just the chosen devices' drivers, if they
   are *steerable*, which means that they can be told. Other devices may then stay visible, which
   gives a warning or an error.

Either way, PYOPENCL_CTX is set too, so that pyopencl takes the chosen devices without asking.

The hiding driver knows a device by its *fingerprint*, which is a hash of its names. Equal cards can
have the same fingerprint. They are *twins*, and are told apart by their order in the listing.

The command may use clpolicy too, or be another ``run``. So CLPOLICY_RUN hands the choice down as an
`OuterChoice`, and the *outer* choice below is the one that this process has been handed itself.

A result is a mapping of *changes*, in which None means that the variable is to be unset.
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
from ...language.selection import Selection, resolve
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
from .cuda import cuda_variables, obeys_cuda, platform_without_nvidias
from .hiding import CannotHideError, hiding_library

# These are the variables that `env` may set, beside those that hold selectors.
_STEERING_VARIABLES = (
    "OCL_ICD_VENDORS",
    "OCL_ICD_FILENAMES",
    "OCL_ICD_PLATFORM_SORT",
    "POCL_DEVICES",
    "CLPOLICY_DRIVERS",
    "CLPOLICY_VISIBLE",
    "PYOPENCL_CTX",
    RUN_VARIABLE,
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "OCL_ICD_DEFAULT_PLATFORM",
)
# This matches any policy's variables that hold a selector, which names devices as `gpu:1` does.
_SELECTOR_VARIABLE = re.compile(r"CLPOLICY_(\w+_)?(DEVICES|ROLE_\w+)", re.ASCII)
# On Windows, a loader ignores its variables in a process that runs as an administrator.
_ELEVATED = "its driver is not registered, and an elevated process cannot be told of it"


def variables_to_show_only(
    chosen: Sequence[Facts],
    chooser: Chooser,
    holder: int | None = None,
    is_for_a_shell: bool = False,
) -> Variables:
    """Return the changes to this process's environment under which only ``chosen`` are visible.

    ``chooser`` has made the choice, and knows the machine and its drivers. ``holder`` is the number
    by which the table of leases knows this job, if it has entries there. ``is_for_a_shell`` says
    that ``env`` will print the variables, so that they may reach another user's program.

    Raises PolicyError if a device would stay visible though it is broken or a ``deny`` names it.
    """
    live = chooser.live
    runtime = chooser.runtime
    machine = chooser.evaluator.corrected
    real = runtime.environment.real
    libraries = _libraries_of(chosen, live, runtime)
    devices = _as_counted_inside(chosen, live, libraries)

    changes: dict[str, str | None] = dict(cuda_variables(chosen, machine, real))
    cuda_devices = changes.get("CUDA_VISIBLE_DEVICES")
    if cuda_devices == "" and not keeps_empty_variables():
        # Here NVIDIA's driver would take the empty variable for an unset one, and show every card.
        # No card has the number -1, so that value hides them all.
        changes["CUDA_VISIBLE_DEVICES"] = "-1"

    try:
        changes |= _through_the_hiding_driver(devices, libraries, runtime)
    except CannotHideError as error:
        changes |= _through_whole_drivers(devices, libraries, live, runtime, cuda_devices)
        _judge_what_stays_visible(chosen, chooser, libraries, changes, why=str(error))

    folder = changes.get("OCL_ICD_VENDORS")
    if folder:
        # The platforms have new numbers, and the role's best device is on the first platform.
        changes["OCL_ICD_DEFAULT_PLATFORM"] = None
        if is_for_a_shell and is_closed_to_commands(Path(folder)):
            text = f"these variables are for this user alone, since others cannot read {folder}"
            warn(printable(text))

    changes |= _selectors_as_ids(machine, chosen, real)
    changes[RUN_VARIABLE] = _choice_to_hand_down(devices, chooser, holder, changes).as_text()

    needed = {}
    for name, value in changes.items():
        if value is not None or name in real:  # A variable that is not set need not be unset.
            needed[name] = value
    return needed


def variables_to_restore() -> Variables:
    """Return the changes that bring back the variables as they were before ``clpolicy env``."""
    environment = read_environment()
    before = environment.outer.before if environment.outer else {}
    selector_variables = filter(_SELECTOR_VARIABLE.fullmatch, before)

    changes = {}
    for name in (*_STEERING_VARIABLES, *selector_variables):
        changes[name] = before.get(name, environment.real.get(name))
    return changes


def _choice_to_hand_down(
    devices: Sequence[Device], chooser: Chooser, holder: int | None, changes: Variables
) -> OuterChoice:
    """Return what clpolicy inside the command must know of this choice, and of any outer one."""
    environment = chooser.runtime.environment
    outer = environment.outer or OuterChoice((), None, (), {})

    lease_holders = outer.lease_holders
    if holder is not None:
        lease_holders = (*lease_holders, holder)

    # The outer record wins, so that `env --unset` goes back to before the first `env`.
    before = {name: environment.real.get(name) for name in (*changes, RUN_VARIABLE)}
    before.update(outer.before)

    # The command's own policy may lack the roles that these variables name, and must not take the
    # variables for typing mistakes.
    meant_for_outside = variables_read_by(chooser.policy).union(outer.obeyed)

    chosen_ids = {device.id for device in devices}
    hidden = []
    for facts in chooser.evaluator.corrected.whole:
        if facts.id not in chosen_ids:
            hidden.append(hidden_data(facts))

    return OuterChoice(
        devices=tuple(devices),
        pyopencl_ctx=changes["PYOPENCL_CTX"],
        lease_holders=lease_holders,
        before=before,
        obeyed=tuple(sorted(meant_for_outside & environment.real.keys())),
        hidden=tuple(hidden),
    )


# Which drivers the command loads, and how it will count their devices.


def _libraries_of(chosen: Sequence[Facts], live: LiveMachine, runtime: Runtime) -> list[str]:
    """Return the real drivers to load: those of the chosen devices, as far as that is known."""
    environment = runtime.environment
    names: list[str] = []
    for facts in chosen:
        names += live.devices[facts.id].drivers[:1]

    # If the driver of some device is not known, all drivers that work must be loaded.
    if len(names) < len(chosen) and conventions().is_steerable:
        installed = installed_drivers(environment.real)
        embedded = embedded_drivers(installed, environment.real)
        every_library = [driver.library for driver in (*installed, *embedded)]
        names = list(runtime.working.settings.libraries or every_library)

    # An outer choice has numbered the twins among its drivers, so the same drivers must be loaded.
    if environment.outer and environment.real.get("CLPOLICY_DRIVERS"):
        names = environment.real["CLPOLICY_DRIVERS"].split(":")

    real_drivers = [name for name in names if not name.endswith(HIDING_LIBRARY)]
    return list(map(from_any_folder, dict.fromkeys(real_drivers)))


def _as_counted_inside(
    chosen: Sequence[Facts], live: LiveMachine, libraries: Sequence[str]
) -> list[Device]:
    """Return the chosen devices, with each twin numbered as the hiding driver will count it.

    The hiding driver counts twins only among the ``libraries`` that it loads, in their order.
    """
    listed = list(live.devices.values())
    if not live.observed.outer:  # An outer choice has counted the twins already.
        positions = {}
        for device in listed:
            position = _position_of_driver(device, libraries)
            if position is not None:
                positions[device.id] = position
        loaded = [device for device in listed if device.id in positions]
        listed = renumbered(sorted(loaded, key=lambda device: positions[device.id]))

    by_id = {device.id: device for device in listed}
    devices = [by_id[facts.id]._replace(hardware=facts.hardware) for facts in chosen]

    # The devices stay best first, but twins swap places so as to be in their driver's order. That
    # order is all that tells them apart inside the command.
    twins = twins_among(devices)
    ordered = []
    for device in devices:
        ordered.append(twins[device.fingerprint].pop(0))
    return ordered


def _position_of_driver(device: Device, libraries: Sequence[str]) -> int | None:
    """Return the position of the first of these drivers that may show the device, or else None.

    Any driver may show a device whose driver is not known, so the result for such a device is 0.
    """
    own_drivers = set(map(from_any_folder, device.drivers))
    if not own_drivers:
        return 0
    for position, library in enumerate(libraries):
        if library in own_drivers:
            return position
    return None


# The first way.


def _through_the_hiding_driver(
    devices: Sequence[Device], libraries: Sequence[str], runtime: Runtime
) -> dict[str, str | None]:
    """Return the changes that lead loaders to the hiding driver, or raise CannotHideError."""
    environment = runtime.environment
    library = str(hiding_library(environment))
    if any(":" in name for name in libraries):  # Colons separate the paths in CLPOLICY_DRIVERS.
        raise CannotHideError("a driver's path holds a colon")
    settings = runtime.working.settings._replace(libraries=(library,), keeps_order=True)

    # Inside, the best device's platform is number 0. A context cannot span platforms, so
    # PYOPENCL_CTX names only the devices of that one.
    count = len(_on_the_first_platform(devices))
    return settings.variables_for_commands(environment.store) | {
        "CLPOLICY_DRIVERS": ":".join(libraries),
        "CLPOLICY_VISIBLE": ",".join(f"{each.fingerprint:016x}.{each.twin}" for each in devices),
        "PYOPENCL_CTX": pyopencl_ctx([[0, position] for position in range(count)]),
    }


def _on_the_first_platform(devices: Sequence[Device]) -> list[Device]:
    """Return the first device, and the others that are on its platform."""
    return [device for device in devices if device.platform_handle == devices[0].platform_handle]


# The second way.


def _through_whole_drivers(
    devices: Sequence[Device],
    libraries: Sequence[str],
    live: LiveMachine,
    runtime: Runtime,
    cuda_devices: str | None,
) -> dict[str, str | None]:
    """Return the changes that drop other drivers where possible, and name the devices to pyopencl.

    ``cuda_devices`` is the value that the command gets for CUDA_VISIBLE_DEVICES, or None if that
    variable stays as it is.
    """
    first = devices[0]
    environment = runtime.environment
    changes: dict[str, str | None] = {}
    # These are drivers that are not registered with the loader, and that clpolicy has added itself.
    added = set(first.drivers).intersection(runtime.working.settings.added)

    if conventions().is_steerable and not environment.outer:
        # The loader can be told to load only the chosen devices' drivers.
        with_layers = runtime.working.settings.with_layers
        settings = LoaderSettings(tuple(libraries), with_layers, keeps_order=True)
        changes = settings.variables_for_commands(environment.store)
        platform = _platform_under_its_driver_alone(first, runtime.listing)
        # pyopencl loads the CPU driver from `pyopencl[pocl]` whatever the loader is told. So that
        # driver itself is told to show no device.
        if wheel_drivers() and all(device.platform_name != POCL_PLATFORM for device in devices):
            changes["POCL_DEVICES"] = "none"
    elif added:
        # The loader can only be told of more drivers. It lists those before the registered ones.
        others = environment.real.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        changes["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, [*added, *others]))
        platform = "0"
        if not heeds_its_variables():
            warn(f"only programs that use clpolicy will see {printable(first.name)}: {_ELEVATED}")
    else:
        # The command will see the platforms that this process sees, unless NVIDIA's vanishes.
        platform = live.machine.indices_by_id[first.id].partition(":")[0]
        if cuda_devices == "":
            names = [each.name for each in runtime.listing]
            platform = platform_without_nvidias(int(platform), names)

    positions = [device.position for device in _on_the_first_platform(devices)]
    if cuda_devices and obeys_cuda(first.platform_name):
        # The driver then shows only the chosen cards, and numbers them anew.
        positions = list(range(len(positions)))
    return changes | {"PYOPENCL_CTX": f"{platform}:{','.join(map(str, positions))}"}


def _platform_under_its_driver_alone(device: Device, listing: Sequence[Platform]) -> str:
    """Return what names a device's platform to pyopencl, once its driver is the first to load."""
    if not device.drivers:  # Then all drivers stay, in an order that is not known.
        return device.platform_name
    handles = [platform.handle for platform in listing if platform.drivers == device.drivers]
    distinct_handles = list(dict.fromkeys(handles))  # A platform may be listed twice.
    return str(distinct_handles.index(device.platform_handle))


def _judge_what_stays_visible(
    chosen: Sequence[Facts],
    chooser: Chooser,
    libraries: Sequence[str],
    changes: Variables,
    why: str,
) -> None:
    """Warn of the other devices that the command will still see under these changes.

    Raises PolicyError instead if such a device is denied or broken, or if the command would load a
    broken driver. ``why`` says why the hiding driver cannot be used.
    """
    machine = chooser.evaluator.corrected
    visible = _still_visible(chosen, chooser, libraries, changes)

    # This process has had to bypass the loader, to keep a broken driver out. The command will not.
    working = chooser.runtime.working
    if not working.settings.source.asks_the_loader:
        broken = "; ".join(str(problem) for problem in working.problems if not problem.is_used)
        raise PolicyError(
            printable(f"the command would load a broken driver, since {why}: {broken}")
        )

    denied = denied_among(chooser.policy.deny, machine.whole)
    for facts in visible:
        reason = machine.state.unavailable.get(facts.id)
        if not reason and denied[facts.id]:
            reason = denied[facts.id][0]
        # A busy card is unavailable only because it refuses a context for now, which does no harm.
        if reason and facts.id not in chooser.knowledge.busy:
            subject = f"{facts.name} ({facts.id}) must not be used ({reason})"
            raise PolicyError(printable(f"{subject}, and it cannot be hidden: {why}"))

    if visible:
        warn(printable(f"{series(facts.name for facts in visible)} may stay visible: {why}"))


def _still_visible(
    chosen: Sequence[Facts], chooser: Chooser, libraries: Sequence[str], changes: Variables
) -> list[Facts]:
    """Return the devices that are not chosen, and that these changes do not hide."""
    loaded = list(libraries)
    if "POCL_DEVICES" not in changes:
        loaded += [driver.library for driver in wheel_drivers()]

    chosen_ids = {facts.id for facts in chosen}
    visible = []
    for facts in chooser.evaluator.corrected.devices:
        if facts.id in chosen_ids:
            continue
        is_driver_dropped = (
            "OCL_ICD_VENDORS" in changes
            and _position_of_driver(chooser.live.devices[facts.id], loaded) is None
        )
        is_hidden_by_cuda = "CUDA_VISIBLE_DEVICES" in changes and obeys_cuda(facts.platform)
        if not is_driver_dropped and not is_hidden_by_cuda:
            visible.append(facts)
    return visible


# The selectors that the command inherits.


def _selectors_as_ids(
    machine: Machine, chosen: Sequence[Facts], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return new values for the variables whose selectors have numbers or lists.

    The command will see fewer devices, so ``gpu:1`` would mean another device there, or none. An id
    keeps its meaning.
    """
    chosen_ids = {facts.id for facts in chosen}
    changes = {}
    for name in filter(_SELECTOR_VARIABLE.fullmatch, environ):
        # A wrong selector is left as it is, for the command to report.
        with suppress(PolicyError):
            selector = parse_selector(environ[name], name)
            if selector.depends_on_the_listing:
                text = _as_ids(resolve(selector, machine.as_counted), machine, chosen_ids)
                if text:
                    changes[name] = text
    return changes


def _as_ids(selection: Selection, machine: Machine, chosen_ids: set[str]) -> str | None:
    """Write a selector anew, with a list of ids for each term. None means to leave it as it is."""
    named = selection.among(machine.devices)
    if not named:
        if selection.idle:  # It has terms that name nothing here, and will name nothing there.
            return None
        return "!all"  # Its `!` terms have taken every device away, as this selector does.

    # In a role's variable, each term of a list must name a device, so the hidden devices are left
    # out. If all are hidden, they stay, so that the selector still names none of the others.
    kept = [device for device in named if device.id in chosen_ids] or named
    terms = []
    for _, devices in groupby(kept, selection.place_of):
        ids = ", ".join(device.id for device in devices)
        terms.append(f"{{id: [{ids}]}}")
    return ",".join(terms)
