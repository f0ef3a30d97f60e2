"""From the lines of a dump to queries and their answers, whichever clinfo printed them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...facts.table import QUERIES
from ..answers import query_name

PLATFORMS, DEVICES, END = "#PLATFORMS", "#DEVICES", "#END"

_LABELS = {
    "Number of platforms": PLATFORMS,
    "Number of devices": DEVICES,
    "NULL platform behavior": END,
    "ICD loader properties": END,
    **{label: query.name for query in QUERIES for label in query.labels},
    # clinfo makes each of these from several queries.
    "Device Topology (NV)": "TOPOLOGY_NV",
    "Compute Capability (NV)": "COMPUTE_CAPABILITY_NV",
    # Others that start like one above.
    "Platform Extensions with Version": "",
    "Platform Extensions function suffix": "",
    "Device Extensions with Version": "",
    "Device Vendor ID": "",
    "Max work group size (AMD)": "",
    "Local memory size per CU": "",
}
_QUERIES = {label.lower(): query for label, query in _LABELS.items()}
_LABELLED = re.compile(
    rf"({'|'.join(map(re.escape, sorted(_LABELS, key=len, reverse=True)))}):?(?:\s+|$)(.*)",
    re.IGNORECASE | re.ASCII,
)
# Copying from a terminal can lose a line break. Where it was before a device's fact, nothing else
# is lost; a dump whose very structure ran together is left to be found damaged.
_JOINT = re.compile(r"(?<=\S)[ \t]{2,}(?=(?!Number of)[A-Z][A-Za-z -]{3,45}:(?:\s|$))")
_MARKS = re.compile(
    r"\x1b\[[0-9;]*m|\x00|\[/?code\]|</?(?:pre|code)>"
    r"|^[0-9-]{10}T[0-9:.]+Z |^[\w.-]{1,60} +\| "  # the logs of CI and of containers
    r"|^.{0,200}(?:```|\[code\]|<pre>|<code>|clinfo(?: --raw)?) *(?=Number of plat|#PLATFORMS)",
    re.MULTILINE | re.IGNORECASE,
)
_TERMINAL_WIDTHS = range(60, 300)
_RAW = re.compile(r"(?:\[[^]]*\]\s*)?(CL_[A-Z0-9_]+|#PLATFORMS|#DEVICES)(?:\s+|$)(.*)")
_CONTINUATIONS = {
    "OPENCL_C_ALL_VERSIONS": r"OpenCL C\s+0x.*",
    "OPENCL_C_FEATURES": r"(__|cl_)\w+\s+0.*",
    # A terminal wraps these long lines, anywhere.
    "EXTENSIONS": r"(?=.*_)[\w ]+",
    "PLATFORM_EXTENSIONS": r"(?=.*_)[\w ]+",
}


class Entry(NamedTuple):
    line: int
    query: str
    answer: str | None  # None where clinfo printed an error


def unquoted_lines(text: str) -> list[str]:
    """The lines without indentation, colours, or the marks of mail, forums and logs."""
    lines = _unwrapped(_MARKS.sub("", text).replace("\xa0", " ").split("\n"))
    return [line.lstrip(" \t>`\ufeff").rstrip(" \t`") for line in lines]


def _unwrapped(lines: list[str]) -> list[str]:
    """Rejoin what a terminal broke at its width. Blank lines keep the line numbers right."""
    width = max(map(len, lines))
    if width not in _TERMINAL_WIDTHS or sum(len(line) == width for line in lines) < 3:
        return lines
    groups: list[list[str]] = []
    for line in lines:
        is_new = _LABELLED.match(line) or re.match(r"\[|\s\s+(?!\s|0x|\()", line)
        if groups and len(groups[-1][-1]) == width and not is_new:
            groups[-1].append(line)
        else:
            groups.append([line])
    return [line for group in groups for line in ("".join(group), *[""] * (len(group) - 1))]


def answer_in(text: str) -> str | None:
    if text.startswith("<") and "error" in text:
        return None
    return "" if text == "(n/a)" else text


def entries(lines: Sequence[str]) -> Iterator[Entry]:
    for number, query, pieces in _gathered(lines):
        answer = answer_in("".join(pieces))
        if query.startswith("NATIVE_VECTOR_WIDTH") and answer:
            answer = answer.rpartition("/")[2]  # of "preferred / native"
        if query and (query not in (PLATFORMS, DEVICES) or re.match(r"[0-9]{1,6}\b", answer or "")):
            yield Entry(number, query, answer)


def _gathered(lines: Sequence[str]) -> list[tuple[int, str, list[str]]]:
    found: list[tuple[int, str, list[str]]] = []
    more = None
    for number, whole in enumerate(lines, start=1):
        for line in _JOINT.split(whole):
            if raw := _RAW.match(line):
                found.append((number, query_name(raw[1]), [raw[2]]))
            elif labelled := _LABELLED.match(line):
                found.append((number, _QUERIES[labelled[1].lower()], [labelled[2]]))
            elif more and re.fullmatch(more, line):
                found[-1][2].append(" " * line.startswith(("cl_", "__", "OpenCL")) + line)
            else:
                more = None if line else more
                continue
            more = _CONTINUATIONS.get(found[-1][1])
    return found
