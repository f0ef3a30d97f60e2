"""Each link of each chain, on systems that are plain values."""
# ruff: noqa: E501

import re
import shlex

import pytest

from clpolicy.diagnosis import advice
from clpolicy.diagnosis.cards import UNBOUND, Card
from clpolicy.diagnosis.comparing import diagnoses, missing_gpus
from clpolicy.diagnosis.known_drivers import NIXOS_VENDORS
from clpolicy.diagnosis.places import Sandbox
from clpolicy.diagnosis.system import Access, Blacklisting, DisabledFile, Failure, SharedLibrary
from tests.diagnosis.systems import (
    AMD,
    AMD_CARD,
    BATTLEMAGE,
    BLACKWELL,
    CRASH,
    INTEL,
    MALI,
    MESA,
    NOUVEAU,
    NVIDIA,
    NVIDIA_LIBRARY,
    PASCAL,
    PI,
    RENDER,
    UNLOADED,
    WSL,
    bare,
    board,
    card,
    closed,
    entry,
    kernel,
    library,
    node,
    on,
    under,
)
from tests.helpers import gpu, machine_of

OLD = Failure("failed: /app/libstdc++.so.6 is too old", True, None, "/app/libstdc++.so.6")
STALE = SharedLibrary("/app/libnvidia-opencl.so.1", version="470.1")
PRIME = {"nvidia": Blacklisting("/lib/modprobe.d/blacklist-nvidia.conf", "blacklist nvidia")}
NOMODESET = {"amdgpu": Blacklisting("the kernel's command line", "nomodeset")}
PHONE = on(bare(PI), is_android=True)
VENDORS_OWN = SharedLibrary("/vendor/lib64/libOpenCL.so")


def unbound(system, *modules, **changes):
    return kernel(
        card(system, kernel_driver=UNBOUND, **changes), modules=dict.fromkeys(modules, "")
    )


def alone(system, card):
    return system._replace(cards=(card,))


