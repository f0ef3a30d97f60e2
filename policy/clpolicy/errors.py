"""The base of clpolicy's errors, its warning, and the two ways to tell a user something in passing.

Every other module may import this one, so it imports none of them. An error that carries one of our
records is therefore defined beside that record: `InvalidPolicyError` in ``documents/findings.py``,
and `NoDeviceError` in ``evaluation/no_device.py``.
"""

from __future__ import annotations

import sys
import warnings
from contextlib import suppress
from types import FrameType


class PolicyError(Exception):
    """The base class of every error that clpolicy raises.

    Its text is written for a person, so a program can show it as it is::

        try:
            roles = bind_roles("policy.yaml")
        except PolicyError as error:
            sys.exit(str(error))

    The error for an array that `Binding.map`, `Binding.take` or `Binding.empty` cannot use is also
    a ``ValueError``.
    """

    # True if the text starts as a compiler's does, with `FILE:LINE:COLUMN: error: `. The command
    # line puts `error: ` before the text of every other error.
    is_labelled = False


class BuildError(PolicyError):
    """One of the policy's OpenCL programs cannot be built. The text holds the compilers' logs.

    While a role has another device to try, a failed build is only a `PolicyWarning`. This error is
    raised when failed builds have left a role with no device, even if the role is optional.
    """


class NoVariantError(BuildError):
    """No variant of a program is meant for the device, so no build was tried.

    A *variant* is one of the alternative sources that a policy lists for a program, each with a
    condition on the device. ``role`` names the role that needs the program, and is empty where the
    code that raises this does not know the role.
    """

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class PolicyWarning(UserWarning):
    """The category of clpolicy's warnings. Something went wrong, and clpolicy has carried on.

    For example, a driver, a device or a variant of a program was passed over, the system has a GPU
    that OpenCL does not list, or a variable had no effect. A rule's ``warn`` has this category too.
    To make all of these errors, as in a test suite::

        warnings.simplefilter("error", PolicyWarning)
    """


def warn(message: str) -> None:
    """Issue a `PolicyWarning` at the line of the program that called into clpolicy."""
    # The depth of our own calls varies, so count the frames up to the first that is not ours.
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and _is_ours(frame):
        frame = frame.f_back
        level += 1
    warnings.warn(message, PolicyWarning, stacklevel=level)


def _is_ours(frame: FrameType) -> bool:
    module: str = frame.f_globals.get("__name__", "")
    return module.partition(".")[0] == "clpolicy"


def show(text: str) -> None:
    """Write a text to standard error. Do nothing if that stream is absent, closed or broken."""
    if sys.stderr:
        with suppress(OSError, ValueError):
            print(text, file=sys.stderr, flush=True)
