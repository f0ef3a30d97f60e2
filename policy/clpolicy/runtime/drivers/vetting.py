"""Deciding which of the installed drivers are safe to load together. This module is pure.

A *survey* is a child process that loads some drivers, lists their devices, and makes a context on
each. One survey lets the loader load whatever it finds, and on a healthy machine that is the whole
cost. Only if it goes wrong, or falls silent, does each driver get a survey of its own.

`vet` reads like a procedure that runs surveys, but it only looks their results up: in what this
process has found, or else in a verdict. Where it finds neither, it returns a step. `vetter.py`
takes that step, and calls `vet` again from the top.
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
from .jobs import Result, as_kept, result_from
from .problems import Layers, Problem
from .records import Installation, WorkingDrivers
from .surveys import PlannedSurvey, survey_job

if TYPE_CHECKING:
    from ...facts.table import Facts


class Surveyed(NamedTuple):
    """What this process has found out with surveys of its own, and what it wants of them."""

    results: Mapping[LoaderSettings, Result] = EMPTY
    is_first_silent: bool = False  # The first survey has said nothing for suspiciously long.
    is_for_the_doctor: bool = False  # Then no verdict counts, and each driver is tried alone too.


class FirstSurvey(NamedTuple):
    """Start the survey of all drivers, and wait until it ends or falls silent."""

    survey: PlannedSurvey


class RunSurveys(NamedTuple):
    """Run these surveys side by side, to their end."""

    surveys: Sequence[PlannedSurvey]


class Vetted(NamedTuple):
    """The decision, with what is left to do about it."""

    working: WorkingDrivers
    alone: Mapping[Driver, LoaderSettings]  # how to load each driver by itself
    crash_markers: list[str]  # These have been heeded, and can go.
    has_nothing_to_add: bool  # Later starts need not look either; see `_unregistered_drivers`.


def vet(
    installation: Installation, surveyed: Surveyed, answers: Answers
) -> Vetted | FirstSurvey | RunSurveys:
    """Return the drivers to load, or the step that must come first. Raises `NotObservedError`."""
    try:
        return _Vetting(installation, surveyed, answers).run()
    except _StepNeededError as needed:
        return needed.step


class _StepNeededError(Exception):
    def __init__(self, step: FirstSurvey | RunSurveys) -> None:
        self.step = step


class _Vetting:
    """One pass through the procedure."""

    def __init__(self, installation: Installation, surveyed: Surveyed, answers: Answers) -> None:
        self._installation = installation
        self._surveyed = surveyed
        self._answers = answers
        # This grows by what else the loader is seen to load, and by what is added.
        self._drivers = installation.expected
        self._marker_key = self._planned(LOADER_DEFAULT).key
        # A process has died or hung among these drivers, so their good verdicts are wrong.
        self._crash_markers: list[str] = answers[CRASHES, self._marker_key]

    def run(self) -> Vetted:
        working, survey = self._registered_drivers()
        working = working._replace(printed=survey.printed)
        libraries, has_nothing_to_add = self._unregistered_drivers(working, survey)
        for library in libraries:
            working = self._adding(Driver(library, library), working)
        if self._surveyed.is_for_the_doctor:
            self._each_alone()
        alone = {driver: self._unlayered([driver]) for driver in self._drivers}
        return Vetted(working, alone, self._crash_markers, has_nothing_to_add)

    # Which drivers to leave out.

    def _registered_drivers(self) -> tuple[WorkingDrivers, Result]:
        """Return the drivers that work, and how a survey of them went."""
        if self._surveyed.is_first_silent:  # One driver may hang, and the others need not wait.
            self._each_alone()
        if self._has_a_fatal_driver():
            return self._without_the_faulty()
        if not self._surveyed.is_first_silent and not self._known(LOADER_DEFAULT):
            raise _StepNeededError(FirstSurvey(self._planned(LOADER_DEFAULT)))

        together = self._result(LOADER_DEFAULT)
        self._drivers += tuple(Driver(name, name) for name in _unexpected_libraries(together))
        if together.faults:
            return self._without_the_faulty()
        return self._with_all_drivers(), together

    def _without_the_faulty(self) -> tuple[WorkingDrivers, Result]:
        alone = self._each_alone()
        problems = {d: _problem_of(d, result) for d, result in alone.items() if result.faults}
        if not self._installation.is_steerable and not self._has_a_fatal_driver():
            together = self._result(LOADER_DEFAULT)
            loader = Driver(self._installation.loader, self._installation.loader)
            problems |= _problems_of_the_loader(loader, together, alone.values())
            if _is_safe(together) or not any(fault.is_fatal for fault in together.faults):
                # Programs count the loader's platforms, so it is bypassed only where it must be.
                return self._with_all_drivers()._replace(problems=(*problems.values(),)), together
        if not self._obeys_its_variables():
            in_use = tuple(problem._replace(is_used=True) for problem in problems.values())
            why = "the loader ignores OCL_ICD_VENDORS"
            return WorkingDrivers(problems=in_use, why_not_isolated=why), Result()

        safe = tuple(driver for driver in self._drivers if _is_safe(alone[driver]))
        layered, bare = loading_only(safe), self._unlayered(safe)
        if self._new_deaths(layered, alone.values()) and self._new_deaths(bare, alone.values()):
            safe, clashes = self._without_clashes(safe, alone)
            problems |= clashes

        settings, found = loading_only(safe), list(problems.values())
        if deaths := self._new_deaths(settings, alone.values()):
            # Only the layers are left to blame.
            layers = Layers(", ".join(self._installation.layers))
            found.append(Problem(layers, deaths, "unset or remove it"))
            settings = self._unlayered(safe)
        working = WorkingDrivers(settings, safe, tuple(found), self._marker_key)
        printed = "".join(result.printed for result in alone.values())
        return working, self._result(settings)._replace(printed=printed)

    def _without_clashes(
        self, drivers: Sequence[Driver], alone: Mapping[Driver, Result]
    ) -> tuple[tuple[Driver, ...], dict[Driver, Problem]]:
        """Add the drivers one at a time, the most useful first, and drop each that breaks."""
        kept: tuple[Driver, ...] = ()
        clashes = {}
        for driver in sorted(drivers, key=lambda d: _usefulness(alone[d]), reverse=True):
            larger = tuple(other for other in drivers if other in kept or other == driver)
            if deaths := self._new_deaths(self._unlayered(larger), alone.values()):
                clashes[driver] = Problem(driver, deaths, drivers=kept)
            else:
                kept = larger
        return kept, clashes

    def _new_deaths(self, settings: LoaderSettings, alone: Iterable[Result]) -> tuple[Fault, ...]:
        """Return the fatal faults of these drivers together, less those that a device has alone."""
        known = {fault.device for result in alone for fault in result.faults} - {None}
        faults = self._result(settings).faults
        return tuple(fault for fault in faults if fault.is_fatal and fault.device not in known)

    def _has_a_fatal_driver(self) -> bool:
        """Return True if a driver is already known to kill any process that lists devices."""
        for driver in self._drivers:
            known = self._known(self._unlayered([driver]))
            if known and any(fault.is_fatal and not fault.device for fault in known.faults):
                return True
        return False

    def _obeys_its_variables(self) -> bool:
        """Return True if the loader, told to load no driver, really loads none."""
        result = self._result(self._unlayered([]))
        return not (result.faults or devices_in(result.listing) or _unexpected_libraries(result))

    def _with_all_drivers(self) -> WorkingDrivers:
        unexpected = self._drivers[len(self._installation.expected) :]
        settings = self._installation.loading_all(unexpected)
        return WorkingDrivers(settings, self._drivers, marker_key=self._marker_key)

    def _unlayered(self, drivers: Sequence[Driver]) -> LoaderSettings:
        """Load these drivers with no layer, so that a layer's crash is not blamed on them."""
        return loading_only(drivers)._replace(with_layers=not self._installation.layers)

    # Which drivers to add.

    def _unregistered_drivers(
        self, working: WorkingDrivers, survey: Result
    ) -> tuple[list[str], bool]:
        """Return the libraries that might bring a missing GPU back, and whether to stop looking.

        Beside a discrete GPU, a look that found nothing is not repeated, so that warm starts skip
        the PCI bus. A driver that was found is judged at each start, since it may become unsafe.
        """
        is_ours_to_add = self._installation.is_steerable and not working.why_not_isolated
        if not is_ours_to_add or self._installation.is_named_by_the_user:
            return [], False
        record = RECORD, "unregistered", self._marker_key
        if not self._surveyed.results and self._answers[record] == []:
            return [], True

        devices = self._facts_if_any_gpu(survey)
        libraries = []
        if self._answers[CARDS,]:
            from .gpu_search import (
                unregistered_drivers,  # The diagnosis is large, and seldom needed.
            )

            libraries = unregistered_drivers(working, devices, self._answers)
        return libraries, not libraries and any(device.is_discrete_gpu for device in devices)

    def _facts_if_any_gpu(self, survey: Result) -> list[Facts]:
        if not any("GPU" in device.answers["TYPE"] for device in devices_in(survey.listing)):
            return []
        from .facts import identified  # The tables of hardware must not delay the first survey.

        return [facts for facts, _ in identified(survey.listing, self._installation.host)]

    def _adding(self, driver: Driver, working: WorkingDrivers) -> WorkingDrivers:
        """Try a driver alone and with the others. It goes last, so that no number changes."""
        alone = self._result(self._unlayered([driver]))
        working = working._replace(printed=working.printed + alone.printed)
        if not _is_safe(alone):
            return working._replace(not_added=(*working.not_added, _problem_of(driver, alone)))

        before = self._result(working.settings)
        order = [(*platform.drivers, platform.library)[0] for platform in before.listing]
        order += [other.library for other in working.drivers if other.library not in order]
        libraries = (*filter(None, order), driver.library)
        settings = working.settings._replace(libraries=libraries, keeps_order=True)
        if deaths := self._new_deaths(settings, [before, alone]):
            clash = Problem(driver, deaths, drivers=working.drivers)
            return working._replace(not_added=(*working.not_added, clash))

        self._drivers += (driver,)
        problems = [_problem_of(driver, alone)] if alone.faults else []
        return working._replace(
            settings=settings,
            drivers=(*working.drivers, driver),
            problems=(*working.problems, *problems),
            added=(*working.added, driver),
        )

    # Looking the results of surveys up.

    def _each_alone(self) -> dict[Driver, Result]:
        results = self._results([self._unlayered([driver]) for driver in self._drivers])
        return dict(zip(self._drivers, results, strict=True))

    def _result(self, settings: LoaderSettings) -> Result:
        return self._results([settings])[0]

    def _results(self, wanted: Sequence[LoaderSettings]) -> list[Result]:
        """Return the result of each survey, or stop the pass until all of them have been run."""
        known = {settings: self._known(settings) for settings in wanted}
        if unknown := [settings for settings, result in known.items() if not result]:
            raise _StepNeededError(RunSurveys(list(map(self._planned, unknown))))
        return [known[settings] or Result() for settings in wanted]

    def _known(self, settings: LoaderSettings) -> Result | None:
        """Return a survey's result, or None if it has not been run and has no verdict."""
        if settings in self._surveyed.results:
            return self._surveyed.results[settings]
        if self._crash_markers or self._surveyed.is_for_the_doctor:
            return None
        survey = self._planned(settings)
        if whole := self._answers[VERDICT, "verdicts", survey.key]:
            return result_from(whole)
        # A survey that spared some devices serves only while a new one would have to do so too.
        partial = self._answers[VERDICT, "verdicts", survey.key_if_partial]
        return result_from(partial) if partial and self._may_have_to_spare() else None

    def _may_have_to_spare(self) -> bool:
        if not self._installation.may_make_contexts:
            return True
        return bool(self._answers[ANY_SITE,] or self._answers[ANY_LEASE,])

    def _planned(self, settings: LoaderSettings) -> PlannedSurvey:
        installation = self._installation
        job = survey_job(installation, settings)
        questions = [(LIBRARY, name) for name in job.drivers]
        self._answers.require(questions)
        stamps = [self._answers[question] for question in questions]
        key = cache_key(job, settings, stamps, installation.layer_stamps, installation.setting)
        return PlannedSurvey(settings, key, cache_key(key, "partial"))


