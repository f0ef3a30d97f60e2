"""Conditions over a device's facts. Each can say whether it holds, and why not."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..documents.findings import Position
from ..facts.table import FACTS, Facts
from ..facts.values import Version, format_value, leading_version, to_depth
from ..text import normalised, series, shorten
from .patterns import matches, matches_whole_words

CONDITION_KEYS = (*FACTS, "passes", "any", "all", "not")
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


class Comparison(NamedTuple):
    operator: str
    bound: float | Version

    def accepts(self, value: Any) -> bool:
        if isinstance(self.bound, tuple):
            value = to_depth(leading_version(value), len(self.bound))
        return OPERATORS[self.operator](value, self.bound)


@dataclass(frozen=True, repr=False)
class FactTest:
    """A test of one fact. It is false where the fact is unknown."""

    fact: str
    terms: tuple[Any, ...]
    typed: str = field(compare=False)
    at: Position = field(compare=False, default=Position())
    items: tuple[tuple[str, Position], ...] = field(compare=False, default=())  # as typed

    def accepts(self, value: Any) -> bool:
        raise NotImplementedError

    def holds(self, device: Facts) -> bool:
        value = getattr(device, self.fact)
        return value is not None and self.accepts(value)

    def failures(self, device: Facts) -> list[str]:
        return [] if self.holds(device) else [f"{self.actual(device)}, needs {self.typed}"]

    def actual(self, device: Facts) -> str:
        return f"{self.fact} is {format_value(FACTS[self.fact], getattr(device, self.fact))}"

    def __str__(self) -> str:
        return f"{self.fact} {self.typed}"


class TextTest(FactTest):
    """The terms are patterns, of which any will do."""

    def accepts(self, value: str) -> bool:
        text = normalised(value)
        return any(matches(pattern, text) for pattern in self.terms)


@dataclass(frozen=True, repr=False)
class NameTest(TextTest):
    """A test of `name` or `board`, whose meaning depends on the machine; see `names.py`."""

    # Each pair is a pattern and a type of device, for which that pattern must match whole words.
    whole_words: frozenset[tuple[str, str]] = frozenset()

    def holds(self, device: Facts) -> bool:
        types = device.type or ()  # Lint's made-up devices have no type.
        for pattern in self.terms:
            needs_whole_words = any((pattern, type) in self.whole_words for type in types)
            match = matches_whole_words if needs_whole_words else matches
            if any(match(pattern, text) for text in self.texts_of(device)):
                return True
        return False

    def failures(self, device: Facts) -> list[str]:
        reasons = super().failures(device)
        if reasons and any(map(self.accepts, self.texts_of(device))):
            return [f"{reasons[0]} as whole words, since another device has that name"]
        return reasons

    def texts_of(self, device: Facts) -> list[str]:
        """Return the normalised texts to search. A test of `name` tries the board too."""
        texts = [getattr(device, self.fact), device.board]
        return [normalised(text) for text in texts if text]


class ChoiceTest(FactTest):
    """For words, flags and identities. The terms are values, of which any will do."""

    def accepts(self, value: Any) -> bool:
        if isinstance(value, tuple):
            return any(word in self.terms for word in value)
        return value in self.terms

    def holds(self, device: Facts) -> bool:
        if self.fact == "id" and self.accepts(device.former_ids):
            return True
        if self.fact == "vendor" and not device.vendor and device.vendor_name:
            # A maker that clpolicy has no word for goes by the driver's text.
            return normalised(device.vendor_name) in map(normalised, self.terms)
        return super().holds(device)


class TokensTest(FactTest):
    """The terms are tokens in lower case, all of them needed."""

    def accepts(self, value: tuple[str, ...]) -> bool:
        return _folded(value).issuperset(self.terms)

    def failures(self, device: Facts) -> list[str]:
        tokens = getattr(device, self.fact)
        if tokens is None:
            return super().failures(device)
        missing = [token for token in self.terms if token not in _folded(tokens)]
        return [f"{self.fact} lacks {series(missing)}"] if missing else []

    def actual(self, device: Facts) -> str:
        return f"{self.fact} has {self.typed}" if self.holds(device) else super().actual(device)


class RangeTest(FactTest):
    """The terms are comparisons. Of several versions, one must pass them all."""

    def accepts(self, value: Any) -> bool:
        if isinstance(value, tuple):
            return any(map(self.accepts, value))
        return all(comparison.accepts(value) for comparison in self.terms)


@dataclass(frozen=True, repr=False)
class AllOf:
    """With no parts, it holds for every device."""

    parts: tuple[Condition, ...] = ()

    def holds(self, device: Facts) -> bool:
        return all(part.holds(device) for part in self.parts)

    def failures(self, device: Facts) -> list[str]:
        return [reason for part in self.parts for reason in part.failures(device)]

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts)) or "any device"


@dataclass(frozen=True, repr=False)
class AnyOf:
    """Alternatives."""

    parts: tuple[Condition, ...]

    def holds(self, device: Facts) -> bool:
        return any(part.holds(device) for part in self.parts)

    def failures(self, device: Facts) -> list[str]:
        alternatives = [part.failures(device) for part in self.parts]
        if not all(alternatives):
            return []
        return [f"no alternative holds ({'; '.join(map(' and '.join, alternatives))})"]

    def __str__(self) -> str:
        return f"({' or '.join(map(str, self.parts))})"


@dataclass(frozen=True, repr=False)
class Not:
    """Negates a condition. A test of an unknown fact is false, so its negation is true."""

    part: Condition

    def holds(self, device: Facts) -> bool:
        return not self.part.holds(device)

    def failures(self, device: Facts) -> list[str]:
        if self.holds(device):
            return []
        actual = dict.fromkeys(test.actual(device) for test in tests_in(self.part))
        return [", ".join([*actual, f"needs {shorten(str(self), 200)}"])]

    def __str__(self) -> str:
        return f"not ({self.part})"


class Passes(Not):
    """Holds unless a check is among the device's `failed_checks`. Its part is that test."""

    def failures(self, device: Facts) -> list[str]:
        return [] if self.holds(device) else [f"fails the check {self._name}"]

    @property
    def _name(self) -> str:
        return next(tests_in(self.part)).typed

    def __str__(self) -> str:
        return f"passes {self._name}"


