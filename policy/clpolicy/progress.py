"""Show a progress bar on standard error, if that is a terminal.

``clpolicy bench``, `Roles.tune` and the commands that read many machine files use it. It stands
apart from ``text.py``, which every start imports, because tqdm is slow to import.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from .text import printable, shorten

_FORMAT = "[{bar:24}] {n}/{total} {desc}"
_LONGEST_LABEL = 44  # This is about what the bar and the count leave of 80 columns.


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int, str], None]]:
    """Show a bar of ``total`` steps for the length of a ``with`` block, and then erase it.

    The block gets a function to call with the number of steps that are done, and a label for the
    next step. That function does nothing if standard error is not a terminal.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _done, _label: None
        return

    # The size is given because tqdm draws nothing on a terminal that reports a size of 0.
    with _Bar(total=total, bar_format=_FORMAT, leave=False, ncols=80, nrows=24) as bar:

        def show(done: int, label: str) -> None:
            bar.n = done
            bar.set_description_str(shorten(printable(label), _LONGEST_LABEL))

        yield show


class _Bar(tqdm):  # type: ignore[type-arg]
    """A bar that leaves no trace in the user's program.

    tqdm's own class starts a monitoring thread, and takes its lock from ``multiprocessing``. These
    two attributes prevent that.
    """

    monitor_interval = 0
    _lock = threading.RLock()
