"""What a card's PCI ids tell of it, with no driver to ask. The ids are those of pci.ids."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..machines.names import first_match
from .cards import Card
from .on_chip import UNKNOWN_MAKER

_SPELLINGS = {"nvidia": "NVIDIA", "amd": "AMD", "moorethreads": "Moore Threads", "metax": "MetaX"}
_VENDOR_IDS = {"nvidia": "10de", "amd": "1002", "intel": "8086"}


class NvidiaFamily(NamedTuple):
    """The series of NVIDIA's driver that serve a family."""

    name: str
    first_series: int = 0
    last_series: int | None = None
    # NVIDIA has an open kernel module and a closed one. This is None if both serve the family.
    needs_the_open_module: bool | None = None

    def runs_on(self, is_open: bool | None) -> bool:
        """Return False only if the family surely needs the other of the two modules."""
        if is_open is None or self.needs_the_open_module is None:
            return True
        return is_open == self.needs_the_open_module


_TESLA = NvidiaFamily("Tesla", 0, 340, False)
_FERMI = NvidiaFamily("Fermi", 0, 390, False)
_KEPLER = NvidiaFamily("Kepler", 0, 470, False)
# By the first id of each run of chips.
_NVIDIA = {
    0x0600: _TESLA,
    0x06C0: _FERMI,
    0x06E0: _TESLA,
    0x0DC0: _FERMI,
    0x0FC0: _KEPLER,
    0x1040: _FERMI,
    0x10C0: _TESLA,
    0x1140: _FERMI,
    0x1180: _KEPLER,
    0x1200: _FERMI,
    0x1280: _KEPLER,
    0x1340: NvidiaFamily("Maxwell, Pascal or Volta", 0, 580, False),
    0x1E00: NvidiaFamily("Turing or Ampere", 410),
    0x2300: NvidiaFamily("Hopper", 520),
    0x2400: NvidiaFamily("Ampere", 450),
    0x2680: NvidiaFamily("Ada", 520),
    0x2900: NvidiaFamily("Blackwell or later", 570, None, True),
}


class IntelFamily(NamedTuple):
    """The years of Intel's compute-runtime that serve a family. Its releases are YEAR.WEEK."""

    name: str
    first_year: int = 0  # in which the chips came out
    is_legacy: bool = False  # dropped after release 24.35, but for the build `legacy1`
    is_served: bool = True
    module: str = "i915"  # of the kernel, that takes the chips unasked


_INTEL = {
    r"^(004|01[0-7]|04[0-2]|0[acd][0-3]|0f3|2[579aef]|35[78]|a0[01])": IntelFamily(
        "older than Gen8", is_served=False
    ),
    r"^(16|22b|19|59|3e|9b|5a8|318|87c|8a|4e|45)": IntelFamily("Gen8 to Gen11", is_legacy=True),
    r"^(9a|4c|490)": IntelFamily("Xe-LP", 20),
    r"^46": IntelFamily("Alder Lake", 21),
    r"^(a7|56|0b[d6])": IntelFamily("Raptor Lake, Xe-HPG or Xe-HPC", 22),
    r"^(7d(41|51|67|d1)|b640)": IntelFamily("Arrow Lake", 24),
    r"^7d": IntelFamily("Meteor Lake", 23),
    r"^64": IntelFamily("Lunar Lake", 24, module="xe"),
    r"^e2": IntelFamily("Battlemage", 24, module="xe"),
    r"^(b0|fd8)": IntelFamily("Xe3", 25, module="xe"),
    r"^(d7[45]|67[45])": IntelFamily("Xe3P", 26, module="xe"),
}
_INTEL_CARDS = r"490|4f8|56|0b[d6]|e2|67"
_AMD_APUS = r"(13[01c]|13fe|1435|150[6e]|1586|1114|15[b-e]|16[348]|190|98[357e]|99[019a])"
# The ids in the table of the kernel's older module for AMD, `radeon`.
_RADEONS = r"13[01]|[345]|66[0-6]|67[0-9ab]|68[0-589a-f]|7[1289]|9[4-7]|98[035]|99[019a]"
FIRST_POLARIS, FIRST_VEGA = 80000, 90000  # as `Card.gfx` counts
# By the first chip of each family, the first ROCm that AMD supports it in.
_FIRST_ROCM = {120000: (6, 4), 115000: (6, 4), 110000: (5, 7)}
LAST_INTEL_FOR_LEGACY = (24, 35)


def name_of(card: Card) -> str:
    """Return the card's name, with its maker's; failing that, its numbers."""
    if card.vendor == UNKNOWN_MAKER:
        return card.name or "GPU"
    maker = _SPELLINGS.get(card.vendor, card.vendor.title())
    if card.name:
        return card.name if card.name.startswith(maker) else f"{maker} {card.name}"
    if card.chip is None:
        return f"{maker} GPU"
    return f"{maker} GPU {_VENDOR_IDS[card.vendor]}:{card.chip:04x}"


def is_integrated(card: Card) -> bool | None:
    """Return None if the card's ids do not tell."""
    if card.on_chip:
        return True
    if card.vendor == "intel" and card.pci == "0000:00:02.0":  # every processor's has this place
        return True
    if card.vendor == "nvidia":
        return False
    if card.chip is None or card.vendor not in ("amd", "intel"):
        return None
    if card.vendor == "intel":
        return not re.match(_INTEL_CARDS, f"{card.chip:04x}")
    return bool(re.match(_AMD_APUS, f"{card.chip:04x}"))


def nvidia_family(card: Card) -> NvidiaFamily | None:
    starts = [start for start in _NVIDIA if start <= (card.chip or 0)]
    return _NVIDIA[max(starts)] if starts else None


def intel_family(card: Card) -> IntelFamily | None:
    if card.vendor != "intel" or card.chip is None:
        return None
    return first_match(_INTEL, f"{card.chip:04x}")


def first_rocm(gfx: int) -> tuple[int, ...]:
    """Return the first release of ROCm for a chip from Vega on; empty if any recent one will do."""
    return next((release for start, release in _FIRST_ROCM.items() if gfx >= start), ())


def module_of(card: Card) -> str | None:
    """Return the kernel module that should drive a card, or None if its ids do not tell."""
    if card.on_chip:
        return card.on_chip.module
    if card.vendor == "intel":
        family = intel_family(card)
        return family.module if family else None
    if card.vendor == "amd":
        return "radeon" if re.match(_RADEONS, f"{card.chip or 0:04x}") else "amdgpu"
    return "nvidia" if card.vendor == "nvidia" else None


def gfx_name(gfx: int) -> str:
    return f"gfx{gfx // 10000}{gfx // 100 % 100:x}{gfx % 100:x}"
