"""Text patterns in which `*` is the only special character."""

from __future__ import annotations


def matches(pattern: str, text: str) -> bool:
    """Whether the pattern covers the whole text. Never backtracks."""
    first, *middle = pattern.split("*")
    if not middle:
        return text == first
    last = middle.pop()
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        start = text.find(piece, start, end)
        if start < 0:
            return False
        start += len(piece)
    return True


def text_pattern(typed: str) -> str:
    """The pattern that a text test stands for: a substring, or after `==` the whole text."""
    folded = typed.strip().casefold()
    return folded[2:].lstrip() if folded.startswith("==") else f"*{folded}*"
