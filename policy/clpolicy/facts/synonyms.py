"""Find the fact that someone meant by a word that is not a fact's name.

A *fact* is one property of a device that a policy can test. People guess the names of facts from
other tools, and write ``vram`` or ``CL_DEVICE_GLOBAL_MEM_SIZE`` for ``global_memory``. Such a word
is never accepted. The readers of policies and of machine files use this module only to say in
their error which name to write.

Some guesses are *opposites*: flags such as ``discrete``, which are true where their fact is false.
A help must not offer the fact for such a word without saying so, or the user would get the reverse
of what they meant.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from ..text import quote
from ..typos import did_you_mean
from .queries import QUERY_OF_FACT
from .table import FACTS

# For each fact, the words that people use in its place.
_SYNONYMS = {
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

# For each opposite, the fact that it negates.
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


def _facts_by_synonym() -> dict[str, str]:
    """Map each synonym to its fact. The name of a fact's OpenCL query is a synonym too."""
    facts = {}
    for fact, query in QUERY_OF_FACT.items():
        facts[query.name.lower()] = fact
    for fact, synonyms in _SYNONYMS.items():
        for synonym in synonyms.split():
            facts[synonym] = fact
    return facts


_FACT_OF_SYNONYM = _facts_by_synonym()


def fact_meant_by(word: str) -> str | None:
    """Return the fact for which ``word`` is another name, or None if it is no known name of one.

    Typing mistakes are not tried. The word may be the fact's opposite, so ask `is_an_opposite`
    before you offer the fact.

    >>> fact_meant_by("min-VRAM"), fact_meant_by("CL_DEVICE_MAX_COMPUTE_UNITS")
    ('global_memory', 'compute_units')
    """
    for spelling in _spellings(word):
        if spelling in FACTS:
            return spelling
        if spelling in _FACT_OF_SYNONYM:
            return _FACT_OF_SYNONYM[spelling]
        if spelling in _OPPOSITES:
            return _OPPOSITES[spelling]
    return None


def is_an_opposite(word: str) -> bool:
    """Return True for a flag such as ``discrete``, which is true where its fact is false."""
    return any(spelling in _OPPOSITES for spelling in _spellings(word))


def suggest_fact(word: str, known: Collection[str] = FACTS, flag: bool | None = None) -> str | None:
    """Return the help for the unknown fact ``word``, or None if there is nothing to suggest.

    Only names in ``known`` are offered. A synonym's fact comes first, and otherwise the name that
    looks most like the word. ``flag`` is the value that the user gave the word, if that value is
    true or false.

    >>> suggest_fact("discrete", flag=True)
    '`integrated` says the opposite, so write integrated: false'
    """
    meant = fact_meant_by(word)
    if not meant or meant not in known:
        return did_you_mean(word, known)
    if not is_an_opposite(word):
        return f"did you mean {quote(meant)}?"

    help = f"{quote(meant)} says the opposite"
    if flag is None:
        return help
    return f"{help}, so write {meant}: {str(not flag).lower()}"


def _spellings(word: str) -> tuple[str, str]:
    """Return the word in the style of a fact's name, with and without a start such as ``min_``."""
    plain = re.sub("[- ]", "_", word.lower())
    # `cl_version` keeps its start, because it is a synonym as it stands.
    plain = re.sub(r"^cl_(device_)?(?!version)", "", plain)
    unqualified = re.sub("^(min|max|has|is|supports)_", "", plain)
    return plain, unqualified
