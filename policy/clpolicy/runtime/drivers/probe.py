"""List the devices for a command, in a child process where that is possible.

The commands and `probe_machine` need to know the devices, but do not compute on them. If a child
lists the devices, the caller's own process loads no driver. It then stays free to fork, or to
become another program, as `clpolicy run` does.

The drivers are first *vetted*, which means tried in children to find those that are safe to load.
If that has just listed the safe drivers' devices, its listing is used. Otherwise a *lister* is
started, which is a child that lists the devices and then stays idle. Where no child can run, or
where OpenCL has already started, the devices are listed in this process.

This module imports little, so that the child can start before the rest of clpolicy is loaded.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from ..environment import Environment
from .records import Runtime, WorkingDrivers
from .startup import Startup, has_called_opencl, list_here
from .surveys import start_survey
from .vetter import Vetter

if TYPE_CHECKING:
    from ..system.processes import ChildProcess
    from .runner import Child


class Probe(ExitStack):
    """One listing of the devices. Leaving the `with` block ends its children.

    Making this object starts the first child, so that the caller can do other work until `finish`.
    A ``spare`` is a child that the command has started early to save time, and that has no task
    yet. If one is given, it serves as the lister.
    """

    def __init__(self, environment: Environment, spare: ChildProcess | None = None) -> None:
        super().__init__()
        # After `finish` the lister is idle, with the drivers loaded, so it can try a context
        # quickly. This stays None if no lister was needed, or if none could be started.
        self.lister: Child | None = None
        self._environment = environment
        self._spare = spare
        self._vetter: Vetter | None = None  # This stays None if no child can do the listing.
        self._working: WorkingDrivers | None = None  # This is set once the vetting has finished.
        if has_called_opencl(environment) or environment.why_no_child:
            return

        # An `OSError` means that no child can run. `finish` then lists in this process.
        with suppress(OSError), ExitStack() as stack:
            vetter = stack.enter_context(Vetter(environment))
            if not vetter.has_children:  # The vetting's results are stored, so the lister is next.
                self._finish_vetting_and_start_lister(vetter)
            self._vetter = vetter
            self.enter_context(stack.pop_all())  # Nothing has failed, so the vetter stays open.

    def finish(self) -> Runtime:
        """Wait for the listing, and return it with the drivers that gave it.

        Raises `PolicyError` if the host is too short of resources to try the drivers.
        """
        if self._vetter:
            with suppress(OSError), self._vetter as vetter:
                working = self._working or self._finish_vetting_and_start_lister(vetter)
                if self.lister:
                    return Runtime(self._environment, working, self.lister.listing())
                return Runtime(self._environment, working, vetter.listings[working.settings])

        with Startup(self._environment) as startup:
            working = startup.finish()
        return list_here(working, self._environment)

    def _finish_vetting_and_start_lister(self, vetter: Vetter) -> WorkingDrivers:
        """Return vetting's decision. No lister is started if vetting has listed those drivers."""
        self._working = vetter.finish()
        settings = self._working.settings  # These tell the loader which drivers to load.
        if settings not in vetter.listings:
            self.lister = start_survey(
                vetter.installation, settings, self._environment, spare=self._spare
            )
            self.callback(self.lister.close)
        elif self._spare:
            # The spare is not needed. End it now, since the command may wait for a lease for hours.
            self._spare.discard_unless_taken()
        return self._working


def probe(environment: Environment) -> Runtime:
    """List the devices, for a caller that has nothing to do meanwhile. No child is left running."""
    with Probe(environment) as listing:
        return listing.finish()
