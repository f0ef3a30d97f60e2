"""Read the output of ``clinfo --json``, even if it breaks off or has been filtered.

``loading`` calls `read_json_dump`. Such a *dump* has two lists of the same length. Each item of
the second list is a *section*, which holds the devices of the platform at the same position:

.. code-block:: text

    {"platforms": [{"CL_PLATFORM_NAME": "NVIDIA CUDA", ...}, ...],
     "devices": [{"online": [{"CL_DEVICE_NAME": "Tesla T4", ...}, ...]}, ...]}

A *member* is one key with its value. Each member becomes an answer to one of OpenCL's queries, in
about the words of ``clinfo --raw``, so that the same code can read the answers of all formats.
A *gap* is a phrase that tells the user of a missing part.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from ...documents.findings import Position
from .devices import Dump, ListedDevice, dump_of, refusal
from .lines import Entry, answer_in, raw_query
from .splitting import DEVICE_ORDER, DumpAnswers, answers_of, split

# This many brackets are open around a device's members: {"devices": [{"online": [{
_DEVICE_DEPTH = 5
# A text, a bracket or a comma. Texts are matched so that the brackets inside them are passed over.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[][{},]')
_KEY_OF_A_DEVICE = re.compile(r'"(CL_(?:DEVICE|DRIVER)_[A-Z0-9_]+)" ?: ?')
_CLOSERS = {"{": "}", "[": "]"}
# Objects become tuples of pairs, because clinfo gives each version of OpenCL C under the same key,
# and a dict would keep only the last.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, strict=False)


def read_json_dump(lines: Sequence[str], path: str) -> Dump | None:
    """Read a dump as far as it is valid JSON. Return None if the lines are no such dump."""
    text = "\n".join(lines)
    opening = re.search(r'\{\s*"(platforms|devices)"\s*:\s*\[', text)
    # A machine file has the key "devices" too, so look for a key that only clinfo has.
    if not opening or not re.search(r'"online"|"CL_PLATFORM_', text):
        return _read_loose_members(text, path)

    start = opening.start()
    at = _position_of(start, text, path)
    breaks_off = False
    try:
        try:
            root, _ = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = at._replace(line=error.lineno)
            breaks_off = True
            root = _DECODER.decode(_closed(text[start : error.pos]))

        members = dict(root)
        platforms = members["platforms"]
        sections = members.get("devices", [])
        # Only its position ties a section to a platform. A dump that breaks off has lost its last
        # sections, which leaves the others in their places.
        if breaks_off:
            is_in_step = len(sections) <= len(platforms)
        else:
            is_in_step = len(sections) == len(platforms)
        listed = _listed_devices(sections, platforms if is_in_step else None)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        # Nothing above checks the shape, so JSON of another shape ends in one of these.
        return refusal(at.error("clinfo", "this JSON does not have the shape of `clinfo --json`"))

    gaps = []
    if breaks_off:
        gaps.append("the JSON breaks off here")
    elif not is_in_step:
        gaps.append("its platforms do not match its devices")
    return dump_of(listed, gaps, at)


def _position_of(offset: int, text: str, path: str) -> Position:
    return Position(path, text.count("\n", 0, offset) + 1, 1)


def _listed_devices(sections: Any, platforms: Any | None) -> list[ListedDevice]:
    """Return the devices of all sections. Without ``platforms`` they get no platform's answers."""
    listed = []
    for index, section in enumerate(sections):
        for device in _online_devices(section):
            platform = {} if platforms is None else _answers(platforms[index])
            listed.append(ListedDevice(platform | _answers(device), index))
    return listed


def _online_devices(section: Any) -> Any:
    for key, value in section:
        if key == "online":
            return value
    return ()


