"""Filling in the facts that were not given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from ..facts.table import Facts
from ..facts.values import leading_version, version_after_words
from ..facts.vendors import POCL_PLATFORM
from . import traits
from .hardware import hardware_of
from .ids import former_ids_of, ids_of
from .speed import estimate

EXTENSION_OF_FLAG = {"fp64": "cl_khr_fp64", "fp16": "cl_khr_fp16"}


def _has_extension(name: str, device: Facts) -> bool | None:
    return None if device.extensions is None else name in device.extensions


def _gflops_fp64(device: Facts) -> float | None:
    """Estimate the FP64 peak. Returns None if the device may well have no double precision."""
    if device.fp64 is False:
        return 0.0
    # `fp64` is unknown in a dump that is cut before its extensions, and often in a typed file.
    if device.fp64 is None and "cpu" not in device.type and device.vendor not in ("amd", "nvidia"):
        return None
    return round(device.gflops / estimate(device).fp64_ratio, 2)


# Each may use those above it.
_DERIVATIONS: dict[str, Callable[[Facts], Any]] = {
    "vendor": traits.vendor,
    "emulated": traits.emulated,
    "layered": traits.layered,
    "integrated": traits.integrated,
    **{flag: partial(_has_extension, name) for flag, name in EXTENSION_OF_FLAG.items()},
    "gflops": lambda device: estimate(device).gflops,
    "gflops_fp64": _gflops_fp64,
}


def complete(devices: Sequence[Facts]) -> tuple[Facts, ...]:
    """The devices of one machine, each with all that can be derived."""
    result = [_derive(device) for device in devices]
    estimated = [device.gflops is None for device in devices]
    for name, values_of in (("id", ids_of), ("hardware", hardware_of)):
        result = [_filled(d, name, v) for d, v in zip(result, values_of(result), strict=True)]
    result = _as_one_cpu(result, estimated)
    return tuple(
        replace(device, former_ids=ids) if ids and not device.former_ids else device
        for device, ids in zip(result, former_ids_of(result), strict=True)
    )


def corrected(
    devices: Sequence[Facts], changes: Sequence[Mapping[str, Any]], keeps_hardware: bool = False
) -> tuple[Facts, ...]:
    """The devices, each with its changes made and the rest derived again. Ids stay."""
    if not any(changes):
        return tuple(devices)
    result = []
    for device, change in zip(devices, changes, strict=True):
        # A new address for one device can change which others are the same hardware.
        stale: dict[str, Any] = {}
        if "hardware" in device.derived and not keeps_hardware:
            stale["hardware"] = ""
        if change:
            stale |= dict.fromkeys(name for name in device.derived if name in _DERIVATIONS)
        if "last_level_cache" in device.derived and any("cache_size" in c for c in changes):
            stale["last_level_cache"] = None
        derived = tuple(name for name in device.derived if name not in stale | dict(change))
        result.append(replace(device, **(stale | dict(change)), derived=derived))
    return complete(result)


def _as_one_cpu(devices: list[Facts], estimated: Sequence[bool]) -> list[Facts]:
    """Give all views of a CPU one speed and one largest cache, whatever each driver reports.

    `estimated` says whose speed has just been worked out. A machine file's figures stay.
    """
    views = defaultdict[str, list[int]](list)
    for index, device in enumerate(devices):
        if "cpu" in device.type and not device.emulated:
            views[device.hardware].append(index)
    result = devices.copy()
    for indices in views.values():
        cache = _last_level_cache([devices[index] for index in indices])
        alike = [index for index in indices if "gflops" in devices[index].derived]
        if len(alike) > 1 and any(estimated[index] for index in alike):
            # A clock that some driver reports is worth more than one that is assumed.
            _, gflops = max(
                (bool(devices[i].clock_mhz), estimate(devices[i]).gflops) for i in alike
            )
            for index in alike:
                view = result[index] = _filled(result[index], "gflops", gflops)
                if "gflops_fp64" in view.derived:
                    result[index] = _filled(view, "gflops_fp64", _gflops_fp64(view))
        for index in indices:
            if result[index].last_level_cache is None:
                result[index] = _filled(result[index], "last_level_cache", cache)
    return result


def _last_level_cache(views: Sequence[Facts]) -> int | None:
    """Of the drivers, only PoCL reports that level: Intel's gives the second, AMD's the first."""
    given = [view.last_level_cache for view in views if view.last_level_cache]
    reported = [v.cache_size for v in views if v.cache_size and v.platform == POCL_PLATFORM]
    return max(given or reported, default=None)


def _derive(device: Facts) -> Facts:
    if device.driver_text is None and "driver_version" not in device.derived:
        device = _filled(device, "driver_text", device.driver_version)
    if device.driver_version and not leading_version(device.driver_version):
        version = version_after_words(device.driver_version)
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
