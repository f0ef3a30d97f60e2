"""Comparing the cards that the system knows with the GPUs that OpenCL lists."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from ..facts.table import Facts
from ..machines.missing_gpu import Cause, MissingGpu
from .cards import Card
from .case import Diagnosis, Inquiry
from .chains import diagnose
from .loading import not_registered
from .pci_ids import is_integrated, name_of
from .runtimes import runtimes_for
from .system import System

# From the whole address to less of it. AMD's driver leaves out the domain, and gives each
# partition of a card a function of its own.
_PARTS_OF_AN_ADDRESS: tuple[Callable[[str], str], ...] = (
    lambda pci: pci,
    lambda pci: pci.partition(":")[2].partition(".")[0],
)
_MAKERS_OF_PCS = ("nvidia", "amd", "intel")
_UNDER_RUN = Diagnosis(
    Cause.HIDDEN,
    "`clpolicy run` or `clpolicy env` has chosen other devices for this process",
    'start the program outside `run`, or run `eval "$(clpolicy env --unset)"`',
)


def missing_gpus(
    system: System, devices: Sequence[Facts], through_added: Container[str] = ()
) -> tuple[MissingGpu, ...]:
    """Return the cards that OpenCL does not list, or only through a driver that was added.

    `through_added` holds the ids of the devices of such drivers.
    """
    lost = diagnoses(system, devices)
    registered = [device for device in devices if device.id not in through_added]
    unaided = diagnoses(system, registered) if len(registered) < len(devices) else lost
    names = {device.pci: device.name for device in devices if device.pci}
    gpus = []
    for card in system.cards:
        if diagnosis := lost.get(card) or (card in unaided and _why_added(system, card)):
            name = names.get(card.pci or "") or name_of(card)
            cause, evidence, fix, *_ = diagnosis
            used, integrated = card not in lost, is_integrated(card)
            gpus.append(
                MissingGpu(card.pci, card.vendor, name, cause, evidence, fix, used, integrated)
            )
    return tuple(gpus)


def diagnoses(system: System, devices: Sequence[Facts]) -> dict[Card, Diagnosis]:
    """Return the first broken link of each card that none of these devices is a view of."""
    found: dict[Card, Diagnosis] = {}
    for group, hardware in _groups(system.cards, devices):
        cards, spare = _unmatched(group, hardware)
        own = {card: diagnose(system, card, len(hardware)) for card in cards}
        for gpu in spare[: len(own)]:
            del own[_likeliest(gpu, own)]
        found |= own
    return dict.fromkeys(found, _UNDER_RUN) if system.is_under_run else found


def is_any_unlisted(cards: Sequence[Card], devices: Sequence[Facts]) -> bool:
    """Whether there is anything to diagnose."""
    for group, hardware in _groups(cards, devices):
        unmatched, spare = _unmatched(group, hardware)
        if len(unmatched) > len(spare):
            return True
    return False


def _groups(
    cards: Sequence[Card], devices: Sequence[Facts]
) -> Iterator[tuple[list[Card], list[Facts]]]:
    """Yield groups of cards, each with one view of every listed GPU that could be among them.

    The drivers of PCs name their GPU's maker. A board's driver may name itself or the board's
    maker instead, so all other cards form one group with the GPUs that are left.
    """
    gpus = _one_view_each(devices)
    certain = [vendor for vendor in _MAKERS_OF_PCS if any(c.vendor == vendor for c in cards)]
    for vendor in certain:
        own = [card for card in cards if card.vendor == vendor]
        yield own, [gpu for gpu in gpus if gpu.vendor == vendor]
    others = [card for card in cards if card.vendor not in certain]
    yield others, [gpu for gpu in gpus if gpu.vendor not in certain]


def addresses_by_hardware(cards: Sequence[Card], devices: Sequence[Facts]) -> dict[str, str]:
    """Return the PCI address of each GPU for which one is certain, by its `hardware`.

    A GPU has the address that any of its views gives. One that has none is taken for a card of the
    system if no other card could be that GPU, and no other GPU could be that card.
    """
    addresses = {device.hardware: device.pci for device in devices if device.pci}
    for vendor in {card.vendor for card in cards}:
        own = [card for card in cards if card.vendor == vendor]
        gpus = [gpu for gpu in _one_view_each(devices) if gpu.vendor == vendor]
        unmatched, spare = _unmatched(own, gpus)
        pairs = [(gpu, card) for gpu in spare for card in unmatched if _could_be(gpu, card)]
        for gpu, card in pairs:
            rivals = [pair for pair in pairs if pair[0] is gpu or pair[1] is card]
            if card.pci and not gpu.pci and len(rivals) == 1:
                addresses[gpu.hardware] = card.pci
    return addresses


def _could_be(gpu: Facts, card: Card) -> bool:
    kinds = {gpu.integrated, is_integrated(card)}
    return kinds != {True, False}


def _one_view_each(devices: Sequence[Facts]) -> list[Facts]:
    """Return one view of each real GPU, with its address if any view has that."""
    views = [device for device in devices if "gpu" in device.type and not device.emulated]
    return list({d.hardware: d for d in sorted(views, key=lambda d: bool(d.pci))}.values())


def _unmatched(cards: list[Card], gpus: list[Facts]) -> tuple[list[Card], list[Facts]]:
    """Pair cards and GPUs off by address. Return the other cards, and the GPUs that have none."""
    cards, gpus, taken = cards.copy(), gpus.copy(), set()
    for part in _PARTS_OF_AN_ADDRESS:
        for gpu in [gpu for gpu in gpus if gpu.pci]:
            place = part(gpu.pci or "")
            if card := next((c for c in cards if c.pci and part(c.pci) == place), None):
                cards.remove(card)
                taken.add(_PARTS_OF_AN_ADDRESS[-1](gpu.pci or ""))
                gpus.remove(gpu)
    # Further devices at a card's address are parts of it.
    return cards, [g for g in gpus if not g.pci or _PARTS_OF_AN_ADDRESS[-1](g.pci) not in taken]


def _likeliest(gpu: Facts, cards: Mapping[Card, Diagnosis]) -> Card:
    """Take a GPU with no address for the card of its kind that has the least against it."""
    return min(
        cards,
        key=lambda c: (is_integrated(c) != gpu.integrated, cards[c].cause is not Cause.UNKNOWN),
    )


def _why_added(system: System, card: Card) -> Diagnosis | None:
    for runtime in runtimes_for(card):
        if (case := Inquiry(system, card, runtime)).added:
            return not_registered(
                case, next((r for r in case.registrations if not r.is_heeded), None)
            )
    return None
