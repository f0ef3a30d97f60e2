"""Answer a newcomer's guesses with the right form.

People write their first policy from memory of other tools: `prefer: [gpu, cpu]`, `fallback: cpu`,
`exclude:`. The schema refuses these, but its help could only offer a key that looks alike, such as
`exclusive` for `exclude`. The helps here are built from the user's own values, so that they can be
typed as they stand. None may reverse what the user meant.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..documents.findings import Finding, Position
from ..documents.nodes import Node, Style
from ..documents.schema import GLUED_KEY, space_after_colon, unknown_key
from ..facts.synonyms import fact_meant_by, is_an_opposite, suggest_fact
from ..facts.table import DEVICE_TYPES, FACTS
from ..facts.values import FLAGS, list_or_one
from ..facts.vendors import VENDORS, vendor_in
from ..text import quote, shorten
from ..typos import meant_by
from .conditions import CONDITION_KEYS, OPERATORS

Helps = Iterator[tuple[Position, str]]
"""For each place where the schema would object, the help to give there."""

_EXTREMES = {
    **dict.fromkeys(("max", "maximize", "maximise", "highest", "largest", "fastest"), "most"),
    **dict.fromkeys(("min", "minimize", "minimise", "lowest", "smallest", "slowest"), "least"),
}
_EXCEPTING_KEYS = frozenset({"except", "unless", "without"})
_EXCLUDING_KEYS = (
    _EXCEPTING_KEYS
    | {"exclude", "excludes", "excluded", "avoid", "block", "ban", "skip", "ignore", "deny"}
    | {"blacklist", "blocklist", "denylist", "reject", "forbid", "never"}
)
_ALLOWING_KEYS = frozenset({"include", "allow", "whitelist", "allowlist", "only", "match"})
_FALLBACK_KEYS = frozenset({"fallback", "fallbacks", "fall_back", "default", "else", "otherwise"})
_OPPOSITE_KEYS = {"required": "optional", "shared": "exclusive"}
_KINDS_OF_GPU = {
    **dict.fromkeys(("discrete", "dedicated", "dgpu"), "{type: gpu, integrated: false}"),
    **dict.fromkeys(("integrated", "igpu", "apu"), "{type: gpu, integrated: true}"),
}
_KEYS_OF_A_SITE = ("version", "deny", "corrections", "lease")
_MOST_ITEMS_SHOWN = 8


def with_helps(findings: list[Finding], helps: Iterable[tuple[Position, str]]) -> list[Finding]:
    """Return the findings, with each help in place of the guess that was made at its position."""
    if not findings:
        return findings
    by_place = {at[:3]: shorten(help, 300) for at, help in helps}
    improved = []
    for finding in findings:
        help = by_place.get((finding.path, finding.line, finding.column))
        is_a_guess = finding.code in ("unknown-key", "invalid-value")
        improved.append(replace(finding, help=help) if help and is_a_guess else finding)
    return improved


def with_better_help(root: Node, findings: list[Finding]) -> list[Finding]:
    """Return the findings of a policy, with a better help wherever the author's aim is plain."""
    findings = with_helps(findings, _policy_helps(root))
    has_only_limits = "roles" not in root and ("deny" in root or "corrections" in root)
    for index, finding in enumerate(findings):
        is_at_the_top = (finding.path, finding.line, finding.column) == root.at[:3]
        if finding.code == "missing-key" and has_only_limits and is_at_the_top:
            help = "to lay it over a policy, add `layer: true`; a site's file is named site.yaml"
            findings[index] = replace(finding, help=help)
    return findings


def expectation_helps(root: Node) -> Helps:
    """Yield the helps for a test file that expects a device without saying `device`."""
    for test in root["tests"].each():
        for role, expected in test["expect"].items():
            if expected.text:
                yield expected.at, f"write {role}: {{device: {_flow(expected)}}}"
            for name in _misplaced_tests(expected):
                line = f"{role}: {{device: {{{_as_test(name, expected[name])}}}}}"
                yield expected.key_at(name), f"a test goes inside `device`, as in {line}"


