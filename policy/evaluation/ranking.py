"""Which devices a role can use, and in what order it wants them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.values import leading_version
from ..frozen import frozen
from ..language.conditions import Condition, is_one_of, tests_in
from ..language.model import OVERRIDE, Lease, Policy, Preference, Role, Rule
from ..machines.machine import Machine
from .overrides import Overrides, Selection

OUT_OF_ORDER = is_one_of("out_of_order", True)


class SortKey(NamedTuple):
    """Orders a role's options. The smaller key is the better one."""

    not_favoured: bool
    emulated: bool
    rule: int
    layered: bool
    negated_score: float
    superseded: bool  # a newer driver of the same name shows the same hardware
    id: str


class Option(NamedTuple):
    """A device under a rule. Where rules have `apart_from`, a device has several."""

    device: Facts
    rule: Rule
    sort_key: SortKey
    apart_from: frozenset[str]
    lease: Lease = Lease.OFF

    def is_peer_of(self, other: Option) -> bool:
        return self.sort_key[:4] == other.sort_key[:4] and self.device.type == other.device.type


class Ranking(NamedTuple):
    """The devices that one role can use, and the others with their reasons."""

    options: tuple[Option, ...]  # best first
    rejected: tuple[tuple[Facts, tuple[str, ...]], ...]

    def without(self, excluded: Mapping[str, str]) -> Ranking:
        """Return the ranking with these ids rejected, each for its reason."""
        if not excluded:
            return self
        gone = {o.device.id: o.device for o in self.options if o.device.id in excluded}
        return Ranking(
            tuple(option for option in self.options if option.device.id not in excluded),
            self.rejected + tuple((device, (excluded[id],)) for id, device in gone.items()),
        )

    def with_settings(self, id: str, settings: Mapping[str, object]) -> Ranking:
        """Return the ranking with these settings laid over one device's."""

        def tuned(option: Option) -> Option:
            rule = option.rule._replace(settings=frozen({**option.rule.settings, **settings}))
            return option._replace(rule=rule) if option.device.id == id else option

        return self._replace(options=tuple(map(tuned, self.options)))


def barred_for_all(
    policy: Policy, machine: Machine, device: Facts, overrides: Overrides
) -> list[str]:
    """Return the reasons why no role can use the device."""
    reasons = []
    if device.id in machine.state.unavailable:
        reasons.append(machine.state.unavailable[device.id])
    elif device.available is False:
        reasons.append("the driver says that it is not available")
    if overrides.visible and not overrides.visible.condition.holds(device):
        reasons.append(f"hidden by {overrides.visible.origin}")
    denials = [denial for denial in policy.deny if denial.match.holds(device)]
    return reasons + [f"denied: {denial.reason or denial.match}" for denial in denials]


def rank(
    role: Role,
    devices: Sequence[Facts],
    barred: Mapping[str, list[str]],
    pin: Selection | None,
    favoured: frozenset[str],
) -> Ranking:
    if pin and pin.is_off:
        return Ranking((), tuple((d, (f"{pin.origin} leaves the role unplaced",)) for d in devices))
    options: list[Option] = []
    superseded = _superseded(devices)
    rejected = []
    for device in devices:
        reasons = barred[device.id] + [f"require: {r}" for r in role.require.failures(device)]
        if any(queue.out_of_order for queue in role.queues):
            reasons += [f"queues: {reason}" for reason in OUT_OF_ORDER.failures(device)]
        rules = (_pinned_rule(role, pin, device),) if pin else role.rules
        matched = list(_options(role, rules, device, favoured, device.id in superseded))
        if not matched:
            reasons += [
                f"{pin.origin if pin else rule.label}: {reason}"
                for rule in rules
                for reason in rule.match.failures(device)
            ]
        if reasons:
            rejected.append((device, tuple(reasons)))
        else:
            options += matched
    return Ranking(tuple(sorted(options, key=lambda option: option.sort_key)), tuple(rejected))


def _superseded(devices: Sequence[Facts]) -> set[str]:
    """Return the views through an old driver that an update has left beside the new one."""
    versions = [
        ((d.hardware, d.platform), leading_version(d.driver_version or "")) for d in devices
    ]
    newest = dict(sorted(versions, key=lambda pair: pair[1]))
    return {d.id for d, (key, own) in zip(devices, versions, strict=True) if () < own < newest[key]}


def _pinned_rule(role: Role, pin: Selection, device: Facts) -> Rule:
    """A pin takes the settings and the lease of the first rule that the device matches."""
    if rule := next((rule for rule in role.rules if rule.match.holds(device)), None):
        return Rule(OVERRIDE, pin.condition, rule.settings, lease=rule.lease)
    return Rule(OVERRIDE, pin.condition, role.settings)


def _options(
    role: Role, rules: Sequence[Rule], device: Facts, favoured: frozenset[str], is_superseded: bool
) -> Iterator[Option]:
    unwanted_emulator = False  # stays set, so that falling to a later rule is never a gain
    for position, rule in enumerate(rules):
        if not rule.match.holds(device):
            continue
        unwanted_emulator |= bool(device.emulated) and not _asks_for_emulators(rule.match)
        score = round(sum(_points(preference, device) for preference in role.prefer), 6)
        sort_key = SortKey(
            device.id not in favoured,
            unwanted_emulator,
            position,
            bool(device.layered),
            -score,
            is_superseded,
            device.id,
        )
        apart_from = frozenset(other.name for other in role.apart_from + rule.apart_from)
        yield Option(device, rule, sort_key, apart_from, rule.lease or role.lease)
        if not rule.apart_from:
            return


def _asks_for_emulators(match: Condition) -> bool:
    return any(test.fact == "emulated" and test.terms[0] for test in tests_in(match, negated=False))


def _points(preference: Preference, device: Facts) -> float:
    if not isinstance(preference.subject, str):
        return preference.weight * preference.subject.holds(device)
    value = getattr(device, preference.subject)
    return preference.weight * math.log2(1 + (preference.unknown if value is None else value))
