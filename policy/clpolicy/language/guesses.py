"""Answer a newcomer's guesses with the right form.

People write their first policy from memory of other tools: ``prefer: [gpu, cpu]``, ``fallback:
cpu``, ``exclude:``. The schema refuses each such *guess* with a *finding*, which is a message with
a position and a *help* that says what to do. But the schema's help could only offer a key that
looks alike, such as ``exclusive`` for ``exclude``.

This module walks through the document, recognises the common guesses, and words a better help for
the position of each. It never decides whether something is a mistake: a help is used only where a
finding already stands. The readers of policies, of conditions, of sites' files and of test files
call it.

The helps are built from the user's own values, so that they can be typed as they stand. For
``exclude: intel`` in a role, the help is ``write require: {not: {vendor: intel}}``. No help may
reverse what the user meant.

A *fact* is a property of a device, a *test* is a fact with a value, such as ``type: gpu``, and a
*condition* is a mapping of tests. A *site's file* holds an administrator's rules for all programs.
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

# The words that people try in `prefer`, each with the key that they mean.
_EXTREMES = {
    **dict.fromkeys(("max", "maximize", "maximise", "highest", "largest", "fastest"), "most"),
    **dict.fromkeys(("min", "minimize", "minimise", "lowest", "smallest", "slowest"), "least"),
}
# These keys make an exception to the thing that they stand in.
_EXCEPTING_KEYS = frozenset({"except", "unless", "without"})
# These keys are meant to keep devices out.
_EXCLUDING_KEYS = (
    _EXCEPTING_KEYS
    | {"exclude", "excludes", "excluded", "avoid", "block", "ban", "skip", "ignore", "deny"}
    | {"blacklist", "blocklist", "denylist", "reject", "forbid", "never"}
)
_ALLOWING_KEYS = frozenset({"include", "allow", "whitelist", "allowlist", "only", "match"})
_FALLBACK_KEYS = frozenset({"fallback", "fallbacks", "fall_back", "default", "else", "otherwise"})
# Flags that people try in a role, each with the real flag that says the opposite.
_OPPOSITE_KEYS = {"required": "optional", "shared": "exclusive"}
# People try these keys in a role to name their OpenCL code, which belongs under `programs`.
_KERNEL_KEYS = frozenset({"kernel", "kernels", "source", "sources"})
# The values of these keys are sentences, which often hold a comma.
_SENTENCE_KEYS = ("help", "warn", "reason")
_KINDS_OF_GPU = {
    **dict.fromkeys(("discrete", "dedicated", "dgpu"), "{type: gpu, integrated: false}"),
    **dict.fromkeys(("integrated", "igpu", "apu"), "{type: gpu, integrated: true}"),
}
# The flags that people name by a bare word, as in `require: fp64`.
_FLAGS_AS_WORDS = ("fp64", "fp16", "images", "svm", "emulated")
_KEYS_OF_A_SITE = ("version", "deny", "corrections", "lease")

# A help repeats only so much of the user's own text.
_MOST_ITEMS_SHOWN = 8
_DEEPEST_SHOWN = 3  # levels of nesting
_LONGEST_HELP = 300  # characters


def with_helps(findings: list[Finding], helps: Iterable[tuple[Position, str]]) -> list[Finding]:
    """Return the findings, with each of ``helps`` in place of the help at its position.

    Only the findings that a guess can cause are changed. If two helps have the same position, the
    later one is used.
    """
    # The helps are worked out lazily, so a valid document costs nothing here.
    if not findings:
        return findings

    help_by_place = {}
    for at, help in helps:
        help_by_place[_place_of(at)] = shorten(help, _LONGEST_HELP)

    improved = []
    for finding in findings:
        better_help = help_by_place.get(_place_of(finding))
        if better_help and finding.code in ("unknown-key", "invalid-value"):
            finding = replace(finding, help=better_help)
        improved.append(finding)
    return improved


def _place_of(item: Position | Finding) -> tuple[str, int, int]:
    """Return what a position and a finding at that position have in common."""
    return item.path, item.line, item.column


def with_better_help(root: Node, findings: list[Finding]) -> list[Finding]:
    """Return the findings of a policy, with a better help wherever the author's aim is plain."""
    findings = with_helps(findings, _policy_helps(root))

    # A file that only denies or corrects lacks `roles`. It was most likely meant to amend some
    # other policy, so advising its author to add roles would mislead.
    only_denies_or_corrects = "roles" not in root and ("deny" in root or "corrections" in root)
    if not only_denies_or_corrects:
        return findings

    for index, finding in enumerate(findings):
        if finding.code == "missing-key" and _place_of(finding) == _place_of(root.at):
            help = "to lay it over a policy, add `layer: true`; a site's file is named site.yaml"
            findings[index] = replace(finding, help=help)
    return findings


