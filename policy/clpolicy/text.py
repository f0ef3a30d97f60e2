r"""Put text into shape for a message, and bring names into the form in which they are compared.

Nearly every folder uses this module. Much of what clpolicy shows is *foreign text*, which is text
that we did not write: a device's name, a value in a policy, a compiler's log. Foreign text can hold
control characters that would steer a terminal, so it goes through `printable` before it is shown:

    >>> print(quote("red\x1b[31m"))
    `red\x1b[31m`

Every start imports this module. So the libraries that only some messages need are imported inside
the functions that use them.
"""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

Paint = Callable[[str, str], str]
"""A function that takes a text and the name of a style, such as ``error``, and colours the text."""

WIDTH = 100  # The number of columns of all that is written for a terminal.
_COLUMN_GAP = "  "
_ELLIPSIS = "..."

# The quotation marks of many scripts. A value that is pasted from a document may stand in these,
# and YAML takes all but the first two as part of the value.
QUOTATION_MARKS = (
    "\"'`\u00ab\u00b4\u00bb\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2033\u2039\u203a"
    "\u2e42\u300a\u300b\u300c\u300d\u300e\u300f\u301d\u301e\u301f\ufe41\ufe42\ufe43\ufe44"
    "\uff02\uff07\uff62\uff63\u05f4"
)
# These draw nothing, though Unicode files them as marks or letters.
_BLANK_GLYPHS = "\u034f\u115f\u1160\u3164\uffa0\ufe0e\ufe0f"
_INVISIBLE_CATEGORY = "Cf"  # Unicode's format characters, such as the zero-width space.


def unpainted(text: str, _style: str) -> str:
    """Return the text as it is. This is the `Paint` for output that has no colours."""
    return text


def printable(text: str) -> str:
    r"""Spell out the characters by which foreign text could steer a terminal or a CI log.

    >>> print(printable("one\ntwo"))
    one\ntwo

    GitHub Actions obeys a line of a log that starts with ``::`` or holds ``##[``. So one character
    of each is spelt out too:

    >>> print(printable("::error::"))
    \x3a:error::
    """
    if "::" in text or "##[" in text:
        text = re.sub(r"^(\s*):(?=:)", r"\1\\x3a", text)
        text = text.replace("##[", "#\\x23[")
    if text.isprintable():
        return text

    pieces = []
    for character in text:
        if character.isprintable():
            pieces.append(character)
        else:
            pieces.append(ascii(character)[1:-1])  # This is Python's escape, less its quotes.
    return "".join(pieces)


def indented_log(log: str) -> str:
    """Return a compiler's log as printable, indented lines, to stand below a message."""
    from textwrap import indent

    lines = map(printable, log.expandtabs().splitlines())
    return indent("\n".join(lines), "  ")


def as_seen(text: str) -> str:
    r"""Return the text as a reader sees it, with no invisible characters and no odd spaces.

    >>> as_seen(" RTX\u200b\u00a0 4060 ")
    'RTX 4060'
    """
    if not text.isascii():
        text = "".join(filter(_is_visible, text))
        text = text.replace("\N{HYPHEN}", "-").replace("\N{NON-BREAKING HYPHEN}", "-")
    return " ".join(text.split())


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) != _INVISIBLE_CATEGORY and character not in _BLANK_GLYPHS


