import os
import random
import shutil
from pathlib import Path

import pytest

from clpolicy.diagnosis.cards import UNBOUND, Card
from clpolicy.diagnosis.comparing import missing_gpus
from clpolicy.diagnosis.on_chip import MALI_GPU
from clpolicy.diagnosis.pci_ids import name_of
from clpolicy.diagnosis.places import Place, Sandbox
from clpolicy.runtime.system.gpu_stack import GpuStack
from clpolicy.runtime.system.gpus import why_a_gpu_may_be_unseen
from tests.pretend import Tree

PCI_IDS = "#\n1002  AMD\n\t744c  Navi 31 [Radeon RX 7900 XTX]\n1003  Other\n\t74a1  Not it\n"
KFD = "/sys/class/kfd/kfd/topology/nodes"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def system_of(tree, **environ):
    return GpuStack(environ, tree.root).system()


def fill(tree):
    tree.nvidia()
    tree.card("0000:03:00.0", "1002:744c", "amdgpu", render="renderD128")
    tree.card("0001:04:00.0", "1002:74a1", kind="0x120000")
    tree.file(f"{KFD}/1/properties", "gfx_target_version 110000\nlocation_id 768\ndomain 0\n")
    tree.file("/sys/bus/platform/devices/fb000000.gpu/of_node/compatible", "x\0arm,mali-bifrost\0")
    tree.file("/proc/cmdline", "quiet modprobe.blacklist=nouveau,xe")
    tree.file("/etc/modprobe.d/off.conf", "# blacklist amdgpu\nblacklist nvidia\n")
    tree.file("/usr/share/misc/pci.ids", PCI_IDS)
    tree.file("/opt/rocm-6.1.2/lib/libamdocl64.so")
    tree.file("/usr/lib/libnvidia-opencl.so.580.95.05")


def test_cards_are_read_with_their_drivers_names_and_files(tree):
    fill(tree)
    system = system_of(tree)
    assert system.cards == (
        Card("nvidia", "0000:01:00.0", 0x2330, "NVIDIA H100", "nvidia", "/dev/nvidia0"),
        Card(
            "amd", "0000:03:00.0", 0x744C, "Radeon RX 7900 XTX", "amdgpu", "/dev/dri/renderD128"
        )._replace(gfx=110000),
        Card("amd", "0001:04:00.0", 0x74A1, None, UNBOUND),
        Card("arm", None, None, "Mali GPU", on_chip=MALI_GPU),
    )
    assert [library.version for library in system.libraries] == ["580.95.05", "6.1.2"]
    assert {module: entry.where for module, entry in system.kernel.blacklisted.items()} == {
        "nvidia": "/etc/modprobe.d/off.conf",
        "xe": "the kernel's command line",
    }


def test_displays_and_other_functions_are_no_gpus(tree):
    for slot, ids in enumerate(["1a03:2000", "102b:0536", "1b36:0100", "1af4:1050", "1002:515e"]):
        tree.card(f"0000:0{slot}:00.0", ids)
    tree.card("0000:10:00.1", "10de:22ba", kind="0x040300")  # a card's audio
    tree.card("0000:00:0b.0", "8086:7d1d", kind="0x120000")  # a neural processor
    tree.card("0000:00:02.1", "8086:46a6")
    tree.card("0000:11:00.0", "15ad:0405", "vmwgfx", render="renderD128")
    tree.card("0000:12:00.0", "1af4:1050", "virtio-pci", "0x038000", render="renderD129")
    tree.card("0000:13:00.0", "1414:5353", "hyperv_drm")
    tree.card("0000:14:00.0", "19e5:1711", "hibmc-drm")
    tree.on_the_chip("axi.gpu", "brcm,bcm2712-vc6", "vc4-drm")  # a Raspberry Pi's display
    tree.on_the_chip("3d90000.clock-controller", "qcom,sm8550-gpucc")
    tree.on_the_chip("3d6a000.gmu", "qcom,adreno-gmu")
    tree.on_the_chip("6f200000.display", "arm,mali-dp650")
    assert system_of(tree).cards == ()
    assert why_a_gpu_may_be_unseen(tree.root) is None


def names_in(tree, **environ):
    return [name_of(card) for card in system_of(tree, **environ).cards]