def _answers(members: Any) -> DumpAnswers:
    """Return the first good answer to each query, among the members of a device or a platform."""
    answers: DumpAnswers = {}
    for key, value in members:
        query = raw_query(key)
        # If the brackets between two devices are lost, the next device's members follow here.
        if query in ("NAME", "VENDOR", "VERSION") and query in answers:
            break
        if answers.get(query) is None:
            answers[query] = answer_in(query, _as_raw(value))
    return answers


def _as_raw(value: Any) -> str:
    """Return a decoded value as text, near enough to what ``clinfo --raw`` prints.

    >>> _as_raw((("raw", 4), ("type", ["CL_DEVICE_TYPE_GPU"])))
    '0x4 type CL_DEVICE_TYPE_GPU'
    """
    if isinstance(value, tuple):  # an object
        words = []
        for key, inner in value:
            # clinfo gives a bit field or a packed version as a number too, under this key.
            if key.strip() == "raw":
                words.append(f"{inner:#x}")
            else:
                words.append(f"{key} {_as_raw(inner)}")
        return " ".join(words)
    if isinstance(value, list):
        return " ".join(map(_as_raw, value))
    # A line break inside a text is where a mail program has broken the line at a space.
    return str(value).replace("\n", " ")


def _closed(text: str) -> str:
    """Cut an unfinished JSON text after its last whole answer, and close its open brackets.

    If the text holds nothing whole, the result is a dump with no platforms.

    >>> _closed('{"platforms": [{"A": "whole", "B": "cut sh')
    '{"platforms": [{"A": "whole"}]}'
    """
    end = 0
    ending = '{"platforms": []}'
    closers: list[str] = []  # for the brackets that are open
    for token in _TOKEN.finditer(text):
        symbol = token[0]
        if symbol in _CLOSERS:
            closers.append(_CLOSERS[symbol])
        elif symbol in ("}", "]") and closers:
            closers.pop()

        # Each of these ends a value. But a value that is nested deeper than a device's members is
        # only a part of an answer.
        if symbol in ("}", "]", ",") and len(closers) <= _DEVICE_DEPTH:
            end = token.start() if symbol == "," else token.end()
            ending = "".join(reversed(closers))
    return text[:end] + ending


def _read_loose_members(text: str, path: str) -> Dump | None:
    """Read the devices' members that grep or tail has left. Return None if there are none.

    Nothing tells the platforms of such devices.
    """
    keys = list(_KEY_OF_A_DEVICE.finditer(text))
    if not keys:
        return None

    # What follows a key, up to the next key or the end of the text, holds its value.
    ends = [key.start() for key in keys[1:]]
    ends.append(len(text))
    found = []
    for key, end in zip(keys, ends, strict=True):
        entry = _loose_entry(raw_query(key[1]), text[key.end() : end])
        if entry:
            found.append(entry)

    listed = [ListedDevice(answers_of(part), 0) for part in split(found, DEVICE_ORDER)]
    return dump_of(listed, ["its start is missing"], _position_of(keys[0].start(), text, path))


def _loose_entry(query: str, rest: str) -> Entry | None:
    """Read the value at the start of ``rest``. Return None if it may not be whole.

    An entry's line and label serve only to tell devices apart in clinfo's other formats, so they
    get stand-ins here.
    """
    if query == "TYPE":
        # The type is an object of several lines, of which only the constants may be left.
        constants = re.findall(r"CL_DEVICE_TYPE_\w+", rest)
        return Entry(0, query, " ".join(constants), "json")

    # The versions and features of OpenCL C take many lines, and a part would give a wrong fact.
    if not query or query.startswith("OPENCL_C_"):
        return None
    # A number with nothing behind it may have lost its last digits.
    if re.fullmatch(r"[0-9]+", rest):
        return None

    # A value of several lines may have lost some, so only a value that ends on its line is read.
    first_line = rest.partition("\n")[0]
    try:
        value, _ = _DECODER.raw_decode(first_line)
        return Entry(0, query, answer_in(query, _as_raw(value)), "json")
    except (TypeError, ValueError, RecursionError):
        return None
