"""Work out which devices a role can use, and in what order it wants them.

`evaluator.py` calls `rank` once for each role, and then adjusts the `Ranking` as other jobs come
and go. A ranking looks at one role alone. `placement.py` settles the conflicts between roles.

* A *role* is one use of a device in a policy. Its *rules* say which devices suit it, best first.
* An *option* is a device that the role can use, under one of the role's rules.
* An option's *score* orders it under its rule, and comes from the role's key ``prefer``.
* A *card* is one piece of hardware. A *view* is a card as one driver shows it, so one card can
  appear as several devices, which have the same ``hardware``.
* A *peer* of an option is as good as that option but for its score: it has the same type, under
  the same rule. `Option.is_peer_of` has the whole test.
* A *pin* is a selector by which a user or the program names the role's devices, in place of the
  role's rules. A *saved choice* is a selector that only puts its devices first. It comes from the
  program's argument ``prefer=``, which has nothing to do with the role's key of that name.
* A *lease* reserves a card for one job. The *pool* is the cards that the ancestors of this process
  have leased.
* A *quirk* is an entry of the role that changes its settings on some devices.
"""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.values import Version, leading_version
from ..frozen import frozen
from ..language.conditions import Condition, is_one_of, tests_in
from ..language.model import OVERRIDE, Lease, Policy, Quirk, Role, Rule, Variant
from ..language.selection import Selection
from ..machines.hardware import is_on_the_host
from ..machines.machine import Machine
from ..text import normalised
from .denials import denied_among
from .scoring import score_of
from .variants import unusable_programs

# A device must meet this condition if any of the role's queues is out of order.
OUT_OF_ORDER = is_one_of("out_of_order", True)

# The platforms of Beignet and Clover, whose makers have replaced them with other drivers.
_ABANDONED_PLATFORMS = ("intel gen ocl driver", "clover")


class SortKey(NamedTuple):
    """Orders a role's options. The first field that differs decides, and the smaller key wins.

    So each flag is named for the worse case, and figures of which more is better are negated.
    """

    # A job that is started by the holder of a lease takes one of that holder's cards.
    outside_the_pool: bool
    sharers_in_the_pool: float  # How many processes that are related to this one hold the card.

    # What the user has asked for comes next.
    place_in_pin: int  # The position of the first term of the pin that names the device.
    # The saved choice does not name the device. With no saved choice, pyopencl's variable
    # PYOPENCL_CTX does not name it.
    not_favoured: bool
    place_in_prefer: int  # The position of the first term of the saved choice that names it.

    # Then the policy decides.
    emulated: bool  # It is an emulator, and the rule did not ask for one.
    rule: int  # The position of the rule in the role.
    abandoned: bool  # Its driver is abandoned, and the role could have the card under another.
    layered: bool  # Its driver works through another API, such as Direct3D or Vulkan.
    negated_score: float

    # The rest only breaks ties.
    leased: bool  # Other processes have leased the card, or filled its memory.
    users: float  # How many other jobs are registered on the card without a lease.
    superseded: bool  # A newer driver of the same name shows the same card.
    negated_gflops: float
    address: tuple[float, ...]  # The numbers of the PCI address.
    id: str

    @property
    def tier(self) -> tuple[object, ...]:
        """The fields in which peers agree."""
        by_policy = self.emulated, self.rule, self.abandoned, self.layered
        return self.outside_the_pool, self.not_favoured, *by_policy

    @property
    def down_to_the_rule(self) -> tuple[object, ...]:
        """The fields that the user's selectors and the role's rules decide."""
        return self.place_in_pin, self.not_favoured, self.place_in_prefer, self.emulated, self.rule

    @property
    def above_the_score(self) -> tuple[object, ...]:
        """All fields that count for more than the score."""
        return self.sharers_in_the_pool, self.place_in_pin, self.place_in_prefer, *self.tier


