"""Decide which of the installed drivers are safe to load together. This module is pure.

The *loader* is the library that a program calls for OpenCL, and that loads the drivers. It is
*steerable* if it can be told which drivers to load.

A *survey* is a child process that loads some drivers, lists their devices, and makes a context on
each. A survey is identified by its `LoaderSettings`, which say which drivers it loads. What goes
wrong in it is a *fault*. A crash, a hang or a call of ``exit`` is a *fatal* fault.

The procedure is this:

1. The *first survey* lets the loader load whatever it finds. On a healthy machine that is all.
2. If the first survey has a fault, or falls silent, each driver is surveyed alone. The drivers that
   are not safe alone are left out.
3. The other drivers are surveyed together. If that is fatal, they *clash*, and some more are left
   out. If it is fatal only with the *OpenCL layers*, which are libraries that the loader puts
   between a program and the drivers, then the layers are left out instead.
4. If the system shows a GPU that OpenCL does not list, and that GPU's driver is installed but not
   registered with the loader, that driver is surveyed too, and added if it passes.

`vet` reads like a procedure that runs surveys, but it only looks their results up. It finds a
result among this process's own surveys, or else in a *verdict*, which is the stored result of an
earlier survey. Where it finds neither, it stops and returns a *step*, which asks for that survey.
`vetter.py` takes the step, and calls `vet` again from the top.

All else that `vet` knows of the world comes from `Answers`; see `observing/observer.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...frozen import EMPTY
from ..observing.observer import (
    ANY_LEASE,
    ANY_SITE,
    CARDS,
    CRASHES,
    LIBRARY,
    RECORD,
    VERDICT,
    Answers,
)
from ..opencl.devices import devices_in
from ..opencl.faults import Fault
from ..opencl.loader import LOADER_DEFAULT, Driver, LoaderSettings, loading_only
from ..store import cache_key
from .problems import OpenCLLayers, Problem
from .records import Installation, WorkingDrivers
from .surveys import PlannedSurvey, survey_task
from .tasks import TaskResult, as_kept, result_from

if TYPE_CHECKING:
    from ...facts.table import Facts


class Surveyed(NamedTuple):
    """What this process has found out with surveys of its own, and how thorough it wants to be."""

    results: Mapping[LoaderSettings, TaskResult] = EMPTY
    is_first_silent: bool = False  # The first survey has said nothing for suspiciously long.
    # For `clpolicy doctor` no verdict counts, and each driver is surveyed alone in any case.
    is_for_the_doctor: bool = False


class FirstSurvey(NamedTuple):
    """A step: start the survey of all drivers, and wait until it ends or falls silent."""

    survey: PlannedSurvey


class RunSurveys(NamedTuple):
    """A step: run these surveys side by side, to their end."""

    surveys: Sequence[PlannedSurvey]


class Vetted(NamedTuple):
    """The decision, with what `vetter.py` still has to do about it."""

    working: WorkingDrivers
    settings_alone: Mapping[Driver, LoaderSettings]  # These load each driver by itself.
    # Processes that died or hung in the drivers have left these files. The drivers have been
    # surveyed again because of them, so the files can be removed.
    crash_markers: list[str]
    has_nothing_to_add: bool  # If this is true, later starts need not look for drivers to add.


def vet(
    installation: Installation, surveyed: Surveyed, answers: Answers
) -> Vetted | FirstSurvey | RunSurveys:
    """Return the drivers to load, or else the step that must be taken first.

    Raises `NotObservedError` if ``answers`` lacks an answer that is needed.
    """
    try:
        return _Vetting(installation, surveyed, answers).run()
    except _StepNeededError as needed:
        return needed.step


class _StepNeededError(Exception):
    """Ends a pass through the procedure at the point where a survey's result is lacking."""

    def __init__(self, step: FirstSurvey | RunSurveys) -> None:
        self.step = step


