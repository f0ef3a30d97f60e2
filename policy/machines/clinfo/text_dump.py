"""The structure of a dump in lines: platforms first, then each platform's devices."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...documents.findings import Finding, Position
from ...facts.table import Facts
from ...text import counted
from ..answers import facts_from
from .lines import DEVICES, END, PLATFORMS, Entry, entries

_Answers = dict[str, str | None]


@dataclass
class _Section:
    platform: _Answers
    announced: int | None
    devices: list[_Answers] = field(default_factory=list)

    def whole_devices(self) -> list[_Answers]:
        return [device for device in self.devices if "EXTENSIONS" in device]  # printed last

    def is_whole(self) -> bool:
        return len(self.whole_devices()) == self.announced


def read_text_dump(lines: Sequence[str], path: str) -> tuple[list[Facts], list[Finding]] | None:
    """The whole devices, and what is amiss. None if the lines are no dump."""
    found = list(entries(lines))
    starts = [index for index, entry in enumerate(found) if entry.query == PLATFORMS]
    if len(starts) > 1:
        first, second = (found[index].line for index in starts[:2])
        message = f"a second dump starts here, after the one on line {first}"
        return [], [Position(path, second, 1).error("clinfo", message, "keep one of them")]
    if not starts and not any(entry.query == "MAX_COMPUTE_UNITS" for entry in found):
        return None
    announced = _number(found[starts[0]]) if starts else None
    sections = _sections(found[starts[0] + 1 :] if starts else found, announced)

    is_whole = len(sections) == announced and all(section.is_whole() for section in sections)
    # Only AMD's program ends with the extensions. Any other dump that does was cut on that line.
    last = found[-1]
    if last.query == "EXTENSIONS" and last.line == len(lines) and sections and sections[-1].devices:
        if not is_whole:
            sections[-1].devices.pop()
        is_whole &= lines[-1].startswith("Extensions:")
    devices = [
        facts_from({q: a for q, a in (section.platform | device).items() if a is not None}, index)
        for index, section in enumerate(sections)
        for device in section.whole_devices()
    ]
    if is_whole:
        return devices, []
    at = Position(path, found[-1].line, 1)
    help = "ask for all of it: clinfo > clinfo.txt"
    if not devices:
        return [], [at.error("cut-short", "the dump is cut short, and has no whole device", help)]
    message = f"the dump is cut short: only {counted(len(devices), 'whole device')} could be read"
    return devices, [at.warning("cut-short", message, help)]


def _number(entry: Entry) -> int:
    return int(re.split(r"[^0-9]", entry.answer or "", maxsplit=1)[0])


def _sections(found: Sequence[Entry], announced: int | None) -> list[_Section]:
    platforms: list[_Answers] = []
    sections: list[_Section] = []
    for entry in found:
        _, query, answer = entry
        if query == END:
            break
        if query.startswith("PLATFORM_"):
            if not platforms or query in platforms[-1]:
                platforms.append({})
            platforms[-1][query] = answer
        elif query == DEVICES:
            sections.append(_Section(_take_platform(platforms), _number(entry)))
        else:
            if not sections:  # the paste starts at a device
                sections.append(_Section({}, None))
            devices = sections[-1].devices
            if query in ("NAME", "TYPE") and (not devices or query in devices[-1]):
                devices.append({})
            if devices:
                devices[-1].setdefault(query, answer)
        is_last = len(sections) == announced and query in (DEVICES, "EXTENSIONS")
        if is_last and len(sections[-1].devices) == sections[-1].announced:
            break  # whatever follows is prose, or repeats names
    return sections


def _take_platform(platforms: list[_Answers]) -> _Answers:
    """A section repeats its platform's name. The rest is in the first unused entry of that name."""
    heading = platforms.pop() if platforms else {}
    for index, platform in enumerate(platforms):
        if platform.get("PLATFORM_NAME") == heading.get("PLATFORM_NAME"):
            return platforms.pop(index)
    return heading
