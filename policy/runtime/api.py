"""The runtime's entry points. None imports pyopencl before the drivers' children are under way."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from .isolation.settings import isolation_in
from .process import ALREADY_CALLED, Startup

if TYPE_CHECKING:
    import pyopencl as cl

    from ..language.loading import Source
    from ..language.selectors import Selector
    from ..machines.machine import Machine
    from .binding.roles import Roles


def bind_roles(
    source: Source | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    pins: Mapping[str, Selector | cl.Device] | None = None,
    local_rank: int | None = None,
    context: cl.Context | None = None,
    require: Mapping[str, Selector] | None = None,
    timeout: float | None = None,
) -> Roles:
    """Place the policy's roles on this machine, and make their contexts, queues and programs.

    `source` is a path, a shipped policy's name, a package's resource, a mapping, a `Policy` or a
    list of them; by default `policy.yaml`. `environ` stands in for `os.environ`. `pins` maps roles
    to selectors, and `require` to further conditions. With `context`, only its devices are seen
    and all queues are made in it. `timeout` bounds the wait for leases, in seconds.

    Raises `InvalidPolicyError`, `NoDeviceError` or `BuildError`.
    """
    isolation = isolation_in(os.environ if environ is None else environ)
    for_drivers = isolation if context is None else isolation._replace(why_no_child=ALREADY_CALLED)
    with Startup(for_drivers) as startup:  # children try the drivers while this block runs
        import pyopencl  # noqa: F401

        from ..language.layers import by_role
        from .live.request import Request, checked_timeout, current_folder, variables_in

        request = Request(
            source,
            variables_in(environ),
            current_folder(),
            by_role(pins, "pins"),
            local_rank,
            by_role(require, "require"),
            checked_timeout(timeout),
            follows_os_environ=environ is None,
        )
        policy = request.read_policy()
        with _importing_meanwhile(f"{__package__}.binding.roles"):
            vetted = startup.finish()

    from .binding.binder import Binder
    from .binding.roles import Roles
    from .isolation.devices import DeviceTrials

    return Roles(Binder(DeviceTrials(vetted, isolation), context), request, policy)


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """Return the devices of this machine. One that is known to fail is not `available`.

    They are listed by a child process where that is possible, so the caller stays safe to fork.
    """
    from .live.health import Health
    from .live.probe import probe

    live = probe(isolation_in(os.environ if environ is None else environ))
    return live.machine.without(Health(live).reasons())


def guard_drivers() -> None:
    """Keep broken drivers out of this process, and out of those that it starts.

    Call it before any import that calls OpenCL. It needs no policy, and warns of each driver.
    """
    from .launching.guard import guard

    guard(isolation_in(os.environ))


@contextmanager
def _importing_meanwhile(module: str) -> Iterator[None]:
    """Import a module on another thread. Drivers take as long to load, and need no interpreter."""
    thread = threading.Thread(target=import_module, args=[module], name="clpolicy-import")
    if module not in sys.modules:
        with suppress(RuntimeError):  # no thread can be had, so the caller will import it
            thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()
