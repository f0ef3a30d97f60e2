"""What kind of thing a device is, where drivers do not say or say wrongly."""

from __future__ import annotations

import re

from ..facts.table import Facts
from ..facts.vendors import vendor_in
from .chips import amd_chip, is_amd_apu
from .intel import Generation, intel_generation
from .names import plain_name

_EMULATORS = (
    r"oclgrind|emulat|simulator"  # Oclgrind, and the emulators of FPGA tool chains
    r"|llvmpipe|softpipe|lavapipe|swiftshader|basic render driver"  # software rasterisers
)
_LAYER_PLATFORMS = r"openclon12|clvk|\bangle\b"
_LAYER_NAMES = r"^(zink|d3d12)\b"  # Mesa on top of Vulkan or Direct3D

_ONLY_IN_SYSTEMS_ON_A_CHIP = ("apple", "arm", "broadcom", "qualcomm", "samsung", "vivante")
_NVIDIA_INTEGRATED = r"\btegra|orin|xavier|jetson|\bthor\b|\bgb10\b|\bion\b"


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
    name = plain_name(device.name)
    if "gpu" not in device.type or device.emulated:
        return False
    if device.unified_memory or device.vendor in _ONLY_IN_SYSTEMS_ON_A_CHIP:
        return True
    if device.vendor == "amd":
        return is_amd_apu(device)  # which often report no unified memory
    if device.vendor == "nvidia":
        return bool(re.search(_NVIDIA_INTEGRATED, name))
    if device.vendor == "intel":
        generation = intel_generation(device)
        # That generation also stands for any name that is not known, which a new card may have.
        if (
            generation is not Generation.GEN9
            or device.unified_memory is None
            or "hd graphics" in name
        ):
            return not generation.is_discrete
    return device.unified_memory
