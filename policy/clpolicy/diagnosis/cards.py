"""The record of a *card*: one GPU as the kernel shows it, whether or not OpenCL lists it.

`runtime/system/cards.py` reads the cards, and `comparing.py` compares them with OpenCL's devices.
This record stands apart from those in `system.py`, because many starts need only the cards, and
should not pay for importing the rest.
"""

from __future__ import annotations

from typing import NamedTuple

from .on_chip import OnChip

# The value of `Card.kernel_driver` where it is certain that no kernel driver has taken the card.
UNBOUND = "none"
# The kernel driver of a card that Windows lends to Linux under WSL 2.
WSL_DRIVER = "dxgkrnl"


class Card(NamedTuple):
    """A GPU as the kernel knows it. A field is None if it does not apply or could not be read."""

    # The maker in lower case, such as "nvidia".
    vendor: str
    # The address on the PCI bus, such as "0000:01:00.0".
    pci: str | None
    # The PCI device id, which tells the model of the chip.
    chip: int | None = None
    name: str | None = None
    # The kernel driver that has taken the card, or `UNBOUND`. None means that this is not known.
    kernel_driver: str | None = None
    # The file in /dev that belongs to this card alone, such as "/dev/nvidia0".
    node: str | None = None
    uuid: str | None = None
    # AMD's architecture as the kernel numbers it: 90012 stands for gfx90c. It is 0 if the kernel
    # does not offer the card for computing.
    gfx: int | None = None
    # The code of the problem that Windows's Device Manager shows for the card.
    problem: int | None = None
    # The GPU's family, if the GPU is part of the processor of a board or a phone.
    on_chip: OnChip | None = None
