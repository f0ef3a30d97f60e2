"""The variables under which any OpenCL program sees only some devices.

The loader is told to load only their drivers, and our layer in C hides the other devices of those.
The layer knows a device by a hash of its names, and by its number among its twins, which are the
devices that have the same hash.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ...errors import PolicyError, warn
from ...evaluation.overrides import variables_read_by
from ...facts.table import Facts
from ...language.selectors import Indices, parse_selector, pyopencl_ctx
from ...machines.machine import Machine
from ...text import printable, series
from ..choosing.loop import Chooser
from ..drivers.probe import LiveMachine
from ..environment import OuterChoice, read_environment, users_layers
from ..opencl.devices import Device, renumbered, twins_among
from ..opencl.loader import RUN_VARIABLE, LoaderSettings, Variables, changed
from .layer import NoLayerError, compiled_layer
from .views import View, views_under

_NAMES = (
    *("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_LAYERS", "CLPOLICY_VISIBLE"),
    *("PYOPENCL_CTX", "CUDA_VISIBLE_DEVICES", RUN_VARIABLE),
)
_SELECTOR_VARIABLE = re.compile(r"CLPOLICY_(DEVICES|(\w+_)?ROLE_\w+)", re.ASCII)


def variables_to_show_only(
    chosen: Sequence[Facts], chooser: Chooser, holds_leases: bool
) -> Variables:
    """Return the changes to this process's environment. Warns of what may stay visible."""
    live, machine, environment = (
        chooser.live,
        chooser.evaluator.corrected,
        chooser.request.environment,
    )
    real, outer = environment.real, environment.outer
    settings = _loader_settings(chosen, live)
    devices = _as_the_layer_counts(chosen, live, settings)

    changes = settings.variables_for_commands(environment.store)
    changes |= _cuda(chosen, machine, real) | _selectors_as_ids(machine, real)
    why_visible = None
    try:
        # Ours goes last, where it sees the devices as the user's own layers show them.
        layers = [*users_layers(changed(real, changes)), str(compiled_layer(environment))]
        changes["OPENCL_LAYERS"] = ":".join(layers)
        changes["CLPOLICY_VISIBLE"] = ",".join(f"{d.fingerprint:016x}.{d.twin}" for d in devices)
    except NoLayerError as error:
        why_visible = str(error)

    views = views_under(changed(real, changes), devices, live)
    _warn_of_mismatches(views, devices, machine, why_visible)
    if views and (places := [place for place in views[0].places if place]):
        changes["PYOPENCL_CTX"] = pyopencl_ctx(places)
    else:
        changes["PYOPENCL_CTX"] = _unverified_pyopencl_ctx(
            devices, machine, settings, not why_visible
        )

    outer = outer or OuterChoice((), None, (), {})
    changes[RUN_VARIABLE] = OuterChoice(
        devices=tuple(devices),
        pyopencl_ctx=changes["PYOPENCL_CTX"],
        lease_holders=(*outer.lease_holders, os.getpid()) if holds_leases else outer.lease_holders,
        before={**{name: real.get(name) for name in (*changes, RUN_VARIABLE)}, **outer.before},
        obeyed=tuple(sorted(variables_read_by(chooser.policy).union(outer.obeyed) & real.keys())),
    ).as_text()
    return {name: new for name, new in changes.items() if new is not None or name in real}


def variables_to_restore() -> Variables:
    """Return the changes that bring back the variables as they were before `clpolicy env`."""
    environment = read_environment()
    before = environment.outer.before if environment.outer else {}
    ours = [name for name in before if _SELECTOR_VARIABLE.fullmatch(name)]
    return {name: before.get(name, environment.real.get(name)) for name in (*_NAMES, *ours)}


def _loader_settings(chosen: Sequence[Facts], live: LiveMachine) -> LoaderSettings:
    """Load only the drivers of these devices, where it is known which those are."""
    settings = live.trials.working.settings
    drivers = [live.devices[facts.id].drivers for facts in chosen]
    if all(drivers):
        return settings._replace(libraries=tuple(dict.fromkeys(names[0] for names in drivers)))
    return settings


def _as_the_layer_counts(
    chosen: Sequence[Facts], live: LiveMachine, settings: LoaderSettings
) -> list[Device]:
    """Return the chosen devices, with their twins counted among those that will be loaded."""
    listed, loaded = list(live.devices.values()), set(settings.libraries or ())
    if not live.trials.environment.outer:  # an enclosing `run` has counted them already
        listed = renumbered(
            d for d in listed if not (loaded and d.drivers) or loaded & {*d.drivers}
        )
    by_id = {device.id: device for device in listed}
    devices = [by_id[facts.id]._replace(hardware=facts.hardware) for facts in chosen]
    # Twins go in their driver's order, which is all that tells them apart inside.
    twins = twins_among(devices)
    return [twins[device.fingerprint].pop(0) for device in devices]


def _cuda(chosen: Sequence[Facts], machine: Machine, environ: Mapping[str, str]) -> dict[str, str]:
    """Return CUDA_VISIBLE_DEVICES. It is left alone with no NVIDIA card, since HIP reads it too."""
    uuids = [facts.uuid for facts in chosen if facts.vendor == "nvidia"]
    if not all(uuids) or not any(facts.vendor == "nvidia" for facts in machine.devices):
        return {}
    given = environ.get("CUDA_VISIBLE_DEVICES", "")
    names = (f"MIG-{uuid}" if f"MIG-{uuid}" in given else f"GPU-{uuid}" for uuid in uuids)
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def _selectors_as_ids(machine: Machine, environ: Mapping[str, str]) -> dict[str, str]:
    """Rewrite selectors `P:D` as ids, because the command will number the devices anew."""
    changes, ids = {}, machine.ids_by_indices or {}
    for name in filter(_SELECTOR_VARIABLE.fullmatch, environ):
        with suppress(PolicyError):  # which is for the command to report
            match parse_selector(environ[name], name).term:
                case Indices(int(platform), device) if (platform, device) in ids:
                    changes[name] = ids[platform, device]
    return changes


def _unverified_pyopencl_ctx(
    devices: Sequence[Device], machine: Machine, settings: LoaderSettings, has_layer: bool
) -> str:
    """Return PYOPENCL_CTX where no child could tell how the command will number the devices."""
    first = devices[0]
    named = [device for device in devices if device.platform_handle == first.platform_handle]
    if has_layer:
        return pyopencl_ctx([[0, position] for position in range(len(named))])
    # A device keeps its index, but its platform's changes once drivers are dropped.
    index, _, _ = machine.indices_by_id[first.id].partition(":")
    platform = first.platform_name if settings.libraries else index
    return f"{platform}:{','.join(str(device.position) for device in named)}"


def _warn_of_mismatches(
    views: Sequence[View] | None, devices: Sequence[Device], machine: Machine, why: str | None
) -> None:
    if views is None:
        ids = {device.id for device in devices}
        if others := [d.name for d in machine.devices if d.id not in ids]:
            why = why or "no child process could verify that the loader hides them"
            warn(printable(f"{series(others)} may stay visible: {why}"))
        return
    if exposing := [view for view in views if view.unwanted]:
        names = dict.fromkeys(name for view in exposing for name in view.unwanted)
        why = why or f"the layer is ignored by {series(view.loader for view in exposing)}"
        warn(printable(f"{series(names)} may stay visible: {why}"))
    for view in views:
        if lost := [d.name for d, place in zip(devices, view.places, strict=True) if not place]:
            warn(printable(f"{view.loader} does not find {series(lost)}"))
