"""Keeping broken drivers out of this process and of its children, with no policy."""

from __future__ import annotations

import sys

from ...errors import warn
from ...text import printable, series
from .. import process
from ..isolation.settings import Isolation, NoChildError, why_no_child_here
from ..isolation.steering import set_variables
from ..isolation.vetting import Vetted, Vetting
from ..opencl.loader import wheel_drivers


def guard(isolation: Isolation) -> None:
    if why := why_no_child_here() or (sys.platform != "linux" and "this is not Linux"):
        warn(f"drivers are not guarded: {why}")
    elif not isolation.why_no_child:
        try:
            with process.state.start_lock, Vetting(isolation.timeout) as vetting:
                _steer(vetting.finish(), isolation)
        except (NoChildError, OSError) as error:
            warn(f"drivers are not guarded: {error}")


def _steer(vetted: Vetted, isolation: Isolation) -> None:
    for failed in vetted.failed:
        names = [fault.device.name for fault in failed.faults if fault.device and failed.is_used]
        stays = f"; it stays loaded for its other devices, so avoid {series(names)}"
        warn(printable(f"{failed}{stays if names else ''}"))
    if vetted.why_not_isolated:
        warn(f"drivers are not guarded: {vetted.why_not_isolated}")
    if (libraries := vetted.steering.libraries) is None:
        return
    # Importing pyopencl adds its wheel's driver, whatever the variables say.
    in_wheel = {driver.library for driver in wheel_drivers()}
    if process.why_not_isolated(isolation):
        if vetted.failed and not process.state.vetted:
            warn(f"only child processes are guarded: {process.ALREADY_CALLED}")
    elif any(f.driver and f.driver.library in in_wheel and not f.is_used for f in vetted.failed):
        with process.Startup(isolation) as startup:
            startup.finish()
    others = tuple(library for library in libraries if library not in in_wheel)
    set_variables(vetted.steering._replace(libraries=others).variables_for_commands())
