"""The table of facts, in which every fact is declared once.

A *fact* is one property of a device that a policy can test, such as its ``vendor``. Each fact is a
field of the class `Facts`, and the field's metadata gives the fact's kind and its meaning. `FACTS`
collects those declarations by name:

    >>> FACTS["global_memory"].kind
    <Kind.SIZE: 'size'>

The readers of conditions and of machine files work from `FACTS`. So does `schemas/generate.py`,
which writes the JSON schemas and the manual's table of facts. Run it after any change to a fact.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from enum import Enum
from typing import Any, NamedTuple


class Kind(Enum):
    """How a fact is written and tested."""

    TEXT = "text"  # free text, in which a test looks for a substring
    WORD = "word"  # a keyword, which a test compares whole
    TOKENS = "tokens"  # a set of names, which must hold every name that a test lists
    FLAG = "flag"  # true or false
    NUMBER = "number"  # tested by comparisons, such as ">=8, <64"
    SIZE = "size"  # a number of bytes, which may be written with a unit
    VERSION = "version"  # a text that starts with dotted integers, by which it is compared
    VERSIONS = "versions"  # several versions, of which one must pass a test
    IDENTITY = "identity"  # an id or an address, which is compared in one standard spelling


class Fact(NamedTuple):
    """The declaration of one fact. It holds no value; the values of a device are in `Facts`."""

    name: str
    kind: Kind
    meaning: str  # shown in the manual, and by editors that use the schemas
    words: tuple[str, ...] = ()  # the possible values of a word; empty if any word is possible
    whole: bool = False  # True for a number that counts things, and so has no fraction

    @property
    def is_version(self) -> bool:
        """Whether the value is a version, or a list of versions."""
        return self.kind in (Kind.VERSION, Kind.VERSIONS)

    @property
    def is_ordered(self) -> bool:
        """Whether one value can be greater than another, so that a policy can compare or rank."""
        return self.is_version or self.kind in (Kind.NUMBER, Kind.SIZE)

    @property
    def is_list(self) -> bool:
        """Whether a device can have several values at once, which are then kept in a tuple."""
        # `type` is tested as a word, but a driver may give one device several types.
        return self.kind in (Kind.TOKENS, Kind.VERSIONS) or self.name == "type"


DEVICE_TYPES = ("gpu", "cpu", "accelerator", "custom")


def _fact(kind: Kind, meaning: str, default: object = None, **traits: Any) -> Any:
    """Declare a field of `Facts` as a fact. ``traits`` are the optional fields of `Fact`."""
    return field(default=default, metadata={"kind": kind, "meaning": meaning, **traits})


@dataclass(frozen=True, repr=False, eq=False)
class Facts:
    """What is known about one device, as one driver shows it.

    Each fact that a policy can test is a read-only attribute of the same name. The manual's table
    of facts lists them all. A fact that is not known is ``None``. Sizes are numbers of bytes,
    versions are strings, and a fact with several values, such as ``type``, is a tuple.

    You get these objects from a binding's ``facts``, from a machine's ``devices``, and from the
    candidates in a plan. Each can also be passed as a selector, to name its device. ::

        facts = clpolicy.bind_roles("policy.yaml")["compute"].facts
        if "gpu" in facts.type and facts.fp64:
            print(facts.name, facts.global_memory)

    A card that two drivers show has two ``Facts``, with different values of ``id`` and the same
    ``hardware``.
    """

    name: str = _fact(Kind.TEXT, "the device's name; a test also tries `board`", default="")
    board: str | None = _fact(Kind.TEXT, "the card's retail name, which AMD's driver gives")
    platform: str | None = _fact(Kind.TEXT, "the platform's name")
    vendor_name: str | None = _fact(Kind.TEXT, "the vendor, in the driver's words")
    platform_vendor: str | None = _fact(Kind.TEXT, "who makes the driver")
    version_text: str | None = _fact(Kind.TEXT, "the device's whole version text")
    driver_text: str | None = _fact(Kind.TEXT, "the driver's whole version text")

    type: tuple[str, ...] = _fact(
        Kind.WORD,
        "the device's types, of which it may have several",
        default=(),
        words=DEVICE_TYPES,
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

    compute_units: int | None = _fact(
        Kind.NUMBER, "compute units, as the driver counts them", whole=True
    )
    clock_mhz: float | None = _fact(
        Kind.NUMBER, "the highest clock rate; a reported 0 or 1 counts as unknown"
    )
    max_work_group_size: int | None = _fact(
        Kind.NUMBER, "the most work-items in a work-group", whole=True
    )
    vector_width: int | None = _fact(Kind.NUMBER, "floats in a native vector", whole=True)
    vector_width_int: int | None = _fact(Kind.NUMBER, "ints in a native vector", whole=True)
    sub_group_size: int | None = _fact(
        Kind.NUMBER, "the warp, the wavefront, or the largest sub-group", whole=True
    )
    address_bits: int | None = _fact(
        Kind.NUMBER, "the width of a pointer on the device", whole=True
    )
    max_work_item_size: int | None = _fact(
        Kind.NUMBER, "the most work-items along a work-group's first dimension", whole=True
    )
    image2d_max_width: int | None = _fact(
        Kind.NUMBER, "the widest 2D image, in pixels; unknown without images", whole=True
    )
    image2d_max_height: int | None = _fact(
        Kind.NUMBER, "the tallest 2D image, in pixels", whole=True
    )
    image3d_max_width: int | None = _fact(Kind.NUMBER, "the widest 3D image, in pixels", whole=True)
    image3d_max_height: int | None = _fact(
        Kind.NUMBER, "the tallest 3D image, in pixels", whole=True
    )
    image3d_max_depth: int | None = _fact(
        Kind.NUMBER, "the deepest 3D image, in pixels", whole=True
    )
    image_pitch_alignment: int | None = _fact(
        Kind.NUMBER, "the alignment of the rows of an image over a buffer, in pixels", whole=True
    )
    utilization: float | None = _fact(
        Kind.NUMBER, "the percentage of the time that the device is working now"
    )
    gflops: float = _fact(Kind.NUMBER, "estimated FP32 peak; every device has one")
    gflops_fp64: float | None = _fact(Kind.NUMBER, "estimated FP64 peak")
    measured_gflops: float | None = _fact(Kind.NUMBER, "FP32 throughput, from `clpolicy bench`")
    measured_gflops_fp64: float | None = _fact(
        Kind.NUMBER, "FP64 throughput, from `clpolicy bench`"
    )
    measured_bandwidth: float | None = _fact(
        Kind.NUMBER, "GB/s within the device's memory, from `clpolicy bench`"
    )
    measured_host_bandwidth: float | None = _fact(
        Kind.NUMBER, "GB/s between the host and the device, from `clpolicy bench`"
    )

    global_memory: int | None = _fact(
        Kind.SIZE, "the device's memory, which is a little under the card's nominal size"
    )
    free_memory: int | None = _fact(Kind.SIZE, "the memory that no process is using now")
    max_allocation: int | None = _fact(Kind.SIZE, "the largest buffer")
    local_memory: int | None = _fact(Kind.SIZE, "local memory of a work-group")
    constant_memory: int | None = _fact(Kind.SIZE, "the largest constant buffer")
    base_alignment: int | None = _fact(
        Kind.SIZE, "where a sub-buffer may start; drivers give it in bits"
    )
    cache_size: int | None = _fact(Kind.SIZE, "whichever cache the driver chooses to report")
    last_level_cache: int | None = _fact(Kind.SIZE, "a CPU's largest cache, under any driver")
    cache_line_size: int | None = _fact(Kind.SIZE, "one line of the cache that the driver reports")

    opencl_version: str | None = _fact(Kind.VERSION, "the device's OpenCL version")
    platform_version: str | None = _fact(Kind.VERSION, "the platform's OpenCL version")
    driver_version: str | None = _fact(
        Kind.VERSION, "the driver's version, in its vendor's own numbering"
    )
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

    # The remaining fields are no facts, so a policy cannot test them.

    #: Identifies the physical device. It is equal where several drivers show the same card.
    hardware: str = ""
    #: The number of the device's platform, which tells apart platforms that have the same name.
    #: It is ``None`` if a machine file does not give it.
    platform_index: int | None = None
    #: The names of the attributes that clpolicy has worked out, because they were not reported.
    derived: tuple[str, ...] = ()
    # A driver's update can change how it spells a device's name, and the name goes into the id.
    # These are the ids under the driver's other spellings, to which the device still answers.
    former_ids: tuple[str, ...] = ()

    @property
    def is_discrete_gpu(self) -> bool:
        """Whether the device is a GPU that is not known to be integrated or emulated."""
        return "gpu" in self.type and not (self.integrated or self.emulated)

    # These methods are written by hand. For a class with so many fields, having `dataclass`
    # generate them would slow every program's start.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Facts) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.id, self.name))

    def __repr__(self) -> str:
        return f"<Facts {self.id}: {self.name!r} on {self.platform!r}>"


# Every fact by its name, in the order of declaration. A field with no metadata is no fact.
FACTS = {each.name: Fact(each.name, **each.metadata) for each in fields(Facts) if each.metadata}

# The *gauges* are the facts that change from moment to moment. They are read only for a policy
# that names them, and a decision that depends on them is never stored.
GAUGES = frozenset({"free_memory", "utilization"})

PlatformKey = tuple[str | None, int]  # a platform's name and its index


def platform_of(device: Facts) -> PlatformKey:
    """Return a key that is equal for the devices of one platform, which can share a context."""
    return device.platform, device.platform_index or 0