Condition = FactTest | AllOf | AnyOf | Not
ALWAYS = AllOf()


def both(first: Condition, second: Condition) -> AllOf:
    """Join two conditions without nesting them, so that any number can be joined."""
    first_parts, second_parts = (c.parts if isinstance(c, AllOf) else (c,) for c in (first, second))
    return AllOf(first_parts + second_parts)


def is_one_of(fact: str, *values: object) -> ChoiceTest:
    return ChoiceTest(fact, values, series((str(value).lower() for value in values), "or"))


def tests_in(condition: Condition, negated: bool = True) -> Iterator[FactTest]:
    """Every test in a condition; with `negated=False`, only those under no `not`."""
    if isinstance(condition, FactTest):
        yield condition
    elif not isinstance(condition, Not):
        for part in condition.parts:
            yield from tests_in(part, negated)
    elif negated:
        yield from tests_in(condition.part)


def decided(condition: Condition, outcome_of: Callable[[FactTest], bool | None]) -> bool | None:
    """Return what the condition comes to, or None if that hangs on a test that gives None."""
    if isinstance(condition, FactTest):
        return outcome_of(condition)
    if isinstance(condition, Not):
        inner = decided(condition.part, outcome_of)
        return None if inner is None else not inner
    outcomes = {decided(part, outcome_of) for part in condition.parts}
    deciding = isinstance(condition, AnyOf)
    if deciding in outcomes:
        return deciding
    return None if None in outcomes else not deciding


def with_tests_changed(condition: Condition, change: Callable[[FactTest], FactTest]) -> Condition:
    """Return a copy of the condition, with the result of ``change`` in place of each test."""
    if isinstance(condition, FactTest):
        return change(condition)
    if isinstance(condition, Not):
        return replace(condition, part=with_tests_changed(condition.part, change))
    parts = tuple(with_tests_changed(part, change) for part in condition.parts)
    return replace(condition, parts=parts)


def telling_versions(tests: Iterable[FactTest]) -> Iterator[str]:
    """Yield one version from each range that these tests of a version can tell apart."""
    bounds = [comparison.bound for test in tests for comparison in test.terms]
    for bound in [(0,), *bounds]:
        following = (*bound[:-1], bound[-1] + 1)
        yield ".".join(map(str, bound))
        yield ".".join(map(str, following))


@lru_cache(maxsize=1024)
def _folded(tokens: tuple[str, ...]) -> frozenset[str]:
    return frozenset(token.lower() for token in tokens)
