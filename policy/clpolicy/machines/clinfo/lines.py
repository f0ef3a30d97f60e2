"""Turn the lines of a *dump* (clinfo's output) into answers to OpenCL's queries.

A *query* goes by the name of OpenCL's constant, less ``CL_`` and ``DEVICE_``. A plain dump gives a
*label* in its place, and AMD's own clinfo gives a label with a colon. A raw dump gives the constant
itself, behind a *tag* that names the platform and the device. Each becomes an `Entry`:

    >>> lines = ["Max compute units  40", "some prose", "[NV/0]  CL_DEVICE_NAME  Tesla T4"]
    >>> for entry in entries(lines):
    ...     print(entry)
    Entry(line=1, query='MAX_COMPUTE_UNITS', answer='40', label='max compute units')
    Entry(line=3, query='NAME', answer='Tesla T4', label='[NV/0]')

Lines that are not recognised are passed over, so a dump may stand amid prose. This module does not
know which device an entry belongs to. ``text_dump`` works that out.

clinfo also builds a *test kernel* on each device, to report the kernel's "preferred work group size
multiple". If the build fails, an error stands in place of that figure. Such a device cannot run a
program, so the failure is read too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ...facts.queries import QUERIES
from ..answers import query_name
from .wrapping import Unwrapped, unwrapped

# These stand in an entry in place of a query, for lines that answer none.
PLATFORMS = "#PLATFORMS"  # the count of platforms, with which a dump starts
DEVICES = "#DEVICES"  # the count of one platform's devices
END = "#END"  # the heading of clinfo's closing remarks, which repeat some names
BUILD = "#BUILD"  # the test kernel; the answer says why it failed, and is empty if it was built
HOST_QUEUE = "#HOST_QUEUE"  # These two are headings, over lines that have the same labels.
DEVICE_QUEUE = "#DEVICE_QUEUE"
PROFILING = "#PROFILING"  # the last line under each of those two headings
_IGNORED = ""

_QUERY_OF_LABEL = {
    "Number of platforms": PLATFORMS,
    "Number of devices": DEVICES,
    "NULL platform behavior": END,
    "ICD loader properties": END,
    **{label: query.name for query in QUERIES for label in query.labels},
    # clinfo makes each of these two lines from several queries.
    "Device Topology (NV)": "TOPOLOGY_NV",
    "Compute Capability (NV)": "COMPUTE_CAPABILITY_NV",
    "Preferred work group size multiple": BUILD,
    "Preferred work group size multiple (kernel)": BUILD,
    "ERROR: clBuildProgram": BUILD,
    "Queue properties": HOST_QUEUE,
    "Queue properties (on host)": HOST_QUEUE,
    "Queue on Host properties:": HOST_QUEUE,
    "Queue properties (on device)": DEVICE_QUEUE,
    "Queue on Device properties:": DEVICE_QUEUE,
    "Profiling": PROFILING,
    # The remaining labels are listed only so that they are not misread. Each starts like a label
    # above, or would look like a further line of the answer before it.
    "Profiling timer resolution": _IGNORED,
    "Preferred work group size multiple (device)": _IGNORED,
    "Platform Profile": _IGNORED,
    "Platform Extensions with Version": _IGNORED,
    "Platform Extensions function suffix": _IGNORED,
    "Device Extensions with Version": _IGNORED,
    "Device Vendor ID": _IGNORED,
    "Max work group size (AMD)": _IGNORED,
    "Local memory size per CU": _IGNORED,
}
_QUERY_OF_LOWER_LABEL = {label.lower(): query for label, query in _QUERY_OF_LABEL.items()}
# The longest label goes first, so that "Device Vendor ID" is not read as "Device Vendor".
_ANY_LABEL = "|".join(map(re.escape, sorted(_QUERY_OF_LABEL, key=len, reverse=True)))

# A line of a plain dump, or of AMD's. No space follows the label in "ERROR: clBuildProgram(-11)".
_LABELLED_LINE = re.compile(
    rf"(?P<label>{_ANY_LABEL}):?(?:\s+|$|(?=\(-[0-9]))(?P<value>.*)", re.IGNORECASE | re.ASCII
)
_RAW_LINE = re.compile(
    r"(?:(?P<tag>\[[^]]*\])\s*)?(?P<constant>CL_[A-Z0-9_]+|#PLATFORMS|#DEVICES)(?:\s+|$)"
    r"(?P<value>.*)"
)
_NO_TAG = "[]"
# A sentence may start like a label, as in "Device name shows up twice".
_PROSE = re.compile(r"(?i:device|platform) (name|type)s? [a-z]+ [a-z]+\b")

# What terminals, forums and logs add to a dump.
_MARKS = re.compile(
    r"\x1b\[[0-9;]*m|\x00|\[/?code\]|</?(?:pre|code)>"  # colours, NULs and markup
    r"|^[0-9]{1,6}[:-](?=\s|\[|Number of)"  # the line numbers of `grep -n`
    r"|^[0-9-]{10}T[0-9:.]+Z |^[\w.-]{1,60} +\| "  # the prefixes in logs of CI and of containers
    # Prose or a prompt, on the same line as the start of the dump.
    r"|^.{0,200}(?:```|\[code\]|<pre>|<code>|clinfo(?: --raw)?) *(?=Number of plat|#PLATFORMS)",
    re.MULTILINE | re.IGNORECASE,
)

# Copying from a terminal can lose a line break. This matches the spaces that are then left before
# one of AMD's labels. A break before a device's fact is put back, since nothing else is lost with
# it. A break before "Number of" is not put back. Those lines give the dump its structure, so a dump
# in which they ran together should be reported as damaged.
_LOST_LINE_BREAK = re.compile(r"(?<=\S)[ \t]{2,}(?=(?!Number of)[A-Z][A-Za-z -]{3,45}:(?:\s|$))")

_BUILD_LOG_HEADING = "=== CL_PROGRAM_BUILD_LOG ==="
_LINES_SEARCHED_FOR_A_LOG = 12
# A build log need not end with a line break, and then clinfo's next label follows it at once. AMD's
# clinfo has "Kernel" before the same words, and that line must stay whole.
_AFTER_A_LOG = re.compile(r"(?<=\S)(?<!Kernel) +(?=Preferred work group size multiple)")
_SIGN_OF_A_FAILURE = re.compile("error|fail|invalid", re.IGNORECASE)

# The answers that may take several lines, each with the form of a further line.
_CONTINUATIONS = {
    "OPENCL_C_ALL_VERSIONS": r"OpenCL C\s+0x.*",
    "OPENCL_C_FEATURES": r"(__|cl_)\w+\s+0.*",
    # These two are single lines, but so long that a terminal wraps them, even inside a word.
    "EXTENSIONS": r"(?=.*_)[\w ]+",
    "PLATFORM_EXTENSIONS": r"(?=.*_)[\w ]+",
}


class Entry(NamedTuple):
    """One answer in a dump."""

    line: int  # counts from 1; for an answer of several lines, it is the last
    query: str
    answer: str | None  # None where clinfo printed an error
    label: str  # in lower case; in a raw dump it is the tag, such as [NV/0], or [] if there is none

    @property
    def is_raw(self) -> bool:
        """Whether the line is of a raw dump."""
        return self.label[0] == "["

    @property
    def is_tagged(self) -> bool:
        """Whether the line is of a raw dump, and has a tag."""
        return self.is_raw and self.label != _NO_TAG

    @property
    def is_of_a_platform(self) -> bool:
        """Whether the query is about a platform, and not about one of its devices."""
        return self.query.startswith("PLATFORM_")


@dataclass
class _Draft:
    """An entry whose answer may still get further lines. Its fields are as in `Entry`."""

    line: int
    query: str
    label: str
    pieces: list[str]  # of the answer's text


def unquoted_lines(text: str) -> Unwrapped:
    """Return whole lines, without indentation, colours, or the marks of mail, forums and logs.

    The result's ``mail_break`` is the first line that a mail program had broken, if there is one.
    """
    plain = _MARKS.sub("", text).replace("\xa0", " ")
    # Unwrap first, because that needs the lines' widths and their indentation.
    lines, mail_break = unwrapped(plain.split("\n"), _value_of)
    stripped = [line.lstrip(" \t>`\ufeff").rstrip(" \t`") for line in lines]
    return Unwrapped(stripped, mail_break)


def entries(lines: Sequence[str]) -> Iterator[Entry]:
    """Yield the answers in a dump, in order. ``lines`` come from `unquoted_lines`."""
    for draft in _drafts(lines):
        query = draft.query
        if query == _IGNORED:
            continue

        answer = answer_in(query, "".join(draft.pieces))
        if answer and query.startswith("NATIVE_VECTOR_WIDTH"):
            # A plain dump gives two widths, as "preferred / native".
            answer = answer.rpartition("/")[2]
        elif answer and query == "PLATFORM_NAME":
            # If the line break after the name was lost, the count of devices follows it.
            answer = answer.partition("  Number of")[0].rstrip()
        elif answer and query == BUILD:
            answer = _failure_in_full(answer, lines, draft.line)

        # Prose may start with "Number of devices" too, so a count needs its number.
        is_a_count = query in (PLATFORMS, DEVICES)
        if is_a_count and not re.match(r"[0-9]{1,6}\b", answer or ""):
            continue
        yield Entry(draft.line, query, answer, draft.label)


def raw_query(constant: str) -> str:
    """Return the query that one of OpenCL's constants stands for in a raw or a JSON dump."""
    if constant == "CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE":
        return BUILD
    return query_name(constant)


