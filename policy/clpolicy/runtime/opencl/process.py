"""Hold what lasts as long as the process: whether OpenCL has started, and the contexts.

OpenCL has *started* once the loader has loaded the drivers, which it does only once in a process.
`drivers/startup.py` starts it, and notes that in `state`.

A *role* is a use that a program has for devices, and its *binding* holds its context and queues.
`binding/binder.py` gets the contexts here, so that all bindings of the same devices share one
context, and can use each other's arrays. A *handle* is the pointer by which OpenCL knows an object,
and is what pyopencl calls ``int_ptr``.

A process that is forked before OpenCL has started begins afresh. A process that is forked after
that inherits drivers whose threads are gone, and would hang in them. So there every call of ours
that would reach a driver raises instead; see `refuse_if_forked`.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from ...errors import PolicyError
from .devices import Device

if TYPE_CHECKING:
    import pyopencl as cl

_FORKED = (
    "this process was forked after OpenCL had started, and drivers hang in such a child; "
    "use multiprocessing.get_context('spawn'), or bind only after forking"
)


class SharedContext:
    """A pyopencl context that bindings share, with the programs that have been built in it."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self.context = context
        # These are pyopencl's objects for the context's devices, by handle.
        self.devices = {device.int_ptr: device for device in devices}
        # `programs/building.py` keeps the built programs here, and builds under the lock.
        self.programs: dict[Hashable, Any] = {}
        self.build_lock = threading.Lock()
        # A thread holds this lock from setting a kernel's arguments until it has launched the
        # kernel. See `Watch` in `watching.py`.
        self.arguments_lock = threading.RLock()


class _State:
    """What this process has done with OpenCL. The one instance is `state`."""

    def __init__(self) -> None:
        self.has_started = False
        self.is_forked_too_late = False  # This is true if OpenCL started before a fork made us.
        # Drivers read the environment once, as OpenCL starts. These are the variables of that time.
        self.variables_at_start: Mapping[str, str] | None = None

        # These are the handles of the platforms whose drivers we have loaded directly. The loader
        # does not list them, and so pyopencl does not either.
        self.unlisted_platforms: set[int] = set()
        # These are the handles of the devices that this process has listed, by `Device.key`.
        self.handles: dict[str, int] = {}

        # These are the contexts that clpolicy has made, by name and by the handles of the devices.
        # They are never freed, so that a notebook cell that is run again keeps its arrays.
        self.contexts: dict[tuple[str | None, frozenset[int]], SharedContext] = {}
        # These are the contexts that the application has made and passed in, by handle.
        self.application_contexts: WeakValueDictionary[int, SharedContext] = WeakValueDictionary()
        # This holds the handle of each context that has ever been in either of the two above.
        self.context_handles: set[int] = set()

        self._make_locks()

    def after_fork(self) -> None:
        """Set the state up in a process that has just been forked."""
        self.is_forked_too_late |= self.has_started
        # A thread that held a lock at the fork does not exist here, and would never release it.
        self._make_locks()

    def _make_locks(self) -> None:
        # This lock is held while the drivers are tried and OpenCL is started.
        self.start_lock = threading.RLock()
        # A driver sets its devices up when they are first listed. PoCL dies if two threads do that.
        self.listing_lock = threading.Lock()
        # This lock guards the contexts above.
        self.context_lock = threading.Lock()


state = _State()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=state.after_fork)


def refuse_if_forked() -> None:
    """Raise `PolicyError` if this process was forked after OpenCL had started."""
    if state.is_forked_too_late:
        raise PolicyError(_FORKED)


def existing_context(devices: Sequence[Device], name: str | None) -> SharedContext | None:
    """Return the context that `context_over` has made for these arguments, or None if none yet."""
    handles = frozenset(device.handle for device in devices)
    return state.contexts.get((name, handles))


def context_over(devices: Sequence[Device], name: str | None) -> SharedContext:
    """Return the process's context over these devices, and make it if this is the first call.

    The devices must be of one platform. ``name`` is what a role gives under its key ``context``, or
    None. Each name gets a context of its own, even over the same devices. Raises pyopencl's errors
    if the driver refuses the context.
    """
    import pyopencl as cl

    with state.context_lock:
        shared = existing_context(devices, name)
        if shared:
            return shared

        platform = cl.Platform.from_int_ptr(devices[0].platform_handle)
        listed = {device.int_ptr: device for device in platform.get_devices()}
        distinct_handles = dict.fromkeys(device.handle for device in devices)
        members = [listed[handle] for handle in distinct_handles]
        properties: list[Any] = [(cl.context_properties.PLATFORM, platform)]
        shared = SharedContext(cl.Context(members, properties), members)

        state.contexts[name, frozenset(shared.devices)] = shared
        state.context_handles.add(shared.context.int_ptr)
        return shared


def application_context(context: cl.Context) -> SharedContext:
    """Return the one `SharedContext` for a context that the application has made itself.

    The result is held only weakly here, so it is freed with the last roles that are bound to it.
    """
    with state.context_lock:
        state.context_handles.add(context.int_ptr)
        new = SharedContext(context, context.devices)
        return state.application_contexts.setdefault(context.int_ptr, new)


def has_context_on(key: str) -> bool:
    """Return True if this process has a context on the device with this `Device.key`.

    Only the contexts that clpolicy has made or has been given count. It knows of no others.
    """
    with state.context_lock:
        contexts = [*state.contexts.values(), *state.application_contexts.values()]
    return any(state.handles.get(key) in context.devices for context in contexts)