def site_helps(root: Node) -> Helps:
    """Yield the helps for a site's file with a key that only a policy has, or that nothing has."""
    for name in root.keys:
        is_meant_as_its_own = name in _KEYS_OF_A_SITE or meant_by(name, _KEYS_OF_A_SITE)
        if not is_meant_as_its_own and name.lower() not in _EXCLUDING_KEYS:
            yield root.key_at(name), "a site's file holds only `deny`, `corrections` and `lease`"


def not_a_condition(node: Node) -> Finding:
    """Return the error for a word or a list that stands where a condition belongs."""
    if re.match(GLUED_KEY, node.text or ""):
        help = space_after_colon(node.text or "")
    elif node.value:
        help = f"write {_as_condition(node)}"
    else:
        help = "write it like {type: gpu}, or {} for any device"
    return node.at.error("invalid-value", "a condition maps facts to tests", shorten(help, 300))


def not_a_fact(condition: Node, key: str, before: str) -> Finding:
    """Return the error for a key that is no fact. ``before`` is the last key that had a value."""
    if key.startswith(tuple(OPERATORS)):  # A comma has split an unquoted range.
        message = f"YAML reads {quote(key)} as a key"
        at = condition.key_at(key)
        return at.error("unquoted", message, 'put the whole range in quotes: ">=8, <64"')
    finding = unknown_key(condition, key, CONDITION_KEYS)
    help = _help_in_a_condition(condition, key, before)
    return replace(finding, help=shorten(help, 300)) if help else finding


def _help_in_a_condition(condition: Node, key: str, before: str) -> str | None:
    value, word = condition[key], key.lower()
    if value.style == Style.LEFT_OUT and ":" not in key:
        start = condition[before].text
        if before in FACTS and start:
            # A maker's name may hold a comma, as in `Advanced Micro Devices, Inc.`.
            is_one_text = FACTS[before].is_ordered or (before == "vendor" and not vendor_in(key))
            texts = [f"{start}, {key}"] if is_one_text else [start, key]
            return f"a comma ends a value; write {before}: {list_or_one(texts)}"
    if word in _EXCLUDING_KEYS:
        return f"write {_as_negation(value)}"
    if word in (*DEVICE_TYPES, *VENDORS):
        test = _word_as_condition(word)
        return f"write not: {test}" if _flag_in(value) is False else f"write {test[1:-1]}"
    if is_an_opposite(key):
        return f"write {_as_test(key, value)}"
    return suggest_fact(key, CONDITION_KEYS) if fact_meant_by(key) else None


def _policy_helps(root: Node) -> Helps:
    yield from _top_key_helps(root)
    yield from _denial_helps(root["deny"])
    for correction in root["corrections"].each():
        yield from _correction_helps(correction)
    for _, variants in root["programs"].items():
        for variant in variants.each():
            yield from _item_helps(variant)
    for name, role in root["roles"].items():
        if role.text and "." not in role.text:  # A text with a dot is more likely a file's name.
            yield role.at, f"write {name}: {{require: {_as_condition(role)}}}"
        yield from _role_key_helps(role)
        yield from _order_helps(role)
        for key in ("rules", "prefer", "quirks"):
            for item in role[key].each():
                yield from _item_helps(item)


def _top_key_helps(root: Node) -> Helps:
    for name, value in root.items():
        word, at = name.lower(), root.key_at(name)
        if word in _EXCLUDING_KEYS and name != "deny":
            yield at, _denial_help(value)
        elif word in ("require", "rules", "prefer"):
            yield at, f"it belongs to a role: roles: {{compute: {{{name}: ...}}}}"
        elif word in _FALLBACK_KEYS:
            yield at, f"in a role, {_fallback_help(root, value)}"


