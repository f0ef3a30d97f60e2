"""Read the facts that a YAML file gives for a device.

A *fact* is one property of a device, such as its ``global_memory``. Two kinds of file give facts
their values. A *machine file* describes each device of some computer. A policy may have
*corrections*, whose ``set`` overrules what a driver reports.

People type or paste both, so this module removes stray quotes, labels and invisible characters
before `values.read_value` reads a value. The tests in a condition are read in `language`.
"""

from __future__ import annotations

import re
from typing import Any

from ..documents.findings import Finding
from ..documents.nodes import Node
from ..text import QUOTATION_MARKS, as_seen, quote
from .table import FACTS, Fact, Kind
from .values import BadValueError, leading_version, read_value

# The words that clinfo prints before a version, as in `OpenCL C 1.2` and `SPIR-V_1.2`.
_WORDS_BEFORE_A_VERSION = re.compile(r"(?i)\b(OpenCL ?C\b|OpenCL|SPIR-V)[ _]*")
# A comma with no space after it separates versions only after a dotted number, as in `1.2,2.0`.
# In `1,2` it stands for a point.
_BETWEEN_VERSIONS = r", | |(?<=\.[0-9]),"
_STARTS_WITH_TWO_VERSIONS = r"[0-9.]+ ?[,;] ?[0-9]"
_WORDS_FOR_UNKNOWN = ("", "unknown", "none", "n/a", "(n/a)")


def read_facts(mapping: Node, findings: list[Finding]) -> dict[str, Any]:
    """Return the values of those keys of ``mapping`` that are facts.

    A value of None means that the fact is unknown, which a file says with YAML's null. For a value
    that cannot be read, an error is added to ``findings`` and the fact is left out. Keys that are
    not facts are skipped, because the schema reports them.
    """
    values: dict[str, Any] = {}
    for name, node in mapping.items():
        if name not in FACTS:
            continue
        if node.value is None:
            values[name] = None
            continue
        try:
            values[name] = _read_fact(FACTS[name], node)
        except BadValueError as error:
            findings.append(node.at.error(error.code, error.message, error.help))
    return values


def _read_fact(fact: Fact, node: Node) -> Any:
    """Return the value that ``node`` gives the fact. Raises `BadValueError` if it gives none."""
    items = node.each()
    texts = [item.text for item in items if item.text is not None]
    has_only_scalars = len(texts) == len(items)
    if not has_only_scalars or (node.is_list and not fact.is_list):
        expected = "a value or a list of values" if fact.is_list else "one value"
        raise BadValueError(f"`{fact.name}` takes {expected}")

    value = read_value(fact, _cleaned(fact, texts))
    if fact.name in ("name", "type") and not value:
        raise BadValueError(f"`{fact.name}` must not be empty")
    return value


def _cleaned(fact: Fact, texts: list[str]) -> list[str]:
    """Return the typed texts of a fact in the form that `read_value` takes."""
    # Free text, such as a device's name, goes into the device's id. Cleaning would change that id.
    if fact.kind is Kind.TEXT:
        return texts

    # A driver may give any text as its version, so this fact need not look like a version. An ASCII
    # text also keeps its spaces, which `as_seen` would collapse as it removes invisible characters.
    if fact.name == "driver_version":
        text = texts[0]
        if not text.isascii():
            text = as_seen(text)
        return [_plain_version(text)]

    visible_texts = [as_seen(text) for text in texts]
    if not fact.is_version:
        return visible_texts

    versions = []
    for text in visible_texts:
        versions += _versions_in(fact, text)
    return versions or [""]  # `read_value` needs a text, and finds no version in an empty one.


def _plain_version(text: str) -> str:
    """Return a typed version without quotes or a leading ``v``, and with points for commas.

    >>> _plain_version("v1,2")
    '1.2'
    """
    text = text.strip(QUOTATION_MARKS)
    text = re.sub(r"^[vV] ?(?=[0-9])", "", text)
    if re.fullmatch(r"[0-9]+(,[0-9]+)+", text):
        return text.replace(",", ".")
    return text


def _versions_in(fact: Fact, typed: str) -> list[str]:
    """Return the versions in a text, or an empty list if the text says that they are unknown.

    Raises `BadValueError` if the text holds no version, or if a version would be lost or misread.
    """
    text = _WORDS_BEFORE_A_VERSION.sub("", typed.strip(QUOTATION_MARKS))
    text = _plain_version(text)
    if text.lower() in _WORDS_FOR_UNKNOWN:
        return []

    pieces = [text]
    if fact.is_list:
        pieces = [_plain_version(word) for word in re.split(_BETWEEN_VERSIONS, text)]
    # In a list, each version may be followed by other words, such as a maker's name.
    versions = list(filter(leading_version, pieces))

    # Only the start of a version is compared, so a second version behind it would be lost.
    loses_a_version = any(re.match(_STARTS_WITH_TWO_VERSIONS, version) for version in versions)
    if not versions or loses_a_version:
        raise BadValueError(f"{quote(typed)} is not a version", "write dotted integers, like 1.2")
    return versions
