"""A policy, once read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.findings import Position
from .conditions import ALWAYS, Condition

OVERRIDE = "override"  # the rule of a pinned role
SETTING_IN_OPTIONS = re.compile(r"\{([A-Za-z_][\w-]*)\}")


class Reference(NamedTuple):
    """The name of a role or a program, where it is used."""

    name: str
    at: Position = Position()


class Denial(NamedTuple):
    match: Condition
    reason: str | None


class Correction(NamedTuple):
    match: Condition
    values: dict[str, Any]


class Preference(NamedTuple):
    """`most` has a positive weight and `least` a negative one; both name a fact."""

    subject: str | Condition
    weight: float = 1.0
    unknown: float = 0.0  # what an unknown fact counts as
    at: Position = Position()


class Queue(NamedTuple):
    name: str
    profiling: bool = False
    out_of_order: bool = False


class Variant(NamedTuple):
    files: tuple[Path, ...]
    match: Condition = ALWAYS
    options: tuple[str, ...] = ()  # words, which may hold `{setting}`
    at: Position = Position()
    options_at: Position = Position()


class Rule(NamedTuple):
    name: str
    match: Condition
    settings: dict[str, Any]  # with the role's under them
    apart_from: tuple[Reference, ...] = ()
    at: Position = Position()

    @property
    def label(self) -> str:
        return rule_label(self.name)


class Role(NamedTuple):
    name: str
    rules: tuple[Rule, ...]
    require: Condition
    prefer: tuple[Preference, ...]
    queues: tuple[Queue, ...]
    settings: dict[str, Any]
    programs: tuple[Reference, ...]
    optional: bool
    devices: int  # 1 for `all`, which adds its other devices once every role is placed
    takes_all: bool
    exclusive: bool
    spread: bool
    apart_from: tuple[Reference, ...]
    same_device_as: Reference | None
    context: str | None
    at: Position
    queues_at: Position

    @property
    def has_one_device(self) -> bool:
        return self.devices == 1 and not self.takes_all


@dataclass(frozen=True, repr=False)
class Policy:
    """A valid policy, or a layer of one. Get it from `load_policy`."""

    name: str | None = None
    roles: dict[str, Role] = field(default_factory=dict)
    deny: tuple[Denial, ...] = ()
    corrections: tuple[Correction, ...] = ()
    programs: dict[str, tuple[Variant, ...]] = field(default_factory=dict)
    routes: dict[str, tuple[Reference, ...]] = field(default_factory=dict)
    layer: bool = False
    sources: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Policy of {' + '.join(self.sources)}: roles {', '.join(self.roles) or 'none'}>"


def variable_form(name: str) -> str:
    """A role's or a policy's name, as part of the name of an environment variable."""
    return name.upper().replace("-", "_")


def rule_label(name: str) -> str:
    return name if name.startswith("rule-") else f"rule {name}"


def policy_conditions(policy: Policy, of_candidacy: bool = True) -> Iterator[Condition]:
    """Every condition; with `of_candidacy=False`, less those of `require` and of rules."""
    yield from (denial.match for denial in policy.deny)
    yield from (correction.match for correction in policy.corrections)
    yield from (variant.match for variants in policy.programs.values() for variant in variants)
    for role in policy.roles.values():
        yield from (p.subject for p in role.prefer if not isinstance(p.subject, str))
        if of_candidacy:
            yield from (role.require, *(rule.match for rule in role.rules))