CASES = [
    (bare(UNLOADED), "no-kernel-driver", "no kernel driver", "ubuntu-drivers install"),
    (kernel(UNLOADED, is_locked_down=True), "no-kernel-driver", "signed", "Secure Boot"),
    (card(AMD, kernel_driver=UNBOUND), "no-kernel-driver", "amdgpu is loaded", "dmesg"),
    (card(NVIDIA, kernel_driver="nouveau"), "wrong-kernel-driver", "nouveau", "NVIDIA's driver"),
    (card(AMD, kernel_driver="vfio-pci"), "wrong-kernel-driver", "virtual machine", "vfio-pci"),
    (card(MALI, kernel_driver="panthor"), "wrong-kernel-driver", "panthor", "=panfrost"),
    (node(kernel(NVIDIA, modules={"nvidia": "550.120"}), "/dev/nvidia-uvm"), "no-kernel-driver", "nvidia_uvm", "nvidia-modprobe"),
    (under(node(AMD, "/dev/kfd"), Sandbox.CONTAINER), "no-device-node", "/dev/kfd", "--device /dev/kfd"),
    (under(node(NVIDIA, "/dev/nvidia-uvm"), Sandbox.FLATPAK, FLATPAK_ID="a.b"), "no-device-node", "Flatpak", "--device=all a.b"),
    (under(bare(NVIDIA, nodes={}), Sandbox.CONTAINER), "no-device-node", "nvidiactl", "--gpus all"),
    (closed(INTEL, RENDER), "permission", "group render, and you are not in it", "usermod -aG render"),
    (closed(INTEL, RENDER, will_be_member=True), "permission", "this session", "log out"),
    (under(closed(AMD, "/dev/kfd"), Sandbox.CONTAINER), "permission", "/dev/kfd", "--group-add 109"),
    (under(closed(AMD, RENDER, is_member=True), Sandbox.SNAP), "permission", "mode allows", "snap connect"),
    (node(MALI, "/dev/mali0", Access.FORBIDDEN, mode=0o600), "permission", "0600", "udev"),
    (entry(AMD, file="/v/amdocl64.icd", name=None, library=None), "permission", "/v/amdocl64.icd", "chmod"),
    (library(AMD, is_readable=False), "permission", "libamdocl64.so", "chmod"),
    (bare(NVIDIA, nodes={}), "no-opencl-driver", "not installed", "apt install libnvidia-compute-550"),
    (bare(card(AMD, gfx=80003)), "no-opencl-driver", "rusticl", "mesa-opencl-icd"),
    (under(bare(AMD), Sandbox.FLATPAK), "no-opencl-driver", "not installed", "Flatpak"),
    (MALI._replace(registrations=()), "not-registered", "libmali.so", "mali.icd"),
    (entry(AMD, is_heeded=False)._replace(is_conda_loader=True), "not-registered", "x.icd", "ocl-icd-system"),
    (library(INTEL, architecture="aarch64"), "driver-not-loaded", "aarch64", "architecture"),
    (entry(AMD, library=None, name="/old/libamdocl64.so"), "driver-not-loaded", "/old/", "/opt/rocm-6.1.2"),
    (entry(AMD, failure=Failure("", True, "libtinfo.so.5")), "driver-not-loaded", "needs", "libtinfo.so.5"),
    (entry(NVIDIA, failure=CRASH), "driver-not-loaded", "Aborted", "reinstall"),
    (entry(NVIDIA, name=f"{NVIDIA_LIBRARY}\r"), "driver-not-loaded", "line end", "only the library"),
    (library(NVIDIA, version="570.86.15"), "version-mismatch", "570.86.15", "reboot"),
    (under(MESA, RUSTICL_ENABLE="1"), "driver-not-enabled", "`1`", "RUSTICL_ENABLE=radeonsi"),
    (card(UNLOADED, chip=0x1180), "unsupported", "Kepler", "470"),
    (card(UNLOADED, chip=0x2B85), "unsupported", "Blackwell", "570"),
    (card(AMD, gfx=80003), "unsupported", "gfx803", "ROC_ENABLE_PRE_VEGA"),
    (card(AMD, gfx=0), "unsupported", "does not offer", "rusticl"),
    (card(AMD, gfx=120001), "unsupported", "gfx1201", "6.4"),
    (card(INTEL, chip=0x64A0), "unsupported", "Lunar Lake", "newer"),
    (card(library(INTEL, version="24.39.31294"), chip=0x9B41), "unsupported", "24.35", "legacy1"),
    (bare(card(INTEL, chip=0x0416)), "unsupported", "older than Gen8", "CPU"),
    (card(NVIDIA, kernel_driver="dxgkrnl"), "unsupported", "WSL", "on Windows"),
    (under(NVIDIA, CUDA_VISIBLE_DEVICES=""), "hidden", "empty", "unset CUDA_VISIBLE_DEVICES"),
    (under(NVIDIA, CUDA_VISIBLE_DEVICES="-1"), "hidden", "=-1", "unset"),
    (under(NVIDIA, CUDA_VISIBLE_DEVICES="1,0"), "hidden", "=1,0", "unset"),
    (under(NVIDIA, CUDA_VISIBLE_DEVICES="GPU-ffff"), "hidden", "GPU-ffff", "unset"),
    (under(AMD, GPU_DEVICE_ORDINAL="3"), "hidden", "=3", "GPU_DEVICE_ORDINAL"),
    (under(INTEL, ZE_AFFINITY_MASK="1.0"), "hidden", "=1.0", "ZE_AFFINITY_MASK"),
    (under(entry(INTEL, is_heeded=False), OCL_ICD_VENDORS="/x"), "hidden", "=/x", "unset OCL_ICD_VENDORS"),
    (under(node(NVIDIA, "/dev/nvidia0", Access.WITHHELD), SLURM_JOB_ID="1"), "hidden", "job", "--gres=gpu:1"),
    (NVIDIA._replace(is_under_run=True), "hidden", "clpolicy run", "--unset"),
    (under(AMD, GPU_DEVICE_ORDINAL=""), "hidden", "is empty", "unset GPU_DEVICE_ORDINAL"),
    # The kernel's module for each chip, and what keeps it out.
    (unbound(INTEL, chip=BATTLEMAGE), "no-kernel-driver", "bound", "modprobe xe"),
    (unbound(INTEL, "xe", chip=BATTLEMAGE), "no-kernel-driver", "xe is loaded", "why xe refused"),
    (unbound(INTEL, "xe"), "no-kernel-driver", "bound", "modprobe i915"),
    (unbound(AMD, chip=0x6779), "no-kernel-driver", "bound", "modprobe radeon"),
    (unbound(PI), "no-kernel-driver", "bound", "modprobe v3d"),
    (kernel(UNLOADED, blacklisted=PRIME), "no-kernel-driver", "blacklist-nvidia.conf", "prime-select on-demand"),
    (kernel(unbound(AMD), blacklisted=NOMODESET), "no-kernel-driver", "nomodeset", "take `nomodeset` out"),
    (kernel(UNLOADED, modules={"bbswitch": ""}), "no-kernel-driver", "switched off", "Bumblebee"),
    (kernel(card(NVIDIA, chip=BLACKWELL), modules={"nvidia": "580.1"}, is_nvidias_open=False), "wrong-kernel-driver", "closed kernel module", "open kernel modules"),
    (kernel(card(NVIDIA, chip=PASCAL), is_nvidias_open=True), "wrong-kernel-driver", "open kernel module", "closed kernel modules"),
    (card(NOUVEAU, chip=BLACKWELL), "wrong-kernel-driver", "nouveau", "570, with its open"),
    (node(NVIDIA, "/dev/nvidiactl"), "no-device-node", "nvidiactl", "nvidia-modprobe -c 255"),
    (node(NVIDIA, "/dev/nvidia0", Access.FORBIDDEN, mode=0o600), "permission", "0600", "NVreg_DeviceFileMode"),
    (node(NVIDIA, "/dev/nvidia-uvm", Access.FORBIDDEN, mode=0o600), "permission", "0600", "nvidia-modprobe -u"),
    (alone(MESA, MALI.cards[0]), "wrong-kernel-driver", "needs panfrost or panthor", "install the libmali"),
    (unbound(MALI), "no-kernel-driver", "needs Arm's own", "board maker's kernel"),
    (kernel(card(UNLOADED, kernel_driver="nouveau"), is_locked_down=True), "wrong-kernel-driver", "is installed, but", "must be signed"),
    (kernel(bare(UNLOADED), blacklisted=PRIME), "no-kernel-driver", "blacklist nvidia", "If the module is not installed"),
    (card(UNLOADED, chip=PASCAL), "no-kernel-driver", "bound", "closed kernel modules"),
    (under(bare(node(AMD, "/dev/kfd")), Sandbox.FLATPAK), "no-opencl-driver", "in this Flatpak", "publisher"),
    # An older copy of a library.
    (under(entry(AMD, failure=OLD), LD_LIBRARY_PATH="/x:/app/"), "driver-not-loaded", "puts that copy first", "take /app off"),
    (entry(AMD, failure=OLD), "driver-not-loaded", "too old", "update /app/libstdc++.so.6"),
    (entry(AMD, failure=OLD._replace(old_library="/lib/x86_64-linux-gnu/libc.so.6")), "driver-not-loaded", "too old", "made for this system"),
    (on(entry(AMD, failure=OLD), package_folder="/app"), "driver-not-loaded", "too old", "libstdc++.so.6 must be newer, or left out; the fault is the AppImage's"),
    (entry(library(AMD, shadowing=("/app/libz.so.1",)), failure=CRASH), "driver-not-loaded", "gives it /app/libz.so.1", "/app taken off"),
    (under(entry(NVIDIA, library=STALE), LD_LIBRARY_PATH="/app"), "version-mismatch", STALE.path, f"move {STALE.path}"),
    # Boards, phones, WSL and Nix.
    (alone(bare(NVIDIA), board("nvidia,ga10b", "gk20a")), "unsupported", "Jetson", "PoCL with CUDA"),
    (alone(NVIDIA, board("nvidia,ga10b", "gk20a")), "unsupported", "Jetson", "packages for PCs"),
    (entry(AMD, failure=CRASH)._replace(printed="no queue"), "driver-not-loaded", "printed: no queue", "reinstall"),
    (PI, "driver-not-enabled", "is not set", "RUSTICL_ENABLE=v3d`"),
    (under(PI, RUSTICL_ENABLE="llvmpipe"), "driver-not-enabled", "llvmpipe", "RUSTICL_ENABLE=llvmpipe,v3d"),
    (under(PI, RUSTICL_ENABLE="r600"), "driver-not-enabled", "r600", "RUSTICL_ENABLE=r600,v3d"),
    (on(PI, "debian", "12"), "driver-not-enabled", "is not set", "needs Mesa 24.2"),
    (alone(MESA, board("apple,agx-t8103", "asahi")), "driver-not-enabled", "is not set", "=asahi"),
    (closed(PI, RENDER), "permission", "group render", "usermod"),
    (PHONE, "no-opencl-driver", "/vendor/lib64", "device's maker"),
    (PHONE._replace(libraries=(VENDORS_OWN,)), "not-registered", VENDORS_OWN.path, "/vendor/lib64 first"),
    (under(PHONE._replace(libraries=(VENDORS_OWN,)), LD_LIBRARY_PATH="/vendor/lib64"), "unknown", "names its folder", "loader"),
    (PHONE._replace(libraries=(SharedLibrary("/vendor/lib64/egl/libGLES_mali.so"),)), "not-registered", "libGLES_mali", ".icd file"),
    (on(PHONE._replace(libraries=(VENDORS_OWN,)), "ubuntu", is_android=True), "unsupported", "built for Android", "Termux"),
    (under(node(WSL, "/dev/dxg"), Sandbox.CONTAINER), "no-device-node", "WSL 2", "--device /dev/dxg"),
    (under(WSL._replace(has_windows_libraries=False), Sandbox.CONTAINER), "driver-not-loaded", "libdxcore", "-v /usr/lib/wsl"),
    (bare(WSL), "no-opencl-driver", "Intel", "`intel-opencl-icd`"),
    (on(closed(AMD, RENDER), "nixos"), "permission", "render", "extraGroups"),
    (entry(AMD, file=f"{NIXOS_VENDORS}/a.icd", is_heeded=False), "not-registered", "reads only", f"OCL_ICD_VENDORS={NIXOS_VENDORS}`"),
    (entry(AMD, failure=Failure("", True, "libnuma.so.1"))._replace(loader_folder=NIXOS_VENDORS), "driver-not-loaded", "libnuma", "from Nix"),
    (on(under(entry(AMD, is_heeded=False), OCL_ICD_VENDORS="/app/etc"), package_folder="/app"), "not-registered", "/app/etc", "AppImage's"),
    (on(bare(INTEL), "ubuntu", "24.04", package_folder="/app"), "no-opencl-driver", "Intel", "apt install"),
    # None of these shows a broken link.
    (under(NVIDIA, CUDA_VISIBLE_DEVICES="0"), "unknown", "nothing was found", "dmesg"),
    (under(NVIDIA, CUDA_VISIBLE_DEVICES="GPU-ab"), "unknown", "/dev/nvidia0", "dmesg"),
    (under(AMD, CUDA_VISIBLE_DEVICES=""), "unknown", "amdgpu", "ROCm"),
    (NVIDIA, "unknown", "nothing was found", "modprobe -r nvidia_uvm"),
    (INTEL, "unknown", "nothing was found", "newer kernel"),
    (library(INTEL, shadowing=("/app/libz.so.1",)), "unknown", "nothing was found", "/app taken off"),
    (under(alone(MESA, board("qcom,adreno", "adreno")), RUSTICL_ENABLE="msm"), "unknown", "adreno", "Mesa 24.3"),
    (WSL, "unknown", "/dev/dxg can be opened", "driver on Windows"),
    (card(WSL, vendor="amd"), "unknown", "WSL 2", "on Windows"),
    (alone(MESA, board("img,img-axe", "powervr")), "unknown", "kernel driver powervr", "ask the maker"),
    (alone(MALI, board("arm,mali-400", "mali")), "unknown", "knows no OpenCL driver", "ask the maker"),
    (alone(MESA, board("qcom,kgsl-3d0", "kgsl-3d")), "unknown", "kgsl-3d", "ask the maker"),
    (card(INTEL, chip=0x9B41)._replace(printed="BAR too\nsmall"), "unknown", "BAR too small", "dmesg"),
    (entry(MALI, failure=Failure("returned -6", False)), "unknown", "returned -6", "dmesg"),
    (kernel(card(NVIDIA, kernel_driver=None, chip=None), modules=None), "unknown", "opened", "dmesg"),
]  # fmt: skip


