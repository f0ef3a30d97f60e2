"""Keep broken drivers out of this process and of the programs that it starts, with no policy.

This is the work of `guard_drivers`. A *loader* is the library that programs know as OpenCL. It
loads every installed driver, so one broken driver can crash any program. The drivers are therefore
tried in a *child*, which is a process of its own whose crash does no harm. The loader's variables
are then set so that it loads only the drivers that worked.

pyopencl's *wheel* brings a loader of its own, and may bring a driver too.
"""

from __future__ import annotations

from ...errors import warn
from ...text import printable, series
from ..drivers.records import WorkingDrivers
from ..drivers.startup import ALREADY_CALLED, Startup, has_called_opencl
from ..drivers.vetter import Vetter
from ..environment import Environment
from ..opencl import process
from ..opencl.loader import conventions, installed_drivers, set_variables, wheel_drivers
from ..system.program import why_no_child_here


def guard(environment: Environment) -> None:
    """Try the drivers, warn of the broken ones, and set the variables that leave those out.

    Where the drivers cannot be guarded, this warns and changes nothing.
    """
    why_not = why_no_child_here()
    # The loaders of Windows and macOS cannot be told by variables to leave a driver out.
    if not why_not and not conventions().is_steerable:
        why_not = "this is not Linux"
    if why_not:
        _warn_unguarded(why_not)
        return
    if environment.why_no_child:  # The user has switched children off, and needs no warning.
        return

    try:
        with process.state.start_lock, Vetter(environment) as vetter:
            working = vetter.finish()
            _warn_of_problems(working)
            _keep_the_broken_out(working, environment)
    except OSError as error:
        reason = error.strerror or str(error)  # The error's own text starts with its number.
        if error.filename:
            reason = f"{error.filename}: {reason}"
        _warn_unguarded(reason)


def _warn_unguarded(reason: str) -> None:
    warn(f"drivers are not guarded: {reason}")


def _warn_of_problems(working: WorkingDrivers) -> None:
    for problem in working.problems:
        text = str(problem)
        # Only whole drivers can be left out, and a driver with a working device is kept.
        if problem.is_used and problem.devices:
            names = series(device.name for device in problem.devices)
            text += f"; it stays loaded for its other devices, so avoid {names}"
        warn(printable(text))
    if working.why_not_isolated:
        _warn_unguarded(working.why_not_isolated)


def _keep_the_broken_out(working: WorkingDrivers, environment: Environment) -> None:
    """Set this process's variables so that a loader loads only the working drivers."""
    libraries = working.settings.libraries
    if libraries is None:  # The loader can be left to itself.
        return

    in_wheel = {driver.library for driver in wheel_drivers()}
    installed = {driver.library for driver in installed_drivers(environment.real)}
    broken_in_wheel = (in_wheel & installed) - set(libraries)

    if has_called_opencl(environment):
        # A loader reads its variables only once. If clpolicy itself has made that first call, it
        # has kept the broken drivers out already.
        if working.problems and not process.state.has_started:
            warn(f"only child processes are guarded: {ALREADY_CALLED}")
    elif broken_in_wheel:
        # Importing pyopencl adds its wheel's driver whatever the variables say. So if that driver
        # is broken, OpenCL must be started here and now, before pyopencl can do so.
        with Startup(environment) as startup:
            startup.finish()

    # pyopencl adds its wheel's driver by itself, so the variables name only the other drivers.
    outside_the_wheel = tuple(library for library in libraries if library not in in_wheel)
    settings = working.settings._replace(libraries=outside_the_wheel)
    set_variables(settings.variables_for_commands(environment.store))
