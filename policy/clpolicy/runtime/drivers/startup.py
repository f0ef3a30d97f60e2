"""Start OpenCL in this process, on the drivers that are safe, and list their devices.

`bind_roles` comes here first. The *loader*, the library through which OpenCL is called, loads its
drivers at the first call, and none can be removed after that. So before that call, `Startup` has
the drivers *vetted*, which means tried in child processes, and then lets the loader load only those
that passed. This happens once in a process. Each later bind gets the same drivers.

Where the drivers cannot be vetted, as when the program has already called OpenCL, all of them are
loaded, and `WorkingDrivers.why_not_isolated` says why.

While it is inside the drivers, this process leaves a *crash marker* on disk. If it dies or hangs
there, the next process finds the marker, and vets the drivers again.

A command that needs only the list of devices uses `probe.py` instead, and loads no driver itself.
"""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import ClassVar

from ...facts.queries import QUERIES
from ..environment import Environment
from ..observing.crash_markers import crash_marker
from ..opencl import process
from ..opencl.capi import Api, DriverError
from ..opencl.devices import Platform, devices_in
from ..opencl.faults import StageTracker
from ..opencl.listing import PlatformReader
from ..opencl.loader import (
    LOADER_DEFAULT,
    has_pyopencl,
    installed_drivers,
    loader_library,
    variables_set,
)
from ..store import Store
from ..system.icd import loaded_library, was_loaded_before_fork
from .records import Runtime, WorkingDrivers, observe_installation
from .vetter import Vetter

ALREADY_CALLED = "the program had already called OpenCL"


def has_called_opencl(environment: Environment) -> bool:
    """Return True if OpenCL has started in this process, through clpolicy or plain pyopencl.

    Raises `PolicyError` if OpenCL had started before this process was forked from its parent,
    because drivers hang in such a process.
    """
    # pyopencl does not tell whether it has called OpenCL. But if it has, a driver is loaded.
    loaded = []
    if not process.state.has_started and "pyopencl" in sys.modules:
        for driver in installed_drivers(environment.real):
            library = loaded_library(driver.library)
            if library:
                loaded.append(library)

    if any(was_loaded_before_fork(library) for library in loaded):
        process.state.is_forked_too_late = True
    process.refuse_if_forked()
    return bool(loaded) or process.state.has_started


class Startup(ExitStack):
    """One attempt to start OpenCL. Pass ``is_running`` if the program is known to have started it.

    Making this object begins the vetting, so that the caller can do other work until `finish`. It
    also takes a lock, so that only one thread starts OpenCL. Leaving the `with` block releases the
    lock and ends any children, whether or not OpenCL has started.
    """

    # These two belong to the process, and not to one attempt. The first is set once the drivers are
    # decided on, and the second once they are loaded. If Ctrl-C comes between the two, the next
    # attempt loads the same drivers.
    _drivers: ClassVar[WorkingDrivers | None] = None
    _are_loaded: ClassVar[bool] = False

    def __init__(self, environment: Environment, is_running: bool = False) -> None:
        super().__init__()
        self._environment = environment
        self._vetter: Vetter | None = None

        # If anything raises, this inner stack undoes what was done so far. The caller could not,
        # since its `with` block has not begun.
        with ExitStack() as stack:
            stack.enter_context(process.state.start_lock)
            self._is_running = has_called_opencl(environment) or is_running
            self._why_not_vetted = ALREADY_CALLED if self._is_running else environment.why_no_child
            if not self._why_not_vetted:
                try:
                    self._vetter = stack.enter_context(Vetter(environment))
                except OSError as error:
                    self._why_not_vetted = str(error)
            self.enter_context(stack.pop_all())

    @property
    def has_children(self) -> bool:
        """Whether a child is already trying the drivers, so that the caller has time to spare."""
        return self._vetter is not None and self._vetter.has_children

    def finish(self) -> WorkingDrivers:
        """Wait for the vetting, load the drivers that have passed it, and return them.

        If an earlier attempt has started OpenCL, this returns that attempt's drivers. Raises
        `PolicyError` if the host is too short of resources to try the drivers.
        """
        # Importing pyopencl sets one of the loader's variables, so it must come before we set them.
        if has_pyopencl():
            import pyopencl  # noqa: F401

        working = Startup._drivers
        if not working:
            working = self._working_drivers()
            # A device that is busy now may be free for a later bind, which must not be told of it.
            lasting = tuple(problem for problem in working.problems if not problem.is_busy)
            Startup._drivers = working._replace(problems=lasting)
            Startup._are_loaded = self._is_running
            process.state.variables_at_start = self._environment.real
            process.state.has_started = True

        if not Startup._are_loaded:
            _load_drivers(working, self._environment.store)
            Startup._are_loaded = True
        return working

    def _working_drivers(self) -> WorkingDrivers:
        """Return vetting's decision, or else the decision to take every driver untried."""
        if self._vetter:
            try:
                return self._vetter.finish()
            except OSError as error:
                self._why_not_vetted = str(error)

        if self._is_running:  # It is too late to add a driver.
            settings = LOADER_DEFAULT
        else:
            settings = observe_installation(self._environment).loading_all()
        return WorkingDrivers(settings, why_not_isolated=self._why_not_vetted)


