"""From a driver's answers to facts.

Answers map the names of OpenCL's queries, less `CL_` and `DEVICE_`, to text. The live probe and
every format of clinfo come through here, which is why they agree.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..facts.queries import QUERY_OF_FACT
from ..facts.table import DEVICE_TYPES, FACTS, Facts, Kind
from ..facts.values import BadValueError, format_pci, leading_version, read_value

Answers = Mapping[str, str]

_DIRECT = {fact: query.name for fact, query in QUERY_OF_FACT.items()}
_SYNONYMS = {
    "QUEUE_ON_HOST_PROPERTIES": "QUEUE_PROPERTIES",
    "SVM_CAPABILITIES_ARM": "SVM_CAPABILITIES",
    "IL_VERSION_KHR": "IL_VERSION",
}
_TRUE = (
    *("1", "YES", "TRUE", "CL_TRUE"),
    *("LITTLE", "FULL_PROFILE", "LOCAL", "CL_LOCAL", "SCRATCHPAD"),  # of the flags that are words
)
_BITS_THAT_MEAN_YES = ("OUT_OF_ORDER", "_GRAIN_")  # in the bit fields of queues and of SVM
_SUB_GROUP_QUERIES = ("WARP_SIZE_NV", "WAVEFRONT_WIDTH_AMD", "SUB_GROUP_SIZES_INTEL")
_IMAGE_SIZES = [name for name in FACTS if name.startswith(("image2d_", "image3d_"))]
_CACHE_TYPES = {"none": "none", "only": "read_only", "write": "read_write"}


def query_name(constant: str) -> str:
    name = constant.removeprefix("CL_").removeprefix("DEVICE_")
    return _SYNONYMS.get(name, name)


def facts_from(answers: Answers, platform_index: int, **of_the_host: Any) -> Facts:
    values: dict[str, Any] = {
        fact: _direct(fact, answers[query]) for fact, query in _DIRECT.items() if query in answers
    }
    types = re.findall(r"[a-z]+", answers.get("TYPE", "").lower())
    cache = answers.get("GLOBAL_MEM_CACHE_TYPE", "").lower()
    values["cache_type"] = next((w for sign, w in _CACHE_TYPES.items() if sign in cache), None)
    if values["cache_type"] == "none":  # then clinfo does not ask, and drivers answer anything
        values |= {"cache_size": 0, "cache_line_size": 0}
    if "SVM_CAPABILITIES_ARM" in answers and not values.get("svm"):
        values["svm"] = _direct("svm", answers["SVM_CAPABILITIES_ARM"])
    version = _version(answers.get("VERSION"))
    if version and leading_version(version) < (2,):
        values.setdefault("svm", False)
    if "OPENCL_C_FEATURES" in answers:
        features = re.findall(r"\b(?:__|cl_)\w+", answers["OPENCL_C_FEATURES"])
        values["opencl_c_features"] = tuple(sorted(set(features)))
    if "IL_VERSION" in answers:
        versions = re.findall(r"SPIR-V_([0-9]+\.[0-9]+)", answers["IL_VERSION"])
        values["spirv_version"] = read_value(FACTS["spirv_version"], versions)
    values |= _limits(answers, values, version)
    return Facts(
        name=answers.get("NAME", "").strip() or "unnamed device",
        type=tuple(word for word in DEVICE_TYPES if word in types) or ("custom",),
        opencl_version=version,
        driver_text=values.get("driver_version"),
        platform_version=_version(answers.get("PLATFORM_VERSION")),
        opencl_c_version=_opencl_c_versions(answers),
        compute_capability=_compute_capability(answers),
        pci=_pci(answers),
        **_intels_numbers(answers),
        platform_index=platform_index,
        **values,
        **of_the_host,
    )


def _limits(answers: Answers, values: Mapping[str, Any], version: str | None) -> dict[str, Any]:
    """Return the facts that take more than one answer, or that share a line of clinfo's."""
    found: dict[str, Any] = {}
    if order := re.search(r"(Little|Big)-Endian", answers.get("ADDRESS_BITS", "")):
        found["little_endian"] = order[1] == "Little"
    if size := re.match(r"[0-9]+x([0-9]{1,18})", answers.get("IMAGE2D_MAX_WIDTH", "")):
        found["image2d_max_height"] = int(size[1])
    if size := re.match(
        r"[0-9]+x([0-9]{1,18})x([0-9]{1,18})", answers.get("IMAGE3D_MAX_WIDTH", "")
    ):
        found |= {"image3d_max_height": int(size[1]), "image3d_max_depth": int(size[2])}
    found |= {fact: None for fact in _IMAGE_SIZES if found.get(fact, values.get(fact)) == 0}
    if values.get("images") is False:  # then clinfo does not ask, and drivers answer anything
        found |= dict.fromkeys((*_IMAGE_SIZES, "image_pitch_alignment"))
    if values.get("base_alignment"):
        found["base_alignment"] = values["base_alignment"] // 8
    widths = (answers.get(query) for query in _SUB_GROUP_QUERIES)
    sizes = re.findall(r"\b[0-9]{1,9}\b", next(filter(None, widths), ""))
    found["sub_group_size"] = max(map(int, sizes), default=0) or None
    # OpenCL 2 requires them, OpenCL 3 has a query, and before both only Arm had an extension.
    if version and version.startswith("2."):
        found["non_uniform_work_groups"] = True
    elif version and version.startswith("1.") and values.get("extensions") is not None:
        found["non_uniform_work_groups"] = (
            "cl_arm_non_uniform_work_group_size" in values["extensions"]
        )
    return found


