"""Turn what a *dump* (clinfo's output) says of each device into facts, and word what is missing.

This is the last step for every format. ``text_dump`` and ``json_dump`` pass `dump_of` the answers
to OpenCL's queries that they found for each device. Users trim and filter dumps, so any answer may
be absent. A device is *usable* if it has at least a name and a type. The others are dropped.

A *gap* is a phrase that tells the user of a missing part. All gaps of a dump make one warning, or
one error if no device is usable.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...documents.findings import Finding, Position
from ...facts.table import DEVICE_TYPES, Facts
from ...text import counted, printable, quote, series
from ..answers import facts_from
from .lines import BUILD

ASK_FOR_ALL = "ask for all of it: clinfo > clinfo.txt"

# The queries whose absence is worth telling, each with the fact that it gives.
_MAIN_FACTS = {
    "VERSION": "opencl_version",
    "MAX_COMPUTE_UNITS": "compute_units",
    "GLOBAL_MEM_SIZE": "global_memory",
    "EXTENSIONS": "extensions",
}
_ONLY_IN_OPENCL_3 = {"OPENCL_C_ALL_VERSIONS", "OPENCL_C_FEATURES", "NON_UNIFORM_WORK_GROUP_SUPPORT"}
_MOST_DEVICES_NAMED = 4  # for each kind of gap, so that the warning stays readable
_MOST_ANSWERS_OF_A_STRAY_NAME = 5

# Each row has a query, a pattern in its answer, and the operating system which that shows.
# Intel's CPU runtime and PoCL name their system in their version. Direct3D is only on Windows.
_SIGNS_OF_A_SYSTEM = (
    ("PLATFORM_NAME", r"^Apple$", "macos"),
    ("PLATFORM_VERSION", r"(?i)\bLinux\b", "linux"),
    ("PLATFORM_VERSION", r"(?i)\bWindows\b", "windows"),
    ("PLATFORM_EXTENSIONS", r"\bcl_(khr|nv)_d3d1[01]_sharing\b", "windows"),
)


class ListedDevice(NamedTuple):
    """What a dump says of one device and its platform."""

    # By query. A query is absent if the dump has no line for it. Its answer is None if clinfo asked
    # and got an error. The key `BUILD` is no query: it holds why clinfo's test kernel failed.
    answers: Mapping[str, str | None]
    platform_index: int

    @property
    def name(self) -> str | None:
        return self.answers.get("NAME")

    @property
    def has_a_type(self) -> bool:
        words = re.findall("[a-z]+", (self.answers.get("TYPE") or "").lower())
        # OpenCL also has the type "default", which no policy can test.
        return any(word in (*DEVICE_TYPES, "default") for word in words)

    @property
    def is_usable(self) -> bool:
        return "NAME" in self.answers and self.has_a_type

    @property
    def goes_by_board(self) -> bool:
        """Whether the board's name, which is the card's retail name, must stand in for the name.

        AMD's own clinfo prints the board early, and the name among a device's last lines. So a dump
        that is cut short may have only the board.
        """
        is_cut = self.answers.keys().isdisjoint(("NAME", "VENDOR", "VERSION", "EXTENSIONS"))
        return is_cut and self.has_a_type and bool(self.answers.get("BOARD_NAME_AMD"))

    @property
    def build_failure(self) -> str | None:
        """Why clinfo could not build its test kernel on the device, or None if it did not fail.

        A failure counts for nothing on a device that says that it has no compiler.
        """
        if self.answers.get("COMPILER_AVAILABLE") in ("No", "CL_FALSE", "False"):
            return None
        return self.answers.get(BUILD) or None

    @property
    def lost_facts(self) -> list[str]:
        """The main facts whose lines the dump lacks. This is empty if the device seems whole.

        It seems whole if it has both the compute units, which come early, and the extensions, which
        come last.
        """
        if "MAX_COMPUTE_UNITS" in self.answers and "EXTENSIONS" in self.answers:
            return []
        return [fact for query, fact in _MAIN_FACTS.items() if query not in self.answers]


class Dump(NamedTuple):
    """The result of reading a dump. There is no machine if the findings hold an error."""

    devices: list[Facts]  # the usable ones, with nothing derived yet
    problems: list[str]  # a sentence on each device that failed, for `Machine.problems`
    findings: list[Finding]
    # For each of `devices`, why clinfo's test kernel failed on it, or None.
    build_failures: Sequence[str | None] = ()


def refusal(finding: Finding) -> Dump:
    """Return the result for a text that was meant as a dump, and has this error."""
    return Dump([], [], [finding])


def dump_of(listed: Sequence[ListedDevice], gaps: Sequence[str], at: Position) -> Dump:
    """Return the facts of the usable devices, with a finding at ``at`` if anything is missing.

    ``gaps`` are those that the dump's structure shows. The gaps in single devices are added here.
    """
    all_gaps = list(gaps)
    listed, boards = _named_by_boards(listed)
    if boards:
        all_gaps.append(f"only the board's name is given for {series(map(quote, boards))}")

    usable = [device for device in listed if device.is_usable]
    all_gaps += _gaps_of_dropped_devices(listed, usable, is_damaged=bool(all_gaps))
    all_gaps += _gaps_of_usable_devices(usable)

    problems = []
    for device in listed:
        if device.build_failure:
            name = device.name or "a device"
            problem = f"clinfo could not build its test kernel on {name}: {device.build_failure}"
            problems.append(printable(problem))

    if all_gaps and not usable:
        message = "the dump is cut short or trimmed, and no device has both a name and a type"
        details = "; ".join(all_gaps + problems)
        return refusal(at.error("cut-short", f"{message}: {details}", ASK_FOR_ALL))

    findings = []
    if all_gaps:
        message = f"the dump is cut short or trimmed: {'; '.join(all_gaps)}"
        findings.append(at.warning("cut-short", message, ASK_FOR_ALL))

    system = _system_of(listed)
    devices = [_facts_of(device, system) for device in usable]
    build_failures = [device.build_failure for device in usable]
    return Dump(devices, problems, findings, build_failures)


def _named_by_boards(listed: Sequence[ListedDevice]) -> tuple[list[ListedDevice], list[str]]:
    """Name each device that `goes_by_board` after its board. Return all devices and those names."""
    devices = []
    boards = []
    for device in listed:
        if device.goes_by_board:
            board = device.answers["BOARD_NAME_AMD"] or ""
            boards.append(board)
            device = device._replace(answers={**device.answers, "NAME": board})
        devices.append(device)
    return devices, boards


def _gaps_of_dropped_devices(
    listed: Sequence[ListedDevice], usable: Sequence[ListedDevice], is_damaged: bool
) -> list[str]:
    """Word the devices that have no type or no name. ``is_damaged`` is True if there are gaps."""
    usable_names = {device.name for device in usable}
    untyped_names = []
    nameless = 0
    for device in listed:
        if device.has_a_type:
            if "NAME" not in device.answers:
                nameless += 1
        elif device.name:
            # A name with few other answers may be prose, or one that clinfo repeats at its end. It
            # counts as a device only if it is new, and the dump is known to have lost lines.
            has_many_answers = len(device.answers) > _MOST_ANSWERS_OF_A_STRAY_NAME
            if has_many_answers or (is_damaged and device.name not in usable_names):
                untyped_names.append(device.name)

    distinct_names = list(dict.fromkeys(untyped_names))
    gaps = [f"{quote(name)} has no device type" for name in distinct_names[:_MOST_DEVICES_NAMED]]
    if nameless:
        gaps.append(f"there is no name for {counted(nameless, 'device')}")
    return gaps


def _gaps_of_usable_devices(usable: Sequence[ListedDevice]) -> list[str]:
    gaps = []
    for device in usable:
        if device.lost_facts:
            gaps.append(f"{quote(device.name or '')} lacks {series(device.lost_facts)}")
    return gaps[:_MOST_DEVICES_NAMED]


def _system_of(listed: Sequence[ListedDevice]) -> str | None:
    """Return the host's operating system, or None if no platform shows it or two disagree."""
    systems = set()
    for device in listed:
        for query, sign, system in _SIGNS_OF_A_SYSTEM:
            if re.search(sign, device.answers.get(query) or ""):
                systems.add(system)
    return systems.pop() if len(systems) == 1 else None


