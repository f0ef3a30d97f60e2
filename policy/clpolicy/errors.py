"""The errors and the warning that carry only a text. Those with data stand beside that data."""

from __future__ import annotations

import sys
import warnings
from contextlib import suppress
from types import FrameType


class PolicyError(Exception):
    """The base of every error of clpolicy."""

    is_labelled = False  # Its text starts as a compiler's does: `FILE:LINE:COLUMN: error: `.


class BuildError(PolicyError):
    """A program cannot be built. The text holds the compilers' logs."""


class NoVariantError(BuildError):
    """No variant of a program is meant for the device, so none was tried."""

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class PolicyWarning(UserWarning):
    """Something went wrong, and clpolicy carried on without it."""


def warn(message: str) -> None:
    """Issue a `PolicyWarning` at the line of the program that called into clpolicy."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "clpolicy":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PolicyWarning, stacklevel=level)


def show(text: str) -> None:
    """Write a text to standard error, unless the program has none that works."""
    if sys.stderr:
        with suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)
