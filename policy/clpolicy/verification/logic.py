"""Whether any device can meet some conditions. It says no only when that is certain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..facts.table import Facts
from ..language.conditions import AllOf, Condition, FactTest, Not
from .values import ImpossibleError, value_for

_MOST_STEPS = 2000
_MOST_COVERS = 16
_NOTHING_KNOWN = Facts(name=None)  # type: ignore[arg-type]

_Goal = tuple[Condition, bool]  # a condition, and what it must come to
_Tests = dict[str, tuple[tuple[FactTest, ...], tuple[FactTest, ...]]]  # passed and failed, by fact


def is_impossible(*conditions: Condition) -> bool:
    return example(conditions) is None


def example(conditions: Sequence[Condition]) -> Facts | None:
    """None if no device meets them all; otherwise one that does, as far as could be found out."""
    branches: list[tuple[list[_Goal], list[list[_Goal]], _Tests, dict[str, Any]]] = [
        ([(condition, True) for condition in conditions], [], {}, {})
    ]
    for _ in range(_MOST_STEPS):
        if not branches:
            return None
        goals, choices, tests, values = branches.pop()
        choices, tests, values = choices.copy(), tests.copy(), values.copy()
        try:
            for fact in _assume(goals, choices, tests):
                values[fact] = value_for(fact, *tests[fact])
        except ImpossibleError:
            continue
        if not choices:
            return replace(_NOTHING_KNOWN, **values)
        choices.sort(key=len, reverse=True)
        branches += [([goal], choices[:-1], tests, values) for goal in reversed(choices[-1])]
    return _NOTHING_KNOWN


def _assume(goals: list[_Goal], choices: list[list[_Goal]], tests: _Tests) -> set[str]:
    """Break goals down into tests and choices. Returns the facts that got new tests."""
    touched = set()
    while goals:
        condition, truth = goals.pop()
        if isinstance(condition, FactTest):
            passed, failed = tests.get(condition.fact, ((), ()))
            tests[condition.fact] = (
                ((*passed, condition), failed) if truth else (passed, (*failed, condition))
            )
            touched.add(condition.fact)
        elif isinstance(condition, Not):
            goals.append((condition.part, not truth))
        elif isinstance(condition, AllOf) == truth or len(condition.parts) == 1:
            goals += [(part, truth) for part in condition.parts]
        else:
            choices.append([(part, truth) for part in condition.parts])
    return touched


def covering(conditions: Sequence[Condition], covers: Sequence[Condition]) -> list[int] | None:
    """Positions of covers of which one holds wherever the conditions do; None if there are none.

    A cover is brought in only when it catches an example, so most never reach the solver.
    """
    used: list[int] = []
    while (device := example([*conditions, *(Not(covers[i]) for i in used)])) is not None:
        caught = next((i for i, cover in enumerate(covers) if cover.holds(device)), None)
        if caught is None or caught in used or len(used) == _MOST_COVERS:
            return None
        used.append(caught)
    alone = next(([i] for i in used if is_impossible(*conditions, Not(covers[i]))), None)
    return alone or sorted(used)