@lru_cache(maxsize=4096)
def normalised(text: str) -> str:
    """Return the form in which texts are compared, whether a user or a driver wrote them.

    That form has no capitals, no trade mark signs and no odd spaces:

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
    """Cut a text at each match of the regular expression ``separator`` that stands in no brackets.

    The pieces are stripped, and empty ones are left out.

    >>> split_outside_brackets("RX 6800 (navi21, LLVM 15), cpu", ",")
    ['RX 6800 (navi21, LLVM 15)', 'cpu']
    """
    cuts: list[tuple[int, int]] = []
    depth = 0
    for mark in re.finditer(rf"[][(){{}}]|{separator}", text):
        if mark[0] in ("(", "[", "{"):
            depth += 1
        elif mark[0] in (")", "]", "}"):
            if depth:
                depth -= 1
            else:
                # This bracket was never opened, so the text is a piece of a name that began inside
                # the name's brackets. The separators so far stood inside those brackets too.
                cuts.clear()
        elif not depth:
            cuts.append(mark.span())

    pieces = []
    piece_start = 0
    for cut_start, cut_end in cuts:
        pieces.append(text[piece_start:cut_start].strip())
        piece_start = cut_end
    pieces.append(text[piece_start:].strip())
    return [piece for piece in pieces if piece]


def literal(value: object) -> str:
    """Return an argument as Python would write it, for a message to a programmer."""
    try:
        return repr(value)
    except ValueError:  # Python refuses to write a number of thousands of digits.
        return _ELLIPSIS


def shorten(text: str, limit: int = 80) -> str:
    """Cut a text that has over ``limit`` characters down to that many, ending in three dots."""
    if len(text) <= limit:
        return text
    return text[: limit - len(_ELLIPSIS)] + _ELLIPSIS


def quote(text: str) -> str:
    """Return foreign text as a message cites it: short, printable and in backticks."""
    return f"`{printable(shorten(text))}`"


def series(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as a sentence lists them. No words give an empty text.

    >>> series(["amd", "intel", "nvidia"], "or")
    'amd, intel or nvidia'
    """
    listed = list(words)
    if not listed:
        return ""
    if len(listed) == 1:
        return listed[0]
    return f"{', '.join(listed[:-1])} {conjunction} {listed[-1]}"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, whose plural must be formed with an s.

    >>> counted(1, "device"), counted(2, "device")
    ('1 device', '2 devices')
    """
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def aligned(rows: Sequence[Sequence[str]], limit: float = math.inf) -> list[str]:
    """Return one printable line for each row, with the columns lined up.

    If the lines would be longer than ``limit``, the widest columns are cut short.

    >>> aligned([["id", "name"], ["gpu-525495", "NVIDIA GeForce RTX 4060"]], limit=25)
    ['id          name', 'gpu-525495  NVIDIA GeF...']
    """
    printable_rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*printable_rows, strict=True)]
    gaps = len(_COLUMN_GAP) * (len(widths) - 1)
    while sum(widths) + gaps > limit:
        widest = widths.index(max(widths))
        widths[widest] -= 1

    lines = []
    for row in printable_rows:
        cells = []
        for text, width in zip(row, widths, strict=True):
            cells.append(shorten(text, width).ljust(width))
        lines.append(_COLUMN_GAP.join(cells).rstrip())
    return lines


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], remarks: Iterable[str]) -> str:
    """Return a table for a Jupyter notebook, with each remark as a paragraph below it."""
    from html import escape

    def elements(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

    body = ""
    for row in rows:
        body += f"<tr>{elements('td', row)}</tr>"
    table = f"<table><thead><tr>{elements('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    # Without these classes, the notebook's MathJax would take a `$` in a cell to start a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{elements("p", remarks)}</div>'


def to_json(data: object) -> str:
    """Return ``data`` as indented JSON that is valid YAML too.

    Some of our output, such as a machine file, is read back by our YAML parser. A value that JSON
    has no form for is written as a text.
    """
    # `json.dumps` writes NaN and Infinity, which are not JSON. Reading them back makes them texts.
    strict_data = json.loads(json.dumps(data, default=str), parse_constant=str)

    # `ensure_ascii` would write a character beyond U+FFFF as a surrogate pair, which YAML does not
    # know. So those characters stay as they are. All others outside ASCII are escaped, because YAML
    # refuses raw control characters.
    text = json.dumps(strict_data, indent=2, ensure_ascii=False)
    return re.sub(r"[^\x00-\x7e\U00010000-\U0010ffff]", _json_escape, text)


def _json_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


def wrapped(text: str, first: str, rest: str | None = None) -> list[str]:
    """Break foreign text into printable lines of `WIDTH` columns.

    The first line starts with ``first``. The others start with ``rest``, which by default is as
    many spaces as ``first`` is long. What stands in backticks is never broken, so that a command
    can be copied from one line.
    """
    import textwrap

    if rest is None:
        rest = " " * len(first)

    # A printable text holds no NUL. So NUL can stand in for the spaces at which no line may end.
    protected = re.sub(r"`[^`]*`", lambda code: code[0].replace(" ", "\0"), printable(text))
    lines = textwrap.wrap(
        protected,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    # Breaking may have brought a `::` to the start of a line, so each line is made printable again.
    return [printable(line.replace("\0", " ")) for line in lines]


def duration(seconds: float) -> str:
    """Return a length of time in its two largest units, in a form that ``--timeout`` reads.

    >>> duration(42), duration(3725)
    ('42s', '1h 2m')
    """
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes}m"
    if minutes:
        return f"{minutes}m {seconds}s"
    return f"{seconds}s"
