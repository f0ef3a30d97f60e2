"""What one role gets, and why the other devices lost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..facts.table import Facts


@dataclass(frozen=True)
class Candidate:
    """A device that a role can use. `reasons` say why it was not chosen, if it was not."""

    facts: Facts
    rule: str
    score: float
    settings: Mapping[str, Any] = field(repr=False)
    reasons: tuple[str, ...] = ()
    lease: str = "off"
    lost_on_score: bool = field(default=False, repr=False)
    quirks: tuple[str, ...] = ()  # the reason of each that matches, or else its condition
    fixed_settings: frozenset[str] = field(default=frozenset(), repr=False)  # Quirks set these.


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
    overrides: tuple[str, ...] = ()  # those that bear on this role
    is_pinned: bool = False

    @property
    def others(self) -> list[Candidate | Rejection]:
        """Every device that was not chosen."""
        return [*(c for c in self.candidates if c.reasons), *self.rejected]

    def __repr__(self) -> str:
        return f"<RolePlan {self.name}: {device_names(self)}>"


def device_names(role: RolePlan) -> str:
    return ", ".join(repr(candidate.facts.name) for candidate in role.chosen) or "unplaced"
