"""The package that holds each runtime, in the releases of distributions for which that was checked.

One name does not hold for all releases: Debian 12 has Intel's driver and no ROCm, and Debian 13 the
reverse. Nor does a package serve every chip. So a row names its releases, the oldest version of the
driver that they have, and the source that confirms it. `installing.py` words the result.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from ..facts.values import leading_version
from .case import Inquiry
from .pci_ids import FIRST_VEGA, LAST_INTEL_FOR_LEGACY, first_rocm, intel_family, nvidia_family
from .places import NIXOS, Place
from .runtimes import INTEL, MESA_DRIVERS, NVIDIA, ROCM, RUSTICL, KnownDriver


class Releases(NamedTuple):
    """Some releases of a distribution, and where their packages were looked up."""

    distribution: str
    numbers: tuple[str, ...]  # empty for all, in a distribution that always has the newest
    source: str


class Package(NamedTuple):
    """A row of the table."""

    runtime: KnownDriver
    releases: Releases
    name: str
    version: tuple[int, ...]  # of the driver; that of NVIDIA's is its series
    repository: str = ""  # that the user must have added, if any
    has_a_command: bool = True  # False where the system's own installer does not find it


class Fit(Enum):
    """Whether a package serves a card. The best comes first."""

    CHECKED = auto()
    UNCHECKED = auto()
    NONE = auto()


def _debian(*numbers: str) -> Releases:
    return Releases("debian", numbers, "apt-cache, and the packages' own files")


def _ubuntu(*numbers: str) -> Releases:
    return Releases("ubuntu", numbers, "Ubuntu's package index, with its lists of files")


def _fedora(*numbers: str) -> Releases:
    return Releases("fedora", numbers, "Fedora's package index")


_UBUNTU = _ubuntu("22.04", "24.04", "25.10", "26.04")
_FEDORA = _fedora("41", "42", "43", "44")
_RPM_FUSION = _FEDORA._replace(source="RPM Fusion's xorg-x11-drv-nvidia.spec")
_AMDS_OWN = _ubuntu("22.04", "24.04")._replace(source="ROCm's manual, Package details")
_ARCH = Releases("arch", (), "Arch's package index, and GPGPU in its wiki")
_NIXOS = Releases(NIXOS, (), "Nixpkgs, and Graphics in NixOS's wiki")
_OLD_NIXOS = Releases(NIXOS, ("23.11", "24.05"), "the notes of NixOS 24.11")
_NEWEST = (9999,)
_OF_THE_MODULE = ()  # There is a package for each series of NVIDIA's, with that in its name.
_RECENT_SERIES = (580,)
_NON_FREE = "Debian's section non-free"
_LEGACY = LAST_INTEL_FOR_LEGACY

PACKAGES = (
    Package(NVIDIA, _debian("11"), "nvidia-opencl-icd", (470,), _NON_FREE),
    Package(NVIDIA, _debian("12"), "nvidia-opencl-icd", (535,), _NON_FREE),
    Package(NVIDIA, _debian("13"), "nvidia-opencl-icd", (550,), _NON_FREE),
    Package(NVIDIA, _UBUNTU, "libnvidia-compute", _OF_THE_MODULE),
    Package(NVIDIA, _RPM_FUSION, "xorg-x11-drv-nvidia-cuda", _NEWEST, "RPM Fusion"),
    Package(NVIDIA, _ARCH, "opencl-nvidia", _NEWEST),
    Package(ROCM, _debian("13"), "rocm-opencl-icd", (5, 7)),
    Package(ROCM, _ubuntu("25.10", "26.04"), "rocm-opencl-icd", (5, 7)),
    Package(ROCM, _AMDS_OWN, "rocm-opencl-runtime", _NEWEST, "AMD's own repository", False),
    Package(ROCM, _FEDORA, "rocm-opencl", (5, 7)),
    Package(ROCM, _ARCH, "rocm-opencl-runtime", _NEWEST),
    Package(ROCM, _NIXOS, "rocmPackages.clr.icd", _NEWEST),
    Package(INTEL, _debian("11"), "intel-opencl-icd", (20, 44)),
    Package(INTEL, _debian("12"), "intel-opencl-icd", (22, 43)),
    Package(INTEL, _ubuntu("22.04"), "intel-opencl-icd", (22, 14)),
    Package(INTEL, _ubuntu("24.04"), "intel-opencl-icd", (23, 43)),
    Package(INTEL, _ubuntu("25.10", "26.04"), "intel-opencl-icd", (25,)),
    Package(INTEL, _ubuntu("25.10", "26.04"), "intel-opencl-icd-legacy", _LEGACY),
    Package(INTEL, _fedora("41"), "intel-opencl", (24, 35)),
    Package(INTEL, _fedora("42", "43", "44"), "intel-opencl", (25,)),
    Package(INTEL, _ARCH, "intel-compute-runtime", _NEWEST),
    Package(INTEL, _ARCH, "intel-compute-runtime-legacy", _LEGACY, "the AUR", False),
    Package(INTEL, _OLD_NIXOS, "intel-compute-runtime", (23,)),
    Package(INTEL, _NIXOS, "intel-compute-runtime", _NEWEST),
    Package(INTEL, _NIXOS, "intel-compute-runtime-legacy1", _LEGACY),
    Package(RUSTICL, _debian("12"), "mesa-opencl-icd", (22, 3)),
    Package(RUSTICL, _debian("13"), "mesa-opencl-icd", (25, 0)),
    Package(RUSTICL, _ubuntu("24.04"), "mesa-opencl-icd", (24, 2)),
    Package(RUSTICL, _ubuntu("25.10", "26.04"), "mesa-opencl-icd", (25, 2)),
    Package(RUSTICL, _FEDORA, "mesa-libOpenCL", (25, 0)),
    Package(RUSTICL, _ARCH, "opencl-mesa", _NEWEST),
    Package(RUSTICL, _NIXOS, "mesa.opencl", _NEWEST),
)


def best_package(case: Inquiry) -> tuple[Package, Fit] | None:
    """Return the package of this place that fits the card best, or None if the place has none."""
    place = case.place
    fits = []
    for package in PACKAGES:
        if package.runtime is not case.runtime or not _is_offered(package.releases, place):
            continue
        fit = _fit(package, case)
        if fit is Fit.CHECKED and place.distribution != package.releases.distribution:
            fit = Fit.UNCHECKED
        if package.version == _OF_THE_MODULE:
            package = _of_the_modules_series(package, case)
        fits.append((package, fit))
    return min(fits, key=lambda pair: pair[1].value, default=None)


def nvidias_series_in(place: Place) -> int | None:
    """Return the series of NVIDIA's driver that a release has, if it has just one that we know."""
    for package in PACKAGES:
        is_fixed = package.version not in (_NEWEST, _OF_THE_MODULE)
        if package.runtime is NVIDIA and is_fixed and _is_offered(package.releases, place):
            return package.version[0]
    return None


