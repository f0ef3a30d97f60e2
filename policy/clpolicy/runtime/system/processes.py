"""Start, watch and end the *child*: the process in which OpenCL drivers are tried.

A broken driver may crash or hang the process that loads it, so clpolicy lets a child try each
driver first. This module has both sides of that:

* The parent starts a `ChildProcess`, watches whether it makes progress, and names what ended it.
  See `drivers/spawning.py` and `drivers/runner.py`.
* The child sets itself up so that a crash is quiet and is reported, and so that it never outlives
  its parent. See `drivers/child.py`.

A *status* is an exit code as `subprocess` gives it. On POSIX systems, a death by a signal gives the
signal's number with a minus sign. On Windows, a crash gives the code of its exception.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# These signals are given by name, because not every system has them all.
_FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
# These come from a process's own work or from its children, so they are never blocked.
_OWN_SIGNALS = (*_FATAL_SIGNALS, "SIGCHLD", "SIGTRAP", "SIGSYS")

# Linux's PR_SET_PDEATHSIG, which asks `prctl` for a signal when the parent dies.
_SET_PARENT_DEATH_SIGNAL = 1
# Linux's letters for the state of a process.
_STOPPED_STATES = (b"T", b"t")
_ENDED_STATES = (b"Z", b"X")

_WATCH_SECONDS = 0.2
# The watchdog closes the descriptors below this number.
_DESCRIPTORS_TO_CLOSE = 256

# Windows's SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX and SEM_NOOPENFILEERRORBOX.
_NO_ERROR_DIALOGS = 0x8003
# On Windows, a status from here on is the code of an exception.
_FIRST_EXCEPTION = 2**31
_ACCESS_VIOLATION = 0xC0000005
_EXCEPTIONS = {
    _ACCESS_VIOLATION: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort, or a buffer overrun",
}


# Starting and ending a child.


class ChildProcess:
    """A running child, with a pipe to its input and one from both of its outputs.

    The child does not get the signals that are sent to a whole job. systemd and Slurm signal every
    process of a job, and if the child died of that, a driver would get the blame.

    Making one raises `OSError` if the command cannot be started.
    """

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        import subprocess  # The child uses this module too, and should not pay for this import.

        with signals_held():
            process = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # This gives the child a process group for `kill` to end.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        assert process.stdin and process.stdout
        self.stdin = process.stdin
        self.stdout = process.stdout
        self.pid = process.pid
        self.wait = process.wait
        # A child may be started before it is known to be needed. Whoever takes it over sets this,
        # and must then read its output and end it.
        self.is_taken = False

        if sys.platform == "win32":
            from .windows.jobs import JobObject

            # If this raises, the child is not left behind: it ends when its input is closed.
            self._job = JobObject(self.pid)

    def kill(self) -> None:
        """End the child, with any process that it has started."""
        if sys.platform == "win32":
            self._job.kill()
        else:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def discard_unless_taken(self) -> None:
        """End a child that nobody has taken over, reap it and close its pipes."""
        if not self.is_taken:
            self.is_taken = True
            with self.stdin, self.stdout:
                self.kill()
                self.wait()


@contextmanager
def signals_held() -> Iterator[None]:
    """Block the `outside_signals` during the block. A process started in it keeps them blocked."""
    if sys.platform == "win32":
        yield
        return
    mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, outside_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask_before)


def outside_signals() -> set[int]:
    """Return the signals that others send to a process, rather than the process causing them."""
    numbers = {int(number) for number in signal.valid_signals()}
    for name in _OWN_SIGNALS:
        numbers.discard(getattr(signal, name, 0))
    return numbers


# Watching a process.


def is_stopped(pid: int) -> bool:
    """Return True if a process is suspended, as by Ctrl-Z. Only Linux tells that."""
    return _state_of(pid) in _STOPPED_STATES


def is_alive(pid: int) -> bool:
    """Return True until a process has ended. This is only for POSIX systems.

    Where the system does not tell a process's state, the process counts as alive until its parent
    has reaped it.
    """
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # It is there, but belongs to another user, as under `sudo`.
        pass
    return _state_of(pid) not in _ENDED_STATES


def _state_of(pid: int) -> bytes | None:
    """Return Linux's letter for the state of a process, or None if the system does not tell."""
    with suppress(OSError):
        # The line is "PID (NAME) STATE ...". The name may itself hold spaces and brackets.
        line = Path(f"/proc/{pid}/stat").read_bytes()
        after_the_name = line.rpartition(b") ")[2]
        return after_the_name[:1]
    return None


