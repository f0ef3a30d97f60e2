"""Tell which of AMD's or NVIDIA's chips a device is, and how many compute units it really has.

One chip has many names. A driver may give the product ("Radeon RX 6900 XT"), the code name
("navi21") or a number for the architecture. This module reduces them all to that number:

* AMD's *ISA number*, such as ``gfx1030``, names a chip's instruction set.
* NVIDIA's *compute capability*, such as ``8.6``, names an architecture.

``architectures`` looks a chip's speed up by these numbers, ``traits`` asks whether a chip is
integrated, and ``hardware`` matches the same chip under different drivers.

An *APU* is a processor of AMD's with a GPU in it. An *override* is a user's setting of
HSA_OVERRIDE_GFX_VERSION, which makes AMD's driver treat a chip as another, and report that other
chip's ISA number. The *board* is the card's retail name, which AMD's driver gives beside the chip.

Most tables here have regular expressions as keys, for names as `plain_name` gives them. The first
key that matches wins, so the order of the rows matters.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ..facts.table import Facts
from .intel import intel_generation
from .names import first_match, plain_name

# AMD's code names, with their ISA numbers. The chips before GCN have no such number, so the name of
# their architecture, TeraScale, stands in.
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

# Apple's driver, and drivers on top of Direct3D or Vulkan, give only the product's name. Each of
# these product lines maps to a chip of the right family, which need not be the very chip.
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

# The chips that are known to be in APUs, and those that are known to be on cards.
_AMD_APUS = r".*-apu|gfx(70[035]|801|810|90[29c]|1013|103[3567]|1103|11[57].)"
_AMD_CARDS = (
    r"terascale[23]|gfx(60[0-2]|70[124]|80[235]|90[0468a]|95.|101[012]|103[0124]|110[012]|120[01])"
)
# An APU's board often has the name of the whole processor.
_AMD_PROCESSORS = (
    r"\b(ryzen|athlon|apu|mi300a|custom gpu|[rg]-series)\b|\b(a(4|6|8|9|10|12)|e[12])-[0-9]{4}"
)
# The names of these boards tell the family for certain, and so outweigh a reported ISA number.
_CERTAIN_AMD_BOARDS = r"radeon (\w+ )?([6-8][0-9]0m|80[0-9]0s)\b|\brx [5679][0-9]{3}"


class _DisguisedApu(NamedTuple):
    """An APU that an override passes off as a card."""

    chip: str  # the true ISA number
    most_units: int  # The APU reports at most this many, and no real card of that kind has so few.


# The keys are the chips that an override usually names.
_APUS_UNDER_AN_OVERRIDE = {
    "gfx803": _DisguisedApu("gfx801", most_units=8),
    "gfx900": _DisguisedApu("gfx90c", most_units=11),
    "gfx1030": _DisguisedApu("gfx1035", most_units=8),
    "gfx1100": _DisguisedApu("gfx1103", most_units=8),
}
# The largest APU, Strix Halo, reports this many units. So do small cards, so a count this low does
# not by itself show an APU.
_MOST_UNITS_OF_AN_APU = 20

# In AMD's RDNA chips, two compute units form a work-group processor. AMD's driver reports the
# number of those processors, unless GPU_ENABLE_WGP_MODE is 0. This table has the most work-group
# processors that a product or a chip has. Every model has more than half of that, so a larger
# figure must count compute units. The board is looked up first, since its chip may be cut down.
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

# AMD's ROCm driver reports 11 units for every Raven and Picasso chip. These boards have fewer.
_REPORTED_RAVEN_UNITS = 11
_RAVEN_UNITS = {
    r"athlon silver|\b30[125][05][eu]\b": 2,
    r"athlon|vega 3\b|ryzen 3 (pro )?[23]2[05]0[cu]|\br1[0-9]{3}g": 3,
    r"vega 6\b|ryzen 3 (pro )?[23]300u": 6,
    r"vega 8\b|ryzen 3 (pro )?[23]200g|ryzen 5 (pro )?[23][56][058]0[chu]|\bv1605b": 8,
    r"vega 10\b|ryzen 7 (pro )?[23]7[05]0[chu]": 10,
}

# Mesa's driver for Qualcomm's GPUs reports this in place of a count of compute units.
_FREEDRENO_PLACEHOLDER = 9999
# The first releases of Intel's old driver Beignet count threads, which gives a larger figure.
_MOST_UNITS_UNDER_BEIGNET = 48

_NVIDIA_INTEGRATED = (
    r"\btegra|orin|xavier|jetson|\bthor\b|\bgb10\b|\bion\b|gk20a|^nv(ea|12b|13b)\b"
    r"|geforce (320m|8[123]00m?|9[1-4]00m?)\b(?! g[st])"  # in chipsets
)
_NVIDIA_INTEGRATED_CAPABILITIES = ("3.2", "5.3", "6.2", "7.2", "8.7", "10.1", "11.0", "12.1")

# Only NVIDIA's own driver reports the compute capability. Under the others, the name tells it.
_NVIDIA_PRODUCTS = {
    # Mesa's driver, Nouveau, names the chip.
    r"^nv19": "8.9",
    r"^nv17": "8.6",
    r"^nv16": "7.5",
    r"^nv13": "6.1",
    r"^nv1[12]": "5.2",
    r"^nv(e|f|10)": "3.0",
    r"^nv[cd]": "2.1",
    # The other drivers name the product.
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
    """Return the ISA number of an AMD GPU, or None if its name does not tell.

    A product's name tells only the family. With ``guess`` it gives some chip of that family, which
    is good enough to estimate a speed, but not to tell two cards apart.

    >>> amd_chip(Facts(name="AMD SIENNA_CICHLID (DRM 3.44)"))
    'gfx1030'
    >>> card = Facts(name="AMD Radeon RX 6600")
    >>> amd_chip(card), amd_chip(card, guess=False)
    ('gfx1030', None)
    """
    name = plain_name(device.name)
    # gfx804 is left to the table of code names, which counts it as gfx803.
    number = re.search(r"gfx(?!804)[0-9]{2,3}[0-9a-f]", name)
    if number:
        return _chip_behind_an_override(number[0], device)

    chip = first_match(_AMD_CODE_NAMES, name)
    if chip is None and guess:
        return first_match(_AMD_PRODUCTS, name)
    return chip


def _chip_behind_an_override(reported: str, device: Facts) -> str:
    """Return the true ISA number, which is ``reported`` unless the board shows an override."""
    chip = _chip_of_the_board(reported, device)
    if not chip:
        return reported

    # A board often tells only the family. So if the board agrees that far, the reported number is
    # the more exact one. The last two digits of a number tell the chips of a family apart.
    is_same_family = chip[:-2] == reported[:-2]
    if is_same_family and _is_apu(chip) == _is_apu(reported):
        return reported
    return chip


def _chip_of_the_board(reported: str, device: Facts) -> str | None:
    """Return the chip that the board shows, or None. An override leaves the board's name true."""
    board = plain_name(device.board)
    if re.search(_CERTAIN_AMD_BOARDS, board):
        return first_match(_AMD_PRODUCTS, board)

    chip = first_match(_AMD_CODE_NAMES, board)
    if chip and _is_apu(chip):
        return chip

    disguised = _APUS_UNDER_AN_OVERRIDE.get(reported)
    if disguised and _is_in_disguise(disguised, device):
        return disguised.chip
    return None