def answer_in(query: str, text: str) -> str | None:
    """Return the answer that clinfo's text for a query gives, or None if the query failed.

    >>> answer_in("IL_VERSION", "(n/a)")
    ''
    >>> answer_in("LOCAL_MEM_SIZE", "<printDeviceInfo:9: error -30>") is None
    True
    """
    if query == BUILD:
        return _why_the_kernel_failed(text)
    if text.startswith("<") and "error" in text:
        return None
    if text == "(n/a)":  # clinfo's word for an empty text
        return ""
    return text


def _value_of(line: str) -> str | None:
    """Return what follows the label or the constant on a line, or None if it has neither."""
    text = line.lstrip()
    raw = _RAW_LINE.match(text)
    if raw:
        # The line of a query is tagged or indented. A constant at the very start of a line is the
        # value of the line above, which was wrapped.
        return None if line.startswith("CL_") else raw["value"]

    labelled = _LABELLED_LINE.match(text)
    return labelled["value"] if labelled else None


def _drafts(lines: Sequence[str]) -> list[_Draft]:
    """Find each line that starts an answer, and add the answer's further lines to it."""
    drafts: list[_Draft] = []
    continuation = None  # the form of a further line of the last answer, if that can have one
    for number, whole_line in enumerate(lines, start=1):
        for line in _separated(whole_line):
            draft = _draft_started_by(line, number)
            if draft:
                drafts.append(draft)
                continuation = _CONTINUATIONS.get(draft.query)
            elif continuation and re.fullmatch(continuation, line):
                # A line that starts with no new item is the rest of a word that was broken.
                starts_an_item = line.startswith(("cl_", "__", "OpenCL"))
                drafts[-1].pieces.append(f" {line}" if starts_an_item else line)
                drafts[-1].line = number
            elif line:
                # Any other text ends the answer. A blank line does not, as some pastes have one
                # after every line.
                continuation = None
    return drafts


