"""Starting, watching and ending child processes."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_SET_PARENT_DEATH_SIGNAL = 1  # of Linux's prctl
_FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
_WATCH_SECONDS = 0.2
_NO_ERROR_DIALOGS = 0x8003  # SEM_FAILCRITICALERRORS, _NOGPFAULTERRORBOX and _NOOPENFILEERRORBOX
_ACCESS_VIOLATION = 0xC0000005
_EXCEPTIONS = {
    _ACCESS_VIOLATION: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort, or a buffer overrun",
}


class ChildProcess:
    """A child with pipes, which is deaf to what is sent to a whole job. Raises `OSError`.

    systemd and Slurm signal every process, and a death of that would look like a driver's.
    """

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        import subprocess  # slow for a driver's child, which uses this module too

        with signals_held():
            process = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        assert process.stdin and process.stdout
        self.stdin, self.stdout = process.stdin, process.stdout
        self.pid, self.wait = process.pid, process.wait
        self.is_taken = False  # Whoever takes it over reads its output, and ends it.
        if sys.platform == "win32":
            from .windows.jobs import JobObject

            self._job = JobObject(self.pid)  # if this fails, the child ends as its input is closed

    def kill(self) -> None:
        """End it, with whatever it has started."""
        if sys.platform == "win32":
            self._job.kill()
        else:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def discard_unless_taken(self) -> None:
        """End a child that nobody has taken over, and leave nothing of it behind."""
        if not self.is_taken:
            self.is_taken = True
            with self.stdin, self.stdout:
                self.kill()
                self.wait()


@contextmanager
def signals_held() -> Iterator[None]:
    """Block the signals that come from outside. A process that starts meanwhile keeps them so."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, outside_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def outside_signals() -> set[int]:
    own = {getattr(signal, name, 0) for name in (*_FATAL_SIGNALS, "SIGCHLD", "SIGTRAP", "SIGSYS")}
    return {int(number) for number in signal.valid_signals()} - own


def is_stopped(pid: int) -> bool:
    """Whether a process is suspended, where the system tells."""
    return state_of(pid) in (b"T", b"t")


def is_alive(pid: int) -> bool:
    """Return True until a process has ended, on a POSIX system.

    Where the system does not tell a process's state, that is until its parent has reaped it.
    """
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # It is there, but belongs to another user, as under `sudo`.
        pass
    return state_of(pid) not in (b"Z", b"X")


def state_of(pid: int) -> bytes | None:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1]
    return None


def unbuffer_c_output() -> None:
    """Have C's standard output written at once, as its standard error is.

    A child ends abruptly, so what a driver has printed with `printf` would be lost in the buffer.
    """
    with suppress(OSError, ValueError):  # An unusual C library must not cost the child its job.
        if sys.platform == "win32":
            libc = ctypes.CDLL("ucrtbase")
            standard_stream = libc["__acrt_iob_func"]
            standard_stream.restype = ctypes.c_void_p
            stream = ctypes.c_void_p(standard_stream(1))
        else:
            libc = ctypes.CDLL(None)
            name = "__stdoutp" if sys.platform == "darwin" else "stdout"
            stream = ctypes.c_void_p.in_dll(libc, name)
        libc.setbuf(stream, None)


def prepare_to_crash(on_end: Callable[[int], None]) -> None:
    """Set a child up to die quietly, and never to outlive its parent.

    On Linux this returns in a forked process, while the first one waits for it and passes on its
    status. Our own parent cannot always learn that: its program may ignore SIGCHLD, or reap.
    """
    if sys.platform == "win32":  # where its job ends it
        ctypes.WinDLL("kernel32").SetErrorMode(_NO_ERROR_DIALOGS)
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform != "linux":
        end_with_the_parent()
        return
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if worker := os.fork():
        on_end(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
        os._exit(0)
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def end_with_the_parent() -> None:
    """Fork a watchdog, which kills this process's group once it or its parent is gone.

    A thread would not do, since a driver that hangs as it loads holds the interpreter's lock. Nor
    would the forked process do the work, since Apple's frameworks are not safe after a fork.
    """
    if sys.platform == "win32":
        return
    parent, watched = os.getppid(), os.getpid()
    if os.fork():
        return
    try:
        os.closerange(0, 256)  # or the parent would never see the end of the pipe
        while os.getppid() == watched and parent != 1 and is_alive(parent):
            time.sleep(_WATCH_SECONDS)
        os.killpg(watched, signal.SIGKILL)
    finally:
        os._exit(0)


def restore_fatal_signals() -> None:
    """Undo LLVM's handlers, which swallow one such signal, even one of another driver."""
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)


def crash_of(status: int) -> str | None:
    """Name the crash that gives a process this status. None stands for a call of `exit`."""
    if sys.platform != "win32":
        return signal.strsignal(-status) or f"signal {-status}" if status < 0 else None
    return _EXCEPTIONS.get(status, f"exception 0x{status:X}") if status >= 2**31 else None


def status_of_crash(error: OSError) -> int:
    """Return the status that a crash would have given, had ctypes not caught it, as on Windows."""
    return (getattr(error, "winerror", None) or _ACCESS_VIOLATION) % 2**32


def was_killed(status: int) -> bool:
    """Whether a process with this status was ended by the system or a user, as by `kill -9`."""
    if sys.platform == "win32":
        return False
    return status == -signal.SIGKILL


def seconds_without_a_processor(pid: int) -> float:
    """Return the longest that one of a process's threads has waited to run, where that is known."""
    waited = 0
    with suppress(OSError, IndexError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            waited = max(waited, int((thread / "schedstat").read_text().split()[1]))
    return waited / 1e9
