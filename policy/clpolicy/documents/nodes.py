"""A document's tree. Scalars keep the text as typed, for the reader that knows their kind."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from .files import Limits
from .findings import Position, UnreadableError

_LARGEST_NUMBER = 10**400  # Python refuses to write a much longer one as text.


class Style(IntEnum):
    """How a value was written, where that tells a slip from a choice. The cache stores numbers."""

    OTHER = 0  # in quotes, as a collection, or as Python's data
    UNQUOTED = 1
    LEFT_OUT = 2  # its key has not even a colon, as `b` in {a: 1, b}


class Node:
    """A mapping, a list or a scalar.

    Asking a node for what it is not gives nothing, so a reader can walk on past a mistake that
    the schema reports, and find the remaining ones.
    """

    __slots__ = ("at", "keys", "style", "text", "value")

    def __init__(
        self, value: Any, at: Position, text: str | None = None, style: int = Style.OTHER
    ) -> None:
        self.style = style
        self.value = value
        self.at = at
        self.text = text  # None unless this is a scalar other than null
        self.keys: dict[str, Node] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.keys

    def __getitem__(self, key: str) -> Node:
        return self.value[key] if key in self.keys else Node(None, self.at)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    def add(self, key: Node, value: Node) -> None:
        self.keys[key.text or ""] = key
        self.value[key.text or ""] = value

    def key_at(self, key: str) -> Position:
        return self.keys[key].at if key in self.keys else self.at

    def items(self) -> Iterator[tuple[str, Node]]:
        return iter(self.value.items() if self.is_mapping else ())

    def each(self) -> list[Node]:
        """The items of a list. Anything else but null is a list of one."""
        if self.is_list:
            return list(self.value)
        return [] if self.value is None else [self]

    def plain(self, typed_keys: bool = False) -> Any:
        """The tree as dicts, lists and YAML 1.2 scalars."""
        if self.is_mapping:
            return {
                self.keys[key].value if typed_keys else key: node.plain(typed_keys)
                for key, node in self.items()
            }
        if self.is_list:
            return [node.plain(typed_keys) for node in self.value]
        return self.value


def from_data(data: object, name: str, limits: Limits) -> Node:
    """The tree of Python data. In place of lines, its positions hold the path of keys."""
    values = 0

    def text_of(item: object, path: str) -> str:
        if isinstance(item, int) and abs(item) >= _LARGEST_NUMBER:
            raise UnreadableError(Position(path).error("limit", "a number has over 400 digits"))
        return str(item)

    def convert(item: object, path: str, depth: int) -> Node:
        nonlocal values
        values += 1
        if values > limits.values or depth > limits.depth:
            message = f"over {limits.values:,} values, or nested over {limits.depth} deep"
            raise UnreadableError(Position(name).error("limit", message))
        at = Position(path)
        if isinstance(item, Mapping):
            node = Node({}, at)
            for key, value in item.items():
                text = text_of(key, path)
                inner = f"{path}.{text}"
                node.add(Node(key, Position(inner), text), convert(value, inner, depth + 1))
            return node
        if isinstance(item, list | tuple):
            return Node([convert(v, f"{path}[{i}]", depth + 1) for i, v in enumerate(item)], at)
        if isinstance(item, os.PathLike):
            item = os.fspath(item)
        return Node(item, at, None if item is None else text_of(item, path))

    return convert(data, name, 0)
