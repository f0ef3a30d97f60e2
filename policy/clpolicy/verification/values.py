"""A value of one fact that passes some tests and fails others, if there is one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..facts.table import FACTS, Fact, Kind
from ..language.conditions import FactTest

_GAP = "\0"  # stands for any text that no pattern mentions


class ImpossibleError(Exception):
    """No value does."""


def value_for(name: str, passed: Sequence[FactTest], failed: Sequence[FactTest]) -> Any:
    """Raises `ImpossibleError` only if that is certain. The value itself is a best effort."""
    fact = FACTS[name]
    if not passed:
        return None  # an unknown fact fails every test

    def first(candidates: Sequence[Any], tests: Sequence[FactTest]) -> Any:
        for value in candidates:
            if all(t.accepts(value) for t in tests) and not any(t.accepts(value) for t in failed):
                return value
        raise ImpossibleError

    if fact.kind is Kind.TOKENS:
        return first([tuple(token for test in passed for token in test.terms)], [])
    if fact.kind is Kind.TEXT:
        exact = [t for t in passed if not any("*" in pattern for pattern in t.terms)]
        if exact and name != "name":  # where a second text could be the board's
            return first(exact[0].terms, passed)
        # The least that a pattern says: if even that is ruled out, all that it matches is.
        return "".join(first([p.replace("*", _GAP) for p in t.terms], []) for t in passed)
    candidates = list(_candidates(fact, [*passed, *failed]))
    if fact.is_list:  # each test may be passed by another item
        return tuple(dict.fromkeys(first(candidates, [test]) for test in passed))
    return first(candidates, passed)


def _candidates(fact: Fact, tests: Sequence[FactTest]) -> Iterator[Any]:
    """One value from each region that the tests can tell apart."""
    terms = [term for test in tests for term in test.terms]
    if fact.kind in (Kind.VERSION, Kind.VERSIONS):
        for version in [(0,), *(term.bound for term in terms)]:
            yield ".".join(map(str, version))
            yield ".".join(map(str, (*version[:-1], version[-1] + 1)))
    elif fact.kind is Kind.SIZE or fact.whole:
        bounds = {0, *(math.floor(term.bound) for term in terms)}
        yield from (n for bound in sorted(bounds) for n in (bound, bound + 1))
    elif fact.kind is Kind.NUMBER:
        points = sorted({0, *(term.bound for term in terms)})
        yield from (*points, *((a + b) / 2 for a, b in pairwise(points)), 2 * points[-1] + 1)
    else:
        yield from terms
