"""GPU families, with the figures that their makers publish.

A lane does one FP32 multiply-add a clock. `units` and `mhz` are those of a middling member of
the family, and stand in where a driver's own figure is missing or false.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..facts.table import Facts
from ..facts.values import leading_version
from .chips import amd_chip, first_match, nvidia_capability, plain_name


class Architecture(NamedTuple):
    name: str
    lanes: int  # in one compute unit
    fp64_ratio: int  # FP32 is this many times as fast
    units: int
    mhz: int
    slowest_mhz: int  # no member tops out below this, so less is an idle or a false clock


_A = Architecture

# By compute capability. A row also covers the later minor versions that have none of their own.
_NVIDIA = {
    (1, 0): _A("Tesla", 8, 8, 6, 1300, 500),
    (2, 0): _A("Fermi", 32, 4, 14, 1300, 500),
    (2, 1): _A("Fermi", 48, 12, 4, 1400, 500),
    (3, 0): _A("Kepler", 192, 24, 4, 950, 350),
    (3, 5): _A("Kepler", 192, 3, 13, 850, 500),
    (5, 0): _A("Maxwell", 128, 32, 8, 1100, 500),
    (6, 0): _A("Pascal", 64, 2, 56, 1400, 500),
    (6, 1): _A("Pascal", 128, 32, 10, 1600, 500),
    (7, 0): _A("Volta", 64, 2, 80, 1450, 500),
    (7, 2): _A("Volta", 64, 32, 8, 1300, 500),
    (7, 5): _A("Turing", 64, 32, 30, 1650, 500),
    (8, 0): _A("Ampere", 64, 2, 108, 1410, 500),
    (8, 6): _A("Ampere", 128, 64, 30, 1700, 500),
    (8, 9): _A("Ada", 128, 64, 30, 2450, 500),
    (9, 0): _A("Hopper", 128, 2, 132, 1900, 500),
    (10, 0): _A("Blackwell", 128, 2, 148, 1950, 500),
    (10, 1): _A("Blackwell", 128, 64, 148, 2000, 500),
    (12, 0): _A("Blackwell", 128, 64, 30, 2500, 500),
}

# By ISA number. RDNA 3 and 4 are sold at 128 lanes, which takes two instructions paired in one
# slot; compilers pair few, so a quarter of the second slot is counted. CDNA 2 and later run packed
# FP32 at twice the rate of FP64.
_AMD = {
    r"terascale2": _A("TeraScale 2", 80, 5, 6, 700, 250),
    r"terascale3": _A("TeraScale 3", 64, 4, 6, 800, 250),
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
    r"gfx1103|gfx11[57]": _A("RDNA 3 APU", 80, 32, 12, 2700, 600),
    r"gfx11": _A("RDNA 3", 80, 32, 54, 2400, 600),
    r"gfx1": _A("RDNA 4", 80, 32, 48, 2700, 600),
    r"": _A("an unknown AMD chip", 64, 16, 16, 1200, 600),
}

# Intel's compute unit is an execution unit, later called a vector engine.
_XE2 = _A("Xe2 or later", 16, 16, 64, 2000, 500)
_INTEL = {
    r"data center gpu max|0x0bd": _A("Xe-HPC", 16, 1, 896, 1550, 500),
    r"arc (pro )?b[0-9]|0xe2[0-9a-f]{2}|bmg": _XE2._replace(units=160, mhz=2700),
    r"\b1[34]0v\b|0x64[0-9a-f]{2}|\blnl\b": _XE2,
    r"arc (pro )?a[0-9]|0x56|flex|dg2": _A("Xe-HPG", 8, 32, 256, 2100, 500),
    r"\barc\b": _A("Xe-LPG", 8, 32, 128, 2200, 500),
    r"\bxe\b": _A("Xe-LP", 8, 32, 96, 1300, 500),
    r"": _A("Gen7 to Xe-LP", 8, 4, 24, 1100, 500),
}

# Apple's driver reports 1000 MHz for every chip, so each `slowest_mhz` lies above that.
_APPLE = {
    r"\bm1\b": _A("Apple M1", 128, 64, 8, 1280, 1001),
    r"\bm[23]\b": _A("Apple M2 or M3", 128, 64, 10, 1390, 1001),
    r"": _A("Apple M4 or later", 128, 64, 10, 1580, 1001),
}

# Arm's compute unit is a shader core.
_MALI = {
    r"mali.?t(72|82)0": _A("Midgard", 8, 4, 2, 600, 100),
    r"mali.?t": _A("Midgard", 16, 4, 4, 650, 100),
    r"g(31|51|71|72)\b": _A("Bifrost", 12, 64, 4, 750, 100),
    r"g(52|76)\b": _A("Bifrost", 24, 64, 4, 800, 100),
    r"g(57|68|77|78|310)(ae)?\b": _A("Valhall", 32, 64, 6, 850, 100),
    r"g510\b": _A("Valhall", 48, 64, 4, 850, 100),
    r"g[67]10\b|lodx": _A("Valhall 3", 64, 64, 4, 900, 100),
    r"g[679](15|2[05])\b|g1\b|immortalis": _A("Valhall 4 or later", 128, 64, 7, 1000, 100),
    r"": _A("an unknown Mali", 32, 64, 4, 800, 100),
}

# Qualcomm publishes no lanes: these are its stated peaks over the shader processors reported.
_ADRENO = {
    r"(adreno |fd)6[012]": _A("Adreno 6, small", 128, 64, 1, 800, 100),
    r"(adreno |fd)[67]|\bx1": _A("Adreno 6 or 7", 256, 64, 3, 700, 100),
    r"(adreno |fd)8|\bx2": _A("Adreno 8", 128, 64, 12, 1100, 100),
    r"": _A("Adreno 5 or unknown", 64, 64, 4, 600, 100),
}

_BY_NAME = {"intel": _INTEL, "apple": _APPLE, "arm": _MALI, "qualcomm": _ADRENO}
_BY_VENDOR = {
    "nvidia": _A("an unknown NVIDIA chip", 128, 32, 16, 1500, 500),
    "broadcom": _A("VideoCore", 48, 64, 1, 300, 100),  # the one unit is 12 processors of 4 lanes
    "imagination": _A("PowerVR", 64, 64, 1, 600, 100),
    "moorethreads": _A("MUSA", 128, 64, 32, 1800, 500),
    "samsung": _A("Xclipse", 128, 16, 6, 1100, 100),  # RDNA's work-group processors
    "vivante": _A("Vivante", 16, 64, 1, 800, 100),
}
_UNKNOWN = _A("an unknown design", 32, 32, 4, 800, 100)

# Multiprocessors of a GeForce by its class, the last two digits, over recent generations.
_GEFORCE_UNITS = {"3": 4, "5": 18, "6": 28, "7": 44, "8": 68, "9": 120}
# Likewise the compute units of a Radeon RX 5000 to 7000, by the second digit.
_RADEON_UNITS = {"3": 12, "4": 12, "5": 18, "6": 32, "7": 42, "8": 64, "9": 84}


def architecture_of(device: Facts) -> Architecture:
    name = plain_name(device.name)
    found = None
    if device.vendor == "nvidia":
        found = _nvidia(device, name)
    elif device.vendor == "amd":
        found = _amd(device, f"{name} {plain_name(device.board)}")
    elif device.vendor in _BY_NAME:
        # Qualcomm names the chip only in the version text.
        hint = plain_name(device.version_text) if device.vendor == "qualcomm" else ""
        found = first_match(_BY_NAME[device.vendor], f"{name} {hint}")
    if device.vendor == "intel" and found and found.lanes < _XE2.lanes and _is_xe2(device, name):
        found = _XE2
    return found or _BY_VENDOR.get(device.vendor or "", _UNKNOWN)


def _nvidia(device: Facts, name: str) -> Architecture | None:
    capability = (*leading_version(nvidia_capability(device) or ""), 0)[:2]
    known = [version for version in _NVIDIA if version <= capability]
    if not known:
        return None
    found = _NVIDIA[max(known)]
    if model := re.search(r"(?:rtx|gtx?) (?:1[06]|[2-9]0)([356789])0\b", name):
        # Before Turing a multiprocessor had twice the lanes, and a card half as many.
        found = found._replace(units=_GEFORCE_UNITS[model[1]] // (1 if capability > (7,) else 3))
    if capability == (3, 5) and "geforce" in name and "titan" not in name:
        found = found._replace(fp64_ratio=24)
    return found


def _amd(device: Facts, name: str) -> Architecture | None:
    found = first_match(_AMD, amd_chip(device) or "")
    if found and (model := re.search(r"rx [567]([3-9])[05]0\b", name)):
        found = found._replace(units=_RADEON_UNITS[model[1]])
    if found and re.search(r"\bmi[56]0\b|pro vii", name):  # gaming cards have half of it
        found = found._replace(fp64_ratio=2)
    return found


def _is_xe2(device: Facts, name: str) -> bool:
    """Two generations are both "Arc Graphics": the newer has 2D block reads, and fewer units."""
    if device.extensions:
        return "cl_intel_subgroup_2d_block_io" in device.extensions
    return name == "intel arc graphics" and device.compute_units in (56, 64)
