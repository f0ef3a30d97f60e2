"""The links of a GPU that Windows lends to Linux under WSL 2.

Linux has no driver for the card itself there. A runtime reaches Windows's driver through one node,
/dev/dxg, and through libraries that Windows mounts in /usr/lib/wsl. Only Intel's runtime does so.
"""

from __future__ import annotations

from ..machines.missing_gpu import Cause
from .case import Diagnosis, Inquiry
from .nodes import first_closed, pass_it_in
from .on_chip import UNKNOWN_MAKER
from .places import Sandbox
from .runtimes import WSL_NODE

_ON_WINDOWS = "run the program on Windows itself"


def nvidia_has_no_driver_for_it(case: Inquiry) -> Diagnosis | None:
    if case.card.vendor != "nvidia":
        return None
    evidence = "this is WSL 2, for which NVIDIA supplies CUDA and no OpenCL driver"
    return Diagnosis(Cause.UNSUPPORTED, evidence, f"{_ON_WINDOWS}, or build PoCL with CUDA")


def way_to_windows(case: Inquiry) -> Diagnosis | None:
    """A container gets the node and the libraries only if it is started with them."""
    if closed := first_closed(case, {WSL_NODE: case.system.nodes.get(WSL_NODE)}):
        return closed._replace(evidence=f"this is WSL 2, and {closed.evidence}")
    if case.system.has_windows_libraries:
        return None
    evidence = "this is WSL 2, and there is no libdxcore.so, through which a driver reaches the GPU"
    if case.place.sandbox is Sandbox.CONTAINER:
        return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, pass_it_in(case))
    fix = case.place.unless_packaged("update WSL, which supplies that library in /usr/lib/wsl/lib")
    return Diagnosis(Cause.DRIVER_NOT_LOADED, evidence, fix)


def is_intels(case: Inquiry) -> Diagnosis | None:
    """End the chain unless the GPU is Intel's, or may be and has Intel's driver installed."""
    vendor = case.card.vendor
    if vendor == "intel" or (vendor == UNKNOWN_MAKER and case.is_present):
        return None
    evidence = "this is WSL 2, under which clpolicy knows an OpenCL driver only for Intel's GPUs"
    return Diagnosis(Cause.UNKNOWN, evidence, _ON_WINDOWS)
