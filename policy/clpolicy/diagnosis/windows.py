"""Why OpenCL does not list a display adapter on Windows, where one package holds its drivers."""

from __future__ import annotations

from ntpath import basename
from typing import NamedTuple

from ..machines.missing_gpu import Cause
from .cards import Card
from .case import Diagnosis, Inquiry
from .runtimes import runtimes_of
from .serving import no_variable_hides_it
from .system import System

_DISABLED = 22  # of Device Manager's codes


class _Maker(NamedTuple):
    name: str
    dlls: tuple[str, ...]  # how the names of its OpenCL drivers start
    site: str


_MAKERS = {
    "nvidia": _Maker("NVIDIA", ("nvopencl",), "nvidia.com/drivers"),
    "amd": _Maker("AMD", ("amdocl",), "amd.com/support"),
    "intel": _Maker("Intel", ("igdrcl", "intelopencl"), "intel.com/support"),
}


def diagnose_on_windows(system: System, card: Card, listed: int) -> Diagnosis:
    maker = _MAKERS[card.vendor]
    install = f"install {maker.name}'s graphics driver from {maker.site}, and restart"
    if card.problem == _DISABLED:
        return Diagnosis(Cause.HIDDEN, "it is disabled", "enable it in Device Manager")
    if card.problem:
        evidence = f"Device Manager shows the code {card.problem} for it"
        return Diagnosis(Cause.NO_KERNEL_DRIVER, evidence, install)
    if card.kernel_driver in (None, "BasicDisplay"):
        return Diagnosis(Cause.NO_KERNEL_DRIVER, f"it has no driver of {maker.name}'s", install)
    own = [r for r in system.registrations if basename(r.name or "").lower().startswith(maker.dlls)]
    if not own:
        evidence = f"its display driver runs, and no OpenCL driver of {maker.name}'s is registered"
        return Diagnosis(Cause.NO_OPENCL_DRIVER, evidence, install)
    failures = [f"the driver {r.name} {r.failure.text}" for r in own if r.failure]
    if all(r.failure and r.failure.is_in_loading for r in own):
        return Diagnosis(Cause.DRIVER_NOT_LOADED, failures[0], f"re{install}")
    if hidden := no_variable_hides_it(Inquiry(system, card, runtimes_of(card.vendor)[0], listed)):
        return hidden._replace(fix="remove that variable from the environment")
    checked = f"its display driver runs; {own[0].name} is registered; no known variable hides it"
    evidence = ". ".join([f"nothing was found to be wrong: {checked}", *failures])
    return Diagnosis(
        Cause.UNKNOWN, evidence, f"check that this release of {maker.name}'s driver serves it"
    )
