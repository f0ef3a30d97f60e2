"""A policy's tree, with what YAML and the schema have against it.

Importing PyYAML and jsonschema would add a third to a program's start. So the runtime keeps each
valid tree in the cache, *packed* into lists and dicts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .files import POLICY_LIMITS
from .findings import Finding, Position
from .nodes import Node
from .schema import check_shape


class Tree(NamedTuple):
    """A parsed file. It has no root if the YAML is past reading."""

    root: Node | None
    yaml_errors: list[Finding]
    shape_errors: list[Finding]


def tree_of(content: str | Node, name: str, schema: str = "policy") -> Tree:
    from .parser import parse  # PyYAML is slow to import, and often not needed

    root, errors = (
        parse(content, name, POLICY_LIMITS) if isinstance(content, str) else (content, [])
    )
    return Tree(root, errors, [] if root is None else check_shape(root, schema))


def packed_tree(node: Node) -> list[Any]:
    """Return the tree as data that JSON can hold. It does not name the file."""
    value = node.value
    if node.is_mapping:
        value = {
            key: [packed_tree(node.keys[key]), packed_tree(item)] for key, item in node.items()
        }
    elif node.is_list:
        value = [packed_tree(item) for item in value]
    return [value, node.text, node.style, *node.at[1:]]


def unpacked_tree(packed: list[Any], path: str) -> Node:
    """Return the tree that `packed_tree` was given, with its positions in this file."""
    value, text, style, *place = packed
    node = Node({} if isinstance(value, dict) else value, Position(path, *place), text, style)
    if node.is_mapping:
        for key, item in value.values():
            node.add(unpacked_tree(key, path), unpacked_tree(item, path))
    elif node.is_list:
        node.value = [unpacked_tree(item, path) for item in value]
    return node
