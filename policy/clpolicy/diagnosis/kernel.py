"""Test that a kernel driver has taken a card, and that the OpenCL driver can work with that one.

A *card* is one GPU as the kernel shows it. Linux *binds* one kernel driver to each card, and a
kernel driver comes in a *module*, which must be loaded first.

`right_driver_is_bound` is a *link*: one of the tests that `chains.py` makes in order, to find why
OpenCL does not list a card. Its `Inquiry` holds that card and one OpenCL driver. The kernel is the
host's, so a fix for it is worded for the host, also where the program runs in a sandbox.
"""

from __future__ import annotations

from posixpath import basename
from typing import NamedTuple

from ..machines.missing_gpu import Cause
from ..text import quote, series
from . import advice
from .cards import UNBOUND
from .inquiry import Diagnosis, Inquiry
from .installing import fix_for_no_driver
from .known_drivers import MALI, MESA_DRIVERS, NVIDIA, RUSTICL, drivers_for_card
from .nvidia_module import driver_needed_by, install_nvidias_kernel_driver
from .pci_ids import module_of, nvidia_family
from .places import NIXOS, Place
from .system import Blacklisting

# These kernel drivers only reserve a card, so that it can be passed through to a virtual machine.
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "pciback")
# Ubuntu's `prime-select` writes this file to switch a laptop's NVIDIA card off.
_FILE_OF_PRIME_SELECT = "blacklist-nvidia.conf"


class _Explanation(NamedTuple):
    """The words of a diagnosis, before its cause is set and its fix is directed to the host."""

    evidence: str
    fix: str


