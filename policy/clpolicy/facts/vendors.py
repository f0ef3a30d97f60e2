"""The makers of hardware, and how to tell the maker from a text.

Each maker has one word, such as ``amd``, which is the value of a device's fact ``vendor``. Drivers
and people name a maker in many other ways, so each maker also has *signs*: words that give the
maker away, such as ``radeon`` or ``ati``.

The same functions read a driver's texts and a policy's tests. That is why a test for ``NVIDIA
Corporation`` finds a device whose vendor is ``nvidia``.
"""

from __future__ import annotations

import re

from ..text import normalised

POCL_PLATFORM = "Portable Computing Language"  # the name of PoCL's platform

# For each maker's word, its signs. The word itself is a sign too. Texts are cut into words at
# digits, so `gfx` is found in `gfx902`.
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

# These signs are other names of the maker itself. All remaining signs are names of products.
_OTHER_NAMES = (
    "genuineintel",
    "authenticamd",
    "advanced",
    "ati",
    "verisilicon",
    "moore",
    "hisilicon",
)


def _vendors_by_sign() -> dict[str, str]:
    vendors = {}
    for vendor, signs in _SIGNS.items():
        vendors[vendor] = vendor
        for sign in signs.split():
            vendors[sign] = vendor
    return vendors


_VENDOR_OF_SIGN = _vendors_by_sign()


def vendors_in(text: str) -> list[str]:
    """Return the makers that ``text`` names, each once and in the order of the text.

    >>> vendors_in("Intel(R) Core(TM) i7-8809G with Radeon RX Vega")
    ['intel', 'amd']
    """
    # `v3d` and `v3dv` are the only signs with a digit, so they are matched before plain words.
    words = re.findall("v3dv?|[a-z]+", normalised(text))
    vendors = [_VENDOR_OF_SIGN[word] for word in words if word in _VENDOR_OF_SIGN]
    return list(dict.fromkeys(vendors))


def vendor_in(text: str | None) -> str | None:
    """Return the maker that ``text`` names first, or None if it names no known maker.

    The first maker counts because a processor's name may go on to name its graphics.

    >>> vendor_in("Advanced Micro Devices, Inc.")
    'amd'
    """
    vendors = vendors_in(text or "")
    return vendors[0] if vendors else None


def names_a_product(text: str) -> bool:
    """Return True if ``text`` names a maker's product, and not only the maker.

    Lint warns of such a text in a test of ``vendor``, which would hold for all of that maker's
    devices. A product shows by its name or by a number.

    >>> names_a_product("Intel Iris"), names_a_product("Intel Corporation")
    (True, False)
    """
    words = set(re.findall("[a-z]+", normalised(text)))
    signs = words.intersection(_VENDOR_OF_SIGN)
    products = signs.difference(VENDORS, _OTHER_NAMES)
    return bool(vendor_in(text) and (products or re.search("[0-9]", text)))
