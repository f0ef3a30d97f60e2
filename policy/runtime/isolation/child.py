"""The child process. It imports neither pyopencl nor anything else that is slow to import."""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import sys
from collections.abc import Callable

from .protocol import Ended, Entered, Event, Order, Reporter, Started, encode
from .work import perform

_SET_PARENT_DEATH_SIGNAL = 1
_FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")


def main() -> None:
    order: Order = pickle.load(sys.stdin.buffer)
    os.environ.pop("LD_DEBUG", None)  # it is meant for this process, not for a driver's linker
    pipe = os.fdopen(os.dup(1), "wb")  # a driver may close or redirect standard output

    def send(event: Event) -> None:
        if isinstance(event, Entered):
            _restore_fatal_signals()
        pipe.write(encode(event, order.token))
        pipe.flush()

    if sys.platform == "linux":
        _fork_and_watch(send)
    send(Started(os.getpid()))
    perform(order, Reporter(send))
    send(Ended(None))
    os._exit(0)  # drivers' exit handlers are slow, and prove nothing


def _fork_and_watch(send: Callable[[Event], None]) -> None:
    """Return in a forked process, while this one waits for it and reports how it ended.

    The parent cannot always learn that itself: its program may ignore SIGCHLD, or reap children.
    """
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # so that a hung driver outlives nobody
    if worker := os.fork():
        send(Ended(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])))
        os._exit(0)
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _restore_fatal_signals() -> None:
    """LLVM installs handlers that swallow one such signal, even one of another driver."""
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