def expectation_helps(root: Node) -> Helps:
    """Yield the helps for a test file that expects a device without the key ``device``."""
    for case in root["tests"].each():
        for role, expected in case["expect"].items():
            if expected.text:
                word = _as_yaml(expected)
                as_a_rule = f"if it names a rule, write {role}: {{rule: {word}}}"
                yield expected.at, f"{as_a_rule}; otherwise write {role}: {{device: {word}}}"
            for key in _misplaced_tests(expected):
                line = f"{role}: {{device: {{{_as_test(key, expected[key])}}}}}"
                yield expected.key_at(key), f"a test goes inside `device`, as in {line}"


def site_helps(root: Node) -> Helps:
    """Yield the helps for a site's file with a key that only a policy has, or that nothing has."""
    for key in root.keys:
        # A mistyped key of a site's file, and a key such as `exclude`, have better helps already.
        is_a_sites_key = key in _KEYS_OF_A_SITE or meant_by(key, _KEYS_OF_A_SITE)
        if not is_a_sites_key and key.lower() not in _EXCLUDING_KEYS:
            yield root.key_at(key), "a site's file holds only `deny`, `corrections` and `lease`"


def not_a_condition(node: Node) -> Finding:
    """Return the error for a word or a list that stands where a condition belongs."""
    text = node.text or ""
    if re.match(GLUED_KEY, text):  # as in `type:gpu`, which YAML reads as one word
        help = space_after_colon(text)
    elif node.value:
        help = f"write {_as_condition(node)}"
    else:
        help = "write it like {type: gpu}, or {} for any device"

    message = "a condition maps facts to tests"
    return node.at.error("invalid-value", message, shorten(help, _LONGEST_HELP))


def not_a_fact(condition: Node, key: str, previous_key: str) -> Finding:
    """Return the error for a key of a condition that is no fact.

    ``previous_key`` is the last key before it that had a value, or empty if there is none.
    """
    # In `{compute_units: >=8, <64}`, the comma has cut `<64` off an unquoted range.
    if key.startswith(tuple(OPERATORS)):
        message = f"YAML reads {quote(key)} as a key"
        at = condition.key_at(key)
        return at.error("unquoted", message, 'put the whole range in quotes: ">=8, <64"')

    finding = unknown_key(condition, key, CONDITION_KEYS)
    help = _cut_value_help(condition, key, previous_key) or _guessed_fact_help(key, condition[key])
    if not help:
        return finding
    return replace(finding, help=shorten(help, _LONGEST_HELP))


def _cut_value_help(condition: Node, key: str, previous_key: str) -> str | None:
    """Return the help for a key that a comma has cut off a value, as in ``{vendor: amd, intel}``.

    Returns None if the key did not come about in that way.
    """
    if condition[key].style != Style.LEFT_OUT or ":" in key:
        return None
    start = condition[previous_key].text
    if previous_key not in FACTS or not start:
        return None

    # Usually a list was meant. But a range is one text, and so is a maker's name with a comma in
    # it, such as `Advanced Micro Devices, Inc.`.
    is_a_makers_name = previous_key == "vendor" and not vendor_in(key)
    if FACTS[previous_key].is_ordered or is_a_makers_name:
        value = list_or_one([f"{start}, {key}"])
    else:
        value = list_or_one([start, key])
    return f"a comma ends a value; write {previous_key}: {value}"


def _guessed_fact_help(key: str, value: Node) -> str | None:
    """Return the help for an unknown key in a condition, or None if it is no known guess."""
    word = key.lower()
    if word in _EXCLUDING_KEYS:
        return f"write {_as_negation(value)}"

    if word in DEVICE_TYPES or word in VENDORS:  # as in `gpu: true` or `intel: false`
        condition = _word_as_condition(word)
        if _flag_in(value) is False:
            return f"write not: {condition}"
        without_braces = condition[1:-1]
        return f"write {without_braces}"

    if is_an_opposite(key):  # as in `discrete: true`
        return f"write {_as_test(key, value)}"
    if fact_meant_by(key):
        return suggest_fact(key, CONDITION_KEYS)
    return None