class Option(NamedTuple):
    """A device that a role can use, under one rule.

    A device usually has one option, under the first rule that it matches. A rule with
    ``apart_from`` fails if one of the roles named there gets the device. That is known only once
    the roles are placed, so after such a rule the later rules give options too.
    """

    device: Facts
    rule: Rule  # Its settings already have those of the quirks laid over them.
    sort_key: SortKey
    apart_from: frozenset[str]  # The roles that the role itself or this rule keeps apart from.
    lease: Lease = Lease.OFF
    quirks: tuple[Quirk, ...] = ()  # The role's quirks that match the device.
    # Whether it may be taken together with devices that are not its peers. That is so if the role
    # is `mixed`, or if a pin or a saved choice names the device.
    is_mixable: bool = False

    @property
    def fixed_settings(self) -> frozenset[str]:
        """The names of the settings that a quirk sets on this device, and tuning must not."""
        names: set[str] = set()
        for quirk in self.quirks:
            names.update(quirk.settings)
        return frozenset(names)

    def is_peer_of(self, other: Option) -> bool:
        """Return True if the two options are of one type, and of one tier of the ranking."""
        return self.sort_key.tier == other.sort_key.tier and self.device.type == other.device.type

    def can_join(self, first: Option) -> bool:
        """Return True if ``count: all`` adds this option to a role that has taken ``first``."""
        return (self.is_mixable and first.is_mixable) or self.is_peer_of(first)

    def with_key(self, key: SortKey) -> Option:
        """Return a copy with another sort key."""
        return self._replace(sort_key=key)


class Ranking(NamedTuple):
    """The devices that one role can use, and those that it cannot."""

    options: tuple[Option, ...]  # The best comes first.
    rejected: tuple[tuple[Facts, tuple[str, ...]], ...]  # Each other device, with the reasons.

    def without(self, excluded: Mapping[str, str]) -> Ranking:
        """Return a copy in which more devices are rejected. ``excluded`` has each id's reason."""
        if not excluded:
            return self

        kept = []
        newly_rejected = {}  # By id, since a device may have several options.
        for option in self.options:
            id = option.device.id
            if id in excluded:
                newly_rejected[id] = option.device, (excluded[id],)
            else:
                kept.append(option)
        return Ranking(_in_order(kept), (*self.rejected, *newly_rejected.values()))

    def avoiding(self, leased: Container[str], users: Mapping[str, float]) -> Ranking:
        """Return a copy in which the least used of equally good devices comes first.

        ``leased`` has the ids that other processes have leased or filled. ``users`` says how many
        other jobs are registered on each id.
        """
        marked = []
        for option in self.options:
            id = option.device.id
            key = option.sort_key._replace(leased=id in leased, users=users.get(id, 0))
            marked.append(option.with_key(key))
        return self._replace(options=_in_order(marked))

    def pool_first(self, sharers: Mapping[str, float]) -> Ranking:
        """Return a copy with the cards of the pool in front, the least shared first.

        ``sharers`` has the ids in the pool, each with the number of processes that hold it.

        Nothing changes for a role that would take no lease. No view of the host's CPU is moved
        forward, since a job that asks for a card must not get the CPU because its parent has leased
        that.
        """
        if not self.options or self.options[0].lease is Lease.OFF:
            return self

        marked = []
        for option in self.options:
            key = option.sort_key
            device = option.device
            if device.id in sharers and not is_on_the_host(device):
                key = key._replace(outside_the_pool=False, sharers_in_the_pool=sharers[device.id])
            marked.append(option.with_key(key))
        return self._replace(options=_in_order(marked))

    @property
    def has_equal_hardware(self) -> bool:
        """Whether two cards tie down to their score, so that `avoiding` could change the order."""
        for better, worse in pairwise(self.options):
            if (
                better.sort_key.above_the_score == worse.sort_key.above_the_score
                and better.sort_key.negated_score == worse.sort_key.negated_score
                and better.device.hardware != worse.device.hardware
            ):
                return True
        return False

    def with_settings(self, id: str, settings: Mapping[str, object]) -> Ranking:
        """Return a copy with tuned settings laid over one device's. A quirk's settings stay."""
        options = []
        for option in self.options:
            if option.device.id == id:
                fixed = option.fixed_settings
                tunable = {name: value for name, value in settings.items() if name not in fixed}
                rule = option.rule._replace(settings=frozen({**option.rule.settings, **tunable}))
                option = option._replace(rule=rule)
            options.append(option)
        return self._replace(options=tuple(options))


class DevicesToRank(NamedTuple):
    """A machine's devices, with the inputs of `rank` that are worked out once for all roles."""

    devices: Sequence[Facts]
    barred: Mapping[str, list[str]]  # The result of `barred_for_all`.
    favoured: frozenset[str]  # The ids that PYOPENCL_CTX names.
    preferred: Mapping[str, Selection]  # Each role's saved choice.
    # The variants of the policy's programs. With None, no device is rejected for lack of a variant.
    programs: Mapping[str, Sequence[Variant]] | None