@pytest.mark.parametrize(("system", "cause", "evidence", "fix"), CASES)
def test_the_first_broken_link_is_the_cause(system, cause, evidence, fix):
    (missing,) = missing_gpus(system, [])
    assert (missing.cause, evidence in missing.evidence, fix in missing.fix) == (cause, True, True)
    assert "reinstall" not in missing.fix or cause not in ("hidden", "permission")


def backticked(text):
    return re.findall("`([^`]*)`", text)


def is_advised(words):
    """Whether some words are a command of the table, with its blanks filled in."""
    for command in vars(advice).values():
        if isinstance(command, advice.Advice) and command.source:
            pattern = re.escape(command.template).replace(r"\{sudo\}", "(sudo )?")
            if re.fullmatch(re.sub(r"\\\{\w+\\\}", r"\\S+", pattern), words):
                return True
    return False


@pytest.mark.parametrize("sandbox", [None, *Sandbox])
def test_each_command_is_from_the_table_and_fits_the_place(sandbox):
    for system, *_ in CASES:
        if system.is_under_run or system.place.is_android:
            continue
        (missing,) = missing_gpus(under(system, sandbox, **system.variables), [])
        quoted = [words for words in backticked(missing.fix) if " " in words]
        commands = [words for words in quoted if not words.startswith(("KERNEL==", "blacklist "))]
        assert all(map(is_advised, commands)), missing.fix
        if sandbox:  # Nothing tells which distribution the host has.
            assert not re.search("ubuntu-drivers|prime-select|usermod", missing.fix)
        if sandbox in (Sandbox.SNAP, Sandbox.FLATPAK):
            here = missing.fix.partition("on the host")[0]
            assert not re.search(r"sudo|conda|(?<!neither )\b(re)?install\b", here), missing.fix


