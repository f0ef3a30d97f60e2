"""Conditions over a device's facts. Each condition can say whether it holds, and why not.

A *fact* is one property of a device, such as its ``vendor``. A *test* looks at one fact. A
*condition* is a test, or a tree of tests that are joined by `AllOf`, `AnyOf` and `Not`. Policies
are read into conditions, and so are *selectors* such as ``"gpu"``, by which a user names devices.
The evaluator tries conditions on devices, and lint reasons about them.

Every condition has the same three operations:

    >>> from clpolicy.facts.table import Facts
    >>> condition = AllOf((is_one_of("type", "gpu"), Not(is_one_of("vendor", "intel"))))
    >>> cpu = Facts(type=("cpu",), vendor="amd")
    >>> condition.holds(cpu)
    False
    >>> condition.failures(cpu)
    ['type is cpu, needs gpu']
    >>> str(condition)
    'type gpu and not (vendor intel)'

``failures`` gives the reasons that an explanation shows, and is empty if the condition holds.

A test of a fact that is unknown is false, whatever the test asks for.
"""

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

# The keys that a condition may have in a policy.
CONDITION_KEYS = (*FACTS, "passes", "any", "all", "not")

OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}

_LONGEST_CONDITION_SHOWN = 200  # in characters


class Comparison(NamedTuple):
    """One comparison of a number, a size or a version with a bound, such as ``>=8``."""

    operator: str  # a key of `OPERATORS`
    bound: float | Version

    def accepts(self, value: Any) -> bool:
        """Return True if ``value`` passes the comparison.

        A version is compared only as deep as the bound is written:

        >>> Comparison("==", (535,)).accepts("535.104.05")
        True
        """
        if isinstance(self.bound, tuple):
            value = to_depth(leading_version(value), len(self.bound))
        return OPERATORS[self.operator](value, self.bound)


@dataclass(frozen=True, repr=False)
class FactTest:
    """A test of one fact. Each subclass tests the facts of some kinds.

    Two tests are equal if they test the same thing, however and wherever they were written.
    """

    fact: str
    terms: tuple[Any, ...]  # what the value is compared with; each subclass says what they are
    typed: str = field(compare=False)  # what the test asks for, in the form that messages show
    at: Position = field(compare=False, default=Position())
    # Each item of the test's value as it was typed, with its position, for lint to point at.
    items: tuple[tuple[str, Position], ...] = field(compare=False, default=())

    def accepts(self, value: Any) -> bool:
        """Return True if a known value of the fact passes the test."""
        raise NotImplementedError

    def holds(self, device: Facts) -> bool:
        """Return True if the device's value is known, and passes the test."""
        value = getattr(device, self.fact)
        return value is not None and self.accepts(value)

    def failures(self, device: Facts) -> list[str]:
        """Return the reasons why the test fails for the device, or an empty list if it holds."""
        if self.holds(device):
            return []
        return [f"{self.actual(device)}, needs {self.typed}"]

    def actual(self, device: Facts) -> str:
        """Say what the device has for the tested fact, as in ``type is cpu``."""
        value = format_value(FACTS[self.fact], getattr(device, self.fact))
        return f"{self.fact} is {value}"

    def __str__(self) -> str:
        return f"{self.fact} {self.typed}"


class TextTest(FactTest):
    """A test of a text. The terms are patterns (see `patterns.py`), of which one must match."""

    def accepts(self, value: str) -> bool:
        text = normalised(value)
        return any(matches(pattern, text) for pattern in self.terms)


@dataclass(frozen=True, repr=False)
class NameTest(TextTest):
    """A test of ``name`` or ``board``, whose meaning depends on the machine.

    ``A10`` is found in the name ``A100`` too. But on a machine that also has an A10, the test must
    mean only that card. `names.py` looks at the machine, and notes such cases in ``whole_words``.
    """

    # Each pair is a pattern and a type of device. For a device of that type, the pattern must match
    # whole words. The set is empty until the test has been resolved on a machine.
    whole_words: frozenset[tuple[str, str]] = frozenset()

    def holds(self, device: Facts) -> bool:
        types = device.type or ()  # Lint's made-up devices have no type.
        for pattern in self.terms:
            needs_whole_words = any((pattern, type) in self.whole_words for type in types)
            match = matches_whole_words if needs_whole_words else matches
            for text in self.texts_of(device):
                if match(pattern, text):
                    return True
        return False

    def failures(self, device: Facts) -> list[str]:
        reasons = super().failures(device)
        # If the device's name does contain the text, the plain reason would look like a bug.
        if reasons and any(map(self.accepts, self.texts_of(device))):
            return [f"{reasons[0]} as whole words, since another device has that name"]
        return reasons

    def texts_of(self, device: Facts) -> list[str]:
        """Return the normalised texts to search. A test of ``name`` tries the board too."""
        texts = [getattr(device, self.fact), device.board]
        return [normalised(text) for text in texts if text]


