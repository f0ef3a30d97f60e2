"""The links between the kernel and a program: a card's files in /dev must exist, and be open.

Such a file is a *node*. Containers and schedulers share a host's cards out by giving or withholding
their nodes.
"""

from __future__ import annotations

from posixpath import basename

from ..machines.missing_gpu import Cause
from ..text import quote, series
from . import advised
from .cards import WSL_DRIVER
from .case import Diagnosis, Inquiry
from .installing import give_the_container_compute
from .places import NIXOS, Sandbox
from .runtimes import MALI, NVIDIA, ROCM, UVM_NODE
from .system import Access, DeviceNode

# By the variable that each sets in its jobs.
_SCHEDULERS = {"SLURM_JOB_ID": "Slurm", "PBS_JOBID": "PBS", "LSB_JOBID": "LSF"}
_READ_WRITE_FOR_GROUP, _READ_WRITE_FOR_ALL = 0o060, 0o006
_MINOR_OF_NVIDIACTL = 255


def share_of_the_cards(case: Inquiry) -> Diagnosis | None:
    """A container or a job sees every card of the host, and gets the files of only its own."""
    system, card = case.system, case.card
    node = system.nodes.get(card.node or "")
    others = [system.nodes.get(other.node or "") for other in system.cards if other != card]
    has_another = any(other and other.access is not Access.WITHHELD for other in others)
    if node and node.access is Access.WITHHELD:
        evidence = f"a device cgroup keeps {node.path} from this process"
        if fix := _ask_the_scheduler(case):
            return Diagnosis(Cause.HIDDEN, f"this job was not given it: {evidence}", fix)
        if has_another:
            return Diagnosis(Cause.HIDDEN, f"{evidence}, which has other cards", pass_it_in(case))
    # NVIDIA's toolkit also takes the other cards out of the kernel driver's list.
    is_masked = card.kernel_driver == "nvidia" and not card.node
    in_a_container = case.place.sandbox is Sandbox.CONTAINER
    if not node and has_another and (in_a_container or is_masked):
        evidence = "this container was given other GPUs of the host, and not this one"
        return Diagnosis(Cause.HIDDEN, evidence, pass_it_in(case))
    wanted = system.variables.get("NVIDIA_VISIBLE_DEVICES")
    wants_no_gpu = in_a_container and wanted in ("", "none", "void")
    if card.vendor == "nvidia" and wants_no_gpu and not case.own_node:
        evidence = f"NVIDIA_VISIBLE_DEVICES={wanted} gives this container no GPU"
        return Diagnosis(Cause.HIDDEN, evidence, pass_it_in(case))
    return None


def _ask_the_scheduler(case: Inquiry) -> str | None:
    """Return the fix for a job that was given no card, or None outside a scheduler's job."""
    for variable, scheduler in _SCHEDULERS.items():
        if variable in case.system.variables:
            fix = f"ask {scheduler} for a GPU"
            if scheduler == "Slurm":
                fix += f", as in {advised.SLURM_GPU.typed(case.place)}"
            return fix
    return None


def compute_capability_of_the_container(case: Inquiry) -> Diagnosis | None:
    """Diagnose a container whose NVIDIA_DRIVER_CAPABILITIES lacks `compute`.

    NVIDIA's container toolkit then passes in neither the OpenCL library nor all of the card's
    nodes. Returns None if that is not the cause.
    """
    if case.place.sandbox is not Sandbox.CONTAINER:
        return None
    given = case.system.variables.get("NVIDIA_DRIVER_CAPABILITIES")
    if not given or {"compute", "all"} & set(given.split(",")):
        return None
    if case.libraries or not case.own_node:
        return None
    evidence = f"NVIDIA_DRIVER_CAPABILITIES={given} leaves {NVIDIA.name} out of this container"
    return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, give_the_container_compute(case.place))


def device_nodes(case: Inquiry) -> Diagnosis | None:
    if case.place.is_sealed and not case.is_present:  # Opening the sandbox would gain nothing.
        return None
    nodes = {path: case.system.nodes.get(path) for path in case.runtime.shared_nodes}
    nodes[case.card.node or case.runtime.own_nodes] = case.own_node
    # On a host, NVIDIA's library has its files made when it first runs.
    if case.runtime is NVIDIA and not case.place.sandbox and not case.libraries:
        nodes = {path: node for path, node in nodes.items() if node}
    return first_closed(case, nodes)


def unified_memory_module(case: Inquiry) -> Diagnosis | None:
    """NVIDIA's library computes through a second module, which it tries to load for itself."""
    kernel, node = case.system.kernel, case.system.nodes.get(UVM_NODE)
    if kernel.has("nvidia") and not kernel.has("nvidia_uvm") and not node:
        command = advised.NVIDIA_UVM.typed(case.place.host)
        return Diagnosis(
            Cause.NO_KERNEL_DRIVER,
            f"the kernel module nvidia_uvm is not loaded, so there is no {UVM_NODE}",
            case.place.on_the_host(f"run {command}, which loads it and makes the file"),
        )
    return first_closed(case, {UVM_NODE: node})


