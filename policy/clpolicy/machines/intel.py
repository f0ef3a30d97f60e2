"""Tell which generation an Intel GPU is of.

The generation decides how fast ``architectures`` takes a compute unit to be, and whether ``traits``
calls the GPU integrated. The name is often not enough, because the chips of four generations are
all just "Intel(R) Graphics". So three kinds of evidence are tried, with the best first:

1. the *IP version*, which is Intel's number for the architecture;
2. the *PCI id*, which is the chip's device id on the PCI bus, and may also stand in the name;
3. the name.

The IP versions, the PCI ids and the names are those of Intel's driver, compute-runtime: see its
platforms.h and devices_base.inl. The short code names, such as ``tgl``, are those that Mesa adds to
a name in brackets.
"""

from __future__ import annotations

import re
from enum import Enum

from ..facts.table import Facts
from ..facts.values import leading_version
from .names import first_match, plain_name


class Generation(Enum):
    """A generation of Intel's GPUs. Its value has three parts:

    * A name. It also keeps the values distinct, since `Enum` merges members with equal values.
    * ``is_discrete``: whether the GPU is a card, and not part of a processor.
    * ``units_in_a_subslice``: Intel's driver counts execution units as compute units, but Mesa
      counts *subslices*, each of which has this many execution units.
    """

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


# A row also covers the later versions that have no row of their own.
_BY_IP_VERSION = {
    (0, 0): Generation.GEN9,
    (12, 0): Generation.XE_LP,
    (12, 10): Generation.DG1,
    (12, 50): Generation.XE_HPG,
    (12, 60): Generation.XE_HPC,
    (12, 70): Generation.XE_LPG,
    (20, 0): Generation.XE2_HPG,
    (20, 4): Generation.XE2_LPG,
    (35, 11): Generation.XE3P_CARD,
    (35, 12): Generation.XE2_LPG,
}
# From this version on, only a row that says "card" is trusted. A chip under any other row may be a
# card that is newer than the table.
_FIRST_UNKNOWN_VERSION = (30, 6)

# The keys of these two tables are regular expressions, and the first that matches wins.
_BY_PCI_ID = {
    r"0x(9a|4c|46|a7)": Generation.XE_LP,
    r"0x490[5-9]": Generation.DG1,
    r"0x(56|4f8)": Generation.XE_HPG,
    r"0x0b[d6]": Generation.XE_HPC,
    r"0x7d": Generation.XE_LPG,
    r"0xe2": Generation.XE2_HPG,
    r"0x67(4[c-f]|50)": Generation.XE3P_CARD,
    r"0x(64|b0|fd8|d74)": Generation.XE2_LPG,
}
_BY_NAME = {
    r"data center gpu max|\bpvc\b": Generation.XE_HPC,
    r"\bcri\b|crescent island": Generation.XE3P_CARD,
    r"arc (pro )?b3[0-9]0|\b1[34]0v\b|\b(lnl|ptl|wcl|nvl)\b": Generation.XE2_LPG,
    r"arc (pro )?b[0-9]|bmg": Generation.XE2_HPG,
    r"arc (pro )?a[0-9]|flex|dg2": Generation.XE_HPG,
    r"xe max|dg1|server gpu": Generation.DG1,
    r"\bxe\b|uhd graphics p?7|\b(tgl|rkl|adl|rpl)\b|gen12": Generation.XE_LP,
    r"\barc\b|\b(mtl|arl)\b|^(mesa )?intel graphics$": Generation.XE_LPG,
}


def intel_generation(device: Facts) -> Generation:
    """Return the generation of an Intel GPU. A chip that is not recognised counts as ``GEN9``.

    >>> intel_generation(Facts(name="Intel(R) Graphics [0x56a5]")).name
    'XE_HPG'
    """
    version = leading_version(device.ip_version or "")
    if version:
        padded = (*version, 0)  # so that a bare 12 reaches the row (12, 0)
        row = max(row for row in _BY_IP_VERSION if row <= padded)
        return _BY_IP_VERSION[row]

    name = plain_name(device.name)
    generation = first_match(_BY_PCI_ID, device.pci_id or name) or first_match(_BY_NAME, name)
    if generation is Generation.XE_LPG and _is_xe2(device, name):
        return Generation.XE2_LPG
    return generation or Generation.GEN9


def is_intel_integrated(device: Facts) -> bool | None:
    """Return whether the chip is part of a processor, or None if the tables cannot tell."""
    name = plain_name(device.name)
    generation = intel_generation(device)

    version = leading_version(device.ip_version or "")
    if version:
        is_known = version < _FIRST_UNKNOWN_VERSION or generation.is_discrete
    elif generation is Generation.GEN9:
        # GEN9 also stands for any name that is not recognised. For such a name the driver's flag
        # `unified_memory` is the better guide, if there is one.
        is_known = "hd graphics" in name or device.unified_memory is None
    else:
        is_a_later_series = re.search(r"arc (pro )?[c-z][0-9]", name)  # The tables end with B.
        is_known = not is_a_later_series

    if not is_known:
        return None
    return not generation.is_discrete


def _is_xe2(device: Facts, name: str) -> bool:
    """Tell Xe2 from Xe-LPG, which shares its name. Xe2 has 2D block reads, and fewer units."""
    # A PCI id, a model such as "140T" or a code name has settled that the chip is Xe-LPG.
    if device.pci_id or re.search(r"0x|[0-9]t\b|mtl|arl", name):
        return False
    if device.extensions:
        return "cl_intel_subgroup_2d_block_io" in device.extensions
    # Only Xe2 has this name with so few units.
    return name == "intel arc graphics" and device.compute_units in (56, 64)
