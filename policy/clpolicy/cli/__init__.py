"""The `clpolicy` command. Each subcommand is the `run` of the module of its name."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from ..errors import PolicyError, PolicyWarning
from .arguments import parse
from .output import complain, complain_of


def main(arguments: Sequence[str] | None = None) -> int:
    _stand_in_for_closed_streams()
    options = parse(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", PolicyWarning)
        warnings.showwarning = lambda message, *_: complain("warning", str(message))
        try:
            is_yes = import_module(f"clpolicy.cli.{options.command}").run(options)
            sys.stdout.flush()
            return 0 if is_yes else 1
        except (PolicyError, OSError) as error:
            if not isinstance(error, BrokenPipeError):
                complain_of(error)
            _flush_or_discard(sys.stdout)
            return int(options.failure)
        except KeyboardInterrupt:
            return 130


def _stand_in_for_closed_streams() -> None:
    """Python gives None for a closed stream. Reading or writing results must be an error."""
    stand_ins = {"stdin": (os.O_WRONLY, "r"), "stdout": (os.O_RDONLY, "w")}
    for name, (access, mode) in (stand_ins | {"stderr": (os.O_WRONLY, "w")}).items():
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:  # it would fail again as Python exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
