"""Start the child process in which drivers are tried.

The child is a bare Python that runs `child.py`. Once it has started, it waits on its standard input
for an *order*, which says what it is to do. `runner.py` sends the order and reads the answers.

That Python takes as long to start as `clpolicy run` takes to find out what to order. So `run`
starts a *spare* child before it imports anything else. For that reason this module stands apart
from `runner.py`, and imports next to nothing.

A *frozen* program is one that a tool such as PyInstaller has packed with a Python of its own. It
has no Python to start, and so its own executable serves as the child; see `system/program.py`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...delivery import is_frozen
from ..system import program
from ..system.processes import ChildProcess

# The child's Python runs this code. Its one argument is the folder that holds our package.
_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from clpolicy.runtime.drivers.child import main; main()"
)


def freeze_support() -> None:
    """Protect a frozen program from broken drivers. Call this first in the main script.

    clpolicy tries the drivers in a child process, so that a driver's crash or hang cannot take your
    program down. A program that has been frozen into an executable, for example with cx_Freeze, has
    no ``python`` to start. So clpolicy starts the program's own executable as the child, and this
    call takes over there. Make the call before you read the command line, and before slow imports::

        import clpolicy

        clpolicy.freeze_support()

    In such a child the call never returns, so none of the code after it runs. In the program itself
    it returns at once. In a program that is not frozen it does nothing.

    A frozen program that does not make the call can still bind its roles, but it loads the drivers
    untried, and its devices get no health check. A program that is built with PyInstaller needs no
    call, because clpolicy's hook for PyInstaller makes it.
    """
    if not is_frozen():
        return
    if sys.argv[1:] == [program.CHILD_OPTION]:
        from .child import main

        main()
    program.note_freeze_support()


def spawn(environ: Mapping[str, str]) -> ChildProcess:
    """Start a child with these variables. Raises `OSError` if the system refuses."""
    if is_frozen():
        environ = program.environ_of_a_frozen_child(environ)
    return ChildProcess(child_command(), environ)


def child_command() -> list[str]:
    """Return the command that starts a child. Call it only if `why_no_child_here` gives None."""
    if is_frozen():
        return [program.frozen_executable(), program.CHILD_OPTION]

    python = program.interpreter()
    assert python
    folder_of_the_package = str(Path(__file__).parents[3])
    # Under these options Python ignores its variables and the current folder (-I), does not look
    # at the installed packages (-S), and writes no bytecode (-B).
    return [python, "-I", "-S", "-B", "-c", _BOOTSTRAP, folder_of_the_package]


@contextmanager
def spare_child(environ: Mapping[str, str]) -> Iterator[ChildProcess | None]:
    """Start a child that has no order yet, and end it after the block unless it has been taken.

    Gives None if no child can be started. That is not reported here, because the later start of a
    regular child will meet the same trouble, and report it. Also gives None if
    ``CLPOLICY_ISOLATION`` is set to anything, since there may then be no use for a child.
    """
    spare = None
    if not program.why_no_child_here() and "CLPOLICY_ISOLATION" not in environ:
        with suppress(OSError, ValueError):
            spare = spawn(environ)

    try:
        yield spare
    finally:
        if spare:
            spare.discard_unless_taken()
