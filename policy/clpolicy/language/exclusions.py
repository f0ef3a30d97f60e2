"""Which devices an exclusion takes away. A `deny` and a `!` in a selector are both exclusions.

Two drivers can show the same card. Each such device is a *view* of the card, and the views may
differ in name, UUID and address. An exclusion that *names a card* means the hardware, so it holds
for every view. Any other exclusion, such as one of a driver's version, is about a view, and holds
only where it matches.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..facts.table import Facts
from .conditions import AllOf, AnyOf, Condition, FactTest, decided, tests_in

_NAMING_FACTS = frozenset({"name", "board", "uuid", "pci", "id"})
_NARROWING_FACTS = frozenset({"type", "vendor"})  # These say which card, never which driver.


def excluded_views(exclusion: Condition, devices: Sequence[Facts]) -> list[str]:
    """Return the ids of all views of the cards that an exclusion names.

    The result is empty for an exclusion that names no card. The caller must still take away each
    device that the exclusion itself matches.
    """
    # An emulator counts as the CPU that it runs on, but its name is not the CPU's.
    real_views = defaultdict[str, list[Facts]](list)
    for device in devices:
        if not device.emulated:
            real_views[device.hardware].append(device)

    named = set[str]()
    for part in _parts_that_name_cards(exclusion):
        named.update(card for card, views in real_views.items() if _holds_for_card(part, views))
    return [device.id for device in devices if device.hardware in named]


def _parts_that_name_cards(exclusion: Condition) -> Iterator[Condition]:
    """Yield the exclusion if it names a card, or else those of its alternatives that do.

    Each alternative excludes by itself, so one about a driver must not weaken one about a card.
    """
    facts = {test.fact for test in tests_in(exclusion)}
    if facts & _NAMING_FACTS and facts <= _NAMING_FACTS | _NARROWING_FACTS:
        yield exclusion
    elif isinstance(exclusion, AllOf) and len(exclusion.parts) == 1:
        # Every mapping is read as an `AllOf`, even one that holds nothing but an `any`.
        yield from _parts_that_name_cards(exclusion.parts[0])
    elif isinstance(exclusion, AnyOf):
        for part in exclusion.parts:
            yield from _parts_that_name_cards(part)


def _holds_for_card(exclusion: Condition, views: Sequence[Facts]) -> bool:
    """Test a card, taking the name or the identity of any view as the card's own.

    So `not: {uuid: X}` does not hold for card X, though a second driver shows it with no UUID.
    """

    def holds_for_a_view(test: FactTest) -> bool:
        return any(map(test.holds, views))

    return bool(decided(exclusion, holds_for_a_view))
