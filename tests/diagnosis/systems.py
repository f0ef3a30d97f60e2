"""Systems as plain values: some on which nothing is wrong, and ways to break one."""

from clpolicy.diagnosis.cards import UNBOUND, Card
from clpolicy.diagnosis.on_chip import family_of
from clpolicy.diagnosis.places import Place
from clpolicy.diagnosis.system import (
    Access,
    DeviceNode,
    Failure,
    Kernel,
    Registration,
    SharedLibrary,
    System,
)

RENDER = "/dev/dri/renderD128"
NVIDIA_LIBRARY = "/usr/lib/libnvidia-opencl.so.1"


def whole(card, library, version, *shared):
    """A system on which nothing is wrong."""
    file = SharedLibrary(library, version=version)
    return System(
        cards=(card,),
        kernel=Kernel({card.kernel_driver: version or "", "nvidia_uvm": ""}),
        nodes={path: DeviceNode(path) for path in (card.node, *shared)},
        libraries=(file,),
        registrations=(Registration("/etc/OpenCL/vendors/x.icd", library, file),),
        place=Place("ubuntu", "24.04", ("debian",)),
    )


NVIDIA = whole(
    Card("nvidia", "0000:01:00.0", 0x2684, "RTX 4090", "nvidia", "/dev/nvidia0", "GPU-abcd"),
    NVIDIA_LIBRARY,
    "550.120",
    "/dev/nvidiactl",
    "/dev/nvidia-uvm",
)
AMD_CARD = Card("amd", "0000:03:00.0", 0x744C, None, "amdgpu", RENDER, gfx=110000)
AMD = whole(AMD_CARD, "/opt/rocm-6.1.2/lib/libamdocl64.so", "6.1.2", "/dev/kfd")
MESA = whole(AMD_CARD, "/usr/lib/libRusticlOpenCL.so.1", None)
INTEL = whole(
    Card("intel", "0000:00:02.0", 0x46A6, None, "i915", RENDER),
    "/usr/lib/intel-opencl/libigdrcl.so",
    "23.43.27642",
)


def board(compatible, driver, node=RENDER):
    family = family_of([compatible], "gpu", driver)
    return Card(family.vendor, None, None, family.name, driver, node, on_chip=family)


MALI = whole(board("arm,mali-bifrost", "mali", "/dev/mali0"), "/usr/lib/libmali.so", None)
PI = MESA._replace(cards=(board("brcm,2712-v3d", "v3d"),))
WSL = whole(Card("intel", None, None, None, "dxgkrnl", "/dev/dxg"), INTEL.libraries[0].path, None)
WSL = WSL._replace(has_windows_libraries=True)


def card(system, **changes):
    return system._replace(cards=(system.cards[0]._replace(**changes),))


def node(system, path, access=None, **more):
    nodes = {other: node for other, node in system.nodes.items() if other != path}
    return system._replace(
        nodes=nodes | ({path: DeviceNode(path, access, **more)} if access else {})
    )


def entry(system, **changes):
    return system._replace(registrations=(system.registrations[0]._replace(**changes),))


def library(system, **changes):
    file = system.libraries[0]._replace(**changes)
    return entry(system._replace(libraries=(file,)), library=file)


def bare(system, **changes):
    return system._replace(libraries=(), registrations=(), **changes)


def under(system, sandbox=None, **variables):
    return system._replace(variables=variables, place=system.place._replace(sandbox=sandbox))


def on(system, *place, **more):
    return system._replace(place=Place(*place, **more))


def kernel(system, **changes):
    return system._replace(kernel=system.kernel._replace(**changes))


def closed(system, path, **more):
    return node(system, path, Access.FORBIDDEN, mode=0o660, gid=109, group="render", **more)


UNLOADED = kernel(card(NVIDIA, kernel_driver=UNBOUND, node=None), modules={})
NOUVEAU = bare(card(UNLOADED, kernel_driver="nouveau"))
CRASH = Failure("crashed (Aborted) while loading", True)
KEPLER, PASCAL, BLACKWELL = 0x1180, 0x1B80, 0x2B85
COMET_LAKE, LUNAR_LAKE, BATTLEMAGE = 0x9B41, 0x64A0, 0xE20B
