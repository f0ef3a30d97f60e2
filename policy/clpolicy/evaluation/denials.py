"""Work out which devices a `deny` takes, and tell of one that may have missed its card.

`language/exclusions.py` says when a denial holds for all of a card's views. A denial can also miss
in silence, because a test of an unknown fact is false, or because its address is mistyped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from ..facts.table import GAUGES, Facts
from ..language.conditions import FactTest, decided, tests_in
from ..language.exclusions import excluded_views
from ..language.model import Denial
from ..machines.machine import Machine
from ..text import printable, quote, series

# These identify a card, and some drivers do not give them.
_OPTIONAL_IDENTITIES = frozenset({"pci", "uuid", "pci_id"})
_NOUNS = {"pci": "PCI address", "uuid": "UUID"}


def denied_among(deny: Sequence[Denial], devices: Sequence[Facts]) -> dict[str, list[str]]:
    """Return the reasons of the denials that take each id. Pass every view of each card."""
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
    """Yield a warning for each denial that might take the device, if only a fact were known."""
    for denial in deny:
        tested = {test.fact for test in tests_in(denial.match)}
        unknown = {fact for fact in tested & GAUGES if getattr(device, fact) is None}
        unknown |= _missing_identities(denial, tested, device, machine)
        if unknown and decided(denial.match, partial(_unless_unknown, unknown, device)) is None:
            yield printable(
                f"{device.name} ({device.id}) is used, though the `deny` of {denial.match} cannot "
                f"be decided for it: nothing reports its {series(map(quote, sorted(unknown)))}"
            )


def absent_cards(deny: Sequence[Denial], machine: Machine) -> Iterator[str]:
    """Yield a note for each address or UUID in a site's denials that the machine does not have.

    A policy travels, so it may well name another machine's card. A site's file does not.
    """
    cards = _all_cards(machine)
    for denial in deny:
        for test in tests_in(denial.match):
            if test.fact not in _NOUNS:
                continue
            present = {getattr(card, test.fact) for card in cards}
            for value in test.terms:
                if value not in present:
                    yield printable(
                        f"the `deny` on line {test.at.line} of {test.at.path} names the "
                        f"{_NOUNS[test.fact]} {value}, which no device of this machine reports"
                    )


def _missing_identities(
    denial: Denial, tested: set[str], device: Facts, machine: Machine
) -> set[str]:
    """Return the tested identities that no view of this GPU gives, if the denial found no card."""
    identities = {fact for fact in tested & _OPTIONAL_IDENTITIES if not getattr(device, fact)}
    if not identities or "gpu" not in device.type or device.emulated:
        return set()
    if any(map(denial.match.holds, _all_cards(machine))):
        return set()
    views = [view for view in machine.whole if view.hardware == device.hardware]
    return {fact for fact in identities if not any(getattr(view, fact) for view in views)}


def _all_cards(machine: Machine) -> list[Facts]:
    """Return the machine's devices, and what the system shows of GPUs that OpenCL does not list."""
    return [*machine.whole, *(gpu.facts for gpu in machine.missing)]


def _unless_unknown(unknown: set[str], device: Facts, test: FactTest) -> bool | None:
    return None if test.fact in unknown else test.holds(device)
