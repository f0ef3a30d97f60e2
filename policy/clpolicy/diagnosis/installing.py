"""The fixes that install or reinstall a driver, worded for the user's place.

A fix has a command only where `packages.py` has checked it for this distribution, release and chip.
Anywhere else it says in words what is needed, and names no other distribution's package.
"""

from __future__ import annotations

from ..facts.values import leading_version
from . import advised
from .case import Inquiry
from .packages import Fit, Package, best_package
from .pci_ids import LAST_INTEL_FOR_LEGACY, first_rocm, intel_family
from .places import NIXOS, Place, Sandbox
from .runtimes import INTEL, MALI, MESA_DRIVERS, NVIDIA, ROCM, RUSTICL

# By distribution: the command that installs a package, and the one that installs it again.
_INSTALLERS = {
    "debian": (advised.APT_INSTALL, advised.APT_REINSTALL),
    "ubuntu": (advised.APT_INSTALL, advised.APT_REINSTALL),
    "fedora": (advised.DNF_INSTALL, advised.DNF_REINSTALL),
    "arch": (advised.PACMAN_INSTALL, advised.PACMAN_INSTALL),
}
_FIRST_NIXOS_WITH_GRAPHICS = (24, 11)  # Until then the option was called `hardware.opengl`.
_IN_AN_IMAGE = ", in a container or as the manual of this read-only system says"


def install_a_runtime(case: Inquiry) -> str:
    """Return the fix for a card that has no OpenCL driver at all."""
    runtime, place = case.runtime, case.place
    if runtime is NVIDIA and place.sandbox is Sandbox.CONTAINER:
        return give_the_container_compute(place)
    if runtime is RUSTICL:
        return use_rusticl(case)
    if runtime is ROCM:
        return or_use_rusticl(install(case), case)
    if runtime is NVIDIA and place.sandbox is Sandbox.FLATPAK:
        return f"{update_the_flatpak(place)}. If that does not help, {install(case)}"
    return install(case)


def give_the_container_compute(place: Place) -> str:
    command = advised.DOCKER_NVIDIA_COMPUTE.typed(place)
    return f"start the container with the capability `compute`, as in {command}"


def update_the_flatpak(place: Place) -> str:
    command = advised.FLATPAK_UPDATE.typed(place)
    return f"run {command}, which fetches the library that suits the host's driver"


def use_rusticl(case: Inquiry) -> str:
    """Return the fix that has Mesa list the card, whether or not Mesa's driver is installed."""
    case = case._replace(runtime=RUSTICL)
    driver = MESA_DRIVERS.get(case.card.kernel_driver or "")
    enable = f"set RUSTICL_ENABLE={driver.name}" if driver else "name the GPU in RUSTICL_ENABLE"
    if case.is_present:
        return f"use {RUSTICL.name}: {enable}"
    return case.place.unless_packaged(f"{install(case)}. Then {enable}")


def or_use_rusticl(fix: str, case: Inquiry) -> str:
    """Add Mesa to a fix, as a second way."""
    other = use_rusticl(case)
    if other == fix:  # Both ways are for a package's publisher.
        return fix
    return f"{fix}. Or {other}"


def install(case: Inquiry) -> str:
    """Say how to install a release of the case's driver that serves its card."""
    place = case.place
    if ask_the_publisher := place.ask_the_publisher():
        return ask_the_publisher
    if case.runtime is MALI:
        return "install the libmali for this GPU, which the board's maker supplies"
    if case.runtime is NVIDIA and place.distribution == NIXOS:
        return (
            f"set `{_nixos_options(place)}.enable`, have `nvidia` in "
            "`services.xserver.videoDrivers`, and rebuild the system"
        )

    in_words = f"install {case.runtime.name}{_release_needed(case)}"
    found = best_package(case)
    if found is None:
        return in_words + _IN_AN_IMAGE if place.is_an_image else in_words
    package, fit = found
    if fit is Fit.NONE:
        return f"{in_words}; this system's usual package may not be that"
    if place.distribution == NIXOS:
        option = f"{_nixos_options(place)}.extraPackages"
        return f"add `{package.name}` to `{option}`, and rebuild the system"
    if fit is Fit.UNCHECKED:
        source = f" from {package.repository}" if package.repository else ""
        return f"{in_words}; its package is `{package.name}`{source}, if that fits"
    return _with_the_package(package, place)


