"""The live machine's GPUs that OpenCL does not list, and the drivers that might bring them back.

This module is pure. It asks for the whole stack below OpenCL only if some card is not listed.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from ...diagnosis.comparing import diagnoses, is_any_unlisted, missing_gpus
from ...diagnosis.on_chip import UNKNOWN_MAKER
from ...diagnosis.runtimes import runtimes_of
from ...diagnosis.system import Failure, Registration, System
from ...facts.table import Facts
from ...machines.missing_gpu import Cause, MissingGpu
from ..observing.observer import CARDS, GPU_STACK, Answers
from ..opencl.faults import FaultKind
from ..opencl.loader import Driver
from .problems import Problem
from .records import WorkingDrivers


def find_missing(
    working: WorkingDrivers,
    devices: Sequence[Facts],
    through_added: Container[str],
    answers: Answers,
) -> tuple[MissingGpu, ...]:
    """Compare the system's cards with these devices, of which some are of added drivers."""
    registered = [device for device in devices if device.id not in through_added]
    if not is_any_unlisted(answers[CARDS,], registered):
        return ()
    return missing_gpus(_system(working, answers), devices, through_added)


def unregistered_drivers(
    working: WorkingDrivers, devices: Sequence[Facts], answers: Answers
) -> list[str]:
    """Return the libraries of the missing GPUs that lack only their registration, so far."""
    if not is_any_unlisted(answers[CARDS,], devices):
        return []
    found = diagnoses(_system(working, answers), devices).values()
    return list(dict.fromkeys(d.unregistered for d in found if d.unregistered))


def gpu_behind(problem: Problem, missing: Iterable[MissingGpu]) -> MissingGpu | None:
    """Return the missing GPU whose diagnosis already covers a driver's problem."""
    if not isinstance(problem.subject, Driver) or problem.is_used:
        return None
    is_whole = all(fault.is_only_an_error for fault in problem.cause)
    is_about_the_library = (Cause.DRIVER_NOT_LOADED, Cause.NO_OPENCL_DRIVER, Cause.PERMISSION)
    for gpu in missing:
        is_covered = is_whole or gpu.cause in is_about_the_library
        if is_covered and is_lost_by(gpu, problem.subject):
            return gpu
    return None


def is_lost_by(gpu: MissingGpu, driver: Driver) -> bool:
    """Return True if a GPU is out of reach, and this driver is one that should list it."""
    # A GPU behind WSL may be of no known maker, and is then diagnosed by Intel's driver.
    runtimes = runtimes_of("intel" if gpu.vendor == UNKNOWN_MAKER else gpu.vendor)
    return not gpu.used and any(runtime.is_library(driver.library) for runtime in runtimes)


def _system(working: WorkingDrivers, answers: Answers) -> System:
    """Return the stack below OpenCL, with what trying the drivers has shown."""
    tried = [*working.added, *(problem.subject for problem in working.not_added)]
    libraries = [driver.library for driver in tried if isinstance(driver, Driver)]
    system: System = answers[(GPU_STACK, *libraries)]
    failures = _failures((*working.problems, *working.not_added))

    def with_failure(registration: Registration) -> Registration:
        return registration._replace(failure=failures.get(registration.name or ""))

    return system._replace(
        registrations=tuple(map(with_failure, system.registrations)),
        added=tuple(map(with_failure, system.added)),
        printed=working.printed,
    )


def _failures(problems: Iterable[Problem]) -> Mapping[str, Failure]:
    failures = {}
    for problem in problems:
        if isinstance(problem.subject, Driver):
            is_whole = problem.is_used or all(fault.is_only_an_error for fault in problem.cause)
            details = {fault.kind: fault.detail for fault in problem.cause}
            absent, old = details.get(FaultKind.MISSING_LIBRARY), details.get(FaultKind.OLD_LIBRARY)
            failure = Failure(problem.description, not is_whole or bool(old), absent, old)
            failures[problem.subject.library] = failure
    return failures
