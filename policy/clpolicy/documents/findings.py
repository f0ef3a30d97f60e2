"""`Finding`, the one record for anything that is wrong with a file, and the errors that carry it.

The parser, the schemas, the readers of policies and machines, and lint all report findings. They
usually make one from the `Position` of the value at fault:

    >>> at = Position("policy.yaml", line=3, column=5)
    >>> print(at.error("unknown-key", "unknown key `rule`", "did you mean `rules`?"))
    policy.yaml:3:5: error: unknown key `rule` [unknown-key]
      help: did you mean `rules`?

A reader collects findings and reads on, so that a user sees all of a file's mistakes at once. It
raises `UnreadableError` only where it cannot go on. The function that the user has called then
raises an `InvalidFileError` with all the findings that are errors.
"""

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

_IGNORE_COMMENT = (
    r"(?i)(?:^|\s)#\s*clpolicy:\s*ignore\b"
    # Either codes in brackets follow, or no bracket does. So a list that lacks its closing bracket
    # is not taken for a comment that silences everything.
    r"(?:\s*\[([^][]*)\]|(?!\s*\[))"
)


class Position(NamedTuple):
    """The place of a value in a file."""

    # For a value that came from Python's data, this is its path of keys, and its line is 0.
    path: str = ""
    line: int = 0  # Lines and columns count from 1. Line 0 means that there is no line to name.
    column: int = 0
    width: int = 1  # The number of characters to underline.
    ignore: str | None = None  # What `ignore_comment_in` returns for the line.

    def error(self, code: Code, message: str, help: str | None = None) -> Finding:
        """Return a finding at this place that makes the file invalid."""
        return self.finding("error", code, message, help)

    def warning(self, code: Code, message: str, help: str | None = None) -> Finding:
        """Return a finding at this place that fails lint only under ``--strict``."""
        return self.finding("warning", code, message, help)

    def note(self, code: Code, message: str, help: str | None = None) -> Finding:
        """Return a finding at this place that never fails lint."""
        return self.finding("note", code, message, help)

    def finding(self, severity: Severity, code: Code, message: str, help: str | None) -> Finding:
        """Return a finding at this place, for a caller that works the severity out."""
        return Finding(self.path, self.line, self.column, severity, code, message, help, self.width)


@dataclass(frozen=True)
class Finding:
    """A mistake, or something doubtful, at a place in a file.

    `InvalidPolicyError` and `InvalidMachineError` hold their findings, and ``clpolicy lint`` prints
    the same records. ``str(finding)`` has the form of a compiler's message:

    .. code-block:: text

        policy.yaml:4:5: error: unknown key `rule` [unknown-key]
          help: did you mean `rules`?
    """

    #: The name of the file. For a policy or a machine that was given as a mapping, it is a
    #: placeholder for the mapping, followed by the keys that lead to the value.
    path: str
    #: The line, counted from 1. It is 0 if the finding has no line, as when the file cannot be
    #: opened or the input was a mapping.
    line: int
    #: The column, counted from 1. It is 0 if the finding has no line.
    column: int
    #: ``"error"``, ``"warning"`` or ``"note"``. Only an error makes a file invalid.
    severity: Severity
    #: The kind of mistake, such as ``"unknown-key"``. Codes stay the same from release to release,
    #: so a program should test this and not the message.
    code: Code
    #: What is wrong, for a person to read.
    message: str
    #: What to do about it, or ``None`` if there is no advice.
    help: str | None = None
    # The number of characters that `clpolicy lint` underlines.
    width: int = 1

    @property
    def place(self) -> str:
        """The place as ``PATH:LINE:COLUMN``, or only the path if the finding has no line."""
        if not self.line:
            return printable(self.path)
        return printable(f"{self.path}:{self.line}:{self.column}")

    def __str__(self) -> str:
        text = f"{self.place}: {self.severity}: {printable(self.message)} [{self.code}]"
        if self.help:
            text += f"\n  help: {printable(self.help)}"
        return text


class InvalidFileError(PolicyError):
    """An input has mistakes. The error's text lists all of them."""

    is_labelled = True

    #: Each mistake as a `Finding`, in the order of their places in the file.
    findings: tuple[Finding, ...]

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class InvalidPolicyError(InvalidFileError):
    """A policy, a site's file or a selector cannot be read, or has mistakes.

    ``findings`` is a tuple with a `Finding` for each mistake, in the order of their places in the
    file. The error's text lists all of them. To show them in a form of your own::

        try:
            policy = load_policy("policy.yaml")
        except InvalidPolicyError as error:
            for finding in error.findings:
                print(finding.line, finding.message)
    """


class InvalidMachineError(InvalidFileError):
    """A machine file, or the output of ``clinfo``, cannot be read or has mistakes.

    `load_machine` raises it. ``findings`` is a tuple with a `Finding` for each mistake, in the
    order of their places in the file. The error's text lists all of them.
    """


class UnreadableError(Exception):
    """Reading cannot go on past ``finding``.

    This error is internal. Whoever catches it knows what kind of file was being read, and reports
    the finding or raises the public error for that kind.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by their places, and drop repeats.

    A mistake in a value that YAML aliases refer to is found once for each alias.
    """
    distinct = dict.fromkeys(findings)
    return sorted(distinct, key=lambda finding: (finding.path, finding.line, finding.column))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that are errors, sorted by their places and without repeats."""
    return in_order(finding for finding in findings if finding.severity == "error")


def ignore_comment_in(line: str) -> str | None:
    """Return the codes that the line's ``clpolicy: ignore`` comment silences, as one text.

    Returns an empty text for a comment that names no code, and so silences them all. Returns None
    if the line has no such comment.

    >>> ignore_comment_in("compute:  # clpolicy: ignore[no-fallback, misspelt]")
    'no-fallback, misspelt'
    >>> ignore_comment_in("compute:  # clpolicy: ignore")
    ''
    """
    comment = re.search(_IGNORE_COMMENT, line)
    if comment is None:
        return None
    return (comment[1] or "").lower()


def is_ignored(code: Code, comment: str | None) -> bool:
    """Return True if ``comment``, as `ignore_comment_in` returns it, silences this code."""
    if comment is None:
        return False
    if not comment:
        return True
    return code in re.split(r"[\s,]+", comment)
