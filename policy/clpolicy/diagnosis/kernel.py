"""The link between a card and the kernel: a driver must be bound to the card, and the right one.

A fix here is for the host, also where the program runs in a sandbox.
"""

from __future__ import annotations

from posixpath import basename

from ..machines.missing_gpu import Cause
from ..text import quote, series
from . import advised
from .cards import UNBOUND
from .case import Diagnosis, Inquiry
from .installing import install_a_runtime
from .nvidia_module import install_nvidias_kernel_driver, needed_by
from .pci_ids import module_of, nvidia_family
from .places import NIXOS
from .runtimes import MALI, MESA_DRIVERS, NVIDIA, RUSTICL, runtimes_for

_PASSTHROUGH = ("vfio-pci", "pci-stub", "pciback")
_FILE_OF_PRIME_SELECT = "blacklist-nvidia.conf"


def kernel_driver(case: Inquiry) -> Diagnosis | None:
    bound = case.card.kernel_driver
    if bound is None or bound in case.runtime.kernel_drivers:
        return None
    if bound != UNBOUND:
        return _bound_to_another(case, bound)
    evidence, fix = _why_unbound(case)
    return Diagnosis(Cause.NO_KERNEL_DRIVER, evidence, case.place.on_the_host(fix))


def _why_unbound(case: Inquiry) -> tuple[str, str]:
    """Return the evidence and the fix."""
    kernel, module = case.system.kernel, module_of(case.card)
    dmesg = advised.DMESG.typed(case.place.host)
    evidence = "no kernel driver is bound to it"
    if case.runtime is MALI and case.is_present:  # Linux's own modules are of no use to it.
        evidence += f", and {MALI.name} needs Arm's own"
        return evidence, f"use the board maker's kernel, and read in {dmesg} why its module fails"
    if module is None:
        return evidence, f"read in {dmesg} why none took it; it may need a newer kernel"
    if kernel.has(module):
        evidence += f", though the module {module} is loaded"
        return evidence, f"read in {dmesg} why {module} refused it; it may need a newer driver"
    return _why_not_loaded(case, module, evidence)


def _why_not_loaded(case: Inquiry, module: str, evidence: str) -> tuple[str, str]:
    """Add to the evidence what is known of a module that is not loaded, and return the fix too."""
    host = case.place.host
    # From a sandbox, the host's libraries cannot be seen.
    seems_absent = case.runtime is NVIDIA and not case.libraries and not case.place.sandbox
    if kept_off := _kept_off(case, module):
        sign, fix = kept_off
        if seems_absent:
            fix += f". If the module is not installed, {install_nvidias_kernel_driver(case)}"
        return f"{evidence}; {sign}", fix

    modprobe, dmesg = advised.MODPROBE.typed(host, module=module), advised.DMESG.typed(host)
    fix = f"run {modprobe}, and read in {dmesg} why it fails"
    if seems_absent:
        fix = install_nvidias_kernel_driver(case)
    elif case.runtime is not NVIDIA:
        fix += "; the chip may need a newer kernel"
    elif family := nvidia_family(case.card):
        fix += f"; the chip needs {needed_by(family)}"
    if case.system.kernel.is_locked_down:
        evidence += "; this kernel loads only signed modules, as under Secure Boot"
        fix += "; a module that was built here must be signed, or Secure Boot turned off"
    return evidence, fix


def _kept_off(case: Inquiry, module: str) -> tuple[str, str] | None:
    """Return the evidence and the fix if the module is kept from loading, as to save power."""
    kernel, host = case.system.kernel, case.place.host
    signs, steps = [], []
    if blacklisting := kernel.blacklisted.get(module):
        line, where = quote(blacklisting.line), blacklisting.where
        signs.append(f"{line} in {where} keeps the module {module} from loading")
        if host.distribution == "ubuntu" and basename(where) == _FILE_OF_PRIME_SELECT:
            steps.append(f"run {advised.PRIME_SELECT.typed(host)}")
        elif host.distribution == NIXOS:
            steps.append(f"take what gives {line} out of the system's configuration")
        else:
            steps.append(f"take {line} out of {where}")
    if module == "nvidia" and kernel.has("bbswitch"):
        signs.append("the module bbswitch is loaded, which can keep the card switched off")
        steps.append("stop using bbswitch")
    if not signs:
        return None

    fix = f"to have the card in use, {', '.join(steps)}, and reboot"
    if module == "nvidia" and kernel.has("bbswitch"):
        fix = f"start the program through Bumblebee, if you use that. Or, {fix}"
    return ", and ".join(signs), fix


def _bound_to_another(case: Inquiry, bound: str) -> Diagnosis:
    wanted = series(_kernel_drivers_for(case), "or")
    evidence = f"its kernel driver is {bound}, and {case.runtime.name} needs {wanted}"
    # Where another runtime goes with this kernel driver, the kernel can stay as it is.
    for runtime in runtimes_for(case.card):
        if bound in runtime.kernel_drivers:
            fix = install_a_runtime(case._replace(runtime=runtime))
            return Diagnosis(Cause.WRONG_KERNEL_DRIVER, evidence, fix)

    if bound in _PASSTHROUGH:
        evidence = f"its kernel driver is {bound}, which keeps it for a virtual machine"
        fix = (
            f"use it inside that machine; or take it out of {bound}'s settings, on the kernel's "
            "command line or in /etc/modprobe.d, and reboot"
        )
    elif case.runtime is NVIDIA and case.libraries and not case.place.sandbox:
        evidence += ". NVIDIA's driver is installed, but its module has not taken the card"
        evidence, fix = _why_not_loaded(case, "nvidia", evidence)
        fix += f". If only {bound} is in its way, blacklist {bound} and reboot"
    elif case.runtime is NVIDIA:
        fix = install_nvidias_kernel_driver(case)
    else:
        fix = f"if {wanted} serves this chip, have the kernel bind that to it in place of {bound}"
    return Diagnosis(Cause.WRONG_KERNEL_DRIVER, evidence, case.place.on_the_host(fix))


def _kernel_drivers_for(case: Inquiry) -> list[str]:
    """Return those on which the runtime works. Of Mesa's many, only those for such a card count."""
    own = MESA_DRIVERS.get(module_of(case.card) or "")
    if case.runtime is RUSTICL and own:
        return [name for name, driver in MESA_DRIVERS.items() if driver.name == own.name]
    return list(case.runtime.kernel_drivers)
