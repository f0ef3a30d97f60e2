"""The `Disk` through which the runtime reads policies, programs and administrators' files.

The readers of policies reach files only through a `Disk`, by *looks* such as "what does this file
hold?". This disk hands each look to an `Observer`, which records it with its answer. That is how a
program that starts learns which files its *decision*, the choice of devices, depends on. The next
start can then check just those files, and reuse the stored decision.

The module stands apart from `observer.py` because it imports the readers, which a start that finds
its decision stored does without.
"""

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

_SUBFOLDER = "policies"


class ObservedDisk(Disk):
    """Shows each file as the observer first found it, whatever has happened to the file since.

    So a program that asks for its plan an hour after it started gets the policy that was bound.
    """

    def __init__(self, observer: Observer, store: Store) -> None:
        self._observer = observer
        self._store = store

    def look(self, look: Callable[..., Any], *arguments: str | int) -> Any:
        """Have the observer take the look, and record it under the name of the look's function."""
        return self._observer.ask((look.__name__, *arguments))

    def tree(self, content: str | Node, name: str, schema: str = "policy") -> Tree:
        """Parse a document and check it against a schema, unless the cache knows it as valid.

        The cache saves importing PyYAML and jsonschema. The caller still reads and checks the
        tree's meaning. ``content`` is a file's text, or the tree of a policy that came as a
        mapping.
        """
        plain = content if isinstance(content, str) else content.plain()
        key = cache_key(_validator_version(schema), plain)

        # The record is the packed tree of a text, or just True for a policy that came as a mapping.
        packed = self._store.recall(_SUBFOLDER, key)
        if packed:
            if isinstance(content, Node):
                return Tree(content, [], [])
            return Tree(unpacked_tree(packed, name), [], [])

        tree = tree_of(content, name, schema)
        if tree.root is not None and not tree.yaml_errors and not tree.shape_errors:
            if isinstance(content, str):
                self._store.remember(_SUBFOLDER, key, packed_tree(tree.root))
            else:
                # The next caller will have the tree already, and needs only to know it is valid.
                self._store.remember(_SUBFOLDER, key, True)
        return tree

    def note_other_input(self) -> None:
        """Keep the decision from being stored, since a reader has used what no look covers."""
        self._observer.has_other_inputs = True


@cache
def _validator_version(schema: str) -> str:
    """Return a value that changes with the code and the schema that judge a document."""
    return cache_key(release(), schema_text(schema))
