"""Recognise the GPUs of boards, phones and Apple's Macs, which are part of the processor's chip.

Such a GPU is not on the PCI bus. The firmware describes it in the *device tree*, which has a node
for each device of the chip. A node has a name and a list of *compatible* names, such as
"arm,mali-bifrost", which tell the kernel which drivers suit the device.

`runtime/system/linux_cards.py` asks `family_of` about each device that might be a GPU. The
compatible names in the table are from Linux's drivers and from the makers' own device trees.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

# The vendor of any GPU whose maker cannot be told.
UNKNOWN_MAKER = "unknown"


class OnChip(NamedTuple):
    """A family of GPUs that are part of a processor's chip."""

    vendor: str
    # What to call such a GPU, after its maker's name.
    name: str
    # The module of Linux through which Mesa computes on the GPU, or None if Mesa cannot.
    module: str | None = None


TEGRA = OnChip("nvidia", "Tegra GPU")
MALI_GPU = OnChip("arm", "Mali GPU", "panfrost")
ADRENO = OnChip("qualcomm", "Adreno GPU", "msm")
VIVANTE = OnChip("vivante", "GPU")
OTHER_GPU = OnChip(UNKNOWN_MAKER, "GPU")
_NEWER_MALI = MALI_GPU._replace(module="panthor")
_VIDEOCORE = OnChip("broadcom", "VideoCore GPU", "v3d")
_APPLE = OnChip("apple", "GPU", "asahi")
_POWERVR = OnChip("imagination", "PowerVR GPU")

# The first pattern that fits any of a device's compatible names decides. None marks a device that
# is no GPU, though a later pattern or its node's name would take it for one.
_BY_COMPATIBLE = {
    r"arm,mali-(dp|d[0-9]|c[0-9]|v[0-9]).*": None,  # Arm's displays, cameras and video decoders
    r"brcm,[a-z0-9]+-vc[456]": None,  # a Raspberry Pi's display, though its node is called `gpu`
    r"arm,mali-?(4[057]0|utgard)": OnChip("arm", "Mali-400 GPU"),
    r"arm,mali-valhall-csf": _NEWER_MALI,
    r"arm,mali.*": MALI_GPU,
    r"brcm,(bcm2835|cygnus|vc4)-v3d": OnChip("broadcom", "VideoCore IV GPU"),
    r"brcm,.*-v3d": _VIDEOCORE,
    r"qcom,(adreno(-gpu.*|-[0-9].*)?|kgsl-3d0)": ADRENO,
    r"apple,agx-[gt].*": _APPLE,
    r"nvidia,g[a-z][0-9]{2}[a-z]": TEGRA,
    r"vivante,gc|fsl,imx.*-gpu(-ss)?": VIVANTE,
    r"img,(img-|powervr|gpu|rgx).*|imagination,pvr.*": _POWERVR,
}
# The kernel driver decides where no pattern fits. A firmware that uses ACPI gives no compatible
# names, and a maker's device tree may give names that we do not know.
_BY_KERNEL_DRIVER = {
    "mali": MALI_GPU,
    "panfrost": MALI_GPU,
    "panthor": _NEWER_MALI,
    "v3d": _VIDEOCORE,
    "adreno": ADRENO,
    "asahi": _APPLE,
    "gk20a": TEGRA,
    "pvrsrvkm": _POWERVR,
}


def family_of(
    compatible: Sequence[str], node_name: str, kernel_driver: str | None
) -> OnChip | None:
    """Return the family of a device of the chip, or None if the device is no GPU.

    ``compatible`` and ``node_name`` are from the device's node in the device tree.

    >>> family_of(["brcm,2712-v3d"], "v3d", None).name
    'VideoCore GPU'
    """
    for pattern, family in _BY_COMPATIBLE.items():
        for name in compatible:
            if re.fullmatch(pattern, name):
                return family

    if kernel_driver in _BY_KERNEL_DRIVER:
        return _BY_KERNEL_DRIVER[kernel_driver]

    # The specification of device trees reserves this name for GPUs.
    if node_name == "gpu":
        return OTHER_GPU
    return None
