"""Examine each driver afresh for `clpolicy doctor`, and find the likely fix for each fault.

Binding tries no more than it must, and trusts its *verdicts*, which are the stored results of
earlier tries. The doctor trusts none. It has each driver *surveyed* alone, which means that a child
process loads the driver, lists its devices and makes a context on each. It then runs the *health
check*, a small kernel, on every device. The results replace the old verdicts, so binding goes by
what the doctor has found.

The `Vetter` runs the surveys, and decides which drivers work. A loader's *settings* say which
drivers it loads, and each survey's listing is kept under its settings. A device's *key* names it in
every process, whichever drivers are loaded. An *OpenCL layer* is a library that the loader puts
between a program and all drivers.

A driver's fault is often only the symptom of a *missing GPU*, one that the system shows and OpenCL
does not list. The diagnosis of that GPU then has the better fix, and the report defers to it.

`cli/doctor.py` prints the report, and `fixes.py` words the advice.
"""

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
from .live import LiveMachine, observe_live_machine, with_missing
from .problems import OpenCLLayers, Problem
from .records import Runtime, WorkingDrivers, observe_host
from .surveys import start_survey
from .tasks import TaskResult
from .trials import Trial, Trials
from .vetter import Vetter

# The name of conda's package is from pyopencl's manual.
_FIX_FOR_APPLES_DRIVER = (
    "this loader does not list Apple's driver: with conda, install `ocl_icd_wrapper_apple`; "
    "or take pyopencl from PyPI"
)

HealthOutcome = Literal["correct", "failed", "not run"]
"""How a device did in the health check. The report prints these words, also as JSON."""


class DriverHealth(NamedTuple):
    """One driver's entry in the doctor's report."""

    driver: Driver  # The loader and the OpenCL layers can have an entry too, as a driver does.
    loads: bool  # This is false if the driver's library could not even be loaded.
    devices: list[tuple[Device, HealthOutcome]]
    problem: Problem | None
    fix: str | None  # A driver with no problem has a fix too, if it is known why it has no device.
    # A device that another process has leased is not tried. This says who holds it, by its key.
    spared: Mapping[str, str] = {}


class Examination(NamedTuple):
    """The doctor's report."""

    machine: Machine  # This is the machine as binding would list it, with its missing GPUs.
    drivers: list[DriverHealth]
    failed: frozenset[str] = frozenset()  # These are the ids of the devices that have failed.


def examine(environment: Environment) -> Examination:
    """Try every driver and every device, and renew the verdicts that binding goes by.

    Raises `PolicyError` if no child process can be started.
    """
    why_no_child = why_no_child_here()
    if why_no_child:
        raise PolicyError(f"drivers cannot be tried: {why_no_child}")
    # The doctor uses children even if CLPOLICY_ISOLATION has turned them off for binding.
    environment = environment._replace(why_no_child=None)

    with Vetter(environment, is_for_the_doctor=True) as vetter:
        working = vetter.finish()
    runtime = Runtime(environment, working, _listing_of_a_bind(vetter, working, environment))
    observer = Observer(environment)
    live = observe_live_machine(runtime, observer)
    live = observer.complete(partial(with_missing, live))

    entries = []
    for driver, settings in vetter.settings_alone.items():
        problem = _problem_with(driver, working)
        health = _examine_driver(driver, vetter.listings[settings], problem, runtime)
        entries.append(_defer_to_missing_gpus(health, live.machine.missing))
    entries += _entries_for_the_layers(working)
    entries += _entries_for_the_loader(runtime)
    return Examination(live.machine, entries, _ids_of_failed_devices(entries, live))


def _listing_of_a_bind(
    vetter: Vetter, working: WorkingDrivers, environment: Environment
) -> Sequence[Platform]:
    """Return the platforms that the working drivers list together, as a bind would see them."""
    # If the broken drivers cannot be kept out, a child that lists would load them too.
    if working.why_not_isolated:
        return ()
    if working.settings in vetter.listings:
        return vetter.listings[working.settings]
    with closing(start_survey(vetter.installation, working.settings, environment)) as lister:
        return lister.listing()


def _problem_with(driver: Driver, working: WorkingDrivers) -> Problem | None:
    """Return the problem that the surveys have found with a driver, or None if they found none."""
    for problem in working.problems:
        if problem.subject == driver:
            return problem
    return None


