"""Listing the devices for a command, in a child where that is possible.

The command's own process then loads no driver, so it stays free to fork or to become another
program. This module imports little, so that the child can start before the rest is loaded.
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

    Making it starts the first child, so that the caller can do other work until `finish`. A
    ``spare`` child from `spawning.py` serves as the lister.
    """

    def __init__(self, environment: Environment, spare: ChildProcess | None = None) -> None:
        super().__init__()
        self.lister: Child | None = None  # After `finish` it is idle, with the drivers loaded.
        self._environment = environment
        self._spare = spare
        self._vetter: Vetter | None = None
        self._working: WorkingDrivers | None = None
        if has_called_opencl(environment) or environment.why_no_child:
            return
        with suppress(OSError), ExitStack() as stack:
            vetter = stack.enter_context(Vetter(environment))
            if not vetter.has_children:
                self._start_listing(vetter)
            self._vetter = vetter
            self.enter_context(stack.pop_all())

    def finish(self) -> Runtime:
        if self._vetter:
            with suppress(OSError), self._vetter as vetter:
                working = self._working or self._start_listing(vetter)
                listing = (
                    self.lister.listing() if self.lister else vetter.listings[working.settings]
                )
                return Runtime(self._environment, working, listing)

        with Startup(self._environment) as startup:
            working = startup.finish()
        return list_here(working, self._environment)

    def _start_listing(self, vetter: Vetter) -> WorkingDrivers:
        """Finish the vetting. Start a lister, unless a survey has just listed the same drivers."""
        self._working = vetter.finish()
        settings = self._working.settings
        if settings not in vetter.listings:
            self.lister = start_survey(
                vetter.installation, settings, self._environment, spare=self._spare
            )
            self.callback(self.lister.close)
        elif self._spare:  # The command may now wait for hours.
            self._spare.discard_unless_taken()
        return self._working


def probe(environment: Environment) -> Runtime:
    with Probe(environment) as listing:
        return listing.finish()
