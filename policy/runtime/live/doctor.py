"""Each driver's health, found out afresh, with the likely fix for each fault."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...errors import PolicyError
from ..isolation.devices import DeviceTrials, Trial, TrialResult
from ..isolation.jobs import health_check
from ..isolation.settings import Isolation, why_no_child_here
from ..isolation.vetting import DriverFault, Vetted, Vetting, list_unvetted
from ..opencl.faults import DeviceKey, Stage
from ..opencl.listing import PlatformListing, devices_in
from ..opencl.loader import Driver, loader_library
from .advice import fix_for_driver, fix_for_empty_platform
from .health import can_be_checked


class DeviceHealth(NamedTuple):
    """One device in the doctor's report."""

    name: str
    platform: str
    kernel: Literal["correct", "failed", "not run"]


class DriverHealth(NamedTuple):
    """One driver in the doctor's report."""

    file: str
    library: str
    loads: bool
    devices: list[DeviceHealth]
    fault: str | None
    fix: str | None


def examine(timeout: float) -> list[DriverHealth]:
    """Try every driver and every device, and renew the verdicts that binding goes by."""
    if why := why_no_child_here():
        raise PolicyError(f"drivers cannot be tried: {why}; try `clpolicy devices`")
    if sys.platform != "linux":
        return [_examine_together(timeout)]
    with Vetting(timeout, ignore_kept=True) as vetting:
        vetted = vetting.finish()
        listings = vetting.listings_alone()
    trials = DeviceTrials(vetted, Isolation(timeout))
    failed = {fault.driver: fault for fault in vetted.failed}
    found = [
        _examine(driver, listing, failed.get(driver), trials)
        for driver, listing in listings.items()
    ]
    if layers := failed.get(None):
        name = os.environ["OPENCL_LAYERS"]
        found.append(DriverHealth("OPENCL_LAYERS", name, True, [], layers.description, "unset it"))
    return found


def _examine_together(timeout: float) -> DriverHealth:
    """Where drivers cannot be loaded one by one, the loader stands for all of them."""
    loader, report = Driver(loader_library(), loader_library()), list_unvetted(timeout)
    failed = DriverFault(loader, tuple(report.faults)) if report.faults else None
    trials = DeviceTrials(Vetted(dict(os.environ)), Isolation(timeout))
    return _examine(loader, report.listing, failed, trials)


def _examine(
    driver: Driver,
    listing: Sequence[PlatformListing],
    failed: DriverFault | None,
    trials: DeviceTrials,
) -> DriverHealth:
    handles = devices_in(listing)
    results: dict[DeviceKey | None, TrialResult] = {
        fault.device: TrialResult(fault) for fault in (failed.faults if failed else ())
    }
    to_check = [
        handle for handle in handles if can_be_checked(handle) and handle.key not in results
    ]
    checked = trials.run([Trial(health_check(h.key), h) for h in to_check], ignore_kept=True)
    results.update(zip((handle.key for handle in to_check), checked, strict=True))
    if faults := tuple(result.fault for result in checked if result.fault):
        shortage = next(filter(None, (result.shortage for result in checked)), None)
        failed = failed or DriverFault(driver, (), shortage=shortage)
        failed = failed._replace(faults=failed.faults + faults)

    devices = [
        DeviceHealth(h.key.name, h.key.platform, _kernel(results.get(h.key))) for h in handles
    ]
    if failed:
        loads = bool(listing) or all(fault.stage is not Stage.LOADING for fault in failed.faults)
        return DriverHealth(
            *driver, loads, devices, failed.description, fix_for_driver(driver, failed)
        )
    fixes = (fix_for_empty_platform(platform.name) for platform in listing if not handles)
    return DriverHealth(*driver, True, devices, None, next(filter(None, fixes), None))


def _kernel(result: TrialResult | None) -> Literal["correct", "failed", "not run"]:
    if result is None or result.why_untried:
        return "not run"
    return "failed" if result.fault else "correct"
