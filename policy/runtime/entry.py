"""`bind_roles` and `probe_machine`. Neither imports pyopencl before the children are under way."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from .drivers.isolation import NoChildError, isolation_in
from .drivers.startup import ALREADY_CALLED, started, started_here, starting
from .drivers.watch import watched_start

if TYPE_CHECKING:
    import pyopencl as cl

    from ..language.loading import Source
    from ..machines.machine import Machine
    from .roles import Roles


def bind_roles(
    source: Source | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    pins: Mapping[str, str] | None = None,
    local_rank: int | None = None,
    context: cl.Context | None = None,
) -> Roles:
    """Place the policy's roles on this machine, and make their contexts, queues and programs.

    `source` is a path, a mapping, a `Policy` or a list of them; by default `policy.yaml`.
    `environ` stands in for `os.environ`. `pins` maps roles to selectors. With `context`, only its
    devices are seen and all queues are made in it.

    Raises `InvalidPolicyError`, `NoDeviceError` or `BuildError`.
    """
    variables = dict(os.environ if environ is None else environ)
    isolation = isolation_in(variables)
    with starting(isolation if context is None else isolation._replace(obstacle=ALREADY_CALLED)):
        from .request import Request, current_folder

        request = Request(source, variables, dict(pins or {}), local_rank, current_folder())
        policy = request.read()
        from .binder import Binder
        from .roles import Roles
    with watched_start():
        return Roles(request, policy, Binder(isolation, context))


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """The devices of this machine.

    They are listed by a child process where that is possible, so the caller stays safe to fork.
    """
    from .probe import probe_here, probe_in_child

    isolation = isolation_in(os.environ if environ is None else environ)
    if not isolation.obstacle and not started_here():
        with suppress(NoChildError):
            return probe_in_child(isolation.timeout)
    with starting(isolation):
        pass
    return probe_here(started()).machine