def _direct(name: str, answer: str) -> Any:
    fact, text = FACTS[name], answer.strip()
    if fact.kind is Kind.FLAG:
        return text.upper() in _TRUE or any(bit in text for bit in _BITS_THAT_MEAN_YES)
    if fact.kind in (Kind.NUMBER, Kind.SIZE):
        text = re.split(r"[^0-9]", text, maxsplit=1)[0]  # clinfo adds a unit, or a rounded figure
    with suppress(BadValueError):  # a redacted UUID, say
        return read_value(fact, [text])
    return None


def _version(text: str | None) -> str | None:
    match = re.match(r"\s*(?:OpenCL\s*(?:C\s*)?)?([0-9]{1,4}\.[0-9]{1,4})", text or "")
    return match[1] if match else None


def _opencl_c_versions(answers: Answers) -> tuple[str, ...] | None:
    packed = re.findall(r"0x[0-9a-f]{1,8}", answers.get("OPENCL_C_ALL_VERSIONS", ""))
    versions = [f"{int(p, 16) >> 22}.{int(p, 16) >> 12 & 0x3FF}" for p in packed]
    # This older query gives the highest version that includes all before it.
    if highest := _version(answers.get("OPENCL_C_VERSION")):
        versions += [highest, *(older for older in ("1.0", "1.1", "1.2") if older < highest)]
    return read_value(FACTS["opencl_c_version"], versions) or None


def _compute_capability(answers: Answers) -> str | None:
    parts = (answers.get(f"COMPUTE_CAPABILITY_{part}_NV", "") for part in ("MAJOR", "MINOR"))
    return _version(answers.get("COMPUTE_CAPABILITY_NV") or ".".join(parts))


def _intels_numbers(answers: Answers) -> dict[str, Any]:
    def whole(query: str) -> int:
        digits = re.match(r"0x[0-9a-f]{1,8}\b|[1-9][0-9]{0,9}\b", answers.get(query, ""))
        return int(digits[0], 0) if digits else 0

    # The fields have 10, 8, 8 and 6 bits, which clinfo splits as if they were an OpenCL version.
    # Older drivers give a smaller number with another meaning.
    ip, id = whole("IP_VERSION_INTEL"), whole("ID_INTEL")
    return {
        "ip_version": f"{ip >> 22}.{ip >> 14 & 0xFF}.{ip & 0x3F}" if ip >> 22 else None,
        "pci_id": f"0x{id:04x}" if 0 < id < 2**16 else None,
    }


def _pci(answers: Answers) -> str | None:
    for query in ("PCI_BUS_INFO_KHR", "TOPOLOGY_AMD", "TOPOLOGY_NV"):
        if not (text := answers.get(query, "").lower()):
            continue
        if decimal := re.search(r"b#(-?[0-9]{1,3}), d#([0-9]{1,2}), f#([0-7])", text):
            bus, device, function = map(int, decimal.groups())
            return format_pci(0, bus % 256, device, function)  # printed as a signed byte
        if found := re.search(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])", text):
            domain, bus, device, function = (int(part or "0", 16) for part in found.groups())
            if query == "TOPOLOGY_NV":  # clinfo splits the slot, but it is the device's number
                device, function = device << 3 | function, 0
            return format_pci(domain, bus, device, function)
    numbers = [answers.get(f"PCI_{part}_ID_NV", "") for part in ("DOMAIN", "BUS", "SLOT")]
    if re.fullmatch(r"[0-9]{0,10} [0-9]{1,3} [0-9]{1,3}", " ".join(numbers)):
        domain, bus, device = (int(number or "0") for number in numbers)
        return format_pci(domain, bus, device, 0)
    return None
