"""A policy's tree, with what YAML and the schema have against it."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from .files import POLICY_LIMITS
from .findings import Finding
from .nodes import Node
from .schema import check_shape


class Tree(NamedTuple):
    """A parsed file. It has no root if the YAML is past reading."""

    root: Node | None
    yaml_errors: list[Finding]
    shape_errors: list[Finding]


class Trees(Protocol):
    """`tree_of`, or a function that remembers its results."""

    def __call__(self, content: str | Node, name: str, schema: str = ...) -> Tree: ...


def tree_of(content: str | Node, name: str, schema: str = "policy") -> Tree:
    from .parser import parse  # PyYAML is slow to import, and often not needed

    root, errors = (
        parse(content, name, POLICY_LIMITS) if isinstance(content, str) else (content, [])
    )
    return Tree(root, errors, [] if root is None else check_shape(root, schema))
