"""Find slips: values that are well-formed, and cannot be what their author meant.

``vendor: nvida`` and ``name: RTX 40?0`` would match no device, so a ``deny`` with either would deny
nothing. Such a *slip* is therefore an error wherever a user gives one of a device's facts a value:
in a condition, in a selector, and in a correction's ``set``. The error's help shows the line as it
should be typed:

    >>> from clpolicy.facts.table import FACTS
    >>> slip_in(FACTS["name"], "RTX 40?0").line
    'name: "RTX 40*0"'

A false error would stop a good program. So any lesser doubt is left to lint's warnings, and a
``# clpolicy: ignore`` comment lets a slip through.

Each function whose name ends in ``_slip`` looks at one text, and returns None if that text may well
be meant.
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

_LONGEST_LINE_SHOWN = 200  # in characters

# A size with no unit counts bytes. For each of these facts, this is the largest number that nobody
# would mean as bytes. The other sizes can really be small, so they are not doubted.
_TOO_FEW_BYTES = {
    "global_memory": 2**20,
    "free_memory": 2**20,
    "max_allocation": 2**20,
    "cache_size": 1023,
    "last_level_cache": 1023,
}
# A help assumes that memory is under this many GiB, and a cache under this many MiB.
_LARGEST_USUAL_AMOUNT = 256
# A number with no unit after it, at the end of a text or of one comparison.
_BARE_NUMBER = r"(?<![\w.])[0-9]{1,24}(?:\.[0-9]{0,24})?(?:[eE][0-9])?(?= ?(?:,|$))"

# AMD's older APUs have names such as `AMD A8-9600 RADEON R7, 10 COMPUTE CORES 4C+6G`. Any other
# comma is taken to separate two names.
COMMA_OUTSIDE_A_NAME = r",(?! [0-9]+ (?i:compute cores))"
# The escapes are the commas and the semicolon of East Asian keyboards.
_BETWEEN_NAMES = rf"{COMMA_OUTSIDE_A_NAME} |[;\u3001\uff0c\uff1b]"
# What people put before a text to ask for the opposite. The escape is the wide `!`.
_NEGATED_TEXT = r"(?i)(?:[!\uff01]=?|not |except ) ?"

_BETWEEN_VENDORS = r"(?i)[,;/|&+]|\b(?:or|and)\b"
# The end of a company's name, as in `Advanced Micro Devices, Inc.`. It is no second vendor.
_LEGAL_FORM = r"(?i)\W*(?:(?:inc|ltd|co|corp|llc|gmbh|limited)\b\W*)*"

# A regular expression's set of characters, as in `40[67]0`. Real names hold brackets too, but as
# words of their own: `Graphics [0x56a1]`, `[Radeon VII]`. So brackets count only if they touch a
# word, or if they hold what only a set would.
_CHARACTER_CLASS = (
    r"(?<=\w)\[(?!0x)[^][]*\]|\[[^][]*\](?=\w)"
    r"|\[(?:[!^][^][]*|[0-9]+|[a-z]{2}|(?:[0-9]-[0-9]|[a-z]-[a-z])+)\]"
)
# The marks of a regular expression that stand for some text, such as `\d+`, `.+`, `?` and `{2}`.
_PLACEHOLDER = (
    rf"(?i)(?:(?:{_CHARACTER_CLASS}|\\[dws]|\.[.+])(?:[*+?]|\{{[0-9,]+\}})?|\?|\{{[0-9,]+\}})+"
)
# The marks that stand for no text: `(?i)`, `^`, `$`, `\b`, an escaping `\`, and enclosing slashes.
_ANCHOR = r"^\(\?i\)\^?|^\^|\$$|\\b|\\(?![dws])|^/(?=.*/$)|/$"
# A text with one group of alternatives, as in `RTX (3090|4090) Ti`.
_ONE_GROUP = r"(?P<before>[^|]*)\((?P<alternatives>[^()]*\|[^()]*)\)(?P<after>[^|]*)"


class Slip(NamedTuple):
    """What is wrong with a value, and what was meant.

    The line and the advice are kept apart, because a selector shows the line in braces.
    """

    message: str
    line: str  # the YAML that was meant, as in `vendor: nvidia`
    advice: str = "write {}"  # the help, as a template for `str.format` that takes the line
    code: Code = "taken-literally"  # the finding's code, which an ignoring comment may name
    # The line negates, lists or searches. Only a condition can do that, so a correction's `set`
    # must not be advised to use the line.
    is_a_test: bool = False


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
        return None  # The reader of conditions refuses a test with no value.
    if fact.name == "vendor":
        return _quotation_slip(fact, text) or _vendor_slip(fact, text)
    if fact.kind is Kind.TEXT:
        return _quotation_slip(fact, text) or _text_slip(fact, text)
    if fact.kind is Kind.TOKENS:
        return _quotation_slip(fact, text) or _token_slip(fact, text)
    if fact.kind in (Kind.WORD, Kind.IDENTITY):
        return _quotation_slip(fact, text)
    if fact.name in _TOO_FEW_BYTES:
        return _size_slip(fact, text)
    return None


def _line(fact: Fact, *texts: str) -> str:
    """Return the line of YAML that gives the fact these values."""
    return shorten(f"{fact.name}: {list_or_one(texts)}", _LONGEST_LINE_SHOWN)


def _negated(message: str, line: str) -> Slip:
    """Return the slip for a value whose author wanted the opposite of ``line``."""
    return Slip(message, f"not: {{{line}}}", "for the opposite, write {}", is_a_test=True)


def _misspelt(word: str, noun: str, meant: str, line: str) -> Slip:
    """Return the slip for a ``word`` that is one typing mistake from ``meant``.

    The word could be a real one that is new to clpolicy, so the help says how to let it through.
    """
    advice = f"did you mean {quote(meant)}? Write {{}}, or end the line with: # clpolicy: ignore"
    return Slip(f"{quote(word)} is not a known {noun}", line, advice, "misspelt")


def _quotation_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse quotation marks that YAML has kept in a value, such as an editor's curly ones."""
    operator = "==" if text.startswith("==") else ""
    value = text.removeprefix(operator).strip()
    unquoted = value.strip(QUOTATION_MARKS + " ")
    if unquoted == value:
        return None

    message = f"the quotation marks in {quote(text)} would be part of the text"
    return Slip(message, _line(fact, operator + unquoted))


