"""Which chip a name stands for. Drivers use product names, code names or ISA numbers."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TypeVar

from ..facts.table import Facts

T = TypeVar("T")

# Code names and their ISA numbers, which the chips before GCN lack. The first match wins.
_AMD_CODE_NAMES = {
    r"cedar|redwood|juniper|cypress|hemlock|caicos|turks|barts": "terascale2",
    r"loveland|beavercreek|winterpark|\bpalm\b|\bsumo": "terascale2-apu",
    r"cayman": "terascale3",
    r"devastator|scrapper|aruba": "terascale3-apu",
    r"tahiti": "gfx600",
    r"pitcairn|verde": "gfx601",
    r"oland|hainan": "gfx602",
    r"kaveri|spectre|spooky": "gfx700",
    r"hawaii": "gfx701",
    r"kabini|mullins|kalindi|godavari": "gfx703",
    r"bonaire": "gfx704",
    r"carrizo|bristol": "gfx801",
    r"iceland|tonga|topaz": "gfx802",
    r"fiji|polaris|ellesmere|baffin|lexa|vegam|gfx804": "gfx803",
    r"stoney": "gfx810",
    r"vega10": "gfx900",
    r"raven2": "gfx909",
    r"raven|picasso": "gfx902",
    r"vega12": "gfx904",
    r"vega20": "gfx906",
    r"arcturus": "gfx908",
    r"aldebaran": "gfx90a",
    r"renoir|cezanne|lucienne|barcelo": "gfx90c",
    r"navi10": "gfx1010",
    r"navi12": "gfx1011",
    r"navi14": "gfx1012",
    r"navi21|sienna.cichlid": "gfx1030",
    r"navi22|navy.flounder": "gfx1031",
    r"navi23|dimgrey.cavefish": "gfx1032",
    r"vangogh": "gfx1033",
    r"navi24|beige.goby": "gfx1034",
    r"rembrandt|yellow.carp": "gfx1035",
    r"raphael|mendocino": "gfx1036",
    r"navi31": "gfx1100",
    r"navi32": "gfx1101",
    r"navi33": "gfx1102",
    r"phoenix": "gfx1103",
    r"navi44": "gfx1200",
    r"navi48": "gfx1201",
}

# Product lines, for Apple's driver and the layers. These give a chip of the right family only.
_AMD_PRODUCTS = {
    r"\bmi3[0-9]{2}": "gfx942",
    r"\bmi2[0-9]{2}": "gfx90a",
    r"\bmi100": "gfx908",
    r"radeon vii|\bmi[56]0\b|vega ii": "gfx906",
    r"rx 9[0-9]{3}|pro r9[0-9]{3}": "gfx1201",
    r"\b8[0-9]0m\b|\b80[0-9]0s\b": "gfx1150",
    r"\b7[0-9]0m\b": "gfx1103",
    r"\b6[0-9]0m\b": "gfx1035",
    r"(rx |pro w)7[0-9]{3}": "gfx1100",
    r"(rx |pro w?)6[0-9]{3}": "gfx1030",
    r"(rx |pro w?)5[0-9]{3}": "gfx1010",
    r"vega (3|6|7|8|9|10|11)\b|^(amd )?radeon graphics": "gfx90c",
    r"vega": "gfx900",
    r"(rx|pro) [45][0-9]0|pro wx": "gfx803",
    r"firepro d[57]00": "gfx600",
}

_AMD_APUS = r".*-apu|gfx(70[035]|801|810|90[29c]|1013|103[3567]|1103|11[57].)"

# Execution units in a subslice: 8 before Xe, and again from Xe2.
_INTEL_SUBSLICES = {
    r"bmg|lnl|ptl|arc (pro )?b[0-9]|\b1[34]0v\b": 8,
    r"\bxe\b|\barc\b|tgl|rkl|adl|rpl|mtl|arl|dg[12]": 16,
}

_NVIDIA_PRODUCTS = {
    # Nouveau names the chip.
    r"^nv19": "8.9",
    r"^nv17": "8.6",
    r"^nv16": "7.5",
    r"^nv13": "6.1",
    r"^nv1[12]": "5.2",
    r"^nv(e|f|10)": "3.0",
    r"^nv[cd]": "2.1",
    r"\bg?b300": "10.3",
    r"\bg?b[12]00": "10.0",
    r"rtx 50[5-9]0|rtx pro|blackwell|\bgb10\b": "12.0",
    r"\bg?h(100|200|800|20)\b": "9.0",
    r"rtx 40[5-9]0|\bada\b|\bl(2|4|20|40s?)\b": "8.9",
    r"\ba(100|800|30)\b": "8.0",
    r"rtx [23]050|rtx 30[6-9]0|rtx a[0-9]|\ba(2|10g?|16|40)\b|orin|mx570": "8.6",
    r"rtx|gtx 16[0-9]0|\bt(4g?|[0-9]{3,4})\b|mx[45]50": "7.5",
    r"\bg?v100|titan v\b|xavier": "7.0",
    r"\bg?p100\b": "6.0",
    r"gtx? 10[0-9]0|titan xp|pascal|\bp[0-9]{1,4}\b|mx(150|[23][0-9]0)": "6.1",
    r"gtx 9[0-9]0|gtx 7(45|50)|titan x|\bm[0-9]{1,4}m?\b|mx1[13]0|\b[89][34]0mx?\b": "5.2",
    r"\bk(620|1200|2200)\b": "5.0",
    r"\bk80\b": "3.7",
    r"titan|gtx 780|\bk[24]0[a-z]?\b": "3.5",
    r"gtx? [67][0-9][05]|\bk[0-9]{2,4}": "3.0",
    r"gtx [45][78]0|\b[cm]20[579][05]\b": "2.0",
    r"gt[xs]? [45][0-9][05]": "2.1",
    r"geforce (gt[xs]? )?([23][0-9][05]m?|[89][0-9]00m?)\b": "1.2",
}


def first_match(table: dict[str, T], text: str) -> T | None:
    return next((value for pattern, value in table.items() if re.search(pattern, text)), None)


@lru_cache(maxsize=1024)
def plain_name(name: str | None) -> str:
    """In lower case, without trade marks, or the wrapping of Vulkan on Direct3D."""
    folded = (name or "")[:300].lower().removeprefix("microsoft direct3d12 (")
    return " ".join(re.sub(r"\((r|tm)\)", " ", folded).split())


def amd_chip(device: Facts, guess: bool = True) -> str | None:
    """The ISA number. With `guess`, a product name gives one of its family."""
    name = plain_name(device.name)
    if number := re.search(r"gfx(?!804)[0-9]{2,3}[0-9a-f]", name):
        return number[0]
    chip = first_match(_AMD_CODE_NAMES, name)
    return chip or (first_match(_AMD_PRODUCTS, name) if guess else None)


def is_amd_apu(device: Facts) -> bool:
    return bool(re.fullmatch(_AMD_APUS, amd_chip(device) or ""))


def nvidia_capability(device: Facts) -> str | None:
    return device.compute_capability or first_match(_NVIDIA_PRODUCTS, plain_name(device.name))


def is_mesa(device: Facts) -> bool:
    return plain_name(device.platform) in ("clover", "rusticl")


def real_units(device: Facts) -> int | None:
    """Compute units as the maker's data sheets count them, or None if the figure is false."""
    units, name = device.compute_units, plain_name(device.name)
    if not units or units >= 9999 or (units == 1 and device.layered):
        return None  # placeholders, of freedreno and of the layers
    if device.vendor == "amd" and re.match(r"gfx1[0-9]{3}", name) and not is_mesa(device):
        return 2 * units  # AMD's own driver counts RDNA's work-group processors, of two each
    if device.vendor == "amd" and name.startswith("gfx902") and units > 11:
        return units - 20 if units > 20 else 8  # ROCm reports 26 to 28 for Renoir's 6 to 8
    if device.vendor == "intel" and is_mesa(device):  # which counts subslices
        return units * (first_match(_INTEL_SUBSLICES, name) or 8)
    return units