def barred_for_all(
    policy: Policy, machine: Machine, devices: Sequence[Facts], visible: Sequence[Selection]
) -> dict[str, list[str]]:
    """Return for the id of each of ``devices`` the reasons why no role can use the device.

    The list is empty for a device that nothing bars. ``visible`` holds the selectors, such as that
    of CLPOLICY_DEVICES, outside which no role sees a device.
    """
    # A `deny` must see every view of a card, so it gets the whole machine. But the caller may
    # be asking how `devices` would fare once they are idle, so their figures replace the machine's.
    devices_by_id = {device.id: device for device in (*machine.whole, *devices)}
    denied = denied_among(policy.deny, list(devices_by_id.values()))

    barred = {}
    for device in devices:
        reasons = []
        if device.id in machine.state.unavailable:
            reasons.append(machine.state.unavailable[device.id])
        elif device.available is False:
            reasons.append("the driver says that it is not available")
        for selection in visible:
            if not selection.condition.holds(device):
                reasons.append(f"hidden by {selection.origin}")
        for reason in denied[device.id]:
            reasons.append(f"denied: {reason}")
        barred[device.id] = reasons
    return barred


def rank(role: Role, to_rank: DevicesToRank, pin: Selection | None) -> Ranking:
    """Sort the devices that a role can use, and give the reasons against all others."""
    if pin and pin.is_off:
        left_out = (why_left_out(pin.origin),)
        return Ranking((), tuple((device, left_out) for device in to_rank.devices))

    superseded = _superseded_views(to_rank.devices)
    options: list[Option] = []
    rejected = []
    for device in to_rank.devices:
        # All reasons are gathered, so that whoever mends one is not surprised by the next.
        reasons = to_rank.barred[device.id] + _unmet_requirements(role, device)

        rules = role.rules
        if pin:
            rules = (_pinned_rule(role, pin, device),)
        matched = list(_options_of(role, rules, device, to_rank.favoured, device.id in superseded))

        if not matched:
            reasons += _why_no_rule_matches(rules, pin, device)
        elif role.programs and to_rank.programs is not None and not reasons:
            matched, reasons = _with_usable_programs(to_rank.programs, role, matched)

        if reasons:
            rejected.append((device, tuple(reasons)))
        else:
            options += matched

    options = _with_places_in_selectors(options, pin, to_rank.preferred.get(role.name))
    return Ranking(_in_order(options), tuple(rejected))


def why_left_out(origin: str) -> str:
    """Word the reason against every device of a role that ``origin`` has switched off."""
    return f"{origin} leaves the role without a device"


def _unmet_requirements(role: Role, device: Facts) -> list[str]:
    """Return what the device lacks for the role's ``require`` and for its queues."""
    reasons = []
    for failure in role.require.failures(device):
        reasons.append(f"require: {failure}")
    if any(queue.out_of_order for queue in role.queues):
        for failure in OUT_OF_ORDER.failures(device):
            reasons.append(f"queues: {failure}")
    return reasons


def _pinned_rule(role: Role, pin: Selection, device: Facts) -> Rule:
    """Make the rule that stands in for all rules of a pinned role, on one device.

    It matches what the pin names. It has the settings and the lease of the first of the role's own
    rules that the device matches, or else those of the role.
    """
    for rule in role.rules:
        if rule.match.holds(device):
            return Rule(OVERRIDE, pin.condition, rule.settings, lease=rule.lease)
    return Rule(OVERRIDE, pin.condition, role.settings)


def _options_of(
    role: Role,
    rules: Sequence[Rule],
    device: Facts,
    favoured: frozenset[str],
    is_superseded: bool,
) -> Iterator[Option]:
    """Yield the device under each rule that it matches, up to the first with no ``apart_from``."""
    quirks = tuple(quirk for quirk in role.quirks if quirk.match.holds(device))

    # This stays set for the later rules. Otherwise an emulator could rise in the ranking by
    # falling to a later rule that asks for emulators.
    is_unwanted_emulator = False
    for position, rule in enumerate(rules):
        if not rule.match.holds(device):
            continue
        if device.emulated and not _asks_for_emulators(rule.match):
            is_unwanted_emulator = True

        # The fields that are constants here are filled in later, where they apply.
        sort_key = SortKey(
            outside_the_pool=True,
            sharers_in_the_pool=0,
            place_in_pin=0,
            not_favoured=device.id not in favoured,
            place_in_prefer=0,
            emulated=is_unwanted_emulator,
            rule=position,
            abandoned=False,
            layered=bool(device.layered),
            negated_score=-score_of(role.prefer, device),
            leased=False,
            users=0,
            superseded=is_superseded,
            negated_gflops=-device.gflops,
            address=_numbers_of_address(device),
            id=device.id,
        )
        apart_from = frozenset(other.name for other in role.apart_from + rule.apart_from)

        lease = rule.lease or role.lease
        if role.lease_off_the_cpu and not is_on_the_host(device):  # As `run --wait` asks.
            lease = role.lease_off_the_cpu
        for quirk in quirks:
            rule = rule._replace(settings=frozen(rule.settings | quirk.settings))

        yield Option(device, rule, sort_key, apart_from, lease, quirks, is_mixable=role.mixed)
        if not rule.apart_from:
            return


