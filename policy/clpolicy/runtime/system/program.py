"""Tell what kind of program this process runs, and how to start a second copy of its Python.

clpolicy tries drivers in a *child*, a second process that runs the same Python. How
`drivers/spawning.py` starts that child depends on the kind of program:

* A usual Python starts `sys.executable`.
* A program that *embeds* Python, as Blender does, starts the interpreter installed beside it.
* A *frozen* program, which a tool such as PyInstaller has packed together with Python, has no
  interpreter. It starts its own executable with `CHILD_OPTION`. That is safe only if the program
  calls `freeze_support` first, so this module notes whether it has.

A frozen program's *bundle* is the folder that holds its Python and its libraries. PyInstaller's
*bootloader* is the part of the executable that is written in C. It runs before Python, and sets
environment variables that lead to the bundle. Our child needs those variables, whereas a user's
command must not get them.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...delivery import is_frozen, pyinstallers_bundle

CHILD_OPTION = "--clpolicy-child"

_LIBRARY_PATH = "LD_LIBRARY_PATH"
# The names of the bootloader's own variables start with this.
_BOOTLOADERS_PREFIX = "_PYI_"
# The file name of an interpreter starts with one of these.
_PYTHONS_NAMES = ("python", "pypy", "platform-python")

# These are the variables by which a frozen program finds its bundle, as they were at its start.
# They are None until `freeze_support` is called, so they also tell whether a child can be started.
_bundles_variables: dict[str, str] | None = None


def note_freeze_support() -> None:
    """Take note that this executable becomes a child if it is given `CHILD_OPTION`.

    The first call also saves the bundle's variables, before the program can change them.
    """
    global _bundles_variables
    if _bundles_variables is None:
        names = filter(_is_of_the_bundle, os.environ)
        _bundles_variables = {name: os.environ[name] for name in names}


def why_no_child_here() -> str | None:
    """Say why this process cannot start a child, or return None if it can."""
    if is_frozen():
        if _bundles_variables is None:
            return "this frozen program has not called freeze_support()"
        return None
    if not interpreter():
        return "Python is embedded in another program, and has no interpreter beside it"
    return None


def frozen_executable() -> str:
    """Return the file that a frozen program was started from."""
    # Nuitka does not set `sys.frozen`, and py2app sets it to "macosx_app". Both set
    # `sys.executable` to a Python, which need not even exist. So for those two we ask the system.
    frozen = getattr(sys, "frozen", False)
    if frozen and frozen != "macosx_app":
        return sys.executable
    import psutil

    return psutil.Process().exe()


def interpreter() -> str | None:
    """Return a program that runs this same Python, or None if there is none."""
    # An embedded Python has no command line. Its `sys.executable` is the program that embeds it,
    # or else any Python that it has found on the PATH.
    is_named_python = Path(sys.executable or "").name.lower().startswith(_PYTHONS_NAMES)
    if is_named_python and sys.orig_argv:
        return sys.executable

    if sys.platform == "win32":
        installed = Path(sys.base_exec_prefix, "python.exe")
    else:
        major, minor = sys.version_info[:2]
        installed = Path(sys.base_exec_prefix, "bin", f"python{major}.{minor}")
    if os.access(installed, os.X_OK):
        return str(installed)

    # A Python from the PATH may be another one, so it is only the last resort.
    if is_named_python:
        return sys.executable
    return None


def environ_of_a_frozen_child(environ: Mapping[str, str]) -> dict[str, str]:
    """Return ``environ`` with the bundle's variables as they were when this program started.

    An application may remove the bundle's variables, so that they do not disturb other programs
    that it starts. Our child needs them. Without them it would unpack a bundle of its own. It would
    also load other libraries than its parent, and might approve a driver that fails in the parent.
    """
    others = {name: value for name, value in environ.items() if not _is_of_the_bundle(name)}
    return others | (_bundles_variables or {})


def changes_to_undo_the_start(environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return the changes to ``environ`` that take back what starting this program has done to it.

    `clpolicy run` applies them, so that its command gets the user's own variables. A value of None
    means that the variable must be removed.
    """
    before_python = _variables_before_python() or environ
    # Python sets this variable if it starts under the C locale.
    changes = {"LC_CTYPE": before_python.get("LC_CTYPE")}
    bundle = pyinstallers_bundle()
    if not bundle:
        return changes

    # PyInstaller's Python code removes VIRTUAL_ENV, and its hooks set variables for libraries. So
    # every variable goes back to the value that it had before Python ran.
    for name in {*environ, *before_python}:
        if name.startswith(_BOOTLOADERS_PREFIX):
            changes[name] = None
        else:
            changes[name] = before_python.get(name)

    # The bootloader ran earlier still. It put the bundle in front of the library path, and if the
    # user had set that path, it saved a copy in a second variable.
    first_folder, _, users_folders = before_python.get(_LIBRARY_PATH, "").partition(":")
    if first_folder == bundle:
        changes[_LIBRARY_PATH] = users_folders or None
        if users_folders:
            changes[f"{_LIBRARY_PATH}_ORIG"] = None
    return changes


def _is_of_the_bundle(variable: str) -> bool:
    """Return True for a variable that decides which bundle a frozen program uses."""
    is_the_bootloaders = variable.startswith(_BOOTLOADERS_PREFIX)
    return is_the_bootloaders or variable in (_LIBRARY_PATH, "PYINSTALLER_RESET_ENVIRONMENT")


def _variables_before_python() -> dict[str, str]:
    """Return the variables that this process was started with. Only Linux tells them."""
    variables: dict[str, str] = {}
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        for entry in entries:
            name, equals_sign, value = entry.partition("=")
            if name and equals_sign:
                variables.setdefault(name, value)
    return variables
