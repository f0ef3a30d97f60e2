"""The `Disk` through which the runtime reads policies, so that each look becomes an answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from ...documents.disk import Disk
from ...documents.nodes import Node
from ...documents.schema import schema_text
from ...documents.trees import Tree, packed_tree, tree_of, unpacked_tree
from ..store import Store, cache_key
from .observer import Observer
from .stored_decisions import release


class ObservedDisk(Disk):
    """Shows each file as the observer first found it, whatever has happened to it since.

    So a program that asks for its plan an hour after a warm start gets the policy that was bound.
    """

    def __init__(self, observer: Observer, store: Store) -> None:
        self._observer = observer
        self._store = store

    def look(self, look: Callable[..., Any], *arguments: str | int) -> Any:
        return self._observer.ask((look.__name__, *arguments))

    def tree(self, content: str | Node, name: str, schema: str = "policy") -> Tree:
        """Take the tree from the cache if this very text was valid before.

        That saves importing PyYAML and jsonschema. The tree's meaning is still read and checked.
        """
        is_text = isinstance(content, str)
        key = cache_key(_judges(schema), content if isinstance(content, str) else content.plain())
        if packed := self._store.recall("policies", key):
            root = content if isinstance(content, Node) else unpacked_tree(packed, name)
            return Tree(root, [], [])

        tree = tree_of(content, name, schema)
        if tree.root is not None and not tree.yaml_errors and not tree.shape_errors:
            # A policy that came as a mapping is a tree already, so only its being valid is kept.
            self._store.remember("policies", key, packed_tree(tree.root) if is_text else True)
        return tree

    def note_other_input(self) -> None:
        self._observer.has_other_inputs = True


@cache
def _judges(schema: str) -> str:
    """Return a value that changes with the code and the schema that judge a file."""
    return cache_key(release(), schema_text(schema))
