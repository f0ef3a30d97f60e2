"""The outcome of an evaluation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..language.model import Policy
from ..machines.machine import ExcludedDevices, Machine
from ..machines.missing_gpu import MissingGpu
from ..text import printable
from .candidates import Candidate, RolePlan, device_names
from .hypothetical import warning_of


@dataclass(frozen=True, repr=False)
class Plan(Mapping[str, RolePlan]):
    """For every role of the policy, what it gets and why the other devices lost."""

    roles: dict[str, RolePlan]
    policy: Policy
    machine: Machine  # before corrections
    notes: tuple[str, ...] = ()  # the overrides that took effect
    warnings: tuple[str, ...] = ()
    # By role, the missing GPUs that might have won it.
    missed: Mapping[str, tuple[MissingGpu, ...]] = field(default_factory=dict)
    needs_a_cpu_driver: bool = False  # which might serve a required role that has no device
    # The roles whose `help` applies, since their own conditions leave them with no device.
    asking_too_much: tuple[str, ...] = ()
    naming_nothing: tuple[str, ...] = ()  # the pins and lists of devices that match none here
    # What roles were kept from: for a fault or another's lease, and though nothing is wrong.
    excluded: ExcludedDevices = field(default_factory=dict)
    passed_over: ExcludedDevices = field(default_factory=dict)
    # For a role that would wait for its devices, this says why it has stopped, or never began.
    why_no_wait: str | None = None

    @property
    def missing(self) -> list[str]:
        """The required roles that have no device."""
        return [name for name, role in self.roles.items() if role.required and not role.chosen]

    @property
    def ok(self) -> bool:
        return not self.missing

    def cautions(self, only: str | None = None) -> list[str]:
        """Return all that binding warns of; with `only`, what concerns a run of that one role."""
        names = [only] if only else list(self.roles)
        lost = {name: [gpu for gpu in self.missed.get(name, ()) if gpu.is_lost] for name in names}
        lost = {name: gpus for name, gpus in lost.items() if gpus}
        of_rules = (self.warning_of_rule(name, c) for name in names for c in self[name].chosen)
        cautions = [*self.warnings, warning_of(lost), *of_rules]
        return list(dict.fromkeys(filter(None, cautions)))

    def warning_of_rule(self, role: str, chosen: Candidate) -> str | None:
        rules = self.policy.roles[role].rules
        return next((printable(r.warn) for r in rules if r.name == chosen.rule and r.warn), None)

    def explain(self) -> str:
        """Return the text that `clpolicy explain` prints."""
        from .explanation import explanation

        return explanation(self)

    def _repr_html_(self) -> str:
        from .summaries import explanation_html

        return explanation_html(self)

    def __repr__(self) -> str:
        return f"<Plan {'; '.join(f'{name}: {device_names(role)}' for name, role in self.items())}>"

    def __getitem__(self, role: str) -> RolePlan:
        return self.roles[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self.roles)

    def __len__(self) -> int:
        return len(self.roles)
