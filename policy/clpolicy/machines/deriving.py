"""Filling in the facts that were not given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from ..facts.table import Facts
from ..facts.values import leading_version
from . import traits
from .hardware import hardware_of
from .ids import former_ids_of, ids_of
from .speed import estimate


def _has_extension(name: str) -> Callable[[Facts], bool | None]:
    return lambda device: None if device.extensions is None else name in device.extensions


def _gflops_fp64(device: Facts) -> float:
    return 0.0 if device.fp64 is False else round(device.gflops / estimate(device).fp64_ratio, 2)


# Each may use those above it.
_DERIVATIONS: dict[str, Callable[[Facts], Any]] = {
    "vendor": traits.vendor,
    "emulated": traits.emulated,
    "layered": traits.layered,
    "integrated": traits.integrated,
    "fp64": _has_extension("cl_khr_fp64"),
    "fp16": _has_extension("cl_khr_fp16"),
    "gflops": lambda device: estimate(device).gflops,
    "gflops_fp64": _gflops_fp64,
}


def complete(devices: Sequence[Facts]) -> tuple[Facts, ...]:
    """The devices of one machine, each with all that can be derived."""
    result = [_derive(device) for device in devices]
    for name, values_of in (("id", ids_of), ("hardware", hardware_of)):
        result = [_filled(d, name, v) for d, v in zip(result, values_of(result), strict=True)]
    return tuple(
        replace(device, former_ids=ids) if ids and not device.former_ids else device
        for device, ids in zip(result, former_ids_of(result), strict=True)
    )


def corrected(devices: Sequence[Facts], changes: Sequence[Mapping[str, Any]]) -> tuple[Facts, ...]:
    """The devices, each with its changes made and the rest derived again. Ids stay."""
    if not any(changes):
        return tuple(devices)
    result = []
    for device, change in zip(devices, changes, strict=True):
        # A new address for one device can change which others are the same hardware.
        stale: dict[str, Any] = {"hardware": ""} if "hardware" in device.derived else {}
        if change:
            stale |= dict.fromkeys(name for name in device.derived if name in _DERIVATIONS)
        derived = tuple(name for name in device.derived if name not in stale | dict(change))
        result.append(replace(device, **(stale | dict(change)), derived=derived))
    return complete(result)


def _derive(device: Facts) -> Facts:
    if device.driver_version and not leading_version(device.driver_version):
        version = traits.version_after_words(device.driver_version)
        device = _filled(replace(device, driver_version=None), "driver_version", version)
    for name, derivation in _DERIVATIONS.items():
        if getattr(device, name) is None:
            device = _filled(device, name, derivation(device))
    return device


def _filled(device: Facts, name: str, value: Any) -> Facts:
    if value == getattr(device, name):
        return device
    filled = copy(device)  # `replace` is ten times as slow for so many fields, and start-up counts
    vars(filled).update({name: value, "derived": tuple(dict.fromkeys((*device.derived, name)))})
    return filled