def _policy_helps(root: Node) -> Helps:
    """Yield the helps for a policy, apart from those for the keys inside its conditions."""
    yield from _top_key_helps(root)
    yield from _denial_helps(root["deny"])
    for correction in root["corrections"].each():
        yield from _correction_helps(correction)
    for name, variants in root["programs"].items():
        # A program is a list of variants, even if it has only one.
        if variants.text:
            yield variants.at, f"write {name}: [{{file: {_as_yaml(variants)}}}]"
        elif variants.is_mapping:
            yield variants.at, f"write {name}: [{_as_yaml(variants)}]"
        for variant in variants.each():
            yield from _item_helps(variant)
    for name, role in root["roles"].items():
        yield from _role_helps(name, role)


def _top_key_helps(root: Node) -> Helps:
    for key, value in root.items():
        word = key.lower()
        at = root.key_at(key)
        if word in _EXCLUDING_KEYS and key != "deny":
            yield at, _denial_help(value)
        elif word in ("require", "rules", "prefer"):
            yield at, f"it belongs to a role: roles: {{compute: {{{key}: ...}}}}"
        elif word in _FALLBACK_KEYS:
            yield at, f"in a role, {_fallback_help(root, value)}"


def _denial_helps(deny: Node) -> Helps:
    """Yield the helps for a ``deny`` that is not a list of items with a ``match``."""
    whole_list_help = _denial_help(deny)
    for denial in deny.each():
        # `deny: [intel]` and `deny: {vendor: intel}` have to be written anew.
        if denial.text or deny.is_mapping:
            yield denial.at, whole_list_help
            continue

        yield from _misplaced_test_helps(denial, "match")
        yield from _cut_sentence_helps(denial)
        for key, value in denial.items():
            # A denial excludes already. So here only a word such as `except` negates, and a word
            # such as `block` names the devices to deny.
            if key.lower() in _EXCEPTING_KEYS:
                yield denial.key_at(key), _negation_help(denial, "match", value)
            elif key.lower() in _EXCLUDING_KEYS:
                yield denial.key_at(key), f"write match: {_as_condition(value, is_excluded=True)}"


def _denial_help(excluded: Node) -> str:
    """Return the help that shows a ``deny`` of the devices in ``excluded``."""
    return f"write deny: [{{match: {_as_condition(excluded, is_excluded=True)}}}]"


def _correction_helps(correction: Node) -> Helps:
    yield from _item_helps(correction)

    changes = correction["set"]
    for key, value in changes.items():
        if key not in FACTS and fact_meant_by(key):
            help = suggest_fact(key, FACTS, _flag_in(value))
            yield changes.key_at(key), help or ""


def _item_helps(item: Node) -> Helps:
    """Yield the helps for a list's item that has its condition under ``match``, as a rule has."""
    yield from _misplaced_test_helps(item, "match")
    yield from _cut_sentence_helps(item)
    for key, value in item.items():
        if key.lower() in _EXCLUDING_KEYS:
            yield item.key_at(key), _negation_help(item, "match", value)


def _role_helps(name: str, role: Node) -> Helps:
    # In `compute: gpu`, the word is a condition. A text with a dot is more likely a file's name.
    if role.text and "." not in role.text:
        yield role.at, f"write {name}: {{require: {_as_condition(role)}}}"

    yield from _role_key_helps(role)
    yield from _list_helps("rules", role["rules"])
    yield from _list_helps("prefer", role["prefer"])

    for preference in role["prefer"].each():
        for key in preference.keys:
            if key.lower() in _EXTREMES:
                yield preference.key_at(key), f"did you mean {quote(_EXTREMES[key.lower()])}?"

    for key in ("rules", "prefer", "quirks"):
        for item in role[key].each():
            yield from _item_helps(item)


