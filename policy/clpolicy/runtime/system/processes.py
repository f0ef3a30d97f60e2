"""Starting, watching, ending and replacing processes."""

from __future__ import annotations

import ctypes
import errno
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_POLL_SECONDS = 0.03
_SET_PARENT_DEATH_SIGNAL = 1  # of Linux's prctl
_FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")


def fork_and_watch(on_end: Callable[[int], None]) -> None:
    """Return in a forked process, while this one waits for it and passes on its status.

    Our own parent cannot always learn that: its program may ignore SIGCHLD, or reap children.
    Both processes die with their parents. On systems other than Linux, this does nothing.
    """
    if sys.platform != "linux":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    prctl = ctypes.CDLL(None).prctl
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if worker := os.fork():
        on_end(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
        os._exit(0)
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def restore_fatal_signals() -> None:
    """Undo LLVM's handlers, which swallow one such signal, even one of another driver."""
    for name in _FATAL_SIGNALS:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)


def kill_group(pid: int) -> None:
    """End a child that leads a session of its own, with whatever it has started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def was_killed(status: int) -> bool:
    """Whether a process with this status was ended by the system or a user, as by `kill -9`."""
    return sys.platform != "win32" and status == -signal.SIGKILL


def seconds_without_a_processor(pid: int) -> float:
    """Return the longest that one of a process's threads has waited to run, where that is known."""
    waited = 0
    with suppress(OSError, IndexError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            waited = max(waited, int((thread / "schedstat").read_text().split()[1]))
    return waited / 1e9


def exec_command(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that the streams, signals and status are the command's own.

    Raises `OSError` if the command cannot be started.
    """
    import shutil  # slow for a driver's child, which uses this module too
    import subprocess

    if sys.platform == "win32":  # where exec starts another process, and does not wait for it
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command, env=environ))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which exec hands down
        signal.signal(number, signal.SIG_DFL)
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(command[0], list(command), environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # As `env` does, give a script with no first line `#!` to the shell.
    os.execve("/bin/sh", ["sh", shutil.which(command[0]) or command[0], *command[1:]], environ)


def locale_as_given() -> dict[str, str | None]:
    """Return the change that takes back the LC_CTYPE which Python sets under the C locale."""
    with suppress(OSError):
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        return {"LC_CTYPE": dict(item.partition("=")[::2] for item in given).get("LC_CTYPE")}
    return {}


def keep_open_until_exit(files: Sequence[int]) -> None:
    """Have another process hold these files open for as long as this one lives, through exec too.

    The command cannot hold them itself: it might close them, or hand them to a daemon.
    """
    assert sys.platform == "linux"
    copies, pid = [os.dup(file) for file in files], os.getpid()
    exit_file = None
    with suppress(OSError, AttributeError):  # before Linux 5.3
        exit_file = os.pidfd_open(pid)
    if child := os.fork():
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():  # a second time, so that the command has no child that it did not start
            os.chdir("/")
            for file in {int(p.name) for p in Path("/proc/self/fd").iterdir()} - {
                *copies,
                exit_file,
            }:
                with suppress(OSError):
                    os.close(file)
            _wait_for_exit(pid, exit_file)
    finally:
        os._exit(0)


def _wait_for_exit(pid: int, exit_file: int | None) -> None:
    if exit_file is not None:
        select.select([exit_file], [], [])
        return
    with suppress(OSError):
        while Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX":
            time.sleep(_POLL_SECONDS)
