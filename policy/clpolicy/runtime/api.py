"""The runtime's entry points. None imports pyopencl before the drivers' children are under way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ..evaluation.arguments import checked_arguments
from .choosing.observation import checked_timeout, request_for
from .drivers.startup import Startup
from .environment import read_environment
from .observing.observer import Observer

if TYPE_CHECKING:
    import pyopencl as cl

    from ..language.loading import Source
    from ..language.selectors import Selector
    from ..machines.machine import Machine
    from .binding.roles import Roles
    from .choosing.situation import LiveSelector


def bind_roles(
    source: Source | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    pins: Mapping[str, LiveSelector] | None = None,
    local_rank: int | None = None,
    context: cl.Context | None = None,
    require: Mapping[str, Selector] | None = None,
    timeout: float | None = None,
    only: Iterable[str] | None = None,
    devices: LiveSelector | None = None,
    prefer: Mapping[str, LiveSelector | None] | None = None,
    patch_pyopencl: bool = True,
) -> Roles:
    """Place the policy's roles on this machine, and make their contexts, queues and programs.

    `source` is a path, a shipped policy's name, a package's resource, a mapping, a `Policy` or a
    list of them; by default `policy.yaml`. `environ` stands in for `os.environ`. `pins` maps roles
    to selectors, and `require` to further conditions. With `context`, only its devices are seen
    and all queues are made in it. `timeout` bounds the wait for leases, in seconds. `only`
    names the roles to bind, and leaves the others out. No role sees a device outside `devices`.
    `prefer` maps roles to saved choices, which go first if they are candidates. With
    `patch_pyopencl=False`, the call changes nothing in pyopencl.

    Raises `InvalidPolicyError`, `NoDeviceError` or `BuildError`.
    """
    environment = read_environment(environ)
    arguments = checked_arguments(
        pins=pins, prefer=prefer, require=require, devices=devices, local_rank=local_rank, only=only
    )
    timeout = checked_timeout(timeout)
    request = request_for(source, environment, arguments)._replace(is_building=True)
    observer = Observer(environment)

    policies = None
    with Startup(environment, is_running=context is not None) as startup:
        from .binding.binder import Binder  # This imports pyopencl, while any children work.
        from .binding.roles import Roles
        from .binding.start import Start

        if startup.has_children:  # Use the time, and let no mistake in the policy wait for them.
            from .binding.placing import read_observed

            policies = read_observed(request, observer, environment)
        drivers = startup.finish()

    binder = Binder(drivers, context, patch_pyopencl)
    start = Start(request, binder.list_devices(environment), observer, timeout)
    return Roles(binder, request, start, policies, follows_os_environ=environ is None)


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """Return the devices of this machine. One that is known to fail is not `available`.

    They are listed by a child process where that is possible, so the caller stays safe to fork.
    """
    from .choosing.without_binding import whole_machine
    from .drivers.probe import probe

    _, machine = whole_machine(probe(read_environment(environ)))
    return machine


def guard_drivers() -> None:
    """Keep broken drivers out of this process, and out of those that it starts.

    Call it before any import that calls OpenCL. It needs no policy, and warns of each driver.
    """
    from .run.guard import guard

    guard(read_environment())
