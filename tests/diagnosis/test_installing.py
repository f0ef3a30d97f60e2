"""A command to install a driver is given only where it works: for that release, and that chip."""
# ruff: noqa: E501

import itertools

import pytest

from clpolicy.diagnosis.comparing import missing_gpus
from clpolicy.diagnosis.packages import PACKAGES
from clpolicy.diagnosis.places import Place
from tests.diagnosis.systems import (
    AMD,
    BLACKWELL,
    COMET_LAKE,
    CRASH,
    INTEL,
    KEPLER,
    LUNAR_LAKE,
    NOUVEAU,
    NVIDIA,
    PASCAL,
    PI,
    bare,
    card,
    entry,
    kernel,
    library,
)

DEBIAN_12, DEBIAN_13 = Place("debian", "12"), Place("debian", "13")
UBUNTU, FEDORA, ARCH = Place("ubuntu", "24.04", ("debian",)), Place("fedora", "43"), Place("arch")
SILVERBLUE = FEDORA._replace(is_an_image=True)
STEAMOS = Place("steamos", "3.6", ("arch",), is_an_image=True)
AMAZON = Place("amzn", "2023", ("fedora",))
NIXOS = Place("nixos", "25.05")
OLD_INTEL, POLARIS = bare(card(INTEL, chip=COMET_LAKE)), bare(card(AMD, gfx=80003))
RECENT = kernel(bare(NVIDIA), modules={"nvidia": "580.95.05"})
GTX_1080 = card(RECENT, chip=PASCAL)


def fix_of(system, place):
    (missing,) = missing_gpus(system._replace(place=place), [])
    return missing.fix


@pytest.mark.parametrize(
    ("system", "place", "said", "unsaid"),
    [
        (bare(AMD), DEBIAN_13, "`sudo apt install rocm-opencl-icd`", "AMD's own"),
        (bare(AMD), DEBIAN_12, "5.7 or newer", "`"),  # Its Mesa has no radeonsi in rusticl either.
        (bare(card(AMD, gfx=120001)), DEBIAN_13, "6.4 or newer", "rocm-opencl-icd"),
        (bare(AMD), UBUNTU, "AMD's own repository", "rocm-opencl-icd"),
        (POLARIS, DEBIAN_12, "23.1 or newer", "apt"),
        (bare(PI), DEBIAN_13, "apt install mesa-opencl-icd`. Then set RUSTICL_ENABLE=v3d", "newer"),
        (bare(PI), DEBIAN_12, "24.2 or newer", "apt"),
        (bare(INTEL), DEBIAN_12._replace(is_root=True), "`apt install intel-opencl-icd`", "sudo"),
        (bare(INTEL), DEBIAN_13, "compute-runtime", "`"),
        (bare(card(INTEL, chip=LUNAR_LAKE)), UBUNTU, "2024", "`"),
        (OLD_INTEL, UBUNTU, "apt install intel-opencl-icd`", "legacy"),
        (OLD_INTEL, Place("ubuntu", "26.04"), "apt install intel-opencl-icd-legacy`", "legacy1"),
        (OLD_INTEL, FEDORA, "24.35", "dnf"),
        (OLD_INTEL, ARCH, "the AUR", "pacman"),
        (OLD_INTEL, NIXOS, "`intel-compute-runtime-legacy1` to `hardware.graphics.", "sudo"),
        (OLD_INTEL, Place("nixos", "24.05"), "`intel-compute-runtime` to `hardware.opengl.", "sudo"),
        (bare(INTEL), SILVERBLUE, "`rpm-ostree install intel-opencl`, and reboot", "dnf"),
        (bare(AMD), STEAMOS, "read-only system", "`"),
        (bare(NVIDIA), DEBIAN_13, "non-free with `sudo apt install nvidia-opencl-icd`", "kernel"),
        (bare(NVIDIA), DEBIAN_12, "(550.120)", "`"),  # The package there is of series 535.
        (kernel(bare(NVIDIA), is_nvidias_for_servers=True), UBUNTU, "compute-550-server`", "kernel"),
        (RECENT, ARCH, "`sudo pacman -S opencl-nvidia`", "kernel"),
        (bare(NVIDIA), ARCH, "(550.120)", "pacman"),
        (RECENT, Place("manjaro", "", ("arch",)), "`opencl-nvidia`", "pacman"),
        (GTX_1080, ARCH, "(580.95.05)", "`"),
        (RECENT, FEDORA, "RPM Fusion with `sudo dnf", "kernel"),
        (RECENT, NIXOS, "`hardware.graphics.enable`", "install"),
        (bare(NVIDIA), AMAZON, "(550.120)", "RPM Fusion"),
        # Reinstalling.
        (entry(INTEL, failure=CRASH), UBUNTU, "apt install --reinstall intel-opencl-icd", "update"),
        (entry(INTEL, failure=CRASH), FEDORA, "dnf reinstall intel-opencl", "update"),
        (entry(INTEL, failure=CRASH), SILVERBLUE, "earlier state", "`"),
        (entry(library(INTEL, path="/usr/local/lib/libigdrcl.so"), failure=CRASH), UBUNTU, "reinstall", "`"),
        # Replacing the kernel's driver.
        (NOUVEAU, UBUNTU, "ubuntu-drivers install", "closed"),
        (NOUVEAU, DEBIAN_13, "check with `nvidia-detect`", "apt"),
        (card(NOUVEAU, chip=BLACKWELL), DEBIAN_13, "series 550 cannot run this chip", "`"),
        (card(NOUVEAU, chip=KEPLER), DEBIAN_12, "series 535 cannot run this chip", "`"),
        (card(NOUVEAU, chip=PASCAL), NIXOS, "series 580", "`"),
        (NOUVEAU, NIXOS, "videoDrivers", "sudo"),
        (card(NOUVEAU, chip=KEPLER), UBUNTU, "series 470", "`"),
        (card(NOUVEAU, chip=None), UBUNTU, "lists this GPU", "`"),
        *((card(NOUVEAU, chip=BLACKWELL), place, "open kernel modules", "`") for place in (DEBIAN_13, UBUNTU, NIXOS)),
    ],
)  # fmt: skip
def test_the_fix_for_a_place_and_a_chip(system, place, said, unsaid):
    fix = fix_of(system, place)
    assert said in fix
    assert unsaid not in fix


@pytest.mark.parametrize(("chip", "is_compatible"), [(KEPLER, False), (PASCAL, True)])
def test_an_old_card_gets_no_driver_that_would_cost_a_newer_one(chip, is_compatible):
    old = NOUVEAU.cards[0]._replace(pci="0000:02:00.0", chip=chip)
    _, missing = missing_gpus(NOUVEAU._replace(cards=(*NOUVEAU.cards, old)), [])
    assert missing.fix.startswith("install") == is_compatible
    assert ("cannot run the NVIDIA RTX 4090" in missing.fix) != is_compatible


def test_where_nothing_was_checked_no_package_is_named():
    places = [AMAZON, Place(), Place("debian", "14"), Place("rocky", "9.4", ("rhel", "fedora"))]
    for system, place in itertools.product([NVIDIA, AMD, INTEL, PI], places):
        fix = fix_of(bare(system), place)
        assert fix.startswith("install ")
        assert [package.name for package in PACKAGES if package.name in fix] == []
