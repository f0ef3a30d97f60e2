"""Compute the score that a role's ``prefer`` gives a device.

`ranking.py` uses the score to order the devices under one rule, and `explanation.py` shows the
facts behind it. A *fact* is a property of a device, such as ``gflops``.

The score is the sum of the points from each entry of ``prefer``, times the entry's weight:

* ``most: FACT`` gives ``log2(1 + value)``, so one point is worth one doubling. ``least: FACT`` is
  the same with a negative weight.
* ``match: CONDITION`` gives 1 if the condition holds, and otherwise 0.
* A fact that is a version gives a point for each step of its first number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..facts.table import FACTS, Facts
from ..facts.values import Version, leading_version
from ..language.model import Preference

_DECIMAL_PLACES = 6

# An unknown fact is scored as `Preference.unknown`. Under `least` that is 2**64, so that the device
# loses 64 points. A version's points are not a logarithm, and 2**64 points would swamp the rest of
# the sum. So the points of an unknown version are capped at this.
_BEYOND_ANY_VERSION = 10.0**6


def score_of(preferences: Sequence[Preference], device: Facts) -> float:
    """Return the score that the entries of a ``prefer`` give a device. Higher is better.

    >>> from clpolicy.facts.table import Facts
    >>> from clpolicy.language.model import Preference
    >>> score_of([Preference("compute_units", weight=2)], Facts(compute_units=15))
    8.0
    """
    # Rounding lets sums tie that differ only by the errors of floats. It would also lose the last
    # number of a long version, so the points of versions are added up separately.
    points = 0.0
    version_points = 0.0
    for preference in preferences:
        subject = preference.subject
        if not isinstance(subject, str):
            points += preference.weight * subject.holds(device)
            continue

        value = getattr(device, scored_fact(subject, device))
        if FACTS[subject].is_version:
            version_points += preference.weight * _points_of_versions(value, preference.unknown)
        else:
            if value is None:
                value = preference.unknown
            points += preference.weight * math.log2(1 + value)
    return round(points, _DECIMAL_PLACES) + version_points


def scored_fact(name: str, device: Facts) -> str:
    """Return the fact that is really scored where ``prefer`` names the fact ``name``.

    The estimated speed stands in for a measurement that was never made. Otherwise a new card would
    lose to any CPU that has been measured.

    >>> from clpolicy.facts.table import Facts
    >>> scored_fact("measured_gflops", Facts())
    'gflops'
    """
    if name.startswith("measured_gflops") and getattr(device, name) is None:
        return name.removeprefix("measured_")
    return name


def _points_of_versions(value: str | tuple[str, ...] | None, unknown: float) -> float:
    """Return the points of a fact that is a version, or of the highest if it lists several."""
    if not value:
        return min(unknown, _BEYOND_ANY_VERSION)
    if isinstance(value, tuple):
        return _points_of_version(max(map(leading_version, value)))
    return _points_of_version(leading_version(value))


def _points_of_version(version: Version) -> float:
    """Return the first number, plus a fraction below 1 that keeps the order of the later numbers.

    >>> versions = [(3,), (3, 0, 99), (3, 1), (3, 500), (4,)]
    >>> [round(_points_of_version(version), 2) for version in versions]
    [3.0, 3.08, 3.09, 3.98, 4.0]
    """
    # A number n owns the interval from n / (n + 10) up to where that of n + 1 begins. The numbers
    # after it choose a point inside that interval, in the same way.
    fraction = 0.0
    for number in reversed(version[1:]):
        low = number / (number + 10)
        high = (number + 1) / (number + 11)
        fraction = low + (high - low) * fraction
    return sum(version[:1]) + fraction  # The version is empty if its text has no number.