def _is_offered(releases: Releases, place: Place) -> bool:
    if releases.numbers:
        return place.distribution == releases.distribution and place.release in releases.numbers
    # Manjaro and the like keep Arch's names. A relative of a distribution with releases need not,
    # as Amazon Linux has none of Fedora's.
    relatives = () if place.is_an_image else place.relatives
    return releases.distribution in (place.distribution, *relatives)


def _of_the_modules_series(package: Package, case: Inquiry) -> Package:
    kernel = case.system.kernel
    series = kernel.nvidia_version.partition(".")[0]
    ending = "-server" if kernel.is_nvidias_for_servers else ""
    return package._replace(name=f"{package.name}-{series}{ending}")


def _fit(package: Package, case: Inquiry) -> Fit:
    judges = {NVIDIA: _nvidias_fit, ROCM: _rocms_fit, INTEL: _intels_fit, RUSTICL: _mesas_fit}
    return judges[package.runtime](package.version, case)


def _nvidias_fit(version: tuple[int, ...], case: Inquiry) -> Fit:
    """Judge by the kernel module that runs, since the library works only with its own version."""
    series = leading_version(case.system.kernel.nvidia_version)[:1]
    if version == _NEWEST:
        family = nvidia_family(case.card)
        if family and family.last_series:
            return Fit.NONE
        # A user who runs an older series has chosen that, and has it from another package.
        return Fit.CHECKED if family and series >= _RECENT_SERIES else Fit.UNCHECKED
    return Fit.CHECKED if series and version in (_OF_THE_MODULE, series) else Fit.NONE


def _rocms_fit(version: tuple[int, ...], case: Inquiry) -> Fit:
    gfx = case.card.gfx
    if gfx is None:
        return Fit.UNCHECKED
    return Fit.CHECKED if gfx >= FIRST_VEGA and version >= first_rocm(gfx) else Fit.NONE


def _intels_fit(version: tuple[int, ...], case: Inquiry) -> Fit:
    family = intel_family(case.card)
    if family is None:
        return Fit.UNCHECKED
    if family.is_legacy:
        return Fit.CHECKED if version <= LAST_INTEL_FOR_LEGACY else Fit.NONE
    year = version[0]
    if year == family.first_year:  # The chip may have come out after the release.
        return Fit.UNCHECKED
    return Fit.CHECKED if year > family.first_year else Fit.NONE


def _mesas_fit(version: tuple[int, ...], case: Inquiry) -> Fit:
    driver = MESA_DRIVERS.get(case.card.kernel_driver or "")
    if driver is None:
        return Fit.UNCHECKED
    return Fit.CHECKED if version >= driver.first_release else Fit.NONE
