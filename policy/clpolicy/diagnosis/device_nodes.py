"""Test that a card's files in /dev exist, and that this process may open them.

A *card* is one GPU as the kernel shows it. An OpenCL driver talks to a card through files in /dev,
its *device nodes*. Each card has a node of its own, such as /dev/nvidia0. Some drivers also need
nodes that all cards share, such as /dev/nvidiactl. Containers and schedulers divide a host's cards
among their jobs by giving or withholding nodes. A *withheld* node exists, but a *device cgroup*
refuses it, which is the kernel's list of the nodes that a group of processes may open.

The first four functions are *links*: tests that `chains.py` makes in order, to find why OpenCL
does not list a card. A link is named after what must hold. It takes an `Inquiry`, which is that
card and one OpenCL driver, and returns None unless it can show a fault.
"""

from __future__ import annotations

from posixpath import basename

from ..machines.missing_gpu import Cause
from ..text import quote, series
from . import advice
from .cards import WSL_DRIVER
from .inquiry import Diagnosis, Inquiry
from .installing import give_the_container_compute
from .known_drivers import MALI, NVIDIA, ROCM, UVM_NODE
from .places import NIXOS, Place, Sandbox
from .system import Access, DeviceNode

# The schedulers' names, by a variable that each sets in its jobs.
_SCHEDULERS = {"SLURM_JOB_ID": "Slurm", "PBS_JOBID": "PBS", "LSB_JOBID": "LSF"}
# With these values of NVIDIA_VISIBLE_DEVICES, NVIDIA's container toolkit passes in no card.
_NO_VISIBLE_DEVICES = ("", "none", "void")
_READ_WRITE_FOR_GROUP = 0o060
_READ_WRITE_FOR_ALL = 0o006
_ROOTS_GID = 0
# `nvidia-modprobe` makes a node by its minor number. For /dev/nvidiaN, that number is N.
_MINOR_OF_NVIDIACTL = 255


def card_is_granted(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a card that a scheduler or a container keeps from this process on purpose.

    A container or a job sees every card of the host, but gets the nodes of only its own cards.
    """
    card = inquiry.card
    node = inquiry.system.nodes.get(card.node or "")
    has_another_card = _is_another_card_granted(inquiry)
    is_in_a_container = inquiry.place.sandbox is Sandbox.CONTAINER

    if node and node.access is Access.WITHHELD:
        evidence = f"a device cgroup keeps {node.path} from this process"
        fix = _ask_the_scheduler(inquiry)
        if fix:
            return Diagnosis(Cause.HIDDEN, f"this job was not given it: {evidence}", fix)
        if has_another_card:
            evidence += ", which has other cards"
            return Diagnosis(Cause.HIDDEN, evidence, give_the_container_the_card(inquiry))
        # Otherwise nothing shows that this is on purpose, and `can_be_opened` reports the node.

    # We learn an NVIDIA card's node from the kernel driver's list of cards. NVIDIA's container
    # toolkit takes the cards that it does not pass in out of that list. So a card with no known
    # node is a sign of a container, even where there is no other sign.
    is_masked = card.kernel_driver == "nvidia" and not card.node
    if not node and has_another_card and (is_in_a_container or is_masked):
        evidence = "this container was given other GPUs of the host, and not this one"
        return Diagnosis(Cause.HIDDEN, evidence, give_the_container_the_card(inquiry))

    visible = inquiry.system.variables.get("NVIDIA_VISIBLE_DEVICES")
    asks_for_no_card = is_in_a_container and visible in _NO_VISIBLE_DEVICES
    if card.vendor == "nvidia" and asks_for_no_card and not inquiry.own_node:
        evidence = f"NVIDIA_VISIBLE_DEVICES={visible} gives this container no GPU"
        return Diagnosis(Cause.HIDDEN, evidence, give_the_container_the_card(inquiry))
    return None


def container_may_compute(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a container that has the card, but whose NVIDIA_DRIVER_CAPABILITIES lacks `compute`.

    NVIDIA's container toolkit then passes in neither the OpenCL library nor all of the nodes.
    """
    if inquiry.place.sandbox is not Sandbox.CONTAINER:
        return None
    capabilities = inquiry.system.variables.get("NVIDIA_DRIVER_CAPABILITIES")
    if not capabilities or {"compute", "all"} & set(capabilities.split(",")):
        return None
    # The variable is not the cause if the library is here anyway, or if the card is not passed in.
    if inquiry.libraries or not inquiry.own_node:
        return None

    evidence = (
        f"NVIDIA_DRIVER_CAPABILITIES={capabilities} leaves {NVIDIA.name} out of this container"
    )
    return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, give_the_container_compute(inquiry.place))


