"""A policy's tree, with what YAML and the schema have against it."""

from __future__ import annotations

from typing import NamedTuple

from policy.documents.files import POLICY_LIMITS
from policy.documents.findings import Finding
from policy.documents.nodes import Node
from policy.documents.schema import check_shape


class Tree(NamedTuple):
    root: Node | None
    yaml_errors: list[Finding]
    shape_errors: list[Finding]


def tree_of(content: str | Node, name: str) -> Tree:
    from policy.documents.parser import parse  # PyYAML is slow to import, and often not needed

    root, errors = (
        parse(content, name, POLICY_LIMITS) if isinstance(content, str) else (content, [])
    )
    return Tree(root, errors, [] if root is None else check_shape(root, "policy"))
