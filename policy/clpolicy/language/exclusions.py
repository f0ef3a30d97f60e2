"""Decide which devices an exclusion takes away, beyond those that it matches.

An *exclusion* is a condition that takes devices away: the ``match`` of a ``deny``, or a term after
``!`` in a selector. `evaluation/denials.py` and `selection` both come here, so that the two follow
one rule.

A *card* is one piece of hardware, and two drivers can show the same card. Each such device is a
*view* of the card, and the views may differ in name, UUID and address. An exclusion *names a card*
if it tests a name or an identity, and nothing else but the type and the vendor. Such an exclusion
means the hardware, so it holds for every view. Any other exclusion, such as one of a driver's
version, is about a view, and holds only where it matches.

    >>> from clpolicy.language.conditions import is_one_of
    >>> views = [Facts(id="a", hardware="card", fp64=True), Facts(id="b", hardware="card")]
    >>> excluded_views(is_one_of("id", "a"), views)
    ['a', 'b']
    >>> excluded_views(is_one_of("fp64", True), views)
    []
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..facts.table import Facts
from .conditions import AllOf, AnyOf, Condition, FactTest, decided, tests_in

# An exclusion names a card only if it tests one of these facts.
_NAMING_FACTS = frozenset({"name", "board", "uuid", "pci", "id"})
# It may test these as well, because they help to say which card is meant and never which driver.
_NARROWING_FACTS = frozenset({"type", "vendor"})


def excluded_views(exclusion: Condition, devices: Sequence[Facts]) -> list[str]:
    """Return the ids of all views of the cards that an exclusion names.

    The result is empty for an exclusion that names no card. The caller must still take away each
    device that the exclusion itself matches.
    """
    # An emulator counts as a view of the CPU that it runs on, but the emulator's name is not the
    # CPU's. Leaving it out here keeps an exclusion of the emulator from taking the CPU away.
    real_views_by_card = defaultdict[str, list[Facts]](list)
    for device in devices:
        if not device.emulated:
            real_views_by_card[device.hardware].append(device)

    named_cards = set()
    for part in _parts_that_name_cards(exclusion):
        for card, views in real_views_by_card.items():
            if _holds_for_card(part, views):
                named_cards.add(card)

    return [device.id for device in devices if device.hardware in named_cards]


def _parts_that_name_cards(exclusion: Condition) -> Iterator[Condition]:
    """Yield the exclusion if it names a card, or else those of its alternatives that do.

    Each alternative of an ``any`` excludes by itself. So an alternative that is about a driver must
    not weaken another that is about a card.
    """
    facts = {test.fact for test in tests_in(exclusion)}
    other_facts = facts - _NAMING_FACTS - _NARROWING_FACTS
    if facts & _NAMING_FACTS and not other_facts:
        yield exclusion
    elif isinstance(exclusion, AllOf) and len(exclusion.parts) == 1:
        # Every mapping is read as an `AllOf`, even one that holds nothing but an `any`.
        yield from _parts_that_name_cards(exclusion.parts[0])
    elif isinstance(exclusion, AnyOf):
        for part in exclusion.parts:
            yield from _parts_that_name_cards(part)


def _holds_for_card(exclusion: Condition, views: Sequence[Facts]) -> bool:
    """Test a card, taking the name or the identity of any view as the card's own.

    So ``not: {uuid: X}`` does not hold for card X, even if a second driver shows that card with no
    UUID.
    """

    def holds_for_a_view(test: FactTest) -> bool:
        return any(map(test.holds, views))

    return bool(decided(exclusion, holds_for_a_view))