def test_a_path_stays_one_word_in_a_command():
    path = "/opt/my gpu/$(reboot)';/libmali.so"
    (missing,) = missing_gpus(MALI._replace(libraries=(SharedLibrary(path),), registrations=()), [])
    assert shlex.split(backticked(missing.fix)[1])[:3] == ["echo", path, "|"]


@pytest.mark.parametrize(
    ("cards", "listed", "missing"),
    [
        (PI.cards, [gpu("V3D 7.1", vendor="mesa")], []),
        ((*PI.cards, AMD_CARD), [gpu("gfx1100", pci=AMD_CARD.pci)], ["broadcom"]),
        ((*PI.cards, AMD_CARD), [gpu("V3D 7.1")], ["amd"]),
        (card(WSL, vendor="unknown").cards, [gpu("Intel Arc A770")], []),
    ],
)
def test_a_boards_gpu_is_recognised_whatever_maker_its_driver_names(cards, listed, missing):
    found = diagnoses(PI._replace(cards=cards), machine_of(*listed).devices)
    assert [card.vendor for card in found] == missing


def test_a_driver_that_only_waits_for_its_variable_goes_before_one_that_dropped_the_chip():
    both = card(AMD, gfx=80003)._replace(registrations=AMD.registrations + MESA.registrations)
    assert missing_gpus(both, [])[0].cause == "driver-not-enabled"


