"""The `clpolicy` command. Each subcommand is the `run` of the module of its name."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from ..errors import PolicyError, PolicyWarning
from .arguments import parser
from .output import complain

_COULD_NOT_ASK = 2


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", PolicyWarning)
        warnings.showwarning = lambda message, *_: complain("warning", str(message))
        try:
            is_yes = import_module(f"clpolicy.cli.{options.command}").run(options)
            sys.stdout.flush()
            return 0 if is_yes else 1
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
            return _COULD_NOT_ASK
        except (PolicyError, OSError) as error:
            complain("error", str(error))
            return _COULD_NOT_ASK
        except KeyboardInterrupt:
            return 130