@pytest.mark.parametrize(
    ("devices", "name"),
    [
        ([("1002000000.v3d", "brcm,2712-v3d", "v3d")], "Broadcom VideoCore GPU"),
        ([("17000000.ga10b", "nvidia,ga10b", "gk20a")], "NVIDIA Tegra GPU"),
        ([("406400000.gpu", "apple,agx-t6000", None)], "Apple GPU"),
        ([("3d00000.qcom,kgsl-3d0", "qcom,kgsl-3d0", "kgsl-3d")], "Qualcomm Adreno GPU"),
        ([("CIXH5000:00", "", "panthor")], "Arm Mali GPU"),
        ([("1c40000.gpu", "arm,mali-400", "lima")], "Arm Mali-400 GPU"),
        ([("0.gpu", "vivante,gc", "etnaviv-gpu"), ("1.npu", "vivante,gc", None)], "Vivante GPU"),
        ([("22200000.gpu", "acme,new", "acme")], "GPU 22200000.gpu"),
    ],
)
def test_the_gpu_of_a_board(tree, devices, name):
    for device in devices:
        tree.on_the_chip(*device)
    assert names_in(tree) == [name]


def test_a_card_of_any_maker_counts_if_it_can_draw(tree):
    tree.card("0000:01:00.0", "1ed5:0201")
    tree.card("0000:02:00.0", "abcd:0001", "acme", render="renderD128")
    assert names_in(tree) == ["Moore Threads GPU 1ed5:0201", "GPU abcd:0001"]


@pytest.mark.parametrize("way", ["on the chip", "on the bus", "with no sysfs"])
def test_a_jetson_is_not_taken_for_a_desktop(tree, way):
    tree.file("/etc/nv_tegra_release")
    for node in ("nvidia0", "nvidiactl"):
        tree.file(f"/dev/{node}")
    if way == "on the chip":
        tree.on_the_chip("17000000.gpu", "nvidia,ga10b", "gk20a")
    if way == "on the bus":
        tree.card("0000:01:00.0", "10de:2b00", "nvidia", "0x030200")
    (gpu,) = missing_gpus(system_of(tree), [])
    assert (gpu.cause, gpu.integrated) == ("unsupported", True)


CUDA, INTELS = "/usr/lib/wsl/lib/libcuda.so.1", "/usr/lib/wsl/drivers/iigd_dch.inf_amd64_1/x.so"
AMDS, PRINTERS = "/usr/lib/wsl/drivers/u0401.inf_amd64_1/x.so", "/usr/lib/wsl/drivers/prn.inf_1/x"
RUNTIME = "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so"


@pytest.mark.parametrize(
    ("adapters", "files", "names"),
    [
        (1, [], []),
        (1, [PRINTERS, RUNTIME], []),
        (1, [RUNTIME], ["GPU behind WSL"]),
        (1, [INTELS], ["Intel GPU"]),
        (1, [CUDA, INTELS], ["NVIDIA GPU"]),
        (2, [CUDA, INTELS], ["NVIDIA GPU", "Intel GPU"]),
        (1, [INTELS, AMDS], ["GPU behind WSL"]),
    ],
)
def test_the_gpus_behind_wsl_are_told_by_their_drivers(tree, adapters, files, names):
    for number in range(adapters):
        tree.card(f"a3f{number}:00:00.0", "1414:008e", "dxgkrnl", "0x030200")
    tree.card("b000:00:00.0", "1414:008a", "dxgkrnl", "0x030200")  # a neural processor
    for path in ("/dev/dxg", *files):
        tree.file(path)
    assert names_in(tree) == names
    assert "WSL" in why_a_gpu_may_be_unseen(tree.root)


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/sys/bus/pci/devices/0000:01:00.0/class", "does not say"),
        ("/sys/firmware/devicetree/base/v3dbus/v3d@7ec04000/status", "device tree"),
    ],
)
def test_a_device_that_cannot_be_told_leaves_a_doubt(tree, path, why):
    tree.card("0000:00:00.0", "8086:09a2", kind="0x060000")
    tree.file(path)
    assert why in why_a_gpu_may_be_unseen(tree.root)


