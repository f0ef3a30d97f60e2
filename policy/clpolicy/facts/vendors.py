"""Hardware makers: each one's word, and the words that give it away."""

from __future__ import annotations

import re

from ..text import normalised

POCL_PLATFORM = "Portable Computing Language"
_SIGNS = {
    "nvidia": "geforce quadro tesla titan rtx gtx tegra jetson orin xavier nv nvc nvd nve nvf nvk",
    "intel": "genuineintel xeon iris uhd hd",
    "amd": "authenticamd advanced ati radeon firepro instinct ryzen epyc gfx radv",
    "apple": "",
    "arm": "mali immortalis cortex neoverse",
    "qualcomm": "adreno snapdragon fd turnip",
    "broadcom": "videocore v3d v3dv",
    "samsung": "xclipse",
    "imagination": "powervr",
    "vivante": "verisilicon",
    "moorethreads": "moore musa mtt",
    "xilinx": "",
    "altera": "",
    "ibm": "",
    "huawei": "hisilicon maleoon",
    "microsoft": "",
}
VENDORS = tuple(_SIGNS)
# These signs are a maker's other names. The rest are names of its products.
_OTHER_NAMES = (
    "genuineintel",
    "authenticamd",
    "advanced",
    "ati",
    "verisilicon",
    "moore",
    "hisilicon",
)
_MAKERS = {sign: maker for maker, signs in _SIGNS.items() for sign in (maker, *signs.split())}


def vendors_in(text: str) -> list[str]:
    """Return the makers that a text names, in its order and each once."""
    words = re.findall("v3dv?|[a-z]+", normalised(text))
    return list(dict.fromkeys(_MAKERS[word] for word in words if word in _MAKERS))


def vendor_in(text: str | None) -> str | None:
    """Return the maker that a text names first: a processor's name goes on to name its graphics.

    >>> vendor_in("Advanced Micro Devices, Inc.")
    'amd'
    """
    return next(iter(vendors_in(text or "")), None)


def names_a_product(text: str) -> bool:
    """Return True for a text that names more than a maker, as `Intel Iris` does."""
    words = set(re.findall("[a-z]+", normalised(text)))
    products = words.intersection(_MAKERS).difference(VENDORS, _OTHER_NAMES)
    return bool(vendor_in(text) and (products or re.search("[0-9]", text)))
