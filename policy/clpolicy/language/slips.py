"""Find slips: values that are well-formed, and cannot be what their author meant.

`vendor: nvida` and `name: RTX 40?0` would match no device, so a `deny` with either would deny
nothing. A slip is therefore an error wherever a user gives a fact a value: in a condition, in a
selector, and in a correction's `set`. Its help shows the line as it should be typed.

A false error would stop a good program. So any lesser doubt is left to lint's warnings, and a
`# clpolicy: ignore` comment lets a slip through.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..documents.findings import Code, Finding, is_ignored
from ..documents.nodes import Node
from ..facts.extensions import EXTENSIONS
from ..facts.table import Fact, Kind
from ..facts.values import NEGATION, list_or_one, split_tokens
from ..facts.vendors import VENDORS, vendors_in
from ..text import QUOTATION_MARKS, as_seen, normalised, quote, shorten, split_outside_brackets
from ..typos import meant_by

# For each size, the largest number that nobody would give in bytes.
_LARGEST_SLIP = {
    **dict.fromkeys(("global_memory", "free_memory", "max_allocation"), 2**20),
    **dict.fromkeys(("cache_size", "last_level_cache"), 1023),
}
_BARE_NUMBER = r"(?<![\w.])[0-9]{1,24}(?:\.[0-9]{0,24})?(?:[eE][0-9])?(?= ?(?:,|$))"

# AMD's older APUs have names such as `AMD A8-9600 RADEON R7, 10 COMPUTE CORES 4C+6G`.
COMMA_OUTSIDE_A_NAME = r",(?! [0-9]+ (?i:compute cores))"
_BETWEEN_NAMES = rf"{COMMA_OUTSIDE_A_NAME} |[;\u3001\uff0c\uff1b]"  # with East Asia's marks
_NEGATED_TEXT = r"(?i)(?:[!\uff01]=?|not |except ) ?"
_BETWEEN_VENDORS = r"(?i)[,;/|&+]|\b(?:or|and)\b"
_LEGAL_FORM = r"(?i)\W*(?:(?:inc|ltd|co|corp|llc|gmbh|limited)\b\W*)*"

# Real names hold brackets too, but as words of their own: `Graphics [0x56a1]`, `[Radeon VII]`.
_CHARACTER_CLASS = (
    r"(?<=\w)\[(?!0x)[^][]*\]|\[[^][]*\](?=\w)"
    r"|\[(?:[!^][^][]*|[0-9]+|[a-z]{2}|(?:[0-9]-[0-9]|[a-z]-[a-z])+)\]"
)
# The marks of a regular expression that stand for some text, and those that tie it to an end.
_PLACEHOLDER = (
    rf"(?i)(?:(?:{_CHARACTER_CLASS}|\\[dws]|\.[.+])(?:[*+?]|\{{[0-9,]+\}})?|\?|\{{[0-9,]+\}})+"
)
_ANCHOR = r"^\(\?i\)\^?|^\^|\$$|\\b|\\(?![dws])|^/(?=.*/$)|/$"


class Slip(NamedTuple):
    """What is wrong with a value, and what was meant."""

    message: str
    line: str  # the YAML that was meant, as in `vendor: nvidia`
    advice: str = "write {}"  # the help, with a place for the line
    code: Code = "taken-literally"
    is_a_test: bool = False  # The line negates, lists or searches, as only a condition can.


def slips_in(fact: Fact, value: Node, is_set: bool = False) -> Iterator[Finding]:
    """Yield an error for each item of ``value`` that is a slip, unless a comment lets it pass.

    ``is_set`` says that a correction sets the value, where a condition would test for it.
    """
    for item in value.each():
        slip = slip_in(fact, as_seen(item.text or ""))
        if not slip or is_ignored(slip.code, item.at.ignore):
            continue
        help = slip.advice.format(slip.line)
        if is_set and slip.is_a_test:
            help = f"`set` tests nothing; write just what the device has, as in {fact.name}: ..."
        yield item.at.error(slip.code, slip.message, help)


def slip_in(fact: Fact, text: str) -> Slip | None:
    """Return what is wrong with one text for a fact, or None if it may well be meant."""
    if not text:
        return None  # Reading refuses a test with no value.
    if fact.name == "vendor":
        return _quoted(fact, text) or _vendor_slip(fact, text)
    if fact.kind is Kind.TEXT:
        return _quoted(fact, text) or _text_slip(fact, text)
    if fact.kind is Kind.TOKENS:
        return _quoted(fact, text) or _token_slip(fact, text)
    if fact.name in _LARGEST_SLIP:
        return _size_slip(fact, text)
    return _quoted(fact, text) if fact.kind in (Kind.WORD, Kind.IDENTITY) else None


def _line(fact: Fact, *texts: str) -> str:
    """Return the YAML that gives the fact these values."""
    return shorten(f"{fact.name}: {list_or_one(texts)}", 200)


def _negated(message: str, line: str) -> Slip:
    return Slip(message, f"not: {{{line}}}", "for the opposite, write {}", is_a_test=True)


def _misspelt(word: str, noun: str, meant: str, line: str) -> Slip:
    advice = f"did you mean {quote(meant)}? Write {{}}, or end the line with: # clpolicy: ignore"
    return Slip(f"{quote(word)} is not a known {noun}", line, advice, "misspelt")


def _quoted(fact: Fact, text: str) -> Slip | None:
    operator = "==" if text.startswith("==") else ""
    value = text.removeprefix(operator).strip()
    unquoted = value.strip(QUOTATION_MARKS + " ")
    if unquoted == value:
        return None
    message = f"the quotation marks in {quote(text)} would be part of the text"
    return Slip(message, _line(fact, operator + unquoted))


def _vendor_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a negation or a list, which would be lost, since only the first maker is read."""
    parts = re.split(_BETWEEN_VENDORS, re.sub(NEGATION, " ", text))
    vendors: list[str] = []
    for part in parts:
        if not re.fullmatch(_LEGAL_FORM, part):
            vendors += vendors_in(part) or [normalised(part).strip("^$() ")]
    vendors = list(dict.fromkeys(vendors))
    is_known = any(vendor in VENDORS for vendor in vendors)
    line = _line(fact, *vendors)

    if vendors and re.search(NEGATION, text):
        return _negated(f"{quote(text)} would be read as that very vendor", line)
    if vendors and text.startswith("^"):
        # Some tools anchor a regular expression with `^` and others negate, so offer both.
        advice = "write {0}, or for the opposite not: {{{0}}}"
        return Slip(f"the `^` in {quote(text)} means nothing in a vendor", line, advice)
    if is_known and len(vendors) > 1:
        return Slip(f"{quote(text)} names several vendors", line, is_a_test=True)
    return None if is_known else _unknown_vendor_slip(fact, text)


