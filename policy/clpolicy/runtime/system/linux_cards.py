"""Find the GPUs that Linux shows, and describe each as a `Card`, without asking OpenCL.

This is the back end of `cards.py` for every system but Windows. `gpus.py` has already sifted out
the *places*, which are the paths that may stand for a GPU. This module looks at them closely. A GPU
can show itself in four ways:

* A card is a device on the PCI bus, with a folder in sysfs.
* The GPU of a board or a phone is part of the processor's chip, and is on the *platform bus*.
* Under WSL 2, Windows lends its GPUs as *adapters*: PCI devices that all carry Microsoft's id.
* Where sysfs is hidden, a GPU shows only by its *node*, which is its file in /dev.

Any file may be absent or odd. What cannot be read is left None in the card.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from posixpath import basename, dirname

from ...diagnosis.cards import UNBOUND, WSL_DRIVER, Card
from ...diagnosis.known_drivers import INTEL, NVIDIA, ROCM, SYSTEM_VENDORS, WSL_NODE
from ...diagnosis.on_chip import (
    ADRENO,
    MALI_GPU,
    OTHER_GPU,
    TEGRA,
    UNKNOWN_MAKER,
    VIVANTE,
    OnChip,
    family_of,
)
from .gpus import (
    MICROSOFT,
    OTHER_PCI_VENDORS,
    PCI_BUS,
    PCI_VENDORS,
    PLATFORM_BUS,
    amd_nodes,
    gpu_places,
)
from .root import Root, content_of

# ATI's ES1000 and Rage XL. They have AMD's vendor id, but only drive the console of a server.
_MANAGEMENT_DISPLAYS = {("amd", 0x515E), ("amd", 0x4752)}
# The PCI device id of Thor, the only Tegra whose GPU is on the PCI bus.
_THOR = 0x2B00
# The PCI device id under which WSL shows a neural processor.
_COMPUTE_ONLY_ADAPTER = 0x008A
# Where distributions keep the public list of the names of PCI devices.
_PCI_IDS = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids")
# Where sysfs is hidden, each of these files shows a GPU of this family, with this kernel driver.
# The last one shows a phone, and every phone has a GPU, of whichever maker.
_SIGNS_OF_A_CHIP = {
    "/dev/mali0": (MALI_GPU, "mali"),
    "/dev/kgsl-3d0": (ADRENO, "kgsl-3d"),
    "/dev/galcore": (VIVANTE, "galcore"),
    "/dev/nvhost-gpu": (TEGRA, "gk20a"),
    "/vendor/lib64/libOpenCL.so": (OTHER_GPU, None),
}
# Wildcards for the files of each maker's driver for Windows, which WSL shows below /usr/lib/wsl.
_WINDOWS_DRIVERS = {
    "nvidia": ("lib/libcuda.so.1", "drivers/nv*/libcuda.so*"),
    "intel": ("drivers/iigd*",),
    "amd": ("drivers/u[0-9]*", "drivers/amdocl*"),
}


def read_cards(root_folder: str = "/") -> tuple[Card, ...]:
    """Return each GPU once. Most cards on the PCI bus have no name yet: see `with_its_name`.

    ``root_folder`` stands for /, and ends with a slash. Tests give another one.
    """
    root = Root(root_folder)
    places = ["/" + place.removeprefix(root.folder) for place in gpu_places(root.folder)]
    known_to_nvidia = _cards_known_to_nvidia(root)

    cards = []
    adapters = []
    for folder in _folders_on(PCI_BUS, places):
        if root.text(f"{folder}/vendor").encode() == MICROSOFT:
            adapters.append(folder)
            continue
        card = _card_on_the_pci_bus(root, folder, known_to_nvidia)
        if card:
            cards.append(card)

    # Thor may show itself both on the PCI bus and on the chip, and must count only once.
    chips_gpu = _gpu_on_the_chip(root, places)
    if chips_gpu and not any(card.on_chip == chips_gpu.on_chip for card in cards):
        cards.append(chips_gpu)

    if adapters or WSL_NODE in places:
        cards += _cards_lent_by_windows(root, adapters)
    if not any(card.vendor == "nvidia" for card in cards):
        cards += _nvidias_cards_with_no_bus(root, known_to_nvidia)
    return tuple(cards)


def with_its_name(card: Card, root: Root) -> Card:
    """Return ``card`` with its name from the system's list of PCI ids, if it needs one from there.

    `read_cards` does not do this, because the list is too large to read at every start.
    """
    if card.name or card.chip is None:
        return card

    # `read_cards` names the cards of all other makers, so this card's is among `PCI_VENDORS`.
    vendor_ids = {vendor: vendor_id for vendor_id, vendor in PCI_VENDORS.items()}
    vendor_digits = vendor_ids[card.vendor].removeprefix(b"0x")
    for path in _PCI_IDS:
        name = _name_in_the_list(content_of(root.file(path)), vendor_digits, card.chip)
        if name:
            return card._replace(name=name)
    return card


def _name_in_the_list(pci_ids: bytes, vendor_digits: bytes, chip: int) -> str | None:
    """Look a device up in the content of pci.ids. Returns None if it is not listed."""
    # A vendor has a line "1002  AMD", which is followed by an indented line for each device.
    from_the_vendor_on = pci_ids.partition(b"\n" + vendor_digits + b"  ")[2]
    vendors_lines = re.split(rb"\n[0-9a-f]{4}  ", from_the_vendor_on, maxsplit=1)[0]

    # In "744c  Navi 31 [Radeon RX 7900 XTX]", users know the card by the name in brackets.
    match = re.search(rb"\n\t%04x  (?:[^\n[]*\[([^]\n]+)\]|(.+))" % chip, vendors_lines)
    if match is None:
        return None
    in_brackets, whole_name = match.groups()
    return (in_brackets or whole_name).decode(errors="replace")


# The PCI bus.


def _card_on_the_pci_bus(root: Root, folder: str, known_to_nvidia: dict[str, Card]) -> Card | None:
    """Describe the PCI device of ``folder``. Returns None if it is no GPU of its own."""
    pci = basename(folder)
    vendor_id = root.text(f"{folder}/vendor").encode()
    vendor = (PCI_VENDORS | OTHER_PCI_VENDORS).get(vendor_id, UNKNOWN_MAKER)
    chip = _device_id(root, folder)
    kernel_driver = _kernel_driver(root, folder)

    # A virtual function is only a share of a card. Intel's older chips show their second display
    # output as a further function of the same device.
    is_a_virtual_function = os.path.lexists(root.file(f"{folder}/physfn"))
    is_a_second_head = vendor == "intel" and not pci.endswith(".0")
    if is_a_virtual_function or is_a_second_head or (vendor, chip) in _MANAGEMENT_DISPLAYS:
        return None

    # NVIDIA's module tells a card's node itself. With any other driver, that is the render node.
    card = Card(vendor, pci, chip, kernel_driver=kernel_driver)
    if pci in known_to_nvidia and kernel_driver in (None, "nvidia"):
        card = known_to_nvidia[pci]._replace(chip=chip)
    elif kernel_driver != "nvidia":
        card = card._replace(node=_render_node(root, folder))

    if kernel_driver == "amdgpu":
        card = card._replace(gfx=_gfx_number(root, pci))
    if vendor == "nvidia" and chip == _THOR:
        card = card._replace(on_chip=TEGRA)
    if vendor_id not in PCI_VENDORS:
        vendor_digits = vendor_id[2:6].decode(errors="replace")
        card = card._replace(name=f"GPU {vendor_digits}:{chip or 0:04x}")
    return card


def _device_id(root: Root, folder: str) -> int | None:
    match = re.fullmatch(r"0x([0-9a-f]{4})", root.text(f"{folder}/device"))
    if match is None:
        return None
    return int(match[1], 16)


def _gfx_number(root: Root, pci: str) -> int | None:
    """Return the number of the architecture of AMD's card at this address.

    Returns 0 if the kernel surely does not offer the card to ROCm, and None if nothing is known.
    """
    offered = amd_nodes(root.folder)  # None stands for an entry that cannot be read.
    for gpu in offered:
        # The last digit of an address is the function, in which a card's partitions differ.
        if gpu and gpu.pci[:-1] == pci[:-1]:
            return gpu.gfx or None

    # That the card is not in the kernel's list means something only if we could read all of it.
    if root.has("/sys/class/kfd/kfd/topology/nodes/0") and None not in offered:
        return 0
    return None


def _cards_known_to_nvidia(root: Root) -> dict[str, Card]:
    """Return the cards that NVIDIA's kernel module lists, by their PCI address."""
    cards = {}
    for folder in root.glob("/proc/driver/nvidia/gpus/*"):
        pci = basename(folder)
        text = root.text(f"{folder}/information")
        information = dict(re.findall(r"(?m)^([\w ]+):\s*(\S.*)", text))
        card = Card("nvidia", pci, kernel_driver="nvidia")

        # For what it does not know, the module writes "Unknown" or question marks.
        model = information.get("Model", "Unknown")
        if model != "Unknown":
            card = card._replace(name=model)
        uuid = information.get("GPU UUID", "?")
        if "?" not in uuid:
            card = card._replace(uuid=uuid)
        minor = information.get("Device Minor", "")
        if minor.isdecimal():
            card = card._replace(node=f"/dev/nvidia{minor}")
        cards[pci] = card
    return cards


