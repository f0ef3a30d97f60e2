"""Text patterns in which `*` is the only special character."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from ..text import as_seen


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern covers the whole text."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def matches_whole_words(pattern: str, text: str) -> bool:
    """Whether a pattern for a substring finds one that neither starts nor ends inside a word."""
    if not (pattern.startswith("*") and pattern.endswith("*")):
        return matches(pattern, text)
    pieces = [re.escape(piece) for piece in pattern[1:-1].split("*")]
    if pattern[1:2].isalnum():
        pieces[0] = rf"(?<![^\W_]){pieces[0]}"
    if pattern[-2:-1].isalnum():
        pieces[-1] += r"(?![^\W_])"
    start = 0
    for piece in pieces:
        if not (found := re.compile(piece).search(text, start)):
            return False
        start = found.end()
    return True


def text_pattern(typed: str) -> str:
    """The pattern that a text test stands for: a substring, or after `==` the whole text."""
    folded = as_seen(typed).casefold()
    return folded[2:].lstrip() if folded.startswith("==") else f"*{folded}*"