def _unexpected_libraries(survey: Result) -> list[str]:
    """Return the drivers that the loader has loaded, and that the job did not name."""
    return list(dict.fromkeys(p.library for p in survey.listing if p.library and not p.drivers))


def _usefulness(alone: Result) -> tuple[bool, bool]:
    devices = devices_in(alone.listing)
    return any("GPU" in device.answers["TYPE"] for device in devices), bool(devices)


def _is_safe(alone: Result) -> bool:
    """Whether a driver can be loaded, and has a device that is not known to kill a process."""
    deaths = [fault for fault in alone.faults if fault.is_fatal]
    has_another = len(devices_in(alone.listing)) > len(deaths)
    return not alone.faults or (has_another and all(fault.device for fault in deaths))


def _problem_of(driver: Driver, alone: Result) -> Problem:
    failed = {fault.device for fault in alone.faults}
    devices = tuple(as_kept(device) for device in devices_in(alone.listing) if device.key in failed)
    return Problem(
        driver, alone.faults, devices=devices, shortage=alone.shortage, is_used=_is_safe(alone)
    )


def _problems_of_the_loader(
    loader: Driver, together: Result, alone: Iterable[Result]
) -> dict[Driver, Problem]:
    """Blame it for what no known driver shows alone. On macOS it is the driver itself."""
    known = {(fault.kind, fault.device) for result in alone for fault in result.faults}
    others = tuple(fault for fault in together.faults if (fault.kind, fault.device) not in known)
    return {loader: _problem_of(loader, together._replace(faults=others))} if others else {}
