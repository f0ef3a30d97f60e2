"""Limit the command of ``clpolicy run`` to the chosen NVIDIA cards, through CUDA_VISIBLE_DEVICES.

`steering.py` sets that variable beside its own, so that a command which uses CUDA gets the same
cards as one which uses OpenCL. The variable has two more readers, and both need care:

* NVIDIA's OpenCL driver obeys it. That hides cards, and changes the numbers of those that are left.
* AMD's HIP reads it too, where HIP_VISIBLE_DEVICES is not set.

*MIG* is NVIDIA's way to split one card into several *instances*, each of which is a device.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...facts.table import Facts
from ...machines.machine import Machine


def cuda_variables(
    chosen: Sequence[Facts], machine: Machine, environ: Mapping[str, str]
) -> dict[str, str]:
    """Return CUDA_VISIBLE_DEVICES for the chosen devices, and what keeps HIP from being misled.

    The value is empty if no NVIDIA card is chosen. The result is empty if the variable is best left
    alone: where the machine has no NVIDIA card, or where a chosen card cannot be named for sure.
    """
    cards = [device for device in machine.devices if device.vendor == "nvidia"]
    chosen_cards = [device for device in chosen if device.vendor == "nvidia"]
    if not cards or not all(card.uuid for card in chosen_cards):
        return {}
    given = environ.get("CUDA_VISIBLE_DEVICES")

    names = [f"GPU-{card.uuid}" for card in chosen_cards]
    if chosen_cards and _shows_signs_of_mig(cards, environ):
        # OpenCL does not say whether its UUID is an instance's or the whole card's. It is surely an
        # instance's only if the variable already lists it as one.
        names = [f"MIG-{card.uuid}" for card in chosen_cards]
        if not set(names) <= set((given or "").split(",")):
            return {}
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names)}

    # HIP must go on seeing what it saw before: the variable's old value, or else all of its cards.
    amd_cards = set()
    for device in machine.devices:
        if device.vendor == "amd" and "gpu" in device.type:
            amd_cards.add(device.hardware)
    if amd_cards and "HIP_VISIBLE_DEVICES" not in environ:
        every_number = ",".join(map(str, range(len(amd_cards))))
        variables["HIP_VISIBLE_DEVICES"] = every_number if given is None else given
    return variables


def obeys_cuda(platform: str | None) -> bool:
    """Return True if the platform of this name shows only the cards of CUDA_VISIBLE_DEVICES."""
    return (platform or "").startswith("NVIDIA")


def platform_without_nvidias(number: int, names: Sequence[str]) -> str:
    """Return what names a platform to pyopencl, once NVIDIA's driver is left with no card.

    ``names`` are the names of all platforms as they are now, and ``number`` is the wanted one's.

    On Linux, NVIDIA's platform vanishes with its last card, so the platforms after it get lower
    numbers. It is not known to vanish on other systems. The wanted platform's name is right either
    way, so this returns the name wherever the number could change.

    But pyopencl takes the last platform whose name contains the given text, and splits that text at
    colons. Where the name would therefore mislead pyopencl, this returns the number as on Linux.

    >>> platform_without_nvidias(1, ["NVIDIA CUDA", "Intel OpenCL"])
    'Intel OpenCL'
    >>> platform_without_nvidias(1, ["NVIDIA CUDA", "Intel OpenCL", "Intel OpenCL Graphics"])
    '0'
    """
    vanishing = sum(map(obeys_cuda, names[:number]))
    name = names[number]
    is_shadowed = any(name.lower() in later.lower() for later in names[number + 1 :])
    if vanishing and not is_shadowed and ":" not in name:
        return name
    return str(number - vanishing)


def _shows_signs_of_mig(cards: Sequence[Facts], environ: Mapping[str, str]) -> bool:
    # These variables name an instance as `MIG-UUID`, or by two numbers as in `0:1`.
    for variable in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        if re.search(r"MIG-|[0-9]:[0-9]", environ.get(variable, "")):
            return True
    if any(re.search(r"\bMIG\b", card.name) for card in cards):
        return True

    # The instances of one card share its PCI address.
    addresses = [(card.platform, card.pci) for card in cards if card.pci]
    return len(set(addresses)) < len(addresses)