class _Vetting:
    """One pass through the procedure. Any method that needs a survey's result may end the pass."""

    def __init__(self, installation: Installation, surveyed: Surveyed, answers: Answers) -> None:
        self._installation = installation
        self._surveyed = surveyed
        self._answers = answers
        # This grows by any other driver that the loader is seen to load, and by those that we add.
        self._drivers = installation.expected

        # A process leaves a crash marker while it loads the drivers. A marker that is still there
        # means that the process died or hung in them, so their good verdicts are wrong.
        self._marker_key = self._plan(LOADER_DEFAULT).key
        self._crash_markers: list[str] = answers[CRASHES, self._marker_key]

    def run(self) -> Vetted:
        """Go through the whole procedure. Raises `_StepNeededError` if a survey is still needed."""
        working, survey = self._vet_registered_drivers()
        working = working._replace(printed=survey.printed)

        libraries, has_nothing_to_add = self._find_unregistered_drivers(working, survey)
        for library in libraries:
            # No file registers such a driver, so its library stands in for that file.
            working = self._try_to_add(Driver(library, library), working)

        if self._surveyed.is_for_the_doctor:
            self._results_alone()  # This only makes sure that those surveys are run.
        settings_alone = {driver: self._without_layers([driver]) for driver in self._drivers}
        return Vetted(working, settings_alone, self._crash_markers, has_nothing_to_add)

    # Which drivers to leave out.

    def _vet_registered_drivers(self) -> tuple[WorkingDrivers, TaskResult]:
        """Return the drivers that work, and the result of a survey of those drivers together."""
        if self._surveyed.is_first_silent:
            # One driver may hang. Survey each alone now, without waiting for the first survey.
            self._results_alone()
        if self._has_a_fatal_driver():
            return self._leave_out_the_faulty()
        if not self._surveyed.is_first_silent and not self._known_result(LOADER_DEFAULT):
            raise _StepNeededError(FirstSurvey(self._plan(LOADER_DEFAULT)))

        together = self._result(LOADER_DEFAULT)
        for library in _unexpected_libraries(together):
            self._drivers += (Driver(library, library),)
        if together.faults:
            return self._leave_out_the_faulty()
        return self._with_all_drivers(), together

    def _leave_out_the_faulty(self) -> tuple[WorkingDrivers, TaskResult]:
        """Find what is to blame for a fault, and return as `_vet_registered_drivers` does."""
        alone = self._results_alone()
        problems = {}
        for driver, result in alone.items():
            if result.faults:
                problems[driver] = _problem_of(driver, result)

        # If the loader is not steerable, leaving a driver out means bypassing the loader. But
        # programs refer to platforms by the loader's numbers. So keep all drivers, unless loading
        # them all would kill the process.
        if not self._installation.is_steerable and not self._has_a_fatal_driver():
            together = self._result(LOADER_DEFAULT)
            loader = Driver(self._installation.loader, self._installation.loader)
            loaders_problem = _problem_of_the_loader(loader, together, alone.values())
            if loaders_problem:
                problems[loader] = loaders_problem
            if _is_safe(together) or not any(fault.is_fatal for fault in together.faults):
                working = self._with_all_drivers()._replace(problems=tuple(problems.values()))
                return working, together

        if not self._loader_obeys_its_variables():
            # No driver can be kept out, so the problems are only reported.
            in_use = tuple(problem._replace(is_used=True) for problem in problems.values())
            why = "the loader ignores OCL_ICD_VENDORS"
            return WorkingDrivers(problems=in_use, why_not_isolated=why), TaskResult()

        return self._keep_only_the_safe(alone, problems)

    def _keep_only_the_safe(
        self, alone: Mapping[Driver, TaskResult], problems_alone: Mapping[Driver, Problem]
    ) -> tuple[WorkingDrivers, TaskResult]:
        """Keep the drivers that are safe alone and together, and the layers if those are safe.

        ``alone`` holds the result of each driver by itself, and ``problems_alone`` what was wrong.
        """
        safe = tuple(driver for driver in self._drivers if _is_safe(alone[driver]))

        # The drivers clash only if they die together both with the layers and without them.
        clashes: dict[Driver, Problem] = {}
        dies_with_layers = self._new_fatal_faults(loading_only(safe), alone.values())
        if dies_with_layers and self._new_fatal_faults(self._without_layers(safe), alone.values()):
            safe, clashes = self._leave_out_clashes(safe, alone)
        problems = list({**problems_alone, **clashes}.values())

        # If the remaining drivers still die together, only the layers are left to blame.
        settings = loading_only(safe)
        fatal_faults = self._new_fatal_faults(settings, alone.values())
        if fatal_faults:
            layers = OpenCLLayers(", ".join(self._installation.layers))
            problems.append(Problem(layers, fatal_faults, fix="unset or remove it"))
            settings = self._without_layers(safe)

        working = WorkingDrivers(settings, safe, tuple(problems), self._marker_key)
        # What a driver has printed may explain a missing GPU, even if that driver is left out.
        printed = "".join(result.printed for result in alone.values())
        return working, self._result(settings)._replace(printed=printed)

    def _leave_out_clashes(
        self, drivers: Sequence[Driver], alone: Mapping[Driver, TaskResult]
    ) -> tuple[tuple[Driver, ...], dict[Driver, Problem]]:
        """Add the drivers one at a time, the most useful first, and drop each that causes a clash.

        Returns the drivers that are kept, in their given order, and a problem for each other one.
        """
        kept: tuple[Driver, ...] = ()
        clashes = {}
        for driver in sorted(drivers, key=lambda driver: _usefulness(alone[driver]), reverse=True):
            one_more = tuple(other for other in drivers if other in kept or other == driver)
            fatal_faults = self._new_fatal_faults(self._without_layers(one_more), alone.values())
            if fatal_faults:
                clashes[driver] = Problem(driver, fatal_faults, drivers=kept)
            else:
                kept = one_more
        return kept, clashes

    def _new_fatal_faults(
        self, settings: LoaderSettings, earlier: Iterable[TaskResult]
    ) -> tuple[Fault, ...]:
        """Return a survey's fatal faults, less those on devices that failed in ``earlier`` ones.

        A device that fails anyway is no sign of a clash.
        """
        failing_devices = set()
        for result in earlier:
            for fault in result.faults:
                if fault.device is not None:
                    failing_devices.add(fault.device)

        new_faults = []
        for fault in self._result(settings).faults:
            if fault.is_fatal and fault.device not in failing_devices:
                new_faults.append(fault)
        return tuple(new_faults)

    def _has_a_fatal_driver(self) -> bool:
        """Return True if a driver is already known to kill any process that lists its devices.

        A survey of all drivers would then be of no use. This asks for no new survey.
        """
        for driver in self._drivers:
            result = self._known_result(self._without_layers([driver]))
            if result and any(fault.is_fatal and not fault.device for fault in result.faults):
                return True
        return False

    def _loader_obeys_its_variables(self) -> bool:
        """Return True if the loader, when it is told to load no driver, really loads none."""
        result = self._result(self._without_layers([]))
        return not (result.faults or devices_in(result.listing) or _unexpected_libraries(result))

    def _with_all_drivers(self) -> WorkingDrivers:
        """Return the decision to leave no driver out."""
        unexpected = self._drivers[len(self._installation.expected) :]
        settings = self._installation.loading_all(unexpected)
        return WorkingDrivers(settings, self._drivers, marker_key=self._marker_key)

    def _without_layers(self, drivers: Sequence[Driver]) -> LoaderSettings:
        """Return settings that load these drivers and no OpenCL layer.

        A layer's crash is then not blamed on the drivers. If no layer is installed, the settings
        equal those of `loading_only`, so that one survey serves for both.
        """
        return loading_only(drivers)._replace(with_layers=not self._installation.layers)

    # Which drivers to add.

    def _find_unregistered_drivers(
        self, working: WorkingDrivers, survey: TaskResult
    ) -> tuple[list[str], bool]:
        """Return the libraries that might bring a missing GPU back, and whether to stop looking.

        If OpenCL lists a discrete GPU and this look finds nothing, the look is not repeated, so
        that the program's later starts need not read the PCI bus. A driver that was found is judged
        again at each start, since it may become unsafe.
        """
        # A user who names the drivers in a variable wants those drivers and no others.
        can_add = self._installation.is_steerable and not working.why_not_isolated
        if not can_add or self._installation.is_named_by_the_user:
            return [], False

        # `vetter.py` stores an empty list once there is nothing to add. That record is trusted only
        # while the verdicts are, so a start that has had to run a survey looks again.
        record = RECORD, "unregistered", self._marker_key
        if not self._surveyed.results and self._answers[record] == []:
            return [], True

        devices = self._facts_if_any_gpu(survey)
        libraries = []
        if self._answers[CARDS,]:
            # The diagnosis of missing GPUs is large, and seldom needed.
            from .gpu_search import unregistered_drivers

            libraries = unregistered_drivers(working, devices, self._answers)

        if libraries:
            return libraries, False
        return [], any(device.is_discrete_gpu for device in devices)

    def _facts_if_any_gpu(self, survey: TaskResult) -> list[Facts]:
        """Return the facts of a survey's devices, or an empty list if it has listed no GPU."""
        if not _lists_a_gpu(survey):
            return []

        from .facts import identified  # The tables of hardware must not delay the first survey.

        return [facts for facts, _ in identified(survey.listing, self._installation.host)]

    def _try_to_add(self, driver: Driver, working: WorkingDrivers) -> WorkingDrivers:
        """Survey an unregistered driver alone and with the others, and add it if it passes both."""
        alone = self._result(self._without_layers([driver]))
        working = working._replace(printed=working.printed + alone.printed)
        if not _is_safe(alone):
            return working._replace(not_added=(*working.not_added, _problem_of(driver, alone)))

        # The new driver goes last, and the loader is told not to sort. So the other platforms keep
        # the numbers by which users and programs know them.
        before = self._result(working.settings)
        libraries = (*_libraries_in_listed_order(before, working.drivers), driver.library)
        settings = working.settings._replace(libraries=libraries, keeps_order=True)
        fatal_faults = self._new_fatal_faults(settings, [before, alone])
        if fatal_faults:
            clash = Problem(driver, fatal_faults, drivers=working.drivers)
            return working._replace(not_added=(*working.not_added, clash))

        self._drivers += (driver,)
        problems = working.problems
        if alone.faults:  # The driver has failed on some of its devices, but has others.
            problems += (_problem_of(driver, alone),)
        return working._replace(
            settings=settings,
            drivers=(*working.drivers, driver),
            problems=problems,
            added=(*working.added, driver),
        )

    # Looking up the results of surveys.

    def _results_alone(self) -> dict[Driver, TaskResult]:
        """Return the result of each driver's survey by itself."""
        results = self._results([self._without_layers([driver]) for driver in self._drivers])
        return dict(zip(self._drivers, results, strict=True))

    def _result(self, settings: LoaderSettings) -> TaskResult:
        return self._results([settings])[0]

    def _results(self, wanted: Sequence[LoaderSettings]) -> list[TaskResult]:
        """Return the result of each survey.

        If any are lacking, end the pass with a step that asks for all of those at once, so that
        they run side by side.
        """
        results = []
        lacking = []
        for settings in wanted:
            result = self._known_result(settings)
            if result:
                results.append(result)
            elif settings not in lacking:  # A driver may be registered twice.
                lacking.append(settings)

        if lacking:
            raise _StepNeededError(RunSurveys([self._plan(settings) for settings in lacking]))
        return results

    def _known_result(self, settings: LoaderSettings) -> TaskResult | None:
        """Return a survey's result, or None if it has not been run and no verdict counts."""
        if settings in self._surveyed.results:
            return self._surveyed.results[settings]
        if self._crash_markers or self._surveyed.is_for_the_doctor:
            return None

        survey = self._plan(settings)
        verdict = self._answers[VERDICT, "verdicts", survey.key]
        if verdict:
            return result_from(verdict)

        # A survey is partial if it has spared some device, by making no context there. Its verdict
        # counts only while a new survey might have to spare a device too.
        partial_verdict = self._answers[VERDICT, "verdicts", survey.key_if_partial]
        if partial_verdict and self._may_have_to_spare_a_device():
            return result_from(partial_verdict)
        return None

    def _may_have_to_spare_a_device(self) -> bool:
        """Return True if a survey might find a device on which it must make no context.

        An administrator's rules may deny the device, or another process may have leased it.
        """
        if not self._installation.may_make_contexts:
            return True
        return bool(self._answers[ANY_SITE,] or self._answers[ANY_LEASE,])

    def _plan(self, settings: LoaderSettings) -> PlannedSurvey:
        """Return a survey with the keys of its verdict, which change with the drivers' files."""
        installation = self._installation
        task = survey_task(installation, settings)

        questions = [(LIBRARY, library) for library in task.drivers]
        self._answers.require(questions)
        stamps = [self._answers[question] for question in questions]

        key = cache_key(task, settings, stamps, installation.layer_stamps, installation.setting)
        return PlannedSurvey(settings, key, key_if_partial=cache_key(key, "partial"))


