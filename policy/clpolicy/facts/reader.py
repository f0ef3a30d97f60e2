"""Facts as a file gives them: a machine's device, or what a correction sets."""

from __future__ import annotations

import re
from typing import Any

from ..documents.findings import Finding
from ..documents.nodes import Node
from ..text import QUOTATION_MARKS, as_seen, quote
from .table import FACTS, Fact, Kind
from .values import BadValueError, leading_version, read_value

_COPIED_FROM_CLINFO = re.compile(r"(?i)\b(OpenCL ?C\b|OpenCL|SPIR-V)[ _]*")
_SAYS_UNKNOWN = ("", "unknown", "none", "n/a", "(n/a)")


def read_facts(mapping: Node, findings: list[Finding]) -> dict[str, Any]:
    """The values of the keys that are facts. Null stands for unknown."""
    values = {}
    for name, node in mapping.items():
        if name in FACTS:
            try:
                values[name] = None if node.value is None else _read(FACTS[name], node)
            except BadValueError as error:
                findings.append(node.at.error(error.code, error.message, error.help))
    return values


def _read(fact: Fact, node: Node) -> Any:
    texts = [item.text for item in node.each() if item.text is not None]
    if len(texts) < len(node.each()) or (node.is_list and not fact.is_list):
        expected = "a value or a list of values" if fact.is_list else "one value"
        raise BadValueError(f"`{fact.name}` takes {expected}")
    if fact.name == "driver_version":  # any text that a driver gives
        texts = [_as_meant(text if text.isascii() else as_seen(text)) for text in texts]
    elif fact.kind is not Kind.TEXT:  # a text goes into the device's id, so it stays as it is
        texts = [as_seen(text) for text in texts]
    if fact.name != "driver_version" and fact.is_version:
        texts = [version for text in texts for version in _versions(fact, text)] or [""]
    value = read_value(fact, texts)
    if fact.name in ("name", "type") and not value:
        raise BadValueError(f"`{fact.name}` must not be empty")
    return value


def _as_meant(text: str) -> str:
    """Return a typed version without its quotes and its `v`, and with a point for a comma."""
    text = re.sub(r"^[vV] ?(?=[0-9])", "", text.strip(QUOTATION_MARKS))
    return text.replace(",", ".") if re.fullmatch(r"[0-9]+(,[0-9]+)+", text) else text


def _versions(fact: Fact, typed: str) -> list[str]:
    """Return the versions in a text. Raises `BadValueError` where one would be lost or misread."""
    text = _as_meant(_COPIED_FROM_CLINFO.sub("", typed.strip(QUOTATION_MARKS)))
    if text.lower() in _SAYS_UNKNOWN:
        return []
    if fact.is_list:  # words that hold no version, such as a maker's name, may follow each
        words = [_as_meant(word) for word in re.split(r", | |(?<=\.[0-9]),", text)]
        versions = [word for word in words if leading_version(word)]
    else:
        versions = [text] if leading_version(text) else []
    if not versions or any(re.match(r"[0-9.]+ ?[,;] ?[0-9]", version) for version in versions):
        raise BadValueError(f"{quote(typed)} is not a version", "write dotted integers, like 1.2")
    return versions
