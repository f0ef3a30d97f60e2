"""Work out which devices a ``deny`` takes away, and tell of one that may have missed its card.

A *denial* is one item of the ``deny`` of a policy or of a site's file, and no role may use a device
that it matches. A *card* is one piece of hardware, and a *view* is a card as one driver shows it. A
denial that names a card holds for all of the card's views. `language/exclusions.py` says when that
is so.

A denial can miss its card in silence, because a test of an unknown fact is false, or because its
address is mistyped. The card would then be used though someone has forbidden it. So this module
also words a warning for the first case, and a note for the second.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..facts.table import GAUGES, Facts
from ..language.conditions import FactTest, decided, tests_in
from ..language.exclusions import excluded_views
from ..language.model import Denial
from ..machines.machine import Machine
from ..text import printable, quote, series

# These facts identify a card, and some drivers do not give them.
_OPTIONAL_IDENTITIES = frozenset({"pci", "uuid", "pci_id"})
_NOUN_OF_FACT = {"pci": "PCI address", "uuid": "UUID"}


def denied_among(deny: Sequence[Denial], devices: Sequence[Facts]) -> dict[str, list[str]]:
    """Return for each id the reasons of the denials that take the device away.

    The list is empty for a device that is not denied. Pass every view of each card, since a denial
    may reach one view only through another.
    """
    reasons: dict[str, list[str]] = {device.id: [] for device in devices}
    for denial in deny:
        reason = f"{denial.reason or denial.match}"
        views = set(excluded_views(denial.match, devices))
        for device in devices:
            if denial.match.holds(device):
                reasons[device.id].append(reason)
            elif device.id in views:
                reasons[device.id].append(f"{reason} (the same hardware under another driver)")
    return reasons


def undecided_denials(deny: Sequence[Denial], device: Facts, machine: Machine) -> Iterator[str]:
    """Yield a warning for each denial that might take the device away, if only a fact were known.

    Two sorts of fact count: the figures ``free_memory`` and ``utilization``, and the facts that
    identify a card.
    """
    for denial in deny:
        tested = {test.fact for test in tests_in(denial.match)}
        unknown = {fact for fact in tested & GAUGES if getattr(device, fact) is None}
        unknown |= _unknown_identities(denial, tested, device, machine)
        if unknown and _depends_on(unknown, denial, device):
            yield printable(
                f"{device.name} ({device.id}) is used, though the `deny` of {denial.match} cannot "
                f"be decided for it: nothing reports its {series(map(quote, sorted(unknown)))}"
            )


def absent_cards(deny: Sequence[Denial], machine: Machine) -> Iterator[str]:
    """Yield a note for each address or UUID in a site's denials that the machine does not have.

    This is not done for a policy. A policy is used on many machines, so it may well name the card
    of another machine.
    """
    cards = _all_cards(machine)
    for denial in deny:
        for test in tests_in(denial.match):
            if test.fact not in _NOUN_OF_FACT:
                continue
            present = {getattr(card, test.fact) for card in cards}
            for value in test.terms:
                if value not in present:
                    yield printable(
                        f"the `deny` on line {test.at.line} of {test.at.path} names the "
                        f"{_NOUN_OF_FACT[test.fact]} {value}, which no device of this machine "
                        "reports"
                    )


def _unknown_identities(
    denial: Denial, tested: set[str], device: Facts, machine: Machine
) -> set[str]:
    """Return the ``tested`` facts that would identify this GPU, and that none of its views gives.

    The result is empty for any device but a real GPU. It is also empty if the denial matches some
    card, since the denial has then found the card that was meant.
    """
    identities = {fact for fact in tested & _OPTIONAL_IDENTITIES if not getattr(device, fact)}
    if not identities or "gpu" not in device.type or device.emulated:
        return set()
    if any(map(denial.match.holds, _all_cards(machine))):
        return set()

    views = [view for view in machine.whole if view.hardware == device.hardware]
    unknown = set()
    for fact in identities:
        if not any(getattr(view, fact) for view in views):
            unknown.add(fact)
    return unknown


def _depends_on(unknown: set[str], denial: Denial, device: Facts) -> bool:
    """Return True if the device's other facts leave it open whether the denial matches."""

    def outcome_of(test: FactTest) -> bool | None:
        if test.fact in unknown:
            return None
        return test.holds(device)

    return decided(denial.match, outcome_of) is None


def _all_cards(machine: Machine) -> list[Facts]:
    """Return the machine's devices, and what the system shows of GPUs that OpenCL does not list."""
    return [*machine.whole, *(gpu.facts for gpu in machine.missing)]
