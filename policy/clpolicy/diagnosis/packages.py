"""Find the package of a distribution that holds an OpenCL driver for a given card.

`installing.py` and `serving.py` ask `best_offer`, and word the answer as a fix. The terms are:

* A *card* is one GPU as the kernel shows it. An *inquiry* is a card that OpenCL does not list,
  together with one driver that might list it.
* The *place* is the distribution and release in which the program runs. A distribution is a
  *relative* of those that it says it is like, as Manjaro is of Arch.

One package name does not hold for all releases: Debian 12 has Intel's driver and no ROCm, and
Debian 13 the reverse. Nor does a package support every chip. So each row of the table names its
releases, the oldest version of the driver that they have, and the source that confirms the row.
The version of NVIDIA's driver is given as its *series*, which is its first number, such as 580.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from ..facts.values import leading_version
from .inquiry import Inquiry
from .known_drivers import INTEL, NVIDIA, ROCM, RUSTICL, KnownDriver, mesa_driver_for
from .pci_ids import FIRST_VEGA, LAST_INTEL_FOR_LEGACY, first_rocm, intel_family, nvidia_family
from .places import NIXOS, Place


class Releases(NamedTuple):
    """Some releases of a distribution, and where their packages were looked up."""

    distribution: str
    # The releases, such as "24.04". It is empty for all releases of a distribution that always has
    # the newest drivers.
    numbers: tuple[str, ...]
    source: str


class Package(NamedTuple):
    """A row of the table: the package that holds one driver, in some releases."""

    driver: KnownDriver
    releases: Releases
    name: str
    # The oldest version of the driver that the package holds in any of these releases.
    version: tuple[int, ...]
    # The repository that the user must have added, if the package is not in the usual ones.
    repository: str = ""
    # False if the system's own package manager does not find the package.
    has_a_command: bool = True


class Fit(Enum):
    """Whether a package supports a card. The members go from best to worst."""

    # The tables confirm that it does.
    CHECKED = auto()
    # It may, but too little is known of the card or of the distribution.
    UNCHECKED = auto()
    # The version in the table is the wrong one for the card.
    NONE = auto()


class Offer(NamedTuple):
    """A package that the user's distribution has, and how well it fits the card."""

    package: Package
    fit: Fit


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

# This version marks a package that follows the driver's newest release.
_NEWEST = (9999,)
# This version marks a set of packages, one for each series of NVIDIA's driver, with the series in
# its name. The right one is that of the running kernel module.
_OF_THE_MODULE = ()
# If the running kernel module has this series or a later one, we assume that the module came from
# the distribution's newest package.
_RECENT_SERIES = (580,)
_NON_FREE = "Debian's section non-free"
_FROM_AMD = "AMD's own repository"
# This version marks a package that keeps Intel's last release for the chips that were dropped.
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
    Package(ROCM, _AMDS_OWN, "rocm-opencl-runtime", _NEWEST, _FROM_AMD, has_a_command=False),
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
    Package(INTEL, _ARCH, "intel-compute-runtime-legacy", _LEGACY, "the AUR", has_a_command=False),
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


def best_offer(inquiry: Inquiry) -> Offer | None:
    """Return the package of the inquiry's driver that fits its card best, however badly.

    Returns None if the table has no package of that driver for the user's place.
    """
    place = inquiry.place
    offers = []
    for package in PACKAGES:
        if package.driver is not inquiry.driver or not _is_offered(package.releases, place):
            continue

        fit = _fit(package, inquiry)
        # A relative of the row's distribution probably has the package, but nobody looked it up.
        if fit is Fit.CHECKED and place.distribution != package.releases.distribution:
            fit = Fit.UNCHECKED
        if package.version == _OF_THE_MODULE:
            package = _named_after_the_module(package, inquiry)
        offers.append(Offer(package, fit))
    return min(offers, key=lambda offer: offer.fit.value, default=None)