def _unexpected_libraries(survey: TaskResult) -> list[str]:
    """Return the drivers that the loader has loaded, though the survey did not expect them."""
    libraries = []
    for platform in survey.listing:
        if platform.library and not platform.drivers and platform.library not in libraries:
            libraries.append(platform.library)
    return libraries


def _libraries_in_listed_order(survey: TaskResult, drivers: Sequence[Driver]) -> list[str]:
    """Return the library of each platform in a survey's order, and then those of other drivers.

    A driver that finds none of its hardware shows no platform, but is to be loaded all the same.
    """
    listed = []
    for platform in survey.listing:
        library = platform.drivers[0] if platform.drivers else platform.library
        listed.append(library)

    unlisted = [driver.library for driver in drivers if driver.library not in listed]
    return [library for library in listed + unlisted if library]


def _lists_a_gpu(survey: TaskResult) -> bool:
    return any("GPU" in device.answers["TYPE"] for device in devices_in(survey.listing))


def _usefulness(alone: TaskResult) -> tuple[bool, bool]:
    """Return a sort key for a driver: highest if it has a GPU, and lowest if it has no device."""
    return _lists_a_gpu(alone), bool(devices_in(alone.listing))


def _is_safe(survey: TaskResult) -> bool:
    """Return True if a survey's drivers may be loaded.

    Drivers with faults may still be loaded, if two things hold. Each fatal fault must be that of a
    single device, which can then be avoided. And some device must have no fatal fault.
    """
    if not survey.faults:
        return True

    fatal_faults = [fault for fault in survey.faults if fault.is_fatal]
    has_a_device_left = len(devices_in(survey.listing)) > len(fatal_faults)
    return has_a_device_left and all(fault.device for fault in fatal_faults)


def _problem_of(driver: Driver, alone: TaskResult) -> Problem:
    """Return the problem of a driver whose own survey has faults."""
    failed_keys = {fault.device for fault in alone.faults}
    failed_devices = []
    for device in devices_in(alone.listing):
        if device.key in failed_keys:
            # Keep no more than a verdict does, so that a later start comes to the same problem.
            failed_devices.append(as_kept(device))

    return Problem(
        driver,
        alone.faults,
        devices=tuple(failed_devices),
        shortage=alone.shortage,
        is_used=_is_safe(alone),
    )


def _problem_of_the_loader(
    loader: Driver, together: TaskResult, alone: Iterable[TaskResult]
) -> Problem | None:
    """Blame the loader for the faults that no known driver shows alone. None means no such fault.

    On macOS the loader is itself the system's one driver.
    """
    explained = set()
    for result in alone:
        for fault in result.faults:
            explained.add((fault.kind, fault.device))

    others = [fault for fault in together.faults if (fault.kind, fault.device) not in explained]
    if not others:
        return None
    return _problem_of(loader, together._replace(faults=tuple(others)))
