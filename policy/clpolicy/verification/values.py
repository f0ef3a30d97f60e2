"""Find a value of one fact that passes some tests and fails others.

A *fact* is a property of a device, and a *test* is a condition on one fact, such as
``compute_units: ">=8"``. ``logic`` breaks a policy's conditions down into tests, and then calls
`value_for` on each fact. A test's *terms* are the words, patterns or bounds that it compares with.

A fact can have endlessly many values, but a few tests can tell only a few of them apart. For
example, ``>=8`` and ``<16`` cut the numbers into three regions. So it is enough to try one value
from each region.

Lint reports a rule as dead if no value is found. So `ImpossibleError` must be a proof. A value that
is returned is only a best effort, and may still fail a test.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..facts.table import FACTS, Fact, Kind
from ..language.conditions import FactTest, NameTest, telling_versions
from ..language.patterns import matches_whole_words

# In a made-up text, the next two stand for any characters that no pattern mentions.
# This goes around a pattern that may match anywhere. It is no letter, so it ends a word.
_EDGE = "\0"
# This takes the place of any other `*`. It is a letter, since the text may go on in the same word.
_GAP = "\N{RUNIC LETTER X}"


class ImpossibleError(Exception):
    """It is certain that no value of the fact fits the tests."""


def value_for(name: str, must_pass: Sequence[FactTest], must_fail: Sequence[FactTest]) -> Any:
    """Return a value of the fact ``name`` that passes and fails the tests given.

    None stands for an unknown fact. Raises ImpossibleError if no value can exist.

    >>> from clpolicy.language.conditions import is_one_of
    >>> value_for("vendor", [is_one_of("vendor", "amd", "intel")], [is_one_of("vendor", "amd")])
    'intel'
    """
    fact = FACTS[name]
    if not must_pass:
        return None  # An unknown fact fails every test.

    if fact.kind is Kind.TOKENS:
        # Such a fact is a set of names, as `extensions` is. More names can only pass more tests, so
        # the fewest that are needed are the best try.
        needed: list[str] = []
        for test in must_pass:
            needed += test.terms
        return _first_that_fits([tuple(needed)], [], must_fail)

    if fact.kind is Kind.TEXT:
        return _text_for(name, must_pass, must_fail)

    samples = list(_samples(fact, [*must_pass, *must_fail]))
    if fact.is_list:
        # A list passes a test if any item does, so each test may be passed by another item.
        items = [_first_that_fits(samples, [test], must_fail) for test in must_pass]
        return tuple(dict.fromkeys(items))
    return _first_that_fits(samples, must_pass, must_fail)


def _first_that_fits(
    values: Iterable[Any], must_pass: Sequence[FactTest], must_fail: Sequence[FactTest]
) -> Any:
    """Return the first of ``values`` that fits the tests. Raise ImpossibleError if none does."""
    for value in values:
        is_ruled_out = any(_surely_accepts(test, value) for test in must_fail)
        if not is_ruled_out and all(test.accepts(value) for test in must_pass):
            return value
    raise ImpossibleError


def _text_for(name: str, must_pass: Sequence[FactTest], must_fail: Sequence[FactTest]) -> Any:
    """Make up a text. The terms of its tests are patterns, in which ``*`` matches anything."""
    # A test with no wildcard lists all texts that are possible. That does not hold for `name`,
    # whose tests also try the board's name, so that two tests can be passed by two texts.
    if name != "name":
        for test in must_pass:
            if not any("*" in pattern for pattern in test.terms):
                return _first_that_fits(test.terms, must_pass, must_fail)

    # For each test, take the least text that one of its patterns matches. If even that text is
    # ruled out, so is every other text that the pattern matches. Most patterns look for a
    # substring, so joining those texts is the best try at passing all tests at once.
    pieces = []
    for test in must_pass:
        pieces.append(_first_that_fits(map(_least_text, test.terms), [], must_fail))
    return "".join(pieces)


def _least_text(pattern: str) -> str:
    """Return a text that matches the pattern, and has nothing else that a test could look for."""
    text = pattern
    if len(pattern) > 1 and pattern.startswith("*") and pattern.endswith("*"):
        text = f"{_EDGE}{pattern[1:-1]}{_EDGE}"
    return text.replace("*", _GAP)


def _surely_accepts(test: FactTest, value: Any) -> bool:
    """Return True if the test accepts the value on every machine.

    What a test of a name means depends on the machine. ``A10`` matches an A100, unless the machine
    also has an A10. So only a match of whole words is sure.
    """
    if isinstance(test, NameTest):
        return any(matches_whole_words(pattern, value) for pattern in test.terms)
    return test.accepts(value)


def _samples(fact: Fact, tests: Sequence[FactTest]) -> Iterator[Any]:
    """Yield one value from each region that the tests can tell apart."""
    terms: list[Any] = []
    for test in tests:
        terms += test.terms

    if fact.kind in (Kind.VERSION, Kind.VERSIONS):
        yield from telling_versions(tests)
    elif fact.kind is Kind.SIZE or fact.whole:
        # Take each bound and the next integer. Zero stands for all that lies below the bounds.
        bounds = {math.floor(comparison.bound) for comparison in terms}
        for bound in sorted({0} | bounds):
            yield bound
            yield bound + 1
    elif fact.kind is Kind.NUMBER:
        # Take each bound, a number between each two, and a number above them all.
        points = sorted({0} | {comparison.bound for comparison in terms})
        yield from points
        for lower, upper in pairwise(points):
            yield (lower + upper) / 2
        yield 2 * points[-1] + 1
    else:
        # A test of a word, a flag or an id lists the values that pass it.
        yield from terms
