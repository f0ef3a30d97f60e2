"""`clpolicy run`.

Its time is that of a child, which starts Python, loads the drivers and tries a context. So each
stage of that child is set going before the code for the next stage is imported.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import NoReturn

from ..runtime.drivers.spawning import spare_child
from ..text import quote
from .output import complain

_CANNOT_BE_RUN, _NOT_FOUND = 126, 127


def run(options: Namespace) -> NoReturn:
    with spare_child(os.environ) as spare:
        from ..runtime.drivers.probe import Probe
        from ..runtime.environment import read_environment

        environment = read_environment()
        with Probe(environment, spare) as probe:
            from ..runtime.choosing.without_binding import CommandOptions
            from ..runtime.run.launching import environment_for
            from ..runtime.system.commands import exec_command

            choice = options.policies, options.role, options.device, options.count
            wanted = CommandOptions(*choice, options.wait, options.timeout)
            environ = environment_for(wanted, environment, probe)
    try:
        exec_command(options.words, environ)
    except OSError as error:
        complain("error", f"cannot run {quote(options.words[0])}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_BE_RUN)