def first_closed(case: Inquiry, nodes: dict[str, DeviceNode | None]) -> Diagnosis | None:
    """Test these nodes, by their paths. One that does not exist is None."""
    if absent := [path for path, node in nodes.items() if not node]:
        return Diagnosis(Cause.NO_DEVICE_NODE, *_why_absent(case, absent))
    for node in filter(None, nodes.values()):
        if node.access is not Access.OPEN:
            return Diagnosis(Cause.PERMISSION, *_why_closed(case, node))
    return None


def _why_absent(case: Inquiry, paths: list[str]) -> tuple[str, str]:
    """Return the evidence and the fix."""
    place, evidence = case.place, f"there is no {series(paths, 'or')}"
    if place.sandbox is Sandbox.FLATPAK:
        application = case.system.variables.get("FLATPAK_ID", "APPLICATION")
        command = advised.FLATPAK_DEVICES.typed(place, app=application)
        return f"{evidence} in this Flatpak", f"let it see all devices, with {command}"
    if place.sandbox is Sandbox.CONTAINER:
        return f"{evidence} in this container", pass_it_in(case)
    if case.runtime is NVIDIA:
        commands = series(_makes_nvidias_node(case, path) for path in paths)
        return evidence, place.on_the_host(f"make what is absent with {commands}")
    maker = case.card.kernel_driver or "the kernel"
    fix = place.on_the_host(f"read in {advised.DMESG.typed(place.host)} why {maker} made none")
    return evidence, f"{fix}; in a sandbox or a container, have the file passed in"


def _makes_nvidias_node(case: Inquiry, path: str) -> str:
    """Return the command. With `-u`, NVIDIA's helper makes only the node of nvidia_uvm."""
    if path == UVM_NODE:
        return advised.NVIDIA_UVM.typed(case.place.host)
    ending = path.removeprefix("/dev/nvidia")
    minor = {"ctl": _MINOR_OF_NVIDIACTL}.get(ending, int(ending) if ending.isdecimal() else 0)
    return advised.NVIDIA_NODES.typed(case.place.host, minor=minor)


def _why_closed(case: Inquiry, node: DeviceNode) -> tuple[str, str]:
    """Return the evidence and the fix."""
    group_may = node.mode & _READ_WRITE_FOR_GROUP == _READ_WRITE_FOR_GROUP
    anyone_may = node.mode & _READ_WRITE_FOR_ALL == _READ_WRITE_FOR_ALL
    if node.access is Access.WITHHELD or anyone_may or (group_may and node.is_member):
        return f"{node.path} cannot be opened, though its mode allows it", _be_let_in(case)
    if not group_may or node.gid == 0:
        evidence = f"{node.path} has the mode {node.mode:04o}, so only root may open it"
        return evidence, case.place.on_the_host(_open_to_all(case, node))

    place, group = case.place, node.group or str(node.gid)
    evidence = f"{node.path} belongs to group {group}, and you are not in it"
    if place.sandbox is Sandbox.CONTAINER:
        command = advised.DOCKER_GROUP.typed(place, gid=node.gid)
        return evidence, f"start the container with that group, as in {command}"
    if node.will_be_member:
        command = advised.ENTER_GROUP.typed(place, group=group)
        return f"{evidence} in this session", f"log out and in again, or run {command}"
    if place.distribution == NIXOS:
        step = f"add {group} to your user's `extraGroups`, rebuild the system"
    elif place.is_an_image or place.sandbox:
        # There, the group may be missing from /etc/group, or be another than the host's.
        step = place.on_the_host(f"add your user to the group of {node.path}")
    else:
        step = f"run {advised.JOIN_GROUP.typed(place, group=group)}"
    return evidence, f"{step}, then log out and in again"


def _be_let_in(case: Inquiry) -> str:
    place = case.place
    if place.sandbox is Sandbox.SNAP:
        name = case.system.variables.get("SNAP_NAME", "SNAP")
        command = advised.SNAP_CONNECT.typed(place.host, snap=name)
        return place.on_the_host(f"let the snap use the GPU, with {command}")
    if place.sandbox is Sandbox.CONTAINER:
        return pass_it_in(case)
    return "a device cgroup or a security module refuses it: ask the administrator"


def _open_to_all(case: Inquiry, node: DeviceNode) -> str:
    host = case.place.host
    # NVIDIA's helper makes its nodes, not udev, and it resets their mode whenever it runs.
    if node.path == UVM_NODE:
        return f"run {advised.NVIDIA_UVM.typed(host)}, which resets its mode"
    if case.runtime is NVIDIA:
        return "give the module nvidia the option `NVreg_DeviceFileMode=0666`, and reboot"
    rule = quote(f'KERNEL=="{basename(node.path)}", MODE="0666"')
    command = advised.MAKE_USABLE.typed(host, path=node.path)
    return f"run {command}; to keep that, add the udev rule {rule}"


def pass_it_in(case: Inquiry) -> str:
    """Return the fix for a container that was not given the card."""
    place = case.place
    if case.card.kernel_driver == WSL_DRIVER:
        command = advised.DOCKER_WSL.typed(place)
    elif case.runtime is NVIDIA:
        command = advised.DOCKER_NVIDIA.typed(place)
    elif case.runtime is ROCM:
        command = advised.DOCKER_ROCM.typed(place)
    else:
        path = "/dev/mali0" if case.runtime is MALI else "/dev/dri"
        command = advised.DOCKER_DEVICE.typed(place, path=path)
    return f"start the container with the GPU, as in {command}"
