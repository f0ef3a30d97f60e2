"""`clpolicy env`."""

from __future__ import annotations

import os
import shlex
import sys
from argparse import Namespace

from ..runtime.run.commands import variables_for
from ..runtime.run.variables import variables_to_restore
from ..text import to_json
from .output import drivers_printing_to_stderr


def run(options: Namespace) -> bool:
    with drivers_printing_to_stderr():
        variables = (
            variables_to_restore()
            if options.unset
            else variables_for(options.policies, options.role)
        )
    if options.format == "json":
        print(to_json(variables))
        return True
    for name, value in variables.items():
        line = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        sys.stdout.buffer.write(os.fsencode(f"{line}\n"))  # a path need not be UTF-8
    return True
