"""Read the tests of numbers, sizes and versions, such as ``">=8, <64"``.

Such a test is a list of *comparisons*, all of which must hold. Each comparison has an operator and
a *bound*, which is the value to compare with. `condition_reader` calls this module for each such
test in a condition:

    >>> from clpolicy.facts.table import FACTS
    >>> read_comparisons(FACTS["local_memory"], ">=32 KiB")
    (Comparison(operator='>=', bound=32768),)
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..facts import values
from ..facts.table import Fact, Kind
from ..facts.values import BadValueError, Version
from ..text import quote, series, shorten, split_outside_brackets
from .conditions import OPERATORS, Comparison, FactTest, telling_versions

# An operator is taken to be all of these characters at the start of a comparison. They include
# characters of no valid operator, so that the error can name the whole of a wrong one.
_OPERATOR_CHARACTERS = "<>=!≥≤~^"
_MISTYPED_OPERATORS = {"=": "==", "=>": ">=", "=<": "<=", "<>": "!=", "≥": ">=", "≤": "<="}
_VERSION = r"[0-9]{1,18}(?:\.[0-9]{1,18}){0,7}"

# What drivers write after their version. Such a suffix is dropped from a bound, so none of these
# patterns may match the rest of a range, or a second version.
_DRIVERS_SUFFIX = (
    r" ?\(.*"  # 3661.0 (PAL,LC)
    r"|[-+~_][0-9._~+-]*[A-Za-z]\S*"  # 3.1+debian, 25.0.7-0ubuntu0.24.04.2
    r"|_[0-9]+"  # 2024.18.12.0.05_160000
    r"|\.[a-w][0-9]\S*"  # 6.2.4.p1.150331
    r"|-[0-9]| 1\.0"  # Debian's 25.0.7-2, Apple's 1.2 1.0
    r"| (?!(?:or|and|to)\b)[A-Za-z].*"  # 3.0 CLVK on Vulkan v1.2.289
)

# Checking a list takes time with the square of its length, and nobody types a longer list by hand.
_MOST_COMPARISONS_TO_CHECK = 200
_LONGEST_TEST_SHOWN = 200  # in characters


def read_comparisons(fact: Fact, text: str) -> tuple[Comparison, ...]:
    """Return the comparisons in the text of a test.

    Raises `BadValueError` if the text is not a list of comparisons that suit the fact.
    """
    # A comma separates comparisons, so `>=1,5` would be cut in two. A driver's version may have a
    # comma in its brackets, as in `3661.0 (PAL,LC)`, and that one separates nothing.
    before_brackets = text.partition("(")[0]
    if re.search(r"[0-9],[0-9]", before_brackets):
        help = "write decimals with a point, and thousands with no separator"
        raise BadValueError(f"{quote(text)} has a comma inside a number", help)

    # A text of nothing but commas has no pieces. It is then read whole, and so refused.
    pieces = split_outside_brackets(text, ",") or [text]
    return tuple(_read_comparison(fact, piece) for piece in pieces)


def refuse_a_list_that_always_holds(fact: Fact, tests: Sequence[FactTest]) -> None:
    """Raise `BadValueError` if every version passes one of ``tests``.

    ``tests`` are the items of a YAML list under a fact that is a version. A list means "any of
    these", but ``[">=600", "<700"]`` was surely meant as "both".
    """
    comparison_count = sum(len(test.terms) for test in tests)
    if len(tests) < 2 or comparison_count > _MOST_COMPARISONS_TO_CHECK:
        return

    # These versions stand for all, as there is one from each range that the tests can tell apart.
    for version in telling_versions(tests):
        if not any(test.accepts(version) for test in tests):
            return

    as_one_test = shorten(", ".join(test.typed for test in tests), _LONGEST_TEST_SHOWN)
    message = "a list means any of its items, so this one holds for every version"
    raise BadValueError(message, f'to ask for all of them, write {fact.name}: "{as_one_test}"')


def _read_comparison(fact: Fact, text: str) -> Comparison:
    """Return the comparison in a text such as ``>=8``. Raises `BadValueError` if it is none."""
    rest = text.lstrip(_OPERATOR_CHARACTERS)
    operator = text.removesuffix(rest)
    amount = rest.strip()

    if operator and operator not in OPERATORS:
        if operator in _MISTYPED_OPERATORS:
            help = f'write "{_MISTYPED_OPERATORS[operator]}{amount}"'
        else:
            help = f"use {series(OPERATORS, 'or')}"
        raise BadValueError(f"{quote(operator)} is not an operator", help)
    if re.search(r"[<>=]", amount):
        raise BadValueError(f"{quote(text)} is not one comparison", 'use a comma: ">=8, <64"')

    # The bound is read before a missing operator is refused, since that help repeats the bound.
    bound = _read_bound(fact, amount)
    if not operator:
        help = f'write ">={amount}" for at least, or "=={amount}" for exactly'
        message = f"a bare {quote(amount)} is ambiguous for `{fact.name}`"
        raise BadValueError(message, help, "ambiguous-comparison")

    # A test holds if any of the device's versions passes it. So `<2.0` would also hold for a device
    # that supports 3.0, as long as that device supports 1.2 as well.
    if fact.kind is Kind.VERSIONS and operator not in ("==", ">=", ">"):
        help = f'a device has several of them; to rule some out, write not: {{{fact.name}: ">=N"}}'
        raise BadValueError(f"`{fact.name}` takes only ==, >= or >", help)
    return Comparison(operator, bound)


def _read_bound(fact: Fact, text: str) -> float | Version:
    """Return the number, the size or the version in ``text``. Raises `BadValueError`."""
    if fact.kind is Kind.NUMBER:
        return values.read_number(text)
    if fact.kind is Kind.SIZE:
        return values.read_size(text)

    version = text
    if fact.name == "driver_version":
        version = _pasted_version(text)
    if not re.fullmatch(_VERSION, version):
        raise BadValueError(f"{quote(text)} is not a version", "write dotted integers, like 1.2")
    return values.leading_version(version)


def _pasted_version(text: str) -> str:
    """Return the numbers of a driver's version that was pasted whole from clinfo.

    A text with a suffix that no driver is known to write keeps that suffix, and the caller then
    refuses the text:

    >>> _pasted_version("3661.0 (PAL,LC)"), _pasted_version("470.1 or 535.2")
    ('3661.0', '470.1 or 535.2')
    """
    if not text[:1].isdigit():
        text = values.version_after_words(text) or text

    numbers = re.match(_VERSION, text)
    if not numbers or "." not in numbers[0]:
        return text

    suffix = text[numbers.end() :]
    if re.fullmatch(_DRIVERS_SUFFIX, suffix):
        return numbers[0]
    return text
