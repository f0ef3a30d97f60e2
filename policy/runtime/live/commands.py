"""The live machine, for the commands, which choose but do not bind."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...errors import PolicyError
from ...language.layers import with_roles
from ...language.loading import Source
from ...language.model import Policy
from ...machines.machine import Machine
from .. import process
from ..isolation.settings import isolation_in
from .chooser import Chooser
from .gauges import with_gauges
from .health import Health
from .probe import probe
from .request import Request, checked_timeout, current_folder, variables_in


class Inventory(NamedTuple):
    """What `clpolicy devices` shows."""

    machine: Machine
    holders: dict[str, list[int]]  # by id, the processes that hold a lease


def live_chooser(
    source: Source | None,
    timeout: float | None = None,
    adapt: Callable[[Policy], Policy] = lambda policy: policy,
    is_for_a_command: bool = False,
) -> Chooser:
    """Read the policy under this process's variables, and list the devices."""
    request = Request(
        source, variables_in(None), current_folder(), timeout=checked_timeout(timeout)
    )
    if is_for_a_command:  # which may have a policy of its own
        request = request._replace(foreign=frozenset(request.environ))
    policy = adapt(with_roles(request.read_policy()))
    return Chooser(request, policy, probe(isolation_in(os.environ)))


def inventory() -> Inventory:
    from ..sharing.marks import lease_folder_path
    from .occupancy import Observer

    live, holders = probe(isolation_in(os.environ)), {}
    path = lease_folder_path(os.environ)
    if sys.platform == "linux" and os.access(path, os.F_OK):
        with suppress(PolicyError):  # then nobody can hold one
            observer = Observer(process.state.claims.folder(path), live.lease_keys)
            holders = {id: pids for id in live.handles if (pids := observer.holders(id))}
    machine = with_gauges(live.machine, live.handles).without(Health(live).reasons())
    return Inventory(machine, holders)
