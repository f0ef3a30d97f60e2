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
VARIABLES = ("CLPOLICY_DRIVER_TIMEOUT", "CLPOLICY_ISOLATION", "CLPOLICY_HEALTH_CHECK")


class NoChildError(PolicyError):
    """A child could not be started, which is no driver's fault."""


class Isolation(NamedTuple):
    """The settings for child processes. Each `why_` is None unless something stands in the way."""

    timeout: float  # for one step of a driver, in seconds
    why_no_child: str | None = None
    why_no_health_check: str | None = None


def isolation_in(environ: Mapping[str, str]) -> Isolation:
    why_no_child = _turned_off("CLPOLICY_ISOLATION", environ) or why_no_child_here()
    why_no_check = _turned_off("CLPOLICY_HEALTH_CHECK", environ) or why_no_child
    return Isolation(_timeout(environ), why_no_child, why_no_check)


def why_no_child_here() -> str | None:
    # In both cases `sys.executable` is the program itself, and a child would run it again.
    if getattr(sys, "frozen", False) or "__compiled__" in globals():
        return "this is a frozen program"
    name = Path(sys.executable or "").name.lower()
    if not name.startswith(("python", "pypy", "platform-python")):
        return "Python is embedded in another program"
    return None


def _timeout(environ: Mapping[str, str]) -> float:
    try:
        text = environ.get("CLPOLICY_DRIVER_TIMEOUT", "").strip()
        if not 0 < (timeout := read_number(text) if text else DEFAULT_TIMEOUT) < math.inf:
            raise BadValueError("it must be a number of seconds above 0")
    except BadValueError as error:
        raise PolicyError(f"CLPOLICY_DRIVER_TIMEOUT: {error}") from None
    return timeout


def _turned_off(variable: str, environ: Mapping[str, str]) -> str | None:
    """Return the variable with its value, if that turns it off."""
    text = environ.get(variable, "").strip() or "on"
    try:
        is_on = text == "1" or (text != "0" and read_flag(text))
    except BadValueError as error:
        raise PolicyError(f"{variable}: {error}") from None
    return None if is_on else f"{variable}={text}"
