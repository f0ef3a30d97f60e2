"""Find the drivers that are safe to load: from a stored decision, or by vetting them.

*Vetting* tries the drivers in child processes. Each such try is a *survey*, which loads some of the
drivers, lists their devices, and makes a context on each. A survey's stored result is a *verdict*.

The work is split in two. `vetting.py` is pure: it looks at the results so far, and returns either
its decision or a *step*, which names the surveys that it still needs. This module takes each step,
and then asks again. It also stores the decision, under a hash of all that the decision rested on.
Whatever starts OpenCL or lists its devices makes a `Vetter` first, as `startup.py` does.

* The *observer* fetches the stored verdicts and other inputs that vetting asks for, and notes them.
* A *crash marker* is a file that a process keeps while it loads the drivers. A marker that is left
  behind makes the next start vet the drivers again. The *marker key* names that set of drivers.
* An *unregistered* driver is installed, but the loader is not told of it. Vetting may add such a
  driver, to bring a missing GPU back.

A *warm start* finds that stored decision, and needs neither `vetting.py` nor `surveys.py`. So those
two are imported inside the methods that use them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from ..environment import Environment
from ..observing.crash_markers import remove_markers
from ..observing.observer import CRASHES, Observer
from ..observing.stored_decisions import StoredDecision
from ..opencl.devices import Platform
from ..opencl.loader import Driver, LoaderSettings
from .records import WorkingDrivers, observe_installation

if TYPE_CHECKING:
    from .surveys import PlannedSurvey
    from .vetting import FirstSurvey, RunSurveys, Vetted

# If the survey of all drivers is silent for this long, one of the drivers may hang. Each driver is
# then tried alone at once, so that the user does not sit through one timeout after another.
_SUSPICIOUS_SILENCE_SECONDS = 1.0
_SUSPICIOUS_SHARE_OF_THE_TIMEOUT = 1 / 4  # This applies instead, if it is shorter.


class Vetter(ExitStack):
    """One vetting of the drivers. Leaving the `with` block ends its children.

    Making this object starts the first child, if one is needed, so that the caller can do other
    work until `finish`. The constructor and `finish` raise `OSError` where no child can run, and
    `StrainedHostError` if the host lacks the resources for now.

    With ``is_for_the_doctor``, nothing that is stored counts, and each driver is also tried alone.
    """

    def __init__(self, environment: Environment, is_for_the_doctor: bool = False) -> None:
        super().__init__()
        self.installation = observe_installation(environment)
        self.has_children = False  # This is true if making the object has started a child.
        # These two stay empty if a stored decision is used. The first holds the listing of each
        # survey that this object has run. The second tells how to load each driver by itself.
        self.listings: dict[LoaderSettings, Sequence[Platform]] = {}
        self.settings_alone: Mapping[Driver, LoaderSettings] = {}

        self._environment = environment
        self._observer = Observer(environment)
        self._stored = StoredDecision(environment.store, self.installation)
        self._recalled: WorkingDrivers | None = None

        decision = None if is_for_the_doctor else self._stored.recall(self._observer)
        if decision:
            self._recalled = _working_drivers_from(decision)
        else:
            self._begin(is_for_the_doctor)

    def finish(self) -> WorkingDrivers:
        """Take the remaining steps, and return the decision."""
        if self._recalled:
            return self._recalled

        from .vetting import Vetted

        step = self._next_step()
        while not isinstance(step, Vetted):
            self._take(step)
            step = self._next_step()

        self._carry_out(step)
        if _is_faultless(step.working):
            self._store_decision(step.working.marker_key)
        return step.working

    def _begin(self, is_for_the_doctor: bool) -> None:
        """Prepare to vet, and start the survey of all drivers if that is the first step."""
        from .surveys import Surveys
        from .vetting import FirstSurvey, Surveyed

        self._surveyed = Surveyed(is_for_the_doctor=is_for_the_doctor)
        surveys = Surveys(self.installation, self._environment, tries_denied=is_for_the_doctor)
        self._surveys = self.enter_context(surveys)

        step = self._next_step()
        if isinstance(step, FirstSurvey):
            self._surveys.begin(step.survey)
            self.has_children = True

    def _next_step(self) -> Vetted | FirstSurvey | RunSurveys:
        """Run `vet` on what is known so far. The observer looks up whatever `vet` asks for."""
        from .vetting import vet

        return self._observer.complete(partial(vet, self.installation, self._surveyed))

    def _take(self, step: FirstSurvey | RunSurveys) -> None:
        """Run the step's surveys, and add what they show to what is known."""
        from .vetting import RunSurveys

        if isinstance(step, RunSurveys):
            self._run_side_by_side(step.surveys)
            return

        share_of_the_timeout = self._environment.timeout * _SUSPICIOUS_SHARE_OF_THE_TIMEOUT
        silence = min(_SUSPICIOUS_SILENCE_SECONDS, share_of_the_timeout)
        has_ended = self._surveys.begin(step.survey).wait(silence)
        if has_ended:
            self._run_side_by_side([step.survey])
        else:
            # The child is left running. If it is only slow, a later step waits for its result.
            self._surveyed = self._surveyed._replace(is_first_silent=True)

    def _run_side_by_side(self, surveys: Sequence[PlannedSurvey]) -> None:
        """Start the surveys that have not been started, and collect the results of all."""
        for survey in surveys:
            self._surveys.begin(survey)

        results = dict(self._surveyed.results)
        for survey in surveys:
            result = self._surveys.result(survey)
            results[survey.settings] = result
            self.listings[survey.settings] = result.listing
        self._surveyed = self._surveyed._replace(results=results)

    def _carry_out(self, vetted: Vetted) -> None:
        """Make the changes on disk that the decision calls for."""
        store = self._environment.store
        remove_markers(store, vetted.crash_markers)

        # An empty list in this record tells later starts not to look for unregistered drivers.
        key = vetted.working.marker_key
        if not vetted.has_nothing_to_add:
            store.forget("unregistered", key)
        elif store.recall("unregistered", key) != []:
            store.remember("unregistered", key, [])

        self.settings_alone = vetted.settings_alone

    def _store_decision(self, marker_key: str) -> None:
        """Decide once more as the next start would, from the verdicts alone, and store that.

        The decision that was just made will not do. It rests on the results of this process's own
        surveys, which the next start cannot observe.
        """
        from .vetting import Surveyed, Vetted, vet

        observer = Observer(self._environment)
        # Assume that no process has crashed in the drivers. Other starts may be loading the drivers
        # by now, and a real look at the crash markers would wait for those starts.
        observer.note((CRASHES, marker_key), [])
        step = observer.complete(partial(vet, self.installation, Surveyed()))
        if isinstance(step, Vetted) and _is_faultless(step.working):
            self._stored.remember(observer.answers, step.working)


def _is_faultless(working: WorkingDrivers) -> bool:
    """Return True if vetting found nothing wrong.

    Only such a decision is stored, because a problem is not plain data, and seldom lasts.
    """
    return not (working.problems or working.not_added or working.why_not_isolated)


def _working_drivers_from(data: list[Any]) -> WorkingDrivers:
    """Rebuild a stored decision, in which JSON has turned every tuple into a list."""
    working = WorkingDrivers(*data)
    libraries, with_layers, keeps_order, added = working.settings
    if libraries is not None:
        libraries = tuple(libraries)

    return working._replace(
        settings=LoaderSettings(libraries, with_layers, keeps_order, tuple(added)),
        drivers=tuple(Driver(file, library) for file, library in working.drivers),
        added=tuple(Driver(file, library) for file, library in working.added),
        problems=(),
        not_added=(),
    )
