"""Tell from a card's PCI ids what it is, and which drivers support it.

A *card* is one GPU as the kernel shows it. A missing card has no OpenCL driver that we could ask
about it, so the rest of this folder goes by these tables. They are keyed by the PCI device id,
`Card.chip`, and the ids are those of the public list pci.ids.

* A *family* is a set of chips that the same releases of a driver support.
* A *series* of NVIDIA's driver is the first number of its version, such as 580.
* AMD's chips are told apart by their *gfx* number, which the kernel gives. See `gfx_name`.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..machines.names import first_match
from .cards import Card
from .on_chip import UNKNOWN_MAKER

# The makers whose name is not just their vendor with a capital letter.
_SPELLINGS = {"nvidia": "NVIDIA", "amd": "AMD", "moorethreads": "Moore Threads", "metax": "MetaX"}
# The cards of any other maker always come with a name, so they need no id here.
_VENDOR_IDS = {"nvidia": "10de", "amd": "1002", "intel": "8086"}
# The GPU of every processor of Intel's has this address.
_ADDRESS_OF_INTELS_INTEGRATED = "0000:00:02.0"


class NvidiaFamily(NamedTuple):
    """A family of NVIDIA's chips, and the drivers that run it."""

    name: str
    # The first series that runs the family. It is 0 for a family of which only the last matters.
    first_series: int = 0
    # The last series that runs the family, or None if NVIDIA still supports the family.
    last_series: int | None = None
    # NVIDIA has an open kernel module and a closed one. True means that the family needs the open
    # one, False that it needs the closed one, and None that both run it.
    needs_the_open_module: bool | None = None

    def is_in_series(self, series: int) -> bool:
        """Return True if ``series`` is neither too old nor too new for this family."""
        if self.last_series and series > self.last_series:
            return False
        return series >= self.first_series

    def runs_on(self, is_open: bool | None) -> bool:
        """Return False only if the family surely needs the other kind of kernel module.

        ``is_open`` says which kind is in question, and is None if that is not known.
        """
        if is_open is None or self.needs_the_open_module is None:
            return True
        return is_open == self.needs_the_open_module


_TESLA = NvidiaFamily("Tesla", last_series=340, needs_the_open_module=False)
_FERMI = NvidiaFamily("Fermi", last_series=390, needs_the_open_module=False)
_KEPLER = NvidiaFamily("Kepler", last_series=470, needs_the_open_module=False)
# The keys are in ascending order. Each is the first id of a run that ends at the next key.
_NVIDIA_FAMILIES = {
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
    0x1340: NvidiaFamily("Maxwell, Pascal or Volta", last_series=580, needs_the_open_module=False),
    0x1E00: NvidiaFamily("Turing or Ampere", first_series=410),
    0x2300: NvidiaFamily("Hopper", first_series=520),
    0x2400: NvidiaFamily("Ampere", first_series=450),
    0x2680: NvidiaFamily("Ada", first_series=520),
    0x2900: NvidiaFamily("Blackwell or later", first_series=570, needs_the_open_module=True),
}


class IntelFamily(NamedTuple):
    """A family of Intel's chips, and the releases of Intel's OpenCL driver that support it.

    That driver is called compute-runtime. Its releases are numbered YEAR.WEEK, such as 24.35.
    """

    name: str
    # The year in which the chips came out, in two digits.
    first_year: int = 0
    # Whether Intel dropped the family after `LAST_INTEL_FOR_LEGACY`.
    is_legacy: bool = False
    # False if no OpenCL driver that we know supports the family.
    is_served: bool = True
    # The kernel module that takes these chips by default.
    module: str = "i915"