def _with_the_package(package: Package, place: Place) -> str:
    fix = f"install {package.runtime.name}"
    if package.repository:
        fix += f" from {package.repository}"
    if not package.has_a_command:
        return f"{fix}, where it is `{package.name}`"
    if not place.is_an_image:
        command, _ = _INSTALLERS[place.distribution]
        return f"{fix} with {command.typed(place, package=package.name)}"
    if place.distribution == "fedora":
        command = advised.OSTREE_INSTALL
        return f"{fix} with {command.typed(place, package=package.name)}, and reboot"
    return fix + _IN_AN_IMAGE


def _nixos_options(place: Place) -> str:
    """Return the name under which a release of NixOS has its options for graphics."""
    release = leading_version(place.release)
    is_old = release and release < _FIRST_NIXOS_WITH_GRAPHICS
    return "hardware.opengl" if is_old else "hardware.graphics"


def _release_needed(case: Inquiry) -> str:
    """Return the words that follow a driver's name and say which release serves the card."""
    card, runtime = case.card, case.runtime
    if runtime is NVIDIA:
        version = case.system.kernel.nvidia_version
        return ", in the same version as the kernel module" + (f" ({version})" if version else "")
    if runtime is ROCM and (first := first_rocm(card.gfx or 0)):
        return f", {dotted(first)} or newer"
    if runtime is RUSTICL and (driver := MESA_DRIVERS.get(card.kernel_driver or "")):
        return f", {dotted(driver.first_release)} or newer"
    if runtime is INTEL:
        family = intel_family(card)
        words = ", from Intel's compute-runtime"
        if family and family.is_legacy:
            return f"{words}: release {dotted(LAST_INTEL_FOR_LEGACY)}, which Intel calls legacy1"
        if family:
            return f"{words}: a release from after 20{family.first_year}, when the chip came out"
        return words
    return ""


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def reinstall(case: Inquiry) -> str:
    """Return the fix for a driver whose files are damaged."""
    place, library = case.place, case.library
    path = library.path if library else ""
    found = best_package(case)
    # A distribution's package cannot mend a copy in /opt or /usr/local, which another has made.
    is_the_systems = path.startswith(("/usr/lib", "/lib"))
    if case.runtime is NVIDIA and place.sandbox is Sandbox.CONTAINER:
        fix = f"on the host, reinstall {NVIDIA.name}, which the container is given from there"
    elif found and found[1] is Fit.CHECKED and is_the_systems and _can_reinstall(found[0], place):
        _, command = _INSTALLERS[place.distribution]
        fix = f"reinstall {case.runtime.name} with {command.typed(place, package=found[0].name)}"
    else:
        fix = reinstall_in_words(case.runtime.name, place)
    return place.unless_packaged(fix, path)


def _can_reinstall(package: Package, place: Place) -> bool:
    # RPM Fusion's package only registers NVIDIA's library, which lies in another.
    holds_the_library = (package.runtime, place.distribution) != (NVIDIA, "fedora")
    has_an_installer = place.distribution in _INSTALLERS and not place.is_an_image
    return package.has_a_command and holds_the_library and has_an_installer


def reinstall_in_words(driver: str, place: Place) -> str:
    """Say how to get a sound copy of any driver, for the CPU too."""
    if place.is_an_image or place.distribution == NIXOS:
        return f"update the system, or go back to an earlier state in which {driver} worked"
    return f"reinstall {driver}"
