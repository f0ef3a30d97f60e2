"""The table of the OpenCL drivers for GPUs on Linux, and of what each needs from the system.

`runtime/system/linux_gpu_stack.py` uses the table to know which files to look for, and `chains.py`
to know which drivers might list a *card*: one GPU as the kernel shows it.

Three kinds of driver are spoken of here:

* An *OpenCL driver* is a shared library. A one-line .icd file *registers* it, by giving its name
  to OpenCL's loader.
* A *kernel driver* runs the card. The OpenCL driver talks to it through *nodes*, files in /dev.
* A *Mesa driver* is the part of Mesa for one kind of card. Mesa's OpenCL driver, *rusticl*, lists
  a card if the variable RUSTICL_ENABLE names that card's Mesa driver.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from posixpath import basename
from typing import NamedTuple

from .cards import UNBOUND, WSL_DRIVER, Card
from .on_chip import TEGRA

# The folders in which a system keeps its .icd files.
SYSTEM_VENDORS = "/etc/OpenCL/vendors"
NIXOS_VENDORS = "/run/opengl-driver/etc/OpenCL/vendors"
# The node of nvidia_uvm, the second kernel module that NVIDIA's driver needs for computing.
UVM_NODE = "/dev/nvidia-uvm"
# The one node through which WSL 2 reaches all the cards of Windows.
WSL_NODE = "/dev/dxg"


class KnownDriver(NamedTuple):
    """An OpenCL driver that we know how to find and to test, whether or not it is installed."""

    # What messages call the driver.
    name: str
    # A wildcard for the file name of its library. It also fits a file that was renamed.
    library: str
    # A regular expression for the name that the maker gave that file, up to ".so".
    stem: str
    # The usual name of the .icd file that registers the driver.
    icd: str
    # One of these words is in the name of any .icd file that registers the driver.
    icd_words: tuple[str, ...]
    # The kernel drivers with which it can work.
    kernel_drivers: tuple[str, ...]
    # A wildcard for the nodes of which each card has one.
    own_nodes: str
    # The nodes that it needs besides, whichever card it uses.
    shared_nodes: tuple[str, ...] = ()
    # Wildcards for the folders in which its library may lie, besides those on the linker's path.
    folders: tuple[str, ...] = ()
    # The variables that limit which cards it lists.
    hiding_variables: tuple[str, ...] = ()

    def is_library(self, name: str) -> bool:
        """Return True if a name or a path is that of this driver's library, even a renamed one.

        >>> NVIDIA.is_library("/usr/lib/libnvidia-opencl.so.1.disabled")
        True
        """
        return fnmatchcase(basename(name.strip()), self.library)

    def is_real_name(self, path: str) -> bool:
        """Return True if this driver's library still has the name that its maker gave it.

        >>> NVIDIA.is_real_name("/usr/lib/libnvidia-opencl.so.1.disabled")
        False
        """
        return bool(re.fullmatch(rf"{self.stem}\.so(\.[0-9]+)*", basename(path)))

    def is_its_icd_file(self, path: str) -> bool:
        """Guess whether an .icd file is this driver's, by the file's name alone."""
        file_name = basename(path).lower()
        return any(word in file_name for word in self.icd_words)


_RENDER_NODES = "/dev/dri/renderD*"
NVIDIA = KnownDriver(
    "NVIDIA's OpenCL driver",
    library="*libnvidia-opencl.so*",
    stem="libnvidia-opencl",
    icd="nvidia.icd",
    icd_words=("nvidia",),
    kernel_drivers=("nvidia",),
    own_nodes="/dev/nvidia[0-9]*",
    shared_nodes=("/dev/nvidiactl",),
    folders=(
        "/usr/local/nvidia/lib64",
        "/usr/lib/*/nvidia/current",
        "/run/opengl-driver/lib",  # on NixOS
        "/var/lib/snapd/lib/gl",  # where a snap is given the host's
    ),
    hiding_variables=("CUDA_VISIBLE_DEVICES",),
)
ROCM = KnownDriver(
    "AMD's OpenCL driver (ROCm)",
    library="*libamdocl*.so*",
    stem="libamdocl(12cl|-orca)?(32|64)?",
    icd="amdocl64.icd",
    icd_words=("amdocl", "rocm"),
    kernel_drivers=("amdgpu",),
    own_nodes=_RENDER_NODES,
    shared_nodes=("/dev/kfd",),
    folders=(
        "/opt/rocm/lib",
        "/opt/rocm*/lib",
        "/opt/rocm*/lib/opencl",  # This and the next are the layouts of TheRock's builds.
        "/opt/rocm*/core*/lib/opencl",
        "/opt/rocm*/opencl/lib",
        "/opt/rocm*/opencl/lib/*",
    ),
    hiding_variables=("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
)
INTEL = KnownDriver(
    "Intel's OpenCL driver",
    library="*libigdrcl*.so*",
    stem="libigdrcl(_legacy[0-9]+)?",
    icd="intel.icd",
    # A bare "intel" would also fit intel64.icd, which registers Intel's driver for the CPU.
    icd_words=("intel.", "intel_legacy", "intel-neo"),
    kernel_drivers=("i915", "xe"),
    own_nodes=_RENDER_NODES,
    folders=("/usr/lib*/intel-opencl", "/usr/lib/*/intel-opencl", "/usr/local/lib*/intel-opencl"),
    hiding_variables=("ZE_AFFINITY_MASK",),
)
MALI = KnownDriver(
    "Arm's OpenCL driver (libmali)",
    library="*lib[mM]ali*.so*",
    stem=r"lib[mM]ali(-[-\w]+)?",
    icd="mali.icd",
    icd_words=("mali",),
    kernel_drivers=("mali",),
    own_nodes="/dev/mali[0-9]*",
    folders=("/usr/lib/*-linux-gnu*", "/usr/lib*/*mali*", "/usr/lib/*/*mali*"),
)


class MesaDriver(NamedTuple):
    """The part of Mesa that computes on the cards of one kernel driver."""

    # What RUSTICL_ENABLE must hold. That is a list of two names where either may be the right one.
    name: str
    # The first release of Mesa in which rusticl can use this driver.
    first_release: tuple[int, int]


# The keys are kernel drivers. The names are from rusticl's source, and the releases from Mesa's
# release notes.
MESA_DRIVERS = {
    "amdgpu": MesaDriver("radeonsi", (23, 1)),
    "radeon": MesaDriver("radeonsi,r600", (23, 3)),
    "i915": MesaDriver("iris", (22, 3)),
    "xe": MesaDriver("iris", (24, 1)),
    "panfrost": MesaDriver("panfrost", (22, 3)),
    "panthor": MesaDriver("panfrost", (24, 2)),
    "v3d": MesaDriver("v3d", (24, 2)),
    "adreno": MesaDriver("freedreno", (24, 3)),
    "msm": MesaDriver("freedreno", (24, 3)),
    "asahi": MesaDriver("asahi", (24, 3)),
}
RUSTICL = KnownDriver(
    "Mesa's OpenCL driver (rusticl)",
    library="*libRusticlOpenCL.so*",
    stem="libRusticlOpenCL",
    icd="rusticl.icd",
    icd_words=("rusticl",),
    kernel_drivers=tuple(MESA_DRIVERS),
    own_nodes=_RENDER_NODES,
)

# A phone's maker supplies this driver, for whichever GPU the phone has.
_ANDROIDS = KnownDriver(
    "the device's own OpenCL driver",
    library="libOpenCL.so",
    stem="libOpenCL",
    icd="",
    icd_words=(),
    kernel_drivers=(),
    own_nodes="/dev/kgsl-3d0",
    folders=("/vendor/lib64", "/system/vendor/lib64", "/vendor/lib", "/system/vendor/lib"),
)
# Some phones have only Arm's library for graphics, which holds OpenCL too.
_ANDROIDS_MALI = _ANDROIDS._replace(
    library="libGLES_mali.so", folders=tuple(f"{folder}/egl" for folder in _ANDROIDS.folders)
)
ON_ANDROID = (_ANDROIDS, _ANDROIDS_MALI)

# The maker's own driver comes before Mesa's.
_BY_VENDOR = {
    "nvidia": (NVIDIA,),
    "amd": (ROCM, RUSTICL),
    "intel": (INTEL, RUSTICL),
    "arm": (MALI, RUSTICL),
    "broadcom": (RUSTICL,),
    "qualcomm": (RUSTICL,),
    "apple": (RUSTICL,),
}


def drivers_of_vendor(vendor: str) -> tuple[KnownDriver, ...]:
    """Return the OpenCL drivers for any of a maker's GPUs. There are none for an unknown maker."""
    return _BY_VENDOR.get(vendor, ())


