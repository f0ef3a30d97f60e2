"""The names of clpolicy's environment variables, and the check for a mistyped one.

A variable with a mistyped name has no effect, so the job would run on the very card that its user
steered it away from. This module is small because every start imports it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .errors import PolicyError
from .text import printable, quote
from .typos import meant_by

PREFIX = "CLPOLICY_"

GENERAL_VARIABLES = (
    "CLPOLICY_CACHE_DIR",
    "CLPOLICY_DEVICES",
    "CLPOLICY_DRIVER_TIMEOUT",
    "CLPOLICY_FILE",
    "CLPOLICY_HEALTH_CHECK",
    "CLPOLICY_ISOLATION",
    "CLPOLICY_LEASE_DIR",
    "CLPOLICY_LOCAL_RANK",
    "CLPOLICY_SITE",
    "CLPOLICY_VERBOSE",
)
"""The variables whose names do not depend on the name of a policy or of a role."""


def refuse_mistyped_variables(environ: Mapping[str, str], known: Collection[str]) -> None:
    """Raise PolicyError if a variable that is set is one typing mistake from a known one."""
    for name, value in environ.items():
        if not name.startswith(PREFIX) or not value.strip():
            continue
        if meant := meant_by(name, known):
            message = f"{name} has no effect; did you mean {quote(meant)}?"
            raise PolicyError(printable(message))
