"""Patterns: what the text in a test such as ``name: RTX * Ti`` looks for.

A *pattern* is a text that must cover a whole value, and in which ``*`` stands for any text. A test
looks for a substring unless it starts with ``==``, so its pattern usually starts and ends with
``*``. Both the pattern and the value are *normalised*: in lower case, with no trade marks and no
odd spaces.

    >>> text_pattern("Intel(R) Iris")
    '*intel iris*'
    >>> text_pattern("==Tesla K80")
    'tesla k80'

Conditions and selectors match the texts of devices in this way. `routes` uses `matches` too, for
the names of kernels.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from ..text import as_seen, normalised

# People who know regular expressions write `.*` for `*`, so the dot is part of the wildcard.
_WILDCARD_IN_A_NAME = r"\.?\*"
# Other texts hold versions. There a dot after a digit belongs to the version, as in `22.*`.
_WILDCARD_IN_OTHER_TEXT = r"(?:(?<![0-9])\.)?\*"

# `[^\W_]` is a letter or a digit.
_AT_START_OF_WORD = r"(?<![^\W_])"
_AT_END_OF_WORD = r"(?![^\W_])"


def text_pattern(typed: str, is_a_name: bool = True) -> str:
    """Return the pattern for a test's text: a substring, or after ``==`` the whole value.

    ``is_a_name`` says that the test is of a device's name or board, which changes how ``.*`` is
    read:

    >>> text_pattern("RTX 40.*"), text_pattern("==Mesa 22.*", is_a_name=False)
    ('*rtx 40**', 'mesa 22.*')
    """
    text = as_seen(typed)
    wildcard = _WILDCARD_IN_A_NAME if is_a_name else _WILDCARD_IN_OTHER_TEXT
    pieces = re.split(wildcard, text.removeprefix("==").lstrip())
    pattern = "*".join(map(_normalised_piece, pieces))

    if text.startswith("=="):
        return pattern
    return f"*{pattern}*"


def matches(pattern: str, text: str) -> bool:
    """Return True if the pattern covers the whole text."""
    # `fnmatch` also gives a meaning to `[` and `?`, so those two are escaped.
    escaped = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(text, escaped)


def matches_whole_words(pattern: str, text: str) -> bool:
    """Return True if the pattern matches, and neither starts nor ends inside a word of the text.

    >>> matches_whole_words("*a10*", "nvidia a10"), matches_whole_words("*a10*", "nvidia a100")
    (True, False)
    """
    is_a_substring = pattern.startswith("*") and pattern.endswith("*")
    if not is_a_substring:
        return matches(pattern, text)

    # An end of the substring is tied to the edge of a word only if it is a letter or a digit. So a
    # user who types a wildcard there, as in `A10*`, can still match inside a word.
    substring = pattern[1:-1]
    expressions = [re.escape(piece) for piece in substring.split("*")]
    if substring[:1].isalnum():
        expressions[0] = _AT_START_OF_WORD + expressions[0]
    if substring[-1:].isalnum():
        expressions[-1] += _AT_END_OF_WORD

    # Find the pieces one after another. Any text may stand between them.
    start = 0
    for expression in expressions:
        found = re.compile(expression).search(text, start)
        if not found:
            return False
        start = found.end()
    return True


def _normalised_piece(piece: str) -> str:
    """Normalise the text between two wildcards, and keep a space that was typed beside one.

    Normalising strips such a space. Without it, ``RTX * Ti`` would also match ``RTX Titan``.
    """
    text = normalised(piece)
    if piece.startswith(" "):
        text = f" {text}"
    if piece.endswith(" ") and text != " ":
        text = f"{text} "
    return text
