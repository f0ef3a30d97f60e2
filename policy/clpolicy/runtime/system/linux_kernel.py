"""Read what Linux says of the GPUs' kernel modules: which are loaded, and which are kept out.

`linux_gpu_stack.py` calls `read_kernel`, as part of finding why OpenCL does not list a GPU. A
module is *blacklisted* if a setting keeps it from loading at boot. All files are read through a
`Root`, which stands for ``/``, so that tests can supply the files of a pretend computer.
"""

from __future__ import annotations

import re

from ...diagnosis.system import Blacklisting, Kernel
from .root import Root

# The modules that a diagnosis may ask about. All others are left out of the result.
_MODULES = (
    "nvidia", "nvidia_uvm", "bbswitch", "amdgpu", "radeon", "i915", "xe", "panfrost", "panthor",
    "v3d", "msm", "asahi",
)  # fmt: skip
# Each of these may have a folder modprobe.d with settings.
_FOLDERS_OF_MODPROBE = ("/etc", "/run", "/usr/lib", "/lib")
# On the kernel's command line, each of these takes a list of modules to blacklist.
_BLACKLIST_OPTIONS = ("modprobe.blacklist", "module_blacklist")


def read_kernel(root: Root, wants_nvidias_package: bool) -> Kernel:
    """Return the state of the GPUs' kernel modules.

    `Kernel.is_nvidias_for_servers` says whether NVIDIA's driver is from Ubuntu's ``-server``
    packages. It is looked up only if ``wants_nvidias_package`` is set, because that means searching
    the long list of installed packages.
    """
    # This line names the version of NVIDIA's running module, and says "Open" of the open module.
    nvidias_banner = root.text("/proc/driver/nvidia/version")
    is_nvidias_open = None
    if "Kernel Module" in nvidias_banner:
        is_nvidias_open = " Open " in nvidias_banner

    is_nvidias_for_servers = False
    if wants_nvidias_package:
        is_nvidias_for_servers = bool(root.glob("/var/lib/dpkg/info/*nvidia*-server*"))

    # This file lists the modes of lockdown, with the active one in brackets.
    lockdown = root.text("/sys/kernel/security/lockdown")
    return Kernel(
        modules=_loaded_modules(root, nvidias_banner),
        blacklisted=_blacklisted_modules(root),
        is_locked_down="[integrity]" in lockdown or "[confidentiality]" in lockdown,
        is_nvidias_open=is_nvidias_open,
        is_nvidias_for_servers=is_nvidias_for_servers,
    )


def _loaded_modules(root: Root, nvidias_banner: str) -> dict[str, str] | None:
    """Return each loaded module's version, which may be empty. None if the modules are hidden."""
    if not root.has("/sys/module"):
        return None

    versions = {}
    for name in _MODULES:
        if root.has(f"/sys/module/{name}"):
            versions[name] = root.text(f"/sys/module/{name}/version")

    # If /sys gives no version for NVIDIA's loaded module, take the version from the banner.
    in_the_banner = re.search(r" ([0-9]{3}\.[0-9.]+) ", nvidias_banner)
    if in_the_banner and versions.get("nvidia") == "":
        versions["nvidia"] = in_the_banner[1]
    return versions


def _blacklisted_modules(root: Root) -> dict[str, Blacklisting]:
    """Return one setting that blacklists each such module. The kernel's command line goes first."""
    blacklistings: dict[str, Blacklisting] = {}
    for word in root.text("/proc/cmdline").split():
        for name in _modules_blacklisted_by(word):
            blacklistings[name] = Blacklisting("the kernel's command line", word)

    for folder in _FOLDERS_OF_MODPROBE:
        for path in root.glob("modprobe.d/*.conf", inside=folder):
            for name in re.findall(r"(?m)^[ \t]*blacklist[ \t]+(\S+)", root.text(path)):
                blacklistings.setdefault(name, Blacklisting(path, f"blacklist {name}"))
    return {name: blacklistings[name] for name in _MODULES if name in blacklistings}


def _modules_blacklisted_by(word: str) -> list[str]:
    """Return the modules that one word of the kernel's command line keeps from working."""
    # This stops every graphics driver that is part of Linux, which NVIDIA's is not.
    if word == "nomodeset":
        return [name for name in _MODULES if name != "nvidia"]

    option, _, value = word.partition("=")
    if option in _BLACKLIST_OPTIONS:
        return value.split(",")
    return []
