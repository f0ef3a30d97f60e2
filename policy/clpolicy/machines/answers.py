"""Turn a driver's answers into the facts of one device.

A *query* is one parameter of ``clGetDeviceInfo`` or ``clGetPlatformInfo``. It goes by the name of
its constant, less ``CL_`` and ``DEVICE_``. An *answer* is the result as text. A *fact* is a
property of the device that a policy can test.

    >>> card = facts_from({"NAME": "Tesla T4", "TYPE": "GPU", "MAX_CLOCK_FREQUENCY": "1590MHz"}, 0)
    >>> card.name, card.type, card.clock_mhz, card.global_memory
    ('Tesla T4', ('gpu',), 1590, None)

The runtime's probe of the live drivers and every format of the program clinfo come through here,
which is why they give the same facts. Each of those words its answers in its own way. For example,
a true flag may be ``1``, ``Yes`` or ``CL_TRUE``. So the readers here are lenient, and a fact whose
answer is absent or cannot be read is unknown.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..facts.queries import QUERY_OF_FACT
from ..facts.table import DEVICE_TYPES, FACTS, Facts, Kind
from ..facts.values import BadValueError, format_pci, leading_version, read_value

Answers = Mapping[str, str]
"""The answers for one device and its platform, by the name of the query."""

# Each of these constants asks the same as the query that it maps to.
_SYNONYMS = {
    "QUEUE_ON_HOST_PROPERTIES": "QUEUE_PROPERTIES",
    "SVM_CAPABILITIES_ARM": "SVM_CAPABILITIES",
    "IL_VERSION_KHR": "IL_VERSION",
}
_WORDS_THAT_MEAN_YES = (
    "1",
    "YES",
    "TRUE",
    "CL_TRUE",
    # Some facts are flags, though their queries answer with a word.
    "LITTLE",  # `little_endian`
    "FULL_PROFILE",  # `full_profile`
    "LOCAL",  # `dedicated_local_memory`, as are the next two
    "CL_LOCAL",
    "SCRATCHPAD",
)
# `out_of_order` and `svm` come from bit fields, which clinfo may print as the names of the bits.
_BITS_THAT_MEAN_YES = ("OUT_OF_ORDER", "_GRAIN_")
_SUB_GROUP_QUERIES = ("WARP_SIZE_NV", "WAVEFRONT_WIDTH_AMD", "SUB_GROUP_SIZES_INTEL")
_IMAGE_SIZES = [name for name in FACTS if name.startswith(("image2d_", "image3d_"))]
# Each key is found in all spellings of its type, such as "Read-Only" and "CL_READ_ONLY_CACHE".
_CACHE_TYPES = {"none": "none", "only": "read_only", "write": "read_write"}
_LARGEST_PCI_ID = 0xFFFF


def query_name(constant: str) -> str:
    """Return the key under which `Answers` holds the answer to one of OpenCL's constants.

    >>> query_name("CL_DEVICE_MAX_COMPUTE_UNITS"), query_name("CL_PLATFORM_NAME")
    ('MAX_COMPUTE_UNITS', 'PLATFORM_NAME')
    """
    name = constant.removeprefix("CL_").removeprefix("DEVICE_")
    return _SYNONYMS.get(name, name)


def facts_from(answers: Answers, platform_index: int, **of_the_host: Any) -> Facts:
    """Return the facts that the driver has reported for one device. Nothing is derived yet.

    ``platform_index`` tells platforms of one name apart. ``of_the_host`` holds the facts that no
    driver reports, such as ``os``.
    """
    # Most facts are simply the answer to one query. The later paragraphs amend some of those.
    values: dict[str, Any] = {}
    for fact, query in QUERY_OF_FACT.items():
        if query.name in answers:
            values[fact] = _read_answer(fact, answers[query.name])
    opencl_version = _version_in(answers.get("VERSION"))

    # Without a cache, clinfo does not ask for the cache's sizes, and drivers answer anything.
    values["cache_type"] = _cache_type(answers)
    if values["cache_type"] == "none":
        values["cache_size"] = 0
        values["cache_line_size"] = 0

    # Shared virtual memory came with OpenCL 2. Before that, only Arm's extension offers it.
    if "SVM_CAPABILITIES_ARM" in answers and not values.get("svm"):
        values["svm"] = _read_answer("svm", answers["SVM_CAPABILITIES_ARM"])
    if opencl_version and leading_version(opencl_version) < (2,):
        values.setdefault("svm", False)

    # OpenCL 3 has a query for this. OpenCL 2 requires it, and before that only Arm offered it.
    if opencl_version and opencl_version.startswith("2."):
        values["non_uniform_work_groups"] = True
    elif opencl_version and opencl_version.startswith("1."):
        extensions = values.get("extensions")
        if extensions is not None:
            values["non_uniform_work_groups"] = "cl_arm_non_uniform_work_group_size" in extensions

    if "OPENCL_C_FEATURES" in answers:
        features = re.findall(r"\b(?:__|cl_)\w+", answers["OPENCL_C_FEATURES"])
        values["opencl_c_features"] = tuple(sorted(set(features)))
    if "IL_VERSION" in answers:
        versions = re.findall(r"SPIR-V_([0-9]+\.[0-9]+)", answers["IL_VERSION"])
        values["spirv_version"] = read_value(FACTS["spirv_version"], versions)

    # clinfo prints the byte order on the line of the address bits: "64, Little-Endian".
    byte_order = re.search(r"(Little|Big)-Endian", answers.get("ADDRESS_BITS", ""))
    if byte_order:
        values["little_endian"] = byte_order[1] == "Little"

    # Drivers give the alignment in bits, and the fact is in bytes.
    if values.get("base_alignment"):
        values["base_alignment"] //= 8

    _amend_image_limits(values, answers)
    return Facts(
        name=answers.get("NAME", "").strip() or "unnamed device",
        type=_device_types(answers),
        opencl_version=opencl_version,
        driver_text=values.get("driver_version"),
        platform_version=_version_in(answers.get("PLATFORM_VERSION")),
        opencl_c_version=_opencl_c_versions(answers),
        compute_capability=_compute_capability(answers),
        sub_group_size=_sub_group_size(answers),
        pci=_pci_address(answers),
        ip_version=_intel_ip_version(answers),
        pci_id=_intel_pci_id(answers),
        platform_index=platform_index,
        **values,
        **of_the_host,
    )


def _read_answer(name: str, answer: str) -> Any:
    """Read an answer as a value of the fact ``name``. Return None if it is no such value."""
    fact = FACTS[name]
    text = answer.strip()
    if fact.kind is Kind.FLAG:
        if text.upper() in _WORDS_THAT_MEAN_YES:
            return True
        return any(bit in text for bit in _BITS_THAT_MEAN_YES)

    if fact.kind in (Kind.NUMBER, Kind.SIZE):
        # Keep only the first digits, because clinfo adds a unit or a rounded figure.
        text = re.split(r"[^0-9]", text, maxsplit=1)[0]
    try:
        return read_value(fact, [text])
    except BadValueError:  # For example, a user has redacted the UUID.
        return None


def _device_types(answers: Answers) -> tuple[str, ...]:
    """Return the device's types. A device that claims none of the known ones is ``custom``."""
    words = re.findall(r"[a-z]+", answers.get("TYPE", "").lower())
    types = tuple(word for word in DEVICE_TYPES if word in words)
    return types or ("custom",)


