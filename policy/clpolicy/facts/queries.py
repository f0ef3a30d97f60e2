"""OpenCL's queries: how a driver is asked each query, and how clinfo labels the answer.

A *query* is one parameter of ``clGetDeviceInfo`` or ``clGetPlatformInfo``. The answers have two
sources: `runtime/opencl/listing.py` asks the live drivers, and `machines/clinfo` finds the answers
in the output of the program clinfo. From either source, `machines/answers.py` turns the answers
into *facts*, which are the properties of a device that a policy can test.

Every start of a program asks all of the queries. They stand apart from the table of facts because
that table is slow to import, and a start that reuses a stored decision does not need it.
"""

from enum import Enum, auto
from typing import NamedTuple


class Encoding(Enum):
    """What the bytes of a driver's answer mean."""

    TEXT = auto()  # a C string
    NUMBER = auto()  # an unsigned integer
    FLAG = auto()  # an integer, which means true if any bit is set
    FIRST_BIT = auto()  # an integer, which means true if its lowest bit is set
    NUMBERS = auto()  # an array of size_t
    BYTES = auto()  # raw bytes, such as a UUID
    DEVICE_TYPE = auto()  # a bit for each type that the device has
    CACHE_TYPE = auto()  # the number of a kind of cache
    NAMES_WITH_VERSIONS = auto()  # an array of cl_name_version
    KHR_ADDRESS = auto()  # a PCI address, in the structure of cl_khr_pci_bus_info
    AMD_ADDRESS = auto()  # a PCI address, in AMD's own structure


class Query(NamedTuple):
    """One parameter of ``clGetDeviceInfo`` or ``clGetPlatformInfo``.

    Some drivers crash on a query that they do not advertise. So a query with ``since`` or
    ``extension`` is asked only of a device that has that version or that extension. Where a query
    has both, either is enough.
    """

    name: str  # the name of OpenCL's constant, without `CL_` and `DEVICE_`
    code: int  # the value of that constant
    encoding: Encoding
    # The texts that start the answer's line in clinfo's output. The labels that end in a colon are
    # those of AMD's own clinfo program. Without the colon they would match ordinary prose.
    labels: tuple[str, ...] = ()
    since: str | None = None  # the OpenCL version that introduced the query
    extension: str | None = None  # the extension that provides the query

    @property
    def is_of_platform(self) -> bool:
        """Whether the query goes to the device's platform, and not to the device."""
        return self.name.startswith("PLATFORM_")


# These three keep the tables short. In each, ``needs`` holds `since` or `extension`.
def _text(name: str, code: int, *labels: str, **needs: str) -> Query:
    return Query(name, code, Encoding.TEXT, labels, **needs)


def _number(name: str, code: int, *labels: str, **needs: str) -> Query:
    return Query(name, code, Encoding.NUMBER, labels, **needs)


def _flag(name: str, code: int, *labels: str, **needs: str) -> Query:
    return Query(name, code, Encoding.FLAG, labels, **needs)


# The extensions through which these makers offer queries of their own.
_NVIDIA = "cl_nv_device_attribute_query"
_AMD = "cl_amd_device_attribute_query"
_INTEL = "cl_intel_device_attribute_query"

