"""What kind of thing a device is, where drivers do not say or say wrongly."""

from __future__ import annotations

import re

from ..facts.table import Facts
from ..facts.vendors import vendor_in
from .chips import amd_chip, is_amd_apu, is_nvidia_integrated
from .intel import is_intel_integrated
from .names import plain_name

_EMULATORS = (
    r"oclgrind|emulat|simulator"  # Oclgrind, and the emulators of FPGA tool chains
    r"|llvmpipe|softpipe|lavapipe|swiftshader|basic render driver"  # software rasterisers
)
_LAYER_PLATFORMS = r"openclon12|clvk|\bangle\b"
_LAYER_NAMES = r"^(zink|d3d12)\b"  # Mesa on top of Vulkan or Direct3D

_ONLY_IN_SYSTEMS_ON_A_CHIP = ("apple", "arm", "broadcom", "qualcomm", "samsung", "vivante")
# Each gives None for a chip that it does not know.
_IS_INTEGRATED = {"amd": is_amd_apu, "intel": is_intel_integrated, "nvidia": is_nvidia_integrated}


def vendor(device: Facts) -> str | None:
    # The name goes first: Intel's runtime calls itself the vendor of AMD's processors.
    texts = [plain_name(device.name), device.board, device.vendor_name]
    if "gpu" in device.type and not device.vendor_name:
        texts.append(device.platform)
    named = next(filter(None, map(vendor_in, texts)), None)
    return named or ("amd" if "gpu" in device.type and amd_chip(device, guess=False) else None)


def emulated(device: Facts) -> bool:
    return bool(re.search(_EMULATORS, f"{plain_name(device.name)} {plain_name(device.platform)}"))


def layered(device: Facts) -> bool:
    on_layer = re.search(_LAYER_PLATFORMS, plain_name(device.platform))
    return bool(on_layer or re.search(_LAYER_NAMES, plain_name(device.name)))


def integrated(device: Facts) -> bool | None:
    """Whether it is a GPU in the host's memory. A known chip outweighs the driver's flag."""
    if "gpu" not in device.type or device.emulated:
        return False
    if device.vendor in _ONLY_IN_SYSTEMS_ON_A_CHIP:
        return True
    by_chip = _IS_INTEGRATED.get(device.vendor or "")
    if by_chip is None:
        return device.unified_memory
    known = by_chip(device)
    return bool(device.unified_memory) if known is None else known
