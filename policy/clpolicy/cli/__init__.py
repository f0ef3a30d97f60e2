"""The ``clpolicy`` command.

`main` parses the command line, and then imports only the module that has the subcommand's name. So
``lint`` never loads a driver's code, and ``run`` never waits for the code of ``lint``. That is why
even the smallest subcommand has a module of its own.

Each such module has a function ``run``, which takes the parsed options. It prints its results to
standard output and all else to standard error. It returns True for exit status 0, and False for
status 1, which means that the answer is no: lint has found errors, for example. If it cannot do its
work at all, it raises PolicyError. The status is then 2, or 125 for ``clpolicy run``.

The other modules serve several subcommands:

* ``arguments`` defines the command line, with its help texts.
* ``inputs`` finds the files and the machines that a command line names.
* ``output`` writes messages, colours and findings.
* ``shells`` writes the lines that ``env`` prints, and ``fleet_table`` the table of ``explain``.
"""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from ..errors import PolicyError, PolicyWarning
from .arguments import FAILED, parse
from .output import complain, complain_of

_YES = 0
_NO = 1
_INTERRUPTED = 130  # A shell reports this for a command that Ctrl-C has ended.


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's own, and return the exit status.

    Raises SystemExit after ``--help``, ``--version`` and a mistake on the command line. A
    successful ``clpolicy run`` never returns.
    """
    _stand_in_for_closed_streams()
    if arguments is None:
        arguments = sys.argv[1:]

    # A device's name may hold a character that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    with warnings.catch_warnings():
        # Show each warning as a plain line. Python would add the file and line of our own code.
        warnings.simplefilter("default", PolicyWarning)
        warnings.showwarning = lambda message, *_: complain("warning", str(message))
        failure_status = FAILED  # This holds until the command line has named a subcommand.
        try:
            options = parse(arguments)
            failure_status = options.failure_status
            subcommand = import_module(f"clpolicy.cli.{options.command}")
            is_yes = subcommand.run(options)
            sys.stdout.flush()  # Results that cannot be written must make the command fail.
            return _YES if is_yes else _NO
        except (PolicyError, OSError) as error:
            # A broken pipe only means that a reader such as `head` has seen enough.
            if not isinstance(error, BrokenPipeError):
                complain_of(error)
            _flush_or_discard(sys.stdout)
            return failure_status
        except KeyboardInterrupt:
            return _INTERRUPTED


def _stand_in_for_closed_streams() -> None:
    """Give each standard stream that the caller has closed a stand-in. Python leaves it as None."""
    # Reading input or writing results must then fail with an OSError. So these two stand-ins are
    # opened in the wrong direction on purpose.
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_WRONLY), "r")
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    # Messages, on the other hand, can simply be dropped.
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:
        # Python flushes the stream again as it exits, and would print a second error of its own.
        # Pointing the stream at the null device lets that flush succeed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
