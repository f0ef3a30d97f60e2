"""`clpolicy run`."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import NoReturn

from ..runtime.drivers.probe import Probe
from ..runtime.environment import read_environment
from ..text import quote
from .output import complain

_CANNOT_BE_RUN, _NOT_FOUND = 126, 127


def run(options: Namespace) -> NoReturn:
    environment = read_environment()
    with Probe(environment) as probe:
        # These take as long to import as the probe's child takes to load the drivers.
        from ..runtime.choosing.commands import CommandOptions
        from ..runtime.run.commands import environment_for
        from ..runtime.system.commands import exec_command

        choice = options.policies, options.role, options.device, options.count
        wanted = CommandOptions(*choice, options.wait, options.timeout)
        environ = environment_for(wanted, environment, probe)
    try:
        exec_command(options.words, environ)
    except OSError as error:
        complain("error", f"cannot run {quote(options.words[0])}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_BE_RUN)
