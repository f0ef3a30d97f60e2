"""The links inside a driver that loads: its version, the chips that it serves, its variables."""

from __future__ import annotations

import re
from itertools import takewhile

from ..facts.values import leading_version
from ..machines.missing_gpu import Cause
from ..text import quote
from . import advised
from .cards import UNBOUND, Card
from .case import Diagnosis, Inquiry
from .installing import (
    dotted,
    install,
    or_use_rusticl,
    update_the_flatpak,
    use_rusticl,
)
from .nvidia_module import install_nvidias_kernel_driver
from .on_chip import TEGRA
from .packages import Fit, best_package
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
from .runtimes import MESA_DRIVERS
from .shadows import fix_for_an_old_library, is_on_the_library_path
from .system import Access

_MINOR_SERIES = 9  # series 470 went on as 472 and 474, and 580 as 582
_EMPTY_HIDES_ALL = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_OTHER_MESA_DRIVERS = ("llvmpipe", "lp", "nouveau", "zink")  # that RUSTICL_ENABLE may name
_MESAS_OTHER_NAMES = {"msm": "freedreno", "panthor": "panfrost"}


def _version(case: Inquiry) -> str:
    """Return the version of the driver's library that is in use, or would be; empty if unknown."""
    return (case.library and case.library.version) or ""


def nvidia_has_a_driver_for_the_board(case: Inquiry) -> Diagnosis | None:
    """A Jetson's software has no OpenCL library, and the desktop's packages do not work on it."""
    if case.card.on_chip != TEGRA:
        return None
    if case.card.chip and case.libraries:  # Thor, on the PCI bus, runs the same module as a PC.
        return None
    return Diagnosis(
        Cause.UNSUPPORTED,
        "this is a Jetson or another Tegra, whose software has CUDA and no OpenCL driver",
        "build PoCL with CUDA, which then lists the GPU; NVIDIA's packages for PCs do not serve it",
    )


def nvidia_serves_the_chip(case: Inquiry) -> Diagnosis | None:
    """This goes before the kernel's link, since a module binds to no chip that it cannot run."""
    family, kernel = nvidia_family(case.card), case.system.kernel
    is_anothers = case.card.kernel_driver not in (None, UNBOUND, "nvidia", "nouveau")
    if not family or is_anothers or case.card.on_chip:
        return None
    version = kernel.nvidia_version or _version(case)
    series = next(iter(leading_version(version)), None)
    cause, installed = Cause.UNSUPPORTED, f"NVIDIA's driver is {version}, and this chip"
    if series and family.last_series and series > family.last_series + _MINOR_SERIES:
        evidence = f"{installed} ({family.name}) was dropped after series {family.last_series}"
    elif series and series < family.first_series:
        evidence = f"{installed} ({family.name}) is newer than that"
    elif not family.runs_on(kernel.is_nvidias_open):
        running, needed = ("open", "closed") if kernel.is_nvidias_open else ("closed", "open")
        cause = Cause.WRONG_KERNEL_DRIVER
        evidence = (
            f"NVIDIA's {running} kernel module is running, and this chip ({family.name}) works "
            f"only with the {needed} one"
        )
    else:
        return None
    return Diagnosis(cause, evidence, case.place.on_the_host(install_nvidias_kernel_driver(case)))


def nvidia_versions_agree(case: Inquiry) -> Diagnosis | None:
    module, library = case.system.kernel.nvidia_version, case.library
    if not module or not library or library.version in (None, module):
        return None
    place, variables = case.place, case.system.variables
    running = f"but the kernel module that is running is {module}"
    evidence = f"the library is {library.version}, {running}"
    has_a_right_one = any(other.version == module for other in case.libraries)
    if has_a_right_one and is_on_the_library_path(library.path, variables):
        evidence = f"LD_LIBRARY_PATH leads to {library.path}, which is {library.version}, {running}"
        fix = fix_for_an_old_library(library.path, variables, place)
    elif place.sandbox is Sandbox.FLATPAK:
        fix = update_the_flatpak(place)
    elif place.sandbox is Sandbox.CONTAINER:
        command = advised.DOCKER_NVIDIA.typed(place)
        fix = f"take NVIDIA's driver out of the image, and start the container as in {command}"
    else:
        fix = "reboot, which loads the updated module; if they still differ, reinstall the driver"
        fix = place.on_the_host(fix)
        if place.is_in_the_package(library.path):  # A snap is given the host's from elsewhere.
            fix = place.unless_packaged(fix, library.path)
    return Diagnosis(Cause.VERSION_MISMATCH, evidence, fix)


def rocm_serves_the_chip(case: Inquiry) -> Diagnosis | None:
    if (gfx := case.card.gfx) is None:
        return None
    if gfx < FIRST_POLARIS:
        evidence = f"its chip is {gfx_name(gfx)}, which ROCm does not serve"
        if not gfx:
            evidence = "the kernel does not offer it to ROCm, as with chips before 2014"
        return Diagnosis(Cause.UNSUPPORTED, evidence, use_rusticl(case))
    version = leading_version(_version(case))
    if gfx < FIRST_VEGA:
        evidence = f"its chip is {gfx_name(gfx)}, and ROCm serves only Vega (gfx900) and later"
        is_tried = case.system.variables.get("ROC_ENABLE_PRE_VEGA", "0") not in ("", "0")
        other = "" if is_tried else ". Or try ROC_ENABLE_PRE_VEGA=1, which ROCm 5 and older obey"
        return Diagnosis(Cause.UNSUPPORTED, evidence, use_rusticl(case) + other)
    if version and version < first_rocm(gfx):
        needed = dotted(first_rocm(gfx))
        evidence = f"ROCm is {_version(case)}, and serves this chip ({gfx_name(gfx)}) from {needed}"
        update = case.place.unless_packaged(f"update ROCm to {needed} or newer")
        return Diagnosis(Cause.UNSUPPORTED, evidence, or_use_rusticl(update, case))
    return None


