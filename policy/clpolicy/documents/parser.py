r"""Turn YAML text into a tree of nodes, each of which knows its line and column.

Every file that a user writes for clpolicy is parsed here. JSON is too, since it is nearly all YAML.
A mistake is not raised, but returned as a *finding*, which is a message with a place in the file.

    >>> from clpolicy.documents.files import POLICY_LIMITS
    >>> root, findings = parse("driver: 1.10\ndriver: 2\n", "a.yaml", POLICY_LIMITS)
    >>> root["driver"].text, root["driver"].value
    ('1.10', 1.1)
    >>> findings[0].message
    '`driver` is already given on line 1'

The tree is built from PyYAML's *events*, such as "a mapping starts here", and not by its loaders.
The loaders would keep only the 1.1 of ``1.10``, let the last of two equal keys win, recurse without
limit, and expand aliases without counting.

These terms are YAML's own:

* A *scalar* is a single value, such as a number or a text. It is *plain* if it has no quotes.
* An *anchor*, ``&name``, names a value. An *alias*, ``*name``, stands for that value again. A small
  file can stand for billions of values that way, so an alias counts as all that it stands for.
* A *tag*, such as ``!!str``, states the type of a value.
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
from .traps import RESTORE_INDICATORS, diagnose, without_idle_tabs, yaml_lines

# libyaml, which is in C, is much faster than PyYAML's own parser. Not every PyYAML comes with it.
_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML allows a tab after the indentation of the first line of a `|` or `>` block. libyaml refuses
# that, so such a text goes to PyYAML's own parser.
_BLOCK_WITH_A_TAB = re.compile(r"[:-] +[|>][-+]?(?: +#.*| *)\n(?: *\n)* +\t")

_MOST_REPAIRS = 20  # The whole text is parsed again after each repair.
# A long scalar counts as several values. Otherwise many aliases of one huge text would stay within
# the limit on values.
_CHARACTERS_PER_VALUE = 64
_LONGEST_NUMBER = 399  # Python refuses to convert a much longer one, so it stays a text.
_COLON_SEARCH_COLUMNS = 80  # JSON may be one huge line, which must not be copied for each value.

_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}
_MERGE_KEY = "<<"

# These two give the plain scalars that are not texts, by the core schema of YAML 1.2.
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<named>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)

# JSON escapes a character beyond U+FFFF as two halves. That is all of JSON that YAML lacks.
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})")


def parse(text: str, path: str, limits: Limits) -> tuple[Node | None, list[Finding]]:
    """Return the tree of ``text``, and its mistakes of YAML as findings in the file ``path``.

    The tree is None if a mistake keeps the rest from being read, or if the text is beyond
    ``limits``. A text that holds no value gives a null node. A tree may come with findings.
    """
    text = without_idle_tabs(text)  # PyYAML would refuse even the tabs that indent nothing.
    if text.lstrip().startswith("{"):
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)

    # PyYAML stops at the first syntax error. If `diagnose` can repair the text, parse it again, so
    # that the user learns of the other mistakes too.
    syntax_errors: list[Finding] = []
    while len(syntax_errors) < _MOST_REPAIRS:
        builder = _TreeBuilder(text, path, limits, is_repaired=bool(syntax_errors))
        try:
            root = builder.document()
        except UnreadableError as error:
            return None, [*syntax_errors, error.finding]
        except yaml.YAMLError as error:
            diagnosis = diagnose(error, text, path)
            syntax_errors.append(diagnosis.finding)
            if diagnosis.repaired is None:
                return None, syntax_errors + builder.findings
            text = diagnosis.repaired
        else:
            return root, syntax_errors + builder.findings
    return None, syntax_errors


def _loader_for(text: str) -> Any:
    if "\t" in text and _BLOCK_WITH_A_TAB.search(text):
        return yaml.SafeLoader
    return _FAST_LOADER


def _ignore_comments(text: str) -> dict[int, str | None]:
    """Return the ``clpolicy: ignore`` comments, with which an author silences lint on one line.

    The keys are the numbers of the lines, counted from 0 as PyYAML counts.
    """
    if "clpolicy:" not in text.lower():
        return {}
    comments = {}
    for index, line in enumerate(yaml_lines(text)):
        if "#" in line:
            comments[index] = ignore_comment_in(line)
    return comments


def _value_of_plain_scalar(text: str) -> object:
    """Return the value of an unquoted scalar in YAML 1.2, in which ``no`` and ``on`` are texts."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text

    match number.lastgroup:
        case "decimal":
            return int(text)
        case "prefixed":
            return int(text, 0)
        case "real":
            return float(text)
        case _:  # YAML's `.inf` and `.nan` are Python's `inf` and `nan`.
            return float(text.replace(".", ""))


