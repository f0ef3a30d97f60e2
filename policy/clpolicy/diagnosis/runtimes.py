"""The OpenCL drivers for GPUs on Linux, and what each needs of the system."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from posixpath import basename
from typing import NamedTuple

from .cards import UNBOUND, WSL_DRIVER, Card
from .on_chip import TEGRA


class KnownDriver(NamedTuple):
    """One maker's OpenCL driver."""

    name: str
    library: str  # a wildcard for its file's name, which also takes a file that was renamed
    stem: str  # a pattern for the real name of that file, up to `.so`
    icd: str  # the usual name of the file that registers it
    icd_words: tuple[str, ...]  # one of these is in the name of any such file
    kernel_drivers: tuple[str, ...]
    own_nodes: str  # a wildcard for the files of which each card has one
    shared_nodes: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # wildcards for where it may lie, off the linker's path
    hiding_variables: tuple[str, ...] = ()

    def is_library(self, name: str) -> bool:
        return fnmatchcase(basename(name.strip()), self.library)

    def is_real_name(self, path: str) -> bool:
        """Return True if the file is named as its maker named it, unlike `libx.so.1.disabled`."""
        return bool(re.fullmatch(rf"{self.stem}\.so(\.[0-9]+)*", basename(path)))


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

    name: str  # as RUSTICL_ENABLE takes it
    first_release: tuple[int, int]  # of Mesa, in which rusticl has it


# By kernel driver. The names are from rusticl's source, and the releases from Mesa's notes.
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
# A phone's maker supplies this, for whichever GPU the phone has.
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

# The maker's own comes first.
_BY_MAKER = {
    "nvidia": (NVIDIA,),
    "amd": (ROCM, RUSTICL),
    "intel": (INTEL, RUSTICL),
    "arm": (MALI, RUSTICL),
    "broadcom": (RUSTICL,),
    "qualcomm": (RUSTICL,),
    "apple": (RUSTICL,),
}
SYSTEM_VENDORS = "/etc/OpenCL/vendors"
NIXOS_VENDORS = "/run/opengl-driver/etc/OpenCL/vendors"
UVM_NODE = "/dev/nvidia-uvm"
WSL_NODE = "/dev/dxg"


def runtimes_of(vendor: str) -> tuple[KnownDriver, ...]:
    """Return the drivers that serve any of a maker's GPUs."""
    return _BY_MAKER.get(vendor, ())


def runtimes_for(card: Card) -> tuple[KnownDriver, ...]:
    """Return the drivers that might list a card. With none, the card has no chain."""
    runtimes = runtimes_of(card.vendor)
    if card.kernel_driver == WSL_DRIVER:
        return (INTEL,)
    if card.on_chip in (None, TEGRA):
        return runtimes
    if card.on_chip and card.on_chip.module is None:
        return ()
    # A maker's own kernel driver, such as Qualcomm's kgsl, goes with a library that we do not know.
    served = (driver for runtime in runtimes for driver in runtime.kernel_drivers)
    return runtimes if card.kernel_driver in (None, UNBOUND, *served) else ()
