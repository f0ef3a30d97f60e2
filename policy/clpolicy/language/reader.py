"""Read a `Policy` from the nodes of a parsed YAML document.

This is the only reader of policies. Loading, lint and the reader of test files all call
`read_policy`, so they agree on what is valid.

The work is shared with the JSON schema. The schema checks the document's shape: which keys exist,
and of what type their values are. This module checks the meaning, for example that a fact exists
and that no two rules have the same name.

`model.py` defines the parts that are read here. The less obvious ones are:

* A *fact* is a property of a device, and a *correction* sets facts that a driver reports wrongly.
* A *quirk* gives a role other settings on the devices that match its condition.
* A *variant* is one of a program's alternative sources or binaries.
* A *check* is a kernel of the policy's own, whose result a condition can test with ``passes``.
* A *layer* is a policy that may be incomplete, since it is meant to be laid over another.

One reading should report every mistake. So the reader never stops at one: it adds a *finding*,
which is a message with a position, and goes on. It also reads a document whose shape is wrong.
Where a value has the wrong type, the reader quietly takes a default, because the schema has already
reported that value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..documents.disk import DISK, Disk
from ..documents.findings import Finding, Position
from ..documents.nodes import Node
from ..documents.schema import combine
from ..documents.trees import Tree
from ..facts.reader import read_facts
from ..facts.synonyms import suggest_fact
from ..facts.table import FACTS
from ..facts.values import FLAGS
from ..frozen import frozen
from ..text import quote
from .condition_reader import optional_condition
from .conditions import ALWAYS, Condition
from .forms import is_compiled
from .guesses import with_better_help
from .includes import with_folders_changed
from .model import (
    FACT_IN_OPTIONS,
    INLINE_FILE,
    OVERRIDE,
    SETTING_IN_OPTIONS,
    Check,
    Correction,
    Denial,
    Lease,
    Policy,
    Preference,
    Queue,
    Quirk,
    Reference,
    Role,
    Rule,
    Variant,
)
from .references import check_references, checks_not_allowed
from .settings import places_of_settings, read_settings
from .slips import slips_in

# `schemas/generate.py` writes these limits into the schema, which enforces them.
MOST_QUEUES = 256
MOST_CHECK_ITEMS = 2**24  # the largest `global_size` of a check
MOST_WEIGHT = 10**9

# The facts that `most` and `least` can score by.
SCORABLE = [name for name, fact in FACTS.items() if fact.is_ordered]

# An unknown fact must never look like the best value. So it counts as very small under `most`, and
# as very large under `least`.
_UNKNOWN_FOR_MOST = 0.0
_UNKNOWN_FOR_LEAST = 2.0**64

# A count may have this many digits. The limit keeps `int` from raising for a very long text.
_MOST_DIGITS = 9


def read_policy(
    tree: Tree, source: str, folder: Path, disk: Disk = DISK
) -> tuple[Policy, list[Finding]]:
    """Return the policy in a document, and all of its mistakes.

    The policy can be relied on only if there are no findings. ``source`` is the document's name for
    messages, and ``folder`` is where the paths in the policy start.
    """
    if tree.root is None:
        return Policy(), tree.yaml_errors

    reader = _Reader(folder, disk)
    policy = reader.policy(tree.root, source)
    # A layer may refer to what another file defines, so its names are checked after merging.
    if not policy.layer:
        reader.findings += check_references(policy)

    findings = combine(reader.findings, tree.shape_errors)
    findings = with_better_help(tree.root, findings)
    return policy, tree.yaml_errors + findings


def _word(node: Node) -> str:
    """Return a scalar's text in lower case, or an empty text for any other node."""
    return (node.text or "").lower()


def _flag(node: Node) -> bool:
    """Return the value of a flag, which is false by default."""
    return FLAGS.get(_word(node), False)


def _lease(node: Node) -> Lease | None:
    """Return the kind of lease, or None if it is not given. Any other word means ``off``."""
    if node.text is None:
        return None
    for lease in Lease:
        if lease.value == _word(node):
            return lease
    return Lease.OFF


def _prose(node: Node) -> str | None:
    """Return the author's text on one line, or None if there is no text."""
    return " ".join((node.text or "").split()) or None