def _is_apu(chip: str) -> bool:
    return bool(re.fullmatch(_AMD_APUS, chip))


def _is_in_disguise(apu: _DisguisedApu, device: Facts) -> bool:
    """Return True if a device that reports a card's ISA number seems to be this APU."""
    board = plain_name(device.board)
    if board not in ("amd radeon graphics", "radeon graphics"):
        return bool(re.search(_AMD_PROCESSORS, board))

    # Both APUs and new cards have this vague name, so the device's size has to decide.
    units = device.compute_units or 0
    if 0 < units <= apu.most_units:
        return True
    return bool(device.unified_memory) and units <= _MOST_UNITS_OF_AN_APU


def is_amd_apu(device: Facts) -> bool | None:
    """Return whether the chip is part of a processor, or None if it is not known."""
    names = f"{plain_name(device.name)} {plain_name(device.board)}"
    chip = amd_chip(device) or ""
    if _is_apu(chip) or re.search(_AMD_PROCESSORS, names):
        return True

    # `amd_chip` guesses that a "Vega" is a card. But these names could be an APU's too, unless an
    # ISA number settles the matter.
    if re.search(r"vega (graphics|mobile|gfx)", names) and "gfx9" not in names:
        return None

    # The MI300's ISA number is not among the cards', because the MI300A is an APU.
    if re.fullmatch(_AMD_CARDS, chip) or re.search(r"\bmi3[0-9]{2}x", names):
        return False
    return None


