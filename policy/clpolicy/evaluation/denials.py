"""Which devices a `deny` takes, and where it cannot be decided."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..facts.table import GAUGES, Facts
from ..language.conditions import FactTest, decided, tests_in
from ..language.model import Denial
from ..text import printable, quote, series

# These name a piece of hardware. Any other fact may be true of only one driver's view of it.
_NAMING_FACTS = frozenset({"name", "board", "uuid", "pci", "id"})


def denied_among(deny: Sequence[Denial], devices: Sequence[Facts]) -> dict[str, list[str]]:
    """Return the reasons of the denials that take each id."""
    views = defaultdict[str, list[Facts]](list)
    for device in devices:
        views[device.hardware].append(device)
    reasons: dict[str, list[str]] = {device.id: [] for device in devices}
    for denial in deny:
        names_hardware = all(test.fact in _NAMING_FACTS for test in tests_in(denial.match))
        for device in devices:
            reason = f"{denial.reason or denial.match}"
            if denial.match.holds(device):
                reasons[device.id].append(reason)
            elif names_hardware and _holds_for_hardware(denial, device, views[device.hardware]):
                reasons[device.id].append(f"{reason} (the same hardware under another driver)")
    return reasons


def undecided_denials(deny: Sequence[Denial], device: Facts) -> Iterator[str]:
    """Yield a warning for each denial that might take the device, were its utilization known."""
    unknown = {fact for fact in GAUGES if getattr(device, fact) is None}
    for denial in deny:
        if decided(denial.match, lambda t: None if t.fact in unknown else t.holds(device)) is None:
            facts = sorted(unknown & {test.fact for test in tests_in(denial.match)})
            yield printable(
                f"{device.name} ({device.id}) is used, though the `deny` of {denial.match} cannot "
                f"be decided for it: nothing reports its {series(map(quote, facts))}"
            )


def _holds_for_hardware(denial: Denial, device: Facts, views: Sequence[Facts]) -> bool:
    """Whether the denial holds, taking a name of any view as a name of the hardware.

    So `not: {uuid: X}` spares card X, though a second driver shows it with no UUID.
    """
    # An emulator runs on the host's CPU, but its name is not the CPU's.
    named = [view for view in views if view is device or not view.emulated]

    def passes(test: FactTest) -> bool:
        return any(map(test.holds, named))

    return bool(decided(denial.match, passes))
