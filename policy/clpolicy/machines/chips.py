"""Which chip a name stands for. Drivers use product names, code names or ISA numbers."""

from __future__ import annotations

import re

from ..facts.table import Facts
from .intel import intel_generation
from .names import first_match, plain_name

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
    r"strix.?halo": "gfx1151",
    r"strix1|strix.?point": "gfx1150",
    r"krackan": "gfx1152",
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
    r"vega (3|6|7|8|9|10|11)\b(?! x)|^(amd )?radeon graphics": "gfx90c",
    r"vega|pro wx [89][0-9]{3}": "gfx900",
    r"(rx|pro) [45][0-9]0|pro wx": "gfx803",
    r"firepro d[57]00": "gfx600",
}

_AMD_APUS = r".*-apu|gfx(70[035]|801|810|90[29c]|1013|103[3567]|1103|11[57].)"

# The boards whose names tell a chip for certain, and so outweigh a gfx name.
_CERTAIN_AMD_BOARDS = r"radeon (\w+ )?([6-8][0-9]0m|80[0-9]0s)\b|\brx [5679][0-9]{3}"
_AMD_CARDS = (
    r"terascale[23]|gfx(60[0-2]|70[124]|80[235]|90[0468a]|95.|101[012]|103[0124]|110[012]|120[01])"
)
_AMD_PROCESSORS = (
    r"\b(ryzen|athlon|apu|mi300a|custom gpu|[rg]-series)\b|\b(a(4|6|8|9|10|12)|e[12])-[0-9]{4}"
)
# The chips that HSA_OVERRIDE_GFX_VERSION usually names. For each: the APU that is passed off as it,
# and the most units that one reports. No real one of these chips has so few.
_APUS_UNDER_AN_OVERRIDE = {
    "gfx803": ("gfx801", 8),
    "gfx900": ("gfx90c", 11),
    "gfx1030": ("gfx1035", 8),
    "gfx1100": ("gfx1103", 8),
}
_MOST_UNITS_OF_AN_APU = 20  # Strix Halo's work-group processors, as many as small cards have

# AMD's driver counts RDNA's work-group processors, of two compute units each, unless
# GPU_ENABLE_WGP_MODE is 0. These are the most that a product or a chip has. Each has more than half
# of that, so a larger figure counts compute units. Products go first, since they can be cut down.
_MOST_WORK_GROUP_PROCESSORS = {
    r"\b(610|820)m\b|gfx103[67]": 1,
    r"\b(740|840)m\b|gfx1153": 2,
    r"\b660m\b": 3,
    r"\b(760|860)m\b|gfx1033|gfx1152": 4,
    r"\b(680|780|880)m\b|gfx1035|gfx1103": 6,
    r"\b890m\b|\b8040s\b|rx 6[345][0-9]{2}|gfx1034|gfx1150": 8,
    r"rx 5[35][0-9]{2}|gfx1012": 12,
    r"rx [67]6[0-9]{2}|gfx1032|gfx1102|gfx1200": 16,
    r"\b80[56]0s\b|rx 67[0-9]{2}|gfx101[01]|gfx1031|gfx1151": 20,
    r"rx 7[78]00 ?xt|gfx1101": 30,
    r"gfx1201": 32,
    r"gfx1030": 40,
    r"gfx1100": 48,
}
# ROCm reports 11 units for every Raven and Picasso chip. These have fewer.
_RAVEN_UNITS = {
    r"athlon silver|\b30[125][05][eu]\b": 2,
    r"athlon|vega 3\b|ryzen 3 (pro )?[23]2[05]0[cu]|\br1[0-9]{3}g": 3,
    r"vega 6\b|ryzen 3 (pro )?[23]300u": 6,
    r"vega 8\b|ryzen 3 (pro )?[23]200g|ryzen 5 (pro )?[23][56][058]0[chu]|\bv1605b": 8,
    r"vega 10\b|ryzen 7 (pro )?[23]7[05]0[chu]": 10,
}

_NVIDIA_INTEGRATED = (
    r"\btegra|orin|xavier|jetson|\bthor\b|\bgb10\b|\bion\b|gk20a|^nv(ea|12b|13b)\b"
    r"|geforce (320m|8[123]00m?|9[1-4]00m?)\b(?! g[st])"  # in chipsets
)
_NVIDIA_INTEGRATED_CAPABILITIES = ("3.2", "5.3", "6.2", "7.2", "8.7", "10.1", "11.0", "12.1")