def is_nvidia_integrated(device: Facts) -> bool | None:
    """Return whether the chip shares a package or a chipset with the host, or None if not known."""
    name = plain_name(device.name)
    if re.search(_NVIDIA_INTEGRATED, name):
        return True
    if device.compute_capability in _NVIDIA_INTEGRATED_CAPABILITIES:
        return True
    if first_match(_NVIDIA_PRODUCTS, name):
        return False
    return None


def nvidia_capability(device: Facts) -> str | None:
    """Return an NVIDIA GPU's compute capability under any driver, or None if nothing tells.

    >>> nvidia_capability(Facts(name="NVIDIA GeForce RTX 3080"))
    '8.6'
    """
    if device.compute_capability:
        return device.compute_capability

    # PoCL puts the compiler's target into the version text, as in "cuda-sm_86".
    target = re.search(r"cuda-sm_([0-9]{1,2})([0-9])", plain_name(device.version_text))
    if target:
        return f"{target[1]}.{target[2]}"
    return first_match(_NVIDIA_PRODUCTS, plain_name(device.name))


def is_mesa(device: Facts) -> bool:
    """Return True if the device is shown by one of Mesa's two OpenCL drivers."""
    return plain_name(device.platform) in ("clover", "rusticl")


def real_units(device: Facts) -> int | None:
    """Return a GPU's compute units as data sheets count them, whichever way its driver counts.

    Returns None if the driver's figure is missing or false, and nothing else tells.

    >>> real_units(Facts(name="gfx1030", vendor="amd", compute_units=40))
    80
    """
    units = device.compute_units
    name = plain_name(device.name)

    # Drivers on top of Direct3D or Vulkan may report 1 as a placeholder.
    if not units or units >= _FREEDRENO_PLACEHOLDER or (units == 1 and device.layered):
        return _mali_cores(name) if device.vendor == "arm" else None

    if device.vendor == "amd":
        if re.match(r"gfx1[0-9]{3}", name) and not is_mesa(device):
            return _rdna_units(units, name, plain_name(device.board))
        # A gfx902 with more units than any Raven chip has is really the later APU Renoir.
        if name.startswith("gfx902") and units > _REPORTED_RAVEN_UNITS:
            return _renoir_units(units)
        if name.startswith(("gfx902", "gfx909")) and units == _REPORTED_RAVEN_UNITS:
            return first_match(_RAVEN_UNITS, plain_name(device.board)) or units

    # Mesa counts Intel's subslices, each of which has several execution units.
    if device.vendor == "intel" and is_mesa(device):
        return units * intel_generation(device).units_in_a_subslice

    is_early_beignet = plain_name(device.platform).startswith("experiment intel gen")
    if is_early_beignet and units > _MOST_UNITS_UNDER_BEIGNET:
        return None
    return units


def _mali_cores(name: str) -> int | None:
    """Return the number of cores in a name such as "Mali-G52 MC2", or None if it has none."""
    cores = re.search(r"\bm[cp]([0-9]{1,2})\b", name)
    return int(cores[1]) if cores else None


def _rdna_units(reported: int, name: str, board: str) -> int:
    """Double a count of work-group processors, unless it is too large to be such a count."""
    most = first_match(_MOST_WORK_GROUP_PROCESSORS, board)
    if most is None:
        most = first_match(_MOST_WORK_GROUP_PROCESSORS, name)

    if most and reported > most:
        return reported
    return 2 * reported


def _renoir_units(reported: int) -> int:
    """Correct the count of AMD's ROCm driver, which reports 26 to 28 for Renoir's 6 to 8 units."""
    excess = 20
    most_units = 8
    return reported - excess if reported > excess else most_units
