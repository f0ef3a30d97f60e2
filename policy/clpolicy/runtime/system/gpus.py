"""Take a quick look at what the system itself says of its GPUs, without asking OpenCL.

This module has three jobs, all of which only read a few small files:

* `gpu_places` finds the paths that may stand for a GPU. `linux_cards.py` takes a closer look at
  them, but only if there are any.
* `why_a_gpu_may_be_unseen` tells `doctor` whether finding none proves that there is none.
* `amd_nodes` lists the GPUs that the kernel offers to ROCm, which is AMD's OpenCL driver.

Every start on a computer with no GPU runs `gpu_places`. So that function only sifts, and this
module imports none of the tables of hardware.

On Linux, each device has a folder in sysfs, below the folder of its bus. A card is on the PCI bus.
The GPU of a board or a phone is part of the processor's chip, and is on the *platform bus*. The
argument ``root`` is the folder that stands for /, and ends with a slash. Tests give another one.
"""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from .host import start_of

# The makers for whose cards we know an OpenCL driver, by their PCI vendor id as sysfs writes it.
PCI_VENDORS = {b"0x10de": "nvidia", b"0x1002": "amd", b"0x8086": "intel"}
# These makers' display devices are GPUs too, though we know no OpenCL driver for them.
OTHER_PCI_VENDORS = {
    b"0x1ed5": "moorethreads",
    b"0x1ec8": "innosilicon",
    b"0x0731": "jingjia",
    b"0x6766": "glenfly",
    b"0x9999": "metax",
}
# Under WSL 2, each GPU that Windows lends to Linux shows this vendor id, whoever made it.
MICROSOFT = b"0x1414"
# Virtual machines' displays that can draw in 3D, and yet are no GPUs for OpenCL. They are those of
# virtio, VMware, VirtualBox, Parallels and Apple.
_VIRTUAL_DISPLAYS = (b"0x1af4", b"0x15ad", b"0x80ee", b"0x1ab8", b"0x106b")

# How the PCI class of a GPU starts. A 3D controller is a display device with no screen, and AMD's
# Instinct cards call themselves accelerators.
_DISPLAY = b"0x03"
_3D_CONTROLLER = b"0x0302"
_ACCELERATOR = b"0x1200"

# A GPU on the platform bus has one of these in its folder's name or in its file `uevent`. A word
# with `=` is the start of a value in that file, as in `DRIVER=panfrost`.
_WORDS_OF_A_GPU = (
    b"gpu", b"mali", b"=pan", b"v3d", b"adreno", b"kgsl", b"agx", b"=nvidia,g", b"vivante",
    b"=img,", b"pvr",
)  # fmt: skip
# These files tell of a GPU even where the buses are hidden, as in gVisor and on Android.
_OTHER_SIGNS = (
    "dev/nvidiactl", "dev/dxg", "dev/mali0", "dev/kgsl-3d0", "dev/galcore", "dev/nvhost-gpu",
    "vendor/lib64/libOpenCL.so",
)  # fmt: skip
PCI_BUS = "sys/bus/pci/devices"
PLATFORM_BUS = "sys/bus/platform/devices"


@cache
def gpu_places(root: str = "/") -> tuple[str, ...]:
    """Return the paths that may stand for a GPU, or on Windows the ids of the display adapters.

    One GPU may have several paths, and a path may turn out to be no GPU. An empty result means that
    there is no card to look for.
    """
    if sys.platform == "win32":
        from .windows.registry import display_adapters

        return tuple(adapter.hardware_id for adapter in display_adapters())
    # On macOS the system's one driver lists every GPU, so none can be missing.
    if sys.platform not in ("linux", "android"):
        return ()

    places = [root + sign for sign in _OTHER_SIGNS if os.access(root + sign, os.F_OK)]
    places += filter(_may_be_a_card, _entries(root + PCI_BUS))
    places += filter(_may_be_on_the_chip, _entries(root + PLATFORM_BUS))
    return tuple(places)


def _may_be_a_card(folder: str) -> bool:
    """Return True if the PCI device of this folder may be a GPU."""
    pci_class = start_of(f"{folder}/class")
    if not pci_class.startswith((_DISPLAY, _ACCELERATOR)):
        return False

    vendor = start_of(f"{folder}/vendor")
    if pci_class.startswith(_ACCELERATOR):
        return PCI_VENDORS.get(vendor) == "amd"
    if vendor in PCI_VENDORS or vendor in OTHER_PCI_VENDORS:
        return True
    if not vendor or vendor in _VIRTUAL_DISPLAYS:
        return False

    # Of any other maker, only a device that can draw counts. A server's management display cannot.
    has_a_render_node = any("/drm/renderD" in entry for entry in _entries(f"{folder}/drm"))
    return has_a_render_node or pci_class.startswith(_3D_CONTROLLER)


