"""Describe what Windows shows of its GPUs, for the diagnosis of a missing GPU.

A *missing GPU* is one that the system shows and OpenCL does not list. ``diagnosis/`` works out why,
from plain records of the *GPU stack*, which is all that lies between a card and OpenCL. On Windows
those records come from the *display adapters*, as Device Manager calls the graphics cards.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path

assert sys.platform == "win32"

from ....diagnosis.cards import Card
from ....diagnosis.system import SharedLibrary, System
from ..gpus import PCI_VENDORS
from ..icd import possible_files
from .registry import Adapter, display_adapters

# Windows runs an adapter with this kernel driver of its own until the maker's is installed.
_BASIC_DRIVER = "BasicDisplay"


class GpuStack:
    """Answers the questions of the diagnosis. ``environ`` holds the variables that apply."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def system(self) -> System:
        """Return the record of this computer, with its cards."""
        return System(read_cards(), variables=self._environ, is_windows=True)

    def library(self, name: str) -> SharedLibrary | None:
        """Return the record of the DLL of this name or path, or None if there is no such file."""
        for file in possible_files(name, {}):
            if Path(file).is_file():
                return SharedLibrary(file)
        return None


def read_cards() -> tuple[Card, ...]:
    """Return the display adapters of those makers who have an OpenCL driver."""
    cards = []
    for adapter in display_adapters():
        card = _card_of(adapter)
        if card is not None:
            cards.append(card)
    return tuple(cards)


def _card_of(adapter: Adapter) -> Card | None:
    """Return an adapter as a card, or None unless its maker is one with an OpenCL driver."""
    pci_ids = re.search(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", adapter.hardware_id)
    if not pci_ids:
        return None
    vendor_id, chip_id = pci_ids.groups()
    vendor = PCI_VENDORS.get(f"0x{vendor_id.lower()}".encode())
    if not vendor:
        return None

    # Without its maker's driver, any card is only called a basic display adapter. That is no name.
    has_makers_driver = adapter.service and adapter.service != _BASIC_DRIVER
    name = adapter.name if has_makers_driver else None
    chip = int(chip_id, 16)
    return Card(vendor, adapter.pci, chip, name, adapter.service, problem=adapter.problem)
