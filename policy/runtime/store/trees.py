"""Remembering the trees of valid policies.

Importing PyYAML and jsonschema would add a third to a program's start, to learn what its last
start knew. The meaning of a tree is still read, and checked, each time.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...documents.findings import Position
from ...documents.nodes import Node
from ...documents.schema import schema_path
from ...documents.trees import Tree, tree_of
from .records import digest, recall, remember, stamp


def remembered_tree(content: str | Node, name: str, schema: str = "policy") -> Tree:
    """Do what `tree_of` does, but take the result from the cache if the text was valid before."""
    readers = stamp(schema_path(schema)), stamp(Path(__file__).parents[2] / "documents/parser.py")
    key = digest(schema, readers, content if isinstance(content, str) else content.plain())
    if packed := recall("policies", key):
        return Tree(_unpacked(packed, name) if isinstance(content, str) else content, [], [])
    tree = tree_of(content, name, schema)
    if tree.root is not None and not tree.yaml_errors and not tree.shape_errors:
        remember("policies", key, _packed(tree.root) if isinstance(content, str) else True)
    return tree


def _packed(node: Node) -> list[Any]:
    value = node.value
    if node.is_mapping:
        value = {key: [_packed(node.keys[key]), _packed(item)] for key, item in node.items()}
    elif node.is_list:
        value = [_packed(item) for item in value]
    return [value, node.text, *node.at[1:]]


def _unpacked(packed: list[Any], path: str) -> Node:
    value, text, *place = packed
    node = Node({} if isinstance(value, dict) else value, Position(path, *place), text)
    if node.is_mapping:
        for key, item in value.values():
            node.add(_unpacked(key, path), _unpacked(item, path))
    elif node.is_list:
        node.value = [_unpacked(item, path) for item in value]
    return node
