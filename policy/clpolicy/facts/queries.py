"""OpenCL's queries: how a driver is asked each one, and how clinfo labels its answer.

Every start asks all of them. So they stand apart from the table of facts, which is slow to import.
"""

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

# The facts that are simply the answer to one query.
QUERY_OF_FACT = {
    "board": text(
        "BOARD_NAME_AMD", 0x4038, "Device Board Name (AMD)", "Board name:", extension=AMD
    ),
    "platform": text("PLATFORM_NAME", 0x0902, "Platform Name"),
    "vendor_name": text("VENDOR", 0x102C, "Device Vendor", "Vendor:"),
    "platform_vendor": text("PLATFORM_VENDOR", 0x0903, "Platform Vendor"),
    "version_text": text("VERSION", 0x102F, "Device Version", "Version:"),
    "extensions": text("EXTENSIONS", 0x1030, "Device Extensions", "Extensions:"),
    "platform_extensions": text("PLATFORM_EXTENSIONS", 0x0904, "Platform Extensions"),
    "unified_memory": flag("HOST_UNIFIED_MEMORY", 0x1035, "Unified memory for Host and Device"),
    "images": flag("IMAGE_SUPPORT", 0x1016, "Image support"),
    "svm": flag(
        "SVM_CAPABILITIES",
        0x1053,
        "Coarse-grained buffer sharing",
        "Coarse grain buffer:",
        since="2.0",
    ),
    "out_of_order": Query(
        "QUEUE_PROPERTIES",
        0x102A,
        Encoding.FIRST_BIT,
        ("Out-of-order execution", "Out-of-Order:"),
    ),
    "available": flag("AVAILABLE", 0x1027, "Device Available", "Available:"),
    "compiler_available": flag("COMPILER_AVAILABLE", 0x1028, "Compiler Available"),
    "little_endian": flag("ENDIAN_LITTLE", 0x1026, "Device endianess:"),
    "ecc": flag("ERROR_CORRECTION_SUPPORT", 0x1024, "Error Correction support"),
    "kernel_timeout": flag(
        "KERNEL_EXEC_TIMEOUT_NV", 0x4005, "Kernel execution timeout (NV)", extension=NVIDIA
    ),
    "dedicated_local_memory": Query(
        "LOCAL_MEM_TYPE", 0x1022, Encoding.FIRST_BIT, ("Local memory type",)
    ),
    "full_profile": text("PROFILE", 0x102E, "Device Profile", "Profile:"),
    "non_uniform_work_groups": flag(
        "NON_UNIFORM_WORK_GROUP_SUPPORT", 0x1065, "Non-uniform work-groups", since="3.0"
    ),
    "compute_units": number("MAX_COMPUTE_UNITS", 0x1002, "Max compute units"),
    "clock_mhz": number("MAX_CLOCK_FREQUENCY", 0x100C, "Max clock frequency"),
    "max_work_group_size": number("MAX_WORK_GROUP_SIZE", 0x1004, "Max work group size"),
    "vector_width": number(
        "NATIVE_VECTOR_WIDTH_FLOAT", 0x103A, "float", "Native vector width float:"
    ),
    "vector_width_int": number(
        "NATIVE_VECTOR_WIDTH_INT", 0x1038, "int", "Native vector width int:"
    ),
    "address_bits": number("ADDRESS_BITS", 0x100D, "Address bits"),
    "max_work_item_size": Query(
        "MAX_WORK_ITEM_SIZES",
        0x1005,
        Encoding.NUMBERS,
        ("Max work item sizes", "Max work items[0]:"),
    ),
    "image2d_max_width": number(
        "IMAGE2D_MAX_WIDTH", 0x1011, "Max 2D image size", "Max image 2D width:"
    ),
    "image2d_max_height": number("IMAGE2D_MAX_HEIGHT", 0x1012, "Max image 2D height:"),
    "image3d_max_width": number(
        "IMAGE3D_MAX_WIDTH", 0x1013, "Max 3D image size", "Max image 3D width:"
    ),
    "image3d_max_height": number("IMAGE3D_MAX_HEIGHT", 0x1014, "Max image 3D height:"),
    "image3d_max_depth": number("IMAGE3D_MAX_DEPTH", 0x1015, "Max image 3D depth:"),
    "image_pitch_alignment": number(
        "IMAGE_PITCH_ALIGNMENT",
        0x104A,
        "Pitch alignment for 2D image buffers",
        since="2.0",
        extension="cl_khr_image2d_from_buffer",
    ),
    "global_memory": number("GLOBAL_MEM_SIZE", 0x101F, "Global memory size"),
    "max_allocation": number("MAX_MEM_ALLOC_SIZE", 0x1010, "Max memory allocation"),
    "local_memory": number("LOCAL_MEM_SIZE", 0x1023, "Local memory size"),
    "constant_memory": number(
        "MAX_CONSTANT_BUFFER_SIZE", 0x1020, "Max constant buffer size", "Constant buffer size:"
    ),
    "base_alignment": number(
        "MEM_BASE_ADDR_ALIGN",
        0x1019,
        "Alignment of base address",
        "Alignment (bits) of base address:",
    ),
    "cache_size": number(
        "GLOBAL_MEM_CACHE_SIZE", 0x101E, "Global Memory cache size", "Cache size:"
    ),
    "cache_line_size": number(
        "GLOBAL_MEM_CACHELINE_SIZE",
        0x101D,
        "Global Memory cache line",
        "Global Memory cache line size",
        "Cache line size:",
    ),
    "driver_version": text("DRIVER_VERSION", 0x102D, "Driver Version"),
    "uuid": Query(
        "UUID_KHR", 0x106A, Encoding.BYTES, ("Device UUID",), extension="cl_khr_device_uuid"
    ),
}

# `machines/answers.py` works other facts out from these.
_OTHER_QUERIES = (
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

QUERIES = (*QUERY_OF_FACT.values(), *_OTHER_QUERIES)
