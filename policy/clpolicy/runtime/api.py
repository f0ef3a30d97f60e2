"""The public functions that use the live machine.

A broken driver can crash the process that loads it. So the drivers are first tried in a *child*, a
process of their own, unless an earlier start has stored the result. Importing pyopencl is slow, so
nothing here imports it before the children have been started. The import then overlaps with their
work.

The other imports that stand inside functions keep a *warm start* quick. That is a bind which finds
its choice of devices stored, and so needs none of the code that reads policies or ranks devices.
"""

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
    """Choose a device for each role of a policy, and make its context, queues and programs.

    A *role* is a name for one use of a device, such as ``compute``. The result is a `Roles`, which
    maps each role to its `Binding`. An optional role that gets no device is absent from it::

        import clpolicy

        roles = clpolicy.bind_roles("policy.yaml")
        queue = roles["compute"].queue  # an ordinary pyopencl.CommandQueue

    ``source`` is the policy. By default it is ``policy.yaml`` or ``policy.yml`` in the current
    folder. It may be:

    * a path, or the name of a policy that comes with clpolicy, such as ``"fastest-gpu"``;
    * a file of a package, as ``"PACKAGE:FILE"`` or from ``importlib.resources``;
    * a mapping with the content of a policy file, or a `Policy`;
    * a list of these, in which each entry is a layer that changes the entries before it.

    The next arguments steer the choice without a change to the policy. They take *selectors*,
    which name devices. Examples are ``"gpu"``, ``"gpu:1"``, ``"nvidia"``, ``"RTX 4060"``, a
    device's id, a condition such as ``{"fp64": True}``, a ``pyopencl.Device``, or a list of these.

    * ``pins`` maps roles to selectors. Such a role takes the selected devices in place of those
      that its rules would choose. The role's ``require`` and the policy's ``deny`` still hold. If
      no device fits, that is an error even for an optional role.
    * ``prefer`` maps roles to selectors, such as a choice that the user has saved. The selected
      devices go first if they suit the role. Otherwise the policy decides, with no warning.
    * ``require`` maps roles to selectors that their devices must match as well. The roles keep
      their rules.
    * ``devices`` is one selector for all roles. No role sees any other device.
    * ``only`` names the roles to bind. The other roles are left out of the result.
    * ``local_rank`` is the number of this process among those of its launch on this host. A role
      with ``spread: true`` uses it to give each process a different device. By default it is
      read from the variables of the launcher, such as MPI or Slurm.

    The last arguments fit the call into your program:

    * ``context`` is a ``pyopencl.Context`` of your own. Only its devices are considered, and all
      queues are made in it.
    * ``environ`` stands in for ``os.environ`` as the source of clpolicy's variables, so ``{}``
      ignores them. ``CLPOLICY_CACHE_DIR`` and the drivers' variables always come from the real
      environment.
    * ``timeout`` is the most seconds that a role with ``lease: wait`` waits for a device which
      other processes have. By default there is no limit. A *lease* reserves a device for one
      process.
    * ``patch_pyopencl=False`` keeps this call from changing pyopencl. By default it makes three
      small changes for the whole process. Threads can then share a kernel, a build warns only if
      its log holds a warning, and a cache folder that cannot be written is no error.

    The first call on a machine takes a second or two longer, because a child process tries the
    drivers and runs a small kernel on each chosen device. A driver or a device that fails is left
    out, with a `PolicyWarning`.

    You may call this function again, and from several threads. It starts OpenCL, so a process that
    is forked afterwards cannot use the devices. If the policy leases devices, the leases last
    until you close the result, leave its ``with`` block, or end the process.

    It raises `PolicyError`, or one of its subclasses:

    * `InvalidPolicyError` if the policy is unreadable or has a mistake. The same goes for a site's
      file, which holds an administrator's rules for the host.
    * `NoDeviceError` if a required or pinned role gets no device, also after ``timeout``.
    * `BuildError` if a role is left with no device because its programs did not build.
    * A plain `PolicyError` for other trouble, such as a mistake in an argument or a variable.
    """
    environment = read_environment(environ)
    arguments = checked_arguments(
        pins=pins, prefer=prefer, require=require, devices=devices, local_rank=local_rank, only=only
    )
    timeout = checked_timeout(timeout)
    request = request_for(source, environment, arguments)._replace(is_building=True)
    observer = Observer(environment)

    policies = None
    # A caller that has a context has started OpenCL already, so it is too late to try the drivers.
    with Startup(environment, is_running=context is not None) as startup:
        from .binding.binder import Binder  # This imports pyopencl, while any children work.
        from .binding.roles import Roles
        from .binding.start import Start

        # Reading the policy now uses the time that the children need, and reports a mistake in it
        # without waiting for them. With no children this may be a warm start, which must not pay
        # for reading the policy.
        if startup.has_children:
            from .binding.placing import read_observed

            policies = read_observed(request, observer, environment)
        drivers = startup.finish()

    binder = Binder(drivers, context, patch_pyopencl)
    runtime = binder.list_devices(environment)
    start = Start(request, runtime, observer, timeout)
    return Roles(binder, request, start, policies, follows_os_environ=environ is None)


def probe_machine(*, environ: Mapping[str, str] | None = None) -> Machine:
    """Return this computer's OpenCL devices as a `Machine`, without choosing any.

    Use it to fill a menu of devices, or to `evaluate` a policy on the live machine::

        import clpolicy

        for facts in clpolicy.probe_machine().devices:
            print(facts.id, facts.name)

    ``environ`` stands in for ``os.environ`` as the source of clpolicy's variables, as it does for
    `bind_roles`. Raises `PolicyError` if one of those variables has a value that cannot be read.

    With no working driver, the machine has no devices. A device that is known to fail is listed
    with ``available`` false, and the machine's ``problems`` say why. No kernel is run, so a device
    that is listed as available may still fail when it is bound.

    Where possible, a child process lists the devices, so the caller stays safe to fork. Each call
    starts such a process, so keep the result. Once the caller has started OpenCL itself, the
    devices are listed in the caller's own process.
    """
    from .choosing.without_binding import whole_machine
    from .drivers.probe import probe

    runtime = probe(read_environment(environ))
    _, machine = whole_machine(runtime)
    return machine


def guard_drivers() -> None:
    """Keep broken OpenCL drivers out of this process, and out of the processes that it starts.

    This is for a program that chooses its devices by itself. It needs no policy, and hides no
    working device. Call it before any import that calls OpenCL, because a driver that has been
    loaded cannot be kept out::

        import clpolicy

        clpolicy.guard_drivers()

        import pyopencl

    It tries the drivers in a child process, as `bind_roles` does, and gives a `PolicyWarning` for
    each broken driver. It then sets variables in ``os.environ``, so that OpenCL leaves those
    drivers out. A driver that fails only on some of its devices stays, and the warning names the
    devices to avoid. The driver in pyopencl's own wheel cannot be kept out of other Python
    processes.

    Where the drivers cannot be guarded, as on other systems than Linux, it only warns. Raises
    `PolicyError` if one of clpolicy's variables has a value that cannot be read.
    """
    from .run.guard import guard

    guard(read_environment())
