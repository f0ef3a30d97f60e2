"""All that lasts as long as the process: the started loader, contexts, leases and locks.

The rule for a fork: a child that is forked before OpenCL has started begins afresh. One that is
forked after it inherits drivers whose threads are gone, so every call that would reach a driver
raises. Locks are made anew in either case, since the threads that held them do not exist there.
Leases stay with the parent.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from ..errors import PolicyError
from .isolation.crash_markers import crash_marker
from .isolation.settings import Isolation, NoChildError
from .isolation.steering import Steering, set_variables
from .isolation.vetting import Vetted, Vetting, expected_drivers
from .opencl.capi import Api, loaded_library
from .opencl.listing import DeviceHandle
from .opencl.loader import loader_library, was_loaded_before_fork
from .sharing.claims import Claims
from .sharing.holders import Holders
from .store.records import is_writable, user_cache_folder

if TYPE_CHECKING:
    import pyopencl as cl

    from .opencl.contexts import SharedContext

ALREADY_CALLED = "the program had already called OpenCL"
_FORKED = (
    "this process was forked after OpenCL had started, and drivers hang in such a child; "
    "use multiprocessing.get_context('spawn'), or bind only after forking"
)


class _State:
    """The one instance is `state`. A fork replaces its content."""

    def __init__(self, is_forked_too_late: bool = False) -> None:
        self.is_forked_too_late = is_forked_too_late
        self.vetted: Vetted | None = None  # set once OpenCL has started
        self.start_lock = threading.RLock()
        # A driver sets its devices up when they are first listed. PoCL dies if two threads do that.
        self.listing_lock = threading.Lock()
        self.context_lock = threading.Lock()
        # Contexts are never freed, so that a notebook cell that is run again keeps its arrays.
        self.contexts: dict[tuple[str | None, frozenset[int]], SharedContext] = {}
        self.application_contexts: WeakValueDictionary[int, SharedContext] = WeakValueDictionary()
        self.thread_holders = Holders()  # which threads have which devices, under `acquire`
        self.claims = Claims()  # the locks behind this process's leases
        self.locked_pages: list[range] = []  # the addresses under `Binding.page_locked`
        self.pages_lock = threading.Lock()


state = _State()


def _after_fork() -> None:
    state.claims.close_after_fork()
    inherited = state.contexts  # releasing one would call its driver
    vars(state).update(vars(_State(state.is_forked_too_late or state.vetted is not None)))
    state.contexts = inherited


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    if state.is_forked_too_late:
        raise PolicyError(_FORKED)


def why_not_isolated(isolation: Isolation) -> str | None:
    """Say why drivers can no longer be kept out of this process, if they cannot."""
    refuse_if_forked()
    if sys.platform != "linux":
        return isolation.why_no_child or "this system's loader cannot be told which drivers to load"
    if state.vetted:
        return ALREADY_CALLED
    if "pyopencl" in sys.modules:
        loaded = [d.library for d in expected_drivers()[0] if loaded_library(d.library)]
        if any(map(was_loaded_before_fork, loaded)):
            state.is_forked_too_late = True
            refuse_if_forked()
        if loaded:
            return ALREADY_CALLED
    return isolation.why_no_child


class Startup(ExitStack):
    """Starts OpenCL in this process, once, on the drivers that are safe.

    Making it begins the vetting, so that the caller can do other work until `finish`. Leaving the
    `with` block ends any children, whether or not OpenCL has started.
    """

    def __init__(self, isolation: Isolation) -> None:
        super().__init__()
        self._vetting: Vetting | None = None
        with ExitStack() as stack:
            stack.enter_context(state.start_lock)
            self._obstacle = why_not_isolated(isolation)
            if not self._obstacle:
                try:
                    self._vetting = stack.enter_context(Vetting(isolation.timeout))
                except (NoChildError, OSError) as error:
                    self._obstacle = str(error)
            self.enter_context(stack.pop_all())

    def finish(self) -> Vetted:
        """Wait for the vetting, and load the drivers that passed it."""
        if state.vetted:
            return state.vetted
        from .opencl.adjustments import adjust_pyopencl

        vetted = _load(self._vetted())
        adjust_pyopencl(can_write_cache=is_writable(user_cache_folder("pytools")))
        state.vetted = vetted.without_busy_devices()
        return vetted

    def _vetted(self) -> Vetted:
        if self._vetting:
            try:
                return self._vetting.finish()
            except (NoChildError, OSError) as error:
                self._obstacle = str(error)
        steering = Steering()
        if sys.platform == "linux" and self._obstacle != ALREADY_CALLED:
            installed, embedded = expected_drivers()
            if embedded:
                steering = Steering(tuple(driver.library for driver in installed + embedded))
        return Vetted(dict(os.environ), steering, why_not_isolated=self._obstacle)


def _load(vetted: Vetted) -> Vetted:
    """Make the first call of OpenCL. The loader reads its variables then, and never again."""
    try:
        variables = vetted.steering.variables()
    except OSError as error:
        variables, why = {}, f"the loader cannot be told which drivers to load: {error}"
        in_use = tuple(fault._replace(is_used=True) for fault in vetted.failed)
        vetted = Vetted(vetted.environ, failed=in_use, why_not_isolated=why)
    before = set_variables(variables)
    try:
        with crash_marker(vetted.marker_key):
            Api(loader_library()).platforms()
    finally:
        set_variables(before)
    return vetted


def context_over(
    handles: Sequence[DeviceHandle], name: str | None, marker_key: Callable[[DeviceHandle], str]
) -> SharedContext:
    """Return the process's context of this name over these devices, and make it if need be.

    `marker_key` names the file that tells later processes if this one dies on a device.
    """
    from .opencl.contexts import new_context

    key = name, frozenset(handle.device for handle in handles)
    with state.context_lock:
        if key not in state.contexts:
            with ExitStack() as stack:
                for marker in set(map(marker_key, handles)):
                    stack.enter_context(crash_marker(marker))
                state.contexts[key] = new_context(handles)
        return state.contexts[key]


def application_context(context: cl.Context) -> SharedContext:
    """Wrap the application's own context. It is held weakly, so it dies with its last roles."""
    from .opencl.contexts import SharedContext

    with state.context_lock:
        new = SharedContext(context, context.devices)
        return state.application_contexts.setdefault(context.int_ptr, new)


def has_context_on(handle: DeviceHandle) -> bool:
    with state.context_lock:
        contexts = [*state.contexts.values(), *state.application_contexts.values()]
    return any(handle.device in context.devices for context in contexts)