# The last release for the legacy families. Intel keeps it available under the name legacy1.
LAST_INTEL_FOR_LEGACY = (24, 35)
# From here on, a pattern is matched against the start of an id in four hexadecimal digits. In this
# table, the first pattern that fits decides.
_INTEL_FAMILIES = {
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
# Intel's discrete cards. All other GPUs of Intel's are integrated.
_INTEL_DISCRETE = r"490|4f8|56|0b[d6]|e2|67"

# AMD's integrated GPUs. All other GPUs of AMD's are discrete.
_AMD_APUS = r"(13[01c]|13fe|1435|150[6e]|1586|1114|15[b-e]|16[348]|190|98[357e]|99[019a])"
# The ids in the table of the kernel's older module for AMD, `radeon`.
_RADEONS = r"13[01]|[345]|66[0-6]|67[0-9ab]|68[0-589a-f]|7[1289]|9[4-7]|98[035]|99[019a]"
# The gfx numbers at which two generations of AMD's chips start.
FIRST_POLARIS = 80000
FIRST_VEGA = 90000
# The first release of ROCm in which AMD supports a family, by the family's lowest gfx number. The
# keys are in descending order.
_FIRST_ROCM = {120000: (6, 4), 115000: (6, 4), 110000: (5, 7)}


def name_of(card: Card) -> str:
    """Return a name for ``card`` that starts with its maker. Its ids stand in for an unknown model.

    >>> name_of(Card("nvidia", None, name="H100"))
    'NVIDIA H100'
    >>> name_of(Card("amd", None, chip=0x744C))
    'AMD GPU 1002:744c'
    """
    if card.vendor == UNKNOWN_MAKER:
        return card.name or "GPU"

    maker = _SPELLINGS.get(card.vendor, card.vendor.title())
    if card.name and card.name.startswith(maker):
        return card.name
    if card.name:
        return f"{maker} {card.name}"
    if card.chip is None:
        return f"{maker} GPU"
    return f"{maker} GPU {_VENDOR_IDS[card.vendor]}:{card.chip:04x}"


def is_integrated(card: Card) -> bool | None:
    """Return whether ``card`` is part of the processor, or None if its ids do not tell."""
    if card.on_chip:
        return True
    if card.vendor == "nvidia":
        return False
    if card.vendor == "intel" and card.pci == _ADDRESS_OF_INTELS_INTEGRATED:
        return True

    if card.chip is None:
        return None
    if card.vendor == "intel":
        return not re.match(_INTEL_DISCRETE, f"{card.chip:04x}")
    if card.vendor == "amd":
        return bool(re.match(_AMD_APUS, f"{card.chip:04x}"))
    return None


def nvidia_family(card: Card) -> NvidiaFamily | None:
    """Return the family of a card of NVIDIA's, or None if its id is unknown or before the table."""
    chip = card.chip or 0
    for first_id, family in reversed(_NVIDIA_FAMILIES.items()):
        if chip >= first_id:
            return family
    return None


def intel_family(card: Card) -> IntelFamily | None:
    """Return the family of ``card``, or None if the card is not Intel's or not in the table."""
    if card.vendor != "intel" or card.chip is None:
        return None
    return first_match(_INTEL_FAMILIES, f"{card.chip:04x}")


def first_rocm(gfx: int) -> tuple[int, ...]:
    """Return the first release of ROCm that supports a chip of Vega's generation or later.

    If any recent release will do, the result is empty, and so compares as less than any release.
    """
    for first_gfx, release in _FIRST_ROCM.items():
        if gfx >= first_gfx:
            return release
    return ()


def module_of(card: Card) -> str | None:
    """Return the kernel module that should drive ``card``, or None if its ids do not tell."""
    if card.on_chip:
        return card.on_chip.module
    if card.vendor == "nvidia":
        return "nvidia"
    if card.vendor == "amd":
        is_old = re.match(_RADEONS, f"{card.chip or 0:04x}")
        return "radeon" if is_old else "amdgpu"

    family = intel_family(card)
    return family.module if family else None


def gfx_name(gfx: int) -> str:
    """Turn the kernel's number for one of AMD's architectures into AMD's name for it.

    The number has two decimal digits each for the minor version and the stepping, which the name
    gives in hexadecimal.

    >>> gfx_name(90012), gfx_name(110000)
    ('gfx90c', 'gfx1100')
    """
    major = gfx // 10000
    minor = gfx // 100 % 100
    stepping = gfx % 100
    return f"gfx{major}{minor:x}{stepping:x}"
