"""The table of commands that the fix for a missing GPU may tell its reader to type.

A wrong command is worse than none. So each row names the source that confirms its command, and a
fix for which there is no such source is given in words. The modules of this folder take their
commands from here, and a test checks that they do. The names of packages have a table and sources
of their own, in `packages.py`.
"""

from __future__ import annotations

import shlex
from typing import NamedTuple

from .places import Place


class Advice(NamedTuple):
    """A shell command with blanks, and the source that confirms it."""

    # The command, with its blanks in braces. `{sudo}` stands before each program that needs root.
    template: str
    # The manual or the source code in which the command was looked up. Users are not shown this.
    source: str

    def fill_in(self, place: Place, **values: object) -> str:
        """Return the command in backticks, with ``values`` in its blanks.

        Each value is quoted, so that a shell takes it for one word, whatever it holds. The command
        has no ``sudo`` if ``place`` says that the user is root.

        >>> MAKE_READABLE.fill_in(Place(), path="/my drivers")
        "`sudo chmod a+rX '/my drivers'`"
        """
        words = {name: shlex.quote(str(value)) for name, value in values.items()}
        sudo = "" if place.is_root else "sudo "
        return f"`{self.template.format(sudo=sudo, **words)}`"


# Packages.
APT_INSTALL = Advice("{sudo}apt install {package}", "apt(8)")
APT_REINSTALL = Advice("{sudo}apt install --reinstall {package}", "apt-get(8)")
DNF_INSTALL = Advice("{sudo}dnf install {package}", "dnf5's manual, `install`")
DNF_REINSTALL = Advice("{sudo}dnf reinstall {package}", "dnf5's manual, `reinstall`")
PACMAN_INSTALL = Advice("{sudo}pacman -S {package}", "pacman(8); it also reinstalls")
OSTREE_INSTALL = Advice("rpm-ostree install {package}", "Silverblue's manual, Getting Started")
CONDA_SYSTEM_DRIVERS = Advice("conda install -c conda-forge ocl-icd-system", "pyopencl's manual")

# The kernel. The first two commands are safe to advise for NVIDIA's driver, because each looks up
# the card's own PCI id to find a driver that runs the card.
UBUNTU_DRIVERS = Advice("{sudo}ubuntu-drivers install", "Ubuntu Server's manual, NVIDIA drivers")
NVIDIA_DETECT = Advice("nvidia-detect", "apt-cache, on Debian 11, 12 and 13")
PRIME_SELECT = Advice("{sudo}prime-select on-demand", "the source of Ubuntu's nvidia-prime")
MODPROBE = Advice("{sudo}modprobe {module}", "modprobe(8)")
RELOAD_MODULE = Advice("{sudo}modprobe -r {module} && {sudo}modprobe {module}", "modprobe(8)")
DMESG = Advice("{sudo}dmesg", "dmesg(1)")
NVIDIA_NODES = Advice("{sudo}nvidia-modprobe -c {minor}", "nvidia-modprobe's option-table.h")
NVIDIA_UVM = Advice("{sudo}nvidia-modprobe -u -c 0", "nvidia-modprobe's option-table.h")

# Files, groups and variables.
MAKE_READABLE = Advice("{sudo}chmod a+rX {path}", "chmod(1)")
MAKE_USABLE = Advice("{sudo}chmod a+rw {path}", "chmod(1)")
MAKE_FOLDER = Advice("{sudo}mkdir -p {path}", "mkdir(1)")
WRITE_LINE = Advice("echo {line} | {sudo}tee {path}", "tee(1)")
JOIN_GROUP = Advice("{sudo}usermod -aG {group} $USER", "ROCm's manual, Prerequisites")
ENTER_GROUP = Advice("newgrp {group}", "newgrp(1)")
EXPORT = Advice("export {name}={value}", "sh(1)")
UNSET = Advice("unset {name}", "sh(1)")

# Containers, sandboxes and schedulers.
_NVIDIAS_TOOLKIT = "the manual of NVIDIA's Container Toolkit"
DOCKER_NVIDIA = Advice("docker run --gpus all", _NVIDIAS_TOOLKIT)
DOCKER_NVIDIA_COMPUTE = Advice(
    "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility", _NVIDIAS_TOOLKIT
)
DOCKER_ROCM = Advice("docker run --device /dev/kfd --device /dev/dri", "ROCm's manual, Docker")
DOCKER_DEVICE = Advice("docker run --device {path}", "Docker's manual, `container create`")
DOCKER_GROUP = Advice("docker run --group-add {gid}", "Docker's manual, `container create`")
DOCKER_WSL = Advice(
    "docker run --device /dev/dxg -v /usr/lib/wsl:/usr/lib/wsl -e LD_LIBRARY_PATH=/usr/lib/wsl/lib",
    "Microsoft's WSLg, samples/container/Containers.md",
)
FLATPAK_UPDATE = Advice("flatpak update", "Flatpak's manual, Using Flatpak")
FLATPAK_DEVICES = Advice("flatpak override --user --device=all {app}", "flatpak-override(1)")
FLATPAK_WITH = Advice("flatpak run --env={name}={value} {app}", "flatpak-run(1)")
SNAP_CONNECT = Advice("{sudo}snap connect {snap}:opengl", "Snapcraft's manual, opengl interface")
SLURM_GPU = Advice("srun --gres=gpu:1", "Slurm's manual, Generic Resource Scheduling")
