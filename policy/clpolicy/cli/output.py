"""Write messages and findings for a terminal, for a CI log and for Markdown.

All subcommands use this module. A *finding* is a mistake at a place in a file. *Foreign text* is
text that we did not write, such as a device's name or a line of a user's file. Each of the three
targets would obey certain characters in foreign text, so each has its own way to escape them.

``clpolicy run`` imports this module before it starts its child process. So all that is slow to
import is imported only where it is needed.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from ..errors import PolicyError
from ..text import WIDTH, Paint, printable, unpainted

if TYPE_CHECKING:
    from ..documents.findings import Finding

# The colour and the attributes of each style, in termcolor's words. Each severity is a style too.
_STYLES: dict[str, tuple[str | None, list[str]]] = {
    "heading": (None, ["bold"]),
    "good": ("green", []),
    "error": ("red", ["bold"]),
    "warning": ("yellow", []),
    "note": ("cyan", []),
    "faint": (None, ["dark"]),
}

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2

_LEAST_SHOWN_AFTER = 20  # An excerpt has room for at least this many columns from the mistake on.

# The characters that GitHub wants escaped in an annotation's message, and in its properties.
_SPECIAL_IN_A_MESSAGE = "%\r\n"
_SPECIAL_IN_A_PROPERTY = "%\r\n:,"


def paint_for(stream: TextIO) -> Paint:
    """Return the function that colours text for ``stream``, or leaves it plain if it should be."""
    if not stream.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return unpainted

    from ..runtime.system.terminals import enable_colours

    return _painted if enable_colours(stream) else unpainted


def _painted(text: str, style: str) -> str:
    from termcolor import colored

    colour, attributes = _STYLES[style]
    # termcolor's own test for a terminal looks only at standard output, so it is overruled.
    return colored(text, colour, attrs=attributes, force_color=True)


def complain(severity: str, message: str) -> None:
    """Write a message to standard error, after the label ``error``, ``warning`` or ``note``."""
    paint = paint_for(sys.stderr)
    _write_message(f"{paint(severity, severity)}: ", message)


def complain_of(error: Exception) -> None:
    """Write an error to standard error, after the label ``error`` unless its text has a label."""
    if isinstance(error, PolicyError) and error.is_labelled:
        _write_message("", str(error))
    elif isinstance(error, OSError):
        complain("error", _in_plain_words(error))
    else:
        complain("error", str(error))


def _in_plain_words(error: OSError) -> str:
    """Return the system's reason, after the file if there is one, and without ``[Errno 2]``."""
    if not error.strerror:
        return str(error)
    if error.filename is None:
        return error.strerror
    return f"{error.filename}: {error.strerror}"


def _write_message(label: str, message: str) -> None:
    text = "\n".join(map(printable, message.split("\n")))
    with suppress(OSError):  # If standard error fails, there is nowhere else to say so.
        print(label + text, file=sys.stderr)


@contextmanager
def drivers_printing_to_stderr() -> Iterator[None]:
    """Send all that is written to standard output during the block to standard error instead.

    A driver that is loaded in this process may print, and that must not get into our results.
    Drivers know nothing of ``sys.stdout``, so the descriptor itself is redirected.
    """
    real_stdout = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(real_stdout, _STDOUT_DESCRIPTOR)
        os.close(real_stdout)


def with_excerpt(finding: Finding, lines: Sequence[str], paint: Paint) -> str:
    """Return a finding as a compiler would show it, with its line of the file underlined.

    ``lines`` are those of the finding's file. If they lack the finding's line, it has no excerpt.

    >>> from clpolicy.documents.findings import Position
    >>> at = Position("a.yaml", line=1, column=1, width=4)
    >>> finding = at.error("unknown-key", "unknown key `role`", "did you mean `roles`?")
    >>> print(with_excerpt(finding, ["role: {}"], unpainted))
    a.yaml:1:1: error: unknown key `role` [unknown-key]
       1 | role: {}
         | ^^^^
         = help: did you mean `roles`?
    """
    place = paint(finding.place, "heading")
    severity = paint(finding.severity, finding.severity)
    code = paint(f"[{finding.code}]", "faint")
    parts = [f"{place}: {severity}: {printable(finding.message)} {code}"]

    if 1 <= finding.line <= len(lines):
        parts += _excerpt(finding, lines[finding.line - 1], paint)
    if finding.help:
        parts.append(f"     = help: {printable(finding.help)}")
    return "\n".join(parts)


def _excerpt(finding: Finding, line: str, paint: Paint) -> list[str]:
    """Return two lines: the finding's ``line`` of the file, and the marks below the mistake."""
    # If the mistake is far to the right, cut the line so that the mistake stands in the middle.
    mistake_start = finding.column - 1
    if mistake_start >= WIDTH - _LEAST_SHOWN_AFTER:
        line = line[mistake_start - WIDTH // 2 :]
        mistake_start = WIDTH // 2
    shown = line[:WIDTH].replace("\t", " ")

    # `printable` makes a control character longer, so measure the text as it will be shown.
    before = printable(shown[:mistake_start])
    mistake = printable(shown[mistake_start:][: finding.width])
    marks = paint("^" * max(len(mistake), 1), finding.severity)

    line_number = f"{finding.line:>4}"
    return [
        f"{line_number} | {printable(shown)}".rstrip(),
        f"{' ' * len(line_number)} | {' ' * len(before)}{marks}",
    ]


def annotation(finding: Finding) -> str:
    """Return the line that makes GitHub Actions show a finding beside its place in the file.

    >>> from clpolicy.documents.findings import Position
    >>> annotation(Position("a.yaml", 3, 5).note("no-effect", "50% of this"))
    '::notice file=a.yaml,line=3,col=5,title=no-effect::50%25 of this'
    """
    values = {
        "file": finding.path.replace(os.sep, "/"),
        "line": finding.line,
        "col": finding.column,
        "title": finding.code,
    }
    properties = []
    for key, value in values.items():
        if value:  # A finding about a whole file has 0 as its line and its column.
            properties.append(f"{key}={_escaped_for_github(str(value), _SPECIAL_IN_A_PROPERTY)}")

    message = finding.message
    if finding.help:
        message += f"\nhelp: {finding.help}"
    level = "notice" if finding.severity == "note" else finding.severity
    return (
        f"::{level} {','.join(properties)}::{_escaped_for_github(message, _SPECIAL_IN_A_MESSAGE)}"
    )


def _escaped_for_github(text: str, special: str) -> str:
    pieces = []
    for character in text:
        if character in special:
            pieces.append(f"%{ord(character):02X}")
        else:
            pieces.append(printable(character))
    return "".join(pieces)


def markdown(text: str) -> str:
    r"""Escape foreign text for a cell of a table in GitHub's Markdown.

    >>> print(markdown("*fast* | @team"))
    \*fast\* &#124; &#64;team
    """
    # These could start HTML, end the cell, mention a user or link to an issue.
    with_entities = re.sub(r"[&<>|@#]", lambda match: f"&#{ord(match[0])};", printable(text))
    # These could start emphasis, code, a link or a formula.
    return re.sub(r"[\\`*_\[\]~$]", r"\\\g<0>", with_entities)
