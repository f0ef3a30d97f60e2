"""The fact that people mean by a word that is none."""

from __future__ import annotations

import re
from collections.abc import Collection

from ..text import quote
from ..typos import did_you_mean
from .queries import QUERY_OF_FACT
from .table import FACTS

_WORDS = {
    "global_memory": "memory mem vram ram memory_size mem_size global_mem total_memory gpu_memory",
    "opencl_version": "version opencl cl_version ocl_version device_version",
    "opencl_c_version": "c_version opencl_c opencl_c_all_versions",
    "driver_version": "driver",
    "os": "system operating_system",
    "host_arch": "arch architecture cpu_arch",
    "type": "device_type kind device class",
    "name": "device_name model",
    "platform": "platform_name",
    "vendor": "manufacturer maker brand make vendor_id",
    "fp64": "double_precision double doubles float64 f64 double_fp_config",
    "fp16": "half_precision half float16 f16 half_fp_config",
    "integrated": "igpu apu",
    "unified_memory": "unified shared_memory uma",
    "compute_units": "cores cus units threads sms multiprocessors",
    "clock_mhz": "clock frequency mhz",
    "gflops": "flops tflops speed performance",
    "last_level_cache": "cache l3 l3_cache llc",
    "cache_type": "global_mem_cache_type",
    "extensions": "extension",
    "spirv_version": "spirv spir_v il_version",
    "compute_capability": "cc sm compute_capability_major_nv",
    "pci": "pci_address bus_id pci_bus_id pci_bus_info_khr",
}
# Each of these flags is true where the fact is false.
_OPPOSITES = {
    **dict.fromkeys(("discrete", "dedicated", "dgpu"), "integrated"),
    **dict.fromkeys(("real", "physical"), "emulated"),
    "native": "layered",
    "unavailable": "available",
    "big_endian": "little_endian",
    "in_order": "out_of_order",
    "embedded_profile": "full_profile",
    "uniform_work_groups": "non_uniform_work_groups",
}
_QUERIES = {query.name.lower(): fact for fact, query in QUERY_OF_FACT.items()}
_FACTS = _QUERIES | {word: name for name, words in _WORDS.items() for word in words.split()}


def fact_meant_by(word: str) -> str | None:
    """Return the fact that this is another name of, such as OpenCL's own. Typos are not tried.

    The word may be the fact's opposite, so check `is_an_opposite` before you offer the fact.
    """
    for name in _spellings(word):
        if name in FACTS:
            return name
        if name in _FACTS or name in _OPPOSITES:
            return _FACTS.get(name) or _OPPOSITES[name]
    return None


def is_an_opposite(word: str) -> bool:
    """Return True for a flag such as `discrete`, which is true where its fact is false."""
    return any(name in _OPPOSITES for name in _spellings(word))


def suggest_fact(word: str, known: Collection[str] = FACTS, flag: bool | None = None) -> str | None:
    """Return the help for an unknown fact: what it means if that is known, else the nearest.

    ``flag`` is the value that the word was given, if that is true or false.
    """
    meant = fact_meant_by(word)
    if not meant or meant not in known:
        return did_you_mean(word, known)
    if not is_an_opposite(word):
        return f"did you mean {quote(meant)}?"
    help = f"{quote(meant)} says the opposite"
    return help if flag is None else f"{help}, so write {meant}: {str(not flag).lower()}"


def _spellings(word: str) -> tuple[str, str]:
    plain = re.sub("[- ]", "_", word.lower())
    plain = re.sub(r"^cl_(device_)?(?!version)", "", plain)
    return plain, re.sub("^(min|max|has|is|supports)_", "", plain)
