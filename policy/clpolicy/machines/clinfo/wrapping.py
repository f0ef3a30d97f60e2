"""Rejoin the lines of a dump that a terminal or a mail program has broken.

A terminal breaks a line at exactly its width, even inside a word. A mail program breaks it at the
last space that fits, and drops that space. Either way the rest of the line has no label, so it
would be taken for prose, and the value would be cut short.

Each joined line is followed by blank ones, so that messages give the right line numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_TERMINAL_WIDTHS = range(60, 300)
_LEAST_FULL_LINES = 3  # Fewer lines may have the greatest width by chance.
_NARROWEST_MAIL, _WIDEST_MAIL = 64, 132
_QUOTING = re.compile(r"(?:> ?)*")

ValueOf = Callable[[str], str | None]
"""Returns what follows one of clinfo's labels on a line, or None if the line has no label."""


class Unwrapped(NamedTuple):
    """The lines of a dump, rejoined."""

    lines: list[str]
    mail_break: int | None = None  # the number of the first line that a mail program has broken


def unwrapped(lines: list[str], value_of: ValueOf) -> Unwrapped:
    """Rejoin broken lines. What a mail program has dropped at a break can only be guessed."""
    width = max(map(len, lines))
    full_lines = sum(len(line) == width for line in lines)
    unquoted = [_QUOTING.sub("", line, count=1).rstrip() for line in lines]
    breaks = _mail_breaks(lines, unquoted, value_of)

    # A terminal's breaks look like a mail program's too. But nearly all come after a full line,
    # and in a list of extensions they seldom come just between two.
    early_breaks = sum(len(lines[index - 1]) < width - 1 for index in breaks)
    is_between_words = bool(breaks) and all(lines[index].startswith("cl_") for index in breaks)
    has_full_lines = width in _TERMINAL_WIDTHS and full_lines >= _LEAST_FULL_LINES
    if has_full_lines and early_breaks <= len(breaks) / 4 and not is_between_words:
        return Unwrapped(_joined(lines, _terminal_breaks(lines, width, value_of), ""))

    # Prose may follow the last line of a dump, so only a break inside the dump is evidence.
    below = unquoted[min(breaks) :] if breaks else []
    if any(_is_a_start(line, value_of) for line in below):
        return Unwrapped(_joined(unquoted, breaks, " "), min(breaks))
    return Unwrapped(lines)


def _terminal_breaks(lines: Sequence[str], width: int, value_of: ValueOf) -> set[int]:
    """Return the indices of the lines that go on with a full line."""
    breaks = set()
    for index, line in enumerate(lines[1:], start=1):
        is_new = value_of(line) is not None or re.match(r"\[|\s\s+(?!\s|0x|\()", line)
        if len(lines[index - 1]) == width and not is_new:
            breaks.add(index)
    return breaks


def _mail_breaks(lines: Sequence[str], unquoted: Sequence[str], value_of: ValueOf) -> set[int]:
    """Return the indices of the lines whose first word would not have fitted on the line above."""
    starts = [_is_a_start(line, value_of) for line in unquoted]
    widths = [len(line.rstrip()) for line, is_start in zip(lines, starts, strict=True) if is_start]
    width = max([_NARROWEST_MAIL, *widths])
    if width > _WIDEST_MAIL:
        return set()

    breaks = set()
    for index in range(1, len(lines)):
        line, above = unquoted[index], unquoted[index - 1]
        if not line or starts[index] or not (starts[index - 1] or index - 1 in breaks):
            continue
        would_not_fit = len(lines[index - 1].rstrip()) + 1 + len(line.split()[0]) > width
        # Before a value or a table's cell, the break has swallowed a long run of spaces.
        follows_padding = value_of(above) == "" or line.startswith(("0x", "__", "cl_"))
        if would_not_fit or follows_padding:
            breaks.add(index)
    return breaks


def _is_a_start(line: str, value_of: ValueOf) -> bool:
    """Return True for a line as clinfo begins one. The rest of a broken line is not indented."""
    return line.startswith((" ", "\t")) or value_of(line) is not None


def _joined(lines: Sequence[str], breaks: set[int], glue: str) -> list[str]:
    groups: list[list[str]] = []
    for index, line in enumerate(lines):
        if index in breaks:
            groups[-1].append(line)
        else:
            groups.append([line])
    joined = []
    for group in groups:
        joined += [glue.join(group), *[""] * (len(group) - 1)]
    return joined
