"""Find the live machine's missing GPUs, and the drivers that might bring them back.

A *missing GPU* is a card that the system shows and OpenCL does not list. `diagnosis/` works out why
from a `System`, which describes the *stack* below OpenCL: the cards, the kernel's drivers, the
libraries, and the files that register them. This module adds to that record what trying the drivers
has shown, and runs the diagnosis. `live.py` calls it to report the missing GPUs. `vetting.py` calls
it to find a driver that is installed but not registered with the loader, which can then be *added*.

This module is pure. It learns of the system through `Answers`; see `observing/observer.py`. It asks
first only for the cards, and asks for the whole stack only if some card is not listed.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from ...diagnosis.comparing import diagnoses, is_any_unlisted, missing_gpus
from ...diagnosis.known_drivers import drivers_of_vendor
from ...diagnosis.on_chip import UNKNOWN_MAKER
from ...diagnosis.system import Failure, Registration, System
from ...facts.table import Facts
from ...machines.missing_gpu import Cause, MissingGpu
from ..observing.observer import CARDS, GPU_STACK, Answers
from ..opencl.faults import FaultKind
from ..opencl.loader import Driver
from .problems import Problem
from .records import WorkingDrivers

# A diagnosis with one of these causes already tells why the driver's library is of no use.
_CAUSES_ABOUT_THE_LIBRARY = (Cause.DRIVER_NOT_LOADED, Cause.NO_OPENCL_DRIVER, Cause.PERMISSION)


def find_missing(
    working: WorkingDrivers,
    devices: Sequence[Facts],
    through_added: Container[str],
    answers: Answers,
) -> tuple[MissingGpu, ...]:
    """Return the system's GPUs that are not among ``devices``, each with its diagnosis.

    ``through_added`` holds the ids of the devices whose driver clpolicy has added. Other programs
    cannot see such a GPU, so it is returned too, and is marked as used.
    """
    registered = [device for device in devices if device.id not in through_added]
    if not is_any_unlisted(answers[CARDS,], registered):
        return ()
    return missing_gpus(_system(working, answers), devices, through_added)


def unregistered_drivers(
    working: WorkingDrivers, devices: Sequence[Facts], answers: Answers
) -> list[str]:
    """Return the libraries of the drivers that some missing GPU has, but that are not registered.

    Whether such a driver works is not known until it has been tried.
    """
    if not is_any_unlisted(answers[CARDS,], devices):
        return []

    libraries = []
    for diagnosis in diagnoses(_system(working, answers), devices).values():
        if diagnosis.unregistered and diagnosis.unregistered not in libraries:
            libraries.append(diagnosis.unregistered)
    return libraries


def gpu_behind(problem: Problem, missing: Iterable[MissingGpu]) -> MissingGpu | None:
    """Return the missing GPU whose diagnosis covers a driver's problem, or None if none does.

    The user then needs to be told only of the GPU. A driver that is used in spite of its problem is
    never covered in this way.
    """
    if not isinstance(problem.subject, Driver) or problem.is_used:
        return None

    # A driver that has only returned an error may just have found no card, whatever the cause.
    has_only_errors = all(fault.is_only_an_error for fault in problem.cause)
    for gpu in missing:
        is_covered = has_only_errors or gpu.cause in _CAUSES_ABOUT_THE_LIBRARY
        if is_covered and is_lost_by(gpu, problem.subject):
            return gpu
    return None


def is_lost_by(gpu: MissingGpu, driver: Driver) -> bool:
    """Return True if no driver lists the GPU, and ``driver`` is one that should list it."""
    if gpu.used:
        return False

    # A GPU behind WSL may be of no known maker. It is then diagnosed as if it were Intel's.
    vendor = "intel" if gpu.vendor == UNKNOWN_MAKER else gpu.vendor
    return any(known.is_library(driver.library) for known in drivers_of_vendor(vendor))


def _system(working: WorkingDrivers, answers: Answers) -> System:
    """Return the stack below OpenCL, with what trying the drivers has shown."""
    # The stack must also describe each unregistered driver that was tried, whether it passed and
    # was added, or failed.
    unregistered = [driver.library for driver in working.added]
    for problem in working.not_added:
        if isinstance(problem.subject, Driver):
            unregistered.append(problem.subject.library)
    system: System = answers[(GPU_STACK, *unregistered)]

    failures = _failures_by_library([*working.problems, *working.not_added])

    def with_failure(registration: Registration) -> Registration:
        return registration._replace(failure=failures.get(registration.name or ""))

    return system._replace(
        registrations=tuple(map(with_failure, system.registrations)),
        added=tuple(map(with_failure, system.added)),
        printed=working.printed,
    )


def _failures_by_library(problems: Iterable[Problem]) -> Mapping[str, Failure]:
    """Put the problems of drivers into the form that the diagnosis reads."""
    failures = {}
    for problem in problems:
        if not isinstance(problem.subject, Driver):
            continue

        details = {fault.kind: fault.detail for fault in problem.cause}
        absent_library = details.get(FaultKind.MISSING_LIBRARY)
        old_library = details.get(FaultKind.OLD_LIBRARY)

        # The diagnosis must know whether the driver's library is to blame. It is not if the driver
        # is used all the same, or has only returned an error, unless a library is too old for it.
        is_intact = problem.is_used or all(fault.is_only_an_error for fault in problem.cause)
        is_unusable = not is_intact or bool(old_library)

        failure = Failure(problem.description, is_unusable, absent_library, old_library)
        failures[problem.subject.library] = failure
    return failures