def _draft_started_by(line: str, number: int) -> _Draft | None:
    """Return the answer that starts on this line, or None if the line has no label or constant."""
    raw = _RAW_LINE.match(line)
    if raw:
        return _Draft(number, raw_query(raw["constant"]), raw["tag"] or _NO_TAG, [raw["value"]])

    labelled = _LABELLED_LINE.match(line)
    if labelled and not _PROSE.match(line):
        label = labelled["label"].lower()
        return _Draft(number, _QUERY_OF_LOWER_LABEL[label], label, [labelled["value"]])
    return None


def _separated(line: str) -> list[str]:
    """Split lines that ran together: after a build log, and before AMD's labels with their colon.

    >>> _separated("Cache type: Read/Write  Cache line size: 64")
    ['Cache type: Read/Write', 'Cache line size: 64']
    """
    labelled = _LABELLED_LINE.match(line)
    if not labelled and _AFTER_A_LOG.search(line):
        return _AFTER_A_LOG.split(line, maxsplit=1)

    # A line of any other format is left whole, because its value may hold text that looks like one
    # of AMD's labels. Qualcomm's driver version does.
    is_plain = labelled and ":" not in line[: labelled.end("label") + 1]
    if is_plain or _RAW_LINE.match(line):
        return [line]
    return _LOST_LINE_BREAK.split(line)


def _why_the_kernel_failed(text: str) -> str:
    """Read what stands in place of the test kernel's figure. The result is empty if it was built.

    Recent releases of clinfo give their error there. Older ones give ``<detection failed>``, or the
    build log.
    """
    # An error such as "<getWGsizes:9: get size : error -30>" says that the kernel was built, and
    # that only a query about the kernel failed.
    if ": get " in text:
        return ""
    if text.startswith("(-"):  # This is the rest of AMD's line, `ERROR: clBuildProgram(-11)`.
        return f"clBuildProgram{text}"

    is_a_figure = re.match(r"[0-9]+(\s|$)", text)
    if _SIGN_OF_A_FAILURE.search(text) and not is_a_figure:
        return text.strip("<>")
    return ""


def _failure_in_full(failure: str, lines: Sequence[str], number: int) -> str:
    """Return the best account of the test kernel's ``failure``, which is on the line ``number``.

    The lines just above may hold the compiler's log, whose first line says more than clinfo's
    error does. The result is empty if those lines show that the kernel was built after all.
    """
    recent: list[str] = []
    for line in lines[max(number - _LINES_SEARCHED_FOR_A_LOG, 0) : number]:
        recent += filter(None, _separated(line))
    above = recent[:-1]  # The last is the line of the failure itself.

    # The oldest releases print their error on a line of its own.
    if above and above[-1].startswith("getWGsizes:"):
        failure = _why_the_kernel_failed(above[-1])

    for heading, log in pairwise(above):
        # A label right below the heading means that the log is empty.
        if heading.endswith(_BUILD_LOG_HEADING) and not _LABELLED_LINE.match(log):
            return log
    return failure
