"""``clpolicy run``, which starts any program so that it sees only a role's devices.

Before the program can start, a *child* process must list and try the devices. Drivers are tried in
a child so that one which crashes cannot end this process. Most of the time that ``run`` takes is
the child's, which has to start Python, load the drivers and try a context.

The imports inside `run` are therefore in a deliberate order. Each stage of the child is set going
first, and we import the code for our next stage while the child works.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import NoReturn

from ..runtime.drivers.spawning import spare_child
from ..text import quote
from .output import complain

# A shell uses the same exit statuses for these two cases.
_CANNOT_BE_RUN = 126
_NOT_FOUND = 127


def run(options: Namespace) -> NoReturn:
    """Choose the devices, and then become the command that follows ``--``.

    Raises PolicyError if no device can be had. Exits if the command cannot be started.
    """
    # The child starts its Python now, before we know what its task will be.
    with spare_child(os.environ) as spare:
        from ..runtime.drivers.probe import Probe
        from ..runtime.environment import read_environment

        environment = read_environment()

        # The child gets its task, and loads the drivers while we import the code that chooses.
        with Probe(environment, spare) as probe:
            from ..runtime.choosing.without_binding import CommandOptions
            from ..runtime.run.launching import environment_for
            from ..runtime.system.commands import exec_command

            wanted = CommandOptions(
                options.policies,
                options.role,
                options.device,
                options.count,
                options.wait,
                options.timeout,
            )
            environ = environment_for(wanted, environment, probe)

    try:
        exec_command(options.words, environ)
    except OSError as error:
        complain("error", f"cannot run {quote(options.words[0])}: {error.strerror}")
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_BE_RUN)
