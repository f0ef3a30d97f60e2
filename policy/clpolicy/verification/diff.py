"""Find the roles for which two policies choose differently on one machine.

The command ``clpolicy diff`` calls `changes` for each machine, to show what an edit of a policy
would do before it is released. A *role* is a use for a device, which a policy names. A *candidate*
is a device as a role would get it: with the rule that it matched, its settings and its lease.
"""

from __future__ import annotations

from typing import NamedTuple

from ..evaluation.candidates import Candidate
from ..evaluation.evaluator import Evaluator
from ..frozen import comparable
from ..language.model import Policy
from ..machines.machine import Machine


class Change(NamedTuple):
    """What one role gets under the old policy and under the new one.

    A side is empty if the role gets no device, and None if that policy has no such role.
    """

    role: str
    old: tuple[Candidate, ...] | None
    new: tuple[Candidate, ...] | None
    # Whether the role must have a device and has none, so that the program cannot start.
    old_stops_the_program: bool
    new_stops_the_program: bool


def changes(old: Policy, new: Policy, machine: Machine) -> list[Change]:
    """Return each role that gets other devices, settings or leases, the old policy's roles first.

    A rule that was only renamed is no change. A role that has no device on either side is a change
    if only one of the policies requires it, because binding fails under that policy alone.
    """
    old_plan = Evaluator(old, machine).run().plan
    new_plan = Evaluator(new, machine).run().plan
    before = {name: role.chosen for name, role in old_plan.items()}
    after = {name: role.chosen for name, role in new_plan.items()}

    found = []
    for role in before | after:
        old_stops = role in old_plan.missing
        new_stops = role in new_plan.missing
        change = Change(role, before.get(role), after.get(role), old_stops, new_stops)
        if old_stops != new_stops or _effect(change.old) != _effect(change.new):
            found.append(change)
    return found


def _effect(chosen: tuple[Candidate, ...] | None) -> list[tuple[str, object, str]]:
    """Reduce a role's devices to what makes a difference to the program."""
    effect: list[tuple[str, object, str]] = []
    for candidate in chosen or ():
        effect.append((candidate.facts.id, comparable(candidate.settings), candidate.lease))
    return effect
