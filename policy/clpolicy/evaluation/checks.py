"""Work out which of a policy's checks have to be run.

A *check* is a kernel of the policy's own that a device must get right. Conditions ask for one with
``passes``. Running a check means building it in a child process, which is slow. So a check counts
as passed until it has been run, and it is run only where its failure would change the choice.

`runtime/choosing/steps.py` calls these functions. It finds out what a failure would change by
placing the roles again as if the check had failed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

from ..language.conditions import Condition, FactTest, Not
from ..language.model import Policy
from .evaluator import Outcome
from .variants import expected_variants

# The number of combinations doubles with each check, and each one costs a placement.
_MOST_TO_COMBINE = 5


def choice_in(outcome: Outcome) -> object:
    """Return all that a check can change, as a value to compare with that of another outcome.

    That is each role's devices, with their rules, their settings and their variants of programs.
    """
    choice = []
    for role, options in outcome.chosen.items():
        for option in options:
            variants = expected_variants(outcome.plan.policy, role, option.device)
            choice.append(
                (role, option.device.id, option.rule.name, option.rule.settings, variants)
            )
    return choice


def can_gain_by_failing(policy: Policy, selectors: Iterable[Condition]) -> bool:
    """Return True if failing a check could move a device up, as under ``not: {passes: X}``.

    If not, a device that has lost would lose whatever its checks gave, so only the chosen devices
    need checking. ``selectors`` are the conditions by which the user has named devices for roles.
    """
    # A device gains by meeting a wanted condition, and by not meeting an unwanted one.
    wanted = list(selectors)
    unwanted = [denial.match for denial in policy.deny]
    for role in policy.roles.values():
        wanted.append(role.require)
        wanted += [rule.match for rule in role.rules]
        for preference in role.prefer:
            if isinstance(preference.subject, str):  # It names a fact, and is no condition.
                continue
            if preference.weight > 0:
                wanted.append(preference.subject)
            else:
                unwanted.append(preference.subject)

    if any(_rewards_a_failure(condition, is_wanted=True) for condition in wanted):
        return True
    return any(_rewards_a_failure(condition, is_wanted=False) for condition in unwanted)


def deciding_checks(
    untried: Sequence[str], would_change: Callable[[Sequence[str]], bool]
) -> Sequence[str]:
    """Return the checks to run next on one device. The result is empty if no check matters.

    ``would_change`` tells whether the choice would change if all of some checks failed.

    >>> deciding_checks(["a", "b", "c"], lambda failed: "b" in failed)
    ['b']

    Some checks matter only if they all fail, as under ``any``. Those are run one at a time, since
    the first that passes makes the others needless:

    >>> deciding_checks(["a", "b", "c"], lambda failed: "a" in failed and "b" in failed)
    ('b',)
    """
    deciding_alone = [name for name in untried if would_change([name])]
    if deciding_alone:
        return deciding_alone

    for group in _groups(untried):
        if would_change(group):
            return group[-1:]
    return ()


def _groups(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield groups of two or more checks, smallest first. Of many checks, yield only prefixes."""
    for size in range(2, len(names) + 1):
        if len(names) <= _MOST_TO_COMBINE:
            yield from combinations(names, size)
        else:
            yield names[:size]


def _rewards_a_failure(condition: Condition, is_wanted: bool) -> bool:
    """Return True if a failed check can turn the condition in a device's favour.

    ``is_wanted`` says whether the device gains by meeting the condition. ``passes: X`` is stored as
    the negation of a test that the fact ``failed_checks`` holds X.
    """
    if isinstance(condition, FactTest):
        return is_wanted and condition.fact == "failed_checks"
    if isinstance(condition, Not):
        return _rewards_a_failure(condition.part, not is_wanted)
    return any(_rewards_a_failure(part, is_wanted) for part in condition.parts)