def _role_key_helps(role: Node) -> Helps:
    yield from _misplaced_test_helps(role, "require")
    yield from _cut_sentence_helps(role)
    for key, value in role.items():
        word = key.lower()
        at = role.key_at(key)
        if word in _EXCLUDING_KEYS:
            yield at, _negation_help(role, "require", value)
        elif word in _ALLOWING_KEYS:
            yield at, f"write require: {_as_condition(value)}"
        elif word in _FALLBACK_KEYS:
            yield at, _fallback_help(role, value)
        elif word in _KERNEL_KEYS:
            at_the_top = "programs: {main: [{file: main.cl}]}"
            yield at, f"put {at_the_top} at the top of the file, and write programs: [main] here"
        elif word in _OPPOSITE_KEYS and _flag_in(value) is not None:
            opposite_flag = str(not _flag_in(value)).lower()
            yield at, f"write {_OPPOSITE_KEYS[word]}: {opposite_flag}"


def _cut_sentence_helps(node: Node) -> Helps:
    """Yield a help for each piece that a comma has cut off a sentence.

    In ``{warn: No GPU, so slow}``, YAML ends the value at the comma. It then reads ``so slow`` as
    a further key, whose value is left out.
    """
    sentence_key = None  # The last key that had a value, if that value is a sentence.
    for key, value in node.items():
        if value.style != Style.LEFT_OUT:
            sentence_key = key if key in _SENTENCE_KEYS else None
        elif sentence_key:
            yield node.key_at(key), f"a comma ends a value; put all of `{sentence_key}` in quotes"


def _list_helps(key: str, node: Node) -> Helps:
    """Yield the helps for a role's ``rules`` or ``prefer`` that is not a list of mappings."""
    words = [item for item in node.each() if item.text]
    if words:
        help = _order_help(words)
        for word in words:
            yield word.at, help

    # A mapping is one item that lacks its list. If it holds only tests, it lacks `match` too.
    if node.is_mapping:
        item = _as_yaml(node)
        if set(node.keys).issubset(CONDITION_KEYS):
            item = f"{{match: {item}}}"
        yield node.at, f"write {key}: [{item}]"


def _order_help(items: list[Node]) -> str:
    """Return the help for a list such as ``[gpu, cpu]``, which is an order of preference."""
    items = items[:_MOST_ITEMS_SHOWN]
    words = [(item.text or "").lower() for item in items]

    # A word such as `fastest` or `memory` asks for the most of some fact.
    fact = "gflops" if words[0] == "fastest" else fact_meant_by(words[0])
    if fact and FACTS[fact].is_ordered:
        return f"write prefer: [{{most: {fact}}}]"

    # A device that matches no rule cannot be chosen. A preference must not turn into a requirement
    # in that way, so the rules end with one for any device.
    conditions = [_as_condition(item) for item in items]
    names_gpu_and_cpu = "gpu" in words and "cpu" in words
    if not names_gpu_and_cpu and conditions[-1] != "{}":
        conditions.append("{}")

    rules = ", ".join(f"{{match: {condition}}}" for condition in conditions)
    return f"an earlier rule wins, so write rules: [{rules}]"


def _negation_help(node: Node, key: str, excluded: Node) -> str:
    """Return the help that shows how the condition under ``key`` can leave ``excluded`` out.

    If that condition exists already, the help adds to it, so that the user does not lose it.
    """
    negation = _as_negation(excluded)
    if key in node:
        return f"add to `{key}`: {negation}"
    return f"write {key}: {{{negation}}}"


def _fallback_help(role: Node, fallback: Node) -> str:
    """Return the help that turns a role's ``fallback``, or the like, into its last rule."""
    last_rule = f"{{match: {_as_condition(fallback)}}}"
    if "rules" in role:
        return f"a fallback is the last of the role's `rules`: - {last_rule}"

    start = "a fallback is a later rule; write rules:"
    if not role["require"].value:
        return f"{start} [{{match: {{type: gpu}}}}, {last_rule}]"

    # `require` holds for every rule and would forbid the fallback, so it becomes the first rule.
    first_rule = f"{{match: {_as_condition(role['require'])}}}"
    return f"{start} [{first_rule}, {last_rule}] in place of `require`"


def _misplaced_test_helps(node: Node, parent: str) -> Helps:
    """Yield a help for each test that stands beside the key ``parent``, and belongs inside it."""
    for key in _misplaced_tests(node):
        test = _as_test(key, node[key])
        yield node.key_at(key), f"a test goes inside `{parent}`, as in {parent}: {{{test}}}"


