"""Give each line of a *dump* (the output of the tool clinfo) to its device and platform.

`machines/loading.py` calls `read_text_dump`. A dump in text has one of three formats: clinfo's
*plain* one, the *raw* one of ``clinfo --raw``, or that of AMD's own program of the same name. A
whole plain dump has this structure:

.. code-block:: text

    Number of platforms      2              the announced count of platforms
      Platform Name          NVIDIA CUDA    the list of platforms, with the answers of each
      Platform Version       OpenCL 3.0
      Platform Name          Clover
      Platform Version       OpenCL 1.1

      Platform Name          NVIDIA CUDA    the heading of the first section
    Number of devices        1              the announced count of its devices
      Device Name            Tesla T4
      ...
      Platform Name          Clover         the heading of the second section
    Number of devices        0

So there is a *section* for each platform, and only the section's *heading* ties its devices to the
list at the top. In a raw dump each line also has a *tag* such as ``[NV/0]``, which names the
platform and the device. An *entry* is the answer to one of OpenCL's *queries*, such as ``NAME`` for
``CL_DEVICE_NAME``. `lines.py` makes the entries, also for the two kinds of count.

Any of these lines may be missing, since users trim and filter dumps. A device then gets only the
answers that are certain to be its own. A *gap* is a phrase that tells the user of a missing part.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from ...documents.findings import Position
from ...facts.extensions import EXTENSIONS
from ...text import counted
from . import splitting
from .devices import ASK_FOR_ALL, Dump, ListedDevice, dump_of, refusal
from .lines import DEVICES, END, PLATFORMS, Entry, entries
from .splitting import DumpAnswers

# A pasted command that filters clinfo's output, such as "$ clinfo | grep Name".
_FILTERING_COMMAND = re.compile(r"(^|[$#%>] ?)(sudo )?[\w./\\]*clinfo(\.exe)?( -[\w-]+)* ?\|")
# An answer that ends like this is whole, even if no line end follows it.
_END_OF_AN_ANSWER = re.compile(r"(\)|MHz|\b[CG]PU|\bYes|\bNo)$")
_ENTRIES_SEARCHED_FOR_A_NAME = 50


@dataclass
class _Section:
    """The lines of one platform's devices. A field is None if its line is missing."""

    heading: str | None = None  # the platform's name
    announced_devices: int | None = None
    tag: str | None = None  # in a raw dump, the platform's part of the tags
    entries: list[Entry] = field(default_factory=list)
    devices: list[DumpAnswers] = field(default_factory=list)  # the entries, once they are split

    @property
    def has_begun(self) -> bool:
        """Whether the section has anything beyond its heading."""
        return bool(self.entries) or self.announced_devices is not None


def read_text_dump(lines: Sequence[str], path: str) -> Dump | None:
    """Read a dump, or a part of one. Return None if the lines do not look like a dump at all."""
    found = list(entries(lines))
    starts = [index for index, entry in enumerate(found) if entry.query == PLATFORMS]
    if len(starts) > 1:
        first_line = found[starts[0]].line
        second_line = found[starts[1]].line
        message = f"a second dump starts here, after the one on line {first_line}"
        return refusal(Position(path, second_line, 1).error("clinfo", message, "keep one of them"))
    if not any(map(_is_a_sign_of_a_dump, found)):
        return None
    at = Position(path, found[-1].line, 1)

    # Drop what stands before the dump's start, and from clinfo's closing remarks on.
    announced_platforms = None
    if starts:
        announced_platforms = _count_in(found[starts[0]])
        found = found[starts[0] + 1 :]
    found = list(takewhile(lambda entry: entry.query != END, found))

    # AMD's labels, such as "Name:" and "Version:", would match the prose around any other dump.
    is_amds = _is_amds_format(found)
    if not is_amds:
        found = [entry for entry in found if not entry.label.endswith(":")]

    # If the text ends with a line end, its last item in `lines` is empty and holds no entry.
    gaps = []
    if found and found[-1].line == len(lines) and _may_be_cut(found[-1], is_amds):
        cut = found.pop()
        gaps.append(f"line {cut.line} has no end, and is left out")

    platforms, sections = _platforms_and_sections(found, announced_platforms, is_amds)
    for section in sections:
        section.devices = _devices_of(section, is_amds)

    # The outputs of several greps in a row would give one device another's answers.
    has_names_apart = any(_has_names_apart_from_facts(section.devices) for section in sections)
    if has_names_apart or _joins_two_commands(lines, found, sections):
        message = "the names stand apart from the other lines, so no line can be given to a device"
        return refusal(at.error("cut-short", message, ASK_FOR_ALL))

    listed = list(_with_platforms(platforms, sections, announced_platforms))
    gaps += _gaps_in_counts(sections, announced_platforms)
    return dump_of(listed, gaps, at)


def _is_a_sign_of_a_dump(entry: Entry) -> bool:
    if entry.query == "NAME":
        return entry.label != "name:"  # A machine file in YAML has that line too.
    return entry.query in (PLATFORMS, DEVICES, "TYPE", "MAX_COMPUTE_UNITS")