class ChoiceTest(FactTest):
    """A test of a word, a flag or an identity. The terms are the values that pass."""

    def accepts(self, value: Any) -> bool:
        # A device may have several types, and then one of them is enough.
        if isinstance(value, tuple):
            return any(word in self.terms for word in value)
        return value in self.terms

    def holds(self, device: Facts) -> bool:
        # An id that was saved before a driver changed its spelling of a name must still work.
        if self.fact == "id" and self.accepts(device.former_ids):
            return True

        # A maker that clpolicy has no word for goes by the driver's own text.
        if self.fact == "vendor" and not device.vendor and device.vendor_name:
            return normalised(device.vendor_name) in map(normalised, self.terms)

        return super().holds(device)


class TokensTest(FactTest):
    """A test of a set of names, such as ``extensions``.

    The terms are names in lower case, and the device must have all of them.
    """

    def accepts(self, value: tuple[str, ...]) -> bool:
        return _lowercase_set(value).issuperset(self.terms)

    # A device has dozens of extensions. So where they can, the two methods below name only the
    # tokens that the test is about.

    def failures(self, device: Facts) -> list[str]:
        tokens = getattr(device, self.fact)
        if tokens is None:
            return super().failures(device)

        missing = [token for token in self.terms if token not in _lowercase_set(tokens)]
        if not missing:
            return []
        return [f"{self.fact} lacks {series(missing)}"]

    def actual(self, device: Facts) -> str:
        if self.holds(device):
            return f"{self.fact} has {self.typed}"
        return super().actual(device)


class RangeTest(FactTest):
    """A test of a number, a size or a version. The terms are comparisons, which must all pass."""

    def accepts(self, value: Any) -> bool:
        # Where a device supports several versions, one of them must pass every comparison.
        if isinstance(value, tuple):
            return any(map(self.accepts, value))
        return all(comparison.accepts(value) for comparison in self.terms)


@dataclass(frozen=True, repr=False)
class AllOf:
    """Holds if all of its parts hold. With no parts, it holds for every device."""

    parts: tuple[Condition, ...] = ()

    def holds(self, device: Facts) -> bool:
        """Return True if no part fails for the device."""
        return all(part.holds(device) for part in self.parts)

    def failures(self, device: Facts) -> list[str]:
        """Return the reasons of every part that fails, and not only those of the first."""
        reasons = []
        for part in self.parts:
            reasons += part.failures(device)
        return reasons

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts)) or "any device"


@dataclass(frozen=True, repr=False)
class AnyOf:
    """Holds if at least one of its parts holds. With no parts, it holds for no device."""

    parts: tuple[Condition, ...]

    def holds(self, device: Facts) -> bool:
        """Return True if some part holds for the device."""
        return any(part.holds(device) for part in self.parts)

    def failures(self, device: Facts) -> list[str]:
        """Return one reason that says why each part fails, or an empty list if a part holds."""
        explanations = []
        for part in self.parts:
            reasons = part.failures(device)
            if not reasons:
                return []
            explanations.append(" and ".join(reasons))
        return [f"no alternative holds ({'; '.join(explanations)})"]

    def __str__(self) -> str:
        return f"({' or '.join(map(str, self.parts))})"


@dataclass(frozen=True, repr=False)
class Not:
    """Negates a condition. A test of an unknown fact is false, so its negation is true."""

    part: Condition

    def holds(self, device: Facts) -> bool:
        """Return True if the negated condition fails for the device."""
        return not self.part.holds(device)

    def failures(self, device: Facts) -> list[str]:
        """Return one reason that shows each tested fact, or an empty list if the negation holds."""
        if self.holds(device):
            return []

        # Several tests may look at the same fact, which is then shown only once.
        actual_values = dict.fromkeys(test.actual(device) for test in tests_in(self.part))
        needed = f"needs {shorten(str(self), _LONGEST_CONDITION_SHOWN)}"
        return [", ".join([*actual_values, needed])]

    def __str__(self) -> str:
        return f"not ({self.part})"


