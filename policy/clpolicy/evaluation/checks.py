"""Which of a policy's checks have to be run: only those whose failure would change the choice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations

from ..language.conditions import Condition, FactTest, Not
from ..language.model import Policy
from .evaluator import Outcome
from .variants import expected_variants

_MOST_TO_COMBINE = 5


def choice_in(outcome: Outcome) -> object:
    """Return all that a check can change: each role's devices, rules, settings and variants."""
    policy = outcome.plan.policy
    return [
        (role, o.device.id, o.rule.name, o.rule.settings, expected_variants(policy, role, o.device))
        for role, chosen in outcome.chosen.items()
        for o in chosen
    ]


def can_gain_by_failing(policy: Policy, selectors: Iterable[Condition]) -> bool:
    """Whether failing a check can move a device up. If not, only the chosen ones need checking."""
    wanted, unwanted = list(selectors), [denial.match for denial in policy.deny]
    for role in policy.roles.values():
        wanted += [role.require, *(rule.match for rule in role.rules)]
        for subject, weight, *_ in role.prefer:
            if not isinstance(subject, str):
                (wanted if weight > 0 else unwanted).append(subject)
    return any(_wants_a_failure(c, True) for c in wanted) or any(
        _wants_a_failure(c, False) for c in unwanted
    )


def deciding_checks(
    untried: Sequence[str], would_change: Callable[[Sequence[str]], bool]
) -> Sequence[str]:
    """Return the checks to run next on one device; none if no outcome of theirs matters."""
    if alone := [name for name in untried if would_change([name])]:
        return alone
    # Checks that matter only together are run one by one, since the first pass may settle it.
    return next((names[-1:] for names in _groups(untried) if would_change(names)), ())


def _groups(names: Sequence[str]) -> Iterator[Sequence[str]]:
    for size in range(2, len(names) + 1):
        yield from combinations(names, size) if len(names) <= _MOST_TO_COMBINE else [names[:size]]


def _wants_a_failure(condition: Condition, is_wanted: bool) -> bool:
    if isinstance(condition, FactTest):
        return is_wanted and condition.fact == "failed_checks"
    if isinstance(condition, Not):
        return _wants_a_failure(condition.part, not is_wanted)
    return any(_wants_a_failure(part, is_wanted) for part in condition.parts)
