"""Start the child processes that survey the drivers.

A *survey* is a task in which a child process loads some drivers and lists their devices. Which
drivers it loads is given by `LoaderSettings`. There are two kinds of survey:

* *Vetting*, the search for the drivers that are safe to load, needs the full kind. It also makes a
  context on each device, and its result is stored as a *verdict*. `Surveys` runs these surveys for
  `vetter.py`.
* A *lister* only lists, and then stays idle, to be asked for a context. It lets a command see the
  devices without loading any driver itself.

A full survey *spares* some devices, which means that it makes no context there. Those are the
devices that another process has *leased*, or reserved for itself, and those that an administrator
denies in the *site's file*. Such a survey is *partial*. It proves less, so its verdict is stored
under another key.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..environment import Environment, has_a_site_file
from ..observing.verdicts import keep_verdict
from ..opencl.devices import Device, Platform, devices_in
from ..opencl.loader import LoaderSettings, changed
from .records import Installation
from .tasks import Survey, TaskResult

if TYPE_CHECKING:
    from ..system.processes import ChildProcess
    from .runner import Child, DevicesToTry


class PlannedSurvey(NamedTuple):
    """A survey that vetting wants, with the keys under which its verdict may be stored."""

    settings: LoaderSettings
    key: str  # The verdict gets this key if the survey has spared no device.
    key_if_partial: str


def survey_task(installation: Installation, settings: LoaderSettings) -> Survey:
    """Return the task that surveys the drivers which are loaded under these settings."""
    if settings.libraries is not None:
        return Survey(settings.libraries)

    # The settings leave no driver out. The embedded drivers come with one of clpolicy's extras, and
    # no loader finds them, so the child has to add them itself.
    expected = tuple(driver.library for driver in installation.expected)
    embedded = tuple(driver.library for driver in installation.embedded)
    return Survey(expected, added=embedded)


def start_survey(
    installation: Installation,
    settings: LoaderSettings,
    environment: Environment,
    devices_to_try: DevicesToTry | None = None,
    spare: ChildProcess | None = None,
) -> Child:
    """Start a survey in a child, and return at once. Without ``devices_to_try`` it is a lister.

    ``spare`` has nothing to do with sparing devices. It is a process that `spawning.py` has started
    in advance, and that a lister can take over. Raises `OSError` where no child can run, and
    `StrainedHostError` if the host lacks the resources for now.
    """
    from .runner import Child  # It is slow to import, and a start with verdicts needs no child.

    task = survey_task(installation, settings)
    environ = changed(environment.real, settings.variables(environment.store))
    if len(task.drivers) == 1:
        # To sort the platforms, the loader lists their devices while it loads the drivers. A crash
        # in listing would then be reported as a crash in loading.
        environ["OCL_ICD_PLATFORM_SORT"] = "none"

    return Child(
        task,
        environ,
        environment.timeout,
        source=settings.source,
        devices_to_try=devices_to_try,
        spare=spare,
    )


class Surveys(ExitStack):
    """Runs the surveys of one vetting. Leaving the `with` block ends their children.

    With ``tries_denied``, a device that the site denies gets a context too. Only `clpolicy doctor`
    asks for that.
    """

    def __init__(
        self, installation: Installation, environment: Environment, tries_denied: bool
    ) -> None:
        super().__init__()
        self._installation = installation
        self._environment = environment
        self._tries_denied = tries_denied
        self._children: dict[LoaderSettings, Child] = {}
        self._partial_surveys: set[LoaderSettings] = set()

    def begin(self, survey: PlannedSurvey) -> Child:
        """Return the survey's child, starting it if necessary. Raises as `start_survey` does."""
        settings = survey.settings
        if settings not in self._children:
            devices_to_try = partial(self._devices_to_try, settings)
            child = start_survey(self._installation, settings, self._environment, devices_to_try)
            self.callback(child.close)
            self._children[settings] = child
        return self._children[settings]

    def result(self, survey: PlannedSurvey) -> TaskResult:
        """Wait for the survey's end, store its verdict, and return its result."""
        result = self.begin(survey).result()
        is_partial = survey.settings in self._partial_surveys
        key = survey.key_if_partial if is_partial else survey.key
        return keep_verdict(self._environment, "verdicts", key, result)

    def _devices_to_try(
        self, settings: LoaderSettings, listing: Sequence[Platform]
    ) -> Iterator[str]:
        """Yield the key of each device that may get a context, and note if any device is spared.

        The thread that reads the child asks for each key when the child is ready for it. So the
        leases are looked at only at the last moment. A device that is spared here is still tried
        with a test kernel once it is chosen.
        """
        if not self._environment.may_make_contexts:
            self._partial_surveys.add(settings)
            return

        denied = self._denied_keys(listing)
        for device in devices_in(listing):
            if device.key in denied or self._is_leased(device, listing):
                self._partial_surveys.add(settings)
            elif device.is_available:
                yield device.key

    def _denied_keys(self, listing: Sequence[Platform]) -> set[str]:
        """Return the keys of the devices that must be spared because the site denies them."""
        if self._tries_denied or not has_a_site_file(self._environment):
            return set()

        from .sites import denied_keys  # It needs the readers of policies, which are slow to load.

        return denied_keys(listing, self._installation.host, self._environment)

    def _is_leased(self, device: Device, listing: Sequence[Platform]) -> bool:
        """Return True if another process has taken the device's card for itself."""
        from ..leases.table import is_in_use

        # Most hosts have no leases, and need not load the tables of hardware to name the card.
        if not is_in_use(self._environment.lease_folder):
            return False

        from ..leases.devices import leased_by_others
        from .facts import identified

        # A device's lease keys depend on the other devices, so the whole listing is identified.
        lease_keys = {}
        for _, named in identified(listing, self._installation.host):
            if named.key == device.key:
                lease_keys[named.key] = named.lease_keys
        return bool(leased_by_others(lease_keys, self._environment))