# The facts that are simply the answer to one query, by the name of the fact.
QUERY_OF_FACT = {
    "board": _text(
        "BOARD_NAME_AMD", 0x4038, "Device Board Name (AMD)", "Board name:", extension=_AMD
    ),
    "platform": _text("PLATFORM_NAME", 0x0902, "Platform Name"),
    "vendor_name": _text("VENDOR", 0x102C, "Device Vendor", "Vendor:"),
    "platform_vendor": _text("PLATFORM_VENDOR", 0x0903, "Platform Vendor"),
    "version_text": _text("VERSION", 0x102F, "Device Version", "Version:"),
    "extensions": _text("EXTENSIONS", 0x1030, "Device Extensions", "Extensions:"),
    "platform_extensions": _text("PLATFORM_EXTENSIONS", 0x0904, "Platform Extensions"),
    "unified_memory": _flag("HOST_UNIFIED_MEMORY", 0x1035, "Unified memory for Host and Device"),
    "images": _flag("IMAGE_SUPPORT", 0x1016, "Image support"),
    "svm": _flag(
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
    "available": _flag("AVAILABLE", 0x1027, "Device Available", "Available:"),
    "compiler_available": _flag("COMPILER_AVAILABLE", 0x1028, "Compiler Available"),
    "little_endian": _flag("ENDIAN_LITTLE", 0x1026, "Device endianess:"),
    "ecc": _flag("ERROR_CORRECTION_SUPPORT", 0x1024, "Error Correction support"),
    "kernel_timeout": _flag(
        "KERNEL_EXEC_TIMEOUT_NV", 0x4005, "Kernel execution timeout (NV)", extension=_NVIDIA
    ),
    "dedicated_local_memory": Query(
        "LOCAL_MEM_TYPE", 0x1022, Encoding.FIRST_BIT, ("Local memory type",)
    ),
    "full_profile": _text("PROFILE", 0x102E, "Device Profile", "Profile:"),
    "non_uniform_work_groups": _flag(
        "NON_UNIFORM_WORK_GROUP_SUPPORT", 0x1065, "Non-uniform work-groups", since="3.0"
    ),
    "compute_units": _number("MAX_COMPUTE_UNITS", 0x1002, "Max compute units"),
    "clock_mhz": _number("MAX_CLOCK_FREQUENCY", 0x100C, "Max clock frequency"),
    "max_work_group_size": _number("MAX_WORK_GROUP_SIZE", 0x1004, "Max work group size"),
    "vector_width": _number(
        "NATIVE_VECTOR_WIDTH_FLOAT", 0x103A, "float", "Native vector width float:"
    ),
    "vector_width_int": _number(
        "NATIVE_VECTOR_WIDTH_INT", 0x1038, "int", "Native vector width int:"
    ),
    "address_bits": _number("ADDRESS_BITS", 0x100D, "Address bits"),
    "max_work_item_size": Query(
        "MAX_WORK_ITEM_SIZES",
        0x1005,
        Encoding.NUMBERS,
        ("Max work item sizes", "Max work items[0]:"),
    ),
    "image2d_max_width": _number(
        "IMAGE2D_MAX_WIDTH", 0x1011, "Max 2D image size", "Max image 2D width:"
    ),
    "image2d_max_height": _number("IMAGE2D_MAX_HEIGHT", 0x1012, "Max image 2D height:"),
    "image3d_max_width": _number(
        "IMAGE3D_MAX_WIDTH", 0x1013, "Max 3D image size", "Max image 3D width:"
    ),
    "image3d_max_height": _number("IMAGE3D_MAX_HEIGHT", 0x1014, "Max image 3D height:"),
    "image3d_max_depth": _number("IMAGE3D_MAX_DEPTH", 0x1015, "Max image 3D depth:"),
    "image_pitch_alignment": _number(
        "IMAGE_PITCH_ALIGNMENT",
        0x104A,
        "Pitch alignment for 2D image buffers",
        since="2.0",
        extension="cl_khr_image2d_from_buffer",
    ),
    "global_memory": _number("GLOBAL_MEM_SIZE", 0x101F, "Global memory size"),
    "max_allocation": _number("MAX_MEM_ALLOC_SIZE", 0x1010, "Max memory allocation"),
    "local_memory": _number("LOCAL_MEM_SIZE", 0x1023, "Local memory size"),
    "constant_memory": _number(
        "MAX_CONSTANT_BUFFER_SIZE", 0x1020, "Max constant buffer size", "Constant buffer size:"
    ),
    "base_alignment": _number(
        "MEM_BASE_ADDR_ALIGN",
        0x1019,
        "Alignment of base address",
        "Alignment (bits) of base address:",
    ),
    "cache_size": _number(
        "GLOBAL_MEM_CACHE_SIZE", 0x101E, "Global Memory cache size", "Cache size:"
    ),
    "cache_line_size": _number(
        "GLOBAL_MEM_CACHELINE_SIZE",
        0x101D,
        "Global Memory cache line",
        "Global Memory cache line size",
        "Cache line size:",
    ),
    "driver_version": _text("DRIVER_VERSION", 0x102D, "Driver Version"),
    "uuid": Query(
        "UUID_KHR", 0x106A, Encoding.BYTES, ("Device UUID",), extension="cl_khr_device_uuid"
    ),
}

# The answers to these queries need more work, such as parsing or combining, before they are facts.
# `machines/answers.py` does that work.
_OTHER_QUERIES = (
    _text("PLATFORM_VERSION", 0x0901, "Platform Version"),
    _text("NAME", 0x102B, "Device Name", "Name:"),
    Query("TYPE", 0x1000, Encoding.DEVICE_TYPE, ("Device Type",)),
    _text("OPENCL_C_VERSION", 0x103D, "Device OpenCL C Version"),
    Query(
        "GLOBAL_MEM_CACHE_TYPE",
        0x101C,
        Encoding.CACHE_TYPE,
        ("Global Memory cache type", "Cache type:"),
    ),
    _text("IL_VERSION", 0x105B, "IL version", since="2.1", extension="cl_khr_il_program"),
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
        extension=_AMD,
    ),
    _flag("SVM_CAPABILITIES_ARM", 0x40B6, extension="cl_arm_shared_virtual_memory"),
    _number("WARP_SIZE_NV", 0x4003, "Warp size (NV)", extension=_NVIDIA),
    _number("WAVEFRONT_WIDTH_AMD", 0x4043, "Wavefront width (AMD)", extension=_AMD),
    Query(
        "SUB_GROUP_SIZES_INTEL",
        0x4108,
        Encoding.NUMBERS,
        ("Sub-group sizes (Intel)",),
        extension="cl_intel_required_subgroup_size",
    ),
    Query("GLOBAL_FREE_MEMORY_AMD", 0x4039, Encoding.NUMBERS, extension=_AMD),
    _number("IP_VERSION_INTEL", 0x4250, "Device IP (Intel)", extension=_INTEL),
    _number("ID_INTEL", 0x4251, "Device ID (Intel)", extension=_INTEL),
    _number("COMPUTE_CAPABILITY_MAJOR_NV", 0x4000, extension=_NVIDIA),
    _number("COMPUTE_CAPABILITY_MINOR_NV", 0x4001, extension=_NVIDIA),
    _number("PCI_BUS_ID_NV", 0x4008, extension=_NVIDIA),
    _number("PCI_SLOT_ID_NV", 0x4009, extension=_NVIDIA),
    _number("PCI_DOMAIN_ID_NV", 0x400A, extension=_NVIDIA),
)

QUERIES = (*QUERY_OF_FACT.values(), *_OTHER_QUERIES)
