"""Test that an OpenCL driver is willing to list a card: by its chip, its version and its variables.

A *card* is one GPU as the kernel shows it. A driver *serves* a card's chip if that release of the
driver supports the chip. A release can be too old for a chip, or so new that it has dropped the
chip. The *series* of NVIDIA's driver is the first number of its version, such as 580.

The public functions are *links*: tests that `chains.py` makes in order, to find why OpenCL does
not list a card. A link is named after what must hold. It takes an `Inquiry`, which is that card
and one OpenCL driver, and returns None unless it can show a fault.

The inquiry's *place* is the distribution and the sandbox in which the program runs. A user cannot
change the libraries inside a *packaged* program, such as a snap. `Place.unless_packaged` then
replaces a fix by the advice to ask the program's publisher.
"""

from __future__ import annotations

import re

from ..facts.values import leading_version
from ..machines.missing_gpu import Cause
from ..text import quote
from . import advice
from .cards import UNBOUND, Card
from .inquiry import Diagnosis, Inquiry
from .installing import dotted, install, or_use_rusticl, update_the_flatpak, use_rusticl
from .known_drivers import MESA_DRIVERS, mesa_driver_for
from .nvidia_module import install_nvidias_kernel_driver
from .on_chip import TEGRA
from .packages import Fit, best_offer
from .pci_ids import (
    FIRST_POLARIS,
    FIRST_VEGA,
    LAST_INTEL_FOR_LEGACY,
    first_rocm,
    gfx_name,
    intel_family,
    nvidia_family,
)
from .places import Sandbox
from .shadows import fix_for_an_old_library, is_on_the_library_path
from .system import Access

# A series of NVIDIA's can go on under numbers that are up to this much higher. Series 470 went on
# as 472 and 474, and 580 as 582.
_SERIES_SPAN = 9
# These variables hide every card if they are set but empty. Other empty variables hide nothing.
_EMPTY_HIDES_ALL = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# RUSTICL_ENABLE may also name these drivers, which `MESA_DRIVERS` does not hold.
_OTHER_MESA_DRIVERS = ("llvmpipe", "lp", "nouveau", "zink")
# RUSTICL_ENABLE takes each key as another name for its value.
_MESA_ALIASES = {"msm": "freedreno", "panthor": "panfrost"}


# NVIDIA.


