"""`clpolicy env`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..runtime.choosing.without_binding import CommandOptions
from ..runtime.drivers.probe import Probe
from ..runtime.environment import read_environment
from ..runtime.opencl.loader import Variables
from ..runtime.run.launching import variables_for
from ..runtime.run.steering import variables_to_restore
from ..text import to_json
from .output import drivers_printing_to_stderr
from .shells import FAILING_COMMANDS, assignment


def run(options: Namespace) -> bool:
    choice = CommandOptions(options.policies, options.role, options.device, options.count)
    try:
        with drivers_printing_to_stderr():
            variables = variables_to_restore() if options.unset else _variables(choice)
        if options.format == "json":
            print(to_json(variables))
            return True
        lines = [assignment(options.format, *variable) for variable in variables.items()]
    except BaseException:
        if options.format in FAILING_COMMANDS:
            print(FAILING_COMMANDS[options.format])
        raise
    sys.stdout.buffer.write(os.fsencode("\n".join([*lines, ""])))  # a path need not be UTF-8
    return True


def _variables(choice: CommandOptions) -> Variables:
    environment = read_environment()
    with Probe(environment) as probe:
        return variables_for(choice, environment, probe)
