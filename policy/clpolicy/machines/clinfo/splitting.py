"""Find where one device's lines end and the next one's begin, also when lines are missing.

In a *dump*, which is clinfo's output, only a device's first line marks the boundary, and a user may
have filtered that line out. But each clinfo prints its lines in a fixed order. So a line that
repeats, or that comes too early in that order, must be another device's. The same holds for the
list of platforms.

``text_dump`` and ``json_dump`` call `split` on a run of *entries*, each of which is one of OpenCL's
queries with its answer. They then call `answers_of` on each part.

An entry's *label* is the text with which its line starts. In a *raw* dump, from ``clinfo --raw``,
that is a *tag* such as ``[NV/1]``, which names the device. Four kinds of line answer no query, and
have a constant in its place: `BUILD` is the result of clinfo's test kernel, `HOST_QUEUE` and
`DEVICE_QUEUE` are the headings of the two kinds of queue, and `PROFILING` ends each such section.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from .lines import BUILD, DEVICE_QUEUE, HOST_QUEUE, PROFILING, Entry

Order = Sequence[Sequence[str]]
"""The order in which a clinfo prints its queries, as groups. A group's index is its *rank*."""

DumpAnswers = dict[str, str | None]
"""What a dump says of a device or a platform, by query. None means that clinfo got an error."""


def _order(text: str) -> Order:
    """Read an order in which commas separate the groups, and spaces the queries of a group."""
    return [group.split() for group in text.split(",")]


# Releases of clinfo differ in the order within a group. Some releases have moved a query further,
# so that query stands in two groups.
DEVICE_ORDER = _order(f"""
    NAME, VENDOR, VERSION, UUID_KHR DRIVER_VERSION,
    OPENCL_C_VERSION OPENCL_C_ALL_VERSIONS OPENCL_C_FEATURES, TYPE,
    BOARD_NAME_AMD TOPOLOGY_AMD TOPOLOGY_NV PCI_BUS_INFO_KHR PROFILE AVAILABLE COMPILER_AVAILABLE,
    MAX_COMPUTE_UNITS, MAX_CLOCK_FREQUENCY, COMPUTE_CAPABILITY_NV IP_VERSION_INTEL ID_INTEL,
    MAX_WORK_ITEM_SIZES, MAX_WORK_GROUP_SIZE,
    {BUILD} WARP_SIZE_NV WAVEFRONT_WIDTH_AMD SUB_GROUP_SIZES_INTEL COMPILER_AVAILABLE,
    NATIVE_VECTOR_WIDTH_INT, NATIVE_VECTOR_WIDTH_FLOAT, ADDRESS_BITS, GLOBAL_MEM_SIZE,
    ERROR_CORRECTION_SUPPORT, MAX_MEM_ALLOC_SIZE, HOST_UNIFIED_MEMORY, SVM_CAPABILITIES,
    MEM_BASE_ADDR_ALIGN, GLOBAL_MEM_CACHE_TYPE, GLOBAL_MEM_CACHE_SIZE, GLOBAL_MEM_CACHELINE_SIZE,
    IMAGE_SUPPORT, IMAGE_PITCH_ALIGNMENT IMAGE2D_MAX_WIDTH IMAGE3D_MAX_WIDTH,
    LOCAL_MEM_TYPE, LOCAL_MEM_SIZE,
    MAX_CONSTANT_BUFFER_SIZE, {HOST_QUEUE} {DEVICE_QUEUE} {PROFILING} QUEUE_PROPERTIES,
    NON_UNIFORM_WORK_GROUP_SUPPORT KERNEL_EXEC_TIMEOUT_NV IL_VERSION, AVAILABLE COMPILER_AVAILABLE,
    EXTENSIONS
""")
# AMD's own clinfo is another program, which gives a device's name almost last.
AMD_DEVICE_ORDER = _order(f"""
    TYPE, BOARD_NAME_AMD, TOPOLOGY_AMD, MAX_COMPUTE_UNITS, MAX_WORK_ITEM_SIZES, MAX_WORK_GROUP_SIZE,
    NATIVE_VECTOR_WIDTH_INT, NATIVE_VECTOR_WIDTH_FLOAT, MAX_CLOCK_FREQUENCY, ADDRESS_BITS,
    MAX_MEM_ALLOC_SIZE, IMAGE_SUPPORT, IMAGE2D_MAX_WIDTH, IMAGE2D_MAX_HEIGHT,
    IMAGE3D_MAX_WIDTH, IMAGE3D_MAX_HEIGHT, IMAGE3D_MAX_DEPTH, MEM_BASE_ADDR_ALIGN,
    GLOBAL_MEM_CACHE_TYPE, GLOBAL_MEM_CACHELINE_SIZE, GLOBAL_MEM_CACHE_SIZE, GLOBAL_MEM_SIZE,
    MAX_CONSTANT_BUFFER_SIZE, LOCAL_MEM_TYPE, LOCAL_MEM_SIZE, SVM_CAPABILITIES {BUILD},
    ERROR_CORRECTION_SUPPORT, HOST_UNIFIED_MEMORY, ENDIAN_LITTLE, AVAILABLE, COMPILER_AVAILABLE,
    {HOST_QUEUE} {DEVICE_QUEUE} {PROFILING} QUEUE_PROPERTIES,
    NAME, VENDOR, OPENCL_C_VERSION, DRIVER_VERSION, PROFILE, VERSION, EXTENSIONS
""")
PLATFORM_ORDER = _order("PLATFORM_NAME, PLATFORM_VENDOR, PLATFORM_VERSION, PLATFORM_EXTENSIONS")
AMD_PLATFORM_ORDER = _order("PLATFORM_VERSION, PLATFORM_NAME, PLATFORM_VENDOR, PLATFORM_EXTENSIONS")
ANY_ORDER: Order = ()  # With this order, only a repeat or a new tag starts another device.