def test_where_sysfs_is_hidden_the_files_in_dev_tell(tree):
    assert "hidden" in why_a_gpu_may_be_unseen(tree.root)
    (tree.top / "etc/os-release").unlink()
    tree.file("/dev/kgsl-3d0")
    tree.file("/vendor/lib64/libOpenCL.so")
    (gpu,) = missing_gpus(system_of(tree, ANDROID_ROOT="/system"), [])
    assert (gpu.name, gpu.cause) == ("Qualcomm Adreno GPU", "not-registered")


OS, SNAP = "/etc/os-release", {"SNAP": "/snap/x/1"}
# Making this file makes its folder, which shows that systemd has started the system.
SYSTEMD_UNIT = "/run/systemd/system/x.service"


@pytest.mark.parametrize(
    ("files", "environ", "place"),
    [
        ({OS: "ID='debian'\r\nVERSION_ID=13\r\n"}, {}, Place("debian", "13")),
        ({OS: "ID=linuxmint\nVERSION_ID=22\nUBUNTU_CODENAME=noble"}, {}, Place("ubuntu", "24.04")),
        ({OS: "ID=fedora", "/run/ostree-booted": ""}, {}, Place("fedora", is_an_image=True)),
        ({OS: "ID=steamos\nID_LIKE=arch"}, {}, Place("steamos", "", ("arch",), True)),
        ({OS: ""}, SNAP, Place(sandbox=Sandbox.SNAP, package_folder="/snap/x/1")),
        ({OS: "", "/snap/x/1/meta/snap.yaml": "confinement: classic"}, SNAP, Place()),
        ({OS: "", "/run/systemd/container": "wsl\n"}, {}, Place()),
        ({OS: "", "/run/systemd/container": "lxc\n"}, {}, Place(sandbox=Sandbox.CONTAINER)),
        (
            {OS: "", "/run/systemd/container": "lxc", SYSTEMD_UNIT: ""},
            {},
            Place(sandbox=Sandbox.CONTAINER),
        ),
        ({OS: ""}, {"APPDIR": "/tmp/.m/", "APPIMAGE": "/x"}, Place(package_folder="/tmp/.m")),
        ({OS: ""}, {"APPDIR": "/app", "ANDROID_ROOT": "/opt/android"}, Place()),
    ],
)
def test_the_place(tree, files, environ, place):
    for path, text in files.items():
        tree.file(path, text)
    assert system_of(tree, **environ).place._replace(is_root=False) == place


@pytest.mark.parametrize(
    ("environ", "cause_in_a_container"),
    [
        ({"NVIDIA_VISIBLE_DEVICES": "all"}, "no-device-node"),
        ({"NVIDIA_VISIBLE_DEVICES": "none"}, "hidden"),
    ],
)
def test_nvidias_variable_does_not_make_a_host_a_container(tree, environ, cause_in_a_container):
    tree.nvidia()
    (tree.top / "dev/nvidia0").unlink()
    (gpu,) = missing_gpus(system_of(tree, **environ), [])
    assert (gpu.cause, "container" in gpu.fix) == (cause_in_a_container, True)

    tree.file(SYSTEMD_UNIT)
    (gpu,) = missing_gpus(system_of(tree, **environ), [])
    assert (gpu.cause, "container" in gpu.fix) == ("no-opencl-driver", False)


def test_the_capabilities_of_a_container_explain_nothing_on_a_host(tree):
    tree.nvidia()
    environ = {"NVIDIA_DRIVER_CAPABILITIES": "utility"}
    (gpu,) = missing_gpus(system_of(tree, **environ), [])
    assert "NVIDIA_DRIVER_CAPABILITIES=utility" in gpu.evidence

    tree.file(SYSTEMD_UNIT)
    assert missing_gpus(system_of(tree, **environ), []) == missing_gpus(system_of(tree), [])


@pytest.mark.parametrize("folder", ["rocm/core-7.13/lib/opencl", "rocm-7.13/lib/opencl"])
def test_a_rocm_in_the_layout_of_therock_is_found(tree, folder):
    tree.card("0000:03:00.0", "1002:744c", "amdgpu")
    tree.file(f"/opt/{folder}/libamdocl64.so")
    assert [library.version for library in system_of(tree).libraries] == ["7.13"]


@pytest.mark.parametrize(
    ("words", "is_open"), [("Open Kernel Module for x86_64", True), ("x86_64 Kernel Module", False)]
)
def test_nvidias_two_modules_are_told_apart(tree, words, is_open):
    tree.nvidia()
    tree.file("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {words}  580.95.05  x")
    assert system_of(tree).kernel.is_nvidias_open is is_open


