"""Each driver's health, found out afresh, with the likely fix for each fault."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Literal, NamedTuple

from ...errors import PolicyError
from ...machines.machine import Machine
from ...machines.missing_gpu import Cause, MissingGpu
from ..environment import Environment
from ..leases.devices import leased_by_others
from ..observing.observer import Observer
from ..opencl.devices import Device, Platform, devices_in
from ..opencl.faults import Stage
from ..opencl.loader import Driver, loader_library
from ..system.icd import lacks_apples_driver
from ..system.program import why_no_child_here
from .facts import identified
from .fixes import fix_for_driver, fix_for_empty_platform
from .gpu_search import gpu_behind, is_lost_by
from .jobs import Result
from .live import LiveMachine, observe_live_machine, with_missing
from .problems import Layers, Problem
from .records import Runtime, WorkingDrivers, observe_host
from .surveys import start_survey
from .trials import Trial, Trials
from .vetter import Vetter

# The package's name is from pyopencl's manual.
_NOT_APPLES = (
    "this loader does not list Apple's driver: with conda, install `ocl_icd_wrapper_apple`; "
    "or take pyopencl from PyPI"
)
Kernel = Literal["correct", "failed", "not run"]


class DriverHealth(NamedTuple):
    """One driver in the doctor's report."""

    driver: Driver
    loads: bool
    devices: list[tuple[Device, Kernel]]  # each with the outcome of its health check
    problem: Problem | None
    fix: str | None  # also for a healthy driver that shows no device
    spared: Mapping[str, str] = {}  # by key, who has leased each device that was left alone


class Examination(NamedTuple):
    """The doctor's report."""

    machine: Machine  # as binding would list it, with its missing GPUs
    drivers: list[DriverHealth]
    failed: frozenset[str] = frozenset()  # the ids of the devices that fail the health check


def examine(environment: Environment) -> Examination:
    """Try every driver and every device, and renew the verdicts that binding goes by."""
    if why := why_no_child_here():
        raise PolicyError(f"drivers cannot be tried: {why}")
    environment = environment._replace(why_no_child=None)  # whatever CLPOLICY_ISOLATION says
    with Vetter(environment, is_for_the_doctor=True) as vetter:
        working = vetter.finish()
    listings = {driver: vetter.listings[settings] for driver, settings in vetter.alone.items()}
    runtime = Runtime(environment, working, _together(vetter, working, environment))
    observer = Observer(environment)
    live = observer.complete(partial(with_missing, observe_live_machine(runtime, observer)))

    found = []
    for driver, listing in listings.items():
        problem = next((p for p in working.problems if p.subject == driver), None)
        found.append(_beside(live.machine.missing, _examine(driver, listing, problem, runtime)))
    for problem in working.problems:
        if isinstance(problem.subject, Layers):
            layers = Driver("OpenCL's layers", problem.subject)
            found.append(DriverHealth(layers, True, [], problem, problem.fix))
    return _examination(live, found + _of_the_loader(runtime))


def _together(
    vetter: Vetter, working: WorkingDrivers, environment: Environment
) -> Sequence[Platform]:
    """Return the platforms as a bind would list them."""
    if working.why_not_isolated:  # A child would load the broken drivers too.
        return ()
    if working.settings in vetter.listings:
        return vetter.listings[working.settings]
    with closing(start_survey(vetter.installation, working.settings, environment)) as lister:
        return lister.listing()


def _examination(live: LiveMachine, drivers: list[DriverHealth]) -> Examination:
    keys = {device.key for d in drivers for device, kernel in d.devices if kernel == "failed"}
    failed = frozenset(id for id, device in live.devices.items() if device.key in keys)
    return Examination(live.machine, drivers, failed)


def _beside(missing: Sequence[MissingGpu], health: DriverHealth) -> DriverHealth:
    """Let a missing GPU's fix stand for its driver's. A closed card is no driver's fault."""
    if not health.problem:
        is_explained = any(is_lost_by(gpu, health.driver) for gpu in missing)
        return health._replace(fix=None) if is_explained else health
    if not (gpu := gpu_behind(health.problem, missing)):
        return health
    if all(fault.is_only_an_error for fault in health.problem.cause):
        is_to_blame = gpu.cause is Cause.UNKNOWN
        return health._replace(
            loads=True, problem=health.problem if is_to_blame else None, fix=None
        )
    return health._replace(fix=gpu.fix)


def _of_the_loader(runtime: Runtime) -> list[DriverHealth]:
    """Let the loader stand for the platforms and faults of no known driver, such as Apple's."""
    loader, listing = Driver(loader_library(), loader_library()), runtime.listing
    problem = next((p for p in runtime.working.problems if p.subject == loader), None)
    unclaimed = [platform for platform in listing if not (platform.drivers or platform.library)]
    health = _examine(loader, unclaimed, problem, runtime)
    if not problem and lacks_apples_driver(platform.name for platform in listing):
        return [health._replace(fix=_NOT_APPLES)]
    return [health] if unclaimed or problem else []


def _examine(
    driver: Driver, listing: Sequence[Platform], problem: Problem | None, runtime: Runtime
) -> DriverHealth:
    devices = devices_in(listing)
    results = {fault.device: Result((fault,)) for fault in (problem.cause if problem else ())}
    found = identified(listing, observe_host(runtime.environment))
    keys = {device.key: device.lease_keys for _, device in found}
    spared = leased_by_others(keys, runtime.environment)
    to_check = [
        d for d in devices if d.can_compile and d.key not in results and d.key not in spared
    ]
    checked = Trials(runtime).run(list(map(Trial, to_check)), ignore_kept=True)
    for device, result in zip(to_check, checked, strict=True):
        results[device.key] = result
        if result.fault:
            problem = problem or Problem(driver, (), shortage=result.shortage)
            problem = problem._replace(
                cause=(*problem.cause, result.fault), devices=(*problem.devices, device)
            )

    kernels = [(device, _kernel(results.get(device.key))) for device in devices]
    if problem:
        loads = bool(listing) or all(fault.stage is not Stage.LOADING for fault in problem.cause)
        fix = fix_for_driver(driver, problem, runtime.environment.of_the_drivers)
        return DriverHealth(driver, loads, kernels, problem, fix, spared)
    environ = runtime.environment.real
    fixes = (fix_for_empty_platform(platform.name, environ) for platform in listing if not devices)
    return DriverHealth(driver, True, kernels, None, next(filter(None, fixes), None), spared)


def _kernel(result: Result | None) -> Kernel:
    if result is None or result.why_untried:
        return "not run"
    return "failed" if result.fault else "correct"
