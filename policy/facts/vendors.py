"""Hardware makers: each one's word, and the texts that give it away."""

from __future__ import annotations

import re

_SIGNS = {
    "nvidia": r"nvidia|geforce|quadro|\btesla\b|\btitan\b|\b[rg]tx\b|\btegra|jetson"
    r"|^orin\b|^xavier\b|^nv[0-9a-f]{2,3}$",
    "intel": r"intel|\bxeon\b|\biris\b|\bu?hd graphics",
    "amd": r"amd\b|advanced micro|radeon|firepro|ryzen|\bepyc\b|instinct|^gfx[0-9]|\bati\b",
    "apple": r"\bapple\b",
    "qualcomm": r"qualcomm|adreno|snapdragon|^fd[0-9]{3}",
    "broadcom": r"broadcom|videocore|\bv3d\b",
    "samsung": r"samsung|xclipse",
    "imagination": r"imagination|powervr",
    "vivante": r"vivante|verisilicon",
    "moorethreads": r"moore ?threads|\bmusa\b|\bmtt\b",
    "xilinx": r"xilinx",
    "altera": r"altera",
    "ibm": r"\bibm\b|\bpower[0-9]",
    "huawei": r"huawei|hisilicon|maleoon",
    "microsoft": r"microsoft",
    "arm": r"\barm\b|\bmali\b|immortalis|cortex|neoverse",
}
VENDORS = tuple(_SIGNS)
_ANY_SIGN = "|".join(f"(?P<{word}>{sign})" for word, sign in _SIGNS.items())


def vendor_in(text: str | None) -> str | None:
    """The maker that the text names first: a processor's name goes on to name its graphics."""
    found = re.search(_ANY_SIGN, text.lower()) if text else None
    return found.lastgroup if found else None
