"""`Node`, of which a document's tree is made.

``parser.py`` makes nodes from YAML, and `from_data` makes them from Python's dicts and lists. So
the *readers*, which give a policy or a machine file its meaning, need not know where it came from.

A *scalar* is a single value, such as a number or a text. Its node keeps the text as it was typed
beside the value that YAML gives it. Only the reader knows which of the two is wanted: ``1.10`` is
the number 1.1 as a weight, but must stay ``1.10`` as a version.

    >>> from clpolicy.documents.files import POLICY_LIMITS
    >>> root = from_data({"roles": {"compute": {"count": 2}}}, "<policy>", POLICY_LIMITS)
    >>> count = root["roles"]["compute"]["count"]
    >>> count.value, count.text, count.at.path
    (2, '2', '<policy>.roles.compute.count')
    >>> root["no"]["such"]["key"].value is None
    True
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from .files import Limits
from .findings import Position, UnreadableError

_LARGEST_NUMBER = 10**400  # Python refuses to write a much longer number as text.


class Style(IntEnum):
    """How a value was written. Readers use this to tell a mistake in YAML from what was meant.

    The members are numbers, because the cache stores trees as JSON.
    """

    OTHER = 0  # The value stands in quotes, is a list or a mapping, or came from Python's data.
    UNQUOTED = 1
    LEFT_OUT = 2  # The value's key has not even a colon, like `b` in `{a: 1, b}`.


class Node:
    """A mapping, a list or a scalar, with its place in the file.

    A node that is asked for something which it does not have answers with a null node or an empty
    list, and does not raise. So a reader can walk on past a mistake that the schema reports, and
    find the remaining mistakes.
    """

    __slots__ = ("at", "keys", "style", "text", "value")

    def __init__(
        self, value: Any, at: Position, text: str | None = None, style: int = Style.OTHER
    ) -> None:
        # This is a dict of nodes by the text of their keys, a list of nodes, or a scalar's value.
        self.value = value
        self.at = at
        self.text = text  # A scalar as it was typed. It is None for null, a list and a mapping.
        self.style = style
        self.keys: dict[str, Node] = {}  # A mapping's keys are nodes too, with their own places.

    def __contains__(self, key: str) -> bool:
        return key in self.keys

    def __getitem__(self, key: str) -> Node:
        """Return the value under ``key``, or a null node at this node's place if there is none."""
        if key in self.keys:
            child: Node = self.value[key]
            return child
        return Node(None, self.at)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list)

    def add(self, key: Node, value: Node) -> None:
        """Put an entry into this mapping, in place of any whose key has the same text."""
        text = key.text or ""
        self.keys[text] = key
        self.value[text] = value

    def key_at(self, key: str) -> Position:
        """Return the place of ``key`` itself, or this node's place if it has no such key."""
        if key in self.keys:
            return self.keys[key].at
        return self.at

    def items(self) -> Iterator[tuple[str, Node]]:
        """Iterate over a mapping's keys and values. Any other node has none."""
        if not self.is_mapping:
            return iter(())
        children: dict[str, Node] = self.value
        return iter(children.items())

    def each(self) -> list[Node]:
        """Return the items of a list. Null has no items, and any other node is its own only item.

        This is how a policy can write ``vendor: amd`` for ``vendor: [amd]``.
        """
        if self.is_list:
            return list(self.value)
        if self.value is None:
            return []
        return [self]

    def plain(self, typed_keys: bool = False) -> Any:
        """Return the tree as Python's dicts, lists and scalars.

        The keys of the dicts are texts. With ``typed_keys`` they are the values that YAML 1.2 gives
        them, so that the key of ``{8: small}`` is a number.
        """
        if self.is_mapping:
            mapping = {}
            for text, child in self.items():
                key = self.keys[text].value if typed_keys else text
                mapping[key] = child.plain(typed_keys)
            return mapping
        if self.is_list:
            return [child.plain(typed_keys) for child in self.value]
        return self.value


def from_data(data: object, name: str, limits: Limits) -> Node:
    """Return the tree of Python's data, such as a policy that a program gives as a dict.

    Such data has no lines. So each position holds ``name``, followed by the keys that lead to the
    value. Raises UnreadableError if the data is beyond ``limits``, as is any that contains itself.
    """
    values_so_far = 0

    def convert(item: object, path: str, depth: int) -> Node:
        nonlocal values_so_far
        values_so_far += 1
        if values_so_far > limits.values or depth > limits.depth:
            message = f"over {limits.values:,} values, or nested over {limits.depth} deep"
            raise UnreadableError(Position(name).error("limit", message))

        at = Position(path)
        if isinstance(item, Mapping):
            mapping = Node({}, at)
            for key, value in item.items():
                key_text = _text_of(key, path)
                inner_path = f"{path}.{key_text}"
                key_node = Node(key, Position(inner_path), key_text)
                mapping.add(key_node, convert(value, inner_path, depth + 1))
            return mapping

        if isinstance(item, list | tuple):
            children = []
            for index, value in enumerate(item):
                children.append(convert(value, f"{path}[{index}]", depth + 1))
            return Node(children, at)

        if item is None:
            return Node(None, at)
        if isinstance(item, os.PathLike):
            item = os.fspath(item)
        return Node(item, at, _text_of(item, path))

    return convert(data, name, depth=0)


def _text_of(scalar: object, path: str) -> str:
    """Return a scalar as a user would type it. Raises UnreadableError for a huge number."""
    if isinstance(scalar, int) and abs(scalar) >= _LARGEST_NUMBER:
        raise UnreadableError(Position(path).error("limit", "a number has over 400 digits"))
    return str(scalar)
