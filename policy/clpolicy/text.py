"""Wording shared by all messages."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

Paint = Callable[[str, str], str]
"""Takes a text and the name of a style, and returns the text to show."""


WIDTH = 100  # of all that is written for a terminal
_COLUMN_GAP = "  "
QUOTATION_MARKS = (
    "\"'`\u00ab\u00b4\u00bb\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2033\u2039\u203a"
    "\u2e42\u300a\u300b\u300c\u300d\u300e\u300f\u301d\u301e\u301f\ufe41\ufe42\ufe43\ufe44"
    "\uff02\uff07\uff62\uff63\u05f4"
)
# These draw nothing, though Unicode files them as marks or letters.
_BLANK_GLYPHS = "\u034f\u115f\u1160\u3164\uffa0\ufe0e\ufe0f"


def unpainted(text: str, _style: str) -> str:
    return text


def printable(text: str) -> str:
    """Spell out controls, so that foreign text cannot steer a terminal or a CI log."""
    if "::" in text or "##[" in text:  # how GitHub's workflow commands start
        text = re.sub(r"^(\s*):(?=:)", r"\1\\x3a", text).replace("##[", "#\\x23[")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def indented_log(log: str) -> str:
    """Return a compiler's log as printable lines, to stand below a message."""
    from textwrap import indent  # only failures need it, and start-up time counts

    return indent("\n".join(map(printable, log.expandtabs().splitlines())), "  ")


def as_seen(text: str) -> str:
    """Return the text as a reader sees it, with no invisible characters and no odd spaces."""
    if not text.isascii():
        shown = (c for c in text if unicodedata.category(c) != "Cf" and c not in _BLANK_GLYPHS)
        text = "".join(shown).replace("\u2010", "-").replace("\u2011", "-")
    return " ".join(text.split())


@lru_cache(maxsize=4096)
def normalised(text: str) -> str:
    """Return the form in which texts are compared, whether a user or a driver wrote them.

    >>> normalised("Intel(R) Iris\N{REGISTERED SIGN}  Xe")
    'intel iris xe'
    """
    # The marks go first, because NFKC would turn the trade mark sign into the letters TM.
    text = re.sub(r"(?i)\((r|tm)\)|[\u00ae\u2122]", " ", text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = re.sub("[\u2012-\u2015\u2212]", "-", text)  # Editors turn hyphens into dashes.
    return as_seen(text).casefold()


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Cut a text at each match of a regular expression that stands in no brackets.

    The pieces are stripped, and empty ones are left out.

    >>> split_outside_brackets("RX 6800 (navi21, LLVM 15), cpu", ",")
    ['RX 6800 (navi21, LLVM 15)', 'cpu']
    """
    cuts: list[tuple[int, int]] = []
    depth = 0
    for mark in re.finditer(rf"[][(){{}}]|{separator}", text):
        if mark[0] in ("(", "[", "{"):
            depth += 1
        elif mark[0] not in (")", "]", "}"):
            cuts += [] if depth else [mark.span()]
        elif depth:
            depth -= 1
        else:  # The text is a piece of a name, and began inside its brackets.
            cuts.clear()
    starts = [0, *(end for _, end in cuts)]
    ends = [*(start for start, _ in cuts), len(text)]
    pieces = (text[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return [piece for piece in pieces if piece]


def literal(value: object) -> str:
    """Return an argument as Python would write it, for a message."""
    try:
        return repr(value)
    except ValueError:  # Python refuses to write a number of thousands of digits.
        return "..."


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def quote(text: str) -> str:
    return f"`{printable(shorten(text))}`"


def series(words: Iterable[str], conjunction: str = "and") -> str:
    *others, last = list(words) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], limit: float = math.inf) -> list[str]:
    """Return one line for each row, with the columns lined up.

    If the lines would be longer than ``limit``, the widest columns are cut short.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    gaps = len(_COLUMN_GAP) * (len(widths) - 1)
    while sum(widths) + gaps > limit:
        widths[widths.index(max(widths))] -= 1

    lines = []
    for row in cells:
        padded = [shorten(text, size).ljust(size) for text, size in zip(row, widths, strict=True)]
        lines.append(_COLUMN_GAP.join(padded).rstrip())
    return lines


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], remarks: Iterable[str]) -> str:
    """Return a table for a notebook. The classes keep its MathJax away from a `$` in a cell."""
    from html import escape

    def cells(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{cells('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{cells("p", remarks)}</div>'


def to_json(data: object) -> str:
    """JSON that is also YAML, which knows no surrogate pairs and refuses raw controls."""
    strict = json.loads(json.dumps(data, default=str), parse_constant=str)  # JSON has no NaN
    text = json.dumps(strict, indent=2, ensure_ascii=False)
    return re.sub(r"[^\x00-\x7e\U00010000-\U0010ffff]", lambda m: f"\\u{ord(m[0]):04x}", text)


def wrapped(text: str, first: str, rest: str | None = None) -> list[str]:
    """Break foreign text into printable lines of 100 columns. What is in backticks stays whole."""
    import textwrap

    whole = re.sub(r"`[^`]*`", lambda code: code[0].replace(" ", "\0"), printable(text))
    lines = textwrap.wrap(
        whole,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [printable(line.replace("\0", " ")) for line in lines]  # each line has a new start


def duration(seconds: float) -> str:
    """Return a time as `--timeout` reads it, in its two largest units."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days or hours:
        return f"{days}d {hours}h" if days else f"{hours}h {minutes}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
