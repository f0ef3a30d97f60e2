"""The diagnosis for a card of which no link can be shown to be broken.

It names no cause. The evidence says what was checked and what the drivers printed, and the fix
offers the well-known cures of the symptom as things to try.
"""

from __future__ import annotations

from ..machines.missing_gpu import Cause
from ..text import series, shorten
from . import advised
from .cards import UNBOUND, WSL_DRIVER, Card
from .case import Diagnosis, Inquiry
from .installing import dotted
from .runtimes import INTEL, MESA_DRIVERS, NVIDIA, RUSTICL
from .shadows import try_without
from .system import System


def with_no_chain(system: System, card: Card) -> Diagnosis:
    """Diagnose a GPU for which we know no OpenCL driver, and so nothing that one needs."""
    evidence = "the kernel shows this GPU"
    if card.kernel_driver == UNBOUND:
        evidence += ", with no kernel driver bound to it"
    elif card.kernel_driver:
        evidence += f", with the kernel driver {card.kernel_driver}"
    evidence += ". clpolicy knows no OpenCL driver for it, so it could not tell what is missing"
    fix = "ask the maker of the GPU or of the computer whether it has an OpenCL driver"
    return Diagnosis(Cause.UNKNOWN, evidence + what_was_printed(system), fix)


def with_a_whole_chain(case: Inquiry) -> Diagnosis:
    """Diagnose a GPU for which every link of this driver's chain seems to hold."""
    card, entry = case.card, case.in_use
    shared = () if card.kernel_driver == WSL_DRIVER else case.runtime.shared_nodes
    nodes = [*shared, case.own_node.path] if case.own_node else shared
    checked = []
    if card.kernel_driver:
        checked.append(f"its kernel driver is {card.kernel_driver}")
    if nodes:
        checked.append(f"{series(nodes)} can be opened")
    if entry:
        checked.append(f"its OpenCL driver {entry.name} is installed")
    checked.append("no environment variable that clpolicy knows hides it")

    evidence = f"nothing was found to be wrong: {'; '.join(checked)}"
    if entry and entry.failure:
        evidence += f". The driver {entry.failure.text}"
    dmesg = advised.DMESG.typed(case.place.host)
    look = case.place.on_the_host(f"look in {dmesg} for what the kernel says of the card")
    steps = [*_things_to_try(case), look]
    return Diagnosis(Cause.UNKNOWN, evidence + what_was_printed(case.system), "; or ".join(steps))


def _things_to_try(case: Inquiry) -> list[str]:
    place, runtime = case.place, case.runtime
    things = []
    if case.library and case.library.shadowing and not place.is_sealed:
        things.append(try_without(case.library.shadowing))
    if case.card.kernel_driver == WSL_DRIVER:
        things.append("try a newer graphics driver on Windows, and restart WSL")

    newer = f"a newer release of {runtime.name}"
    if place.is_sealed:
        newer = f"a newer release of the program, which may have {newer}"
    if runtime is NVIDIA and case.system.kernel.has("nvidia_uvm"):
        reload = advised.RELOAD_MODULE.typed(place.host, module="nvidia_uvm")
        things.append(place.on_the_host(f"try {reload}, which often helps after a suspend"))
    elif runtime is INTEL:
        things.append(f"try {newer}, since an old one may fail on a newer kernel")
    elif runtime is RUSTICL and (driver := MESA_DRIVERS.get(case.card.kernel_driver or "")):
        things.append(f"try {newer}: this GPU needs at least Mesa {dotted(driver.first_release)}")
    else:
        things.append(f"check that this release of {runtime.name} serves it")
    return things


def what_was_printed(system: System) -> str:
    """Return a sentence to add to some evidence; empty if the drivers printed nothing."""
    printed = " ".join(system.printed.split())
    return f". The drivers printed: {shorten(printed, 500)}" if printed else ""