def _count(node: Node) -> int:
    """Return a whole number, which is 1 by default. It may be written as ``2.0`` or ``"2"``."""
    if isinstance(node.value, float) and node.value.is_integer():
        return int(node.value)

    text = str(node.value)
    if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS:
        return int(text)
    return 1


def _references(node: Node) -> tuple[Reference, ...]:
    """Return the names in a value that is one name or a list of names."""
    return tuple(Reference(item.text, item.at) for item in node.each() if item.text is not None)


def _queues(node: Node) -> tuple[Queue, ...]:
    """Return a role's queues, from a mapping of names to options or from a number."""
    queues = []
    if node.is_mapping:
        for name, options in node.items():
            queues.append(Queue(name, _flag(options["profiling"]), _flag(options["out_of_order"])))
    else:
        # The schema reports a number that is too large, and reading must still end quickly.
        for number in range(min(_count(node), MOST_QUEUES)):
            queues.append(Queue(str(number)))
    return tuple(queues)


def _is_a_layer(root: Node) -> bool:
    """Return True if the document says that it is a layer, or if it extends another's role."""
    if _flag(root["layer"]):
        return True
    return any(_flag(role["extend"]) for _, role in root["roles"].items())


def _split_options(text: str) -> list[str]:
    """Split a compiler's options into words. Raises ValueError if a quote is never closed."""
    import shlex  # Most policies have no program, and start-up time counts.

    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""  # A backslash is part of a path on Windows.
    return list(lexer)