def _nvidias_cards_with_no_bus(root: Root, known_to_nvidia: dict[str, Card]) -> list[Card]:
    """Return NVIDIA's cards in a sandbox that shows no bus, such as gVisor."""
    cards = list(known_to_nvidia.values())
    if not cards:
        cards = [Card("nvidia", None, node=path) for path in root.glob(NVIDIA.own_nodes)]

    # A Jetson can have the same nodes as a PC, so only this file tells the two apart.
    if root.has("/etc/nv_tegra_release"):
        return [card._replace(on_chip=TEGRA) for card in cards]
    return cards


# The processor's chip.


def _gpu_on_the_chip(root: Root, places: list[str]) -> Card | None:
    """Return the GPU that is part of the processor's chip, or None if there is none."""
    cards = []
    for folder in _folders_on(PLATFORM_BUS, places):
        card = _card_on_the_platform_bus(root, folder)
        if card:
            cards.append(card)

    # A chip has only one GPU, though its cores may show as several devices. Prefer a device of a
    # known family, and then one that has a kernel driver.
    if cards:
        return min(
            cards, key=lambda card: (card.on_chip is OTHER_GPU, card.kernel_driver == UNBOUND)
        )

    for path, (family, kernel_driver) in _SIGNS_OF_A_CHIP.items():
        if path in places:
            return _card_of_family(family, kernel_driver, render_node=None)
    return None