def _asks_for_emulators(match: Condition) -> bool:
    """Return True if the condition says ``emulated: true`` outside any ``not``."""
    return any(test.fact == "emulated" and test.terms[0] for test in tests_in(match, negated=False))


def _why_no_rule_matches(rules: Sequence[Rule], pin: Selection | None, device: Facts) -> list[str]:
    reasons = []
    for rule in rules:
        label = pin.origin if pin else rule.label
        for failure in rule.match.failures(device):
            reasons.append(f"{label}: {failure}")
    return reasons


def _with_usable_programs(
    programs: Mapping[str, Sequence[Variant]], role: Role, options: list[Option]
) -> tuple[list[Option], list[str]]:
    """Return those of one device's options under which each of the role's programs has a variant.

    That depends on the rule, because a variant's build options may need the rule's settings. If no
    option is left, the second result has the reasons against the first option. Else it is empty.
    """
    usable = []
    first_reasons: list[str] = []
    for option in options:
        reasons = unusable_programs(programs, role, option.rule, option.device)
        if not reasons:
            usable.append(option)
        elif not first_reasons:
            first_reasons = reasons

    if usable:
        return usable, []
    return [], first_reasons


def _with_places_in_selectors(
    options: list[Option], pin: Selection | None, preferred: Selection | None
) -> list[Option]:
    """Fill in where each option stands in the role's pin, and in its saved choice ``preferred``."""
    # A saved choice that names no option must not cancel the effect of PYOPENCL_CTX.
    if preferred and not any(preferred.condition.holds(option.device) for option in options):
        preferred = None

    marked = []
    for option in options:
        key = option.sort_key
        is_mixable = option.is_mixable
        if pin:
            key = key._replace(place_in_pin=pin.place_of(option.device))
            is_mixable = True
        if preferred and preferred.condition.holds(option.device):
            place = preferred.place_of(option.device)
            key = key._replace(not_favoured=False, place_in_prefer=place)
            is_mixable = True
        elif preferred:
            key = key._replace(not_favoured=True)
        marked.append(option._replace(sort_key=key, is_mixable=is_mixable))
    return marked


def _in_order(options: Sequence[Option]) -> tuple[Option, ...]:
    """Sort the options, with an abandoned driver's view behind the other views of its card.

    A card that the role can have under no other driver keeps its place, so that it does not lose
    to a slower device for the sake of its driver. Since that depends on which options are left,
    ``abandoned`` is worked out anew for each sort.
    """
    # Another view counts only if the selectors and the rules like it equally well.
    maintained = set()
    for option in options:
        if not _has_an_abandoned_driver(option.device):
            maintained.add((option.device.hardware, option.sort_key.down_to_the_rule))

    marked = []
    for option in options:
        has_other_view = (option.device.hardware, option.sort_key.down_to_the_rule) in maintained
        abandoned = has_other_view and _has_an_abandoned_driver(option.device)
        marked.append(option.with_key(option.sort_key._replace(abandoned=abandoned)))
    return tuple(sorted(marked, key=lambda option: option.sort_key))


def _has_an_abandoned_driver(device: Facts) -> bool:
    return normalised(device.platform or "") in _ABANDONED_PLATFORMS


def _numbers_of_address(device: Facts) -> tuple[float, ...]:
    """Return the numbers of a PCI address, for sorting. A device with no address sorts last."""
    if not device.pci:
        return (math.inf,)
    return tuple(int(number, 16) for number in re.split("[:.]", device.pci))


def _superseded_views(devices: Sequence[Facts]) -> set[str]:
    """Return the ids of the views through an old driver that an update has left beside the new one.

    A view whose driver's version is unknown is never among them.
    """
    versions = [leading_version(device.driver_version or "") for device in devices]
    newest: dict[tuple[str, str | None], Version] = {}
    for device, version in zip(devices, versions, strict=True):
        card_and_platform = device.hardware, device.platform
        newest[card_and_platform] = max(version, newest.get(card_and_platform, ()))

    superseded = set()
    for device, version in zip(devices, versions, strict=True):
        if version and version < newest[device.hardware, device.platform]:
            superseded.add(device.id)
    return superseded
