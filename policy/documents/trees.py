"""A policy's tree, with what YAML and the schema have against it."""

from __future__ import annotations

from typing import NamedTuple

from .files import POLICY_LIMITS
from .findings import Finding
from .nodes import Node
from .schema import check_shape


class Tree(NamedTuple):
    root: Node | None
    yaml_errors: list[Finding]
    shape_errors: list[Finding]


def tree_of(content: str | Node, name: str) -> Tree:
    from .parser import parse  # PyYAML is slow to import, and often not needed

    root, errors = (
        parse(content, name, POLICY_LIMITS) if isinstance(content, str) else (content, [])
    )
    return Tree(root, errors, [] if root is None else check_shape(root, "policy"))