def _denial_helps(deny: Node) -> Helps:
    as_a_list = _denial_help(deny)
    for denial in deny.each():
        if denial.text or deny.is_mapping:
            yield denial.at, as_a_list
            continue
        yield from _tests_outside(denial, "match")
        for name, value in denial.items():
            # A denial excludes already, so here only a word such as `except` negates.
            if name.lower() in _EXCEPTING_KEYS:
                yield denial.key_at(name), _negation_help(denial, "match", value)
            elif name.lower() in _EXCLUDING_KEYS:
                yield denial.key_at(name), f"write match: {_as_condition(value, is_excluded=True)}"


def _denial_help(excluded: Node) -> str:
    return f"write deny: [{{match: {_as_condition(excluded, is_excluded=True)}}}]"


def _correction_helps(correction: Node) -> Helps:
    yield from _item_helps(correction)
    for name, value in correction["set"].items():
        if name not in FACTS and fact_meant_by(name):
            help = suggest_fact(name, FACTS, _flag_in(value))
            yield correction["set"].key_at(name), help or ""


def _item_helps(item: Node) -> Helps:
    """Yield the helps for a list's item that has its condition under `match`, as a rule has."""
    yield from _tests_outside(item, "match")
    for name, value in item.items():
        if name.lower() in _EXCLUDING_KEYS:
            yield item.key_at(name), _negation_help(item, "match", value)


def _role_key_helps(role: Node) -> Helps:
    yield from _tests_outside(role, "require")
    for name, value in role.items():
        word, at = name.lower(), role.key_at(name)
        if word in _EXCLUDING_KEYS:
            yield at, _negation_help(role, "require", value)
        elif word in _ALLOWING_KEYS:
            yield at, f"write require: {_as_condition(value)}"
        elif word in _FALLBACK_KEYS:
            yield at, _fallback_help(role, value)
        elif word in _OPPOSITE_KEYS and _flag_in(value) is not None:
            yield at, f"write {_OPPOSITE_KEYS[word]}: {'false' if _flag_in(value) else 'true'}"


def _order_helps(role: Node) -> Helps:
    """Yield the helps for `rules` and `prefer` that are not written as lists of mappings."""
    for key in ("rules", "prefer"):
        words = [item for item in role[key].each() if item.text]
        if words:
            help = _order_help(words)
            yield from ((item.at, help) for item in words)
        if role[key].is_mapping:
            item = _flow(role[key])
            if set(role[key].keys).issubset(CONDITION_KEYS):
                item = f"{{match: {item}}}"
            yield role[key].at, f"write {key}: [{item}]"
    for preference in role["prefer"].each():
        for name in preference.keys:
            if name.lower() in _EXTREMES:
                yield preference.key_at(name), f"did you mean {quote(_EXTREMES[name.lower()])}?"


def _negation_help(node: Node, key: str, excluded: Node) -> str:
    """Show how to leave devices out of the condition under ``key``, and keep what it holds."""
    test = _as_negation(excluded)
    return f"add to `{key}`: {test}" if key in node else f"write {key}: {{{test}}}"


def _fallback_help(role: Node, fallback: Node) -> str:
    last = f"{{match: {_as_condition(fallback)}}}"
    if "rules" in role:
        return f"a fallback is the last of the role's `rules`: - {last}"
    wish = _as_condition(role["require"]) if role["require"].value else "{type: gpu}"
    help = f"a fallback is a later rule; write rules: [{{match: {wish}}}, {last}]"
    return f"{help} in place of `require`" if role["require"].value else help


def _order_help(items: list[Node]) -> str:
    """Show the form of a list such as `[gpu, cpu]`, which is an order of preference."""
    words = [(item.text or "").lower() for item in items[:_MOST_ITEMS_SHOWN]]
    fact = "gflops" if words[0] == "fastest" else fact_meant_by(words[0])
    if fact and FACTS[fact].is_ordered:
        return f"write prefer: [{{most: {fact}}}]"
    conditions = [_as_condition(item) for item in items[:_MOST_ITEMS_SHOWN]]
    if not {"gpu", "cpu"} <= set(words) and conditions[-1] != "{}":
        conditions.append("{}")  # A preference must not turn into a requirement.
    rules = ", ".join(f"{{match: {condition}}}" for condition in conditions)
    return f"an earlier rule wins, so write rules: [{rules}]"


