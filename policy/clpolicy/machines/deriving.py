"""Fill in the facts that no driver, machine file or correction has given.

A *fact* is a named property of a device, which a policy can test. Some facts are *derived*: they
are worked out from other facts. A device lists those in its field ``derived``, so that they can be
worked out again when a *correction* (an item of a policy's ``corrections``) changes what they
rest on.

Every machine's devices pass through `complete`, whether they come from a file or from the live
drivers. ``evaluation`` calls `corrected`.

Each device is a *view*: a piece of hardware as one driver shows it. The views of one piece have
the same ``hardware``.
"""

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

# The facts that only say whether the device has one extension.
EXTENSION_OF_FLAG = {"fp64": "cl_khr_fp64", "fp16": "cl_khr_fp16"}


def _has_extension(name: str, device: Facts) -> bool | None:
    if device.extensions is None:
        return None
    return name in device.extensions


def _gflops_fp64(device: Facts) -> float | None:
    """Estimate the FP64 peak. Return None if the device may well have no double precision."""
    if device.fp64 is False:
        return 0.0

    # `fp64` is unknown where clinfo's output is cut before the extensions, and often in a typed
    # file. Only CPUs and these two vendors' cards are then assumed to have double precision.
    is_assumed = "cpu" in device.type or device.vendor in ("amd", "nvidia")
    if device.fp64 is None and not is_assumed:
        return None
    return round(device.gflops / estimate(device).fp64_ratio, 2)


# The facts that follow from one device alone. The order matters, because each function may use the
# facts above it.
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
    """Return the devices with all that can be derived filled in. A given fact is kept.

    Pass all devices of one machine at once, because ``id`` and ``hardware`` depend on the others.

    >>> (card,) = complete([Facts(name="Tesla T4", type=("gpu",), platform="NVIDIA CUDA")])
    >>> card.vendor, "vendor" in card.derived, "platform" in card.derived
    ('nvidia', True, False)
    """
    lacked_speed = [device.gflops is None for device in devices]

    result = [_with_own_facts_derived(device) for device in devices]
    for index, id in enumerate(ids_of(result)):
        result[index] = _with_derived(result[index], "id", id)
    for index, hardware in enumerate(hardware_of(result)):
        result[index] = _with_derived(result[index], "hardware", hardware)

    for views in _views_of_each_cpu(result):
        # If no view lacked a speed, the estimates come from a machine file, and must not change.
        if any(lacked_speed[index] for index in views):
            _share_speed(result, views)
        _share_last_level_cache(result, views)

    # Mesa has spelt AMD's names in several ways, and users may have stored an id made from another.
    for index, former_ids in enumerate(former_ids_of(result)):
        if former_ids and not result[index].former_ids:
            result[index] = replace(result[index], former_ids=former_ids)
    return tuple(result)


def corrected(
    devices: Sequence[Facts], changes: Sequence[Mapping[str, Any]], keeps_hardware: bool = False
) -> tuple[Facts, ...]:
    """Return the devices with some facts set to new values, and the derived facts renewed.

    ``changes`` holds the new values for each device, by the name of the fact. A changed fact
    counts as given from then on. Ids stay as they are, because users name devices by them.

    With ``keeps_hardware``, ``hardware`` stays too. That is for a process that sees only some of
    the machine's devices, and so lacks some of the views from which ``hardware`` was derived.
    """
    if not any(changes):
        return tuple(devices)
    changes_a_cache = any("cache_size" in change for change in changes)

    result = []
    for device, change in zip(devices, changes, strict=True):
        # Blank each derived fact that may be stale, so that `complete` derives it again.
        values: dict[str, Any] = {}
        if change:
            for name in device.derived:
                if name in _DERIVATIONS:
                    values[name] = None

        # These two can go stale through a change to another device. For example, a new address for
        # one device can change which others are the same hardware.
        if "hardware" in device.derived and not keeps_hardware:
            values["hardware"] = ""
        if "last_level_cache" in device.derived and changes_a_cache:
            values["last_level_cache"] = None

        values.update(change)
        still_derived = tuple(name for name in device.derived if name not in values)
        result.append(replace(device, **values, derived=still_derived))
    return complete(result)


def _with_own_facts_derived(device: Facts) -> Facts:
    """Fill in the facts that do not depend on the machine's other devices."""
    # A machine file may give the driver's whole text as `driver_version`, and no `driver_text`.
    if device.driver_text is None and "driver_version" not in device.derived:
        device = _with_derived(device, "driver_text", device.driver_version)

    # Qualcomm and Vivante put words before their version, and such a text cannot be compared.
    if device.driver_version and not leading_version(device.driver_version):
        version = version_after_words(device.driver_version)
        device = replace(device, driver_version=None)
        device = _with_derived(device, "driver_version", version)

    for name, derivation in _DERIVATIONS.items():
        if getattr(device, name) is None:
            device = _with_derived(device, name, derivation(device))
    return device


def _views_of_each_cpu(devices: Sequence[Facts]) -> list[list[int]]:
    """Return for each real CPU the indices of its views."""
    views_by_hardware = defaultdict[str, list[int]](list)
    for index, device in enumerate(devices):
        if "cpu" in device.type and not device.emulated:
            views_by_hardware[device.hardware].append(index)
    return list(views_by_hardware.values())


def _share_speed(devices: list[Facts], views: Sequence[int]) -> None:
    """Give the views of one CPU the same estimate, whatever clock each driver reports.

    ``views`` are indices into ``devices``, which is changed in place. A view whose speed was given
    keeps that speed.
    """
    estimated = [index for index in views if "gflops" in devices[index].derived]
    if len(estimated) < 2:
        return

    # Take the highest estimate, but prefer a clock that some driver reports to an assumed one.
    offers = []
    for index in estimated:
        has_clock = bool(devices[index].clock_mhz)
        offers.append((has_clock, estimate(devices[index]).gflops))
    _, gflops = max(offers)

    for index in estimated:
        view = _with_derived(devices[index], "gflops", gflops)
        if "gflops_fp64" in view.derived:
            view = _with_derived(view, "gflops_fp64", _gflops_fp64(view))
        devices[index] = view


def _share_last_level_cache(devices: list[Facts], views: Sequence[int]) -> None:
    """Give ``last_level_cache`` to each view of one CPU that lacks it, if any view tells the size.

    ``views`` are indices into ``devices``, which is changed in place.
    """
    given = []
    reported = []
    for index in views:
        view = devices[index]
        if view.last_level_cache:
            given.append(view.last_level_cache)
        # Only under PoCL is `cache_size` the last level of the cache. Intel's driver reports the
        # second level there, and AMD's driver the first.
        if view.cache_size and view.platform == POCL_PLATFORM:
            reported.append(view.cache_size)
    size = max(given or reported, default=None)

    for index in views:
        if devices[index].last_level_cache is None:
            devices[index] = _with_derived(devices[index], "last_level_cache", size)


def _with_derived(device: Facts, name: str, value: Any) -> Facts:
    """Return the device with one fact set and listed as derived, unless it has that value."""
    if value == getattr(device, name):
        return device

    derived = tuple(dict.fromkeys((*device.derived, name)))
    # `replace` is ten times as slow for so many fields, and the time of a start counts.
    result = copy(device)
    vars(result).update({name: value, "derived": derived})
    return result
