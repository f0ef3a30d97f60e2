"""`Observation`: everything on which the choice of devices may depend, as plain values.

Choosing is a pure function of the observation. So a bind can store its decision under a hash of the
observation, and a *warm start*, which observes the same, can bind that decision at once.

Every start gathers its observation with the same code, before it knows whether a decision is
stored. So this module imports neither the policy language nor the tables of hardware.

The limit on waiting is no part of an observation. The two functions for it are here because every
start needs them too.
"""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PosixPath, WindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import PolicyError
from ...evaluation.arguments import NO_ARGUMENTS, Arguments
from ...variables import choosing_variables
from ..drivers.records import ObservedMachine
from ..environment import ConfigFolders, Environment, config_folders
from ..observing.observer import Answers

if TYPE_CHECKING:
    from ...language.loading import Source

# What `plain_copy` accepts. Subclasses do not count, since they may hold more than their `repr`.
_PLAIN_SCALARS = (type(None), bool, float, str, PosixPath, WindowsPath)
_LARGEST_INTEGER = 2**64  # Some limit is needed, since `repr` refuses a huge integer.
_MOST_VALUES = 100_000  # This is also the limit for the values in a policy.

_LONGEST_TIMEOUT_SECONDS = 1e9  # This is over 30 years, so a longer timeout counts as none.


class Command(NamedTuple):
    """What `clpolicy run`, `env` or `explain` changes in one role of its policy."""

    role: str
    devices: int | str | None = None  # what `--count` gives: a number, or `all`
    waits: bool = False  # whether `--wait` was given
    # The role is placed as for `run`: the site's `lease` applies, and other jobs are avoided.
    is_a_job: bool = False
    is_for_a_program: bool = False  # Another program will use this role, and no other role.


class Request(NamedTuple):
    """What a caller of `bind_roles`, or a command, has asked for."""

    source: "Source | None"  # the policy, as the caller named it
    arguments: Arguments  # such as `pins=` and `devices=`
    variables: Mapping[str, str]  # only those that can bear on a choice
    config_folders: ConfigFolders  # where a site's file, with an administrator's rules, may lie
    folder: Path = Path()  # Relative paths start here.
    # The names of the variables that may be meant for another policy. One of these that names an
    # unknown role is not taken for a typing mistake.
    foreign: Sequence[str] = ()
    is_building: bool = False  # The caller builds the roles' programs, and notices if none fits.
    command: Command | None = None  # None for `bind_roles`


class Observation(NamedTuple):
    """The whole input of `deciding.decide`."""

    request: Request
    machine: ObservedMachine  # the drivers that work, and the devices that they list
    # All that only turned out to matter on the way: the policy's files, stored results of trying
    # the devices, measurements, other processes' leases and the like.
    answers: Answers


def request_for(
    source: "Source | None", environment: Environment, arguments: Arguments = NO_ARGUMENTS
) -> Request:
    """Return the request for a policy, with what the environment adds to it."""
    return Request(source, arguments, choosing_variables(environment.given), config_folders())


def plain_copy(request: Request) -> Request | None:
    """Return a copy that the caller cannot change later, or None if the request is not plain data.

    A request is hashed by its `repr`. But a `Policy`, one of pyopencl's devices or an object among
    the settings may hold more than its `repr` shows. No hash could stand for such a request, so its
    decision is not stored.
    """
    values_left = _MOST_VALUES

    def copy(value: Any) -> Any:
        """Copy a value deeply. Raises `ValueError` if it is not plain."""
        nonlocal values_left
        values_left -= 1
        if values_left < 0:
            raise ValueError("there are too many values")

        kind = type(value)
        if kind in _PLAIN_SCALARS or (kind is int and abs(value) < _LARGEST_INTEGER):
            return value
        if kind in (list, tuple):
            return kind(map(copy, value))
        if kind is dict:
            return {copy(key): copy(item) for key, item in value.items()}
        raise ValueError("this value is not plain")

    try:
        arguments = Arguments._make(map(copy, request.arguments))
        source = copy(request.source)
    except (ValueError, RecursionError):
        return None
    return request._replace(source=source, arguments=arguments)


def checked_timeout(timeout: float | None) -> float | None:
    """Return a caller's timeout in seconds, or None for no limit.

    Raises `PolicyError` if the timeout is negative or no number.

    >>> checked_timeout(5), checked_timeout(float("inf"))
    (5.0, None)
    """
    if timeout is None:
        return None
    from numbers import Real  # Most calls give no timeout, and are spared these imports.

    from ...text import literal

    if not (isinstance(timeout, Real) and timeout >= 0):
        raise PolicyError(f"a timeout is a number of seconds from 0, not {literal(timeout)}")
    if timeout > _LONGEST_TIMEOUT_SECONDS:
        return None
    return float(timeout)


def deadline_after(timeout: float | None) -> float:
    """Return the monotonic time at which a wait that starts now is given up. It may be infinite."""
    if timeout is None:
        return math.inf
    return time.monotonic() + timeout