def test_a_container_with_one_card_hides_the_others():
    other = Card("intel", "0000:00:02.0", 0x46A6, None, "i915", RENDER)
    system = under(NVIDIA._replace(cards=(*NVIDIA.cards, other)), Sandbox.CONTAINER)
    listed = machine_of(gpu("NVIDIA RTX", pci="0000:01:00.0")).devices
    assert [(m.vendor, m.cause) for m in missing_gpus(system, listed)] == [("intel", "hidden")]


@pytest.mark.parametrize(
    ("cards", "listed", "missing"),
    [
        (["0000:03:00.0", "0000:04:00.0"], ["0000:04:00.0"], ["0000:03:00.0"]),
        (["0000:03:00.0", "0000:04:00.0"], [None, None], []),
        (["0001:02:00.0", "0002:02:00.0"], ["0000:02:00.0"] * 2, []),  # AMD gives no domain
        (["0000:03:00.0", "0000:04:00.0"], ["0000:03:00.0", "0000:03:00.1"], ["0000:04:00.0"]),
        (["0000:03:00.0"], ["0000:99:00.0"], []),  # a virtual machine's driver may tell another
    ],
)
def test_cards_are_matched_by_address_and_else_by_count(cards, listed, missing):
    system = AMD._replace(cards=tuple(AMD_CARD._replace(pci=pci) for pci in cards))
    devices = machine_of(*(gpu("gfx1100", pci=pci) for pci in listed)).devices
    assert [card.pci for card in diagnoses(system, devices)] == missing