def _facts_of(device: ListedDevice, system: str | None) -> Facts:
    """Return a device's facts, less those that a lost line may have made wrong.

    `facts_from` expects all of a driver's answers. It makes some facts out of several answers, and
    others out of the absence of one. In a dump, an answer may be absent only because it was lost.
    """
    asked = device.answers.keys()
    answers = {query: answer for query, answer in device.answers.items() if answer is not None}
    facts = facts_from(answers, device.platform_index, os=system)
    is_whole = not device.lost_facts
    doubtful = []

    # A device without images has no alignment for them, but may answer 0.
    if facts.images is None and not facts.image_pitch_alignment:
        doubtful.append("image_pitch_alignment")

    # The features of OpenCL C take a line each.
    if not is_whole:
        doubtful.append("opencl_c_features")

    # From OpenCL 3 on, the versions of OpenCL C come in two answers, and take several lines.
    has_both_answers = "OPENCL_C_VERSION" in asked and "OPENCL_C_ALL_VERSIONS" in asked
    lacks_an_answer = bool(asked & _ONLY_IN_OPENCL_3) and not has_both_answers
    may_be_opencl_3 = not facts.opencl_version or facts.opencl_version >= "3"
    if lacks_an_answer or (may_be_opencl_3 and not is_whole):
        doubtful.append("opencl_c_version")

    # With no answer about shared virtual memory, `facts_from` says that OpenCL 1 has none. That is
    # unsafe if the answer may be lost, or if something suggests that the device could have it.
    if "SVM_CAPABILITIES" not in answers:
        may_be_opencl_2 = not facts.platform_version or facts.platform_version >= "2"
        was_asked = "SVM_CAPABILITIES" in asked and may_be_opencl_2
        has_arms_extension = "cl_arm_shared_virtual_memory" in (facts.extensions or ())
        if was_asked or has_arms_extension or not is_whole:
            doubtful.append("svm")

    unknown: dict[str, Any] = dict.fromkeys(doubtful)
    return replace(facts, **unknown)
