"""Word the fix that installs or replaces NVIDIA's kernel module.

`kernel.py` and `serving.py` give this fix for a card that NVIDIA's module does not run. It is the
one fix that can do harm, because a module that cannot run a card leaves its user with no display.

A *series* of NVIDIA's driver is the first number of its version, such as 580. Each series runs
only some *families* of chips, such as Kepler. The kernel module also comes in two kinds, *open*
and *closed*, and some families need one kind. So the fix always says in words what the chip needs.
It gives a command only if that command looks the card up for itself.
"""

from __future__ import annotations

import math

from . import advice
from .inquiry import Inquiry
from .packages import nvidias_series_in
from .pci_ids import NvidiaFamily, name_of, nvidia_family
from .places import NIXOS, Place

# NVIDIA no longer keeps the series before this one fit for new kernels.
_OLDEST_MAINTAINED_SERIES = 580


def install_nvidias_kernel_driver(inquiry: Inquiry) -> str:
    """Say how to get a kernel module that runs the inquiry's card, and NVIDIA's other cards too.

    If no module runs them all, the fix says so, and leaves the choice to the user.
    """
    family = nvidia_family(inquiry.card)
    if family is None:
        return "install a series of NVIDIA's driver that lists this GPU as supported, and reboot"

    for other_card in inquiry.system.cards:
        if other_card.vendor != "nvidia":
            continue
        other_family = nvidia_family(other_card)
        if other_family and not _can_share_a_module(family, other_family):
            return (
                f"this card needs {driver_needed_by(family)}, which cannot run the "
                f"{name_of(other_card)}. One driver serves all cards, so keep the one for the card "
                "that you need most"
            )
    return _install_for(family, inquiry.place.host)


def driver_needed_by(family: NvidiaFamily) -> str:
    """Say which of NVIDIA's drivers runs a family.

    For a family that NVIDIA still supports, the words ask for a current series. The family's first
    series may not be enough, because some of its chips came out later.
    """
    if family.last_series:
        return f"NVIDIA's driver of series {family.last_series}, with its closed kernel modules"

    words = f"NVIDIA's driver of a current series, no older than {family.first_series}"
    if family.needs_the_open_module:
        words += ", with its open kernel modules"
    return words


def _can_share_a_module(family: NvidiaFamily, other: NvidiaFamily) -> bool:
    """Return True if some series runs both families, with the same kind of module."""
    first_series = max(family.first_series, other.first_series)
    last_series = min(family.last_series or math.inf, other.last_series or math.inf)
    return first_series <= last_series and other.runs_on(is_open=family.needs_the_open_module)


def _install_for(family: NvidiaFamily, host: Place) -> str:
    """Say what to install, and add what is known of the distribution's own packages."""
    fix = f"install {driver_needed_by(family)}, and reboot"

    packaged_series = nvidias_series_in(host)
    if packaged_series and not family.is_in_series(packaged_series):
        return (
            f"{fix}. Do not take this system's own package, since series {packaged_series} "
            "cannot run this chip"
        )
    if family.needs_the_open_module:
        return f"{fix}. No other driver runs this chip, so check what this system's package holds"
    if host.is_an_image:
        return f"{fix}. This system comes as a read-only image, so follow its manual"

    is_abandoned = family.last_series and family.last_series < _OLDEST_MAINTAINED_SERIES
    if host.distribution == "ubuntu" and not is_abandoned:
        return f"{fix}; {advice.UBUNTU_DRIVERS.fill_in(host)} picks one for this card"
    if host.distribution == "debian" and packaged_series:
        return (
            f"{fix}. Debian has it as `nvidia-driver`, in its section non-free; first check with "
            f"{advice.NVIDIA_DETECT.fill_in(host)}, from there too, that it runs this card"
        )
    # NixOS's option installs the newest series, which cannot run a family that has been dropped.
    if host.distribution == NIXOS and not family.last_series:
        options = "add `nvidia` to `services.xserver.videoDrivers`, and set `hardware.nvidia.open`"
        return f"{fix}. For that, {options}"
    return fix
