"""Becoming the command, so that its streams, signals and exit status are its own."""

from __future__ import annotations

import errno
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_POLL_SECONDS = 0.03


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Replace this process. Raises `OSError` if the command cannot be started."""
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