def _unknown_vendor_slip(fact: Fact, text: str) -> Slip | None:
    """Let a new maker pass, but neither a typing mistake nor a pattern."""
    for word in re.findall(r"\w+", normalised(text)):
        if meant := meant_by(word, VENDORS):
            return _misspelt(text, "vendor", meant, _line(fact, meant))
    if re.search(r"[][*?|^$]", text):
        stem = re.sub(r"\W.*", "", normalised(text).lstrip("*^."))
        meant = next((vendor for vendor in VENDORS if stem and stem in vendor), "nvidia")
        return Slip("a vendor is a word, and no pattern", _line(fact, meant), "write it like {}")
    return None


def _text_slip(fact: Fact, text: str) -> Slip | None:
    as_it_stands = f"{quote(text)} would be looked for as it stands"
    if mark := re.match(_NEGATED_TEXT, text):
        line = _line(fact, text[mark.end() :])
        return _negated(f"{as_it_stands}, with its {quote(mark[0].strip())}", line)
    if re.match("=[^=]", text):
        line = _line(fact, f"=={text[1:].strip()}")
        return Slip(f"{as_it_stands}, with its `=`", line, is_a_test=True)

    if "|" in text or re.search(_PLACEHOLDER, text) or re.search(_ANCHOR, text):
        message = f"{as_it_stands}, not as a regular expression"
        advice = "write {}; only `*` is special, and means any text"
        return Slip(message, _line(fact, *_as_patterns(text)), advice, is_a_test=True)

    if fact.name in ("name", "board"):
        names = split_outside_brackets(text, _BETWEEN_NAMES)
        if names != [text]:
            message = f"{quote(text)} would be looked for as one {fact.name}"
            return Slip(message, _line(fact, *names or ["NAME"]), is_a_test=True)

    if not normalised(text.removeprefix("==")):
        advice = "trade marks are left out of a text, so write more of it, as in {}"
        return Slip(f"{quote(text)} holds nothing to look for", _line(fact, "Iris"), advice)
    return None


def _as_patterns(expression: str) -> list[str]:
    """Return the texts that come nearest to a regular expression, for a help to show."""
    expression = re.sub(_ANCHOR, "", shorten(expression, 200))
    group = re.fullmatch(r"([^|]*)\(([^()]*\|[^()]*)\)([^|]*)", expression)
    if group:
        alternatives = [group[1] + middle + group[3] for middle in group[2].split("|")]
    else:
        alternatives = expression.split("|")
    patterns = (re.sub(_PLACEHOLDER, "*", text).replace(".*", "*").strip() for text in alternatives)
    return [pattern for pattern in patterns if pattern] or ["*"]


def _token_slip(fact: Fact, text: str) -> Slip | None:
    for word in split_tokens([text.lower()]):
        if word.startswith("!") or re.match("[-~^]cl", word):
            message = f"{quote(word)} would be looked for as it stands, with its {quote(word[0])}"
            return _negated(message, _line(fact, word.lstrip("!-~^") or "NAME"))
        if "extensions" in fact.name and (meant := meant_by(word, EXTENSIONS)):
            return _misspelt(word, "extension", meant, _line(fact, meant))
    return None


def _size_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a number with no unit that is too small to be meant as bytes."""

    def with_unit(found: re.Match[str]) -> str:
        number = float(found[0])
        if number in (0, 1) or number > _LARGEST_SLIP[fact.name]:
            return found[0]
        return f"{found[0]} {_likely_unit(fact, number)}"

    mended = re.sub(_BARE_NUMBER, with_unit, text)
    if mended == text or re.search("[0-9],[0-9]", text):  # Reading explains a decimal comma.
        return None
    advice = "add the unit that you mean, as in {}"
    return Slip(f"with no unit, {quote(text)} counts bytes", _line(fact, mended), advice)


def _likely_unit(fact: Fact, number: float) -> str:
    """Return the unit in which this number is a usual size: 8 GiB of memory, but 8192 MiB."""
    is_a_cache = "cache" in fact.name
    if number < 256:
        return "MiB" if is_a_cache else "GiB"
    if number < 2**18:
        return "KiB" if is_a_cache else "MiB"
    return "B"
