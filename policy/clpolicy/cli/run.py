"""`clpolicy run`."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import NoReturn

from ..runtime.run.commands import environment_for
from ..runtime.system.processes import exec_command
from ..text import quote
from .output import complain

_CANNOT_BE_RUN, _NOT_FOUND = 126, 127


def run(options: Namespace) -> NoReturn:
    environ = environment_for(options.policies, options.role, options.timeout)
    try:
        exec_command(options.words, environ)
    except OSError as error:
        complain("error", f"cannot run {quote(options.words[0])}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_BE_RUN)
