"""The runtime's entry points. None imports pyopencl before the drivers' children are under way."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .drivers.startup import Startup
from .environment import read_environment

if TYPE_CHECKING:
    import pyopencl as cl

    from ..language.loading import Source
    from ..language.model import Policy
    from ..language.selectors import Selector
    from ..machines.machine import Machine
    from .binding.roles import Roles
    from .choosing.loop import LiveSelector
    from .choosing.request import Request

T = TypeVar("T")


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

    def read_request() -> tuple[Request, Policy]:
        from ..evaluation.overrides import Arguments
        from ..language.layers import by_role, role_names
        from .binding import roles  # noqa: F401  (only so that it is imported meanwhile)
        from .choosing.request import Request, checked_timeout, current_folder

        selectors: tuple[Any, Any, Any] = by_role(pins, "pins"), by_role(prefer, "prefer"), devices
        request = Request(
            source,
            environment,
            current_folder(),
            Arguments(
                *selectors, local_rank, role_names(only), require=by_role(require, "require")
            ),
            checked_timeout(timeout),
            follows_os_environ=environ is None,
        )
        return request, request.read_policy()

    reading = _Task(read_request)
    with Startup(environment, is_running=context is not None) as startup:
        import pyopencl  # noqa: F401  (while any children try the drivers)

        if startup.loads_at_once:
            reading.start()  # drivers take long to load, and release the GIL meanwhile
        else:
            reading.result()  # a mistake in the policy need not wait for the children
        try:
            drivers = startup.finish()
        finally:
            reading.wait()
    request, policy = reading.result()

    from .binding.binder import Binder
    from .binding.roles import Roles
    from .opencl import patches

    if patch_pyopencl:
        patches.patch_pyopencl()
    return Roles(Binder(drivers, context), request, policy)


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """Return the devices of this machine. One that is known to fail is not `available`.

    They are listed by a child process where that is possible, so the caller stays safe to fork.
    """
    from .choosing.commands import with_known_failures
    from .drivers.probe import probe

    return with_known_failures(probe(read_environment(environ)))


def guard_drivers() -> None:
    """Keep broken drivers out of this process, and out of those that it starts.

    Call it before any import that calls OpenCL. It needs no policy, and warns of each driver.
    """
    from .run.guard import guard

    guard(read_environment())


class _Task(Generic[T]):
    """One call of a function: on another thread if it is started, and else when it is needed.

    It is no executor's, since those refuse work once the main thread has ended.
    """

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._thread = threading.Thread(target=self._call, name="clpolicy-start")
        self._outcome: list[T] | Exception | None = None

    def start(self) -> None:
        with suppress(RuntimeError):  # no thread can be had
            self._thread.start()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def result(self) -> T:
        self.wait()
        if self._outcome is None:
            self._outcome = [self._function()]
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome[0]

    def _call(self) -> None:
        try:
            self._outcome = [self._function()]
        except Exception as error:
            self._outcome = error