def drivers_for_card(card: Card) -> tuple[KnownDriver, ...]:
    """Return the OpenCL drivers that might list ``card``, with the maker's own first.

    The result is empty if we know no driver for the card.
    """
    # Under WSL 2 the maker is often not known, and only Intel's driver is known to work there.
    if card.kernel_driver == WSL_DRIVER:
        return (INTEL,)

    drivers = drivers_of_vendor(card.vendor)
    # `on_chip` is the family of a GPU that is part of the processor, and is None for a PCI card.
    if card.on_chip is None or card.on_chip == TEGRA:
        return drivers

    # The GPU is a board's or a phone's. Apart from NVIDIA's Tegra, we know a driver only for the
    # families that Mesa supports, which are those with a `module`.
    if card.on_chip.module is None:
        return ()
    if card.kernel_driver in (None, UNBOUND):  # The kernel driver is not known, or there is none.
        return drivers
    for driver in drivers:
        if card.kernel_driver in driver.kernel_drivers:
            return drivers
    # This is a maker's own kernel driver, such as Qualcomm's kgsl, whose library we do not know.
    return ()


def mesa_driver_for(card: Card) -> MesaDriver | None:
    """Return the Mesa driver that works with the card's kernel driver, or None if none does."""
    return MESA_DRIVERS.get(card.kernel_driver or "")