def test_only_a_copy_that_the_driver_needs_and_the_system_has_is_shadowing(tree):
    tree.nvidia()
    tree.file("/usr/lib/libnvidia-opencl.so.1", "\0libz.so.1\0libown.so\0libsame.so\0")
    for path in ("usr/lib/libz.so.1", "app/libz.so.1", "app/libown.so", "usr/lib/libsame.so"):
        tree.file(f"/{path}")
    tree.file("/usr/lib/libunused.so")
    tree.file("/app/libunused.so")
    (tree.top / "app/libsame.so").symlink_to("../usr/lib/libsame.so")
    (library,) = system_of(tree, LD_LIBRARY_PATH="/app").libraries
    assert library.shadowing == ("/app/libz.so.1",)


def test_a_card_is_found_with_no_bus(tree):
    tree.nvidia()
    shutil.rmtree(tree.top / "sys")
    tree.file("/.flatpak-info")
    system = system_of(tree)
    assert ([card.name for card in system.cards], system.place.sandbox) == (
        ["NVIDIA H100"],
        Sandbox.FLATPAK,
    )


def test_intels_release_and_a_foreign_architecture_come_from_the_file(tree):
    tree.card("0000:00:02.0", "8086:46a6", "i915")
    library = tree.file("/usr/lib/intel-opencl/libigdrcl.so")
    library.write_bytes(b"\x7fELF\2\1".ljust(18, b"\0") + b"\xf3\0\0" + b"24.39.031294\0")
    (found,) = system_of(tree).libraries
    assert (found.version, found.architecture) == ("24.39.031294", "64-bit RISC-V")


@pytest.mark.parametrize("seed", range(40))
def test_any_file_may_be_absent_or_odd(tree, seed):
    fill(tree)
    chance = random.Random(seed)
    for file in chance.sample(sorted(p for p in tree.top.rglob("*") if p.is_file()), 5):
        file.unlink()
        damage = chance.randrange(5)
        if damage == 1:
            file.write_bytes(chance.randbytes(200))
        elif damage > 1:
            (os.mkdir, os.mkfifo, lambda path: path.symlink_to(path))[damage - 2](file)
    system = system_of(tree)
    assert len(missing_gpus(system, [])) == len(system.cards) > 0


def test_of_a_librarys_names_the_one_that_every_installation_has_is_given(tmp_path):
    for name in ("dev/nvidiactl", "dev/nvidia0", "usr/lib/libnvidia-opencl.so.580.1.2"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in ("libnvidia-opencl.so", "libnvidia-opencl.so.1"):
        (tmp_path / "usr/lib" / name).symlink_to("libnvidia-opencl.so.580.1.2")
    (library,) = GpuStack({}, f"{tmp_path}/").system().libraries
    assert library.path == "/usr/lib/libnvidia-opencl.so.1"


@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ({}, None),
        (
            {"opt/store/real/libnvidia-opencl.so.9": 0o775},
            "/opt/links/current/libnvidia-opencl.so.9",
        ),
        ({"usr/lib": 0o1777}, "/usr/lib"),
        ({"usr": 0o757}, "/usr"),
        ({"opt/store": 0o777}, "/opt/store"),
        ({"opt/store": 0o1775}, None),
        ({"opt/links": 0o777}, "/opt/links"),
    ],
)
def test_each_place_on_the_way_to_a_library_must_be_closed_to_others(tree, modes, expected):
    tree.nvidia()
    tree.file("/opt/store/real/libnvidia-opencl.so.9")
    for folder in ("opt/links", "usr/lib"):
        (tree.top / folder).mkdir(parents=True)
    (tree.top / "opt/links/current").symlink_to("../store/real")
    link = tree.top / "usr/lib/libnvidia-opencl.so.1"
    link.symlink_to(tree.top / "opt/links/current/libnvidia-opencl.so.9")
    for folder in filter(Path.is_dir, tree.top.rglob("*")):
        folder.chmod(0o755)
    for path, mode in modes.items():
        (tree.top / path).chmod(mode)
    (library,) = system_of(tree).libraries
    assert (library.open_to_others and os.path.normpath(library.open_to_others)) == expected
