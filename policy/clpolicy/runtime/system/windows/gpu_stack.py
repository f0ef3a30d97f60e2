"""What Windows shows of its GPUs, as the diagnosis takes it."""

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
from .registry import display_adapters


class GpuStack:
    """The display adapters of the makers who have an OpenCL driver."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def system(self) -> System:
        return System(read_cards(), variables=self._environ, is_windows=True)

    def library(self, name: str) -> SharedLibrary | None:
        return next((SharedLibrary(f) for f in possible_files(name, {}) if Path(f).is_file()), None)


def read_cards() -> tuple[Card, ...]:
    cards = []
    for adapter in display_adapters():
        ids = re.search(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", adapter.hardware_id)
        if ids and (vendor := PCI_VENDORS.get(f"0x{ids[1].lower()}".encode())):
            # With no driver of its maker's, it is only called a basic display adapter.
            name = None if (adapter.service or "BasicDisplay") == "BasicDisplay" else adapter.name
            chip = int(ids[2], 16)
            card = Card(vendor, adapter.pci, chip, name, adapter.service, problem=adapter.problem)
            cards.append(card)
    return tuple(cards)
