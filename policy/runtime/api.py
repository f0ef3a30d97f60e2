"""The runtime's entry points. None imports pyopencl before the drivers' children are under way."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .isolation.settings import isolation_in
from .process import ALREADY_CALLED, Startup

if TYPE_CHECKING:
    import pyopencl as cl

    from ..evaluation.plan import Plan
    from ..language.loading import Source
    from ..language.model import Policy
    from ..machines.machine import Machine
    from .binding.roles import Roles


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
    for_drivers = isolation if context is None else isolation._replace(why_no_child=ALREADY_CALLED)

    with Startup(for_drivers) as startup:  # children try the drivers while this block runs
        from .binding.binder import Binder
        from .binding.roles import Roles
        from .isolation.devices import DeviceTrials
        from .live.request import Request, current_folder

        request = Request(source, variables, current_folder(), dict(pins or {}), local_rank)
        policy = request.read_policy()
        vetted = startup.finish()

    binder = Binder(DeviceTrials(vetted, isolation), context)
    return Roles(binder, binder.bind_afresh(request, policy))


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """Return the devices of this machine. One that is known to fail is not `available`.

    They are listed by a child process where that is possible, so the caller stays safe to fork.
    """
    from .live.health import Health
    from .live.probe import probe

    live = probe(isolation_in(os.environ if environ is None else environ))
    return live.machine.without(Health(live).reasons())


def live_plan(policy: Policy) -> Plan:
    """Return what binding would choose now, after trying what it would try."""
    from .live.chooser import Chooser
    from .live.probe import probe
    from .live.request import Request, current_folder

    request = Request(policy, dict(os.environ), current_folder())
    return Chooser(request, policy, probe(isolation_in(os.environ))).choose().plan
