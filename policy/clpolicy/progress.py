"""A progress bar, on a terminal only."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from .text import printable, shorten

_FORMAT = "[{bar:24}] {n}/{total} {desc}"


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[int, str], None]]:
    """Give a function that shows how many steps are done, and a label for the next."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _done, _label: None
        return
    with _Bar(total=total, bar_format=_FORMAT, leave=False, ncols=80, nrows=24) as bar:

        def show(done: int, label: str) -> None:
            bar.n = done
            bar.set_description_str(shorten(printable(label), 44))

        yield show


class _Bar(tqdm):  # type: ignore[type-arg]
    """A bar that leaves the program as it was: tqdm's own starts a thread and `multiprocessing`."""

    monitor_interval = 0
    _lock = threading.RLock()
