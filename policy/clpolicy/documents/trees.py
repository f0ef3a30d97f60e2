"""Parse a document and check its shape in one call, and pack the resulting tree for the cache.

The readers of policies, sites' files and test files all start from a `Tree`.

Importing PyYAML and jsonschema would add a third to a program's start. So the runtime keeps each
valid tree in its cache, *packed* into the lists and dicts that JSON can hold. As long as a policy's
text stays the same, its tree is unpacked from there, and neither library is imported. That is why
this module stands apart from ``parser.py``, which imports PyYAML.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .files import POLICY_LIMITS
from .findings import Finding, Position
from .nodes import Node
from .schema import check_shape


class Tree(NamedTuple):
    """A parsed document, with the mistakes that can be found without knowing what it means."""

    root: Node | None  # None if a mistake in the YAML keeps the rest from being read.
    yaml_errors: list[Finding]
    shape_errors: list[Finding]  # What the schema has against the keys and the types of values.


def tree_of(content: str | Node, name: str, schema: str = "policy") -> Tree:
    """Parse the text of the file ``name``, and check it against the schema of the name given.

    ``content`` may also be a node that was made from Python's data, which needs only the check.
    """
    from .parser import parse

    if not isinstance(content, str):
        return Tree(content, yaml_errors=[], shape_errors=check_shape(content, schema))

    root, yaml_errors = parse(content, name, POLICY_LIMITS)
    if root is None:
        return Tree(None, yaml_errors, shape_errors=[])
    return Tree(root, yaml_errors, check_shape(root, schema))


def packed_tree(node: Node) -> list[Any]:
    """Return a node, and all below it, as data that JSON can hold.

    The result does not name the file, so it serves every file that has the same text.
    """
    value = node.value
    if node.is_mapping:
        value = {}
        for key, child in node.items():
            value[key] = [packed_tree(node.keys[key]), packed_tree(child)]
    elif node.is_list:
        value = [packed_tree(child) for child in node.value]

    at = node.at
    return [value, node.text, node.style, at.line, at.column, at.width, at.ignore]


def unpacked_tree(packed: list[Any], path: str) -> Node:
    """Return the node that `packed_tree` was given, with its positions in the file ``path``."""
    value, text, style, line, column, width, ignore = packed
    at = Position(path, line, column, width, ignore)

    if isinstance(value, dict):
        mapping = Node({}, at, text, style)
        for packed_key, packed_child in value.values():
            mapping.add(unpacked_tree(packed_key, path), unpacked_tree(packed_child, path))
        return mapping

    if isinstance(value, list):
        value = [unpacked_tree(packed_child, path) for packed_child in value]
    return Node(value, at, text, style)
