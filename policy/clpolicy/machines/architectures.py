"""GPU families, and the figures from which their speed is estimated.

A lane does one FP32 multiply-add a clock. `units` and `mhz` are those of a middling member of the
family, and stand in where a driver's own figure is missing or false; they are judgements, not
any maker's figures. Above each table stands where its lanes come from. The FP64 ratios are those
of makers' data sheets, as far as clpeak's published results bear them out.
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
    """One family of processors."""

    name: str
    lanes: int  # in one compute unit
    fp64_ratio: int  # FP32 is this many times as fast
    units: int
    mhz: int
    slowest_mhz: int  # no member tops out below this, so less is an idle or a false clock


_A = Architecture
# By compute capability. A row also covers the later minor versions that have none of their own.
# From Kepler on, the lanes are those in helper_cuda.h of NVIDIA's CUDA samples.
_NVIDIA = {
    (1, 0): _A("Tesla", 8, 8, 6, 1300, 500),
    (2, 0): _A("Fermi", 32, 2, 14, 1300, 500),
    (2, 1): _A("Fermi", 48, 12, 4, 1400, 500),
    (3, 0): _A("Kepler", 192, 24, 4, 950, 350),
    (3, 5): _A("Kepler", 192, 3, 13, 850, 500),
    (5, 0): _A("Maxwell", 128, 32, 8, 1100, 500),
    (5, 3): _A("Maxwell", 128, 32, 2, 950, 500),
    (6, 0): _A("Pascal", 64, 2, 56, 1400, 500),
    (6, 1): _A("Pascal", 128, 32, 10, 1600, 500),
    (7, 0): _A("Volta", 64, 2, 80, 1450, 500),
    (7, 2): _A("Volta", 64, 32, 8, 1300, 500),
    (7, 5): _A("Turing", 64, 32, 30, 1650, 500),
    (8, 0): _A("Ampere", 64, 2, 108, 1410, 500),
    (8, 6): _A("Ampere", 128, 64, 30, 1700, 500),
    (8, 7): _A("Ampere", 128, 64, 8, 1000, 500),
    (8, 9): _A("Ada", 128, 64, 30, 2450, 500),
    (9, 0): _A("Hopper", 128, 2, 132, 1900, 500),
    (10, 0): _A("Blackwell", 128, 2, 148, 1950, 500),
    (10, 1): _A("Blackwell", 128, 64, 148, 2000, 500),
    (11, 0): _A("Blackwell", 128, 64, 20, 1550, 500),
    (12, 0): _A("Blackwell", 128, 64, 30, 2500, 500),
}
# By ISA number; the lanes are data-sheet figures, held against clpeak's results. RDNA 3 and 4 are
# sold at 128, which takes two instructions paired in one slot, and compilers pair few. The cards
# get 80, since they also run well above the clock that they report; APUs report their top clock.
# CDNA 2 and later run packed FP32 at twice the rate of FP64.
_AMD = {
    r"terascale2": _A("TeraScale 2", 80, 5, 6, 700, 250),
    r"terascale3-apu": _A("TeraScale 3", 64, 16, 6, 800, 250),
    r"terascale3": _A("TeraScale 3", 64, 4, 24, 850, 250),
    r"gfx(70[035]|801|810)": _A("GCN APU", 64, 16, 6, 750, 310),
    r"gfx600": _A("GCN 1", 64, 4, 28, 900, 600),
    r"gfx701": _A("GCN 2", 64, 8, 40, 1000, 600),
    r"gfx90[29c]": _A("Vega APU", 64, 16, 8, 1400, 600),
    r"gfx906": _A("Vega 20", 64, 4, 60, 1750, 600),
    r"gfx908": _A("CDNA", 64, 2, 120, 1500, 600),
    r"gfx90a": _A("CDNA 2", 128, 2, 104, 1700, 600),
    r"gfx9[4-9].$|gfx125": _A("CDNA 3 or later", 128, 2, 304, 2100, 600),
    r"gfx9": _A("Vega", 64, 16, 56, 1400, 600),
    r"gfx[678]": _A("GCN", 64, 16, 20, 1100, 600),
    r"gfx101": _A("RDNA", 64, 16, 24, 1600, 600),
    r"gfx103[3567]": _A("RDNA 2 APU", 64, 16, 6, 2000, 600),
    r"gfx10": _A("RDNA 2", 64, 16, 40, 2300, 600),
    r"gfx1103|gfx11[57]": _A("RDNA 3 APU", 64, 32, 12, 2700, 900),
    r"gfx11": _A("RDNA 3", 80, 40, 54, 2400, 600),
    r"gfx1": _A("RDNA 4", 80, 40, 48, 2700, 600),
    r"": _A("an unknown AMD chip", 64, 16, 16, 1200, 600),
}
# Intel's compute unit is an execution unit, later called a vector engine. The lanes follow from the
# peaks in Intel's data sheets. Xe-LP and Xe-HPG only emulate double precision.
_INTEL = {
    Generation.GEN9: _A("Gen7 to Gen11", 8, 4, 24, 1100, 500),
    Generation.XE_LP: _A("Xe-LP", 8, 32, 64, 1300, 500),
    Generation.DG1: _A("Xe-LP", 8, 32, 96, 1650, 500),
    Generation.XE_HPG: _A("Xe-HPG", 8, 32, 256, 2100, 500),
    Generation.XE_HPC: _A("Xe-HPC", 16, 1, 896, 1550, 500),
    Generation.XE_LPG: _A("Xe-LPG", 8, 32, 96, 2100, 500),
    Generation.XE2_HPG: _A("Xe2", 16, 16, 160, 2700, 500),
    Generation.XE2_LPG: _A("Xe2 or later", 16, 16, 64, 2000, 500),
    Generation.XE3P_CARD: _A("Xe3P", 16, 16, 256, 2000, 500),
}
# Apple states only peaks, from which the clocks follow at 128 lanes a core. Its driver reports
# 1000 MHz for every chip, so each `slowest_mhz` lies above that.
_APPLE = {
    r"\bm1\b": _A("Apple M1", 128, 64, 8, 1280, 1001),
    r"\bm[23]\b": _A("Apple M2 or M3", 128, 64, 10, 1390, 1001),
    r"": _A("Apple M4 or later", 128, 64, 10, 1580, 1001),
}
# Arm's compute unit is a shader core. Up to the G715, the lanes are the engines of a core times
# the width of one, from Arm's libGPUInfo; where a licensee may choose, a usual choice. Drivers
# report the idle clock, or 5 MHz.
_MALI = {
    r"mali.?t(72|82)0": _A("Midgard", 4, 4, 2, 650, 400),
    r"mali.?t880": _A("Midgard", 12, 4, 4, 800, 400),
    r"mali.?t": _A("Midgard", 8, 4, 4, 700, 400),
    r"g31\b": _A("Bifrost", 8, 64, 2, 650, 400),
    r"g(51|71|72)\b": _A("Bifrost", 12, 64, 8, 750, 400),
    r"g52\b": _A("Bifrost", 24, 64, 2, 800, 400),
    r"g76\b": _A("Bifrost", 24, 64, 10, 750, 400),
    r"g(57|68|310)\b": _A("Valhall", 32, 64, 3, 900, 400),
    r"g7[78](ae)?\b": _A("Valhall", 32, 64, 11, 850, 400),
    r"g510\b": _A("Valhall", 48, 64, 4, 850, 400),
    r"g[67]10\b|lodx|todx": _A("Valhall 3", 64, 64, 4, 900, 400),
    r"g[679](15|2[05])\b|g1\b|immortalis": _A("Valhall 4 or later", 128, 64, 7, 1100, 400),
    r"": _A("an unknown Mali", 32, 64, 4, 800, 400),
}
# Qualcomm publishes no lanes, and its driver reports 1 MHz. These are the peaks that users quote
# or have measured, over the units that their drivers reported.
_ADRENO = {
    r"(adreno |fd)[34][0-9]{2}": _A("Adreno 3 or 4", 32, 64, 4, 450, 100),
    r"(adreno |fd)5[01]": _A("Adreno 5, small", 96, 64, 1, 650, 100),
    r"(adreno |fd)5": _A("Adreno 5", 64, 64, 4, 650, 100),
    r"(adreno |fd)(6[012]|70)": _A("Adreno 6, small", 128, 64, 1, 850, 100),
    r"(adreno |fd)6[48]0": _A("Adreno 640 or 680", 384, 64, 2, 590, 100),
    r"(adreno |fd)(6[34]|7[12])": _A("Adreno 6 or 7, of two units", 256, 64, 2, 700, 100),
    r"(adreno |fd)6": _A("Adreno 6", 256, 64, 3, 700, 100),
    r"(adreno |fd)7": _A("Adreno 7", 256, 64, 6, 800, 100),
    r"\bx1": _A("Adreno X1", 256, 64, 6, 1250, 100),
    r"\bx2": _A("Adreno X2", 128, 64, 16, 1700, 100),
    r"(adreno |fd)8": _A("Adreno 8", 128, 64, 12, 1100, 100),
}
# A typical model with that many units, for a name that gives none.
_ADRENO_BY_UNITS = {1: "610", 2: "630", 3: "650", 6: "740", 12: "830"}
_BY_VENDOR = {
    "nvidia": _A("an unknown NVIDIA chip", 128, 32, 16, 1500, 500),
    "broadcom": _A("VideoCore", 48, 64, 1, 300, 100),  # the one unit is 12 processors of 4 lanes
    "imagination": _A("PowerVR", 64, 64, 1, 600, 100),
    "moorethreads": _A("MUSA", 128, 400, 32, 1800, 500),  # as clpeak measures an MTT S80
    "samsung": _A("Xclipse", 128, 16, 6, 1100, 100),  # RDNA's work-group processors
    "vivante": _A("Vivante", 16, 64, 1, 800, 100),
}
_UNKNOWN = _A("an unknown design", 32, 32, 4, 800, 100)

# Makers limit or free a chip's double precision by product line: by family, the lines that differ
# from its row, with their ratios.
_FP64_BY_PRODUCT_LINE = {
    "Fermi": {r"geforce|\bgtx": 8},
    "Kepler": {r"^(?!.*(tesla|titan|k6000|\bk[248]0[a-z]?\b))": 24},
    "Ampere": {r"\bcmp\b": 64},  # for mining
    "Hopper": {r"\bh(800|20)\b": 64},  # for export
    "GCN 2": {r"firepro|\b[ws][89]1[0-9]0\b|hawaii \w+ gl": 2},
    "Vega 20": {r"\bmi[56]0\b|instinct|pro vii": 2},
}
# Where a layered driver hides the units, a product's class tells roughly how many there are.
_GEFORCE_UNITS = {"3": 4, "5": 18, "6": 28, "7": 44, "8": 68, "9": 120}  # by the last two digits
_RADEON_UNITS = {"3": 12, "4": 12, "5": 18, "6": 32, "7": 42, "8": 64, "9": 84}  # by the second
_APPLE_UNITS = {r"\bpro\b": 16, r"\bmax\b": 32, r"\bultra\b": 64}
_INTEL_UNITS = {r"\bgt1\b": 10, r"\bgt3": 48, r"arc (pro )?a3": 128, r"arc a[57]": 448}


def architecture_of(device: Facts) -> Architecture:
    name = f"{plain_name(device.name)} {plain_name(device.board)}"
    found = _family(device, name) or _BY_VENDOR.get(device.vendor or "", _UNKNOWN)
    # A line that is limited never beats its family's own ratio.
    ratio = first_match(_FP64_BY_PRODUCT_LINE.get(found.name, {}), name)
    if ratio and (device.vendor == "amd" or ratio > found.fp64_ratio):
        found = found._replace(fp64_ratio=ratio)
    return found._replace(units=_units_by_class(device, name) or found.units)


def _family(device: Facts, name: str) -> Architecture | None:
    match device.vendor:
        case "nvidia":
            known = [version for version in _NVIDIA if version <= _capability(device)]
            return _NVIDIA[max(known)] if known else None
        case "amd":
            return first_match(_AMD, amd_chip(device) or "")
        case "intel":
            return _INTEL[intel_generation(device)]
        case "apple":
            return first_match(_APPLE, name)
        case "arm":
            return first_match(_MALI, name)
        case "qualcomm":
            # Its older drivers name the chip only in the version text; the oldest report a clock.
            model = _ADRENO_BY_UNITS.get(device.compute_units or 0, "530")
            guess = f"adreno {'330' if device.clock_mhz else model}"
            named = first_match(_ADRENO, f"{name} {plain_name(device.version_text)}")
            return named or first_match(_ADRENO, guess)
    return None


def _capability(device: Facts) -> tuple[int, ...]:
    return (*leading_version(nvidia_capability(device) or ""), 0)[:2]


def _units_by_class(device: Facts, name: str) -> int | None:
    if model := re.search(r"(?:rtx|gtx?) (?:1[06]|[2-9]0)([356789])0\b", name):
        # Before Turing a multiprocessor had twice the lanes, and a card half as many.
        return _GEFORCE_UNITS[model[1]] // (1 if _capability(device) > (7,) else 3)
    if model := re.search(r"rx [567]([3-9])[05]0\b", name):
        return _RADEON_UNITS[model[1]]
    return first_match(
        {"apple": _APPLE_UNITS, "intel": _INTEL_UNITS}.get(device.vendor or "", {}), name
    )