_NVIDIA_PRODUCTS = {
    # Nouveau names the chip.
    r"^nv19": "8.9",
    r"^nv17": "8.6",
    r"^nv16": "7.5",
    r"^nv13": "6.1",
    r"^nv1[12]": "5.2",
    r"^nv(e|f|10)": "3.0",
    r"^nv[cd]": "2.1",
    r"tegra x1|jetson nano": "5.3",
    r"tegra x2": "6.2",
    r"tegra k1|gk20a": "3.2",
    r"\bthor\b": "11.0",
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


def amd_chip(device: Facts, guess: bool = True) -> str | None:
    """Return the ISA number. With `guess`, a product name gives one of its family."""
    name = plain_name(device.name)
    if number := re.search(r"gfx(?!804)[0-9]{2,3}[0-9a-f]", name):
        return _behind_an_override(number[0], device)
    chip = first_match(_AMD_CODE_NAMES, name)
    return chip or (first_match(_AMD_PRODUCTS, name) if guess else None)


def _behind_an_override(reported: str, device: Facts) -> str:
    """Under HSA_OVERRIDE_GFX_VERSION the driver gives another chip's name, but the true board's."""
    board, chip = plain_name(device.board), None
    if re.search(_CERTAIN_AMD_BOARDS, board):
        chip = first_match(_AMD_PRODUCTS, board)
    elif _is_apu(named := first_match(_AMD_CODE_NAMES, board) or ""):
        chip = named
    elif reported in _APUS_UNDER_AN_OVERRIDE and _is_an_apu_in_disguise(reported, device):
        chip = _APUS_UNDER_AN_OVERRIDE[reported][0]
    is_alike = chip and chip[:-2] == reported[:-2] and _is_apu(chip) == _is_apu(reported)
    return reported if is_alike or not chip else chip


def _is_apu(chip: str) -> bool:
    return bool(re.fullmatch(_AMD_APUS, chip))


def _is_an_apu_in_disguise(reported: str, device: Facts) -> bool:
    board, units = plain_name(device.board), device.compute_units or 0
    if board not in ("amd radeon graphics", "radeon graphics"):  # which new cards are called too
        return bool(re.search(_AMD_PROCESSORS, board))
    is_small = 0 < units <= _APUS_UNDER_AN_OVERRIDE[reported][1]
    return is_small or (bool(device.unified_memory) and units <= _MOST_UNITS_OF_AN_APU)


def is_amd_apu(device: Facts) -> bool | None:
    """Return whether the chip is part of a processor, or None if it is not known."""
    names = f"{plain_name(device.name)} {plain_name(device.board)}"
    chip = amd_chip(device) or ""
    if _is_apu(chip) or re.search(_AMD_PROCESSORS, names):
        return True
    is_a_vague_vega = re.search(r"vega (graphics|mobile|gfx)", names) and "gfx9" not in names
    is_a_card = re.fullmatch(_AMD_CARDS, chip) or re.search(r"\bmi3[0-9]{2}x", names)
    return False if is_a_card and not is_a_vague_vega else None


def is_nvidia_integrated(device: Facts) -> bool | None:
    """Return whether the chip shares a package or a chipset with the host, or None if not known."""
    name = plain_name(device.name)
    if re.search(_NVIDIA_INTEGRATED, name):
        return True
    if device.compute_capability in _NVIDIA_INTEGRATED_CAPABILITIES:
        return True
    return False if first_match(_NVIDIA_PRODUCTS, name) else None


def nvidia_capability(device: Facts) -> str | None:
    if target := re.search(r"cuda-sm_([0-9]{1,2})([0-9])", plain_name(device.version_text)):
        return device.compute_capability or f"{target[1]}.{target[2]}"  # as PoCL gives it
    return device.compute_capability or first_match(_NVIDIA_PRODUCTS, plain_name(device.name))


def is_mesa(device: Facts) -> bool:
    return plain_name(device.platform) in ("clover", "rusticl")


def real_units(device: Facts) -> int | None:
    """Return compute units as data sheets count them, or None if the figure is false."""
    units, name = device.compute_units, plain_name(device.name)
    if not units or units >= 9999 or (units == 1 and device.layered):
        cores = re.search(r"\bm[cp]([0-9]{1,2})\b", name) if device.vendor == "arm" else None
        return int(cores[1]) if cores else None  # placeholders, of freedreno and of the layers
    if device.vendor == "amd" and re.match(r"gfx1[0-9]{3}", name) and not is_mesa(device):
        table = _MOST_WORK_GROUP_PROCESSORS
        most = first_match(table, plain_name(device.board)) or first_match(table, name)
        return units if most and units > most else 2 * units
    if device.vendor == "amd" and name.startswith("gfx902") and units > 11:
        return units - 20 if units > 20 else 8  # ROCm reports 26 to 28 for Renoir's 6 to 8
    if device.vendor == "amd" and name.startswith(("gfx902", "gfx909")) and units == 11:
        return first_match(_RAVEN_UNITS, plain_name(device.board)) or units
    if device.vendor == "intel" and is_mesa(device):  # which counts subslices
        return units * intel_generation(device).units_in_a_subslice
    if plain_name(device.platform).startswith("experiment intel gen") and units > 48:
        return None  # the first releases of Beignet count threads
    return units