def _examine_driver(
    driver: Driver, listing: Sequence[Platform], problem: Problem | None, runtime: Runtime
) -> DriverHealth:
    """Run the health check on a driver's devices, and return the driver's entry.

    ``listing`` and ``problem`` are what the survey of this driver has found.
    """
    devices = devices_in(listing)
    spared = _holders_by_key(listing, runtime.environment)

    # A device on which the survey has failed counts as failed, and is not tried again.
    results: dict[str | None, TaskResult] = {}
    if problem:
        for fault in problem.cause:
            results[fault.device] = TaskResult((fault,))

    trials = []
    for device in devices:
        if device.can_compile and device.key not in results and device.key not in spared:
            trials.append(Trial(device))

    for trial, result in zip(trials, Trials(runtime).run(trials, ignore_kept=True), strict=True):
        results[trial.device.key] = result
        if result.fault:
            problem = problem or Problem(driver, cause=(), shortage=result.shortage)
            problem = problem._replace(
                cause=(*problem.cause, result.fault), devices=(*problem.devices, trial.device)
            )

    outcomes = [(device, _outcome(results.get(device.key))) for device in devices]
    loads = True
    fix = None
    if problem:
        loads = bool(listing) or all(fault.stage is not Stage.LOADING for fault in problem.cause)
        fix = fix_for_driver(driver, problem, runtime.environment.of_the_drivers)
    elif not devices:
        fix = _fix_for_having_no_device(listing, runtime.environment)
    return DriverHealth(driver, loads, outcomes, problem, fix, spared)


def _holders_by_key(listing: Sequence[Platform], environment: Environment) -> Mapping[str, str]:
    """Say who holds each listed device that another process has leased, by the device's key."""
    found = identified(listing, observe_host(environment))
    lease_keys = {device.key: device.lease_keys for _, device in found}
    return leased_by_others(lease_keys, environment)


def _outcome(result: TaskResult | None) -> HealthOutcome:
    if result is None or result.why_untried:
        return "not run"
    if result.fault:
        return "failed"
    return "correct"


def _fix_for_having_no_device(listing: Sequence[Platform], environment: Environment) -> str | None:
    """Return the first fix that is known for any of these empty platforms, or None."""
    for platform in listing:
        fix = fix_for_empty_platform(platform.name, environment.real)
        if fix:
            return fix
    return None


def _defer_to_missing_gpus(health: DriverHealth, missing: Sequence[MissingGpu]) -> DriverHealth:
    """Change a driver's entry where a missing GPU explains it, so that the advice is consistent."""
    if not health.problem:
        # The driver lists nothing, and the GPU's own entry in the report says what to do.
        if any(is_lost_by(gpu, health.driver) for gpu in missing):
            return health._replace(fix=None)
        return health

    gpu = gpu_behind(health.problem, missing)
    if not gpu:
        return health
    if not all(fault.is_only_an_error for fault in health.problem.cause):
        return health._replace(fix=gpu.fix)

    # The driver has only returned an error, as some do where they cannot reach their card. That is
    # no fault of the driver, unless the diagnosis has found no other cause.
    health = health._replace(loads=True, fix=None)
    if gpu.cause is Cause.UNKNOWN:
        return health
    return health._replace(problem=None)


def _entries_for_the_layers(working: WorkingDrivers) -> list[DriverHealth]:
    """Return an entry for the OpenCL layers if they have a problem, and otherwise no entry."""
    entries = []
    for problem in working.problems:
        if isinstance(problem.subject, OpenCLLayers):
            layers = Driver(file="OpenCL's layers", library=problem.subject)
            entries.append(
                DriverHealth(layers, loads=True, devices=[], problem=problem, fix=problem.fix)
            )
    return entries


def _entries_for_the_loader(runtime: Runtime) -> list[DriverHealth]:
    """Return an entry for any platforms and faults that belong to no known driver.

    The entry bears the loader's name. On macOS, Apple's driver appears in this way. The list is
    empty if there is nothing to report.
    """
    loader = Driver(loader_library(), loader_library())
    problem = _problem_with(loader, runtime.working)
    unclaimed = []
    for platform in runtime.listing:
        if not platform.drivers and not platform.library:
            unclaimed.append(platform)
    health = _examine_driver(loader, unclaimed, problem, runtime)

    if not problem and lacks_apples_driver(platform.name for platform in runtime.listing):
        return [health._replace(fix=_FIX_FOR_APPLES_DRIVER)]
    if unclaimed or problem:
        return [health]
    return []


def _ids_of_failed_devices(entries: Sequence[DriverHealth], live: LiveMachine) -> frozenset[str]:
    """Return the ids that the failed devices have on the whole machine."""
    failed_keys = set()
    for health in entries:
        for device, outcome in health.devices:
            if outcome == "failed":
                failed_keys.add(device.key)
    return frozenset(id for id, device in live.devices.items() if device.key in failed_keys)
