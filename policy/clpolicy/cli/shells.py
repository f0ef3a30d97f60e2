"""Write the commands that set variables, for each shell that ``clpolicy env`` knows.

This module stands apart from ``env.py`` because the parser of the command line needs it too, and
must not import the runtime as ``env.py`` does.
"""

from __future__ import annotations

import re
import shlex

from ..errors import PolicyError

# For each shell, a command that fails. `env` prints this if it fails itself, because a shell that
# evaluated an empty output would report success.
FAILING_COMMANDS = {
    "sh": "false",
    "powershell": "throw 'clpolicy env has failed'",
    "cmd": "cmd /c exit 1",
}


def assignment(shell: str, name: str, value: str | None) -> str:
    """Return the command that sets a variable in ``shell``, or unsets it if ``value`` is None.

    >>> print(assignment("sh", "NAME", "two words"))
    export NAME='two words'
    >>> print(assignment("powershell", "NAME", None))
    $env:NAME = $null

    Raises PolicyError if the shell is cmd, and has no safe way to quote the value.
    """
    if shell == "sh":
        return _for_sh(name, value)

    # An empty CUDA_VISIBLE_DEVICES hides all of NVIDIA's cards. But these two shells unset a
    # variable that is given an empty value, which would show every card. -1 hides them all too.
    if name == "CUDA_VISIBLE_DEVICES" and value == "":
        value = "-1"
    if shell == "powershell":
        return _for_powershell(name, value)
    return _for_cmd(name, value or "")


def _for_sh(name: str, value: str | None) -> str:
    if value is None:
        return f"unset {name}"
    return f"export {name}={shlex.quote(value)}"


def _for_powershell(name: str, value: str | None) -> str:
    if value is None:
        return f"$env:{name} = $null"
    # A quote is escaped by doubling it. PowerShell takes the curly single quotes as quotes too.
    escaped = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", value)
    return f"$env:{name} = '{escaped}'"


def _for_cmd(name: str, value: str) -> str:
    if re.search(r'["%!\r\n]', value):
        raise PolicyError(f"cmd would misread the value of {name}; use --format powershell")
    return f'set "{name}={value}"'