def _card_on_the_platform_bus(root: Root, folder: str) -> Card | None:
    """Describe the platform device of ``folder``. Returns None if it is no GPU."""
    # The firmware's device tree gives each device a name, and a list of "compatible" names for its
    # kind. A container is not shown the tree itself, but the file `uevent` repeats both.
    uevent = root.text(f"{folder}/uevent")
    compatible = re.findall(r"(?m)^OF_COMPATIBLE_[0-9]+=(.+)", uevent)
    compatible += root.text(f"{folder}/of_node/compatible").split("\0")
    node_name = "".join(re.findall(r"(?m)^OF_NAME=(.+)", uevent))

    kernel_driver = _kernel_driver(root, folder)
    family = family_of(compatible, node_name, kernel_driver)
    if family is None:
        return None

    card = _card_of_family(family, kernel_driver, _render_node(root, folder))
    if family is OTHER_GPU:
        return card._replace(name=f"GPU {basename(folder)}")
    return card


def _card_of_family(family: OnChip, kernel_driver: str | None, render_node: str | None) -> Card:
    # Arm's own kernel driver has a node of its own in place of a render node.
    node = "/dev/mali0" if kernel_driver == "mali" else render_node
    return Card(
        family.vendor,
        pci=None,
        name=family.name,
        kernel_driver=kernel_driver,
        node=node,
        on_chip=family,
    )


