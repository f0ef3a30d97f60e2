"""Patterns: what the text in a test such as ``name: RTX * Ti`` looks for.

A *pattern* is normalised text that must cover a whole value, and in which `*` stands for any text.
A test looks for a substring, so its pattern starts and ends with `*`:

    >>> text_pattern("Intel(R) Iris")
    '*intel iris*'
    >>> text_pattern("==Tesla K80")
    'tesla k80'
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from ..text import as_seen, normalised


def text_pattern(typed: str, is_a_name: bool = True) -> str:
    """Return the pattern for a test's text: a substring, or after `==` the whole value.

    `.*` means `*`. But outside a name, the dot after a digit is a version's, as in `22.*`.
    """
    text = as_seen(typed)
    is_whole = text.startswith("==")
    wildcard = r"\.?\*" if is_a_name else r"(?:(?<![0-9])\.)?\*"
    pieces = re.split(wildcard, text.removeprefix("==").lstrip())
    pattern = "*".join(map(_normalised_piece, pieces))
    return pattern if is_whole else f"*{pattern}*"


def matches(pattern: str, text: str) -> bool:
    """Return True if the pattern covers the whole text."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def matches_whole_words(pattern: str, text: str) -> bool:
    """Return True if the pattern matches, and neither starts nor ends inside a word of the text.

    >>> matches_whole_words("*a10*", "nvidia a10"), matches_whole_words("*a10*", "nvidia a100")
    (True, False)
    """
    if not (pattern.startswith("*") and pattern.endswith("*")):
        return matches(pattern, text)
    pieces = [re.escape(piece) for piece in pattern[1:-1].split("*")]
    if pattern[1:2].isalnum():
        pieces[0] = rf"(?<![^\W_]){pieces[0]}"
    if pattern[-2:-1].isalnum():
        pieces[-1] += r"(?![^\W_])"
    start = 0
    for piece in pieces:
        found = re.compile(piece).search(text, start)
        if not found:
            return False
        start = found.end()
    return True


def _normalised_piece(piece: str) -> str:
    """Normalise the text between two wildcards. A space that was typed beside one stays."""
    text = normalised(piece)
    if piece.startswith(" "):
        text = f" {text}"
    if piece.endswith(" ") and text != " ":
        text = f"{text} "
    return text