def _may_be_on_the_chip(folder: str) -> bool:
    """Return True if the platform device of this folder may be a GPU."""
    name = os.fsencode(folder.rpartition("/")[2])
    description = name + start_of(f"{folder}/uevent", size=1024)
    return any(word in description for word in _WORDS_OF_A_GPU)


def why_a_gpu_may_be_unseen(root: str = "/") -> str | None:
    """Say why there may be a GPU though none was found. Returns None if we could look everywhere.

    `doctor` prints the words after a sentence of its own. In them, "it" is clpolicy and "one" is
    a GPU.
    """
    if sys.platform == "win32":
        return "on Windows it looks only for NVIDIA's, AMD's and Intel's"
    if sys.platform not in ("linux", "android"):
        return "it does not look for GPUs on this system"

    if not _can_list_the_buses(root):
        return "/sys/bus is hidden from this process"
    if os.access(f"{root}system/bin", os.F_OK):
        return "Android hides its devices from programs"
    for folder in _entries(root + PCI_BUS):
        if not start_of(f"{folder}/class"):
            return "a device on the PCI bus does not say what it is"
    if _has_a_gpu_in_its_device_tree(root):
        return "the board's device tree has one, which may be switched off there"
    for place in gpu_places(root):
        if place == f"{root}dev/dxg" or start_of(f"{place}/vendor") == MICROSOFT:
            return "WSL does not show whose adapter Windows lends it"
    return None


def _can_list_the_buses(root: str) -> bool:
    """Return True if at least one of the two buses is shown, and none that is shown is closed."""
    shown = [root + bus for bus in (PCI_BUS, PLATFORM_BUS) if os.access(root + bus, os.F_OK)]
    return bool(shown) and all(os.access(bus, os.R_OK) for bus in shown)


def _has_a_gpu_in_its_device_tree(root: str) -> bool:
    """Return True if the firmware describes a GPU, in the top two levels of its device tree.

    A node of that tree that is disabled gets no folder on the platform bus. That happens to a
    Raspberry Pi's GPU if its overlay is not loaded.
    """
    for top_node in _entries(f"{root}sys/firmware/devicetree/base"):
        for node in (top_node, *_entries(top_node)):
            name = node.rpartition("/")[2]
            if name.startswith(("gpu@", "v3d@")):
                return True
    return False


def _entries(folder: str) -> list[str]:
    """Return the paths in a folder, sorted. The list is empty if the folder cannot be read."""
    with suppress(OSError):
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]  # noqa: PTH208
    return []


class AmdNode(NamedTuple):
    """A GPU, or a partition of one, that the kernel offers to ROCm."""

    pci: str
    # AMD's architecture as the kernel numbers it, such as 110000. It is 0 if that is not told.
    gfx: int


def amd_nodes(root: str = "/") -> list[AmdNode | None]:
    """Return the GPUs that the kernel offers to ROCm, in the order in which ROCm numbers them.

    None stands for a node that cannot be read, as when a device cgroup closes it to this process.
    """
    folders = _entries(f"{root}sys/class/kfd/kfd/topology/nodes")
    # The folders' names are numbers. Sorting by length first puts 10 after 9.
    folders.sort(key=lambda folder: (len(folder), folder))

    nodes: list[AmdNode | None] = []
    for folder in folders:
        properties = _properties_of_an_amd_node(folder)
        if not properties:
            nodes.append(None)
        elif properties.get("location_id"):  # The CPUs are nodes too, and have no location.
            pci = _pci_address(properties.get("domain", 0), properties["location_id"])
            nodes.append(AmdNode(pci, properties.get("gfx_target_version", 0)))
    return nodes


def amd_addresses() -> list[str]:
    """Return the PCI addresses of the GPUs that ROCm can use in this process, in ROCm's order."""
    return [node.pci for node in amd_nodes() if node]


def _properties_of_an_amd_node(folder: str) -> dict[str, int]:
    text = start_of(f"{folder}/properties", size=4096).decode(errors="replace")
    lines = re.findall(r"(?m)^(\w+) ([0-9]{1,18})$", text)
    return {name: int(number) for name, number in lines}


def _pci_address(domain: int, location: int) -> str:
    """Write an address such as 0000:03:00.0. ``location`` packs its last three parts."""
    bus = location >> 8
    device = (location >> 3) & 0b11111
    function = location & 0b111
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"