# One device can have each of these twice, so a repeat is no sign of another device.
_PRINTED_TWICE = ("QUEUE_PROPERTIES", "SVM_CAPABILITIES", "IL_VERSION", BUILD, PROFILING)
# An extension has a query of its own for each of these, which is read under the same name.
_ALSO_OF_AN_EXTENSION = ("SVM_CAPABILITIES", "IL_VERSION")


def split(entries: Sequence[Entry], order: Order) -> list[list[Entry]]:
    """Cut the entries into those of each device, or of each platform.

    The type comes before the compute units, so here it must be a second device's:

    >>> from clpolicy.machines.clinfo.lines import entries
    >>> found = list(entries(["Device Name  A", "Max compute units  4", "Device Type  CPU"]))
    >>> for part in split(found, DEVICE_ORDER):
    ...     print([entry.query for entry in part])
    ['NAME', 'MAX_COMPUTE_UNITS']
    ['TYPE']
    """
    ranks_by_query = _ranks_by_query(order)
    parts: list[list[Entry]] = []
    rank = 0  # how far the last part has come in the order
    seen: set[str] = set()  # what the last part has

    for entry in entries:
        # A query that the order does not list may stand anywhere.
        ranks = ranks_by_query.get(entry.query, [rank])
        ranks_ahead = [possible for possible in ranks if possible >= rank]
        is_too_early = not ranks_ahead

        # With -a or -A, clinfo prints the host's queue under its old heading and its new one. So
        # that heading is a repeat only if its label is.
        subject = entry.label if entry.query == HOST_QUEUE else entry.query
        is_repeated = subject in seen and entry.query not in _PRINTED_TWICE

        if not parts or is_too_early or is_repeated or _has_another_tag(entry, parts[-1][-1]):
            parts.append([entry])
            rank = ranks_by_query.get(entry.query, [0])[0]
            seen = {subject}
        else:
            parts[-1].append(entry)
            rank = ranks_ahead[0]
            seen.add(subject)
    return parts


def answers_of(entries: Sequence[Entry]) -> DumpAnswers:
    """Return the first answer to each query in one part, less those that could mislead."""
    # The entries are reversed so that the first answer is written last, and stays.
    answers = {entry.query: entry.answer for entry in reversed(entries)}

    # Where OpenCL's own query failed, the query of an extension may have answered.
    for entry in entries:
        if entry.query in _ALSO_OF_AN_EXTENSION and answers[entry.query] is None:
            answers[entry.query] = entry.answer

    if not _first_queue_is_the_hosts(entries):
        answers.pop("QUEUE_PROPERTIES", None)

    # NVIDIA's PCI address takes three lines, and a domain that is absent counts as 0. That is right
    # if clinfo never printed the domain, but gives a wrong address if the line was lost. So drop
    # the address if the device lacks its last line, or if this clinfo knows OpenCL 3, since one so
    # new would have printed the domain.
    may_have_lost_the_domain = "EXTENSIONS" not in answers or "OPENCL_C_FEATURES" in answers
    if "PCI_DOMAIN_ID_NV" not in answers and may_have_lost_the_domain:
        answers.pop("PCI_BUS_ID_NV", None)
    return answers


def _ranks_by_query(order: Order) -> dict[str, list[int]]:
    ranks = defaultdict(list)
    for rank, group in enumerate(order):
        for query in group:
            ranks[query].append(rank)
    return dict(ranks)


def _has_another_tag(entry: Entry, previous: Entry) -> bool:
    """Return True if a raw dump's tag, such as ``[NV/1]``, shows that another device begins."""
    return entry.is_tagged and entry.label != previous.label


def _first_queue_is_the_hosts(entries: Sequence[Entry]) -> bool:
    """Return False if the first answer about queues may be about the queues on the device.

    OpenCL 2 has queues on the host and queues on the device. clinfo prints a line for each with the
    same label, the host's first. A fact comes only from the host's line, which may have been lost.
    """
    queue_lines = [entry for entry in entries if entry.query == "QUEUE_PROPERTIES"]
    if not queue_lines or queue_lines[0].is_raw:  # A raw dump has a constant for each kind.
        return True

    # Either of these above the line shows that the lines about the host's queues are over.
    above = [entry for entry in entries if entry.line < queue_lines[0].line]
    if any(entry.query in (DEVICE_QUEUE, PROFILING) for entry in above):
        return False

    # There is only one kind of queue in OpenCL 1, and under the heading that names no kind.
    if _first_answer(entries, "VERSION").startswith("OpenCL 1."):
        return True
    if any(entry.label == "queue properties" for entry in above):
        return True

    # Otherwise the line is the host's if something about the device's queues follows it.
    return len(queue_lines) > 1 or any(entry.query == DEVICE_QUEUE for entry in entries)


def _first_answer(entries: Sequence[Entry], query: str) -> str:
    for entry in entries:
        if entry.query == query:
            return entry.answer or ""
    return ""
