"""Check the shape of a document against its JSON Schema, and put each objection in our own words.

The *shape* is which keys a document has, and what types their values have. The schemas lie in the
shipped folder ``schemas/``, and are named ``policy``, ``site``, ``machine`` and ``test``. Text
editors use the same files to check a document as it is typed.

jsonschema's own messages quote Python's data and have no line. Here each becomes a *finding*: a
message with the value's place in the file, and perhaps a *help* that says what to write. The
wording comes from the schema, in which each ``title`` finishes the sentence "this must be ...".
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from ..text import quote, shorten
from ..typos import did_you_mean, nearest
from .files import shipped
from .findings import Finding, Position
from .nodes import Node

# A *glued* key has no space after its colon, as in `type:gpu`, so YAML reads the key and its value
# as one word. A slash after the colon does not count, because that is a URL.
GLUED_KEY = r"[\w-]+:[^\s/]"

_MOST_ERRORS = 1000
_LONGEST_KEY = 80  # A message shows only this much of a key.
# These word the types of the few schemas that have no title.
_TYPE_NAMES = {"object": "a mapping", "array": "a list", "string": "a text", "number": "a number"}


class _Subject(NamedTuple):
    """The value that an error of jsonschema is about."""

    node: Node
    name: str  # What a message calls the value, such as "an item of `rules`".
    key_at: Position  # The place of the value's key, or of the value itself if it has no key.


def schema_text(name: str) -> str:
    """Return the JSON of the schema of this name."""
    return (shipped("schemas") / f"{name}.json").read_text("utf-8")


@cache
def _validator(name: str) -> Any:
    import jsonschema  # It is slow to import, and a policy from the cache does not need it.

    return jsonschema.Draft7Validator(json.loads(schema_text(name)))


def check_shape(root: Node, name: str) -> list[Finding]:
    """Return what the schema of this name has against the tree. No findings mean that it fits."""
    findings = []
    for error in _validator(name).iter_errors(root.plain()):
        for finding in _findings_for(error, root):
            findings.append(finding)
            if len(findings) == _MOST_ERRORS:
                return findings
    return findings


def combine(exact: list[Finding], general: Iterable[Finding]) -> list[Finding]:
    """Join a reader's ``exact`` findings with the schema's ``general`` ones.

    Where both object to the same place, only the reader's finding is kept. The reader knows what
    the value means, and so can say better what is wrong.
    """
    taken_places = {(finding.path, finding.line, finding.column) for finding in exact}
    combined = list(exact)
    for finding in general:
        place = (finding.path, finding.line, finding.column)
        # A missing key has no place of its own, so what else stands there is another mistake.
        if finding.code == "missing-key" or place not in taken_places:
            combined.append(finding)
    return combined


def unknown_key(mapping: Node, key: str, known: Iterable[str]) -> Finding:
    """Return the finding for a key that is none of the ``known`` ones, with the likeliest help."""
    help: str | None
    if ":" in key:
        help = space_after_colon(key)
    elif not key.isascii():
        # The escapes give away a letter that only looks like a Latin one.
        help = f"every key is plain ASCII, and this one is not: {key[:_LONGEST_KEY]!a}"
    else:
        help = did_you_mean(key, known)
    return mapping.key_at(key).error("unknown-key", f"unknown key {quote(key)}", help)


def space_after_colon(text: str) -> str:
    """Return the help for a key that is glued to its value.

    >>> space_after_colon("type:gpu")
    'put a space after the colon: type: gpu'
    """
    help = "put a space after the colon"
    if not re.match(GLUED_KEY, text):
        return help
    corrected = shorten(text).replace(":", ": ", 1)
    return f"{help}: {corrected}"


def _findings_for(error: Any, root: Node) -> Iterator[Finding]:
    """Yield the findings for one error of jsonschema, which may be about several keys at once."""
    subject = _subject_of(error, root)
    node = subject.node
    schema = error.schema

    # `error.validator` is the keyword that has failed. If that keyword stands directly inside
    # `propertyNames`, then the fault is in a key, such as a role's name, and not in a value.
    if list(error.schema_path)[-2:-1] == ["propertyNames"]:
        message = f"{quote(error.instance)} is not {schema['title']}"
        yield node.key_at(error.instance).error("invalid-value", message)

    elif error.validator == "additionalProperties":
        for key in _unknown_keys(node, schema):
            yield unknown_key(node, key, schema["properties"])

    elif error.validator == "required":
        for key in error.validator_value:
            if key in node:
                continue
            # A misspelt key is one mistake. It is reported as unknown, and not also as missing.
            # The cutoff is stricter than for a suggestion, since a false match hides an error.
            if not nearest(key, _unknown_keys(node, schema), cutoff=0.75):
                message = f"{subject.name} needs {quote(key)}"
                help = "add `version: 1`" if key == "version" else None
                yield subject.key_at.error("missing-key", message, help)

    elif error.validator in ("minItems", "minProperties", "minLength"):
        yield node.at.error("invalid-value", f"{subject.name} must not be empty")

    else:
        yield _wrong_value(subject, schema)


def _subject_of(error: Any, root: Node) -> _Subject:
    """Follow the error's path of keys and indices down from ``root``."""
    subject = _Subject(root, "the file", root.at)
    for key_or_index in error.absolute_path:
        parent = subject.node
        if isinstance(key_or_index, int):
            item = parent.value[key_or_index]
            subject = _Subject(item, f"an item of {subject.name}", item.at)
        else:
            key = key_or_index
            subject = _Subject(parent[key], quote(key), parent.key_at(key))
    return subject


def _unknown_keys(mapping: Node, schema: Any) -> list[str]:
    """Return the keys of ``mapping`` that its schema refuses."""
    if schema.get("additionalProperties") is not False:
        return []
    # The only pattern in our schemas lets a document have top keys of its own that start with `x-`.
    allows_own_keys = "patternProperties" in schema

    unknown = []
    for key in mapping.keys:
        is_own_key = allows_own_keys and key.startswith("x-")
        if key not in schema["properties"] and not is_own_key:
            unknown.append(key)
    return unknown


def _wrong_value(subject: _Subject, schema: Any) -> Finding:
    """Return the finding for a value of the wrong type, form or size."""
    node = subject.node
    expected = schema.get("title") or _TYPE_NAMES.get(str(schema.get("type")), "something else")
    message = f"{subject.name} must be {expected}, not {_described(node)}"

    text = node.text or ""
    is_quoted_number = isinstance(node.value, str) and node.value.replace(".", "", 1).isdigit()
    help = None
    if "mapping" in expected and re.match(GLUED_KEY, text):
        help = space_after_colon(text)
    elif "number" in expected and is_quoted_number:
        help = "remove the quotes"

    # An empty value has nothing to underline, so the finding points at its key.
    at = subject.key_at if node.value is None else node.at
    return at.error("invalid-value", message, help)


def _described(node: Node) -> str:
    """Return the words that finish "this must be a list, not ..."."""
    if node.text is not None:
        return quote(node.text)
    if node.is_mapping:
        return "a mapping"
    if node.is_list:
        return "a list"
    return "empty"
