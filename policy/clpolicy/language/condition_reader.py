"""Read a condition from the nodes of a YAML document.

A *condition* is a mapping such as ``{type: gpu, global_memory: ">=4 GiB"}``, all of whose entries
must hold. Most keys are *facts*, which are the properties of a device, and their values are
*tests*. The keys ``not``, ``any`` and ``all`` hold further conditions, and ``passes`` names the
policy's own check kernels. The readers of policies, of selectors and of test files all come here.

A test is read from its text as typed, and the kind of its fact says what that text means. YAML's
own reading would turn the version ``1.10`` into the number 1.1.

Each mistake is added to a list as a *finding*, a message with a position, so that one reading
reports all of them. The condition that is returned can be relied on only if no finding was added.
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

# For facts of these kinds, one test can hold a list of values.
_KINDS_WITH_LISTS = (Kind.TEXT, Kind.WORD, Kind.TOKENS, Kind.IDENTITY)


def read_condition(node: Node, findings: list[Finding]) -> Condition:
    """Return the condition that a mapping stands for, and add its mistakes to ``findings``."""
    if not node.is_mapping:
        findings.append(not_a_condition(node))

    parts: list[Condition] = []
    # In `{vendor: amd, intel}`, YAML reads `intel` as a key with no value. The help for such a key
    # needs the last key that did have a value.
    previous_key = ""
    for key, value in node.items():
        if key == "not":
            parts.append(Not(read_condition(value, findings)))
        elif key == "any":
            parts.append(AnyOf(_read_list_of_conditions(key, value, findings)))
        elif key == "all":
            parts.append(AllOf(_read_list_of_conditions(key, value, findings)))
        elif key == "passes":
            parts += _read_passes(value, node.key_at(key), findings)
        elif key in FACTS:
            test = _read_entry(FACTS[key], node, findings)
            if test is not None:
                parts.append(test)
        else:
            findings.append(not_a_fact(node, key, previous_key))

        if value.style != Style.LEFT_OUT:
            previous_key = key
    return AllOf(tuple(parts))


def optional_condition(parent: Node, key: str, findings: list[Finding]) -> Condition:
    """Return the condition under ``key``. An absent or empty condition holds for every device."""
    node = parent[key]
    if node.value is None:
        return ALWAYS
    return read_condition(node, findings)


def _read_list_of_conditions(
    key: str, node: Node, findings: list[Finding]
) -> tuple[Condition, ...]:
    """Return the conditions under ``key``, which is ``any`` or ``all``."""
    if not node.is_list or not node.value:
        message = f"`{key}` takes a list of one or more conditions"
        findings.append(node.at.error("invalid-value", message))
    return tuple(read_condition(item, findings) for item in node.each())


def _read_passes(node: Node, key_at: Position, findings: list[Finding]) -> list[Passes]:
    """Return a condition for each check that ``passes`` names.

    Each negates a test that the check has failed, so a check that has not run counts as passed.
    """
    items = _typed_items(node)
    conditions = []
    for name, at in items:
        if name:
            has_failed = TokensTest(
                fact="failed_checks", terms=(name.lower(),), typed=name, at=at, items=((name, at),)
            )
            conditions.append(Passes(has_failed))

    if not items or len(conditions) < len(items):
        message = "`passes` takes a check's name, or a list of them"
        findings.append(key_at.error("invalid-value", message))
    return conditions


def _read_entry(fact: Fact, mapping: Node, findings: list[Finding]) -> Condition | None:
    """Return what ``mapping`` asks of one fact, or None after adding a mistake to ``findings``."""
    node = mapping[fact.name]
    # A *slip* is a well-formed value that cannot be what was meant, such as `vendor: nvida`.
    slips = list(slips_in(fact, node))
    if slips:
        findings += slips
        return None

    try:
        return _read_tests(fact, node)
    except BadValueError as error:
        # With no value to point at, the error points at the key.
        at = mapping.key_at(fact.name) if node.value is None else node.at
        findings.append(at.error(error.code, error.message, error.help))
        return None


def _read_tests(fact: Fact, node: Node) -> Condition:
    """Return the test of a fact or, for a list of versions, a choice of tests.

    Raises `BadValueError` for a value that is no test of this fact.
    """
    # Each item of a list of versions is a whole range, such as ">=600, <700".
    if fact.is_version and node.is_list and node.value:
        tests = tuple(_read_test(fact, item) for item in node.each())
        refuse_a_list_that_always_holds(fact, tests)
        return AnyOf(tests)

    return replace(_read_test(fact, node), items=_typed_items(node))


def _read_test(fact: Fact, node: Node) -> FactTest:
    """Return one test, of the class that suits the fact's kind. Raises `BadValueError`."""
    if node.is_list and fact.kind not in _KINDS_WITH_LISTS:
        help = None if fact.kind is Kind.FLAG else 'write a range as one text: ">=8, <64"'
        raise BadValueError(f"`{fact.name}` takes one test, not a list", help)

    texts = [as_seen(item.text or "") for item in node.each()]
    if not texts or not all(texts):
        raise BadValueError(f"`{fact.name}` needs a value to test for")

    match fact.kind:
        case Kind.TEXT:
            return _text_test(fact, texts, node.at)
        case Kind.WORD:
            words = tuple(values.read_word(fact, text) for text in texts)
            return ChoiceTest(fact.name, words, series(texts, "or"), node.at)
        case Kind.IDENTITY:
            identities = tuple(values.read_identity(fact.name, text) for text in texts)
            return ChoiceTest(fact.name, identities, series(texts, "or"), node.at)
        case Kind.FLAG:
            flag = values.read_flag(texts[0])
            return ChoiceTest(fact.name, (flag,), str(flag).lower(), node.at)
        case Kind.TOKENS:
            tokens = tuple(token.lower() for token in values.split_tokens(texts))
            return TokensTest(fact.name, tokens, series(tokens), node.at)

    # The remaining kinds are numbers, sizes and versions.
    return RangeTest(fact.name, read_comparisons(fact, texts[0]), texts[0], node.at)


def _text_test(fact: Fact, texts: list[str], at: Position) -> TextTest:
    is_a_name = fact.name in ("name", "board")
    patterns = tuple(text_pattern(text, is_a_name) for text in texts)
    typed = series(map(quote, texts), "or")
    if is_a_name:
        return NameTest(fact.name, patterns, typed, at)
    return TextTest(fact.name, patterns, typed, at)


def _typed_items(node: Node) -> tuple[tuple[str, Position], ...]:
    """Return each item's text and position. An item that is no scalar has an empty text."""
    return tuple((as_seen(item.text or ""), item.at) for item in node.each())
