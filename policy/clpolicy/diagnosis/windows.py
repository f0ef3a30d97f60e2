"""Explain why OpenCL does not list a display adapter on Windows.

`chains.py` calls this in place of its tests for Linux. On Windows, one package of the maker's
holds both the display driver and the OpenCL driver, so most faults have the same fix: to install
that package.

Here a *card* is one display adapter. A *registration* is an entry in the registry or in a variable
that names an OpenCL driver's DLL.
"""

from __future__ import annotations

from ntpath import basename
from typing import NamedTuple

from ..machines.missing_gpu import Cause
from .cards import Card
from .inquiry import Diagnosis, Inquiry
from .known_drivers import drivers_of_vendor
from .serving import no_variable_hides_the_card
from .system import Registration, System

# Device Manager shows this code for a device that someone has disabled.
_CODE_OF_DISABLED = 22
# Windows uses this driver of its own for an adapter that has no driver of its maker's.
_FALLBACK_DRIVER = "BasicDisplay"


class _Maker(NamedTuple):
    """A maker of GPUs that has an OpenCL driver for Windows."""

    name: str
    # How the file names of its OpenCL drivers start, in lower case.
    dll_prefixes: tuple[str, ...]
    # Where its drivers can be downloaded.
    site: str


_MAKERS = {
    "nvidia": _Maker("NVIDIA", ("nvopencl",), "nvidia.com/drivers"),
    "amd": _Maker("AMD", ("amdocl",), "amd.com/support"),
    "intel": _Maker("Intel", ("igdrcl", "intelopencl"), "intel.com/support"),
}


def diagnose_on_windows(system: System, card: Card, listed_count: int) -> Diagnosis:
    """Say why OpenCL does not list ``card``, which is NVIDIA's, AMD's or Intel's.

    ``listed_count`` is the number of cards of the same maker that OpenCL does list.
    """
    maker = _MAKERS[card.vendor]
    install = f"install {maker.name}'s graphics driver from {maker.site}, and restart"

    # The display driver must run.
    if card.problem == _CODE_OF_DISABLED:
        return Diagnosis(Cause.HIDDEN, "it is disabled", "enable it in Device Manager")
    if card.problem:
        evidence = f"Device Manager shows the code {card.problem} for it"
        return Diagnosis(Cause.NO_KERNEL_DRIVER, evidence, install)
    if card.kernel_driver in (None, _FALLBACK_DRIVER):
        return Diagnosis(Cause.NO_KERNEL_DRIVER, f"it has no driver of {maker.name}'s", install)

    # An OpenCL driver of the same maker must be registered, and must load.
    registrations = _registrations_of(maker, system)
    if not registrations:
        evidence = f"its display driver runs, and no OpenCL driver of {maker.name}'s is registered"
        return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, install)

    failures = []
    any_driver_loads = False
    for registration in registrations:
        failure = registration.failure
        if failure:
            failures.append(f"the driver {registration.name} {failure.text}")
        if not failure or not failure.is_in_loading:
            any_driver_loads = True
    if not any_driver_loads:
        return Diagnosis(Cause.DRIVER_NOT_LOADED, failures[0], f"re{install}")

    # The same variables hide a card as on Linux, but Windows has no command `unset`.
    makers_driver = drivers_of_vendor(card.vendor)[0]
    hidden = no_variable_hides_the_card(Inquiry(system, card, makers_driver, listed_count))
    if hidden:
        return hidden._replace(fix="remove that variable from the environment")

    dll = registrations[0].name
    tested = f"its display driver runs; {dll} is registered; no known variable hides it"
    evidence = ". ".join([f"nothing was found to be wrong: {tested}", *failures])
    fix = f"check that this release of {maker.name}'s driver serves it"
    return Diagnosis(Cause.UNKNOWN, evidence, fix)


def _registrations_of(maker: _Maker, system: System) -> list[Registration]:
    registrations = []
    for registration in system.registrations:
        dll = basename(registration.name or "").lower()
        if dll.startswith(maker.dll_prefixes):
            registrations.append(registration)
    return registrations
