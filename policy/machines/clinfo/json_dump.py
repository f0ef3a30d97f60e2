"""The output of `clinfo --json`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from ...documents.findings import Finding, Position
from ...facts.table import Facts
from ..answers import facts_from, query_name
from .lines import answer_in


def read_json_dump(lines: Sequence[str], path: str) -> tuple[list[Facts], list[Finding]] | None:
    """The devices, and what is amiss. None if the lines are no such dump."""
    text = "\n".join(lines)
    start = re.search(r'\{\s*"(platforms|devices)"\s*:\s*\[', text)
    if not start or (start[1] == "devices" and '"online"' not in text):
        return None
    at = Position(path, text.count("\n", 0, start.start()) + 1, 1)
    # Objects become tuples of pairs: clinfo gives each version of OpenCL C under the same key.
    decoder = json.JSONDecoder(object_pairs_hook=tuple, strict=False)
    try:
        dump = dict(decoder.raw_decode(text, start.start())[0])
        sections = zip(dump["platforms"], dump.get("devices", ()), strict=True)
        return [
            facts_from(_answers(platform) | _answers(device), index)
            for index, (platform, devices) in enumerate(sections)
            for device in dict(devices).get("online", ())
        ], []
    except json.JSONDecodeError as error:
        message = f"the dump is cut short or damaged: {error.msg.lower()}"
        help = "ask for all of it: clinfo --json > clinfo.json"
        return [], [at._replace(line=error.lineno).error("cut-short", message, help)]
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return [], [at.error("clinfo", "this JSON does not have the shape of `clinfo --json`")]


def _answers(pairs: Any) -> dict[str, str]:
    answers = ((query_name(key), answer_in(_as_raw(value))) for key, value in pairs)
    return {query: answer for query, answer in answers if answer is not None}


def _as_raw(value: Any) -> str:
    """Near enough to what `--raw` prints."""
    if isinstance(value, tuple):
        return " ".join(f"{v:#x}" if k.strip() == "raw" else f"{k} {_as_raw(v)}" for k, v in value)
    return " ".join(map(_as_raw, value)) if isinstance(value, list) else str(value)
