"""From the answers that a dump holds for each device to facts, and to what is amiss."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...documents.findings import Finding, Position
from ...facts.table import DEVICE_TYPES, Facts
from ...text import counted, printable, quote, series
from ..answers import facts_from
from .lines import BUILD

ASK_FOR_ALL = "ask for all of it: clinfo > clinfo.txt"
_MAIN_FACTS = {
    "VERSION": "opencl_version",
    "MAX_COMPUTE_UNITS": "compute_units",
    "GLOBAL_MEM_SIZE": "global_memory",
    "EXTENSIONS": "extensions",
}
_ONLY_IN_OPENCL_3 = {"OPENCL_C_ALL_VERSIONS", "OPENCL_C_FEATURES", "NON_UNIFORM_WORK_GROUP_SUPPORT"}
_MOST_NAMED = 4
# Intel's CPU runtime and PoCL name their system in their version. Direct3D is only on Windows.
_SIGNS_OF_A_SYSTEM = (
    ("PLATFORM_NAME", r"^Apple$", "macos"),
    ("PLATFORM_VERSION", r"(?i)\bLinux\b", "linux"),
    ("PLATFORM_VERSION", r"(?i)\bWindows\b", "windows"),
    ("PLATFORM_EXTENSIONS", r"\bcl_(khr|nv)_d3d1[01]_sharing\b", "windows"),
)


class ListedDevice(NamedTuple):
    """What a dump says of one device and its platform. An answer is None where clinfo got none."""

    answers: Mapping[str, str | None]
    platform_index: int

    @property
    def name(self) -> str | None:
        return self.answers.get("NAME")

    @property
    def goes_by_board(self) -> bool:
        """Whether it has a board's name but none of the last lines, where AMD's has the name."""
        is_cut = self.answers.keys().isdisjoint(("NAME", "VENDOR", "VERSION", "EXTENSIONS"))
        return is_cut and self.has_a_type and bool(self.answers.get("BOARD_NAME_AMD"))

    @property
    def has_a_type(self) -> bool:
        words = re.findall("[a-z]+", (self.answers.get("TYPE") or "").lower())
        return any(word in (*DEVICE_TYPES, "default") for word in words)

    @property
    def build_failure(self) -> str | None:
        """Why clinfo's own test kernel failed, on a device that claims to have a compiler."""
        has_compiler = self.answers.get("COMPILER_AVAILABLE") not in ("No", "CL_FALSE", "False")
        return (self.answers.get(BUILD) or None) if has_compiler else None

    @property
    def missing(self) -> list[str]:
        """The main facts that it lacks, if it has lost lines."""
        if {"MAX_COMPUTE_UNITS", "EXTENSIONS"} <= self.answers.keys():
            return []
        return [fact for query, fact in _MAIN_FACTS.items() if query not in self.answers]


class Dump(NamedTuple):
    """The devices that could be told. There is no machine if the findings hold an error."""

    devices: list[Facts]
    problems: list[str]
    findings: list[Finding]
    build_failures: Sequence[str | None] = ()  # of each device


def refusal(finding: Finding) -> Dump:
    return Dump([], [], [finding])


def dump_of(listed: Sequence[ListedDevice], gaps: Sequence[str], at: Position) -> Dump:
    """`gaps` say what the dump's structure shows to be missing."""
    by_board = [device.answers["BOARD_NAME_AMD"] or "" for device in listed if device.goes_by_board]
    gaps = [
        *gaps,
        *[f"only the board's name is given for {series(map(quote, by_board))}"] * bool(by_board),
    ]
    listed = [
        d._replace(answers={**d.answers, "NAME": d.answers["BOARD_NAME_AMD"]})
        if d.goes_by_board
        else d
        for d in listed
    ]
    told = [device for device in listed if "NAME" in device.answers and device.has_a_type]
    names = {device.name for device in told}
    # A lone name may be prose, or one of those that clinfo repeats at its end.
    untyped = [
        d.name
        for d in listed
        if d.name and not d.has_a_type and (len(d.answers) > 5 or (gaps and d.name not in names))
    ]
    nameless = sum(device.has_a_type and "NAME" not in device.answers for device in listed)
    problems = [
        printable(f"clinfo could not build its test kernel on {d.name or 'a device'}: {failure}")
        for d in listed
        if (failure := d.build_failure)
    ]
    gaps = [
        *gaps,
        *(
            f"{quote(name)} has no device type"
            for name in list(dict.fromkeys(untyped))[:_MOST_NAMED]
        ),
        *[f"there is no name for {counted(nameless, 'device')}"] * bool(nameless),
        *[f"{quote(d.name or '')} lacks {series(d.missing)}" for d in told if d.missing][
            :_MOST_NAMED
        ],
    ]
    system = _system_of(listed)
    devices = [_facts(device, system) for device in told]
    failures = [device.build_failure for device in told]
    if not gaps:
        return Dump(devices, problems, [], failures)
    if not devices:
        message = "the dump is cut short or trimmed, and no device has both a name and a type"
        return refusal(
            at.error("cut-short", f"{message}: {'; '.join(gaps + problems)}", ASK_FOR_ALL)
        )
    message = f"the dump is cut short or trimmed: {'; '.join(gaps)}"
    return Dump(devices, problems, [at.warning("cut-short", message, ASK_FOR_ALL)], failures)


def _system_of(listed: Sequence[ListedDevice]) -> str | None:
    """Return the host's system, if some platform shows it and no other shows another."""
    systems = set()
    for device in listed:
        for query, sign, system in _SIGNS_OF_A_SYSTEM:
            if re.search(sign, device.answers.get(query) or ""):
                systems.add(system)
    return systems.pop() if len(systems) == 1 else None


def _facts(device: ListedDevice, system: str | None) -> Facts:
    answers = {query: answer for query, answer in device.answers.items() if answer is not None}
    facts = facts_from(answers, device.platform_index, os=system)
    asked = device.answers.keys()
    if facts.images is None:
        facts = replace(facts, image_pitch_alignment=facts.image_pitch_alignment or None)
    # A clinfo that knows OpenCL 3 gives the versions of OpenCL C in two answers.
    if asked & _ONLY_IN_OPENCL_3 and not asked >= {"OPENCL_C_VERSION", "OPENCL_C_ALL_VERSIONS"}:
        facts = replace(facts, opencl_c_version=None)
    was_asked = "SVM_CAPABILITIES" in asked and (facts.platform_version or "2") >= "2"
    may_have_svm = was_asked or "cl_arm_shared_virtual_memory" in (facts.extensions or ())
    if may_have_svm and "SVM_CAPABILITIES" not in answers:
        facts = replace(facts, svm=None)
    if not device.missing:
        return facts
    # These take several lines each, or count on the absence of one.
    return replace(
        facts,
        opencl_c_features=None,
        opencl_c_version=facts.opencl_c_version if (facts.opencl_version or "3") < "3" else None,
        svm=facts.svm if "SVM_CAPABILITIES" in answers else None,
    )