class Passes(Not):
    """The condition ``passes: NAME``, which asks that a device gets a check right.

    A *check* is a kernel that the policy defines. This condition negates a test that the check's
    name is among the device's ``failed_checks``. So a check that has not been run counts as passed.
    """

    def failures(self, device: Facts) -> list[str]:
        if self.holds(device):
            return []
        return [f"fails the check {self._name}"]

    @property
    def _name(self) -> str:
        """The check's name as it was typed, which the only test inside holds."""
        return next(tests_in(self.part)).typed

    def __str__(self) -> str:
        return f"passes {self._name}"


Condition = FactTest | AllOf | AnyOf | Not
ALWAYS = AllOf()  # the condition that every device meets


def both(first: Condition, second: Condition) -> AllOf:
    """Return a condition that holds where ``first`` and ``second`` both hold.

    The result is flat, so that any number of conditions can be joined without deep nesting.
    """
    parts: list[Condition] = []
    for condition in (first, second):
        if isinstance(condition, AllOf):
            parts += condition.parts
        else:
            parts.append(condition)
    return AllOf(tuple(parts))


def is_one_of(fact: str, *values: object) -> ChoiceTest:
    """Return a test that a word, a flag or an identity has one of ``values``.

    The values must already be in their standard spelling, such as ``nvidia``.
    """
    words = [str(value).lower() for value in values]
    return ChoiceTest(fact, values, series(words, "or"))


def tests_in(condition: Condition, negated: bool = True) -> Iterator[FactTest]:
    """Yield every test in a condition. With ``negated=False``, skip the tests under a ``not``."""
    if isinstance(condition, FactTest):
        yield condition
    elif isinstance(condition, Not):
        if negated:
            yield from tests_in(condition.part)
    else:
        for part in condition.parts:
            yield from tests_in(part, negated)


def decided(condition: Condition, outcome_of: Callable[[FactTest], bool | None]) -> bool | None:
    """Evaluate a condition, with the outcome of each test given by ``outcome_of``.

    An outcome of None means that the test could go either way. The result is None if it depends on
    such a test:

    >>> gpu, amd = is_one_of("type", "gpu"), is_one_of("vendor", "amd")
    >>> outcomes = {gpu: True, amd: None}
    >>> print(decided(AnyOf((gpu, amd)), outcomes.get), decided(AllOf((gpu, amd)), outcomes.get))
    True None
    """
    if isinstance(condition, FactTest):
        return outcome_of(condition)

    if isinstance(condition, Not):
        outcome = decided(condition.part, outcome_of)
        if outcome is None:
            return None
        return not outcome

    # One true part decides an `any`, and one false part decides an `all`.
    decisive_outcome = isinstance(condition, AnyOf)
    outcomes = {decided(part, outcome_of) for part in condition.parts}
    if decisive_outcome in outcomes:
        return decisive_outcome
    if None in outcomes:
        return None
    return not decisive_outcome


def with_tests_changed(condition: Condition, change: Callable[[FactTest], FactTest]) -> Condition:
    """Return a copy of the condition, with the result of ``change`` in place of each test."""
    if isinstance(condition, FactTest):
        return change(condition)

    # `replace` keeps the class of a subclass, such as `Passes`.
    if isinstance(condition, Not):
        return replace(condition, part=with_tests_changed(condition.part, change))
    parts = tuple(with_tests_changed(part, change) for part in condition.parts)
    return replace(condition, parts=parts)


def telling_versions(tests: Iterable[FactTest]) -> Iterator[str]:
    """Yield one version from each range of versions that ``tests`` can tell apart.

    The tests must be of a fact that is a version. A comparison can change its outcome only at its
    bound, and at the version that follows the bound. So trying these versions, and the lowest
    version of all, is as good as trying every version.

    >>> list(telling_versions([RangeTest("opencl_version", (Comparison(">", (1, 2)),), ">1.2")]))
    ['0', '1', '1.2', '1.3']
    """
    bounds = [(0,)]
    for test in tests:
        for comparison in test.terms:
            bounds.append(comparison.bound)

    for bound in bounds:
        following = (*bound[:-1], bound[-1] + 1)
        yield ".".join(map(str, bound))
        yield ".".join(map(str, following))


# A device's long list of extensions is tested again and again, so the set is made only once.
@lru_cache(maxsize=1024)
def _lowercase_set(tokens: tuple[str, ...]) -> frozenset[str]:
    return frozenset(token.lower() for token in tokens)