def _cache_type(answers: Answers) -> str | None:
    answer = answers.get("GLOBAL_MEM_CACHE_TYPE", "").lower()
    for sign, cache_type in _CACHE_TYPES.items():
        if sign in answer:
            return cache_type
    return None


def _amend_image_limits(values: dict[str, Any], answers: Answers) -> None:
    """Add the limits of images that ``values`` lacks, and make those unknown that mean nothing."""
    # clinfo prints all dimensions on the line of the width: "16384x16384 pixels".
    size_2d = re.match(r"[0-9]+x([0-9]{1,18})", answers.get("IMAGE2D_MAX_WIDTH", ""))
    if size_2d:
        values["image2d_max_height"] = int(size_2d[1])
    size_3d = re.match(r"[0-9]+x([0-9]{1,18})x([0-9]{1,18})", answers.get("IMAGE3D_MAX_WIDTH", ""))
    if size_3d:
        values["image3d_max_height"] = int(size_3d[1])
        values["image3d_max_depth"] = int(size_3d[2])

    for fact in _IMAGE_SIZES:
        if values.get(fact) == 0:
            values[fact] = None

    # Without images, clinfo does not ask for their limits, and drivers answer anything.
    if values.get("images") is False:
        for fact in (*_IMAGE_SIZES, "image_pitch_alignment"):
            values[fact] = None


def _sub_group_size(answers: Answers) -> int | None:
    """Return NVIDIA's warp size, AMD's wavefront width, or the largest of Intel's sizes."""
    for query in _SUB_GROUP_QUERIES:
        answer = answers.get(query)
        if answer:
            sizes = re.findall(r"\b[0-9]{1,9}\b", answer)
            return max(map(int, sizes), default=0) or None
    return None


