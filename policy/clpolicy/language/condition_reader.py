"""Read a condition from a document's nodes. What a scalar means follows from the kind of its fact.

Mistakes are added to a list of findings, so that one reading reports all of them. The condition
that is returned is sound only if none was added.
"""

from __future__ import annotations

from dataclasses import replace

from ..documents.findings import Finding, Position
from ..documents.nodes import Node, Style
from ..facts import values
from ..facts.table import FACTS, Fact, Kind
from ..facts.values import BadValueError
from ..text import as_seen, quote, series
from .comparisons import read_comparisons, refuse_a_list_that_always_holds
from .conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    ChoiceTest,
    Condition,
    FactTest,
    NameTest,
    Not,
    Passes,
    RangeTest,
    TextTest,
    TokensTest,
)
from .guesses import not_a_condition, not_a_fact
from .patterns import text_pattern
from .slips import slips_in

_LISTABLE = (Kind.TEXT, Kind.WORD, Kind.TOKENS, Kind.IDENTITY)


def read_condition(node: Node, findings: list[Finding]) -> Condition:
    """Return the condition that a mapping of facts to tests stands for."""
    if not node.is_mapping:
        findings.append(not_a_condition(node))
    parts: list[Condition] = []
    before = ""  # the last key that had a value
    for key, value in node.items():
        if key == "not":
            parts.append(Not(read_condition(value, findings)))
        elif key in ("any", "all"):
            if not value.is_list or not value.value:
                message = f"`{key}` takes a list of one or more conditions"
                findings.append(value.at.error("invalid-value", message))
            inner = tuple(read_condition(item, findings) for item in value.each())
            parts.append(AnyOf(inner) if key == "any" else AllOf(inner))
        elif key == "passes":
            parts += _read_passes(value, node.key_at(key), findings)
        elif key not in FACTS:
            findings.append(not_a_fact(node, key, before))
        elif slips := list(slips_in(FACTS[key], value)):
            findings += slips
        else:
            try:
                parts.append(_read_tests(FACTS[key], value))
            except BadValueError as error:
                at = node.key_at(key) if value.value is None else value.at
                findings.append(at.error(error.code, error.message, error.help))
        if value.style != Style.LEFT_OUT:
            before = key
    return AllOf(tuple(parts))


def optional_condition(parent: Node, key: str, findings: list[Finding]) -> Condition:
    """Return the condition under a key. One that is absent or empty holds for every device."""
    return read_condition(parent[key], findings) if parent[key].value is not None else ALWAYS


def _read_passes(node: Node, at: Position, findings: list[Finding]) -> list[Passes]:
    names = [(as_seen(item.text or ""), item.at) for item in node.each()]
    if not names or not all(name for name, _ in names):
        findings.append(
            at.error("invalid-value", "`passes` takes a check's name, or a list of them")
        )
    return [
        Passes(TokensTest("failed_checks", (name.lower(),), name, at, ((name, at),)))
        for name, at in names
        if name
    ]


def _read_tests(fact: Fact, node: Node) -> Condition:
    if fact.is_version and node.is_list and node.value:
        tests = tuple(_read_test(fact, item) for item in node.each())
        refuse_a_list_that_always_holds(fact, tests)
        return AnyOf(tests)
    items = tuple((as_seen(item.text or ""), item.at) for item in node.each())
    return replace(_read_test(fact, node), items=items)


def _read_test(fact: Fact, node: Node) -> FactTest:
    texts = [as_seen(item.text or "") for item in node.each()]
    if node.is_list and fact.kind not in _LISTABLE:
        help = None if fact.kind is Kind.FLAG else 'write a range as one text: ">=8, <64"'
        raise BadValueError(f"`{fact.name}` takes one test, not a list", help)
    if not texts or not all(texts):
        raise BadValueError(f"`{fact.name}` needs a value to test for")

    name, at, any_of = fact.name, node.at, series(texts, "or")
    match fact.kind:
        case Kind.TEXT:
            is_a_name = name in ("name", "board")
            patterns = tuple(text_pattern(text, is_a_name) for text in texts)
            test = NameTest if is_a_name else TextTest
            return test(name, patterns, series(map(quote, texts), "or"), at)
        case Kind.WORD:
            return ChoiceTest(name, tuple(values.read_word(fact, t) for t in texts), any_of, at)
        case Kind.IDENTITY:
            return ChoiceTest(name, tuple(values.read_identity(name, t) for t in texts), any_of, at)
        case Kind.FLAG:
            flag = values.read_flag(texts[0])
            return ChoiceTest(name, (flag,), str(flag).lower(), at)
        case Kind.TOKENS:
            tokens = tuple(token.lower() for token in values.split_tokens(texts))
            return TokensTest(name, tokens, series(tokens), at)
    return RangeTest(name, read_comparisons(fact, texts[0]), texts[0], at)
