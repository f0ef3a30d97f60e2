"""The output of `clinfo --json`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...documents.findings import Position
from .devices import Dump, ListedDevice, dump_of, refusal
from .lines import Entry, answer_in, raw_query
from .splitting import DEVICE_ORDER, answers_of, split

_DEVICE_DEPTH = 5  # of a device's members: {"devices": [{"online": [{
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[][{},]')
_MEMBER = re.compile(r'"(CL_(?:DEVICE|DRIVER)_[A-Z0-9_]+)" ?: ?')
_CLOSERS = {"{": "}", "[": "]"}
# Objects become tuples of pairs: clinfo gives each version of OpenCL C under the same key.
_DECODER = json.JSONDecoder(object_pairs_hook=tuple, strict=False)


def read_json_dump(lines: Sequence[str], path: str) -> Dump | None:
    """Return None if the lines are no such dump. It is read as far as it is JSON."""
    text = "\n".join(lines)
    start = re.search(r'\{\s*"(platforms|devices)"\s*:\s*\[', text)
    if not start or not re.search(r'"online"|"CL_PLATFORM_', text):
        return _loose_members(text, path)
    at, gaps = Position(path, text.count("\n", 0, start.start()) + 1, 1), []
    try:
        try:
            root = _DECODER.raw_decode(text, start.start())[0]
        except json.JSONDecodeError as error:
            at, gaps = at._replace(line=error.lineno), ["the JSON breaks off here"]
            root = _DECODER.decode(_closed(text[start.start() : error.pos]))
        dump = dict(root)
        platforms, sections = dump["platforms"], dump.get("devices", [])
        is_in_step = len(sections) <= len(platforms) if gaps else len(sections) == len(platforms)
        listed = [
            ListedDevice(
                (_answers(platforms[index]) if is_in_step else {}) | _answers(device), index
            )
            for index, section in enumerate(sections)
            for device in next((value for key, value in section if key == "online"), ())
        ]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return refusal(at.error("clinfo", "this JSON does not have the shape of `clinfo --json`"))
    return dump_of(
        listed, gaps or ["its platforms do not match its devices"] * (not is_in_step), at
    )


def _loose_members(text: str, path: str) -> Dump | None:
    """Read the members that `grep` or `tail` has left. Nothing tells their platforms."""
    members = list(_MEMBER.finditer(text))
    if not members:
        return None
    found = []
    for member, end in zip(members, [*(m.start() for m in members[1:]), len(text)], strict=True):
        query, rest = raw_query(member[1]), text[member.end() : end]
        if query == "TYPE":  # its words may be all that is left of it
            answer = " ".join(re.findall(r"CL_DEVICE_TYPE_\w+", rest))
            found.append(Entry(0, query, answer, "json"))
        elif query.startswith("OPENCL_C_"):  # these make one fact together, over many lines
            continue
        elif query and not re.fullmatch(r"[0-9]+", rest):  # a number at the very end may be cut
            with suppress(TypeError, ValueError, RecursionError):
                # A value of several lines may have lost some, so only its first is tried.
                answer = _as_raw(_DECODER.raw_decode(rest.partition("\n")[0])[0])
                found.append(Entry(0, query, answer_in(query, answer), "json"))
    listed = [ListedDevice(answers_of(part), 0) for part in split(found, DEVICE_ORDER)]
    at = Position(path, text.count("\n", 0, members[0].start()) + 1, 1)
    return dump_of(listed, ["its start is missing"], at)


def _closed(text: str) -> str:
    """Return the start of a JSON text up to its last whole answer, with its brackets closed."""
    open: list[str] = []
    end, closers = 0, '{"platforms": []}'
    for token in _TOKEN.finditer(text):
        if token[0] in _CLOSERS:
            open.append(_CLOSERS[token[0]])
        elif token[0] in ("}", "]") and open:
            open.pop()
        if token[0] in ("}", "]", ",") and len(open) <= _DEVICE_DEPTH:
            end, closers = token.end() - (token[0] == ","), "".join(reversed(open))
    return text[:end] + closers


def _answers(pairs: Any) -> dict[str, str | None]:
    answers: dict[str, str | None] = {}
    for key, value in pairs:
        if (query := raw_query(key)) in ("NAME", "VENDOR", "VERSION") and query in answers:
            break  # the brackets before the next device are lost
        if answers.get(query) is None:
            answers[query] = answer_in(query, _as_raw(value))
    return answers


def _as_raw(value: Any) -> str:
    """Near enough to what `--raw` prints."""
    if isinstance(value, tuple):
        return " ".join(f"{v:#x}" if k.strip() == "raw" else f"{k} {_as_raw(v)}" for k, v in value)
    if isinstance(value, list):
        return " ".join(map(_as_raw, value))
    return str(value).replace("\n", " ")  # A mail program has broken the line at a space.
