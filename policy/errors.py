"""Everything that clpolicy raises or warns with."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .documents.findings import Finding
    from .evaluation.plan import Plan


class PolicyError(Exception):
    """The base of every error of clpolicy."""


class InvalidFileError(PolicyError):
    """An input has mistakes. `findings` holds all of them, in file order."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class InvalidPolicyError(InvalidFileError):
    """A policy, or a selector, cannot be read. See `findings`."""


class InvalidMachineError(InvalidFileError):
    """A machine file, or the output of clinfo, cannot be read. See `findings`."""


class NoDeviceError(PolicyError):
    """A required or pinned role has no device. `plan` holds every device's reasons."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        super().__init__(plan)

    def __str__(self) -> str:
        roles = ", ".join(f"`{name}`" for name in self.plan.missing)
        return f"no device for {roles}\n\n{self.plan.explain()}"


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
