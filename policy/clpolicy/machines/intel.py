"""Which generation an Intel GPU is of. Chips of four generations are just "Intel(R) Graphics".

The IP versions, the PCI ids and the names are those of Intel's driver, compute-runtime: see its
platforms.h and devices_base.inl. The code names in brackets are Mesa's.
"""

from __future__ import annotations

import re
from enum import Enum

from ..facts.table import Facts
from ..facts.values import leading_version
from .names import first_match, plain_name


class Generation(Enum):
    """Its value has a name, whether it is a card, and the execution units in a subslice."""

    GEN9 = "Gen7 to Gen11", False, 8
    XE_LP = "Xe-LP", False, 16
    DG1 = "Xe-LP", True, 16
    XE_HPG = "Xe-HPG", True, 16
    XE_HPC = "Xe-HPC", True, 8
    XE_LPG = "Xe-LPG", False, 16
    XE2_HPG = "Xe2", True, 8
    XE2_LPG = "Xe2 or later", False, 8
    XE3P_CARD = "Xe3P", True, 8

    def __init__(self, _name: str, is_discrete: bool, units_in_a_subslice: int) -> None:
        self.is_discrete = is_discrete
        self.units_in_a_subslice = units_in_a_subslice


_G = Generation
# A row covers the later versions that have none of their own.
_BY_IP_VERSION = {
    (0, 0): _G.GEN9,
    (12, 0): _G.XE_LP,
    (12, 10): _G.DG1,
    (12, 50): _G.XE_HPG,
    (12, 60): _G.XE_HPC,
    (12, 70): _G.XE_LPG,
    (20, 0): _G.XE2_HPG,
    (20, 4): _G.XE2_LPG,
    (35, 11): _G.XE3P_CARD,
    (35, 12): _G.XE2_LPG,
}
# From here on, only the versions that have a row of their own are known to be cards or not.
_FIRST_UNKNOWN_VERSION = (30, 6)
_BY_PCI_ID = {
    r"0x(9a|4c|46|a7)": _G.XE_LP,
    r"0x490[5-9]": _G.DG1,
    r"0x(56|4f8)": _G.XE_HPG,
    r"0x0b[d6]": _G.XE_HPC,
    r"0x7d": _G.XE_LPG,
    r"0xe2": _G.XE2_HPG,
    r"0x67(4[c-f]|50)": _G.XE3P_CARD,
    r"0x(64|b0|fd8|d74)": _G.XE2_LPG,
}
_BY_NAME = {
    r"data center gpu max|\bpvc\b": _G.XE_HPC,
    r"\bcri\b|crescent island": _G.XE3P_CARD,
    r"arc (pro )?b3[0-9]0|\b1[34]0v\b|\b(lnl|ptl|wcl|nvl)\b": _G.XE2_LPG,
    r"arc (pro )?b[0-9]|bmg": _G.XE2_HPG,
    r"arc (pro )?a[0-9]|flex|dg2": _G.XE_HPG,
    r"xe max|dg1|server gpu": _G.DG1,
    r"\bxe\b|uhd graphics p?7|\b(tgl|rkl|adl|rpl)\b|gen12": _G.XE_LP,
    r"\barc\b|\b(mtl|arl)\b|^(mesa )?intel graphics$": _G.XE_LPG,
}


def intel_generation(device: Facts) -> Generation:
    name = plain_name(device.name)
    if version := leading_version(device.ip_version or ""):
        return _BY_IP_VERSION[max(key for key in _BY_IP_VERSION if key <= (*version, 0))]
    found = first_match(_BY_PCI_ID, device.pci_id or name) or first_match(_BY_NAME, name)
    return _G.XE2_LPG if found is _G.XE_LPG and _is_xe2(device, name) else found or _G.GEN9


def is_intel_integrated(device: Facts) -> bool | None:
    """Return whether the chip is part of a processor, or None if it is not known."""
    name, generation = plain_name(device.name), intel_generation(device)
    if version := leading_version(device.ip_version or ""):
        is_known = version < _FIRST_UNKNOWN_VERSION or generation.is_discrete
    elif generation is _G.GEN9:  # which also stands for any name that is not known
        is_known = "hd graphics" in name or device.unified_memory is None
    else:
        is_known = not re.search(r"arc (pro )?[c-z][0-9]", name)  # a later series
    return not generation.is_discrete if is_known else None


def _is_xe2(device: Facts, name: str) -> bool:
    """Of two generations that share a name, the newer has 2D block reads, and fewer units."""
    if device.pci_id or re.search(r"0x|[0-9]t\b|mtl|arl", name):
        return False
    if device.extensions:
        return "cl_intel_subgroup_2d_block_io" in device.extensions
    return name == "intel arc graphics" and device.compute_units in (56, 64)
