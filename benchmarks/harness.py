"""Timing contenders in turns, so that a drifting machine treats them alike."""

import statistics
import time
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    relation: str  # of the value to the target: "<=" or ">="
    target: float | None
    detail: str
    seconds: tuple[float, ...] = ()  # of which the value is the ratio

    @property
    def is_met(self):
        if self.target is None:
            return True
        return self.value <= self.target if self.relation == "<=" else self.value >= self.target

    def __str__(self):
        goal = "" if self.target is None else f" (target {self.relation} {self.target:g})"
        verdict = "      " if self.target is None else "met   " if self.is_met else "MISSED"
        return f"{verdict} {self.name}: {self.value:.3g}{goal}; {self.detail}"


def timings(rounds, **contenders):
    """Each contender's seconds in each round, after one round to warm up."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: seconds[1:] for name, seconds in times.items()}


def medians(rounds, **contenders):
    return {name: statistics.median(times) for name, times in timings(rounds, **contenders).items()}


def ratio(name, seconds, against, relation, target):
    detail = f"{duration(seconds)} against {duration(against)}"
    return Figure(name, seconds / against, relation, target, detail, (seconds, against))


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e3), ("us", 1e6)):
        if seconds * scale >= 1:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def paired_ratio(name, times, against, relation, target):
    """Take the ratio round by round: a shared machine changes speed by more than is measured."""
    value = statistics.median(ours / theirs for ours, theirs in zip(times, against, strict=True))
    medians = statistics.median(times), statistics.median(against)
    return Figure(name, value, relation, target, " against ".join(map(duration, medians)))