class _Reader:
    """Reads one document, and collects its mistakes in ``findings``.

    A method with the name of a part of a policy returns that part, and takes the part's node.
    """

    def __init__(self, folder: Path, disk: Disk) -> None:
        self.findings: list[Finding] = []
        self._folder = folder
        self._disk = disk

    def policy(self, root: Node, source: str) -> Policy:
        """Return the policy under a document's root. ``source`` is the document's name."""
        roles = {}
        for name, node in root["roles"].items():
            roles[name] = self._role(name, node, root["roles"].key_at(name))

        deny = tuple(map(self._denial, root["deny"].each()))
        corrections = tuple(map(self._correction, root["corrections"].each()))

        programs = {}
        for name, variants in root["programs"].items():
            programs[name] = tuple(map(self._variant, variants.each()))

        routes = {name: _references(route) for name, route in root["routes"].items()}
        checks = self._checks(root["checks"])
        return Policy(
            name=root["name"].text,
            roles=roles,
            deny=deny,
            corrections=corrections,
            programs=programs,
            routes=routes,
            layer=_is_a_layer(root),
            sources=(source,),
            default_lease=_lease(root["lease"]),
            checks=checks,
        )

    def _invalid(self, node: Node, message: str, help: str | None = None) -> None:
        self.findings.append(node.at.error("invalid-value", message, help))

    def _match(self, parent: Node) -> Condition:
        """Return the condition under ``match``. With no such key, every device matches."""
        return optional_condition(parent, "match", self.findings)

    def _role(self, name: str, node: Node, at: Position) -> Role:
        """Return a role. ``at`` is the position of its name."""
        settings = read_settings(node, self.findings)
        rules = self._rules(node["rules"], settings)
        if not rules:  # A role with no rules accepts any device.
            rules = (Rule(name="rule-1", match=ALWAYS, settings=settings, at=at),)

        require = optional_condition(node, "require", self.findings)
        prefer = self._preferences(node["prefer"])
        quirks = tuple(map(self._quirk, node["quirks"].each()))
        same = self._fact_names(node["same"])

        least_used = _word(node["spread"]).startswith("least")  # This is `spread: least-used`.
        leaders = _references(node["same_device_as"])
        given = frozenset(key for key, value in node.items() if value.value is not None)
        role = Role(
            name=name,
            rules=rules,
            require=require,
            prefer=prefer,
            queues=_queues(node["queues"]),
            settings=settings,
            programs=_references(node["programs"]),
            optional=_flag(node["optional"]),
            devices=_count(node["count"]),
            takes_all=_word(node["count"]) == "all",
            exclusive=_flag(node["exclusive"]),
            spread=_flag(node["spread"]) or least_used,
            apart_from=_references(node["apart_from"]),
            same_device_as=leaders[0] if leaders else None,
            context=node["context"].text,
            at=at,
            queues_at=node.key_at("queues"),
            lease=_lease(node["lease"]) or Lease.OFF,
            least_used=least_used,
            help=_prose(node["help"]),
            quirks=quirks,
            same=same,
            same_at=node.key_at("same") if "same" in node else at,
            mixed=_flag(node["mixed"]),
            extends=_flag(node["extend"]),
            given=given,
            settings_at=places_of_settings(node),
        )

        if role.spread and not role.has_one_device:
            message = "`spread` is for a role with one device"
            self.findings.append(node.key_at("spread").error("conflict", message, "remove `count`"))
        return role

    def _rules(self, nodes: Node, role_settings: dict[str, Any]) -> tuple[Rule, ...]:
        """Return a role's rules, each with its own settings laid over ``role_settings``."""
        rules: dict[str, Rule] = {}
        for number, node in enumerate(nodes.each(), start=1):
            name = node["name"].text or f"rule-{number}"
            at = node["name"].at
            if name == OVERRIDE:
                message = "the rule name `override` is reserved for a device that a user has named"
                self._invalid(node["name"], message, "give the rule another name")
            if name in rules:
                message = f"this role already has a rule {quote(name)}"
                self.findings.append(at.error("duplicate-name", message))

            match = self._match(node)
            own_settings = read_settings(node, self.findings)
            rules[name] = Rule(
                name=name,
                match=match,
                settings=frozen(role_settings | own_settings),
                apart_from=_references(node["apart_from"]),
                at=at,
                own_settings=own_settings,
                lease=_lease(node["lease"]),
                warn=_prose(node["warn"]),
                settings_at=places_of_settings(node),
            )
        return tuple(rules.values())

    def _preferences(self, nodes: Node) -> tuple[Preference, ...]:
        """Return a role's ``prefer``. By default, the role prefers the fastest device."""
        if nodes.value is None:
            return (Preference("gflops"),)
        return tuple(map(self._preference, nodes.each()))

    def _preference(self, node: Node) -> Preference:
        weight = self._weight(node["weight"])

        # The schema reports an unknown key, so an item that has one is not also called empty.
        keys = [key for key in ("most", "least", "match") if key in node]
        is_empty = node.is_mapping and set(node.keys) <= {"weight"}
        if len(keys) > 1 or is_empty:
            self._invalid(node, "a preference takes one of `most`, `least` and `match`")

        if keys == ["most"]:
            fact = self._scorable_fact("most", node["most"])
            return Preference(fact, weight, _UNKNOWN_FOR_MOST, node["most"].at)
        if keys == ["least"]:
            fact = self._scorable_fact("least", node["least"])
            return Preference(fact, -weight, _UNKNOWN_FOR_LEAST, node["least"].at)
        return Preference(self._match(node), weight)

    def _weight(self, node: Node) -> float:
        weight = node.value
        if not isinstance(weight, int | float) or abs(weight) > MOST_WEIGHT:
            return 1
        # Every comparison with NaN is false, so the schema's bounds do not catch it.
        if math.isnan(weight):
            self._invalid(node, "`weight` must be a number")
        return weight

    def _scorable_fact(self, key: str, node: Node) -> str:
        """Return the name of the fact under ``key``, which is ``most`` or ``least``."""
        fact = node.text or ""
        if fact and fact not in SCORABLE:
            message = (
                f"`{key}` takes a fact that is a number, a size or a version, not {quote(fact)}"
            )
            if fact in FACTS:
                self._invalid(node, message, f"write match: {{{fact}: ...}}")
            else:
                self._invalid(node, message, suggest_fact(fact, SCORABLE))
        return fact

    def _quirk(self, node: Node) -> Quirk:
        match = self._match(node)
        settings = read_settings(node, self.findings)
        return Quirk(match, settings, _prose(node["reason"]), places_of_settings(node))

    def _fact_names(self, node: Node) -> tuple[str, ...]:
        """Return the names in a value that is the name of one fact, or a list of such names."""
        names = []
        for item in node.each():
            if item.text is None:
                continue
            if item.text not in FACTS:
                self._invalid(item, f"there is no fact {quote(item.text)}", suggest_fact(item.text))
            names.append(item.text)
        return tuple(names)

    def _denial(self, node: Node) -> Denial:
        return Denial(self._match(node), node["reason"].text)

    def _correction(self, node: Node) -> Correction:
        changes = node["set"]
        if "id" in changes:
            self._invalid(changes.keys["id"], "a correction cannot set `id`")
        # Null makes a fact unknown, and these two must always be known.
        for name in ("name", "type"):
            if name in changes and changes[name].value is None:
                self._invalid(changes.keys[name], f"every device has a `{name}`")
        if "failed_checks" in changes:
            self._invalid(changes.keys["failed_checks"], "only running a check can fail it")

        match = self._match(node)
        self.findings += checks_not_allowed(match, "`corrections`, which come before any check")

        for name, value in changes.items():
            if name in FACTS:
                self.findings += slips_in(FACTS[name], value, is_set=True)
        return Correction(match, read_facts(changes, self.findings))

    def _checks(self, nodes: Node) -> dict[str, Check]:
        """Return the policy's checks by name, in lower case since ``passes`` ignores case."""
        checks = {}
        for name, node in nodes.items():
            at = nodes.key_at(name)
            if name.lower() in checks:
                message = f"another check differs from {quote(name)} only in case"
                self.findings.append(at.error("duplicate-name", message))

            expect = node["expect"].value
            if not isinstance(expect, int | float) or not math.isfinite(expect):
                expect = 1
            checks[name.lower()] = Check(
                kernel=self._variant(node),
                global_size=_count(node["global_size"]),
                expect=int(expect),
                at=at,
            )
        return checks

    def _variant(self, node: Node) -> Variant:
        """Return one variant of a program, or the kernel of a check, which has the same keys."""
        options = self._options(node["options"])
        files = tuple(self._folder / file.name for file in _references(node["file"]))
        self._check_that_settings_can_apply(node["options"], options, files)

        source = node["source"].text
        has_files = bool(files)
        has_source = source is not None
        if node.is_mapping and has_files == has_source:
            self._invalid(node, "give one of `file` and `source`")

        if has_files:
            at = node["file"].at
        else:
            # An inline source gets a made-up path in the policy's folder, so that its headers are
            # sought there.
            files = (self._folder / INLINE_FILE,)
            at = node["source"].at

        return Variant(
            files=files,
            match=self._match(node),
            options=options,
            at=at,
            options_at=node["options"].at,
            source=source,
        )

    def _options(self, node: Node) -> tuple[str, ...]:
        """Return the words of a variant's options for the compiler."""
        try:
            words = _split_options(node.text or "")
            options = with_folders_changed(words, self._in_the_policys_folder)
        except ValueError:
            self._invalid(node, "a quote in `options` is never closed")
            return ()

        for name in FACT_IN_OPTIONS.findall(" ".join(options)):
            if name not in FACTS:
                self._invalid(node, f"there is no fact {quote(name)}", suggest_fact(name))
        return options

    def _in_the_policys_folder(self, path: str) -> str:
        """Make a path after ``-I`` start at the policy's folder, like every path in a policy."""
        return (self._folder / path).as_posix()

    def _check_that_settings_can_apply(
        self, node: Node, options: Sequence[str], files: Sequence[Path]
    ) -> None:
        """Refuse a setting such as ``{tile}`` in the options of a file that is already compiled.

        A driver accepts ``-D`` for such a file without complaint. The kernel would then compute
        with the value that it was compiled with, while the program believes in the setting.
        """
        setting = SETTING_IN_OPTIONS.search(" ".join(options))
        if setting and files and is_compiled(files[0], self._disk):
            message = f"{quote(files[0].name)} is already compiled, so it cannot take a setting"
            help = (
                "if the kernel depends on the setting, use its source in place of this variant; "
                f"if not, take {quote(setting[0])} out of the `options`"
            )
            self._invalid(node, message, help)
