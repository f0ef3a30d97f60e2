"""Run the command of ``clpolicy run`` as nearly as possible in this process's place.

On other systems this process becomes the command. Windows has no way to do that. So this process
starts the command, waits for it, and exits with its status. The command runs in a *job object*,
which is Windows's way to make a whole tree of processes end when this process is killed.
"""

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

_CREATE_SUSPENDED = 0x4
_BATCH_SUFFIXES = (".cmd", ".bat")


def exec_command(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Run the command with the variables ``environ``, and then exit with its status.

    If this process is killed meanwhile, the command ends too, with all that it has started. Raises
    OSError if the command cannot be started, and FileNotFoundError if it does not exist.
    """
    program = shutil.which(command[0]) or _with_a_suffix(command[0])
    if not program:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))

    command_line: str | list[str]
    if program.lower().endswith(_BATCH_SUFFIXES):
        command_line = _line_for_cmd([os.path.normpath(program), *command[1:]])
    else:
        command_line = [program, *command[1:]]

    # PyInstaller adds its own folder to the search for DLLs, and the command would inherit that.
    call("kernel32", "SetDllDirectoryW", None)

    # The console sends Ctrl-C and Ctrl-Break to the command too. So let the command decide what
    # they mean, and keep waiting for it.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)

    status = _run_in_a_job_object(command_line, environ)
    # Windows's statuses, such as 0xC0000005 for a crash, are unsigned. `sys.exit` wants a sign.
    sys.exit(ctypes.c_int32(status).value)


def hold_until_exit(locks: Sequence[RangeLocks]) -> None:
    """Make these locks last as long as the command.

    On Windows nothing is to be done, because this process keeps them and ends with the command.
    """


def _run_in_a_job_object(command_line: str | list[str], environ: Mapping[str, str]) -> int:
    """Run the command, and return its status. What it leaves running may outlive this process.

    This process must stay out of our job object, because it may already be in another. The launcher
    of a virtual environment puts Python in a job object that is killed when Python ends. Python's
    children normally stay outside that one. But if this process joined our job object, ours would
    become a part of the launcher's. The command's tree would then be in both, and nothing that it
    leaves running could outlive us.
    """
    # The command starts suspended, so that it can start nothing before it is in the job object. It
    # inherits the open handles, as it would if this process could become the command.
    process = subprocess.Popen(
        command_line, env=environ, close_fds=False, creationflags=_CREATE_SUSPENDED
    )
    with ExitStack() as stack:
        # After an error below, the command would stay suspended for good. Once it has ended by
        # itself, killing it does nothing.
        stack.callback(process.kill)

        # A command that cannot be put in a job object is still worth running. The callback keeps
        # the job object alive while we wait, and then releases whatever is still running in it.
        with suppress(OSError):
            stack.callback(JobObject(process.pid).let_go)

        resume(process.pid)
        return process.wait()


def _with_a_suffix(name: str) -> str | None:
    """Return the file that ``name`` means once a suffix such as .EXE is added, or else None.

    Before Python 3.12, ``shutil.which`` tries no suffix on a name that has a folder.
    """
    suffixes = os.environ.get("PATHEXT", ".EXE").split(os.pathsep)
    for suffix in [*suffixes, ""]:
        if Path(name + suffix).is_file():
            return name + suffix
    return None


def _line_for_cmd(words: Sequence[str]) -> str:
    """Return the command line that runs a batch file, which is the first of ``words``.

    Only the shell cmd can run such a file. It reads the arguments anew by its own rules, which the
    quoting of ``subprocess`` does not follow. Raises OSError if no quoting can protect a word.
    """
    # cmd stops at a line end, and replaces %NAME% with a variable's value even inside quotes.
    if re.search(r"[\r\n]|%.*%", " ".join(words)):
        raise OSError(
            errno.EINVAL, "a batch file cannot be given a line end, or text between two %"
        )

    shell = os.environ.get("COMSPEC", "cmd.exe")
    quoted_words = " ".join(map(_quoted_for_cmd, words))
    # /d skips the user's start-up commands. With /s, cmd removes only the outermost pair of quotes.
    return f'"{shell}" /d /s /c "{quoted_words}"'


def _quoted_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w./\\:+@-]+", word):
        return word
    return '"' + word.replace('"', '""') + '"'
