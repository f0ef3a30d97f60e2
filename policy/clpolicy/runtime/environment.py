"""The environment variables, which are read once at an entry point and handed down from there.

There are two sets of variables:

* The *given* variables say what clpolicy is to do. They are the mapping that the caller passed as
  ``environ=``, or else a copy of the real variables.
* The *real* variables are the process's own. OpenCL's loader and the drivers read those, whatever
  the caller has passed.

The environment also tells where a *site's file* may lie, which holds the rules that a machine's
administrator sets for every policy.

Every start imports this module. So the code that parses values is imported only if one is set.
"""

import binascii
import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from ..documents.looks import current_folder, exists
from ..errors import PolicyError
from ..variables import GENERAL_VARIABLES, refuse_mistyped_variables
from .opencl import process
from .opencl.devices import Device
from .opencl.loader import RUN_VARIABLE
from .store import Store
from .system.program import why_no_child_here

SETTINGS = (
    "CLPOLICY_DRIVER_TIMEOUT",
    "CLPOLICY_ISOLATION",
    "CLPOLICY_HEALTH_CHECK",
    "CLPOLICY_LEASE_DIR",
    "CLPOLICY_SITE",
    "CLPOLICY_VERBOSE",
)
"""The given variables that are about this machine, and not about a policy.

The pytest plugin passes on only these when it binds a test's device.
"""

_DEFAULT_TIMEOUT_SECONDS = 10.0


class OuterChoice(NamedTuple):
    """What an enclosing `clpolicy run` or `clpolicy env` has chosen.

    Those commands hide all other devices from a program. They hand this record down in
    CLPOLICY_RUN, so that clpolicy inside that program still agrees with the world outside.
    """

    # The chosen devices, with the ids and lease keys that they have outside. Hiding an identical
    # card would otherwise change those.
    devices: tuple[Device, ...]
    # The value that the command has set for PYOPENCL_CTX. It is no user's wish, so binding ignores
    # that value.
    pyopencl_ctx: str | None
    # The numbers by which the table of leases knows the enclosing `run`s. This process may use the
    # cards that they have leased.
    lease_holders: tuple[int, ...]
    # The earlier value of each variable that was changed, for `env --unset`. None means unset.
    before: Mapping[str, str | None]
    # The variables that the enclosing command's policy has read. A policy inside must not report
    # them as mistyped.
    obeyed: tuple[str, ...] = ()
    # For each hidden device, the facts by which a policy may name it.
    hidden: tuple[Mapping[str, Any], ...] = ()

    def as_text(self) -> str:
        """Return the value for CLPOLICY_RUN: JSON in base64, which is safe in any shell."""
        data = self._asdict()
        data["devices"] = [
            [device.fingerprint, device.twin, device.id, device.hardware, device.lease_keys]
            for device in self.devices
        ]
        text = json.dumps(data, separators=(",", ":"))
        return binascii.b2a_base64(text.encode(), newline=False).decode()


class Environment(NamedTuple):
    """The two sets of variables, with what they mean for the runtime."""

    given: Mapping[str, str]
    real: Mapping[str, str]
    store: Store  # the cache folder
    outer: OuterChoice | None  # None unless this process is under `clpolicy run` or `env`
    timeout: float  # the seconds that one call into a driver may take before it counts as hung
    # Why drivers cannot be tried in a child process, in words for the user. None if they can.
    why_no_child: str | None
    # Why no child runs a small kernel on a device before the device is used. None if a child does.
    why_no_health_check: str | None
    is_verbose: bool = False  # whether to print the explanation of a choice
    may_make_contexts: bool = True  # whether trying the drivers includes making contexts

    @property
    def of_the_drivers(self) -> Mapping[str, str]:
        """The real variables as the drivers see them. Drivers read them only as OpenCL starts."""
        at_start = process.state.variables_at_start
        if at_start is None:
            return self.real
        return at_start

    @property
    def lease_folder(self) -> Path | None:
        """The folder that names a separate table of leases, or None for the whole host's table."""
        named = self.given.get("CLPOLICY_LEASE_DIR")
        if not named:
            return None
        return Path(os.path.realpath(named))