def nvidia_has_a_driver_for_the_board(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a Jetson, whose software has no OpenCL library. The packages for PCs do not fit."""
    if inquiry.card.on_chip != TEGRA:
        return None
    # Thor is the only Tegra with a PCI id. It runs the same kernel module as a PC does, so if it
    # has NVIDIA's library, it is tested as a PC is.
    if inquiry.card.chip and inquiry.libraries:
        return None
    return Diagnosis(
        Cause.UNSUPPORTED,
        "this is a Jetson or another Tegra, whose software has CUDA and no OpenCL driver",
        "build PoCL with CUDA, which then lists the GPU; NVIDIA's packages for PCs do not serve it",
    )


def nvidia_serves_the_chip(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a chip that needs another series of NVIDIA's driver, or its other kernel module."""
    card = inquiry.card
    family = nvidia_family(card)
    # A card that a driver such as vfio-pci has taken is missing whichever series is installed.
    is_taken_by_another = card.kernel_driver not in (None, UNBOUND, "nvidia", "nouveau")
    if not family or is_taken_by_another or card.on_chip:
        return None

    kernel = inquiry.system.kernel
    version = kernel.nvidia_version or _library_version(inquiry)
    numbers = leading_version(version)
    series = numbers[0] if numbers else None
    driver_and_chip = f"NVIDIA's driver is {version}, and this chip ({family.name})"

    if series and family.last_series and series > family.last_series + _SERIES_SPAN:
        cause = Cause.UNSUPPORTED
        evidence = f"{driver_and_chip} was dropped after series {family.last_series}"
    elif series and series < family.first_series:
        cause = Cause.UNSUPPORTED
        evidence = f"{driver_and_chip} is newer than that"
    elif not family.runs_on(is_open=kernel.is_nvidias_open):
        running, needed = ("open", "closed") if kernel.is_nvidias_open else ("closed", "open")
        cause = Cause.WRONG_KERNEL_DRIVER
        evidence = (
            f"NVIDIA's {running} kernel module is running, and this chip ({family.name}) works "
            f"only with the {needed} one"
        )
    else:
        return None

    fix = inquiry.place.on_the_host(install_nvidias_kernel_driver(inquiry))
    return Diagnosis(cause, evidence, fix)


def nvidia_versions_agree(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a library of NVIDIA's whose version is not that of the running kernel module."""
    module_version = inquiry.system.kernel.nvidia_version
    library = inquiry.library
    if not module_version or not library or library.version in (None, module_version):
        return None

    place = inquiry.place
    variables = inquiry.system.variables
    running = f"but the kernel module that is running is {module_version}"
    evidence = f"the library is {library.version}, {running}"
    has_a_matching_copy = any(other.version == module_version for other in inquiry.libraries)

    if has_a_matching_copy and is_on_the_library_path(library.path, variables):
        evidence = f"LD_LIBRARY_PATH leads to {library.path}, which is {library.version}, {running}"
        fix = fix_for_an_old_library(library.path, variables, place)
    elif place.sandbox is Sandbox.FLATPAK:
        fix = update_the_flatpak(place)
    elif place.sandbox is Sandbox.CONTAINER:
        command = advice.DOCKER_NVIDIA.fill_in(place)
        fix = f"take NVIDIA's driver out of the image, and start the container as in {command}"
    else:
        fix = "reboot, which loads the updated module; if they still differ, reinstall the driver"
        fix = place.on_the_host(fix)
        # A snap is usually given the host's library, and its user can then mend the fault. Only
        # a library that lies inside the package is the publisher's.
        if place.is_in_the_package(library.path):
            fix = place.unless_packaged(fix, library.path)
    return Diagnosis(Cause.VERSION_MISMATCH, evidence, fix)


# AMD.


def rocm_serves_the_chip(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a chip that is too old for ROCm, or too new for the installed release of ROCm."""
    # This is the chip's architecture as a number, which is 0 if the kernel keeps it from ROCm.
    gfx = inquiry.card.gfx
    if gfx is None:
        return None
    if gfx == 0:
        evidence = "the kernel does not offer it to ROCm, as with chips before 2014"
        return Diagnosis(Cause.UNSUPPORTED, evidence, use_rusticl(inquiry))

    chip = gfx_name(gfx)
    if gfx < FIRST_POLARIS:
        evidence = f"its chip is {chip}, which ROCm does not serve"
        return Diagnosis(Cause.UNSUPPORTED, evidence, use_rusticl(inquiry))

    if gfx < FIRST_VEGA:
        evidence = f"its chip is {chip}, and ROCm serves only Vega (gfx900) and later"
        fix = use_rusticl(inquiry)
        if inquiry.system.variables.get("ROC_ENABLE_PRE_VEGA", "0") in ("", "0"):
            fix += ". Or try ROC_ENABLE_PRE_VEGA=1, which ROCm 5 and older obey"
        return Diagnosis(Cause.UNSUPPORTED, evidence, fix)

    version = _library_version(inquiry)
    release = leading_version(version)
    if release and release < first_rocm(gfx):
        needed = dotted(first_rocm(gfx))
        evidence = f"ROCm is {version}, and serves this chip ({chip}) from {needed}"
        update = inquiry.place.unless_packaged(f"update ROCm to {needed} or newer")
        return Diagnosis(Cause.UNSUPPORTED, evidence, or_use_rusticl(update, inquiry))
    return None


# Intel.


def intel_has_a_driver_for_the_chip(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a chip of Intel's that is too old for every OpenCL driver, Mesa's included."""
    family = intel_family(inquiry.card)
    if not family or family.is_served:
        return None
    evidence = f"this chip is {family.name}, and neither Intel's driver nor Mesa's serves it"
    return Diagnosis(Cause.UNSUPPORTED, evidence, "compute on the CPU, or on another GPU")


def intel_serves_the_chip(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a chip for which every installed release of Intel's driver is too new or too old.

    Several releases can be installed side by side. If the release of any of them is unknown, that
    one might serve the chip, so nothing is claimed.
    """
    family = intel_family(inquiry.card)
    version = _library_version(inquiry)
    # A release is a year and a week, such as (24, 35).
    releases = [leading_version(library.version or "")[:2] for library in inquiry.libraries]
    if not family or not version or not all(releases):
        return None
    driver_and_chip = f"Intel's OpenCL driver is {version}, and this chip ({family.name})"

    if family.is_legacy and min(releases) > LAST_INTEL_FOR_LEGACY:
        evidence = f"{driver_and_chip} was dropped after {dotted(LAST_INTEL_FOR_LEGACY)}"
        fix = inquiry.place.unless_packaged(_install_intels_legacy_driver(inquiry))
        return Diagnosis(Cause.UNSUPPORTED, evidence, or_use_rusticl(fix, inquiry))

    newest_year = max(releases)[0]
    if newest_year < family.first_year:
        evidence = (
            f"{driver_and_chip} came out in 20{family.first_year}, after that driver's year, "
            f"20{newest_year}"
        )
        fix = inquiry.place.unless_packaged("update to a newer release of Intel's compute-runtime")
        return Diagnosis(Cause.UNSUPPORTED, evidence, fix)
    return None


def _install_intels_legacy_driver(inquiry: Inquiry) -> str:
    """Return the fix that installs the last release of Intel's driver for its older chips."""
    # Our table may say that the distribution's usual package is old enough for the chip. But the
    # installed driver is too new, so the distribution may have updated that package since. So a
    # package is named only if it is the legacy release itself.
    offer = best_offer(inquiry)
    if offer and offer.package.version == LAST_INTEL_FOR_LEGACY:
        return install(inquiry)
    return "install Intel's legacy driver, release 24.35, which Intel calls legacy1"


# Mesa.


def rusticl_is_enabled(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a card whose part of Mesa is not named in RUSTICL_ENABLE.

    Mesa's OpenCL driver, rusticl, lists only the cards that the variable enables, or else the few
    that its build enables by default.
    """
    mesa_driver = mesa_driver_for(inquiry.card)
    if mesa_driver is None:
        return None
    value = inquiry.system.variables.get("RUSTICL_ENABLE")
    enabled = {_MESA_ALIASES.get(name, name) for name in re.split("[,:]", value or "")}
    if enabled.intersection(mesa_driver.name.split(",")):
        return None

    # If the variable already enables a driver, its value must stay, or another card would go
    # missing. A value that names no driver, such as "1", is replaced.
    new_value = mesa_driver.name
    if enabled & _names_of_mesas_drivers():
        new_value = f"{value},{mesa_driver.name}"
    command = advice.EXPORT.fill_in(inquiry.place, name="RUSTICL_ENABLE", value=new_value)
    fix = f"run {command}, and add that line to your shell's profile"

    # Unless the distribution's Mesa may be new enough, the variable alone may not help.
    offer = best_offer(inquiry)
    if not offer or offer.fit is Fit.NONE:
        fix += f"; this GPU also needs Mesa {dotted(mesa_driver.first_release)} or newer"

    state = "is not set" if value is None else f"is {quote(value)}"
    evidence = f"{inquiry.driver.name} lists the GPUs that RUSTICL_ENABLE names, and that {state}"
    return Diagnosis(Cause.DRIVER_NOT_ENABLED, evidence, fix)


def _names_of_mesas_drivers() -> set[str]:
    names = set(_OTHER_MESA_DRIVERS)
    for mesa_driver in MESA_DRIVERS.values():
        names.update(mesa_driver.name.split(","))
    return names


# Any maker.


def no_variable_hides_the_card(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a card that a variable such as CUDA_VISIBLE_DEVICES leaves out."""
    for name in inquiry.driver.hiding_variables:
        value = inquiry.system.variables.get(name)
        if value is None or (not value and name not in _EMPTY_HIDES_ALL):
            continue
        if _leaves_the_card_out(value, inquiry):
            evidence = f"{name}={value} hides it" if value else f"{name} is empty, which hides it"
            unset = advice.UNSET.fill_in(inquiry.place, name=name)
            return Diagnosis(Cause.HIDDEN, evidence, f"run {unset}")
    return None


def _leaves_the_card_out(value: str, inquiry: Inquiry) -> bool:
    """Return True if a list of visible cards, such as "0,2", does not let the driver show ours."""
    numbered_cards = _cards_that_the_driver_numbers(inquiry)
    valid_items = 0
    names_our_card = False
    for item in value.split(","):
        cards = _cards_named_by(item, numbered_cards)
        # A driver stops reading at the first item that names none of its cards.
        if not cards:
            break
        valid_items += 1
        if inquiry.card in cards:
            names_our_card = True

    # The driver may number the cards in another order than we do. If it already lists as many
    # cards as the variable names, ours is not among them, whatever our own numbering says.
    return valid_items <= inquiry.listed_count or not names_our_card


def _cards_that_the_driver_numbers(inquiry: Inquiry) -> list[Card]:
    """Return our card and the same maker's other cards that the driver can open, in order."""
    cards = []
    for card in inquiry.system.cards:
        node = inquiry.system.nodes.get(card.node or "")
        can_be_opened = node is not None and node.access is Access.OPEN
        if card.vendor == inquiry.card.vendor and (card == inquiry.card or can_be_opened):
            cards.append(card)
    return cards


def _cards_named_by(item: str, cards: list[Card]) -> list[Card]:
    """Return the cards that an index or the start of a UUID may stand for. There may be none."""
    item = item.strip()

    # An index may go on to name a part of its card, as in "1.0".
    numbers = re.fullmatch(r"([0-9]{1,4})(\.[0-9]+)*", item)
    if numbers:
        index = int(numbers[1])
        return cards[index : index + 1]

    # A MIG instance is a part of a card, with a UUID of its own. It could be in any card.
    if item.startswith("MIG-"):
        return cards
    if item.startswith("GPU-"):
        return [card for card in cards if not card.uuid or card.uuid.startswith(item)]
    return []


def _library_version(inquiry: Inquiry) -> str:
    """Return the version of the driver's library that is in use or would be. Empty if unknown."""
    library = inquiry.library
    if library and library.version:
        return library.version
    return ""
