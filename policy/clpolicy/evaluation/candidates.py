"""The public records of what one role gets, and why the other devices lost.

`reasons.py` builds them, and a `Plan` holds one `RolePlan` for each role. They stand apart from
`plan.py` because that module imports `explanation.py` and `summaries.py`, which need these classes.

The fields with a ``#:`` comment are public. The others serve clpolicy itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..facts.table import Facts


@dataclass(frozen=True)
class Candidate:
    """A device that a role can use, whether or not it was chosen.

    You get candidates from `RolePlan.chosen` and `RolePlan.candidates`. A candidate also serves as
    a selector that names its device, for example in `Roles.switch`.
    """

    #: The device's `Facts`, after the policy's corrections.
    facts: Facts
    #: The name of the rule under which the role can use the device. It is ``"override"`` if a
    #: variable or an argument has named the role's devices in place of its rules.
    rule: str
    #: The points that the role's ``prefer`` gives the device. Under one rule, the highest wins.
    score: float
    #: The settings that the role has on this device, from the role, the rule and any quirks. They
    #: are read-only.
    settings: Mapping[str, Any] = field(repr=False)
    #: Why the device was not chosen, as texts for a person. It is empty for a chosen device.
    reasons: tuple[str, ...] = ()
    #: The policy's ``lease`` for the role on this device: ``"off"``, ``"skip"`` or ``"wait"``.
    lease: str = "off"
    # Whether the score was what decided against it. An explanation then shows the scored facts.
    lost_on_score: bool = field(default=False, repr=False)
    #: A text for each of the role's ``quirks`` that matches the device: the quirk's ``reason``, or
    #: else its condition.
    quirks: tuple[str, ...] = ()
    # The names of the settings that the quirks set, and that tuning must therefore leave alone.
    fixed_settings: frozenset[str] = field(default=frozenset(), repr=False)


@dataclass(frozen=True)
class Rejection:
    """A device that a role cannot use. You get rejections from `RolePlan.rejected`."""

    #: The device's `Facts`, after the policy's corrections.
    facts: Facts
    #: Why the role cannot use the device, as texts for a person, such as
    #: ``"require: fp64 is false, needs true"``. There is at least one.
    reasons: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class RolePlan:
    """The devices that one role gets, and why it does not get the others.

    Look one up in a `Plan` by the role's name. Each device of the machine is either among its
    ``candidates`` or among its ``rejected``::

        compute = plan["compute"]
        for loser in (*compute.candidates, *compute.rejected):
            if loser.reasons:
                print(loser.facts.name, loser.reasons)
    """

    name: str
    # Whether the plan fails if the role has no device. An optional role is required too, once a
    # user or the program has named its devices.
    required: bool
    #: A `Candidate` for each device that the role gets, best first. It is empty if the role gets no
    #: device.
    chosen: tuple[Candidate, ...]
    #: A `Candidate` for each device that the role can use, best first. The chosen are among them.
    candidates: tuple[Candidate, ...]
    #: A `Rejection` for each device that the role cannot use.
    rejected: tuple[Rejection, ...]
    # The notes on the variables and arguments that bear on this role.
    overrides: tuple[str, ...] = ()
    # Whether a selector has taken the place of the role's rules, or has switched the role off.
    is_pinned: bool = False

    @property
    def others(self) -> list[Candidate | Rejection]:
        """Every device that was not chosen: first the candidates, and then the rejections."""
        losers = [candidate for candidate in self.candidates if candidate.reasons]
        return [*losers, *self.rejected]

    def __repr__(self) -> str:
        return f"<RolePlan {self.name}: {device_names(self)}>"


def device_names(role: RolePlan) -> str:
    """Return the names of the role's devices as a ``repr`` shows them, or "no device"."""
    return ", ".join(repr(candidate.facts.name) for candidate in role.chosen) or "no device"
