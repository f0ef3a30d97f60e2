"""Running a command and waiting for it, since no process can become another on Windows."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

assert sys.platform == "win32"

from .api import call
from .jobs import JobObject, resume
from .locks import RangeLocks

_SUSPENDED = 0x4  # CREATE_SUSPENDED


def exec_command(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Exit with the command's status. If this process is killed, the command's whole tree ends.

    Raises `OSError` if the command cannot be started.
    """
    if not (program := shutil.which(command[0]) or _with_a_suffix(command[0])):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    words: str | list[str] = [program, *command[1:]]
    if program.lower().endswith((".cmd", ".bat")):
        words = _for_cmd([os.path.normpath(program), *command[1:]])
    # PyInstaller adds its bundle to the search for DLLs, and the command would inherit that.
    call("kernel32", "SetDllDirectoryW", None)
    for number in (signal.SIGINT, signal.SIGBREAK):  # the console sends them to the command too
        signal.signal(number, lambda *_: None)
    sys.exit(ctypes.c_int32(_run_in_a_job(words, environ)).value)


def hold_until_exit(locks: Sequence[RangeLocks]) -> None:
    """Nothing is to be done: this process keeps the locks, and ends with the command."""


def _run_in_a_job(words: str | list[str], environ: Mapping[str, str]) -> int:
    """Return the command's status. What the command leaves running may outlive this process.

    This process must stay out of the job. A virtual environment's launcher keeps Python in a job
    of its own, which ends with Python, and which only Python's children leave. With this process
    in it, our job would be a part of that one, and would hold the command's tree in both.
    """
    # The command starts suspended, so that it can start nothing before it is in the job.
    process = subprocess.Popen(words, env=environ, close_fds=False, creationflags=_SUSPENDED)
    with ExitStack() as stack:
        stack.callback(process.kill)  # After an error here, it would stay suspended for good.
        with suppress(OSError):  # A command that cannot be put in a job is still worth running.
            stack.callback(JobObject(process.pid).let_go)
        resume(process.pid)
        return process.wait()


def _with_a_suffix(name: str) -> str | None:
    """Before Python 3.12, `shutil.which` tries no suffix on a name that has a folder."""
    suffixes = (*os.environ.get("PATHEXT", ".EXE").split(os.pathsep), "")
    return next((name + suffix for suffix in suffixes if Path(name + suffix).is_file()), None)


def _for_cmd(words: Sequence[str]) -> str:
    """Return the line that runs a batch file. cmd reads its arguments anew, by its own rules."""
    if re.search(r"[\r\n]|%.*%", " ".join(words)):
        raise OSError(errno.EINVAL, "cmd would read a line end or a pair of % as its own")
    quoted = (
        word if re.fullmatch(r"[\w./\\:+@-]+", word) else '"' + word.replace('"', '""') + '"'
        for word in words
    )
    return f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{" ".join(quoted)}"'
