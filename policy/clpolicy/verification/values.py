"""A value of one fact that passes some tests and fails others, if there is one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..facts.table import FACTS, Fact, Kind
from ..language.conditions import FactTest, NameTest, telling_versions
from ..language.patterns import matches_whole_words

# These stand for any text that no pattern mentions: around a substring, and for a `*` inside it.
_EDGE = "\0"
_GAP = "\N{RUNIC LETTER X}"  # It is a letter, since the text may go on with the same word.


class ImpossibleError(Exception):
    """No value does."""


def value_for(name: str, passed: Sequence[FactTest], failed: Sequence[FactTest]) -> Any:
    """Raises `ImpossibleError` only if that is certain. The value itself is a best effort."""
    fact = FACTS[name]
    if not passed:
        return None  # an unknown fact fails every test

    def first(candidates: Sequence[Any], tests: Sequence[FactTest]) -> Any:
        for value in candidates:
            is_ruled_out = any(_surely_accepts(test, value) for test in failed)
            if not is_ruled_out and all(test.accepts(value) for test in tests):
                return value
        raise ImpossibleError

    if fact.kind is Kind.TOKENS:
        return first([tuple(token for test in passed for token in test.terms)], [])
    if fact.kind is Kind.TEXT:
        exact = [t for t in passed if not any("*" in pattern for pattern in t.terms)]
        if exact and name != "name":  # where a second text could be the board's
            return first(exact[0].terms, passed)
        # The least that a pattern says: if even that is ruled out, all that it matches is.
        return "".join(first(list(map(_least_text, t.terms)), []) for t in passed)
    candidates = list(_candidates(fact, [*passed, *failed]))
    if fact.is_list:  # each test may be passed by another item
        return tuple(dict.fromkeys(first(candidates, [test]) for test in passed))
    return first(candidates, passed)


def _least_text(pattern: str) -> str:
    is_a_substring = len(pattern) > 1 and pattern[0] == pattern[-1] == "*"
    text = f"{_EDGE}{pattern[1:-1]}{_EDGE}" if is_a_substring else pattern
    return text.replace("*", _GAP)


def _surely_accepts(test: FactTest, value: Any) -> bool:
    """Return True if the test holds on every machine. Beside an A10, `A10` is no A100's name."""
    if isinstance(test, NameTest):
        return any(matches_whole_words(pattern, value) for pattern in test.terms)
    return test.accepts(value)


def _candidates(fact: Fact, tests: Sequence[FactTest]) -> Iterator[Any]:
    """One value from each region that the tests can tell apart."""
    terms = [term for test in tests for term in test.terms]
    if fact.kind in (Kind.VERSION, Kind.VERSIONS):
        yield from telling_versions(tests)
    elif fact.kind is Kind.SIZE or fact.whole:
        bounds = {0, *(math.floor(term.bound) for term in terms)}
        yield from (n for bound in sorted(bounds) for n in (bound, bound + 1))
    elif fact.kind is Kind.NUMBER:
        points = sorted({0, *(term.bound for term in terms)})
        yield from (*points, *((a + b) / 2 for a, b in pairwise(points)), 2 * points[-1] + 1)
    else:
        yield from terms
