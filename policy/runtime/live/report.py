"""What a bug report needs: the machine, the outcome, and the versions involved."""

from __future__ import annotations

import platform
from dataclasses import replace
from importlib import metadata

from ...evaluation.changes import Changes
from ...evaluation.evaluator import Outcome
from ...evaluation.explanation import explanation_data
from ...machines.machine import Machine, machine_data, replay_data
from ...text import to_json


def report(outcome: Outcome) -> str:
    """Return a machine file on which the policy chooses as it did, with more keys for a reader."""
    plan, machine = outcome.plan, _replayable(outcome)
    found = {
        name: next(iter(metadata.distributions(name=name)), None)
        for name in ("clpolicy", "pyopencl")
    }
    versions = {name: package and package.version for name, package in found.items()}
    versions |= {"python": platform.python_version(), "system": platform.platform()}
    context = {"versions": versions, "policy": plan.policy.sources, "plan": explanation_data(plan)}
    return to_json(machine_data(machine) | {"replay": replay_data(machine)} | context)


def _replayable(outcome: Outcome) -> Machine:
    """Return the machine with the devices marked that roles were kept from.

    One that no role is using is plainly unavailable. Any other is so only to those roles.
    """
    machine = outcome.plan.machine
    kept_from = Changes(excluded=outcome.excluded).excluding(outcome.passed_over).excluded
    machine = replace(machine, state=machine.state._replace(excluded=kept_from))
    used = {option.device.id for chosen in outcome.chosen.values() for option in chosen}
    reasons = {id: why for ids in outcome.excluded.values() for id, why in ids.items()}
    known = used | machine.state.unavailable.keys()
    return machine.without({id: why for id, why in reasons.items() if id not in known})
