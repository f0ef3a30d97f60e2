"""``clpolicy env``, which prints the variables that ``clpolicy run`` would set for its command.

A shell evaluates the output, as in ``eval "$(clpolicy env)"``. Every program that the shell starts
afterwards then sees only the chosen devices. So standard output must hold nothing but commands for
that shell, and must hold a failing command if we fail.
"""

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
    """Print the variables in the form that the options name. Raises PolicyError if that fails."""
    try:
        with drivers_printing_to_stderr():
            variables = _variables(options)
        if options.format == "json":
            print(to_json(variables))
            return True

        # Nothing is written until every line is ready, so that a shell never gets only a part.
        script = ""
        for name, value in variables.items():
            script += assignment(options.format, name, value) + "\n"
    except BaseException:
        # `eval` does not see our exit status, and evaluating nothing would count as success.
        if options.format in FAILING_COMMANDS:
            print(FAILING_COMMANDS[options.format])
        raise

    # The script is written as bytes, because a path in a variable need not be valid UTF-8.
    sys.stdout.buffer.write(os.fsencode(script))
    return True


def _variables(options: Namespace) -> Variables:
    """Return the variables to change, with None as the value of each that is to be unset."""
    if options.unset:
        return variables_to_restore()

    wanted = CommandOptions(options.policies, options.role, options.device, options.count)
    environment = read_environment()
    with Probe(environment) as probe:
        return variables_for(wanted, environment, probe)
