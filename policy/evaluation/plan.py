"""The outcome of an evaluation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..facts.table import Facts
from ..language.model import Policy
from ..machines.machine import Machine


@dataclass(frozen=True)
class Candidate:
    """A device that a role can use. `reasons` say why it was not chosen, if it was not."""

    facts: Facts
    rule: str
    score: float
    settings: Mapping[str, Any] = field(repr=False)
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rejection:
    """A device that a role cannot use."""

    facts: Facts
    reasons: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class RolePlan:
    """What one role gets."""

    name: str
    required: bool  # an optional role too, once it is pinned
    chosen: tuple[Candidate, ...]  # empty if unplaced
    candidates: tuple[Candidate, ...]  # best first, the chosen among them
    rejected: tuple[Rejection, ...]

    @property
    def others(self) -> list[Candidate | Rejection]:
        """Every device that was not chosen."""
        return [*(c for c in self.candidates if c.reasons), *self.rejected]

    def __repr__(self) -> str:
        return f"<RolePlan {self.name}: {_devices(self)}>"


@dataclass(frozen=True, repr=False)
class Plan(Mapping[str, RolePlan]):
    """For every role of the policy, what it gets and why the other devices lost."""

    roles: dict[str, RolePlan]
    policy: Policy
    machine: Machine  # before corrections
    notes: tuple[str, ...] = ()  # the overrides that took effect
    warnings: tuple[str, ...] = ()

    @property
    def missing(self) -> list[str]:
        """The required roles that have no device."""
        return [name for name, role in self.roles.items() if role.required and not role.chosen]

    @property
    def ok(self) -> bool:
        return not self.missing

    def explain(self) -> str:
        """The text that `clpolicy explain` prints."""
        from .explanation import explanation

        return explanation(self)

    def __getitem__(self, role: str) -> RolePlan:
        return self.roles[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self.roles)

    def __len__(self) -> int:
        return len(self.roles)

    def __repr__(self) -> str:
        return f"<Plan {'; '.join(f'{name}: {_devices(role)}' for name, role in self.items())}>"


def _devices(role: RolePlan) -> str:
    return ", ".join(repr(candidate.facts.name) for candidate in role.chosen) or "unplaced"
