"""Word the fixes that install or reinstall an OpenCL driver.

The modules that find why a GPU is missing call these functions, which return the text that `doctor`
prints after "fix". Most take an `Inquiry`, which is one *card* (a GPU as the kernel shows it) and
one OpenCL driver. A fix is worded for the user's *place*: the distribution, and any sandbox.

A fix has a command only where `packages.py` confirms the package for this distribution, release
and chip. Anywhere else the fix says in words what is needed, and names no other distribution's
package. An `Offer` is the distribution's best package for the card. Its *fit* is ``CHECKED`` if the
package is confirmed, ``UNCHECKED`` if it may do, and ``NONE`` if its known version is wrong.

*rusticl* is Mesa's OpenCL driver, which is often an alternative to the maker's own.
"""

from __future__ import annotations

from typing import NamedTuple

from ..facts.values import leading_version
from . import advice
from .advice import Advice
from .cards import Card
from .inquiry import Inquiry
from .known_drivers import INTEL, MALI, NVIDIA, ROCM, RUSTICL, mesa_driver_for
from .packages import Fit, Offer, Package, best_offer
from .pci_ids import LAST_INTEL_FOR_LEGACY, first_rocm, intel_family
from .places import NIXOS, Place, Sandbox


class _PackageManager(NamedTuple):
    """A distribution's commands for installing a package, and for installing it again."""

    install: Advice
    reinstall: Advice


_PACKAGE_MANAGERS = {
    "debian": _PackageManager(advice.APT_INSTALL, advice.APT_REINSTALL),
    "ubuntu": _PackageManager(advice.APT_INSTALL, advice.APT_REINSTALL),
    "fedora": _PackageManager(advice.DNF_INSTALL, advice.DNF_REINSTALL),
    "arch": _PackageManager(advice.PACMAN_INSTALL, advice.PACMAN_INSTALL),
}
# Before this release, NixOS's option `hardware.graphics` was called `hardware.opengl`.
_FIRST_NIXOS_WITH_GRAPHICS = (24, 11)
# This ends a fix on a system that comes as a read-only image, and has no usual package manager.
_IN_AN_IMAGE = ", in a container or as the manual of this read-only system says"


def fix_for_no_driver(inquiry: Inquiry) -> str:
    """Return the whole fix for a card that has no OpenCL driver, with any alternative.

    Installing the driver is not always the first thing to do. A container and a Flatpak get
    NVIDIA's library from outside, and rusticl must also be enabled.
    """
    driver = inquiry.driver
    place = inquiry.place
    if driver is NVIDIA and place.sandbox is Sandbox.CONTAINER:
        return give_the_container_compute(place)
    if driver is NVIDIA and place.sandbox is Sandbox.FLATPAK:
        return f"{update_the_flatpak(place)}. If that does not help, {install(inquiry)}"
    if driver is RUSTICL:
        return use_rusticl(inquiry)
    if driver is ROCM:
        return or_use_rusticl(install(inquiry), inquiry)
    return install(inquiry)


def give_the_container_compute(place: Place) -> str:
    """Return the fix that has NVIDIA's container toolkit pass in the host's OpenCL library."""
    command = advice.DOCKER_NVIDIA_COMPUTE.fill_in(place)
    return f"start the container with the capability `compute`, as in {command}"


def update_the_flatpak(place: Place) -> str:
    """Return the fix for a Flatpak whose library of NVIDIA's is absent or of the wrong version."""
    command = advice.FLATPAK_UPDATE.fill_in(place)
    return f"run {command}, which fetches the library that suits the host's driver"


def use_rusticl(inquiry: Inquiry) -> str:
    """Return the fix that has rusticl list the card, whether or not rusticl is installed yet."""
    with_rusticl = inquiry._replace(driver=RUSTICL)
    mesa_driver = mesa_driver_for(inquiry.card)
    if mesa_driver:
        enable = f"set RUSTICL_ENABLE={mesa_driver.name}"
    else:
        enable = "name the GPU in RUSTICL_ENABLE"

    if with_rusticl.is_present:
        return f"use {RUSTICL.name}: {enable}"
    return inquiry.place.unless_packaged(f"{install(with_rusticl)}. Then {enable}")


def or_use_rusticl(fix: str, inquiry: Inquiry) -> str:
    """Add rusticl to ``fix``, as a second way."""
    alternative = use_rusticl(inquiry)
    # In a snap or a Flatpak, both ways come down to asking the publisher. Say that only once.
    if alternative == fix:
        return fix
    return f"{fix}. Or {alternative}"


