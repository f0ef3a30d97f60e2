"""The fix that installs or replaces NVIDIA's kernel module, which is the one that can do harm.

A module that does not run a card leaves its user with no display. Each *series* of NVIDIA's driver
runs only some families of chips, and comes as an open module and as a closed one. So the words
always say what the chip needs, and a command is given only if it looks the card up for itself.
"""

from __future__ import annotations

import math

from . import advised
from .case import Inquiry
from .packages import nvidias_series_in
from .pci_ids import NvidiaFamily, name_of, nvidia_family
from .places import NIXOS, Place

_OLDEST_LIVE_SERIES = 580  # NVIDIA no longer keeps the earlier ones fit for new kernels.


def install_nvidias_kernel_driver(case: Inquiry) -> str:
    """Say how to get a kernel module that runs the card, and go on running the others."""
    family = nvidia_family(case.card)
    if family is None:
        return "install a series of NVIDIA's driver that lists this GPU as supported, and reboot"
    for other in case.system.cards:
        others_family = nvidia_family(other) if other.vendor == "nvidia" else None
        if others_family and not _can_share_a_module(family, others_family):
            return (
                f"this card needs {needed_by(family)}, which cannot run the {name_of(other)}. One "
                "driver serves all cards, so keep the one for the card that you need most"
            )
    return _install(family, case.place.host)


def _can_share_a_module(one: NvidiaFamily, other: NvidiaFamily) -> bool:
    first = max(one.first_series, other.first_series)
    last = min(one.last_series or math.inf, other.last_series or math.inf)
    return first <= last and other.runs_on(is_open=one.needs_the_open_module)


def needed_by(family: NvidiaFamily) -> str:
    """Say which of NVIDIA's drivers run a family. Its later chips came after its first series."""
    if family.last_series:
        return f"NVIDIA's driver of series {family.last_series}, with its closed kernel modules"
    words = f"NVIDIA's driver of a current series, no older than {family.first_series}"
    return f"{words}, with its open kernel modules" if family.needs_the_open_module else words


def _install(family: NvidiaFamily, host: Place) -> str:
    fix = f"install {needed_by(family)}, and reboot"
    own = nvidias_series_in(host)
    if own and not family.first_series <= own <= (family.last_series or own):
        return f"{fix}. Do not take this system's own, since series {own} cannot run this chip"
    if family.needs_the_open_module:
        return f"{fix}. No other runs this chip, so check that before you take this system's own"
    if host.is_an_image:
        return f"{fix}. This system comes as a read-only image, so follow its manual"

    is_abandoned = family.last_series and family.last_series < _OLDEST_LIVE_SERIES
    if host.distribution == "ubuntu" and not is_abandoned:
        return f"{fix}; {advised.UBUNTU_DRIVERS.typed(host)} picks one for this card"
    if host.distribution == "debian" and own:
        return (
            f"{fix}. Debian has it as `nvidia-driver`, in its section non-free; first check with "
            f"{advised.NVIDIA_DETECT.typed(host)}, from there too, that it runs this card"
        )
    if host.distribution == NIXOS and not family.last_series:  # The option gives the newest series.
        options = "add `nvidia` to `services.xserver.videoDrivers`, and set `hardware.nvidia.open`"
        return f"{fix}. For that, {options}"
    return fix
