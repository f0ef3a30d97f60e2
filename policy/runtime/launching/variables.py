"""The variables under which any OpenCL program sees only some devices.

The loader is told to load only their drivers, and our layer in C hides the other devices of those.
The layer knows a device by a token: a hash of its answers, and its index among identical devices.
`outer` is what an enclosing `clpolicy run` or `clpolicy env` has chosen.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ...errors import warn
from ...facts.table import Facts
from ...language.selectors import id_at_indices, pyopencl_ctx
from ...text import printable, series
from ..hiding.inherited import Inherited, OuterDevice, inherited, users_layers
from ..hiding.layer import NoLayerError, compiled_layer
from ..hiding.tokens import Token, tokens_of, with_twins_in_order
from ..isolation.steering import Steering, Variables, changed
from ..live.probe import LiveMachine
from ..opencl.loader import RUN_VARIABLE
from .verifying import View, views_under

_NAMES = (
    *("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_LAYERS", "CLPOLICY_VISIBLE"),
    *("PYOPENCL_CTX", "CUDA_VISIBLE_DEVICES", RUN_VARIABLE),
)
_SELECTOR_VARIABLE = re.compile(r"CLPOLICY_(DEVICES|(\w+_)?ROLE_\w+)", re.ASCII)


def variables_to_show_only(
    devices: Sequence[Facts], live: LiveMachine, obeyed: set[str], holds_leases: bool = False
) -> Variables:
    """Return the changes to this process's environment. Warns of what may stay visible."""
    outer = inherited()
    steering = _steering(devices, live)
    token_of = _tokens(live, steering, outer)
    tokens = with_twins_in_order([token_of[device.id] for device in devices])
    changes = steering.variables_for_commands() | _cuda(devices, live) | _selectors_as_ids(live)
    why_visible = None
    try:
        changes |= _layer(tokens, users_layers(changed(os.environ, changes)))
    except NoLayerError as error:
        why_visible = str(error)

    keys = [handle.key for handle in live.handles.values()]
    views = views_under(changed(os.environ, changes), tokens, live.trials.isolation, keys)
    _warn_of_mismatches(views, devices, live, why_visible)
    if views and (places := [place for place in views[0].places if place]):
        changes["PYOPENCL_CTX"] = pyopencl_ctx(places)
    elif why_visible:
        changes["PYOPENCL_CTX"] = _pyopencl_ctx_by_name(devices, live, steering)
    else:
        platforms = [live.handles[device.id].platform for device in devices]
        changes["PYOPENCL_CTX"] = pyopencl_ctx(
            [[0, n] for n in range(platforms.count(platforms[0]))]
        )

    before = {name: os.environ.get(name) for name in (*changes, RUN_VARIABLE)}
    changes[RUN_VARIABLE] = Inherited(
        {token_of[d.id]: OuterDevice(d.id, d.hardware, live.lease_keys[d.id]) for d in devices},
        changes["PYOPENCL_CTX"],
        (*(outer.lease_holders if outer else ()), *[os.getpid()] * holds_leases),
        before | dict(outer.before if outer else {}),
        tuple(sorted(obeyed.union(outer.obeyed if outer else ()) & os.environ.keys())),
    ).as_text()
    return {name: new for name, new in changes.items() if new is not None or name in os.environ}


def variables_to_restore() -> Variables:
    """Return the changes that bring back the variables as they were before `clpolicy env`."""
    outer = inherited()
    before = outer.before if outer else {}
    ours = [name for name in before if _SELECTOR_VARIABLE.fullmatch(name)]
    return {name: before.get(name, os.environ.get(name)) for name in (*_NAMES, *ours)}


def _steering(devices: Sequence[Facts], live: LiveMachine) -> Steering:
    """Load only the drivers of these devices, where it is known which those are."""
    steering = live.trials.vetted.steering
    drivers = [live.handles[device.id].drivers for device in devices]
    if all(drivers):
        return steering._replace(libraries=tuple(dict.fromkeys(names[0] for names in drivers)))
    return steering


def _tokens(live: LiveMachine, steering: Steering, outer: Inherited | None) -> dict[str, Token]:
    """Return the token of each id. Identical devices are counted among those that will load."""
    if outer:
        return {device.id: token for token, device in outer.devices.items()}
    loaded = set(steering.libraries or ())
    shown = {
        id: handle
        for id, handle in live.handles.items()
        if not loaded or not handle.drivers or loaded & set(handle.drivers)
    }
    return dict(zip(shown, tokens_of(shown.values()), strict=True))


def _layer(tokens: Sequence[Token], others: Sequence[str]) -> dict[str, str]:
    """Put our layer last, where it sees the devices as the user's own layers show them."""
    return {
        "OPENCL_LAYERS": ":".join([*others, str(compiled_layer())]),
        "CLPOLICY_VISIBLE": ",".join(map(str, tokens)),
    }


def _cuda(devices: Sequence[Facts], live: LiveMachine) -> dict[str, str]:
    """Return CUDA_VISIBLE_DEVICES. It is left alone with no NVIDIA card, since HIP reads it too."""
    uuids = [d.uuid for d in devices if d.vendor == "nvidia"]
    if not all(uuids) or not any(d.vendor == "nvidia" for d in live.machine.devices):
        return {}
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    names = (f"MIG-{uuid}" if f"MIG-{uuid}" in given else f"GPU-{uuid}" for uuid in uuids)
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def _selectors_as_ids(live: LiveMachine) -> dict[str, str]:
    """Rewrite selectors `P:D` as ids, because the command will number the devices anew."""
    selectors = {n: v for n, v in os.environ.items() if _SELECTOR_VARIABLE.fullmatch(n)}
    ids = {
        name: id_at_indices(value, live.machine.ids_by_indices) for name, value in selectors.items()
    }
    return {name: id for name, id in ids.items() if id}


def _pyopencl_ctx_by_name(devices: Sequence[Facts], live: LiveMachine, steering: Steering) -> str:
    """Return PYOPENCL_CTX for when there is no layer.

    A device then keeps its index, but its platform's changes once drivers are dropped.
    """
    first, *_ = handles = [live.handles[device.id] for device in devices]
    index, _, _ = live.machine.indices_by_id[devices[0].id].partition(":")
    platform = first.key.platform if steering.libraries else index
    return (
        f"{platform}:{','.join(str(h.position) for h in handles if h.platform == first.platform)}"
    )


def _warn_of_mismatches(
    views: Sequence[View] | None, devices: Sequence[Facts], live: LiveMachine, why: str | None
) -> None:
    if views is None:
        ids = {device.id for device in devices}
        if others := [d.name for d in live.machine.devices if d.id not in ids]:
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
