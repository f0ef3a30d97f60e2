"""Test what an OpenCL driver needs to reach a GPU that Windows lends to Linux under WSL 2.

Linux has no driver for the GPU itself there. An OpenCL driver reaches Windows's driver through one
file, /dev/dxg, and through libraries that Windows mounts in /usr/lib/wsl. The only OpenCL driver
that we know to do so is Intel's.

These functions are *links*: tests that `chains.py` makes in order, to find why OpenCL does not
list a GPU. A link is named after what must hold. It takes an `Inquiry`, which here is that GPU (its
*card*) and Intel's driver, and returns None unless it can show a fault.
"""

from __future__ import annotations

from ..machines.missing_gpu import Cause
from .device_nodes import diagnose_nodes, give_the_container_the_card
from .inquiry import Diagnosis, Inquiry
from .known_drivers import WSL_NODE
from .on_chip import UNKNOWN_MAKER
from .places import Sandbox

_ON_WINDOWS = "run the program on Windows itself"


def card_is_not_nvidias(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose any card of NVIDIA's, because NVIDIA has no OpenCL driver for WSL 2."""
    if inquiry.card.vendor != "nvidia":
        return None
    evidence = "this is WSL 2, for which NVIDIA supplies CUDA and no OpenCL driver"
    return Diagnosis(Cause.UNSUPPORTED, evidence, f"{_ON_WINDOWS}, or build PoCL with CUDA")


def windows_is_reachable(inquiry: Inquiry) -> Diagnosis | None:
    """Diagnose a /dev/dxg that is absent or cannot be opened, or a lack of Windows's libraries.

    A container has the file and the libraries only if it was started with them.
    """
    node = inquiry.system.nodes.get(WSL_NODE)
    diagnosis = diagnose_nodes(inquiry, {WSL_NODE: node})
    if diagnosis:
        return diagnosis._replace(evidence=f"this is WSL 2, and {diagnosis.evidence}")
    if inquiry.system.has_windows_libraries:
        return None

    evidence = "this is WSL 2, and there is no libdxcore.so, through which a driver reaches the GPU"
    if inquiry.place.sandbox is Sandbox.CONTAINER:
        fix = give_the_container_the_card(inquiry)
    else:
        fix = "update WSL, which supplies that library in /usr/lib/wsl/lib"
        fix = inquiry.place.unless_packaged(fix)  # In a Flatpak or a snap, ask its publisher.
    return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)


def card_may_be_intels(inquiry: Inquiry) -> Diagnosis | None:
    """Give up on a card that is not Intel's, since the later links test Intel's driver.

    A card of an unknown maker is taken for Intel's if Intel's driver is installed.
    """
    vendor = inquiry.card.vendor
    if vendor == "intel" or (vendor == UNKNOWN_MAKER and inquiry.is_present):
        return None
    evidence = "this is WSL 2, under which clpolicy knows an OpenCL driver only for Intel's GPUs"
    return Diagnosis(Cause.UNKNOWN, evidence, _ON_WINDOWS)
