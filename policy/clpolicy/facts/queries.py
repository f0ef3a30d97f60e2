"""OpenCL's queries: how a driver is asked each one, and how clinfo labels its answer.

A query that is simply one fact stands in that fact's row of `table.py`. The others are here.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Encoding(Enum):
    """What the bytes of a driver's answer mean."""

    TEXT = auto()
    NUMBER = auto()
    FLAG = auto()  # any bit
    FIRST_BIT = auto()
    NUMBERS = auto()  # an array of size_t
    BYTES = auto()
    DEVICE_TYPE = auto()
    CACHE_TYPE = auto()
    NAMES_WITH_VERSIONS = auto()
    KHR_ADDRESS = auto()
    AMD_ADDRESS = auto()


class Query(NamedTuple):
    """One parameter of `clGetDeviceInfo` or `clGetPlatformInfo`.

    Some drivers crash on a query that they do not advertise. So one with `since` or `extension`
    is asked only of a device that has that version or that extension.
    """

    name: str  # the constant's, less `CL_` and `DEVICE_`
    code: int
    encoding: Encoding
    labels: tuple[str, ...] = ()  # those with a colon are of AMD's program, and would match prose
    since: str | None = None
    extension: str | None = None

    @property
    def is_of_platform(self) -> bool:
        return self.name.startswith("PLATFORM_")


def text(name: str, code: int, *labels: str, **only: str) -> Query:
    return Query(name, code, Encoding.TEXT, labels, **only)


def number(name: str, code: int, *labels: str, **only: str) -> Query:
    return Query(name, code, Encoding.NUMBER, labels, **only)


def flag(name: str, code: int, *labels: str, **only: str) -> Query:
    return Query(name, code, Encoding.FLAG, labels, **only)


NVIDIA, AMD = "cl_nv_device_attribute_query", "cl_amd_device_attribute_query"
INTEL = "cl_intel_device_attribute_query"

# `machines/answers.py` makes facts of these.
OTHER_QUERIES = (
    text("PLATFORM_VERSION", 0x0901, "Platform Version"),
    text("NAME", 0x102B, "Device Name", "Name:"),
    Query("TYPE", 0x1000, Encoding.DEVICE_TYPE, ("Device Type",)),
    text("OPENCL_C_VERSION", 0x103D, "Device OpenCL C Version"),
    Query(
        "GLOBAL_MEM_CACHE_TYPE",
        0x101C,
        Encoding.CACHE_TYPE,
        ("Global Memory cache type", "Cache type:"),
    ),
    text("IL_VERSION", 0x105B, "IL version", since="2.1", extension="cl_khr_il_program"),
    Query(
        "OPENCL_C_ALL_VERSIONS",
        0x1066,
        Encoding.NAMES_WITH_VERSIONS,
        ("Device OpenCL C all versions",),
        since="3.0",
    ),
    Query(
        "OPENCL_C_FEATURES",
        0x106F,
        Encoding.NAMES_WITH_VERSIONS,
        ("Device OpenCL C features",),
        since="3.0",
    ),
    Query(
        "PCI_BUS_INFO_KHR",
        0x410F,
        Encoding.KHR_ADDRESS,
        ("Device PCI bus info (KHR)",),
        extension="cl_khr_pci_bus_info",
    ),
    Query(
        "TOPOLOGY_AMD",
        0x4037,
        Encoding.AMD_ADDRESS,
        ("Device Topology (AMD)", "Device Topology:"),
        extension=AMD,
    ),
    flag("SVM_CAPABILITIES_ARM", 0x40B6, extension="cl_arm_shared_virtual_memory"),
    number("WARP_SIZE_NV", 0x4003, "Warp size (NV)", extension=NVIDIA),
    number("WAVEFRONT_WIDTH_AMD", 0x4043, "Wavefront width (AMD)", extension=AMD),
    Query(
        "SUB_GROUP_SIZES_INTEL",
        0x4108,
        Encoding.NUMBERS,
        ("Sub-group sizes (Intel)",),
        extension="cl_intel_required_subgroup_size",
    ),
    Query("GLOBAL_FREE_MEMORY_AMD", 0x4039, Encoding.NUMBERS, extension=AMD),
    number("IP_VERSION_INTEL", 0x4250, "Device IP (Intel)", extension=INTEL),
    number("ID_INTEL", 0x4251, "Device ID (Intel)", extension=INTEL),
    number("COMPUTE_CAPABILITY_MAJOR_NV", 0x4000, extension=NVIDIA),
    number("COMPUTE_CAPABILITY_MINOR_NV", 0x4001, extension=NVIDIA),
    number("PCI_BUS_ID_NV", 0x4008, extension=NVIDIA),
    number("PCI_SLOT_ID_NV", 0x4009, extension=NVIDIA),
    number("PCI_DOMAIN_ID_NV", 0x400A, extension=NVIDIA),
)
