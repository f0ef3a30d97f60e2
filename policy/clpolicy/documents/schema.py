"""Checking a tree's shape against a file of `schemas/`, in our own words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from ..text import quote, shorten
from ..typos import did_you_mean, nearest
from .files import shipped
from .findings import Finding
from .nodes import Node

GLUED_KEY = r"[\w-]+:[^\s/]"  # a key with no space after its colon, and not a URL

_MOST_ERRORS = 1000
_TYPE_NAMES = {"object": "a mapping", "array": "a list", "string": "a text", "number": "a number"}


def schema_text(name: str) -> str:
    return (shipped("schemas") / f"{name}.json").read_text("utf-8")


@cache
def _validator(name: str) -> Any:
    import jsonschema  # slow to import, and often not needed

    return jsonschema.Draft7Validator(json.loads(schema_text(name)))


def check_shape(root: Node, name: str) -> list[Finding]:
    errors = _validator(name).iter_errors(root.plain())
    return list(islice((f for error in errors for f in _worded(error, root)), _MOST_ERRORS))


def combine(exact: list[Finding], general: Iterable[Finding]) -> list[Finding]:
    """Where a reader and the schema object to the same value, the reader says it better."""
    taken = {(f.path, f.line, f.column) for f in exact}
    return exact + [
        f for f in general if f.code == "missing-key" or (f.path, f.line, f.column) not in taken
    ]


def unknown_key(mapping: Node, key: str, known: Iterable[str]) -> Finding:
    help = did_you_mean(key, known)
    if ":" in key:
        help = space_after_colon(key)
    elif not key.isascii():
        help = f"it holds a character that only looks plain: {key[:80]!a}"
    return mapping.key_at(key).error("unknown-key", f"unknown key {quote(key)}", help)


def space_after_colon(text: str) -> str:
    """Return the help for `type:gpu`, which YAML reads as one word."""
    help = "put a space after the colon"
    return f"{help}: {shorten(text).replace(':', ': ', 1)}" if re.match(GLUED_KEY, text) else help


def _worded(error: Any, root: Node) -> Iterator[Finding]:
    node, subject, key_at = root, "the file", root.at
    for step in error.absolute_path:
        if isinstance(step, int):
            node, subject = node.value[step], f"an item of {subject}"
            key_at = node.at
        else:
            node, subject, key_at = node[step], quote(step), node.key_at(step)
    schema = error.schema

    if "propertyNames" in list(error.schema_path)[-2:-1]:
        message = f"{quote(error.instance)} is not {schema['title']}"
        yield node.key_at(error.instance).error("invalid-value", message)
    elif error.validator == "additionalProperties":
        yield from (unknown_key(node, key, schema["properties"]) for key in _refused(node, schema))
    elif error.validator == "required":
        for key in error.validator_value:
            # A misspelt key is one mistake, and is reported as unknown.
            if key not in node and not nearest(key, _refused(node, schema), cutoff=0.75):
                yield key_at.error("missing-key", f"{subject} needs {quote(key)}")
    elif error.validator in ("minItems", "minProperties", "minLength"):
        yield node.at.error("invalid-value", f"{subject} must not be empty")
    else:
        expected = schema.get("title") or _TYPE_NAMES.get(str(schema.get("type")), "something else")
        message = f"{subject} must be {expected}, not {_found(node)}"
        is_quoted_number = isinstance(node.value, str) and node.value.replace(".", "", 1).isdigit()
        help = "remove the quotes" if is_quoted_number and "number" in expected else None
        if "mapping" in expected and re.match(GLUED_KEY, node.text or ""):
            help = space_after_colon(node.text or "")
        yield (key_at if node.value is None else node.at).error("invalid-value", message, help)


def _refused(node: Node, schema: Any) -> list[str]:
    if schema.get("additionalProperties") is not False:
        return []
    free = "x-" if "patternProperties" in schema else ()
    return [
        key for key in node.keys if key not in schema["properties"] and not key.startswith(free)
    ]


def _found(node: Node) -> str:
    if node.text is not None:
        return quote(node.text)
    return "a mapping" if node.is_mapping else "a list" if node.is_list else "empty"
