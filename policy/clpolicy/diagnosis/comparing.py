"""Find the missing GPUs, by comparing the cards that the system shows with OpenCL's devices.

This is the way into the folder. `runtime/drivers/gpu_search.py` calls it for `doctor` and for the
warning of a bind.

* A *card* is one GPU as the kernel shows it.
* A *view* is a card as one OpenCL driver shows it. A card that two drivers serve has two views,
  which share the fact ``hardware``. In this module, a *listed GPU* is any one view of a card.
* A *missing GPU* is a card of which OpenCL lists no view.
* An *added* driver is one that clpolicy loads though it is not registered. Other programs lack it.

Cards and listed GPUs are first paired off by PCI address. But some drivers give no address, or
another one than the kernel's, so some listed GPUs may be left over. Each of those *spare* GPUs
accounts for one of the cards that are left, and only the remaining cards are missing.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..facts.table import Facts
from ..machines.missing_gpu import Cause, MissingGpu
from .cards import Card
from .chains import diagnose
from .inquiry import Diagnosis, Inquiry
from .known_drivers import drivers_for_card
from .loading import diagnose_unregistered
from .pci_ids import is_integrated, name_of
from .system import System

_MAKERS_OF_PCS = ("nvidia", "amd", "intel")
_UNDER_RUN = Diagnosis(
    Cause.HIDDEN,
    "`clpolicy run` or `clpolicy env` has chosen other devices for this process",
    'start the program outside `run`, or run `eval "$(clpolicy env --unset)"`',
)


class _Group(NamedTuple):
    """Some cards, and the listed GPUs that could be among them."""

    cards: list[Card]
    gpus: list[Facts]


def missing_gpus(
    system: System, devices: Sequence[Facts], through_added: Container[str] = ()
) -> tuple[MissingGpu, ...]:
    """Return a record of each card that ``devices`` lack, in the order of the system's cards.

    ``through_added`` holds the ids of the devices that come from added drivers. A card that only
    such a device shows is missing for other programs, so it gets a record too, with ``used`` set.
    """
    missing_here = diagnoses(system, devices)
    missing_elsewhere = missing_here
    registered_devices = [device for device in devices if device.id not in through_added]
    if len(registered_devices) < len(devices):
        missing_elsewhere = diagnoses(system, registered_devices)

    name_by_address = {device.pci: device.name for device in devices if device.pci}
    records = []
    for card in system.cards:
        diagnosis = missing_here.get(card)
        if diagnosis is None and card in missing_elsewhere:
            diagnosis = _why_a_driver_was_added(system, card)
        if diagnosis is None:
            continue

        record = MissingGpu(
            pci=card.pci,
            vendor=card.vendor,
            name=name_by_address.get(card.pci or "") or name_of(card),
            cause=diagnosis.cause,
            evidence=diagnosis.evidence,
            fix=diagnosis.fix,
            used=card not in missing_here,
            integrated=is_integrated(card),
        )
        records.append(record)
    return tuple(records)


def diagnoses(system: System, devices: Sequence[Facts]) -> dict[Card, Diagnosis]:
    """Diagnose each card of which ``devices`` hold no view. The result is empty if all is well."""
    missing: dict[Card, Diagnosis] = {}
    for group in _groups(system.cards, devices):
        unpaired = _pair_off_by_address(group)
        suspects = {card: diagnose(system, card, len(group.gpus)) for card in unpaired.cards}
        for spare_gpu in unpaired.gpus[: len(suspects)]:
            del suspects[_likeliest_card(spare_gpu, suspects)]
        missing |= suspects

    if system.is_under_run:
        return dict.fromkeys(missing, _UNDER_RUN)
    return missing


def is_any_unlisted(cards: Sequence[Card], devices: Sequence[Facts]) -> bool:
    """Return True if some card is missing from ``devices``.

    Unlike `diagnoses`, this needs no `System`. So a caller asks this first, and reads the rest of
    the system only if there is something to diagnose.
    """
    for group in _groups(cards, devices):
        unpaired = _pair_off_by_address(group)
        if len(unpaired.cards) > len(unpaired.gpus):
            return True
    return False


def addresses_by_hardware(cards: Sequence[Card], devices: Sequence[Facts]) -> dict[str, str]:
    """Return the PCI address of each GPU for which one is certain, keyed by the fact ``hardware``.

    A GPU has the address that any of its views gives. If no view gives one, the GPU gets the
    address of a card, provided that no other card could be that GPU, and no other GPU that card.
    """
    addresses = {device.hardware: device.pci for device in devices if device.pci}
    gpus = _one_view_each(devices)

    for vendor in {card.vendor for card in cards}:
        unpaired = _pair_off_by_address(_group_of(vendor, cards, gpus))
        for gpu in unpaired.gpus:
            card = _certain_card(gpu, unpaired)
            if card and card.pci and not gpu.pci:
                addresses[gpu.hardware] = card.pci
    return addresses


def _certain_card(gpu: Facts, group: _Group) -> Card | None:
    """Return the card of ``group`` that ``gpu`` must be, or None if there is any doubt."""
    possible_cards = [card for card in group.cards if _could_be(gpu, card)]
    if len(possible_cards) != 1:
        return None

    card = possible_cards[0]
    for other_gpu in group.gpus:
        if other_gpu is not gpu and _could_be(other_gpu, card):
            return None
    return card


def _could_be(gpu: Facts, card: Card) -> bool:
    """Return False only if one of the two is known to be integrated, and the other discrete."""
    card_is_integrated = is_integrated(card)
    if gpu.integrated is None or card_is_integrated is None:
        return True
    return gpu.integrated == card_is_integrated


def _groups(cards: Sequence[Card], devices: Sequence[Facts]) -> Iterator[_Group]:
    """Divide the cards and the listed GPUs into groups that can be compared one by one.

    The drivers of PCs name their GPU's maker, so each of those makers has a group. A board's
    driver may name itself or the board's maker instead. So all other cards form one last group,
    with the GPUs that are left.
    """
    gpus = _one_view_each(devices)
    grouped_vendors = []
    for vendor in _MAKERS_OF_PCS:
        group = _group_of(vendor, cards, gpus)
        if group.cards:
            grouped_vendors.append(vendor)
            yield group

    other_cards = [card for card in cards if card.vendor not in grouped_vendors]
    other_gpus = [gpu for gpu in gpus if gpu.vendor not in grouped_vendors]
    yield _Group(other_cards, other_gpus)


def _group_of(vendor: str, cards: Sequence[Card], gpus: Sequence[Facts]) -> _Group:
    return _Group(
        cards=[card for card in cards if card.vendor == vendor],
        gpus=[gpu for gpu in gpus if gpu.vendor == vendor],
    )


def _one_view_each(devices: Sequence[Facts]) -> list[Facts]:
    """Return one view of each real GPU. If any of its views has an address, that view is chosen."""
    view_by_hardware = {}
    # Views with an address come last, so that they replace the views without one.
    for device in sorted(devices, key=lambda device: bool(device.pci)):
        if "gpu" in device.type and not device.emulated:
            view_by_hardware[device.hardware] = device
    return list(view_by_hardware.values())


def _pair_off_by_address(group: _Group) -> _Group:
    """Pair each listed GPU with the card at its address, and return all that is left over."""
    cards = group.cards.copy()
    gpus = group.gpus.copy()
    paired_slots = set()

    # Compare whole addresses first, and then only slots. AMD's driver leaves out the domain, and
    # gives each partition of a card a function of its own.
    for by_slot in (False, True):
        for gpu in gpus.copy():
            if not gpu.pci:
                continue
            card = _card_at(gpu.pci, cards, by_slot)
            if card:
                cards.remove(card)
                gpus.remove(gpu)
                paired_slots.add(_slot_of(gpu.pci))

    # A further GPU in the slot of a paired card is a partition of that card, and is not spare.
    spare_gpus = []
    for gpu in gpus:
        if not gpu.pci or _slot_of(gpu.pci) not in paired_slots:
            spare_gpus.append(gpu)
    return _Group(cards, spare_gpus)


def _card_at(address: str, cards: Sequence[Card], by_slot: bool) -> Card | None:
    """Return the first card with this address or, if ``by_slot`` is set, in the same slot."""
    for card in cards:
        if card.pci == address:
            return card
        if by_slot and card.pci and _slot_of(card.pci) == _slot_of(address):
            return card
    return None


def _slot_of(address: str) -> str:
    """Return the bus and the device of a PCI address, without its domain and its function.

    >>> _slot_of("0001:03:00.1")
    '03:00'
    """
    without_domain = address.partition(":")[2]
    return without_domain.partition(".")[0]


def _likeliest_card(spare_gpu: Facts, suspects: Mapping[Card, Diagnosis]) -> Card:
    """Guess which of the cards that seem to be missing is really ``spare_gpu``.

    Prefer a card that is integrated or discrete as the GPU is. Among such cards, prefer one for
    which no fault was found, since a card with a fault would hardly be listed.
    """

    def unlikeliness(card: Card) -> tuple[bool, bool]:
        is_of_another_kind = is_integrated(card) != spare_gpu.integrated
        has_a_fault = suspects[card].cause is not Cause.UNKNOWN
        return is_of_another_kind, has_a_fault

    return min(suspects, key=unlikeliness)


def _why_a_driver_was_added(system: System, card: Card) -> Diagnosis | None:
    """Say why other programs lack ``card``. Returns None if no driver for the card was added."""
    for driver in drivers_for_card(card):
        inquiry = Inquiry(system, card, driver)
        if inquiry.added:
            return diagnose_unregistered(inquiry)
    return None