def _vendor_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a negation or a list inside one vendor, and a mistyped vendor.

    A vendor is read as the first maker that its text names. So ``not amd`` and ``amd or intel``
    would both mean ``amd``.
    """
    vendors = _vendors_meant_by(text)
    line = _line(fact, *vendors)

    if vendors and re.search(NEGATION, text):
        return _negated(f"{quote(text)} would be read as that very vendor", line)
    if vendors and text.startswith("^"):
        # Some tools anchor a regular expression with `^` and others negate, so offer both.
        advice = "write {0}, or for the opposite not: {{{0}}}"
        return Slip(f"the `^` in {quote(text)} means nothing in a vendor", line, advice)

    if not any(vendor in VENDORS for vendor in vendors):
        return _unknown_vendor_slip(fact, text)
    if len(vendors) > 1:
        return Slip(f"{quote(text)} names several vendors", line, is_a_test=True)
    return None


def _vendors_meant_by(text: str) -> list[str]:
    """Return each vendor that a text lists, once. An unknown maker is returned as its own text.

    >>> _vendors_meant_by("not Advanced Micro Devices, Inc. or Acme")
    ['amd', 'acme']
    """
    without_negations = re.sub(NEGATION, " ", text)
    vendors: list[str] = []
    for part in re.split(_BETWEEN_VENDORS, without_negations):
        if re.fullmatch(_LEGAL_FORM, part):
            continue
        known_vendors = vendors_in(part)
        if known_vendors:
            vendors += known_vendors
        else:
            vendors.append(normalised(part).strip("^$() "))
    return list(dict.fromkeys(vendors))


def _unknown_vendor_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse an unknown vendor if it is a typing mistake or a pattern. A new maker may pass."""
    for word in re.findall(r"\w+", normalised(text)):
        meant = meant_by(word, VENDORS)
        if meant:
            return _misspelt(text, "vendor", meant, _line(fact, meant))

    if re.search(r"[][*?|^$]", text):
        line = _line(fact, _vendor_like(text))
        return Slip("a vendor is a word, and no pattern", line, "write it like {}")
    return None


def _vendor_like(pattern: str) -> str:
    """Return the vendor that holds a pattern's first word, or else some vendor as an example."""
    first_word = re.sub(r"\W.*", "", normalised(pattern).lstrip("*^."))
    for vendor in VENDORS:
        if first_word and first_word in vendor:
            return vendor
    return "nvidia"