def can_be_opened(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a node that the driver needs, and that is absent or closed to this process."""
    # A snap or a Flatpak without the driver would gain nothing from the nodes, and its user cannot
    # add the driver. A later link reports that.
    if inquiry.place.is_sealed and not inquiry.is_present:
        return None

    nodes = {path: inquiry.system.nodes.get(path) for path in inquiry.driver.shared_nodes}
    own_path = inquiry.card.node or inquiry.driver.own_nodes
    nodes[own_path] = inquiry.own_node

    # On a host, NVIDIA's library has the nodes made when it first runs. While the library is not
    # installed, an absent node is therefore no fault.
    if inquiry.driver is NVIDIA and not inquiry.place.sandbox and not inquiry.libraries:
        nodes = {path: node for path, node in nodes.items() if node}
    return diagnose_nodes(inquiry, nodes)


def unified_memory_is_usable(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a fault of nvidia_uvm, the second kernel module that NVIDIA needs for computing."""
    kernel = inquiry.system.kernel
    node = inquiry.system.nodes.get(UVM_NODE)
    if kernel.has("nvidia") and not kernel.has("nvidia_uvm") and not node:
        command = advice.NVIDIA_UVM.fill_in(inquiry.place.host)
        return Diagnosis(
            Cause.NO_KERNEL_DRIVER,
            f"the kernel module nvidia_uvm is not loaded, so there is no {UVM_NODE}",
            inquiry.place.on_the_host(f"run {command}, which loads it and makes the file"),
        )
    return diagnose_nodes(inquiry, {UVM_NODE: node})


def diagnose_nodes(inquiry: Inquiry, nodes: dict[str, DeviceNode | None]) -> Diagnosis | None:
    """Diagnose all of ``nodes`` that are absent, or else the first one that is closed.

    ``nodes`` is keyed by path, and holds None for a node that does not exist. Returns None if
    every node can be opened.
    """
    absent_paths = [path for path, node in nodes.items() if not node]
    if absent_paths:
        return _diagnose_absent(inquiry, absent_paths)

    for node in nodes.values():
        if node and node.access is not Access.OPEN:
            return _diagnose_closed(inquiry, node)
    return None


def give_the_container_the_card(inquiry: Inquiry) -> str:
    """Return the fix for a container that was started without the card's nodes."""
    place = inquiry.place
    if inquiry.card.kernel_driver == WSL_DRIVER:
        command = advice.DOCKER_WSL.fill_in(place)
    elif inquiry.driver is NVIDIA:
        command = advice.DOCKER_NVIDIA.fill_in(place)
    elif inquiry.driver is ROCM:
        command = advice.DOCKER_ROCM.fill_in(place)
    elif inquiry.driver is MALI:
        command = advice.DOCKER_DEVICE.fill_in(place, path="/dev/mali0")
    else:
        command = advice.DOCKER_DEVICE.fill_in(place, path="/dev/dri")
    return f"start the container with the GPU, as in {command}"


def _is_another_card_granted(inquiry: Inquiry) -> bool:
    """Return True if the node of some other card exists, and no device cgroup withholds it."""
    for card in inquiry.system.cards:
        node = inquiry.system.nodes.get(card.node or "")
        if card != inquiry.card and node and node.access is not Access.WITHHELD:
            return True
    return False


def _ask_the_scheduler(inquiry: Inquiry) -> str | None:
    """Return the fix for a job that was not given the card, or None outside a scheduler's job."""
    for variable, scheduler in _SCHEDULERS.items():
        if variable in inquiry.system.variables:
            fix = f"ask {scheduler} for a GPU"
            if scheduler == "Slurm":
                fix += f", as in {advice.SLURM_GPU.fill_in(inquiry.place)}"
            return fix
    return None


def _diagnose_absent(inquiry: Inquiry, paths: list[str]) -> Diagnosis:
    place = inquiry.place
    evidence = f"there is no {series(paths, 'or')}"

    if place.sandbox is Sandbox.FLATPAK:
        application = inquiry.system.variables.get("FLATPAK_ID", "APPLICATION")
        command = advice.FLATPAK_DEVICES.fill_in(place, app=application)
        evidence += " in this Flatpak"
        fix = f"let it see all devices, with {command}"
    elif place.sandbox is Sandbox.CONTAINER:
        evidence += " in this container"
        fix = give_the_container_the_card(inquiry)
    elif inquiry.driver is NVIDIA:
        commands = [_command_that_makes(path, place.host) for path in paths]
        fix = place.on_the_host(f"make each missing file with {series(commands)}")
    else:
        kernel_driver = inquiry.card.kernel_driver or "the kernel"
        dmesg = advice.DMESG.fill_in(place.host)
        fix = place.on_the_host(f"read in {dmesg} why {kernel_driver} did not make it")
        fix += "; in a sandbox or a container, have the file passed in"
    return Diagnosis(Cause.NO_DEVICE_NODE, evidence, fix)


def _command_that_makes(path: str, host: Place) -> str:
    """Return the command that makes one of NVIDIA's nodes.

    Each node needs a command of its own, because with ``-u`` NVIDIA's helper makes only the node
    of nvidia_uvm.
    """
    if path == UVM_NODE:
        return advice.NVIDIA_UVM.fill_in(host)

    ending = path.removeprefix("/dev/nvidia")
    if ending == "ctl":
        minor = _MINOR_OF_NVIDIACTL
    elif ending.isdecimal():
        minor = int(ending)
    else:
        # The path is a wildcard, since the card's number is not known. Assume the first card.
        minor = 0
    return advice.NVIDIA_NODES.fill_in(host, minor=minor)


def _diagnose_closed(inquiry: Inquiry, node: DeviceNode) -> Diagnosis:
    """Diagnose a node that exists and cannot be opened, by its mode and its group."""
    group_may_open = node.mode & _READ_WRITE_FOR_GROUP == _READ_WRITE_FOR_GROUP
    anyone_may_open = node.mode & _READ_WRITE_FOR_ALL == _READ_WRITE_FOR_ALL
    mode_allows_it = anyone_may_open or (group_may_open and node.is_member)

    if node.access is Access.WITHHELD or mode_allows_it:
        evidence = f"{node.path} cannot be opened, though its mode allows it"
        return Diagnosis(Cause.PERMISSION, evidence, _lift_the_confinement(inquiry))

    if not group_may_open or node.gid == _ROOTS_GID:
        evidence = f"{node.path} has the mode {node.mode:04o}, so only root may open it"
        fix = inquiry.place.on_the_host(_open_to_all(inquiry, node))
        return Diagnosis(Cause.PERMISSION, evidence, fix)

    return _diagnose_not_in_the_group(inquiry.place, node)


def _diagnose_not_in_the_group(place: Place, node: DeviceNode) -> Diagnosis:
    group = node.group or str(node.gid)
    evidence = f"{node.path} belongs to group {group}, and you are not in it"

    if place.sandbox is Sandbox.CONTAINER:
        command = advice.DOCKER_GROUP.fill_in(place, gid=node.gid)
        fix = f"start the container with that group, as in {command}"
    elif node.will_be_member:
        # The user has joined the group, but a process keeps the groups that it had at login.
        evidence += " in this session"
        fix = f"log out and in again, or run {advice.ENTER_GROUP.fill_in(place, group=group)}"
    else:
        fix = f"{_join_the_group(place, node, group)}, then log out and in again"
    return Diagnosis(Cause.PERMISSION, evidence, fix)


def _join_the_group(place: Place, node: DeviceNode, group: str) -> str:
    if place.distribution == NIXOS:
        return f"add {group} to your user's `extraGroups`, rebuild the system"
    if place.is_an_image or place.sandbox:
        # No command is safe here. A system that is a read-only image may lack the group in
        # /etc/group, and a sandbox may have another name for the group than the host has.
        return place.on_the_host(f"add your user to the group of {node.path}")
    return f"run {advice.JOIN_GROUP.fill_in(place, group=group)}"


def _lift_the_confinement(inquiry: Inquiry) -> str:
    """Return the fix for a node that is closed by something other than its mode."""
    place = inquiry.place
    if place.sandbox is Sandbox.SNAP:
        snap = inquiry.system.variables.get("SNAP_NAME", "SNAP")
        command = advice.SNAP_CONNECT.fill_in(place.host, snap=snap)
        return place.on_the_host(f"let the snap use the GPU, with {command}")
    if place.sandbox is Sandbox.CONTAINER:
        return give_the_container_the_card(inquiry)
    return "a device cgroup or a security module refuses it: ask the administrator"


def _open_to_all(inquiry: Inquiry, node: DeviceNode) -> str:
    """Return the fix for a node that only root may open."""
    host = inquiry.place.host

    # NVIDIA's nodes are made by NVIDIA's helper and not by udev. The helper resets their mode
    # whenever it runs, so neither chmod nor a udev rule would last.
    if node.path == UVM_NODE:
        return f"run {advice.NVIDIA_UVM.fill_in(host)}, which resets its mode"
    if inquiry.driver is NVIDIA:
        return "give the module nvidia the option `NVreg_DeviceFileMode=0666`, and reboot"

    udev_rule = quote(f'KERNEL=="{basename(node.path)}", MODE="0666"')
    command = advice.MAKE_USABLE.fill_in(host, path=node.path)
    return f"run {command}; to keep that, add the udev rule {udev_rule}"
