"""Every fact, declared once. Schemas, conditions, readers and the reference follow from here."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, NamedTuple


class Kind(Enum):
    """How a fact is written and tested."""

    TEXT = "text"
    WORD = "word"
    TOKENS = "tokens"
    FLAG = "flag"
    NUMBER = "number"
    SIZE = "size"
    VERSION = "version"
    VERSIONS = "versions"
    IDENTITY = "identity"


class Fact(NamedTuple):
    """The declaration of one fact."""

    name: str
    kind: Kind
    meaning: str
    words: tuple[str, ...] = ()  # all that a word can be, where the list is closed
    whole: bool = False  # a number that counts things

    @property
    def is_version(self) -> bool:
        return self.kind in (Kind.VERSION, Kind.VERSIONS)

    @property
    def is_ordered(self) -> bool:
        return self.is_version or self.kind in (Kind.NUMBER, Kind.SIZE)

    @property
    def is_list(self) -> bool:
        return self.kind in (Kind.TOKENS, Kind.VERSIONS) or self.name == "type"


DEVICE_TYPES = ("gpu", "cpu", "accelerator", "custom")


def _fact(kind: Kind, meaning: str, default: object = None, **traits: Any) -> Any:
    return field(default=default, metadata={"kind": kind, "meaning": meaning, **traits})


@dataclass(frozen=True, repr=False, eq=False)
class Facts:
    """One device as one driver shows it. A fact that is not known is None."""

    name: str = _fact(Kind.TEXT, "the device's name; a test also tries `board`", default="")
    board: str | None = _fact(Kind.TEXT, "the card's retail name, which AMD's driver gives")
    platform: str | None = _fact(Kind.TEXT, "the platform's name")
    vendor_name: str | None = _fact(Kind.TEXT, "the vendor, in the driver's words")
    platform_vendor: str | None = _fact(Kind.TEXT, "who makes the driver")
    version_text: str | None = _fact(Kind.TEXT, "the device's whole version text")
    driver_text: str | None = _fact(Kind.TEXT, "the driver's whole version text")

    type: tuple[str, ...] = _fact(
        Kind.WORD, "a device may have several", default=(), words=DEVICE_TYPES
    )
    vendor: str | None = _fact(Kind.WORD, "the hardware's maker: nvidia, amd, intel, apple, ...")
    cache_type: str | None = _fact(
        Kind.WORD, "the kind of global memory cache", words=("none", "read_only", "read_write")
    )
    os: str | None = _fact(
        Kind.WORD, "the host's system", words=("linux", "windows", "macos", "android")
    )
    host_arch: str | None = _fact(Kind.WORD, "the host's architecture: x86_64, aarch64, ...")

    extensions: tuple[str, ...] | None = _fact(Kind.TOKENS, "the device's extensions")
    platform_extensions: tuple[str, ...] | None = _fact(Kind.TOKENS, "the platform's extensions")
    opencl_c_features: tuple[str, ...] | None = _fact(Kind.TOKENS, "optional parts of OpenCL C 3")

    failed_checks: tuple[str, ...] | None = _fact(
        Kind.TOKENS, "the policy's checks that were run and failed"
    )
    unified_memory: bool | None = _fact(Kind.FLAG, "shares the host's memory, as reported")
    integrated: bool | None = _fact(Kind.FLAG, "a GPU that really shares the host's memory")
    emulated: bool | None = _fact(Kind.FLAG, "a simulator, an emulator or a software rasteriser")
    layered: bool | None = _fact(Kind.FLAG, "OpenCL on top of Direct3D or Vulkan")
    fp64: bool | None = _fact(Kind.FLAG, "has double precision")
    fp16: bool | None = _fact(Kind.FLAG, "has half precision")
    images: bool | None = _fact(Kind.FLAG, "supports images")
    svm: bool | None = _fact(Kind.FLAG, "has shared virtual memory of some kind")
    out_of_order: bool | None = _fact(Kind.FLAG, "has out-of-order queues")
    available: bool | None = _fact(Kind.FLAG, "can be used now")
    compiler_available: bool | None = _fact(Kind.FLAG, "can build source")

    little_endian: bool | None = _fact(Kind.FLAG, "stores the lowest byte first")
    ecc: bool | None = _fact(Kind.FLAG, "corrects errors in its memory")
    kernel_timeout: bool | None = _fact(
        Kind.FLAG, "a watchdog ends long kernels; only NVIDIA's driver tells"
    )
    dedicated_local_memory: bool | None = _fact(
        Kind.FLAG, "local memory is not just a part of global memory"
    )
    full_profile: bool | None = _fact(Kind.FLAG, "has all of OpenCL, not the embedded profile")
    non_uniform_work_groups: bool | None = _fact(
        Kind.FLAG, "the local size need not divide the global size"
    )
    compute_units: int | None = _fact(Kind.NUMBER, "as the driver counts them", whole=True)
    clock_mhz: float | None = _fact(Kind.NUMBER, "the highest clock; 0 and 1 are unknown")
    max_work_group_size: int | None = _fact(Kind.NUMBER, "work-items in a group", whole=True)
    vector_width: int | None = _fact(Kind.NUMBER, "floats in a native vector", whole=True)
    vector_width_int: int | None = _fact(Kind.NUMBER, "ints in a native vector", whole=True)
    sub_group_size: int | None = _fact(
        Kind.NUMBER, "the warp, the wavefront, or the largest sub-group", whole=True
    )
    address_bits: int | None = _fact(Kind.NUMBER, "of a pointer on the device", whole=True)
    max_work_item_size: int | None = _fact(
        Kind.NUMBER, "work-items along a group's first dimension", whole=True
    )
    image2d_max_width: int | None = _fact(
        Kind.NUMBER, "in pixels; unknown without images", whole=True
    )
    image2d_max_height: int | None = _fact(Kind.NUMBER, "likewise", whole=True)
    image3d_max_width: int | None = _fact(Kind.NUMBER, "likewise", whole=True)
    image3d_max_height: int | None = _fact(Kind.NUMBER, "likewise", whole=True)
    image3d_max_depth: int | None = _fact(Kind.NUMBER, "likewise", whole=True)
    image_pitch_alignment: int | None = _fact(
        Kind.NUMBER, "in pixels, for an image over a buffer", whole=True
    )
    utilization: float | None = _fact(Kind.NUMBER, "percent of the time that it is busy now")
    gflops: float = _fact(Kind.NUMBER, "estimated FP32 peak; every device has one")
    gflops_fp64: float | None = _fact(Kind.NUMBER, "estimated FP64 peak")
    measured_gflops: float | None = _fact(Kind.NUMBER, "FP32 throughput, from `clpolicy bench`")
    measured_gflops_fp64: float | None = _fact(Kind.NUMBER, "FP64 throughput, likewise")
    measured_bandwidth: float | None = _fact(Kind.NUMBER, "GB/s in the device's memory, likewise")
    measured_host_bandwidth: float | None = _fact(Kind.NUMBER, "GB/s to and from it, likewise")

    global_memory: int | None = _fact(Kind.SIZE, "a little under the card's nominal size")
    free_memory: int | None = _fact(Kind.SIZE, "what no process is using now")
    max_allocation: int | None = _fact(Kind.SIZE, "the largest buffer")
    local_memory: int | None = _fact(Kind.SIZE, "local memory of a work-group")
    constant_memory: int | None = _fact(Kind.SIZE, "the largest constant buffer")
    base_alignment: int | None = _fact(
        Kind.SIZE, "where a sub-buffer may start; drivers give it in bits"
    )
    cache_size: int | None = _fact(Kind.SIZE, "whichever cache the driver chooses to report")
    last_level_cache: int | None = _fact(Kind.SIZE, "a CPU's largest cache, under any driver")
    cache_line_size: int | None = _fact(Kind.SIZE, "a line of the driver's cache")

    opencl_version: str | None = _fact(Kind.VERSION, "the device's OpenCL version")
    platform_version: str | None = _fact(Kind.VERSION, "the platform's OpenCL version")
    driver_version: str | None = _fact(Kind.VERSION, "in the vendor's own numbering")
    compute_capability: str | None = _fact(Kind.VERSION, "NVIDIA's architecture number")

    ip_version: str | None = _fact(Kind.VERSION, "Intel's architecture number")
    opencl_c_version: tuple[str, ...] | None = _fact(Kind.VERSIONS, "versions of OpenCL C")
    spirv_version: tuple[str, ...] | None = _fact(Kind.VERSIONS, "versions of SPIR-V")

    id: str = _fact(Kind.IDENTITY, "names this device through this driver, on this machine")
    uuid: str | None = _fact(Kind.IDENTITY, "the device's UUID")
    pci: str | None = _fact(Kind.IDENTITY, "the PCI address, with its domain")

    pci_id: str | None = _fact(
        Kind.IDENTITY, "the chip's PCI device id, which Intel's driver gives"
    )
    hardware: str = ""  # equal for the views of one physical device
    platform_index: int | None = None
    derived: tuple[str, ...] = ()  # the names of what was not reported
    former_ids: tuple[str, ...] = ()  # under its driver's other spellings of its name

    @property
    def is_discrete_gpu(self) -> bool:
        """Whether it is a real GPU, and not known to be integrated."""
        return "gpu" in self.type and not (self.integrated or self.emulated)

    # By hand, since generating these for so many fields slows every program's start.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Facts) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.id, self.name))

    def __repr__(self) -> str:
        return f"<Facts {self.id}: {self.name!r} on {self.platform!r}>"


FACTS = {f.name: Fact(f.name, **f.metadata) for f in fields(Facts) if f.metadata}
GAUGES = frozenset({"free_memory", "utilization"})  # the facts that change from moment to moment

PlatformKey = tuple[str | None, int]


def platform_of(device: Facts) -> PlatformKey:
    """Equal for devices that can share a context."""
    return device.platform, device.platform_index or 0