def install(inquiry: Inquiry) -> str:
    """Say how to install a release of the inquiry's driver that supports the card."""
    place = inquiry.place
    publishers_fix = place.ask_the_publisher()
    if publishers_fix:
        return publishers_fix
    if inquiry.driver is MALI:
        return "install the libmali for this GPU, which the board's maker supplies"
    if inquiry.driver is NVIDIA and place.distribution == NIXOS:
        return (
            f"set `{_nixos_options(place)}.enable`, have `nvidia` in "
            "`services.xserver.videoDrivers`, and rebuild the system"
        )

    in_words = f"install {inquiry.driver.name}{_release_needed(inquiry)}"
    offer = best_offer(inquiry)
    if offer is None:
        if place.is_an_image:
            return in_words + _IN_AN_IMAGE
        return in_words
    if offer.fit is Fit.NONE:
        return f"{in_words}; this system's usual package may be the wrong release"

    package = offer.package
    if place.distribution == NIXOS:
        option = f"{_nixos_options(place)}.extraPackages"
        return f"add `{package.name}` to `{option}`, and rebuild the system"
    if offer.fit is Fit.UNCHECKED:
        name = f"`{package.name}`{_from_where(package)}"
        return f"{in_words}; its package is {name}, but check that it supports this card"
    return _install_the_package(package, place)


def reinstall(inquiry: Inquiry) -> str:
    """Return the fix for a driver whose files may be damaged."""
    place = inquiry.place
    path = inquiry.library.path if inquiry.library else ""
    offer = best_offer(inquiry)

    if inquiry.driver is NVIDIA and place.sandbox is Sandbox.CONTAINER:
        fix = f"on the host, reinstall {NVIDIA.name}, which the container is given from there"
    elif offer and _would_restore(offer, path, place):
        package_manager = _PACKAGE_MANAGERS[place.distribution]
        command = package_manager.reinstall.fill_in(place, package=offer.package.name)
        fix = f"reinstall {inquiry.driver.name} with {command}"
    else:
        fix = reinstall_in_words(inquiry.driver.name, place)
    return place.unless_packaged(fix, path)


def reinstall_in_words(driver: str, place: Place) -> str:
    """Say, with no command, how to get a sound copy of the driver of this name.

    `runtime/drivers/fixes.py` uses this too, for any driver that fails, such as one for the CPU.
    """
    if place.is_an_image or place.distribution == NIXOS:
        return f"update the system, or go back to an earlier state in which {driver} worked"
    return f"reinstall {driver}"


def dotted(version: tuple[int, ...]) -> str:
    """Write a version for a message.

    >>> dotted((24, 35))
    '24.35'
    """
    return ".".join(map(str, version))


def _install_the_package(package: Package, place: Place) -> str:
    """Say how to install a package that is confirmed to support the card."""
    fix = f"install {package.driver.name}{_from_where(package)}"
    if not package.has_a_command:
        return f"{fix}, where it is `{package.name}`"

    if not place.is_an_image:
        command = _PACKAGE_MANAGERS[place.distribution].install.fill_in(place, package=package.name)
        return f"{fix} with {command}"
    if place.distribution == "fedora":
        command = advice.OSTREE_INSTALL.fill_in(place, package=package.name)
        return f"{fix} with {command}, and reboot"
    return fix + _IN_AN_IMAGE


def _from_where(package: Package) -> str:
    """Return words such as " from RPM Fusion", or none for a package of the usual repositories."""
    if package.repository:
        return f" from {package.repository}"
    return ""


def _would_restore(offer: Offer, library_path: str, place: Place) -> bool:
    """Return True if a command that reinstalls the package is sure to replace this library."""
    if offer.fit is not Fit.CHECKED or not offer.package.has_a_command:
        return False
    # A copy in /opt or /usr/local was put there by someone other than the distribution.
    if not library_path.startswith(("/usr/lib", "/lib")):
        return False
    # RPM Fusion's package only registers NVIDIA's library, which lies in another package.
    if offer.package.driver is NVIDIA and place.distribution == "fedora":
        return False
    return place.distribution in _PACKAGE_MANAGERS and not place.is_an_image


def _nixos_options(place: Place) -> str:
    """Return the name under which this release of NixOS has its options for graphics."""
    release = leading_version(place.release)
    if release and release < _FIRST_NIXOS_WITH_GRAPHICS:
        return "hardware.opengl"
    return "hardware.graphics"


def _release_needed(inquiry: Inquiry) -> str:
    """Return words that follow the driver's name, and say which release supports the card.

    The result starts with a comma, or is empty if no particular release is known to be needed.
    """
    if inquiry.driver is NVIDIA:
        words = ", in the same version as the kernel module"
        version = inquiry.system.kernel.nvidia_version
        return f"{words} ({version})" if version else words

    if inquiry.driver is ROCM:
        first_release = first_rocm(inquiry.card.gfx or 0)
        if first_release:
            return f", {dotted(first_release)} or newer"

    if inquiry.driver is RUSTICL:
        mesa_driver = mesa_driver_for(inquiry.card)
        if mesa_driver:
            return f", {dotted(mesa_driver.first_release)} or newer"

    if inquiry.driver is INTEL:
        return _intels_release_needed(inquiry.card)
    return ""


def _intels_release_needed(card: Card) -> str:
    words = ", from Intel's compute-runtime"
    family = intel_family(card)
    if family is None:
        return words
    if family.is_legacy:
        return f"{words}: release {dotted(LAST_INTEL_FOR_LEGACY)}, which Intel calls legacy1"
    return f"{words}: a release from after 20{family.first_year}, when the chip came out"