def _tests_outside(node: Node, parent: str) -> Helps:
    """Yield a help for each test that stands beside the key ``parent``, and belongs inside it."""
    for name in _misplaced_tests(node):
        test = _as_test(name, node[name])
        yield node.key_at(name), f"a test goes inside `{parent}`, as in {parent}: {{{test}}}"


def _misplaced_tests(node: Node) -> Iterator[str]:
    """Yield each key that would be right in a condition, or that is another word for a fact."""
    for name in node.keys:
        # In a rule, `name` is the rule's own key, and `Name` is a slip of case.
        is_a_rules_name = name.lower() == "name" and ("match" in node or name != "name")
        if (name in CONDITION_KEYS or fact_meant_by(name)) and not is_a_rules_name:
            yield name


def _flag_in(node: Node) -> bool | None:
    return FLAGS.get((node.text or "").lower())


def _as_negation(excluded: Node) -> str:
    return f"not: {_as_condition(excluded, is_excluded=True)}"


def _as_test(key: str, value: Node) -> str:
    """Return the YAML of a test, under its fact's own name."""
    fact = fact_meant_by(key) or key
    if not is_an_opposite(key):
        return f"{fact}: {_flow(value)}"
    opposite = "true" if _flag_in(value) is False else "false"
    # A CPU is not integrated either, and nobody calls it discrete.
    return f"{'type: gpu, ' if fact == 'integrated' else ''}{fact}: {opposite}"


def _as_condition(node: Node, is_excluded: bool = False) -> str:
    """Return the YAML of the condition that a word, a list or a mapping was meant as."""
    items = node.each()[:_MOST_ITEMS_SHOWN]
    if len(items) > 1:
        conditions = [_as_condition(item) for item in items]
        # `[gpu, fp64]` asks for both. `[gpu, cpu]`, and any list to exclude, means either.
        first_keys = {condition.partition(":")[0] for condition in conditions}
        joiner = "any" if is_excluded or len(first_keys) == 1 else "all"
        return f"{{{joiner}: [{', '.join(conditions)}]}}"
    if not items:
        return "{vendor: ...}"
    if items[0].text is not None:
        return _word_as_condition(items[0].text)
    return _flow(items[0]["match"] if "match" in items[0] else items[0])


def _word_as_condition(text: str) -> str:
    word = text.lower()
    if re.match(GLUED_KEY, text):
        return f"{{{shorten(text).replace(':', ': ', 1)}}}"
    if word in ("any", "all"):
        return "{}"
    if word in _KINDS_OF_GPU:
        return _KINDS_OF_GPU[word]
    if word in DEVICE_TYPES:
        return f"{{type: {word}}}"
    if word in VENDORS:
        return f"{{vendor: {word}}}"
    if word in ("fp64", "fp16", "images", "svm", "emulated"):
        return f"{{{word}: true}}"
    fact = "extensions" if word.startswith("cl_") else "name"
    return f"{{{fact}: {list_or_one([shorten(text)])}}}"


def _flow(node: Node, depth: int = 3) -> str:
    """Return a node as YAML on one line, with `...` for what is too long or too deep."""
    if node.text is not None:
        is_a_flag = isinstance(node.value, bool)
        return node.text.lower() if is_a_flag else list_or_one([shorten(node.text)])
    if not depth or node.value is None or len(node.value) > _MOST_ITEMS_SHOWN:
        return "..."
    if node.is_list:
        return f"[{', '.join(_flow(item, depth - 1) for item in node.each())}]"
    pairs = (f"{shorten(key)}: {_flow(value, depth - 1)}" for key, value in node.items())
    return f"{{{', '.join(pairs)}}}"
