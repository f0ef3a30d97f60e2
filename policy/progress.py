"""A progress bar, on a terminal only."""

from __future__ import annotations

import sys

from .text import printable, shorten

_WIDTH = 24


def show_progress(done: int, total: int, label: str) -> None:
    bar = ("#" * (_WIDTH * done // total)).ljust(_WIDTH, ".")
    _replace_line(f"[{bar}] {done}/{total} {shorten(printable(label), 44)}")


def clear_progress() -> None:
    _replace_line("")


def _replace_line(text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