def _count_in(entry: Entry) -> int:
    """Return the number with which the count of platforms or of devices starts."""
    digits = re.split(r"[^0-9]", entry.answer or "", maxsplit=1)[0]
    return int(digits)


def _is_amds_format(found: Sequence[Entry]) -> bool:
    """Return True if AMD's own clinfo printed these entries.

    Only that program has labels with a colon. Outside a raw dump, it is also the only one that
    prints a device's type as a constant.
    """
    if any(entry.is_raw for entry in found):
        return False

    # "Device Name" is the plain format's label. It outweighs labels with a colon, which may be
    # prose, but not a type that is a constant.
    first_labels = [entry.label for entry in found[:_ENTRIES_SEARCHED_FOR_A_NAME]]
    if "device name" in first_labels and not any(map(_is_a_type_as_a_constant, found)):
        return False

    for entry in found:
        if entry.label.endswith(":"):
            return True
        if entry.label == "device type" and "CL_" in (entry.answer or ""):
            return True
    return False


def _is_a_type_as_a_constant(entry: Entry) -> bool:
    return entry.query == "TYPE" and "CL_DEVICE" in (entry.answer or "")


def _may_be_cut(last: Entry, is_amds: bool) -> bool:
    """Return True if the text's last line, which has no line end, may have lost a part."""
    answer = last.answer or ""
    if last.query == "EXTENSIONS":
        # AMD's format really ends with this line. It is taken as whole if its last word is.
        last_word = answer.rpartition(" ")[2].lower()
        return not is_amds or last_word not in EXTENSIONS
    if last.query == "NAME":  # A name may go on after anything, even after "GPU" or "(R)".
        return True
    return not _END_OF_AN_ANSWER.search(answer)


def _platforms_and_sections(
    found: Sequence[Entry], announced_platforms: int | None, is_amds: bool
) -> tuple[list[DumpAnswers], list[_Section]]:
    """Return the answers of each platform in the list at the top, and the sections below it."""
    top = list(takewhile(lambda entry: entry.is_of_a_platform, found))
    order = splitting.AMD_PLATFORM_ORDER if is_amds else splitting.PLATFORM_ORDER
    platforms = [splitting.answers_of(part) for part in splitting.split(top, order)]

    first_section = _Section()
    if _ends_with_a_heading(top, platforms, announced_platforms):
        first_section.heading = platforms.pop().get("PLATFORM_NAME")
        first_section.tag = _platform_tag(top[-1])
    return platforms, _sections(first_section, found[len(top) :])


def _ends_with_a_heading(
    top: Sequence[Entry], platforms: Sequence[DumpAnswers], announced_platforms: int | None
) -> bool:
    """Return True if what seems to be the last platform is really the first section's heading.

    The heading follows the list at once, and looks like one more platform with only a name.
    """
    if not platforms or len(platforms[-1]) != 1:
        return False
    if top[-1].label.endswith("/*]"):  # A raw dump tags a heading, but not the list.
        return True

    names = [platform.get("PLATFORM_NAME") for platform in platforms]
    repeats_a_name = names[-1] in names[:-1]
    return repeats_a_name or len(platforms) > (announced_platforms or 0)


def _sections(first_section: _Section, found: Sequence[Entry]) -> list[_Section]:
    """Share out the entries below the list of platforms. Sections with nothing are left out."""
    sections = [first_section]
    for entry in found:
        section = sections[-1]
        tag = _platform_tag(entry)

        # A heading starts a section. If the heading is lost, a further count of devices or the tag
        # of another platform still shows the start.
        has_another_tag = section.tag and tag not in (None, section.tag)
        if entry.query == "PLATFORM_NAME":
            section = _Section(heading=entry.answer)
            sections.append(section)
        elif (entry.query == DEVICES and section.has_begun) or has_another_tag:
            section = _Section()
            sections.append(section)

        section.tag = section.tag or tag
        if entry.query == DEVICES:
            section.announced_devices = _count_in(entry)
        elif not entry.is_of_a_platform:
            section.entries.append(entry)
    return [section for section in sections if section.heading or section.has_begun]


def _platform_tag(entry: Entry) -> str | None:
    """Return the part of a tag that names the platform, or None if the entry has no tag."""
    if not entry.is_raw:
        return None
    return entry.label.rpartition("/")[0] or None


def _devices_of(section: _Section, is_amds: bool) -> list[DumpAnswers]:
    """Split a section's entries into the answers of each device."""
    if any(entry.is_raw for entry in section.entries):
        order = splitting.ANY_ORDER  # The tags tell the devices apart.
    elif is_amds:
        order = splitting.AMD_DEVICE_ORDER
    else:
        order = splitting.DEVICE_ORDER

    if _is_one_retyped_device(section):
        parts = [section.entries]
    else:
        parts = splitting.split(section.entries, order)

    devices = []
    for part in parts:
        answers = splitting.answers_of(part)
        # AMD's clinfo prints a line on shared virtual memory even for a device of OpenCL 1.2. So if
        # that line is absent, the fact is unknown, and does not follow from the version.
        if is_amds and "TYPE" in answers:
            answers.setdefault("SVM_CAPABILITIES", None)
        devices.append(answers)
    return devices