def read_environment(environ: Mapping[str, str] | None = None) -> Environment:
    """Copy the variables, and work out what they mean. ``environ`` holds the given ones.

    Raises `PolicyError` for a value that cannot be read, and for a mistyped name.
    """
    # A parent can hand down a variable with no name, but Python refuses to hand it on to a child.
    real = {name: value for name, value in os.environ.items() if name}
    given = dict(real if environ is None else environ)
    refuse_mistyped_variables(given, GENERAL_VARIABLES)

    outer = None
    if real.get(RUN_VARIABLE):
        outer = _read_outer_choice(real[RUN_VARIABLE])
        if given.get("PYOPENCL_CTX") == outer.pyopencl_ctx:
            given.pop("PYOPENCL_CTX", None)

    why_no_child = _turned_off("CLPOLICY_ISOLATION", given) or why_no_child_here()
    why_no_health_check = _turned_off("CLPOLICY_HEALTH_CHECK", given) or why_no_child

    cache_folder = real.get("CLPOLICY_CACHE_DIR")
    if cache_folder:
        # With a relative path, a program that changes its folder would start a second cache.
        cache_folder = str(Path(current_folder(), cache_folder))
    store = Store(cache_folder)

    is_verbose = _is_turned_on("CLPOLICY_VERBOSE", given)
    timeout = _read_timeout(given)
    return Environment(
        given, real, store, outer, timeout, why_no_child, why_no_health_check, is_verbose
    )


class ConfigFolders(NamedTuple):
    """The folders that may hold a site's file, from the least to the most important."""

    system: tuple[str, ...]  # the administrator's
    user: tuple[str, ...]  # This is empty for a user with no home.


def config_folders() -> ConfigFolders:
    """Return this system's folders for configuration, less any that has a relative path."""
    # Without `appauthor=False`, the paths on Windows would have a folder for the author too.
    joined = platformdirs.site_config_dir("clpolicy", appauthor=False, multipath=True)
    system = joined.split(os.pathsep)
    system.reverse()  # platformdirs gives the most important folder first.

    user = []
    with suppress(RuntimeError, KeyError):  # The user has no home.
        user.append(platformdirs.user_config_dir("clpolicy", appauthor=False))
    return ConfigFolders(_absolute_among(system), _absolute_among(user))


def _absolute_among(names: list[str]) -> tuple[str, ...]:
    return tuple(str(path) for path in map(Path, names) if path.is_absolute())


def has_a_site_file(environment: Environment) -> bool:
    """Return True if a site's file may be in force. This imports none of the code that reads it."""
    folders = config_folders()
    if environment.given.get("CLPOLICY_SITE", "").strip():
        return True
    for folder in (*folders.system, *folders.user):
        if exists(f"{folder}/site.yaml") or exists(f"{folder}/site.yml"):
            return True
    return False


def _read_outer_choice(text: str) -> OuterChoice:
    """Undo `OuterChoice.as_text`. Raises `PolicyError` for any other text."""
    try:
        data = json.loads(binascii.a2b_base64(text))

        devices = []
        for fingerprint, twin, id, hardware, keys in data["devices"]:
            devices.append(Device(int(fingerprint), int(twin), str(id), str(hardware), tuple(keys)))

        hidden = []
        for facts in data.get("hidden", ()):
            hidden.append({**facts, "type": tuple(facts["type"])})

        return OuterChoice(
            devices=tuple(devices),
            pyopencl_ctx=data["pyopencl_ctx"],
            lease_holders=tuple(data["lease_holders"]),
            before=dict(data["before"]),
            obeyed=tuple(data.get("obeyed", ())),
            hidden=tuple(hidden),
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PolicyError(f"{RUN_VARIABLE} was not set by `clpolicy run`; unset it") from None


def _read_timeout(environ: Mapping[str, str]) -> float:
    text = environ.get("CLPOLICY_DRIVER_TIMEOUT", "").strip()
    if not text:
        return _DEFAULT_TIMEOUT_SECONDS
    from ..facts.values import BadValueError, read_number

    try:
        timeout = read_number(text)
        if not 0 < timeout < math.inf:
            raise BadValueError("it must be a number of seconds above 0")
    except BadValueError as error:
        raise PolicyError(f"CLPOLICY_DRIVER_TIMEOUT: {error}") from None
    return timeout


def _is_turned_on(variable: str, environ: Mapping[str, str]) -> bool:
    """Read a flag that is off by default."""
    is_set = bool(environ.get(variable, "").strip())
    return is_set and not _turned_off(variable, environ)


def _turned_off(variable: str, environ: Mapping[str, str]) -> str | None:
    """Return ``NAME=value`` if a flag is set to off, or None if it is on or unset.

    That text serves as the reason in a message. Raises `PolicyError` if the value is no flag.
    """
    text = environ.get(variable, "").strip()
    if text in ("", "1"):
        return None
    from ..facts.values import BadValueError, read_flag

    try:
        is_on = text != "0" and read_flag(text)
    except BadValueError as error:
        raise PolicyError(f"{variable}: {error}") from None
    if is_on:
        return None
    return f"{variable}={text}"