def _version_in(text: str | None) -> str | None:
    """Return the version with which a text starts, or None if it has none.

    >>> _version_in("OpenCL 3.0 CUDA 12.2.148")
    '3.0'
    """
    match = re.match(r"\s*(?:OpenCL\s*(?:C\s*)?)?([0-9]{1,4}\.[0-9]{1,4})", text or "")
    return match[1] if match else None


def _opencl_c_versions(answers: Answers) -> tuple[str, ...] | None:
    """Return all versions of OpenCL C that the device compiles, or None if no answer tells."""
    versions = []
    # OpenCL 3 lists the versions as numbers, with 10 bits of major, 10 of minor and 12 of patch.
    for digits in re.findall(r"0x[0-9a-f]{1,8}", answers.get("OPENCL_C_ALL_VERSIONS", "")):
        packed = int(digits, 16)
        major = packed >> 22
        minor = (packed >> 12) & 0x3FF
        versions.append(f"{major}.{minor}")

    # The older query gives the highest version that includes all versions before it.
    highest = _version_in(answers.get("OPENCL_C_VERSION"))
    if highest:
        versions.append(highest)
        versions += [older for older in ("1.0", "1.1", "1.2") if older < highest]
    return read_value(FACTS["opencl_c_version"], versions) or None


def _compute_capability(answers: Answers) -> str | None:
    """Return NVIDIA's architecture number. The driver gives two parts, which clinfo may join."""
    major = answers.get("COMPUTE_CAPABILITY_MAJOR_NV", "")
    minor = answers.get("COMPUTE_CAPABILITY_MINOR_NV", "")
    return _version_in(answers.get("COMPUTE_CAPABILITY_NV") or f"{major}.{minor}")


def _intel_ip_version(answers: Answers) -> str | None:
    """Return Intel's architecture number, such as ``12.55.8``, or None if it is not given.

    The number has fields of 10, 8, 8 and 6 bits, of which the third is not used here. clinfo
    splits it wrongly, as if it were a version of OpenCL, so only the raw number is read.
    """
    packed = _leading_integer(answers.get("IP_VERSION_INTEL", ""))
    architecture = packed >> 22
    if not architecture:  # Older drivers give a smaller number with another meaning.
        return None
    release = (packed >> 14) & 0xFF
    revision = packed & 0x3F
    return f"{architecture}.{release}.{revision}"


def _intel_pci_id(answers: Answers) -> str | None:
    pci_id = _leading_integer(answers.get("ID_INTEL", ""))
    if 0 < pci_id <= _LARGEST_PCI_ID:
        return f"0x{pci_id:04x}"
    return None


def _leading_integer(answer: str) -> int:
    """Return the decimal or hexadecimal number with which an answer starts, or else 0."""
    digits = re.match(r"0x[0-9a-f]{1,8}\b|[1-9][0-9]{0,9}\b", answer)
    return int(digits[0], 0) if digits else 0


def _pci_address(answers: Answers) -> str | None:
    """Return the device's PCI address from whichever query gives it, or None if none does."""
    for query in ("PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "TOPOLOGY_NV"):
        text = answers.get(query, "").lower()
        if not text:
            continue

        # AMD's own clinfo writes "PCI[ B#-27, D#0, F#0 ]", with the bus as a signed byte.
        decimal = re.search(r"b#(-?[0-9]{1,3}), d#([0-9]{1,2}), f#([0-7])", text)
        if decimal:
            bus, device, function = map(int, decimal.groups())
            return format_pci(0, bus % 256, device, function)

        # All others write "0000:e5:00.0", with or without the domain.
        usual = re.search(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", text)
        if usual:
            domain, bus, device, function = (int(part or "0", 16) for part in usual.groups())
            if query == "TOPOLOGY_NV":
                # clinfo splits NVIDIA's "slot" into a device and a function. But the whole slot is
                # the device's number, so put it together again.
                device = (device << 3) | function
                function = 0
            return format_pci(domain, bus, device, function)

    # NVIDIA's driver has a query for each part. The domain may be absent.
    numbers = [answers.get(f"PCI_{part}_ID_NV", "") for part in ("DOMAIN", "BUS", "SLOT")]
    if re.fullmatch(r"[0-9]{0,10} [0-9]{1,3} [0-9]{1,3}", " ".join(numbers)):
        domain, bus, device = (int(number or "0") for number in numbers)
        return format_pci(domain, bus, device, 0)
    return None
