"""Tell what kind of thing a device is, where drivers do not say or say wrongly.

A *fact* is a property of a device that a policy can test. Each public function here works out the
fact that it is named after, mostly from the names of the device and its platform. ``deriving``
calls a function only if its fact is not given. It calls them in the order in which they stand here,
so `integrated` can rely on ``vendor`` and ``emulated``.
"""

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
_LAYERED_PLATFORMS = r"openclon12|clvk|\bangle\b"
_LAYERED_DEVICES = r"^(zink|d3d12)\b"  # Mesa on top of Vulkan or Direct3D

# These vendors' GPUs exist only as parts of a system on a chip.
_ALWAYS_INTEGRATED = ("apple", "arm", "broadcom", "qualcomm", "samsung", "vivante")
# These vendors make both kinds. Each function returns None for a chip that it does not know.
_IS_INTEGRATED = {"amd": is_amd_apu, "intel": is_intel_integrated, "nvidia": is_nvidia_integrated}


def vendor(device: Facts) -> str | None:
    """Return the word for the hardware's maker, or None if no text gives a known maker away.

    The device's name goes before the driver's own answer, because Intel's runtime calls itself the
    vendor of AMD's processors:

    >>> vendor(Facts(name="AMD EPYC 7763", type=("cpu",), vendor_name="Intel(R) Corporation"))
    'amd'
    """
    is_gpu = "gpu" in device.type
    texts = [plain_name(device.name), device.board, device.vendor_name]
    # The platform names the driver's maker, which says nothing of who has made a CPU.
    if is_gpu and not device.vendor_name:
        texts.append(device.platform)

    for text in texts:
        maker = vendor_in(text)
        if maker:
            return maker

    # AMD's driver may name a GPU by nothing but a code name, such as "Tahiti".
    if is_gpu and amd_chip(device, guess=False):
        return "amd"
    return None


def emulated(device: Facts) -> bool:
    """Return True for a simulator, an emulator or a software rasteriser."""
    names = f"{plain_name(device.name)} {plain_name(device.platform)}"
    return bool(re.search(_EMULATORS, names))


def layered(device: Facts) -> bool:
    """Return True if the driver implements OpenCL on top of Direct3D or Vulkan."""
    if re.search(_LAYERED_PLATFORMS, plain_name(device.platform)):
        return True
    return bool(re.search(_LAYERED_DEVICES, plain_name(device.name)))


def integrated(device: Facts) -> bool | None:
    """Return True for a GPU that works in the host's memory, or None if nothing tells.

    Drivers get ``unified_memory`` wrong in both directions, so it counts only for an unknown chip.

    >>> integrated(Facts(name="gfx90c", type=("gpu",), vendor="amd", unified_memory=False))
    True
    """
    if "gpu" not in device.type or device.emulated:
        return False
    if device.vendor in _ALWAYS_INTEGRATED:
        return True

    judge_by_chip = _IS_INTEGRATED.get(device.vendor or "")
    if judge_by_chip is None:
        return device.unified_memory

    is_integrated = judge_by_chip(device)
    if is_integrated is None:
        return bool(device.unified_memory)
    return is_integrated
