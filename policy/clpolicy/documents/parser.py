"""From YAML text to nodes.

The tree is built from PyYAML's events. Its loaders would turn `1.10` into 1.1, let the last of
two equal keys win, recurse without limit and expand aliases without counting.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import yaml

from ..text import quote
from .files import Limits
from .findings import Finding, Position, UnreadableError, ignore_comment_in
from .nodes import Node, Style
from .traps import INDICATORS, diagnose, without_idle_tabs, yaml_lines

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# libyaml refuses a block whose first line has a tab after its indentation. YAML allows that.
_BLOCK_WITH_A_TAB = re.compile(r"[:-] +[|>][-+]?(?: +#.*| *)\n(?: *\n)* +\t")
_MOST_REPAIRS = 20
_CHARACTERS_PER_VALUE = 64  # a long scalar weighs more, or its aliases would be free
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})")
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<named>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)


def parse(text: str, path: str, limits: Limits) -> tuple[Node | None, list[Finding]]:
    """The tree, unless the text is past reading, and the mistakes of YAML in it."""
    text = without_idle_tabs(text)
    if text.lstrip().startswith("{"):  # JSON's surrogate pairs are its one thing that YAML lacks
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)
    traps: list[Finding] = []
    while len(traps) < _MOST_REPAIRS:
        builder = _Builder(text, path, limits, repaired=bool(traps))
        try:
            return builder.document(), traps + builder.findings
        except UnreadableError as error:
            return None, [*traps, error.finding]
        except yaml.YAMLError as error:
            finding, repaired = diagnose(error, text, path)
            traps.append(finding)
            if repaired is None:
                return None, traps + builder.findings
            text = repaired
    return None, traps


def _ignore_comments(text: str) -> dict[int, str | None]:
    """Return the `clpolicy: ignore` comments by line, counted from 0."""
    lines = yaml_lines(text) if "clpolicy:" in text.lower() else []
    return {number: ignore_comment_in(line) for number, line in enumerate(lines) if "#" in line}


def _resolve(text: str) -> object:
    """A plain scalar's value in the core schema of YAML 1.2."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    number = _NUMBER.fullmatch(text) if len(text) < 400 else None
    match number and number.lastgroup:
        case "decimal":
            return int(text)
        case "prefixed":
            return int(text, 0)
        case "real":
            return float(text)
        case "named":
            return float(text.replace(".", ""))
    return text


class _Anchor(NamedTuple):
    node: Node
    values: int
    height: int


class _Builder:
    def __init__(self, text: str, path: str, limits: Limits, repaired: bool) -> None:
        self.findings: list[Finding] = []
        loader = yaml.SafeLoader if "\t" in text and _BLOCK_WITH_A_TAB.search(text) else _LOADER
        self._events: Iterator[Any] = yaml.parse(text, loader)
        self._comments = _ignore_comments(text)
        self._text = text
        self._path = path
        self._limits = limits
        self._repaired = repaired
        self._anchors: dict[str, _Anchor | None] = {}  # None until the anchored node is whole
        self._values = 0
        self._deepest = 0

    def document(self) -> Node:
        root = Node(None, Position(self._path, 1, 1))
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), depth=1)
                if root.value is None and node.value is not None:
                    root = node
                elif node.value is not None:
                    message = "a second document starts here; a file holds only one"
                    raise UnreadableError(self._at(event).error("syntax", message))
        return root

    def _at(self, event: Any) -> Position:
        start, end = event.start_mark, event.end_mark
        width = end.column - start.column if end.line == start.line else 1
        comment = self._comments.get(start.line)
        return Position(self._path, start.line + 1, start.column + 1, max(width, 1), comment)

    def _count(self, values: int, depth: int, at: Position) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > self._limits.depth:
            message = f"nested deeper than the limit of {self._limits.depth} levels"
            raise UnreadableError(at.error("limit", message))
        if self._values > self._limits.values:
            message = f"more than the limit of {self._limits.values:,} values, counting aliases"
            raise UnreadableError(at.error("limit", message))

    def _node(self, event: Any, depth: int) -> Node:
        at = self._at(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, at, depth)
        if event.tag and event.tag.startswith("!="):
            raise yaml.MarkedYAMLError(problem="a tag", problem_mark=event.start_mark)
        if event.tag not in (None, "!") and event.tag not in _STANDARD_TAGS:
            message = f"the tag {quote(event.tag)} is not allowed"
            self.findings.append(at.error("tag", message, "remove it, or put the value in quotes"))
        if event.anchor:
            self._anchors[event.anchor] = None

        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(1, depth, at)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, at, depth)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), at)
        else:
            node = self._mapping(at, depth)
        if event.anchor:
            size, height = self._values - values_before, self._deepest - depth
            self._anchors[event.anchor] = _Anchor(node, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _alias(self, event: Any, at: Position, depth: int) -> Node:
        if event.anchor not in self._anchors:
            raise yaml.MarkedYAMLError(problem="an unknown alias", problem_mark=event.start_mark)
        anchor = self._anchors[event.anchor]
        if anchor is None:
            message = f"the alias {quote('*' + event.anchor)} stands inside its own anchor"
            raise UnreadableError(at.error("limit", message))
        self._count(anchor.values, depth + anchor.height, at)
        return anchor.node

    def _scalar(self, event: Any, at: Position, depth: int) -> Node:
        if event.style == ">" and not event.value.strip():  # as in `compute_units: >2`
            raise yaml.MarkedYAMLError(problem="an empty block", problem_mark=event.start_mark)
        text = event.value.translate(INDICATORS) if self._repaired else event.value
        self._count(len(text) // _CHARACTERS_PER_VALUE, depth, at)
        is_text = event.tag in ("!", "tag:yaml.org,2002:str") or (event.style and not event.tag)
        value = text if is_text else _resolve(text)
        style = Style.OTHER if is_text else Style.UNQUOTED
        if not text and not is_text and not self._follows_a_colon(at):
            style = Style.LEFT_OUT
        return Node(value, at, None if value is None else text, style)

    @cached_property
    def _lines(self) -> list[str]:
        return yaml_lines(self._text)

    def _follows_a_colon(self, at: Position) -> bool:
        """Tell `{a: }` from `{a}`. YAML gives both an empty value, at different places."""
        line = self._lines[at.line - 1] if at.line <= len(self._lines) else ""
        before = line[max(at.column - 80, 0) : at.column - 1]
        return before.rstrip().endswith(":")

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, at: Position, depth: int) -> Node:
        node, own = Node({}, at), dict[str, Node]()
        children = self._children(depth)
        for key in children:
            value = next(children)
            if key.text is None:
                self.findings.append(key.at.error("syntax", "a key must be a word or a text"))
            elif key.text in own:
                message = f"{quote(key.text)} is already given on line {own[key.text].at.line}"
                self.findings.append(key.at.error("duplicate-key", message, "keep one of the two"))
            else:
                own[key.text] = key
                if key.text == "<<":
                    self._merge(node, value)
                else:
                    node.add(key, value)
        return node

    def _merge(self, node: Node, sources: Node) -> None:
        for source in sources.each():
            if not source.is_mapping:
                self.findings.append(source.at.error("syntax", "`<<` merges only mappings"))
            for key, value in source.items():
                if key not in node:
                    node.add(source.keys[key], value)