def right_driver_is_bound(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a card that has no kernel driver, or one that the OpenCL driver cannot use.

    Returns None if the kernel driver is a suitable one, or if it is not known.
    """
    bound = inquiry.card.kernel_driver
    if bound is None or bound in inquiry.driver.kernel_drivers:
        return None
    if bound != UNBOUND:
        return _diagnose_wrong_driver(inquiry, bound)

    evidence, fix = _why_unbound(inquiry)
    return Diagnosis(Cause.NO_KERNEL_DRIVER, evidence, inquiry.place.on_the_host(fix))


def _why_unbound(inquiry: Inquiry) -> _Explanation:
    """Explain why no kernel driver has taken the card."""
    evidence = "no kernel driver is bound to it"
    dmesg = advice.DMESG.fill_in(inquiry.place.host)

    # Linux has modules of its own for Mali GPUs. But if Arm's library is the one that is installed,
    # advising those would not help, because that library cannot use them.
    if inquiry.driver is MALI and inquiry.is_present:
        evidence += f", and {MALI.name} needs Arm's own"
        fix = f"use the board maker's kernel, and read in {dmesg} why its module fails"
        return _Explanation(evidence, fix)

    module = module_of(inquiry.card)
    if module is None:
        fix = f"read in {dmesg} why none took it; it may need a newer kernel"
        return _Explanation(evidence, fix)

    if inquiry.system.kernel.has(module):
        evidence += f", though the module {module} is loaded"
        fix = f"read in {dmesg} why {module} refused it; it may need a newer driver"
        return _Explanation(evidence, fix)

    return _why_not_loaded(inquiry, module, evidence)


def _why_not_loaded(inquiry: Inquiry, module: str, evidence: str) -> _Explanation:
    """Explain why ``module`` is not loaded. What is found is added to ``evidence``."""
    # If NVIDIA's library is absent, its module probably is too. From a sandbox the host's
    # libraries cannot be seen, so there the absence shows nothing.
    seems_not_installed = (
        inquiry.driver is NVIDIA and not inquiry.libraries and not inquiry.place.sandbox
    )

    kept_off = _why_kept_off(inquiry, module)
    if kept_off:
        fix = kept_off.fix
        if seems_not_installed:
            fix += f". If the module is not installed, {install_nvidias_kernel_driver(inquiry)}"
        return _Explanation(f"{evidence}; {kept_off.evidence}", fix)

    if seems_not_installed:
        fix = install_nvidias_kernel_driver(inquiry)
    else:
        fix = _load_the_module(inquiry, module)

    if inquiry.system.kernel.is_locked_down:
        evidence += "; this kernel loads only signed modules, as under Secure Boot"
        fix += "; a module that was built here must be signed, or Secure Boot turned off"
    return _Explanation(evidence, fix)


def _load_the_module(inquiry: Inquiry, module: str) -> str:
    """Return the fix that loads ``module`` by hand, with a hint of what the chip may need."""
    modprobe = advice.MODPROBE.fill_in(inquiry.place.host, module=module)
    dmesg = advice.DMESG.fill_in(inquiry.place.host)
    fix = f"run {modprobe}, and read in {dmesg} why it fails"
    if inquiry.driver is not NVIDIA:
        return f"{fix}; the chip may need a newer kernel"

    family = nvidia_family(inquiry.card)
    if family:
        return f"{fix}; the chip needs {driver_needed_by(family)}"
    return fix


def _why_kept_off(inquiry: Inquiry, module: str) -> _Explanation | None:
    """Explain what keeps ``module`` from loading, as is often arranged to save power.

    Returns None if nothing is seen to do so.
    """
    kernel = inquiry.system.kernel
    signs = []
    remedies = []

    blacklisting = kernel.blacklisted.get(module)
    if blacklisting:
        line = quote(blacklisting.line)
        signs.append(f"{line} in {blacklisting.where} keeps the module {module} from loading")
        remedies.append(_undo_blacklisting(blacklisting, inquiry.place.host))

    # Bumblebee uses bbswitch to keep a laptop's NVIDIA card off until a program asks for it.
    uses_bbswitch = module == "nvidia" and kernel.has("bbswitch")
    if uses_bbswitch:
        signs.append("the module bbswitch is loaded, which can keep the card switched off")
        remedies.append("stop using bbswitch")

    if not signs:
        return None
    fix = f"to have the card in use, {', '.join(remedies)}, and reboot"
    if uses_bbswitch:
        fix = f"start the program through Bumblebee, if you use that. Or, {fix}"
    return _Explanation(", and ".join(signs), fix)


def _undo_blacklisting(blacklisting: Blacklisting, host: Place) -> str:
    """Say how to remove a blacklisting. A generated one must be removed through its generator."""
    line = quote(blacklisting.line)
    if host.distribution == "ubuntu" and basename(blacklisting.where) == _FILE_OF_PRIME_SELECT:
        return f"run {advice.PRIME_SELECT.fill_in(host)}"
    if host.distribution == NIXOS:
        return f"take what gives {line} out of the system's configuration"
    return f"take {line} out of {blacklisting.where}"


def _diagnose_wrong_driver(inquiry: Inquiry, bound: str) -> Diagnosis:
    """Diagnose a card whose kernel driver, ``bound``, is of no use to the OpenCL driver."""
    wanted = series(_suitable_kernel_drivers(inquiry), "or")
    evidence = f"its kernel driver is {bound}, and {inquiry.driver.name} needs {wanted}"

    # If another OpenCL driver works with this kernel driver, the kernel can stay as it is.
    for other_driver in drivers_for_card(inquiry.card):
        if bound in other_driver.kernel_drivers:
            fix = fix_for_no_driver(inquiry._replace(driver=other_driver))
            return Diagnosis(Cause.WRONG_KERNEL_DRIVER, evidence, fix)

    if bound in _PASSTHROUGH_DRIVERS:
        evidence = f"its kernel driver is {bound}, which keeps it for a virtual machine"
        fix = (
            f"use it inside that machine; or take it out of {bound}'s settings, on the kernel's "
            "command line or in /etc/modprobe.d, and reboot"
        )
    elif inquiry.driver is NVIDIA and inquiry.libraries and not inquiry.place.sandbox:
        evidence += ". NVIDIA's driver is installed, but its module has not taken the card"
        evidence, fix = _why_not_loaded(inquiry, "nvidia", evidence)
        fix += f". If only {bound} is in its way, blacklist {bound} and reboot"
    elif inquiry.driver is NVIDIA:
        fix = install_nvidias_kernel_driver(inquiry)
    else:
        fix = f"if {wanted} serves this chip, have the kernel bind that to it in place of {bound}"
    return Diagnosis(Cause.WRONG_KERNEL_DRIVER, evidence, inquiry.place.on_the_host(fix))


def _suitable_kernel_drivers(inquiry: Inquiry) -> list[str]:
    """Return the kernel drivers with which the OpenCL driver could list the card."""
    mesa_driver = MESA_DRIVERS.get(module_of(inquiry.card) or "")
    if inquiry.driver is not RUSTICL or not mesa_driver:
        return list(inquiry.driver.kernel_drivers)

    # Mesa works with the kernel drivers of many makers. Name only those for this kind of card.
    return [name for name, other in MESA_DRIVERS.items() if other.name == mesa_driver.name]