def _is_one_retyped_device(section: _Section) -> bool:
    """Return True if the section announces one device, starts like one, and repeats no line.

    Someone who retypes the only device that there is may put its lines in any order.
    """
    if section.announced_devices != 1:
        return False
    repeats_no_line = len(splitting.split(section.entries, splitting.ANY_ORDER)) == 1
    return repeats_no_line and section.entries[0].query in ("NAME", "TYPE")


def _has_names_apart_from_facts(devices: Sequence[DumpAnswers]) -> bool:
    """Return True if these look like one grep for the names, and then another for other lines.

    The first answers of the second grep then seem to belong to the last named device, and its other
    answers to devices with no name. The sign is that no earlier device has those queries.
    """
    named = [device for device in devices if "NAME" in device]
    if len(named) < 2 or "NAME" in devices[-1]:
        return False

    only_of_the_last_named = set(named[-1])
    for device in named[:-1]:
        only_of_the_last_named -= device.keys()
    return devices[-1].keys() <= only_of_the_last_named


def _joins_two_commands(
    lines: Sequence[str], found: Sequence[Entry], sections: Sequence[_Section]
) -> bool:
    """Return True if there are several devices, and a pasted command interrupts their lines.

    A command does no harm if its output starts with the same query as the first device does, since
    a new device starts there anyway.
    """
    names: set[str | None] = set()
    for section in sections:
        names.update(device.get("NAME") for device in section.devices)
    if len(names) < 2:
        return False

    # Leave out the platforms' answers, and the counts and headings, which start with "#".
    of_devices = [entry for entry in found if not entry.query.startswith(("PLATFORM_", "#"))]
    for earlier, later in pairwise(of_devices):
        if later.query != of_devices[0].query:
            lines_between = lines[earlier.line : later.line - 1]
            if any(map(_FILTERING_COMMAND.search, lines_between)):
                return True
    return False


def _with_platforms(
    platforms: list[DumpAnswers], sections: Sequence[_Section], announced_platforms: int | None
) -> Iterator[ListedDevice]:
    """Yield each device with its platform's answers added, where it is certain which those are."""
    if announced_platforms is None:
        has_one_platform = len(platforms) == len(sections) == 1
    else:
        has_one_platform = announced_platforms == 1

    has_every_name = all("PLATFORM_NAME" in platform for platform in platforms)
    is_whole_list = has_every_name and announced_platforms in (None, len(platforms))

    real_sections = list(filter(_is_a_real_section, sections))
    has_every_section = len(real_sections) == (announced_platforms or len(platforms))
    # Two platforms may have one name. Only their order then tells which has which section.
    is_in_step = has_every_section and all(section.heading for section in real_sections)

    unused = list(platforms)
    for platform_index, section in enumerate(sections):
        platform: DumpAnswers = {}
        namesakes = []
        if section.heading:
            platform = {"PLATFORM_NAME": section.heading}
            namesakes = [other for other in unused if other.get("PLATFORM_NAME") == section.heading]

        if has_one_platform and len(platforms) == 1:
            platform = platforms[0] | platform
        elif is_whole_list and namesakes and (len(namesakes) == 1 or is_in_step):
            platform = namesakes[0]
            unused.remove(platform)

        # If the start of the next section was lost, that section's devices have ended up in this
        # one. Unless that is ruled out, only the announced devices are sure to be this platform's.
        if has_one_platform or has_every_section or section.tag:
            own_devices = len(section.devices)
        elif section.announced_devices is None:
            own_devices = 1
        else:
            own_devices = section.announced_devices

        for device in section.devices[:own_devices]:
            yield ListedDevice(platform | device, platform_index)
        for device in section.devices[own_devices:]:
            yield ListedDevice(device, platform_index)


def _is_a_real_section(section: _Section) -> bool:
    """Return False for a section with neither a count of devices nor any device's type."""
    if section.announced_devices is not None:
        return True
    return any(entry.query == "TYPE" for entry in section.entries)


def _gaps_in_counts(sections: Sequence[_Section], announced_platforms: int | None) -> Iterator[str]:
    """Yield a gap for each way in which the dump has less than it announces."""
    sections_with_a_count = 0
    lost_devices = 0
    for section in sections:
        if section.announced_devices is not None:
            sections_with_a_count += 1
            shown = sum("NAME" in device or "TYPE" in device for device in section.devices)
            lost_devices += max(section.announced_devices - shown, 0)

    if announced_platforms is None:
        yield "its start is missing"
    elif announced_platforms > sections_with_a_count:
        lost_counts = announced_platforms - sections_with_a_count
        yield f"the count of devices is missing for {counted(lost_counts, 'platform')}"
    if lost_devices:
        yield f"it announces {counted(lost_devices, 'device')} more than it shows"