def nvidias_series_in(place: Place) -> int | None:
    """Return the one series of NVIDIA's driver that the place's release has in its packages.

    Returns None if the release has several, follows the newest, or is not in the table.
    """
    for package in PACKAGES:
        has_one_series = package.version not in (_NEWEST, _OF_THE_MODULE)
        if package.driver is NVIDIA and has_one_series and _is_offered(package.releases, place):
            return package.version[0]
    return None


def _is_offered(releases: Releases, place: Place) -> bool:
    """Return True if a row for ``releases`` applies to ``place``."""
    # A relative of a distribution with numbered releases need not keep that distribution's
    # packages. Amazon Linux, for example, has none of Fedora's.
    if releases.numbers:
        return place.distribution == releases.distribution and place.release in releases.numbers
    if place.distribution == releases.distribution:
        return True
    # Manjaro and the like do keep Arch's packages. A read-only image cannot install them.
    return releases.distribution in place.relatives and not place.is_an_image


def _named_after_the_module(package: Package, inquiry: Inquiry) -> Package:
    """Complete a package's name with the running module's series, as in libnvidia-compute-580."""
    kernel = inquiry.system.kernel
    series = kernel.nvidia_version.partition(".")[0]
    name = f"{package.name}-{series}"
    if kernel.is_nvidias_for_servers:
        name += "-server"
    return package._replace(name=name)


def _fit(package: Package, inquiry: Inquiry) -> Fit:
    """Judge whether the version of the driver in ``package`` supports the inquiry's card."""
    judges = {NVIDIA: _nvidias_fit, ROCM: _rocms_fit, INTEL: _intels_fit, RUSTICL: _mesas_fit}
    judge = judges[package.driver]
    return judge(package.version, inquiry)


def _nvidias_fit(version: tuple[int, ...], inquiry: Inquiry) -> Fit:
    """Judge by the running kernel module, whose version NVIDIA's OpenCL library has to match."""
    running_series = leading_version(inquiry.system.kernel.nvidia_version)[:1]
    if version != _NEWEST:
        if running_series and version in (_OF_THE_MODULE, running_series):
            return Fit.CHECKED
        return Fit.NONE

    family = nvidia_family(inquiry.card)
    if family is None:
        return Fit.UNCHECKED
    # The newest series cannot run a family that NVIDIA has dropped.
    if family.last_series:
        return Fit.NONE
    # A user who runs an older series has chosen that series, and has it from another package.
    if running_series < _RECENT_SERIES:
        return Fit.UNCHECKED
    return Fit.CHECKED


def _rocms_fit(version: tuple[int, ...], inquiry: Inquiry) -> Fit:
    """Judge by the card's *gfx* number, which names its architecture. ROCm starts at Vega."""
    gfx = inquiry.card.gfx
    if gfx is None:
        return Fit.UNCHECKED
    if gfx >= FIRST_VEGA and version >= first_rocm(gfx):
        return Fit.CHECKED
    return Fit.NONE


def _intels_fit(version: tuple[int, ...], inquiry: Inquiry) -> Fit:
    """Judge by dates, since a version of Intel's driver is a year and a week."""
    family = intel_family(inquiry.card)
    if family is None:
        return Fit.UNCHECKED
    if family.is_legacy:
        return Fit.CHECKED if version <= LAST_INTEL_FOR_LEGACY else Fit.NONE

    year = version[0]
    if year > family.first_year:
        return Fit.CHECKED
    # Within one year, the chip may have come out before the release or after it.
    if year == family.first_year:
        return Fit.UNCHECKED
    return Fit.NONE


def _mesas_fit(version: tuple[int, ...], inquiry: Inquiry) -> Fit:
    mesa_driver = mesa_driver_for(inquiry.card)
    if mesa_driver is None:
        return Fit.UNCHECKED
    if version >= mesa_driver.first_release:
        return Fit.CHECKED
    return Fit.NONE