def seconds_without_a_processor(pid: int) -> float:
    """Return how long a process has waited for a processor in all, or 0 if that is not known.

    The result is that of the thread which has waited longest. On a busy computer this time must not
    count towards a timeout, or a sound driver would seem to hang.
    """
    longest_nanoseconds = 0
    with suppress(OSError, IndexError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            # The file's first two numbers are the times spent running and waiting to run.
            times = (thread / "schedstat").read_text().split()
            longest_nanoseconds = max(longest_nanoseconds, int(times[1]))
    return longest_nanoseconds / 1e9


# Reading a status.


def crash_of(status: int) -> str | None:
    """Name the crash that gives a process this status. Returns None if the process called exit."""
    if sys.platform == "win32":
        if status < _FIRST_EXCEPTION:
            return None
        return _EXCEPTIONS.get(status, f"exception 0x{status:X}")

    if status >= 0:
        return None
    number = -status
    return signal.strsignal(number) or f"signal {number}"


def status_of_crash(error: OSError) -> int:
    """Return the status with which a crash would have ended this process, had it not been caught.

    On Windows, ctypes catches a crash inside a driver, and raises it as ``error``.
    """
    code = getattr(error, "winerror", None) or _ACCESS_VIOLATION
    return code % 2**32  # The code may be signed, and a status is not.


def was_killed(status: int) -> bool:
    """Return True if the system or a user ended a process with this status, as by ``kill -9``."""
    if sys.platform == "win32":
        return False
    return status == -signal.SIGKILL


# The child's own side.


def unbuffer_c_output() -> None:
    """Have C's standard output written at once, as its standard error is.

    A child ends abruptly, so what a driver has printed with `printf` would be lost in the buffer.
    """
    # An unusual C library may lack these names. The child can do its task all the same.
    with suppress(OSError, ValueError):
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
    """Set this child up to crash with no dialog and no core file, and to end with its parent.

    On Linux this forks, and returns in the new process, the *worker*. The first process waits for
    the worker, calls ``on_end`` with the worker's status, and exits. That is needed because the
    parent, which is the user's program, cannot always learn a status: it may ignore SIGCHLD, or
    reap the child elsewhere.
    """
    if sys.platform == "win32":
        # The parent has put this process in a job object, which ends it when the parent ends.
        ctypes.WinDLL("kernel32").SetErrorMode(_NO_ERROR_DIALOGS)
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If the parent ignores SIGCHLD, this process inherits that, and could learn no status either.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if sys.platform != "linux":
        end_with_the_parent()
        return

    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    worker = os.fork()
    if worker:
        _, wait_status = os.waitpid(worker, 0)
        on_end(os.waitstatus_to_exitcode(wait_status))
        os._exit(0)

    # A fork clears the setting, so the worker must ask for it again.
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def end_with_the_parent() -> None:
    """Fork a watchdog, which kills this process's group once this process or its parent is gone.

    This is for systems that lack Linux's call for that. The watchdog cannot be a thread, because a
    driver that hangs while it loads holds the interpreter's lock. Nor can the forked process be the
    one that tries the drivers, because Apple's frameworks are not safe after a fork.
    """
    if sys.platform == "win32":
        return
    parent = os.getppid()
    watched = os.getpid()
    if os.fork():
        return

    try:
        # While the watchdog had the child's pipe open, the parent would never see that pipe's end.
        os.closerange(0, _DESCRIPTORS_TO_CLOSE)
        # Process 1 adopts orphans. If it is the parent, the real parent has already gone.
        while os.getppid() == watched and parent != 1 and is_alive(parent):
            time.sleep(_WATCH_SECONDS)
        os.killpg(watched, signal.SIGKILL)
    finally:
        os._exit(0)


def restore_fatal_signals() -> None:
    """Let the signals of a crash end this process again.

    LLVM, which many drivers use, installs handlers that swallow one such signal. They would hide a
    crash, even one of another driver.
    """
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
