"""Find out where this process runs: on which distribution, and in which sandbox or package.

The result is a `Place`. It decides how the fix for a missing GPU or a broken driver is worded, so
`linux_gpu_stack.py` and `drivers/fixes.py` call `read_place`. A *sandbox* is a container, a Flatpak
or a snap, which stands between the program and the *host* whose kernel it uses. A *package* is a
snap or an AppImage, whose files the user cannot change.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping

from ...diagnosis.places import NIXOS, Place, Sandbox
from .root import Root

_ANDROIDS_FILES = ("/system/build.prop", "/vendor/lib64/libOpenCL.so")
# systemd makes this folder on every system that it starts.
_STARTED_BY_SYSTEMD = "/run/systemd/system"
# If systemd finds itself in a container, it writes the kind into this file, such as "lxc".
_CONTAINER_KIND_FILE = "/run/systemd/container"
_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
# These tell NVIDIA's container toolkit which GPUs and libraries to pass into a container.
_VARIABLES_OF_NVIDIAS_TOOLKIT = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES")
# This pattern finds the systems that come as a read-only image, by words of their ID or VARIANT_ID.
_IMAGES = r"steamos|ubuntu-core|microos|aeon|kalpa|bazzite|silverblue|kinoite|coreos|atomic"
# Most images that are built with OSTree also have this file.
_BOOTED_BY_OSTREE = "/run/ostree-booted"
# A system such as Linux Mint takes its packages from a release of Ubuntu, and gives that release's
# code name as UBUNTU_CODENAME. For our advice, it is that release.
_UBUNTU_RELEASES = {"jammy": "22.04", "noble": "24.04", "questing": "25.10", "resolute": "26.04"}


def read_place(environ: Mapping[str, str], root: Root) -> Place:
    """Return the place of a process that has the variables ``environ``, and sees ``root`` as /.

    On a system other than Linux, the place names no distribution.
    """
    if sys.platform == "win32":
        return Place()

    os_release = _read_os_release(root)
    distribution = os_release.get("ID", "")
    release = os_release.get("VERSION_ID", "")
    id_and_variant = f"{distribution} {os_release.get('VARIANT_ID', '')}"
    ubuntu_codename = os_release.get("UBUNTU_CODENAME", "")
    if root.has("/etc/NIXOS"):
        distribution = NIXOS
    elif ubuntu_codename in _UBUNTU_RELEASES:
        distribution = "ubuntu"
        release = _UBUNTU_RELEASES[ubuntu_codename]

    sandbox = _sandbox(environ, root)
    package_folder = environ["SNAP"] if sandbox is Sandbox.SNAP else _appimage_folder(environ, root)
    return Place(
        distribution,
        release,
        relatives=tuple(os_release.get("ID_LIKE", "").split()),
        is_an_image=root.has(_BOOTED_BY_OSTREE) or bool(re.search(_IMAGES, id_and_variant)),
        sandbox=sandbox,
        package_folder=package_folder.rstrip("/") or None,
        is_root=os.geteuid() == 0,
        is_android=_is_android(environ, root),
    )


def _read_os_release(root: Root) -> dict[str, str]:
    """Return the settings by which a distribution describes itself, without their quotes."""
    text = root.text("/etc/os-release") or root.text("/usr/lib/os-release")
    return dict(re.findall(r"""(?m)^(\w+)=["']?([^"'\r\n]*)""", text))


def _is_android(environ: Mapping[str, str], root: Root) -> bool:
    # The variable's value matters, because developers also set it on a desktop, to other values.
    return environ.get("ANDROID_ROOT") == "/system" or any(map(root.has, _ANDROIDS_FILES))


def _appimage_folder(environ: Mapping[str, str], root: Root) -> str:
    """Return the folder at which this program's AppImage is mounted. It is empty if none is."""
    # Other programs set APPDIR too, so a second sign of an AppImage is needed.
    folder = environ.get("APPDIR", "")
    if "APPIMAGE" in environ or root.has(f"{folder}/AppRun"):
        return folder
    return ""


def _sandbox(environ: Mapping[str, str], root: Root) -> Sandbox | None:
    """Return the sandbox that confines this process, or None if it runs on the host itself."""
    if root.has("/.flatpak-info"):
        return Sandbox.FLATPAK
    if _is_in_a_snap(environ.get("SNAP", ""), root):
        return Sandbox.SNAP
    if _is_in_a_container(environ, root):
        return Sandbox.CONTAINER
    return None


def _is_in_a_container(environ: Mapping[str, str], root: Root) -> bool:
    """Return True if a file or a variable shows that this process runs in a container."""
    if any(map(root.has, _CONTAINER_FILES)) or environ.keys() & _CONTAINER_VARIABLES:
        return True
    # systemd counts WSL as a container. We do not, because the fixes for a container change the
    # command that starts it, and WSL has no such command.
    if root.has(_CONTAINER_KIND_FILE) and root.text(_CONTAINER_KIND_FILE) != "wsl":
        return True
    # NVIDIA's variables may be the only sign of a container, but people also set them on a host.
    # If systemd started this system, it would have reported a container above, so this is a host.
    if environ.keys() & _VARIABLES_OF_NVIDIAS_TOOLKIT:
        return not root.has(_STARTED_BY_SYSTEMD)
    return False


def _is_in_a_snap(folder: str, root: Root) -> bool:
    """Return True if a snap confines this process. ``folder`` is the value of the variable SNAP."""
    if not folder:
        return False
    # A classic snap, such as an editor, is not confined, and hands that variable on to the programs
    # that are started from its terminal.
    description = root.text(f"{folder}/meta/snap.yaml")
    return not re.search(r"(?m)^confinement: *classic", description)
