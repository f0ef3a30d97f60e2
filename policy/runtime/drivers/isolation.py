"""Whether child processes can be used here, and how long to wait for them."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import PolicyError
from ...facts.values import BadValueError, read_flag, read_number

DEFAULT_TIMEOUT = 10.0


class NoChildError(PolicyError):
    """A child could not be started, which is no driver's fault."""


class Isolation(NamedTuple):
    timeout: float
    obstacle: str | None  # why there is none


def isolation_in(environ: Mapping[str, str]) -> Isolation:
    variable = "CLPOLICY_DRIVER_TIMEOUT"
    try:
        timeout = read_number(environ.get(variable, "").strip() or str(DEFAULT_TIMEOUT))
        if not 0 < timeout < math.inf:
            raise BadValueError("it must be a number of seconds above 0")
        variable = "CLPOLICY_ISOLATION"
        switch = environ.get(variable, "").strip() or "on"
        is_on = switch == "1" or (switch != "0" and read_flag(switch))
    except BadValueError as error:
        raise PolicyError(f"{variable}: {error}") from None
    return Isolation(timeout, system_obstacle() if is_on else f"{variable}={switch}")


def system_obstacle() -> str | None:
    if sys.platform != "linux":
        return "this system's OpenCL loader cannot be steered"
    # There `sys.executable` is the program itself, and a child would run it again.
    if getattr(sys, "frozen", False) or "__compiled__" in globals():
        return "this is a frozen program"
    if (
        not Path(sys.executable or "")
        .name.lower()
        .startswith(("python", "pypy", "platform-python"))
    ):
        return "Python is embedded in another program"
    return None