def list_here(
    working: WorkingDrivers,
    environment: Environment,
    platform: int | None = None,
    only: Collection[int] = (),
) -> Runtime:
    """List the devices in this process, which must have started OpenCL.

    If the application has a context of its own, pass the handle of that context's ``platform``, and
    the handles of its devices as ``only``. No other platform's devices are then listed.

    Raises `PolicyError` if this process was forked after OpenCL had started.
    """
    process.refuse_if_forked()
    api = Api(loader_library())
    tracker = StageTracker()
    libraries = [driver.library for driver in working.drivers]
    reader = PlatformReader(api, QUERIES, libraries, tracker)

    with process.state.listing_lock, crash_marker(environment.store, working.marker_key):
        handles = api.platforms(working.settings.source)
        listing = [reader.read_one(platform, list(only))] if platform else reader.read_all(handles)
    process.state.handles.update({device.key: device.handle for device in devices_in(listing)})

    visible = None
    if platform:
        (own_platform,) = listing
        visible = [device.key for device in own_platform.devices if device.handle in only]
        listing = _among_empty_platforms(own_platform, handles)

    return Runtime(
        environment, working, listing, is_listed_here=True, faults=tracker.faults, visible=visible
    )


def _among_empty_platforms(own_platform: Platform, handles: list[int]) -> list[Platform]:
    """Return a listing with an entry for each handle, in which only one platform has devices.

    The other platforms keep their places, because a selector may name a platform by its number.
    """
    listing = []
    for handle in handles:
        if handle == own_platform.handle:
            listing.append(own_platform)
        else:
            listing.append(Platform(handle, name="", library="", drivers=(), devices=()))

    if own_platform.handle not in handles:
        listing.append(own_platform)
    return listing


def _load_drivers(working: WorkingDrivers, store: Store) -> None:
    """Make the first calls of OpenCL, in which the loader loads the working drivers."""
    api = Api(loader_library())
    settings = working.settings
    with crash_marker(store, working.marker_key), process.state.listing_lock:
        # The loader reads its variables in the first call and never again, so the environment can
        # be put back as it was.
        with variables_set(settings.variables(store)):
            platforms = api.platforms(settings.source)

        # If the loader is bypassed, asking it for its platforms would load the broken drivers.
        known_to_the_loader = api.platforms() if settings.source.asks_the_loader else []
        process.state.unlisted_platforms = set(platforms).difference(known_to_the_loader)

        # A driver sets its devices up when they are first listed, which must happen under the lock.
        for platform in platforms:
            with suppress(DriverError):
                api.devices(platform)
