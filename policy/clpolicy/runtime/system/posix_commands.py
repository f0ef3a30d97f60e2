"""Turn this process into the user's command, and hold locks for exactly as long as that runs.

This is the back end of `commands.py` for Linux, macOS and other POSIX systems. `clpolicy run` first
calls `hold_until_exit` with the locks that make up its leases, and then `exec_command`.

Letting the command inherit the locks is not enough. It might close their descriptors, which would
end the leases early, or pass them on to a daemon, which would keep the leases for ever. So a second
process, the *keeper*, holds the locks too, and releases them when the command ends.
"""

from __future__ import annotations

import errno
import os
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

assert sys.platform != "win32"

from .posix_locks import HAS_OPEN_FILE_LOCKS, RangeLocks
from .processes import is_alive, outside_signals, signals_held

_POLL_SECONDS = 0.03
# Linux's SI_KERNEL. It marks a signal that no process has sent, such as the terminal's for Ctrl-C.
_FROM_THE_TERMINAL = 0x80
# A shell reports a death by a signal as this plus the signal's number.
_STATUS_OF_SIGNAL_ZERO = 128


def exec_command(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process by ``command``, so that its streams, signals and status are our own.

    Raises `OSError` if the command cannot be started.
    """
    import shutil

    # Python ignores these signals, and a command would inherit that through exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)

    program = command[0]
    if not program:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        os.execvpe(program, list(command), environ)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise

    # The file is executable but has no known format. As `env` does, take it for a script that lacks
    # the first line `#!`, and give it to the shell.
    script = shutil.which(program) or program
    os.execve("/bin/sh", ["sh", script, *command[1:]], environ)


def hold_until_exit(locks: Sequence[RangeLocks]) -> None:
    """Keep ``locks`` for as long as this process lives, also after exec, and no longer.

    This starts the keeper, and returns once the keeper has the locks. On Linux the command inherits
    them as well. If this is process 1, as in a container, the call returns in a forked process.
    """
    locks = [lock.copy(is_inherited=HAS_OPEN_FILE_LOCKS) for lock in locks]
    # The keeper must not be the command's child, since a command may wait for all of its children.
    # But process 1 adopts every orphan, and would adopt the keeper. So process 1 keeps the locks
    # itself, and the command runs as its child.
    if os.getpid() == 1:
        _stay_as_parent()
        return

    command_pid = os.getpid()
    pidfd = None
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # Linux has this call only from 5.3 on.
            pidfd = os.pidfd_open(command_pid)

    # Nothing is written to this pipe. It reaches its end when the keeper closes its descriptors,
    # which the keeper does once it has the locks.
    read_end, write_end = os.pipe()

    # The forked processes never leave this block, so their signals stay blocked. A job's processes
    # are often signalled all together, and the keeper must outlive the command.
    with signals_held():
        child = os.fork()
        if child:
            os.close(write_end)
            os.read(read_end, 1)
            with suppress(ChildProcessError):
                os.waitpid(child, 0)
            return

        # Fork again and exit, so that the command has no child that it did not start itself.
        try:
            os.setsid()
            if os.fork() == 0:
                _keep(locks, command_pid, pidfd)
        finally:
            os._exit(0)


def _keep(locks: Sequence[RangeLocks], command_pid: int, pidfd: int | None) -> None:
    """Be the keeper: hold ``locks`` until the command has ended, and then release them."""
    # Where a lock belongs to a process, it does not come through a fork, so take each one again.
    for lock in locks:
        for offsets in lock.held:
            lock.set(offsets, True)

    # Let go of the command's folder and pipes. Whoever reads the command's output would otherwise
    # wait for the keeper too.
    os.chdir("/")
    needed: set[int | None] = {lock.file for lock in locks}
    needed.add(pidfd)
    _close_all_but(needed)

    _wait_for_exit(command_pid, pidfd)
    for lock in locks:
        lock.release_all()


def _close_all_but(needed: set[int | None]) -> None:
    listing = Path("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")
    descriptors = {int(entry.name) for entry in listing.iterdir()}
    for descriptor in descriptors - needed:
        with suppress(OSError):
            os.close(descriptor)


def _wait_for_exit(pid: int, pidfd: int | None) -> None:
    """Wait until a process has ended. Its ``pidfd``, if there is one, then becomes readable."""
    if pidfd is not None:
        select.select([pidfd], [], [])
        return
    while is_alive(pid):
        time.sleep(_POLL_SECONDS)


def _stay_as_parent() -> None:
    """Fork, and return in the child, which will become the command.

    This process stays behind as process 1, with the locks. It does what an init process does: it
    passes signals on, reaps orphans, and exits with the command's status.
    """
    if sys.platform != "linux":
        return

    # Block the signals before the fork, so that none is lost before the loop waits for it.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    awaited = {*outside_signals(), signal.SIGCHLD} - {signal.SIGKILL, signal.SIGSTOP}
    mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    command_pid = os.fork()
    if command_pid == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask_before)
        return

    while True:
        received = signal.sigwaitinfo(awaited)
        # A signal from the terminal reaches the command by itself, and must not arrive twice.
        if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_THE_TERMINAL:
            # The command may have become another user's. Raising would end the whole container.
            with suppress(PermissionError):
                os.kill(command_pid, received.si_signo)
        _reap_children(command_pid)


def _reap_children(command_pid: int) -> None:
    """Reap each child that has ended. If the command is among them, exit with its status."""
    while True:
        pid, wait_status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return
        if pid == command_pid:
            status = os.waitstatus_to_exitcode(wait_status)
            if status < 0:  # The command was ended by the signal -status.
                status = _STATUS_OF_SIGNAL_ZERO - status
            os._exit(status)
