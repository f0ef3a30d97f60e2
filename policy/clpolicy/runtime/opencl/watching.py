"""Watch the kernels that a user's function launches under `map` and `tune`.

`map` and `tune` call a function of the user's, named ``work``, and must know whether it succeeded.
But a driver can end a launch in an error, and still finish its queue without one. Only the launch's
event shows the failure, and most programs drop that event. So while a thread runs ``work``, a
*watch* collects the event of every kernel that the thread launches, whoever made the kernel:

    with watch as launches:
        work(lane)
    raise_if_failed(launches)

A watch also refuses a buffer of another context, as `kernels.py` explains.

A kernel is launched in one of two ways. It is *called*, or it is launched *by hand*, with
`set_args` and `enqueue_nd_range_kernel`. Making the first watch wraps pyopencl's functions for
both. On a thread with no watch, the wrappers only pass the call on.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache, wraps
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from .kernels import refuse_foreign_buffers
from .patches import lock_kernel_calls, patching


class Watch:
    """Collects the events of the calling thread's launches. Each `with` block gives a new list.

    Threads that share a context may share a kernel, and a kernel holds its arguments. Such threads
    must give their watches the same ``arguments_lock``, so that no thread launches a kernel with
    the arguments of another thread.
    """

    def __init__(self, arguments_lock: threading.RLock) -> None:
        lock_kernel_calls()
        with patching:
            _wrap_launches()

        self.launches: list[cl.Event] = []
        self.arguments_lock = arguments_lock
        self._holds_the_lock = False
        self._outer: Watch | None = None  # The thread had this watch before the block began.

    def __enter__(self) -> list[cl.Event]:
        self.launches = []
        self._outer = _this_thread.watch
        _this_thread.watch = self
        return self.launches

    def __exit__(self, *_exception: object) -> None:
        _this_thread.watch = self._outer
        if self._holds_the_lock:
            self._holds_the_lock = False
            self.arguments_lock.release()

    def hold_the_lock(self) -> None:
        """Take the lock on arguments, and keep it until the `with` block ends.

        A thread that sets arguments by hand may launch the kernel at any time before then.
        """
        if not self._holds_the_lock:
            self.arguments_lock.acquire()
            self._holds_the_lock = True


class _ThisThread(threading.local):
    """The innermost watch of the calling thread, or None outside any watch."""

    watch: Watch | None = None


_this_thread = _ThisThread()


def parts_of(result: object) -> list[object]:
    """Flatten what ``work`` has returned: take its lists and tuples apart, at any depth.

    >>> parts_of([1, (2, [3])])
    [1, 2, 3]
    >>> parts_of(None)
    [None]
    """
    if not isinstance(result, list | tuple):
        return [result]

    parts = []
    for item in result:
        parts += parts_of(item)
    return parts


def events_in(parts: Iterable[object]) -> Iterator[cl.Event]:
    """Yield each part that is an event, and the events that each `Array` among them waits for."""
    for part in parts:
        if isinstance(part, Array):
            yield from part.events
        elif isinstance(part, cl.Event):
            yield part


def raise_if_failed(events: Iterable[cl.Event]) -> None:
    """Wait for the events. Raises pyopencl's `RuntimeError` if any has ended in an error."""
    for event in events:
        status = event.command_execution_status
        if status < 0:
            raise cl.RuntimeError(f"a command ended with the error {status}")
        # Waiting gives up the interpreter's lock, which is slow to get back from other threads. So
        # an event that is already complete is not waited for.
        if status != cl.command_execution_status.COMPLETE:
            event.wait()


@cache
def _wrap_launches() -> None:
    """Replace each function of pyopencl's that launches a kernel or sets its arguments, once."""
    call = cl.Kernel.__call__
    enqueue = cl.enqueue_nd_range_kernel

    @wraps(call)
    def watched_call(kernel: cl.Kernel, /, *arguments: Any, **keywords: Any) -> cl.Event:
        watch = _this_thread.watch
        if watch is None:
            return call(kernel, *arguments, **keywords)

        refuse_foreign_buffers(kernel, arguments)
        # Another thread may have set this kernel's arguments by hand, and not yet have launched it.
        with watch.arguments_lock:
            event = call(kernel, *arguments, **keywords)
        watch.launches.append(event)
        return event

    @wraps(enqueue)
    def watched_enqueue(*arguments: Any, **keywords: Any) -> cl.Event:
        event = enqueue(*arguments, **keywords)
        watch = _this_thread.watch
        if watch is not None:
            watch.launches.append(event)
        return event

    cl.Kernel.__call__ = watched_call  # type: ignore[method-assign,assignment]
    cl.enqueue_nd_range_kernel = watched_enqueue
    for name in ("set_arg", "set_args"):
        setter = getattr(cl.Kernel, name)
        setattr(cl.Kernel, name, _watched_setter(setter))


def _watched_setter(setter: Callable[..., None]) -> Callable[..., None]:
    """Wrap a method that sets a kernel's arguments by hand."""

    @wraps(setter)
    def watched_setter(kernel: cl.Kernel, /, *arguments: Any, **keywords: Any) -> None:
        watch = _this_thread.watch
        if watch is not None:
            refuse_foreign_buffers(kernel, [*arguments, *keywords.values()])
            watch.hold_the_lock()
        setter(kernel, *arguments, **keywords)

    return watched_setter