# WSL 2.


def _cards_lent_by_windows(root: Root, adapters: list[str]) -> list[Card]:
    """Return the GPUs behind WSL's adapters, which are given by their folders in sysfs.

    Every adapter looks like any other. Nor does an adapter prove that there is a GPU, since it may
    be Windows's software renderer. So we go by the makers' drivers that Windows shows.
    """
    adapters = [folder for folder in adapters if _device_id(root, folder) != _COMPUTE_ONLY_ADAPTER]
    address = basename(adapters[0]) if len(adapters) == 1 else None
    card_of_any_maker = _lent_card(UNKNOWN_MAKER)._replace(pci=address, name="GPU behind WSL")
    # Where sysfs is hidden, /dev/dxg stands for one adapter.
    adapters_left = max(len(adapters), 1)

    cards = []
    if _has_windows_driver(root, "nvidia"):
        cards.append(_lent_card("nvidia"))
        adapters_left -= 1
    # Windows's folder of drivers is slow to list, so stop as soon as each adapter has its card.
    if not adapters_left:
        return cards

    # Windows also keeps the drivers of cards that are gone. If there are more drivers than
    # adapters, we cannot tell whose card is still there.
    makers = [maker for maker in ("intel", "amd") if _has_windows_driver(root, maker)]
    if len(makers) > adapters_left:
        return [*cards, card_of_any_maker]
    cards += map(_lent_card, makers)
    if cards or root.glob("/usr/lib/wsl/drivers/*"):
        return cards

    # Windows's drivers are hidden, as in a container. If an OpenCL driver for a GPU is installed
    # here, someone expects a GPU, so we take the adapter for one.
    if _has_an_opencl_driver_for_a_gpu(root):
        return [card_of_any_maker]
    return []


def _lent_card(maker: str) -> Card:
    return Card(maker, pci=None, kernel_driver=WSL_DRIVER, node=WSL_NODE)


def _has_windows_driver(root: Root, maker: str) -> bool:
    return any(root.glob(wildcard, inside="/usr/lib/wsl") for wildcard in _WINDOWS_DRIVERS[maker])


def _has_an_opencl_driver_for_a_gpu(root: Root) -> bool:
    """Return True if Intel's or AMD's OpenCL driver is registered, or lies in its usual folder."""
    for driver in (INTEL, ROCM):
        if root.has(f"{SYSTEM_VENDORS}/{driver.icd}"):
            return True
        for folder in driver.folders:
            if root.glob(f"{folder}/{driver.library}"):
                return True
    return False


# Any device.


def _folders_on(bus: str, places: list[str]) -> list[str]:
    """Return those of ``places`` that are the folders of devices on ``bus``."""
    return [place for place in places if dirname(place) == f"/{bus}"]


def _kernel_driver(root: Root, folder: str) -> str | None:
    """Return a device's kernel driver, `UNBOUND` if it has none, or None if that is not known."""
    with suppress(OSError):
        return root.file(f"{folder}/driver").readlink().name

    # Every device has this file. If it is absent, a sandbox hides parts of sysfs, and so may have
    # hidden the link too.
    uevent = root.text(f"{folder}/uevent")
    if not uevent:
        return None
    match = re.search(r"(?m)^DRIVER=(.+)", uevent)
    if match is None:
        return UNBOUND
    return match[1]


def _render_node(root: Root, folder: str) -> str | None:
    """Return the file in /dev/dri through which programs compute on a device, if it has one."""
    entries = root.glob("drm/renderD*", inside=folder)
    if not entries:
        return None
    return f"/dev/dri/{basename(entries[0])}"