def test_a_gpu_with_no_address_is_taken_for_the_card_that_has_nothing_against_it():
    unbound = AMD_CARD._replace(pci="0000:01:00.0", kernel_driver=UNBOUND, node=None)
    system = AMD._replace(cards=(unbound, AMD_CARD))
    assert list(diagnoses(system, machine_of(gpu("gfx1100")).devices)) == [unbound]


UNREGISTERED = NVIDIA._replace(registrations=())
VENDORS = "/etc/OpenCL/vendors"


def disabled(system, file, name=""):
    return system._replace(disabled=(DisabledFile(f"{VENDORS}/{file}", name),))


def on_disk(*paths, **more):
    return UNREGISTERED._replace(libraries=tuple(SharedLibrary(path, **more) for path in paths))


@pytest.mark.parametrize(
    ("system", "added", "evidence"),
    [
        (UNREGISTERED, NVIDIA_LIBRARY, "no file in"),
        (disabled(UNREGISTERED, "nvidia.icd"), None, f"switched off: {VENDORS}/nvidia.icd is empty"),
        (disabled(UNREGISTERED, "old", "libnvidia-opencl.so.1"), None, f"does not read {VENDORS}/old"),
        (disabled(entry(NVIDIA, is_heeded=False, file="/env/x.icd"), "nvidia.icd"), None, "switched off"),
        (disabled(entry(NVIDIA, is_heeded=False), "x.icd~", NVIDIA_LIBRARY), NVIDIA_LIBRARY, "reads only"),
        (disabled(UNREGISTERED, "amdocl64.icd.off", "libamdocl64.so"), NVIDIA_LIBRARY, "no file in"),
        (disabled(NVIDIA, "nvidia.icd.dpkg-old", NVIDIA_LIBRARY), None, "nothing was found"),
        (on_disk(f"{NVIDIA_LIBRARY}.disabled"), None, "switched off: its library was renamed"),
        (on_disk(f"{NVIDIA_LIBRARY}.bak", NVIDIA_LIBRARY), NVIDIA_LIBRARY, "no file in"),
        (on_disk(NVIDIA_LIBRARY, open_to_others="/usr/lib"), None, "other users can change /usr/lib"),
        (entry(library(NVIDIA, open_to_others="/usr"), is_heeded=False), None, "can change /usr"),
        (disabled(MESA._replace(libraries=AMD.libraries + MESA.libraries), "amdocl64.icd"), None, "RUSTICL_ENABLE"),
    ],
)  # fmt: skip
def test_an_unregistered_driver_is_offered_only_where_that_is_safe(system, added, evidence):
    (diagnosis,) = diagnoses(system, []).values()
    assert (diagnosis.unregistered, evidence in diagnosis.evidence) == (added, True)
