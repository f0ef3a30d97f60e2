"""One policy on one machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import warn
from ..facts.table import Facts
from ..language.loading import Source, policy_in_force
from ..language.model import Policy
from ..machines.deriving import corrected
from ..machines.machine import ExcludedDevices, Machine
from .changes import NO_CHANGES, Changes
from .demands import Demands
from .overrides import Selection, read_overrides
from .placement import place
from .plan import Plan
from .ranking import Option, Ranking, barred_for_all, rank
from .reasons import Explainer


def evaluate(
    policy: Source,
    machine: Machine,
    *,
    environ: Mapping[str, str] | None = None,
    pins: Mapping[str, str] | None = None,
    local_rank: int | None = None,
) -> Plan:
    """Work out what each role would get. Reads only the `environ` given, and needs no driver.

    A role without a device is no error here: see `plan.ok`.
    """
    environ = environ or {}
    evaluator = Evaluator(policy_in_force(policy, environ), machine, environ, pins, local_rank)
    plan = evaluator.run().plan
    for message in plan.warnings:
        warn(message)
    return plan


class Outcome(NamedTuple):
    """A plan, with what binding needs to carry it out."""

    plan: Plan
    chosen: Mapping[str, Sequence[Option]]
    excluded: ExcludedDevices


class Evaluator:
    """Keeps what does not change between the placements of a running program."""

    def __init__(
        self,
        policy: Policy,
        machine: Machine,
        environ: Mapping[str, str],
        pins: Mapping[str, str] | None = None,
        local_rank: int | None = None,
    ) -> None:
        self.policy, self.machine = policy, machine
        self.devices = _with_corrections(policy, machine.devices)
        self.corrected = replace(machine, devices=self.devices)
        self._overrides = read_overrides(policy, self.corrected, environ, pins or {}, local_rank)
        self._barred = {
            d.id: barred_for_all(policy, machine, d, self._overrides) for d in self.devices
        }
        self._rankings = {role: self._rank(role, self._overrides.pins) for role in policy.roles}

    def run(self, changes: Changes = NO_CHANGES) -> Outcome:
        policy, overrides = self.policy, self._overrides
        changes = changes.excluding(self.machine.state.excluded)
        pins = overrides.pins | dict(changes.pins)
        rankings = self._rankings | {role: self._rank(role, pins) for role in changes.pins}
        rankings = {
            role: ranking.without(changes.excluded.get(role, {}))
            for role, ranking in rankings.items()
        }
        chosen, warnings = place(
            list(policy.roles.values()),
            {role: ranking.options for role, ranking in rankings.items()},
            Demands(frozenset(pins), overrides.local_rank, changes),
        )
        explainer = Explainer(policy, chosen)
        roles = {
            name: explainer.role_plan(
                role, rankings[name], not role.optional or name in pins, bool(changes.staying)
            )
            for name, role in policy.roles.items()
        }
        notes = (*overrides.notes, *(f"{pin.origin} pins {role}" for role, pin in pins.items()))
        plan = Plan(roles, policy, self.machine, notes, (*overrides.warnings, *warnings))
        return Outcome(plan, chosen, changes.excluded)

    def _rank(self, name: str, pins: Mapping[str, Selection]) -> Ranking:
        role, favoured = self.policy.roles[name], self._overrides.favoured
        return rank(role, self.devices, self._barred, pins.get(name), favoured)


def _with_corrections(policy: Policy, devices: Sequence[Facts]) -> tuple[Facts, ...]:
    changes = [
        {
            fact: value
            for correction in policy.corrections
            if correction.match.holds(device)
            for fact, value in correction.values.items()
        }
        for device in devices
    ]
    return corrected(devices, changes)
