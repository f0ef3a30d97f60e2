"""The structure of a dump in lines: a list of platforms, then a section for each one's devices."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from ...documents.findings import Position
from ...facts.extensions import EXTENSIONS
from ...text import counted
from . import splitting
from .devices import ASK_FOR_ALL, Dump, ListedDevice, dump_of, refusal
from .lines import DEVICES, END, PLATFORMS, Entry, entries

_Answers = dict[str, str | None]
_COMMAND = re.compile(r"(^|[$#%>] ?)(sudo )?[\w./\\]*clinfo(\.exe)?( -[\w-]+)* ?\|")


@dataclass
class _Section:
    """The lines of one platform's devices."""

    heading: str | None = None  # the platform's name
    announced: int | None = None
    tag: str | None = None  # the platform's, in a raw dump
    entries: list[Entry] = field(default_factory=list)


def read_text_dump(lines: Sequence[str], path: str) -> Dump | None:
    """Return None if the lines are no dump. They may be only some of the lines of one."""
    found = list(entries(lines))
    starts = [index for index, entry in enumerate(found) if entry.query == PLATFORMS]
    if len(starts) > 1:
        first, second = (found[index].line for index in starts[:2])
        message = f"a second dump starts here, after the one on line {first}"
        return refusal(Position(path, second, 1).error("clinfo", message, "keep one of them"))
    if not any(map(_is_a_sign_of_a_dump, found)):
        return None
    at = Position(path, found[-1].line, 1)
    announced = _number(found[starts[0]]) if starts else None
    found = list(takewhile(lambda e: e.query != END, found[starts[0] + 1 :] if starts else found))
    is_amds = _is_amds(found)
    found = [entry for entry in found if is_amds or not entry.label.endswith(":")]
    gaps = []
    if found and found[-1].line == len(lines) and _may_be_cut(found[-1], is_amds):
        gaps.append(f"line {found.pop().line} has no end, and is left out")

    platforms, sections = _structure(found, announced, is_amds)
    parts = [_devices(section, is_amds) for section in sections]
    if any(map(_has_names_apart_from_facts, parts)) or _joins_two_commands(lines, found, parts):
        message = "the names stand apart from the other lines, so no line can be given to a device"
        return refusal(at.error("cut-short", message, ASK_FOR_ALL))
    listed = list(_with_platforms(platforms, sections, parts, announced))
    gaps += _missing_parts(sections, parts, announced)
    return dump_of(listed, gaps, at)


def _is_a_sign_of_a_dump(entry: Entry) -> bool:
    is_a_name = entry.query == "NAME" and entry.label != "name:"  # which YAML has too
    return is_a_name or entry.query in (PLATFORMS, DEVICES, "TYPE", "MAX_COMPUTE_UNITS")


def _number(entry: Entry) -> int:
    return int(re.split(r"[^0-9]", entry.answer or "", maxsplit=1)[0])


def _is_amds(found: Sequence[Entry]) -> bool:
    """Only AMD's program has labels of its own, and prints the type as a constant."""
    if any(entry.label[0] == "[" for entry in found):
        return False
    if any(entry.label == "device name" for entry in found[:50]) and not any(
        entry.query == "TYPE" and "CL_DEVICE" in (entry.answer or "") for entry in found
    ):
        return False
    return any(
        e.label.endswith(":") or (e.label == "device type" and "CL_" in (e.answer or ""))
        for e in found
    )


def _may_be_cut(last: Entry, is_amds: bool) -> bool:
    """Whether the text's last line, which has no line end, could have lost a part of its answer."""
    if last.query == "EXTENSIONS":  # with which AMD's program ends
        return not is_amds or (last.answer or "").rpartition(" ")[2].lower() not in EXTENSIONS
    return (
        not re.search(r"(\)|MHz|\b[CG]PU|\bYes|\bNo)$", last.answer or "") or last.query == "NAME"
    )


def _structure(
    found: Sequence[Entry], announced: int | None, is_amds: bool
) -> tuple[list[_Answers], list[_Section]]:
    """Return the list of platforms at the top, and the sections."""
    top = list(takewhile(lambda entry: entry.query.startswith("PLATFORM_"), found))
    order = splitting.AMD_PLATFORM_ORDER if is_amds else splitting.PLATFORM_ORDER
    platforms = [splitting.answers_of(part) for part in splitting.split(top, order)]
    names = [platform.get("PLATFORM_NAME") for platform in platforms]
    is_tagged = bool(top) and top[-1].label.endswith("/*]")
    is_a_heading = is_tagged or names[-1:] in ([name] for name in names[:-1])
    if platforms and len(platforms[-1]) == 1 and (is_a_heading or len(names) > (announced or 0)):
        sections = [_Section(platforms.pop().get("PLATFORM_NAME"), tag=_platform_tag(top[-1]))]
    else:
        sections = [_Section()]

    for entry in found[len(top) :]:
        last, tag = sections[-1], _platform_tag(entry)
        is_begun = bool(last.entries) or last.announced is not None
        if entry.query == "PLATFORM_NAME":
            sections.append(_Section(entry.answer, tag=tag))
        elif (entry.query == DEVICES and is_begun) or (last.tag and tag not in (None, last.tag)):
            sections.append(_Section(tag=tag))
        sections[-1].tag = sections[-1].tag or tag
        if entry.query == DEVICES:
            sections[-1].announced = _number(entry)
        elif not entry.query.startswith("PLATFORM_"):
            sections[-1].entries.append(entry)
    return platforms, [s for s in sections if s.heading or s.entries or s.announced is not None]


