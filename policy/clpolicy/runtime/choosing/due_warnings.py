"""Which warnings are due about devices and checks that have failed. This module is pure.

A user should hear of a broken device once, and only if it has made a difference. So each warning is
returned under its *subject*, which is a device's id, or the pair of "check" and the name of one of
the policy's checks. The caller issues the warnings, and adds their subjects to `State.warned_of`.

A *check* is a test kernel of the policy's own, and the *health check* is clpolicy's. `loop.py` asks
for warnings after each health check, and again when it has finished choosing. `deciding.py` stores
the result of `warnings_at_the_end` with its decision, for the processes that reuse the decision.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from ...evaluation.evaluator import Outcome
from ...frozen import EMPTY
from .knowledge import why_it_never_builds
from .state import State


def warnings_after_checking(state: State, ids: Sequence[str]) -> dict[object, str]:
    """Return a warning for each of these devices that has just failed the health check.

    A device that may be tried again gets no warning yet. That is so if another process's lease on
    it has only just ended, since that process may still be letting go of the device. It is also so
    if the device is *busy*, which means that it refuses a context, and a role can wait for it.
    """
    given_up = {id for id in ids if not state.is_in_handover(id)}
    if state.evaluators.policy.may_wait:
        given_up.difference_update(state.knowledge.busy)
    return _warnings_of_devices(state, given_up)


def warnings_at_the_end(state: State, outcome: Outcome) -> dict[object, str]:
    """Return the warnings that are still due once ``outcome`` is final.

    They tell of each check that builds on no device, and of each device that a role would have
    preferred if the device had worked.
    """
    warnings: dict[object, str] = {}
    for name in state.evaluators.policy.checks:
        why = why_it_never_builds(name, state.knowledge.checks)
        if why and ("check", name) not in state.warned_of:
            warnings["check", name] = why

    # Finding the preferred devices takes another evaluation, so skip it if no warning can follow.
    if state.knowledge.problems.keys() - state.warned_of:
        passed_over = _passed_over(state, outcome)
        # A role would wait for the `awaited` devices, but may not. Its error will name them.
        if outcome.plan.why_no_wait:
            passed_over -= outcome.awaited
        warnings |= _warnings_of_devices(state, passed_over)
    return warnings


def _warnings_of_devices(state: State, ids: Container[str]) -> dict[object, str]:
    """Return a warning for each of these devices that has a problem, and has not had a warning."""
    reasons = state.knowledge.reasons
    machine = state.knowledge.listed

    warnings: dict[object, str] = {}
    for device in machine.devices:
        id = device.id
        if id in ids and id in reasons and id not in state.warned_of:
            (warning,) = machine.problems_of({id: reasons[id]})
            warnings[id] = warning
    return warnings


def _passed_over(state: State, outcome: Outcome) -> set[str]:
    """Return the ids that a role would have preferred to what it got, had all devices worked."""
    if_all_worked = state.outcome_under(state.knowledge._replace(problems=EMPTY))

    ids = set()
    for name, role in if_all_worked.plan.items():
        got = {option.device.id for option in outcome.chosen[name]}
        # Add the devices that the role would have had,
        for candidate in role.chosen:
            if candidate.facts.id not in got:
                ids.add(candidate.facts.id)
        # and all that would have ranked above the best device that it did get.
        for candidate in role.candidates:
            if candidate.facts.id in got:
                break
            ids.add(candidate.facts.id)
    return ids
