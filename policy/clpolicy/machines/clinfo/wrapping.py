"""Rejoin the lines of a *dump* (clinfo's output) that a terminal or a mail program has broken.

A terminal breaks a line at exactly its width, even inside a word. A mail program breaks it at the
last space that fits, and drops that space. Either way the rest of the line has no label, so it
would be taken for prose, and the value would be cut short.

``lines`` calls `unwrapped` before it reads anything. If line 7 is really the rest of line 6, there
is a *break* at index 7. Joining the two leaves line 7 blank, so that messages give the right line
numbers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_TERMINAL_WIDTHS = range(60, 300)
_LEAST_FULL_LINES = 3  # Fewer lines may have the greatest width by chance.
# A mail program is taken to wrap its lines at some width between these two.
_NARROWEST_MAIL = 64
_WIDEST_MAIL = 132
_QUOTING = re.compile(r"(?:> ?)*")
# A line of clinfo's starts with a raw dump's tag, or is indented. But a terminal may also break
# the padding inside a line, which is then followed by a hexadecimal number or a bracket.
_START_OF_A_LINE = re.compile(r"\[|\s\s+(?!\s|0x|\()")

ValueOf = Callable[[str], str | None]
"""Returns what follows one of clinfo's labels on a line, or None if the line has no label."""


class Unwrapped(NamedTuple):
    """The lines of a dump, rejoined."""

    lines: list[str]
    # The number of the first line that a mail program has broken, or None if no line is.
    mail_break: int | None = None


def unwrapped(lines: list[str], value_of: ValueOf) -> Unwrapped:
    """Rejoin the broken lines, if there are any.

    A terminal's breaks are undone exactly. What a mail program has dropped at a break can only be
    guessed, so the caller should warn if the result has a ``mail_break``.
    """
    width = max(map(len, lines))
    unquoted = [_QUOTING.sub("", line, count=1).rstrip() for line in lines]
    mail_breaks = _mail_breaks(lines, unquoted, value_of)

    if _is_wrapped_by_a_terminal(lines, width, mail_breaks):
        return Unwrapped(_joined(lines, _terminal_breaks(lines, width, value_of), ""))
    if not mail_breaks:
        return Unwrapped(lines)

    # Prose may follow the last line of a dump, and look like the rest of that line. So only a break
    # with more of the dump below it is evidence of a mail program.
    first_break = min(mail_breaks)
    if any(_is_a_start(line, value_of) for line in unquoted[first_break:]):
        # Lines count from 1, so the index of the rest is the number of the line that was broken.
        return Unwrapped(_joined(unquoted, mail_breaks, " "), mail_break=first_break)
    return Unwrapped(lines)


def _is_wrapped_by_a_terminal(lines: Sequence[str], width: int, mail_breaks: set[int]) -> bool:
    """Return True if the longest lines, which have this ``width``, seem to fill a terminal."""
    full_lines = sum(len(line) == width for line in lines)
    if width not in _TERMINAL_WIDTHS or full_lines < _LEAST_FULL_LINES:
        return False

    # A terminal's breaks are found as `mail_breaks` too, but nearly all of them follow a full line.
    # So if more than a quarter follow a shorter line, a mail program has made them.
    early_breaks = sum(len(lines[index - 1]) < width - 1 for index in mail_breaks)
    if early_breaks > len(mail_breaks) / 4:
        return False

    # A terminal cuts the list of extensions at any letter. So if each break comes just before the
    # name of an extension, a mail program has made them.
    all_between_names = all(lines[index].startswith("cl_") for index in mail_breaks)
    return not (mail_breaks and all_between_names)


def _terminal_breaks(lines: Sequence[str], width: int, value_of: ValueOf) -> set[int]:
    """Return the indices of the lines that follow a full line, and start nothing new."""
    breaks = set()
    for index, line in enumerate(lines[1:], start=1):
        is_new = value_of(line) is not None or _START_OF_A_LINE.match(line)
        if len(lines[index - 1]) == width and not is_new:
            breaks.add(index)
    return breaks


def _mail_breaks(lines: Sequence[str], unquoted: Sequence[str], value_of: ValueOf) -> set[int]:
    """Return the indices of the lines whose first word would not have fitted on the line above."""
    starts = [_is_a_start(line, value_of) for line in unquoted]

    # Estimate the mail program's width from clinfo's own lines, since prose may be longer.
    width = _NARROWEST_MAIL
    for line, is_start in zip(lines, starts, strict=True):
        if is_start:
            width = max(width, len(line.rstrip()))
    if width > _WIDEST_MAIL:
        return set()

    breaks = set()
    for index in range(1, len(lines)):
        line = unquoted[index]
        above = index - 1
        follows_the_dump = starts[above] or above in breaks
        if not line or starts[index] or not follows_the_dump:
            continue

        first_word = line.split()[0]
        would_not_fit = len(lines[above].rstrip()) + 1 + len(first_word) > width
        # Before a value or a table's cell, the break has swallowed a long run of spaces. The line
        # above may then be short.
        follows_padding = value_of(unquoted[above]) == "" or line.startswith(("0x", "__", "cl_"))
        if would_not_fit or follows_padding:
            breaks.add(index)
    return breaks


def _is_a_start(line: str, value_of: ValueOf) -> bool:
    """Return True for a line as clinfo begins one. The rest of a broken line is not indented."""
    return line.startswith((" ", "\t")) or value_of(line) is not None


def _joined(lines: Sequence[str], breaks: set[int], glue: str) -> list[str]:
    """Move the line at each break to the end of the line above, and leave a blank line.

    >>> _joined(["cl_khr_f", "p16", "next"], {1}, "")
    ['cl_khr_fp16', '', 'next']
    """
    pieces_of_lines: list[list[str]] = []
    for index, line in enumerate(lines):
        if index in breaks:
            pieces_of_lines[-1].append(line)
        else:
            pieces_of_lines.append([line])

    joined = []
    for pieces in pieces_of_lines:
        joined.append(glue.join(pieces))
        joined += [""] * (len(pieces) - 1)
    return joined