def intel_has_a_driver_for_the_chip(case: Inquiry) -> Diagnosis | None:
    family = intel_family(case.card)
    if not family or family.is_served:
        return None
    evidence = f"this chip is {family.name}, and neither Intel's driver nor Mesa's serves it"
    return Diagnosis(Cause.UNSUPPORTED, evidence, "compute on the CPU, or on another GPU")


def intel_serves_the_chip(case: Inquiry) -> Diagnosis | None:
    family, version = intel_family(case.card), _version(case)
    releases = [leading_version(file.version or "")[:2] for file in case.libraries]
    if not family or not version or not all(releases):
        return None
    installed = f"Intel's OpenCL driver is {version}, and this chip ({family.name})"
    if family.is_legacy and min(releases) > LAST_INTEL_FOR_LEGACY:
        evidence = f"{installed} was dropped after {dotted(LAST_INTEL_FOR_LEGACY)}"
        # The installed release is newer than the table has it, so the table's package may be too.
        fix = "install Intel's legacy driver, release 24.35, which Intel calls legacy1"
        found = best_package(case)
        if found and found[0].version == LAST_INTEL_FOR_LEGACY:
            fix = install(case)
        fix = or_use_rusticl(case.place.unless_packaged(fix), case)
        return Diagnosis(Cause.UNSUPPORTED, evidence, fix)
    if max(releases)[0] < family.first_year:
        fix = case.place.unless_packaged("update to a newer release of Intel's compute-runtime")
        evidence = f"{installed} came out in 20{family.first_year}, a later year"
        return Diagnosis(Cause.UNSUPPORTED, evidence, fix)
    return None


def rusticl_is_enabled(case: Inquiry) -> Diagnosis | None:
    """Mesa lists the cards of the drivers that RUSTICL_ENABLE names, or its build's own few."""
    driver = MESA_DRIVERS.get(case.card.kernel_driver or "")
    given = case.system.variables.get("RUSTICL_ENABLE")
    named = [_MESAS_OTHER_NAMES.get(name, name) for name in re.split("[,:]", given or "")]
    if driver is None or {*named} & {*driver.name.split(",")}:
        return None

    # What the variable enables already must stay, or another card would go.
    known = {*_OTHER_MESA_DRIVERS, *(other.name for other in MESA_DRIVERS.values())}
    value = f"{given},{driver.name}" if known & {*named} else driver.name
    command = advised.EXPORT.typed(case.place, name="RUSTICL_ENABLE", value=value)
    fix = f"run {command}, and add that line to your shell's profile"
    found = best_package(case)
    if not found or found[1] is Fit.NONE:
        fix += f"; this GPU also needs Mesa {dotted(driver.first_release)} or newer"
    state = "is not set" if given is None else f"is {quote(given)}"
    evidence = f"{case.runtime.name} lists the GPUs that RUSTICL_ENABLE names, and that {state}"
    return Diagnosis(Cause.DRIVER_NOT_ENABLED, evidence, fix)


def no_variable_hides_it(case: Inquiry) -> Diagnosis | None:
    cards = [card for card in case.system.cards if _is_counted(case, card)]
    for name in case.runtime.hiding_variables:
        value = case.system.variables.get(name)
        if value is None or (not value and name not in _EMPTY_HIDES_ALL):
            continue
        # A driver reads up to the first item that names none of its cards.
        named = list(takewhile(bool, (_named_by(item, cards) for item in value.split(","))))
        # It may count in another order than ours, so the number that it lists has the last word.
        if len(named) <= case.listed or not any(case.card in some for some in named):
            evidence = f"{name}={value} hides it" if value else f"{name} is empty, which hides it"
            unset = advised.UNSET.typed(case.place, name=name)
            return Diagnosis(Cause.HIDDEN, evidence, f"run {unset}")
    return None


def _is_counted(case: Inquiry, card: Card) -> bool:
    """Whether the driver can open this card, and so gives it a number."""
    node = case.system.nodes.get(card.node or "")
    is_open = card == case.card or bool(node and node.access is Access.OPEN)
    return card.vendor == case.card.vendor and is_open


def _named_by(item: str, cards: list[Card]) -> list[Card]:
    """Return the cards that an index or the start of a UUID may stand for."""
    item = item.strip()
    if index := re.fullmatch(r"([0-9]{1,4})(\.[0-9]+)*", item):
        return cards[int(index[1]) :][:1]
    if item.startswith("MIG-"):  # a part of a card, with a UUID of its own
        return cards
    return [c for c in cards if item.startswith("GPU-") and (c.uuid or item).startswith(item)]
