"""Read the tests of numbers, sizes and versions, such as ``">=8, <64"``.

Such a test is a list of *comparisons*, all of which must hold. Each has an operator and a *bound*.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..facts import values
from ..facts.table import Fact, Kind
from ..facts.values import BadValueError, Version
from ..text import quote, series, shorten, split_outside_brackets
from .conditions import OPERATORS, Comparison, FactTest, telling_versions

_MISTYPED_OPERATORS = {"=": "==", "=>": ">=", "=<": "<=", "<>": "!=", "≥": ">=", "≤": "<="}
_VERSION = r"[0-9]{1,18}(?:\.[0-9]{1,18}){0,7}"

# What drivers write after their version. None of these can be a range, or a second version.
_DRIVERS_SUFFIX = (
    r" ?\(.*"  # 3661.0 (PAL,LC)
    r"|[-+~_][0-9._~+-]*[A-Za-z]\S*"  # 3.1+debian, 25.0.7-0ubuntu0.24.04.2
    r"|_[0-9]+"  # 2024.18.12.0.05_160000
    r"|\.[a-w][0-9]\S*"  # 6.2.4.p1.150331
    r"|-[0-9]| 1\.0"  # Debian's 25.0.7-2, Apple's 1.2 1.0
    r"| (?!(?:or|and|to)\b)[A-Za-z].*"  # 3.0 CLVK on Vulkan v1.2.289
)

# The check of a list takes time with the square of its length, and nobody types more by hand.
_MOST_COMPARISONS_TO_CHECK = 200


def read_comparisons(fact: Fact, text: str) -> tuple[Comparison, ...]:
    """Return the comparisons in a test's text. Raises BadValueError with a help."""
    if re.search(r"[0-9],[0-9]", text.partition("(")[0]):
        help = "write decimals with a point, and thousands with no separator"
        raise BadValueError(f"{quote(text)} has a comma inside a number", help)
    parts = split_outside_brackets(text, ",") or [text]
    return tuple(_read_comparison(fact, part) for part in parts)


def refuse_a_list_that_always_holds(fact: Fact, tests: Sequence[FactTest]) -> None:
    """Raise BadValueError if every version passes one of these tests.

    A list means "any of these", but `[">=600", "<700"]` was surely meant as "both".
    """
    if len(tests) < 2 or sum(len(test.terms) for test in tests) > _MOST_COMPARISONS_TO_CHECK:
        return
    for version in telling_versions(tests):
        if not any(test.accepts(version) for test in tests):
            return
    joined = shorten(", ".join(test.typed for test in tests), 200)
    message = "a list means any of its items, so this one holds for every version"
    raise BadValueError(message, f'to ask for all of them, write {fact.name}: "{joined}"')


def _read_comparison(fact: Fact, text: str) -> Comparison:
    amount = text.lstrip("<>=!≥≤~^")
    symbol = text.removesuffix(amount)
    amount = amount.strip()
    if symbol and symbol not in OPERATORS:
        meant = _MISTYPED_OPERATORS.get(symbol)
        help = f'write "{meant}{amount}"' if meant else f"use {series(OPERATORS, 'or')}"
        raise BadValueError(f"{quote(symbol)} is not an operator", help)
    if re.search(r"[<>=]", amount):
        raise BadValueError(f"{quote(text)} is not one comparison", 'use a comma: ">=8, <64"')
    bound = _read_bound(fact, amount)
    if not symbol:
        help = f'write ">={amount}" for at least, or "=={amount}" for exactly'
        message = f"a bare {quote(amount)} is ambiguous for `{fact.name}`"
        raise BadValueError(message, help, "ambiguous-comparison")
    if fact.kind is Kind.VERSIONS and symbol not in ("==", ">=", ">"):
        help = f'a device has several of them; to rule some out, write not: {{{fact.name}: ">=N"}}'
        raise BadValueError(f"`{fact.name}` takes only ==, >= or >", help)
    return Comparison(symbol, bound)


def _read_bound(fact: Fact, text: str) -> float | Version:
    if fact.kind is Kind.NUMBER:
        return values.read_number(text)
    if fact.kind is Kind.SIZE:
        return values.read_size(text)
    version = _pasted_version(text) if fact.name == "driver_version" else text
    if not re.fullmatch(_VERSION, version):
        raise BadValueError(f"{quote(text)} is not a version", "write dotted integers, like 1.2")
    return values.leading_version(version)


def _pasted_version(text: str) -> str:
    """Return the numbers of a version that was pasted from clinfo, or else the text as it is."""
    if not text[:1].isdigit():
        text = values.version_after_words(text) or text
    numbers = re.match(_VERSION, text)
    if numbers and "." in numbers[0] and re.fullmatch(_DRIVERS_SUFFIX, text[numbers.end() :]):
        return numbers[0]
    return text