def _text_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a text that was meant as more than a substring, or that holds nothing to look for."""
    as_it_stands = f"{quote(text)} would be looked for as it stands"

    negation = re.match(_NEGATED_TEXT, text)
    if negation:
        line = _line(fact, text[negation.end() :])
        return _negated(f"{as_it_stands}, with its {quote(negation[0].strip())}", line)

    # The whole value is asked for with `==`, and not with one `=`.
    if re.match("=[^=]", text):
        line = _line(fact, f"=={text[1:].strip()}")
        return Slip(f"{as_it_stands}, with its `=`", line, is_a_test=True)

    if "|" in text or re.search(_PLACEHOLDER, text) or re.search(_ANCHOR, text):
        message = f"{as_it_stands}, not as a regular expression"
        advice = "write {}; only `*` is special, and means any text"
        return Slip(message, _line(fact, *_as_patterns(text)), advice, is_a_test=True)

    # Only names are doubted as lists. Other texts, such as a vendor's name, do have commas.
    if fact.name in ("name", "board"):
        names = split_outside_brackets(text, _BETWEEN_NAMES)
        if names != [text]:
            message = f"{quote(text)} would be looked for as one {fact.name}"
            names = names or ["NAME"]  # The text holds nothing but separators.
            return Slip(message, _line(fact, *names), is_a_test=True)

    # A text such as `(R)` is empty once it is normalised, and so would be found in every value.
    if not normalised(text.removeprefix("==")):
        advice = "trade marks are left out of a text, so write more of it, as in {}"
        return Slip(f"{quote(text)} holds nothing to look for", _line(fact, "Iris"), advice)
    return None


def _as_patterns(expression: str) -> list[str]:
    """Return the texts with ``*`` that come nearest to a regular expression, for a help to show.

    >>> _as_patterns("^RTX (30|40)[6-9]0$")
    ['RTX 30*0', 'RTX 40*0']
    """
    expression = re.sub(_ANCHOR, "", shorten(expression, _LONGEST_LINE_SHOWN))

    group = re.fullmatch(_ONE_GROUP, expression)
    if group:
        alternatives = []
        for middle in group["alternatives"].split("|"):
            alternatives.append(group["before"] + middle + group["after"])
    else:
        alternatives = expression.split("|")

    patterns = []
    for alternative in alternatives:
        pattern = re.sub(_PLACEHOLDER, "*", alternative).replace(".*", "*").strip()
        if pattern:
            patterns.append(pattern)
    return patterns or ["*"]


def _token_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a negated token, as in ``!cl_khr_fp64``, and a mistyped extension."""
    for word in split_tokens([text.lower()]):
        if word.startswith("!") or re.match("[-~^]cl", word):
            message = f"{quote(word)} would be looked for as it stands, with its {quote(word[0])}"
            token = word.lstrip("!-~^") or "NAME"
            return _negated(message, _line(fact, token))

        if fact.name in ("extensions", "platform_extensions"):
            meant = meant_by(word, EXTENSIONS)
            if meant:
                return _misspelt(word, "extension", meant, _line(fact, meant))
    return None


def _size_slip(fact: Fact, text: str) -> Slip | None:
    """Refuse a number with no unit that is too small to be meant as bytes."""

    def with_unit(found: re.Match[str]) -> str:
        number = float(found[0])
        # `>0` and `>=1` make sense in bytes: they ask whether there is any such memory.
        if number in (0, 1) or number > _TOO_FEW_BYTES[fact.name]:
            return found[0]
        return f"{found[0]} {_likely_unit(fact, number)}"

    mended = re.sub(_BARE_NUMBER, with_unit, text)
    # For a decimal comma, as in `3,5 GiB`, the reader of sizes has a better message.
    if mended == text or re.search("[0-9],[0-9]", text):
        return None

    advice = "add the unit that you mean, as in {}"
    return Slip(f"with no unit, {quote(text)} counts bytes", _line(fact, mended), advice)


def _likely_unit(fact: Fact, number: float) -> str:
    """Return the unit in which this number is a usual size: 8 GiB of memory, but 8192 MiB."""
    if "cache" in fact.name:
        large_unit, small_unit = "MiB", "KiB"
    else:
        large_unit, small_unit = "GiB", "MiB"

    if number < _LARGEST_USUAL_AMOUNT:
        return large_unit
    if number < _LARGEST_USUAL_AMOUNT * 1024:
        return small_unit
    return "B"
