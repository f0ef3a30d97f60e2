"""All that has been found out about the live machine, as one `Machine` to evaluate a policy on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ...evaluation.corrections import under_sites, with_corrections
from ...evaluation.variants import needs_compiler
from ...facts.table import GAUGES
from ...language.model import Policy, facts_named
from ...machines.machine import Machine
from .gauges import with_gauges
from .health import Health
from .probe import LiveMachine
from .request import Request
from .sites import sites_in_force

if TYPE_CHECKING:
    from .checks import Checks


class Knowledge:
    """Lays the gauges, the site's files, the checks and the faults over what the drivers say."""

    def __init__(
        self, request: Request, policy: Policy, live: LiveMachine, checks_health: bool
    ) -> None:
        self._policy, self._live = policy, live
        self._sites = sites_in_force(request.environ, request.folder)
        selectors = [v for n, v in request.environ.items() if n.startswith("CLPOLICY_")]
        named = {fact for layer in (policy, *self._sites) for fact in facts_named(layer)}
        self.has_gauges = bool(named & GAUGES) or names_a_gauge(
            [*selectors, *request.pins.values()]
        )
        self.read_gauges()
        self.health = Health(live) if checks_health else None
        self.checks: Checks | None = None
        if policy.checks:
            from .checks import Checks

            self.checks = Checks(policy.checks, live, with_corrections(policy, self.listed).devices)

    def read_gauges(self) -> None:
        machine = self._live.machine
        machine = with_gauges(machine, self._live.handles) if self.has_gauges else machine
        self.listed = under_sites(self._sites, machine)

    def machine(
        self, supposing: Iterable[tuple[str, str]] = (), ignore_faults: bool = False
    ) -> Machine:
        """Return the machine. `supposing` adds failures of checks, each an id and a name."""
        machine = self.checks.applied_to(self.listed, supposing) if self.checks else self.listed
        return (
            machine if ignore_faults or not self.health else self._with_faults(machine, self.health)
        )

    def _with_faults(self, machine: Machine, health: Health) -> Machine:
        machine = replace(machine, notes=(*machine.notes, *health.notes))
        reasons, roles = health.reasons(), self._policy.roles
        for device in (device for device in machine.devices if device.id in reasons):
            judging = [role for role in roles if needs_compiler(self._policy, role, device)]
            # A device that cannot compile may still run binaries.
            is_of_use = len(judging) < len(roles) and health.fails_only_to_compute(device.id)
            machine = machine.without(
                {device.id: reasons[device.id]}, judging if is_of_use else None
            )
        return machine


def names_a_gauge(selectors: Iterable[object]) -> bool:
    return any(fact in str(selector) for selector in selectors for fact in GAUGES)
