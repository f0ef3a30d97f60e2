"""Read ``settings``, and refuse the values that YAML has misread.

*Settings* are the program's own data, such as the size of a tile. A policy can give them for a
role, a rule or a quirk, and a test file can expect them.

No schema can check settings, since only the program knows them. But YAML accepts some typing
mistakes in silence. It reads ``{tile:64}`` as a key with no value, and ``off`` as a text, which
Python takes as true. The program would then run with another value than the one that was meant. So
this module reports each such mistake as an error, with the line to type in its place.

A *stray key* is a key with no colon after it. It comes from a missing space, as in ``{tile:64}``,
or from a comma inside a value, as in ``{factor: 1,5}``.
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

# A flag or a number, followed by a leftover: a comma as in JSON, a semicolon, or a comment that has
# no space before it.
_VALUE_AND_LEFTOVER = (
    r"(?i)(?P<value>true|false|yes|no|on|off|null|[-+]?[0-9]+(?:\.[0-9]+)?) ?(?:[,;]|# .*)"
)
# A key and its value that YAML has read as one key, as in `tile:64`, `tile=64` and `tile 64`. The
# last separator is the wide colon of East Asian keyboards.
_KEY_AND_VALUE = r"(?P<key>[\w.-]+)[:= \uff1a] ?(?P<value>.+)"


def read_settings(parent: Node, findings: list[Finding]) -> dict[str, Any]:
    """Return the settings under ``parent``, and add their mistakes to ``findings``.

    The result is read-only at every depth. It is empty if ``parent`` has no settings.
    """
    settings = parent["settings"]
    findings += _stray_keys(settings)
    for key, node in settings.items():
        findings += _mistakes_in(key, node)

    # The name of a setting is always a text. Inside a value, a key such as `64` stays a number.
    values = {key: frozen(node.plain(typed_keys=True)) for key, node in settings.items()}
    return FrozenDict(values)


def places_of_settings(parent: Node) -> dict[str, Position]:
    """Return where each key of the settings under ``parent`` stands, for lint to point at."""
    return {name: key.at for name, key in parent["settings"].keys.items()}


def _mistakes_in(key: str, node: Node) -> Iterator[Finding]:
    """Yield the errors in the value of ``key``, at every depth. A list's item has an empty key."""
    if node.is_list:
        for item in node.each():
            yield from _mistakes_in("", item)
    elif node.is_mapping:
        if not _is_a_set(node):
            yield from _stray_keys(node)
        for inner_key, value in node.items():
            yield from _mistakes_in(inner_key, value)
    elif node.style == Style.UNQUOTED and isinstance(node.value, str):
        # Only an unquoted text is doubted, since quotes show that its author meant a text.
        error = _misread_text(key, node)
        if error:
            yield error


def _is_a_set(mapping: Node) -> bool:
    """Return True for YAML's way to write a set of words, as in ``{fast, safe}``."""
    for key, value in mapping.items():
        if value.style != Style.LEFT_OUT or not re.fullmatch(r"[\w.-]+", key):
            return False
    return True


def _misread_text(key: str, node: Node) -> Finding | None:
    """Return an error if an unquoted text was meant as something else, and otherwise None."""
    text = node.value
    prefix = f"{shorten(key)}: " if key else ""  # what stands before the value in the help
    with_leftover = re.fullmatch(_VALUE_AND_LEFTOVER, text)

    if text.lower() in FLAGS:
        message = f"{quote(text)} would be a text, which Python takes as true"
        help = f"write true or false, or put it in quotes: {prefix}{_as_meant(text)}"
    elif with_leftover:
        message = f"{quote(text)} would be a text, with what follows the value"
        help = f"write {prefix}{_as_meant(with_leftover['value'])}, or put it in quotes"
    elif re.fullmatch(r"[-+]?[0-9]+,[0-9]+", text):
        first, second = text.split(",")
        message = f"{quote(text)} would be a text, and not a number"
        help = f"put it in quotes, or {_without_the_comma(prefix, first, second)}"
    elif text[0] in QUOTATION_MARKS and text[-1] in QUOTATION_MARKS:
        # YAML takes only straight marks as quotes, and an editor may have made these curly.
        unquoted = text.strip(QUOTATION_MARKS).strip()
        message = f"the quotation marks in {quote(text)} would be part of the text"
        help = f'type straight ones: {prefix}"{shorten(unquoted)}"'
    else:
        return None
    return node.at.error("unquoted", message, help)


def _as_meant(value: str) -> str:
    """Return a value in lower case, with a word such as ``off`` turned into a real flag."""
    value = value.lower()
    if value in FLAGS:
        return str(FLAGS[value]).lower()
    return value


def _stray_keys(mapping: Node) -> Iterator[Finding]:
    """Yield an error for each key of the mapping that has no colon after it."""
    previous_key = None
    for key, value in mapping.items():
        if value.style == Style.LEFT_OUT:
            message = f"YAML reads {quote(key)} as a setting with no value"
            help = _stray_key_help(key, previous_key, mapping)
            yield mapping.key_at(key).error("unquoted", message, help)
        else:
            previous_key = key


def _stray_key_help(stray: str, previous_key: str | None, mapping: Node) -> str:
    """Return what to write for a stray key. ``previous_key`` is the last key that has a value."""
    stray = shorten(stray)
    previous_value = ""
    if previous_key:
        previous_value = shorten(mapping[previous_key].text or "")

    # In `flags: -DA=1,B=2`, the stray `B=2` looks like a key and a value, but it is the rest of the
    # previous value. The `=` in that value gives this away.
    joined = re.fullmatch(_KEY_AND_VALUE, stray)
    if joined and "=" not in previous_value:
        return f"write {joined['key']}: {joined['value']}"
    if not previous_key or not previous_value:
        return f"give it a value, as in {stray}: true"

    # A comma has cut the stray key off the previous value.
    prefix = f"{shorten(previous_key)}: "
    if previous_value.lstrip("-").isdigit() and stray.isdigit():
        return f"a comma ends a value; {_without_the_comma(prefix, previous_value, stray)}"
    as_a_text = f'{prefix}"{previous_value}, {stray}"'
    as_a_list = f"{prefix}[{previous_value}, {stray}]"
    return f"a comma ends a value; write {as_a_text}, or for a list {as_a_list}"


def _without_the_comma(prefix: str, first: str, second: str) -> str:
    """Return a help that offers each reading of two groups of digits with a comma between them.

    >>> _without_the_comma("n: ", "1", "000")
    'write n: 1000 or n: 1.000, or for a list n: [1, 000]'
    """
    numbers = f"{prefix}{first}.{second}"
    if len(second) == 3:  # The comma may separate thousands.
        numbers = f"{prefix}{first}{second} or {numbers}"
    return f"write {numbers}, or for a list {prefix}[{first}, {second}]"