def _platform_tag(entry: Entry) -> str | None:
    return entry.label.rpartition("/")[0] or None if entry.label[0] == "[" else None


def _devices(section: _Section, is_amds: bool) -> list[_Answers]:
    order = splitting.AMD_DEVICE_ORDER if is_amds else splitting.DEVICE_ORDER
    if any(entry.label[0] == "[" for entry in section.entries):
        order = splitting.ANY_ORDER
    parts = splitting.split(section.entries, order)
    # Someone who retypes the one device that there is may put its lines in any order.
    if section.announced == 1 and len(splitting.split(section.entries, splitting.ANY_ORDER)) == 1:
        first = section.entries[0].query
        parts = [section.entries] if first in ("NAME", "TYPE") else parts
    devices = list(map(splitting.answers_of, parts))
    # Since it knows SVM, AMD's program prints a line on it even for a device of OpenCL 1.2.
    return [{"SVM_CAPABILITIES": None} | d if is_amds and "TYPE" in d else d for d in devices]


def _has_names_apart_from_facts(devices: Sequence[_Answers]) -> bool:
    """Whether this is one `grep` with the names, and then another for something else.

    The first answers of the second then seem to be the last named device's, and of that one alone.
    """
    named = [device for device in devices if "NAME" in device]
    if len(named) < 2 or "NAME" in devices[-1]:
        return False
    earlier = {query for device in named[:-1] for query in device}
    return devices[-1].keys() <= named[-1].keys() - earlier


def _joins_two_commands(
    lines: Sequence[str], found: Sequence[Entry], parts: Sequence[Sequence[_Answers]]
) -> bool:
    """Whether a prompt stands before a line that is not a device's first, among several devices."""
    of_devices = [e for e in found if not e.query.startswith(("PLATFORM_", "#"))]
    return len({device.get("NAME") for part in parts for device in part}) > 1 and any(
        later.query != of_devices[0].query
        and any(map(_COMMAND.search, lines[earlier.line : later.line - 1]))
        for earlier, later in pairwise(of_devices)
    )


def _with_platforms(
    platforms: list[_Answers],
    sections: Sequence[_Section],
    parts: Sequence[Sequence[_Answers]],
    announced: int | None,
) -> Iterator[ListedDevice]:
    """Give each device its platform's answers, where it is certain which those are."""
    is_whole_list = announced in (None, len(platforms)) and all(
        "PLATFORM_NAME" in p for p in platforms
    )
    is_the_only_one = announced == 1 or (announced is None and len(platforms) == len(sections) == 1)
    real = [
        s for s in sections if s.announced is not None or any(e.query == "TYPE" for e in s.entries)
    ]
    has_every_section = len(real) == (announced or len(platforms))
    is_in_step = has_every_section and all(section.heading for section in real)
    unused = list(platforms)
    for index, (section, devices) in enumerate(zip(sections, parts, strict=True)):
        platform: _Answers = {"PLATFORM_NAME": section.heading} if section.heading else {}
        namesakes = [
            p for p in unused if section.heading and p.get("PLATFORM_NAME") == section.heading
        ]
        if is_the_only_one and len(platforms) == 1:
            platform = platforms[0] | platform
        elif is_whole_list and namesakes and (len(namesakes) == 1 or is_in_step):
            unused.remove(platform := namesakes[0])
        for position, device in enumerate(devices):
            # Past this many, the next section's heading may have been lost.
            certain = 1 if section.announced is None else section.announced
            is_its_own = is_the_only_one or has_every_section or section.tag or position < certain
            yield ListedDevice(platform | device if is_its_own else device, index)


def _missing_parts(
    sections: Sequence[_Section], parts: Sequence[Sequence[_Answers]], announced: int | None
) -> Iterator[str]:
    counts = Counter[str]()
    for section, devices in zip(sections, parts, strict=True):
        counts["platform"] += section.announced is not None
        begun = sum("NAME" in device or "TYPE" in device for device in devices)
        counts["device"] += max((section.announced or 0) - begun, 0)
    if announced is None:
        yield "its start is missing"
    elif lost := max(announced - counts["platform"], 0):
        yield f"the count of devices is missing for {counted(lost, 'platform')}"
    if counts["device"]:
        yield f"it announces {counted(counts['device'], 'device')} more than it shows"
