"""The families of GPUs, with the figures from which ``speed`` estimates a device's peak.

OpenCL reports how many *compute units* a device has, but not how much each can do. That depends on
the family, and is given here in lanes. A *lane* does one FP32 multiply-add a clock.

There is a table for each maker, and `architecture_of` finds a device's row. Where the keys of a
table are regular expressions, the first that matches wins, so an empty one at the end catches the
rest. ``chips`` and ``intel`` work out which chip a device's name stands for.

Above each table stands where its lanes come from. The FP64 ratios are those of the makers' data
sheets, as far as the published results of the benchmark clpeak bear them out. ``units`` and ``mhz``
are those of a middling member of the family. They are judgements, and not any maker's figures.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.values import leading_version
from .chips import amd_chip, nvidia_capability
from .intel import Generation, intel_generation
from .names import first_match, plain_name


class Architecture(NamedTuple):
    """One family of processors. The rows of the tables give these fields in this order."""

    name: str  # for users, who see it in the explanation of an estimate
    lanes: int  # in one compute unit
    fp64_ratio: int  # FP32 is this many times as fast as FP64
    units: int  # stands in where the driver's count of compute units is missing or false
    mhz: int  # stands in where the driver's clock is missing or false
    slowest_mhz: int  # No member tops out below this, so a lower clock is an idle or a false one.


# The keys are compute capabilities, which are NVIDIA's numbers for its architectures. A row also
# covers the later versions that have no row of their own.
# From Kepler on, the lanes are those in helper_cuda.h of NVIDIA's CUDA samples.
_NVIDIA = {
    (1, 0): Architecture("Tesla", 8, 8, 6, 1300, 500),
    (2, 0): Architecture("Fermi", 32, 2, 14, 1300, 500),
    (2, 1): Architecture("Fermi", 48, 12, 4, 1400, 500),
    (3, 0): Architecture("Kepler", 192, 24, 4, 950, 350),
    (3, 5): Architecture("Kepler", 192, 3, 13, 850, 500),
    (5, 0): Architecture("Maxwell", 128, 32, 8, 1100, 500),
    (5, 3): Architecture("Maxwell", 128, 32, 2, 950, 500),
    (6, 0): Architecture("Pascal", 64, 2, 56, 1400, 500),
    (6, 1): Architecture("Pascal", 128, 32, 10, 1600, 500),
    (7, 0): Architecture("Volta", 64, 2, 80, 1450, 500),
    (7, 2): Architecture("Volta", 64, 32, 8, 1300, 500),
    (7, 5): Architecture("Turing", 64, 32, 30, 1650, 500),
    (8, 0): Architecture("Ampere", 64, 2, 108, 1410, 500),
    (8, 6): Architecture("Ampere", 128, 64, 30, 1700, 500),
    (8, 7): Architecture("Ampere", 128, 64, 8, 1000, 500),
    (8, 9): Architecture("Ada", 128, 64, 30, 2450, 500),
    (9, 0): Architecture("Hopper", 128, 2, 132, 1900, 500),
    (10, 0): Architecture("Blackwell", 128, 2, 148, 1950, 500),
    (10, 1): Architecture("Blackwell", 128, 64, 148, 2000, 500),
    (11, 0): Architecture("Blackwell", 128, 64, 20, 1550, 500),
    (12, 0): Architecture("Blackwell", 128, 64, 30, 2500, 500),
}

# The keys match what `amd_chip` returns. The lanes are from data sheets, and have been held against
# clpeak's results. An APU is a processor with a GPU in it.
# RDNA 3 and 4 are sold as having 128 lanes. But that takes two instructions paired in one slot, and
# compilers pair few, which leaves 64. The table gives the discrete cards 80 lanes, since they run
# well above the clock that they report. The APUs report their top clock, and so stay at 64.
# CDNA 2 and later run packed FP32 at twice the rate of FP64.
_AMD = {
    r"terascale2": Architecture("TeraScale 2", 80, 5, 6, 700, 250),
    r"terascale3-apu": Architecture("TeraScale 3", 64, 16, 6, 800, 250),
    r"terascale3": Architecture("TeraScale 3", 64, 4, 24, 850, 250),
    r"gfx(70[035]|801|810)": Architecture("GCN APU", 64, 16, 6, 750, 310),
    r"gfx600": Architecture("GCN 1", 64, 4, 28, 900, 600),
    r"gfx701": Architecture("GCN 2", 64, 8, 40, 1000, 600),
    r"gfx90[29c]": Architecture("Vega APU", 64, 16, 8, 1400, 600),
    r"gfx906": Architecture("Vega 20", 64, 4, 60, 1750, 600),
    r"gfx908": Architecture("CDNA", 64, 2, 120, 1500, 600),
    r"gfx90a": Architecture("CDNA 2", 128, 2, 104, 1700, 600),
    r"gfx9[4-9].$|gfx125": Architecture("CDNA 3 or later", 128, 2, 304, 2100, 600),
    r"gfx9": Architecture("Vega", 64, 16, 56, 1400, 600),
    r"gfx[678]": Architecture("GCN", 64, 16, 20, 1100, 600),
    r"gfx101": Architecture("RDNA", 64, 16, 24, 1600, 600),
    r"gfx103[3567]": Architecture("RDNA 2 APU", 64, 16, 6, 2000, 600),
    r"gfx10": Architecture("RDNA 2", 64, 16, 40, 2300, 600),
    r"gfx1103|gfx11[57]": Architecture("RDNA 3 APU", 64, 32, 12, 2700, 900),
    r"gfx11": Architecture("RDNA 3", 80, 40, 54, 2400, 600),
    r"gfx1": Architecture("RDNA 4", 80, 40, 48, 2700, 600),
    r"": Architecture("an unknown AMD chip", 64, 16, 16, 1200, 600),
}

# Intel's compute unit is an execution unit, later called a vector engine. The lanes follow from the
# peaks in Intel's data sheets. Xe-LP and Xe-HPG only emulate double precision.
_INTEL = {
    Generation.GEN9: Architecture("Gen7 to Gen11", 8, 4, 24, 1100, 500),
    Generation.XE_LP: Architecture("Xe-LP", 8, 32, 64, 1300, 500),
    Generation.DG1: Architecture("Xe-LP", 8, 32, 96, 1650, 500),
    Generation.XE_HPG: Architecture("Xe-HPG", 8, 32, 256, 2100, 500),
    Generation.XE_HPC: Architecture("Xe-HPC", 16, 1, 896, 1550, 500),
    Generation.XE_LPG: Architecture("Xe-LPG", 8, 32, 96, 2100, 500),
    Generation.XE2_HPG: Architecture("Xe2", 16, 16, 160, 2700, 500),
    Generation.XE2_LPG: Architecture("Xe2 or later", 16, 16, 64, 2000, 500),
    Generation.XE3P_CARD: Architecture("Xe3P", 16, 16, 256, 2000, 500),
}

# Apple states only peaks, from which the clocks follow at 128 lanes a core. Its driver reports
# 1000 MHz for every chip, so each `slowest_mhz` lies above that.
_APPLE = {
    r"\bm1\b": Architecture("Apple M1", 128, 64, 8, 1280, 1001),
    r"\bm[23]\b": Architecture("Apple M2 or M3", 128, 64, 10, 1390, 1001),
    r"": Architecture("Apple M4 or later", 128, 64, 10, 1580, 1001),
}

# Arm's compute unit is a shader core. Up to the G715, the lanes are the engines of a core times
# the width of an engine, both from Arm's libGPUInfo. Where a licensee may choose those figures, a
# usual choice is taken. Arm's drivers report the idle clock, or 5 MHz.
_MALI = {
    r"mali.?t(72|82)0": Architecture("Midgard", 4, 4, 2, 650, 400),
    r"mali.?t880": Architecture("Midgard", 12, 4, 4, 800, 400),
    r"mali.?t": Architecture("Midgard", 8, 4, 4, 700, 400),
    r"g31\b": Architecture("Bifrost", 8, 64, 2, 650, 400),
    r"g(51|71|72)\b": Architecture("Bifrost", 12, 64, 8, 750, 400),
    r"g52\b": Architecture("Bifrost", 24, 64, 2, 800, 400),
    r"g76\b": Architecture("Bifrost", 24, 64, 10, 750, 400),
    r"g(57|68|310)\b": Architecture("Valhall", 32, 64, 3, 900, 400),
    r"g7[78](ae)?\b": Architecture("Valhall", 32, 64, 11, 850, 400),
    r"g510\b": Architecture("Valhall", 48, 64, 4, 850, 400),
    r"g[67]10\b|lodx|todx": Architecture("Valhall 3", 64, 64, 4, 900, 400),
    r"g[679](15|2[05])\b|g1\b|immortalis": Architecture(
        "Valhall 4 or later", 128, 64, 7, 1100, 400
    ),
    r"": Architecture("an unknown Mali", 32, 64, 4, 800, 400),
}

# Qualcomm publishes no lanes, and its driver reports 1 MHz. So the lanes come from the peaks that
# users quote or have measured, divided by the units that their drivers reported. Mesa's driver
# writes "FD650" for an Adreno 650.
_ADRENO = {
    r"(adreno |fd)[34][0-9]{2}": Architecture("Adreno 3 or 4", 32, 64, 4, 450, 100),
    r"(adreno |fd)5[01]": Architecture("Adreno 5, small", 96, 64, 1, 650, 100),
    r"(adreno |fd)5": Architecture("Adreno 5", 64, 64, 4, 650, 100),
    r"(adreno |fd)(6[012]|70)": Architecture("Adreno 6, small", 128, 64, 1, 850, 100),
    r"(adreno |fd)6[48]0": Architecture("Adreno 640 or 680", 384, 64, 2, 590, 100),
    r"(adreno |fd)(6[34]|7[12])": Architecture("Adreno 6 or 7, of two units", 256, 64, 2, 700, 100),
    r"(adreno |fd)6": Architecture("Adreno 6", 256, 64, 3, 700, 100),
    r"(adreno |fd)7": Architecture("Adreno 7", 256, 64, 6, 800, 100),
    r"\bx1": Architecture("Adreno X1", 256, 64, 6, 1250, 100),
    r"\bx2": Architecture("Adreno X2", 128, 64, 16, 1700, 100),
    r"(adreno |fd)8": Architecture("Adreno 8", 128, 64, 12, 1100, 100),
}
# A typical model with that many compute units, for a device whose name gives no model.
_ADRENO_BY_UNITS = {1: "610", 2: "630", 3: "650", 6: "740", 12: "830"}

# These rows are for makers with no table above, and for an NVIDIA chip that is not recognised.
_BY_VENDOR = {
    "nvidia": Architecture("an unknown NVIDIA chip", 128, 32, 16, 1500, 500),
    # The one compute unit is 12 processors of 4 lanes each.
    "broadcom": Architecture("VideoCore", 48, 64, 1, 300, 100),
    "imagination": Architecture("PowerVR", 64, 64, 1, 600, 100),
    # These figures are as clpeak measures an MTT S80.
    "moorethreads": Architecture("MUSA", 128, 400, 32, 1800, 500),
    # The compute units are RDNA's work-group processors.
    "samsung": Architecture("Xclipse", 128, 16, 6, 1100, 100),
    "vivante": Architecture("Vivante", 16, 64, 1, 800, 100),
}
_UNKNOWN = Architecture("an unknown design", 32, 32, 4, 800, 100)

# Makers sell one chip in several product lines, and limit its double precision in some. For each
# family's name, these are the lines whose FP64 ratio differs from the family's row.
_FP64_BY_PRODUCT_LINE = {
    "Fermi": {r"geforce|\bgtx": 8},
    "Kepler": {r"^(?!.*(tesla|titan|k6000|\bk[248]0[a-z]?\b))": 24},
    "Ampere": {r"\bcmp\b": 64},  # for mining
    "Hopper": {r"\bh(800|20)\b": 64},  # for export
    "GCN 2": {r"firepro|\b[ws][89]1[0-9]0\b|hawaii \w+ gl": 2},
    "Vega 20": {r"\bmi[56]0\b|instinct|pro vii": 2},
}

# A driver on top of Direct3D or Vulkan may hide the compute units. The product's class then tells
# roughly how many there are. The class is the 6 in both "RTX 3060" and "RX 7600".
_GEFORCE_UNITS = {"3": 4, "5": 18, "6": 28, "7": 44, "8": 68, "9": 120}
_RADEON_UNITS = {"3": 12, "4": 12, "5": 18, "6": 32, "7": 42, "8": 64, "9": 84}
_APPLE_UNITS = {r"\bpro\b": 16, r"\bmax\b": 32, r"\bultra\b": 64}
_INTEL_UNITS = {r"\bgt1\b": 10, r"\bgt3": 48, r"arc (pro )?a3": 128, r"arc a[57]": 448}


def architecture_of(device: Facts) -> Architecture:
    """Return the figures of a GPU's family, adjusted to its product line.

    The device's ``vendor`` must be filled in. An unknown chip gets a row of modest guesses.

    >>> tesla = architecture_of(Facts(name="Tesla C2070", vendor="nvidia"))
    >>> geforce = architecture_of(Facts(name="GeForce GTX 580", vendor="nvidia"))
    >>> tesla.name, tesla.fp64_ratio, geforce.name, geforce.fp64_ratio
    ('Fermi', 2, 'Fermi', 8)
    """
    name = f"{plain_name(device.name)} {plain_name(device.board)}"
    family = _family(device, name)
    if family is None:
        family = _BY_VENDOR.get(device.vendor or "", _UNKNOWN)

    # AMD's listed lines are faster than their family, and NVIDIA's are limited. A limit must not
    # speed up a chip whose own row is slower still.
    ratio = first_match(_FP64_BY_PRODUCT_LINE.get(family.name, {}), name)
    if ratio and (device.vendor == "amd" or ratio > family.fp64_ratio):
        family = family._replace(fp64_ratio=ratio)

    units = _units_by_class(device, name) or family.units
    return family._replace(units=units)


def _family(device: Facts, name: str) -> Architecture | None:
    """Return the device's row in its maker's table, or None if there is no such table or row."""
    match device.vendor:
        case "nvidia":
            capability = _capability(device)
            earlier_rows = [version for version in _NVIDIA if version <= capability]
            return _NVIDIA[max(earlier_rows)] if earlier_rows else None
        case "amd":
            return first_match(_AMD, amd_chip(device) or "")
        case "intel":
            return _INTEL[intel_generation(device)]
        case "apple":
            return first_match(_APPLE, name)
        case "arm":
            return first_match(_MALI, name)
        case "qualcomm":
            return _adreno_family(device, name)
    return None


def _adreno_family(device: Facts, name: str) -> Architecture | None:
    # Qualcomm's older drivers name the chip only in the version text.
    family = first_match(_ADRENO, f"{name} {plain_name(device.version_text)}")
    if family:
        return family

    # No text gives the model, so guess it. Only the oldest drivers report a clock.
    if device.clock_mhz:
        return first_match(_ADRENO, "adreno 330")
    model = _ADRENO_BY_UNITS.get(device.compute_units or 0, "530")
    return first_match(_ADRENO, f"adreno {model}")


def _capability(device: Facts) -> tuple[int, ...]:
    """Return NVIDIA's compute capability as major and minor, or ``(0,)`` if it is unknown."""
    version = leading_version(nvidia_capability(device) or "")
    padded = (*version, 0)
    return padded[:2]


def _units_by_class(device: Facts, name: str) -> int | None:
    """Guess the compute units from the product's name. Return None if the name gives no hint."""
    geforce = re.search(r"(?:rtx|gtx?) (?:1[06]|[2-9]0)([356789])0\b", name)
    if geforce:
        units = _GEFORCE_UNITS[geforce[1]]
        # The table is for Turing and later, which are the GeForces of capability 7 and above.
        if _capability(device) > (7,):
            return units
        # An earlier card of the same class has roughly a third as many units.
        return units // 3

    radeon = re.search(r"rx [567]([3-9])[05]0\b", name)
    if radeon:
        return _RADEON_UNITS[radeon[1]]

    if device.vendor == "apple":
        return first_match(_APPLE_UNITS, name)
    if device.vendor == "intel":
        return first_match(_INTEL_UNITS, name)
    return None
