"""Read `settings`, the program's own data, and refuse what YAML has made of a slip.

No schema can check settings, since only the program knows them. But YAML accepts `{tile:64}` as a
key with no value, and reads `off` as a text that Python takes as true. The program would then run
with another value than the one that was typed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..documents.findings import Finding, Position
from ..documents.nodes import Node, Style
from ..facts.values import FLAGS
from ..frozen import FrozenDict, frozen
from ..text import QUOTATION_MARKS, quote, shorten

# A flag or a number, with the comma of JSON or a comment that has no space before it.
_VALUE_AND_LEFTOVER = (
    r"(?i)(?P<value>true|false|yes|no|on|off|null|[-+]?[0-9]+(?:\.[0-9]+)?) ?(?:[,;]|# .*)"
)


def read_settings(parent: Node, findings: list[Finding]) -> dict[str, Any]:
    """Return the read-only settings of a role, a rule, a quirk or a test's expectation."""
    settings = parent["settings"]
    findings += _keys_without_a_colon(settings)
    for key, node in settings.items():
        findings += _slips_in(key, node)
    return FrozenDict({key: frozen(node.plain(typed_keys=True)) for key, node in settings.items()})


def places_of_settings(parent: Node) -> dict[str, Position]:
    """Return where each key of the settings stands, for lint."""
    return {name: key.at for name, key in parent["settings"].keys.items()}


def _slips_in(key: str, node: Node) -> Iterator[Finding]:
    """Yield the errors in the value of ``key``, at every depth."""
    if node.is_list:
        for item in node.each():
            yield from _slips_in("", item)
    elif node.is_mapping:
        if not _is_a_set(node):
            yield from _keys_without_a_colon(node)
        for inner_key, value in node.items():
            yield from _slips_in(inner_key, value)
    elif node.style == Style.UNQUOTED and isinstance(node.value, str):
        yield from _misread_text(f"{shorten(key)}: " if key else "", node)


def _is_a_set(mapping: Node) -> bool:
    """Return True for YAML's way to write a set of words, as in `{fast, safe}`."""
    return all(
        value.style == Style.LEFT_OUT and re.fullmatch(r"[\w.-]+", key)
        for key, value in mapping.items()
    )


def _misread_text(start: str, node: Node) -> Iterator[Finding]:
    """Yield an error if an unquoted text was meant as something else.

    ``start`` is the key and its colon, for the help to show. An item of a list has none.
    """
    text = node.value
    unquoted = text.strip(QUOTATION_MARKS).strip()
    if text.lower() in FLAGS:
        flag = str(FLAGS[text.lower()]).lower()
        message = f"{quote(text)} would be a text, which Python takes as true"
        help = f"write true or false, or put it in quotes: {start}{flag}"
    elif found := re.fullmatch(_VALUE_AND_LEFTOVER, text):
        value = found["value"].lower()
        value = str(FLAGS.get(value, value)).lower()
        message = f"{quote(text)} would be a text, with what follows the value"
        help = f"write {start}{value}, or put it in quotes"
    elif re.fullmatch(r"[-+]?[0-9]+,[0-9]+", text):
        message = f"{quote(text)} would be a text, and not a number"
        help = f"put it in quotes, or {_without_the_comma(start, *text.split(','))}"
    elif text[0] in QUOTATION_MARKS and text[-1] in QUOTATION_MARKS:
        message = f"the quotation marks in {quote(text)} would be part of the text"
        help = f'type straight ones: {start}"{shorten(unquoted)}"'
    else:
        return
    yield node.at.error("unquoted", message, help)


def _keys_without_a_colon(mapping: Node) -> Iterator[Finding]:
    """Yield an error for each key with no value, as `tile:64` and the `5` in `{a: 1,5}` are."""
    before = None
    for key, value in mapping.items():
        if value.style == Style.LEFT_OUT:
            message = f"YAML reads {quote(key)} as a setting with no value"
            yield mapping.key_at(key).error("unquoted", message, _help(key, before, mapping))
        else:
            before = key


def _help(stray: str, before: str | None, mapping: Node) -> str:
    """Show what was meant by a stray key. ``before`` is the last key above it that has a value."""
    stray = shorten(stray)
    value = before and mapping[before].text
    glued = re.fullmatch(r"([\w.-]+)[:= \uff1a] ?(.+)", stray)
    if not before or not value:
        return f"write {glued[1]}: {glued[2]}" if glued else f"give it a value, as in {stray}: true"

    start, value = f"{shorten(before)}: ", shorten(value)
    if glued and "=" not in value:  # In `-DA=1,B=2`, the stray key is the rest of the value.
        return f"write {glued[1]}: {glued[2]}"
    if value.lstrip("-").isdigit() and stray.isdigit():
        return f"a comma ends a value; {_without_the_comma(start, value, stray)}"
    as_a_list = f"{start}[{value}, {stray}]"
    return f'a comma ends a value; write {start}"{value}, {stray}", or for a list {as_a_list}'


def _without_the_comma(start: str, first: str, second: str) -> str:
    """Show the numbers that `1,5` or `1,000` may stand for, and the list."""
    numbers = f"{start}{first}.{second}"
    if len(second) == 3:
        numbers = f"{start}{first}{second} or {numbers}"
    return f"write {numbers}, or for a list {start}[{first}, {second}]"
