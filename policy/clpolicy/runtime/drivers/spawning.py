"""Starting the Python that will run `child.py`. It then waits for an order on its standard input.

That Python takes as long to start as `clpolicy run` takes to find out what to order. So `run`
starts a *spare* child before it imports anything else, and this module imports next to nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..system.host import why_no_child_here
from ..system.processes import ChildProcess

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from clpolicy.runtime.drivers.child import main; main()"
)


def spawn(environ: Mapping[str, str]) -> ChildProcess:
    """Start a child. Raises `OSError`."""
    packages = str(Path(__file__).parents[3])
    return ChildProcess([sys.executable, "-I", "-S", "-B", "-c", _BOOTSTRAP, packages], environ)


@contextmanager
def spare_child(environ: Mapping[str, str]) -> Iterator[ChildProcess | None]:
    """Give a child that has no order yet, or None if there may be no use for one.

    If nobody has taken it over when the block ends, it is ended. Any trouble in starting it is left
    for the start of a real child to report.
    """
    spare = None
    if not why_no_child_here() and "CLPOLICY_ISOLATION" not in environ:
        with suppress(OSError, ValueError):
            spare = spawn(environ)
    try:
        yield spare
    finally:
        if spare:
            spare.discard_unless_taken()
