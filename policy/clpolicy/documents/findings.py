"""One record for anything that is wrong with a file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import PolicyError
from ..text import printable

Severity = Literal["error", "warning", "note"]

# Every code that a finding can have. docs/lint.md explains each.
Code = Literal[
    "unreadable", "encoding", "unquoted", "tab", "duplicate-key", "tag", "syntax", "limit",
    "unknown-key", "missing-key", "invalid-value", "ambiguous-comparison", "duplicate-name",
    "unknown-role", "role-order", "conflict", "unknown-program", "unknown-check",
    "missing-file", "unknown-setting", "dead-role", "unsatisfiable", "dead-rule", "dead-condition",
    "taken-literally", "shadowed-rule", "several-types", "misspelt", "unknown-name",
    "no-fallback", "opencl-2-features", "across-vendors", "as-reported", "nominal-memory",
    "out-of-order-first", "no-effect",
    "replaced-role", "unknown-fact", "cut-short", "clinfo", "test-failed", "never-won",
]  # fmt: skip


_IGNORE = r"(?i)(?:^|\s)#\s*clpolicy:\s*ignore\b(?:\s*\[([^][]*)\]|(?!\s*\[))"


class Position(NamedTuple):
    """Lines and columns count from 1. Line 0 is for what did not come from a text."""

    path: str = ""
    line: int = 0
    column: int = 0
    width: int = 1
    ignore: str | None = None  # the line's `clpolicy: ignore` comment; see `ignore_comment_in`

    def error(self, code: Code, message: str, help: str | None = None) -> Finding:
        return self.finding("error", code, message, help)

    def warning(self, code: Code, message: str, help: str | None = None) -> Finding:
        return self.finding("warning", code, message, help)

    def note(self, code: Code, message: str, help: str | None = None) -> Finding:
        return self.finding("note", code, message, help)

    def finding(self, severity: Severity, code: Code, message: str, help: str | None) -> Finding:
        return Finding(self.path, self.line, self.column, severity, code, message, help, self.width)


@dataclass(frozen=True)
class Finding:
    """A mistake or a doubt, at a place in a file."""

    path: str
    line: int
    column: int
    severity: Severity
    code: Code
    message: str
    help: str | None = None
    width: int = 1

    @property
    def place(self) -> str:
        return printable(f"{self.path}:{self.line}:{self.column}" if self.line else self.path)

    def __str__(self) -> str:
        text = f"{self.place}: {self.severity}: {printable(self.message)} [{self.code}]"
        return f"{text}\n  help: {printable(self.help)}" if self.help else text


class InvalidFileError(PolicyError):
    """An input has mistakes. `findings` holds all of them, in file order."""

    is_labelled = True

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class InvalidPolicyError(InvalidFileError):
    """A policy, or a selector, cannot be read. See `findings`."""


class InvalidMachineError(InvalidFileError):
    """A machine file, or the output of clinfo, cannot be read. See `findings`."""


class UnreadableError(Exception):
    """Reading cannot go on past this finding."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by place, and drop the repeats that aliases cause."""
    return sorted(dict.fromkeys(findings), key=lambda f: (f.path, f.line, f.column))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return in_order(finding for finding in findings if finding.severity == "error")


def ignore_comment_in(line: str) -> str | None:
    """Return the codes of the line's `clpolicy: ignore` comment, which are empty for all codes."""
    comment = re.search(_IGNORE, line)
    return (comment[1] or "").lower() if comment else None


def is_ignored(code: Code, comment: str | None) -> bool:
    return comment is not None and (not comment or code in re.split(r"[\s,]+", comment))
