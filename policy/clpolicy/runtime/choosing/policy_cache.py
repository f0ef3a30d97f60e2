"""Remembering the trees of valid policies.

Importing PyYAML and jsonschema would add a third to a program's start, to learn what its last
start knew. The meaning of a tree is still read, and checked, each time.
"""

from __future__ import annotations

import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from ... import __version__
from ...documents.findings import Position
from ...documents.nodes import Node
from ...documents.schema import schema_text
from ...documents.trees import Tree, Trees, tree_of
from ..store import Store, digest

_READERS = ("parser.py", "traps.py", "nodes.py", "schema.py")


def remembering_trees(store: Store) -> Trees:
    """Return a `tree_of` that takes its result from the store if the text was valid before."""

    def remembered_tree(content: str | Node, name: str, schema: str = "policy") -> Tree:
        key = digest(_release(schema), content if isinstance(content, str) else content.plain())
        if packed := store.recall("policies", key):
            return Tree(_unpacked(packed, name) if isinstance(content, str) else content, [], [])
        tree = tree_of(content, name, schema)
        if tree.root is not None and not tree.yaml_errors and not tree.shape_errors:
            store.remember(
                "policies", key, _packed(tree.root) if isinstance(content, str) else True
            )
        return tree

    return remembered_tree


@cache
def _release(schema: str) -> str:
    """Return a value that changes with the code and the schema that judge a file.

    The version alone will not do for a checkout, and a frozen program has no sources.
    """
    folder = files("clpolicy") / "documents"
    sources = [folder / name for name in _READERS]
    code = b"".join(source.read_bytes() for source in sources if source.is_file())
    return hashlib.sha256(f"{__version__}{schema_text(schema)}".encode() + code).hexdigest()


def _packed(node: Node) -> list[Any]:
    value = node.value
    if node.is_mapping:
        value = {key: [_packed(node.keys[key]), _packed(item)] for key, item in node.items()}
    elif node.is_list:
        value = [_packed(item) for item in value]
    return [value, node.text, node.style, *node.at[1:]]


def _unpacked(packed: list[Any], path: str) -> Node:
    value, text, style, *place = packed
    node = Node({} if isinstance(value, dict) else value, Position(path, *place), text, style)
    if node.is_mapping:
        for key, item in value.values():
            node.add(_unpacked(key, path), _unpacked(item, path))
    elif node.is_list:
        node.value = [_unpacked(item, path) for item in value]
    return node