def _syntax_error(problem: str, event: Any) -> yaml.YAMLError:
    """Return an error like PyYAML's own, so that `diagnose` explains and repairs the value."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Anchor(NamedTuple):
    """A value that has an anchor, with what each alias of it costs."""

    node: Node
    values: int  # The number of values in it, counting itself.
    height: int  # The number of levels below it, which is 0 for a scalar.


class _TreeBuilder:
    """One attempt to build the tree of a text.

    A mistake after which the rest can still be read is added to ``findings``. Any other raises
    UnreadableError, or a YAMLError if it is for `diagnose` to explain.
    """

    def __init__(self, text: str, path: str, limits: Limits, is_repaired: bool) -> None:
        self.findings: list[Finding] = []
        self._events: Iterator[Any] = yaml.parse(text, _loader_for(text))
        self._ignore_comments = _ignore_comments(text)
        self._text = text
        self._path = path
        self._limits = limits
        # A repair may have replaced the `>`, `*` or `!` that starts a value by a character that
        # means nothing to YAML. The scalars must then get the typed character back.
        self._is_repaired = is_repaired

        self._anchors: dict[str, _Anchor | None] = {}  # None while its value is being built.
        self._values = 0  # The number of values so far.
        self._deepest = 0  # The greatest depth so far inside the node that is being built.

    def document(self) -> Node:
        """Return the root of the text's one document. Empty documents beside it do not count."""
        root = Node(None, Position(self._path, 1, 1))
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            node = self._node(next(self._events), depth=1)
            if node.value is None:
                continue
            if root.value is not None:
                message = "a second document starts here; a file holds only one"
                raise UnreadableError(self._position_of(event).error("syntax", message))
            root = node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        """Build the node that starts with ``event``, and use up the events of all that it holds."""
        at = self._position_of(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, at, depth)
        if event.tag:
            self._check_tag(event, at)
        if event.anchor:
            self._anchors[event.anchor] = None

        # An anchor needs the size and the height of this node alone, so measure them from here.
        values_before = self._values
        deepest_before = self._deepest
        self._deepest = 0

        self._count(1, depth, at)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, at, depth)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), at)
        else:
            node = self._mapping(at, depth)

        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                node, values=self._values - values_before, height=self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _position_of(self, event: Any) -> Position:
        start = event.start_mark
        end = event.end_mark
        width = 1
        if end.line == start.line:
            width = max(end.column - start.column, 1)
        comment = self._ignore_comments.get(start.line)
        return Position(self._path, start.line + 1, start.column + 1, width, comment)

    def _count(self, values: int, depth: int, at: Position) -> None:
        """Count more values, which reach down to ``depth``. Raises UnreadableError past a limit."""
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > self._limits.depth:
            message = f"nested deeper than the limit of {self._limits.depth} levels"
            raise UnreadableError(at.error("limit", message))
        if self._values > self._limits.values:
            message = f"more than the limit of {self._limits.values:,} values, counting aliases"
            raise UnreadableError(at.error("limit", message))

    def _check_tag(self, event: Any, at: Position) -> None:
        if event.tag.startswith("!="):  # This is a comparison such as `!=2` without its quotes.
            raise _syntax_error("a tag", event)
        if event.tag != "!" and event.tag not in _STANDARD_TAGS:
            message = f"the tag {quote(event.tag)} is not allowed"
            self.findings.append(at.error("tag", message, "remove it, or put the value in quotes"))

    def _alias(self, event: Any, at: Position, depth: int) -> Node:
        """Return the very node that an alias stands for, and count all of its values again."""
        if event.anchor not in self._anchors:  # This may be a wildcard such as `*RTX*`, unquoted.
            raise _syntax_error("an unknown alias", event)
        anchor = self._anchors[event.anchor]
        if anchor is None:
            message = f"the alias {quote('*' + event.anchor)} stands inside its own anchor"
            raise UnreadableError(at.error("limit", message))

        self._count(anchor.values, depth + anchor.height, at)
        return anchor.node

    def _scalar(self, event: Any, at: Position, depth: int) -> Node:
        # YAML reads `compute_units: >2` as the start of a block of text, which then has no lines.
        if event.style == ">" and not event.value.strip():
            raise _syntax_error("an empty block", event)

        text = event.value
        if self._is_repaired:
            text = text.translate(RESTORE_INDICATORS)
        self._count(len(text) // _CHARACTERS_PER_VALUE, depth, at)

        # An event has a style if its scalar stands in quotes or is a block. A tag overrides that.
        if event.tag in _TEXT_TAGS or (event.style and not event.tag):
            return Node(text, at, text, Style.OTHER)

        style = Style.UNQUOTED
        if not text and not self._follows_a_colon(at):
            style = Style.LEFT_OUT
        value = _value_of_plain_scalar(text)
        if value is None:
            return Node(None, at, None, style)
        return Node(value, at, text, style)

    @cached_property
    def _lines(self) -> list[str]:
        return yaml_lines(self._text)

    def _follows_a_colon(self, at: Position) -> bool:
        """Tell ``{a: }`` from ``{a}``. YAML gives both an empty value, but at different places."""
        if at.line > len(self._lines):
            return False
        start = max(at.column - _COLON_SEARCH_COLUMNS, 0)
        before = self._lines[at.line - 1][start : at.column - 1]
        return before.rstrip().endswith(":")

    def _children(self, depth: int) -> Iterator[Node]:
        """Yield the items of the list that has just started, or a mapping's keys and values."""
        while True:
            event = next(self._events)
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._node(event, depth + 1)

    def _mapping(self, at: Position, depth: int) -> Node:
        mapping = Node({}, at)
        # Keys that are merged in are not listed here, because the mapping may override them.
        own_keys: dict[str, Node] = {}

        children = self._children(depth)
        for key in children:
            value = next(children)  # Keys and values take turns.
            if key.text is None:
                self.findings.append(key.at.error("syntax", "a key must be a word or a text"))
            elif key.text in own_keys:
                first_line = own_keys[key.text].at.line
                message = f"{quote(key.text)} is already given on line {first_line}"
                self.findings.append(key.at.error("duplicate-key", message, "keep one of the two"))
            else:
                own_keys[key.text] = key
                if key.text == _MERGE_KEY:
                    self._merge(mapping, value)
                else:
                    mapping.add(key, value)
        return mapping

    def _merge(self, mapping: Node, sources: Node) -> None:
        """Carry out ``<<: *other``, which adds each entry of other mappings that this one lacks."""
        for source in sources.each():
            if not source.is_mapping:
                self.findings.append(source.at.error("syntax", "`<<` merges only mappings"))
            for key, value in source.items():
                if key not in mapping:
                    mapping.add(source.keys[key], value)
