"""Where two policies part ways on a machine."""

from __future__ import annotations

from typing import NamedTuple

from ..evaluation.candidates import Candidate
from ..evaluation.evaluator import Evaluator
from ..frozen import comparable
from ..language.model import Policy
from ..machines.machine import Machine


class Change(NamedTuple):
    """None: the policy has no such role."""

    role: str
    old: tuple[Candidate, ...] | None
    new: tuple[Candidate, ...] | None


def changes(old: Policy, new: Policy, machine: Machine) -> list[Change]:
    """Other devices, settings or leases count. A rule that was only renamed does not."""
    plans = [Evaluator(policy, machine).run().plan for policy in (old, new)]
    before, after = ({name: role.chosen for name, role in plan.items()} for plan in plans)
    # A role with no device before or after still matters, if only now it stops the program.
    fatal = set(plans[0].missing) ^ set(plans[1].missing)
    every = [Change(role, before.get(role), after.get(role)) for role in before | after]
    return [c for c in every if _effect(c.old) != _effect(c.new) or c.role in fatal]


def _effect(chosen: tuple[Candidate, ...] | None) -> list[tuple[str, object, str]]:
    return [(c.facts.id, comparable(c.settings), c.lease) for c in chosen or ()]