def _misplaced_tests(node: Node) -> Iterator[str]:
    """Yield each key that would be right in a condition, or that is another word for a fact."""
    for key in node.keys:
        # `name` is a fact, and also the key that names a rule. Beside a `match`, it names the rule.
        # `Name` is the rule's key in the wrong case, for which the schema's help is right.
        is_a_rules_name = key.lower() == "name" and ("match" in node or key != "name")
        if (key in CONDITION_KEYS or fact_meant_by(key)) and not is_a_rules_name:
            yield key


def _flag_in(node: Node) -> bool | None:
    """Return the truth value of a word such as ``yes``, or None if the node holds no such word."""
    return FLAGS.get((node.text or "").lower())


def _as_negation(excluded: Node) -> str:
    return f"not: {_as_condition(excluded, is_excluded=True)}"


def _as_test(key: str, value: Node) -> str:
    """Return the YAML of the test that a key and its value were meant as, under the fact's name."""
    fact = fact_meant_by(key) or key
    if not is_an_opposite(key):
        return f"{fact}: {_as_yaml(value)}"

    # The key says the opposite of its fact, as `discrete` does, so the value is turned round.
    flag = "true" if _flag_in(value) is False else "false"
    # A CPU is not integrated either, and nobody calls it discrete.
    if fact == "integrated":
        return f"type: gpu, integrated: {flag}"
    return f"{fact}: {flag}"


def _as_condition(node: Node, is_excluded: bool = False) -> str:
    """Return the YAML of the condition that a word, a list or a mapping was meant as.

    ``is_excluded`` says that the node lists devices to leave out.
    """
    items = node.each()[:_MOST_ITEMS_SHOWN]
    if not items:
        return "{vendor: ...}"

    if len(items) == 1:
        item = items[0]
        if item.text is not None:
            return _word_as_condition(item.text)
        if "match" in item:
            return _as_yaml(item["match"])
        return _as_yaml(item)

    # `[gpu, fp64]` tests two facts, and asks for both. `[gpu, cpu]` tests one fact, and means
    # either. Any list of devices to exclude means either, too.
    conditions = [_as_condition(item) for item in items]
    first_keys = {condition.partition(":")[0] for condition in conditions}
    joiner = "any" if is_excluded or len(first_keys) == 1 else "all"
    return f"{{{joiner}: [{', '.join(conditions)}]}}"


def _word_as_condition(text: str) -> str:
    """Return the YAML of the condition that one word was meant as.

    >>> print(_word_as_condition("GPU"), _word_as_condition("fp64"), _word_as_condition("Iris"))
    {type: gpu} {fp64: true} {name: Iris}
    """
    if re.match(GLUED_KEY, text):  # as in `type:gpu`
        with_space = shorten(text).replace(":", ": ", 1)
        return f"{{{with_space}}}"

    word = text.lower()
    if word in ("any", "all"):
        return "{}"
    if word in _KINDS_OF_GPU:
        return _KINDS_OF_GPU[word]
    if word in DEVICE_TYPES:
        return f"{{type: {word}}}"
    if word in VENDORS:
        return f"{{vendor: {word}}}"
    if word in _FLAGS_AS_WORDS:
        return f"{{{word}: true}}"

    fact = "extensions" if word.startswith("cl_") else "name"
    return f"{{{fact}: {list_or_one([shorten(text)])}}}"


def _as_yaml(node: Node, depth: int = _DEEPEST_SHOWN) -> str:
    """Return a node as YAML on one line, with ``...`` for what is too long or too deep."""
    if node.text is not None:
        if isinstance(node.value, bool):
            return node.text.lower()  # A Python mapping gives the text `True`.
        return list_or_one([shorten(node.text)])

    if depth == 0 or node.value is None or len(node.value) > _MOST_ITEMS_SHOWN:
        return "..."

    if node.is_list:
        items = [_as_yaml(item, depth - 1) for item in node.each()]
        return "[" + ", ".join(items) + "]"

    pairs = []
    for key, value in node.items():
        pairs.append(f"{shorten(key)}: {_as_yaml(value, depth - 1)}")
    return "{" + ", ".join(pairs) + "}"
