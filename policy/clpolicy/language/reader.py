"""From nodes to a `Policy`. The schema vouches for the shape; this checks the meaning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..documents.disk import DISK, Disk
from ..documents.findings import Finding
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
from .conditions import ALWAYS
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

MOST_QUEUES = 256
MOST_CHECK_ITEMS = 2**24
MOST_WEIGHT = 10**9
SCORABLE = [name for name, fact in FACTS.items() if fact.is_ordered]


def read_policy(
    tree: Tree, source: str, folder: Path, disk: Disk = DISK
) -> tuple[Policy, list[Finding]]:
    """The one validator. The policy is sound only if there are no findings."""
    if tree.root is None:
        return Policy(), tree.yaml_errors
    reader = _Reader(folder, disk)
    policy = reader.policy(tree.root, source)
    if not policy.layer:
        reader.findings += check_references(policy)
    findings = with_better_help(tree.root, combine(reader.findings, tree.shape_errors))
    return policy, tree.yaml_errors + findings


def _flag(node: Node) -> bool:
    return FLAGS.get((node.text or "").lower(), False)


def _lease(node: Node) -> Lease | None:
    words = {lease.value: lease for lease in Lease}
    return None if node.text is None else words.get(node.text.lower(), Lease.OFF)


def _prose(node: Node) -> str | None:
    return " ".join((node.text or "").split()) or None


def _whole(node: Node) -> int:
    if isinstance(node.value, float) and node.value.is_integer():
        return int(node.value)
    text = str(node.value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 1


def _references(node: Node) -> tuple[Reference, ...]:
    return tuple(Reference(item.text, item.at) for item in node.each() if item.text is not None)


def _queues(node: Node) -> tuple[Queue, ...]:
    if not node.is_mapping:
        return tuple(Queue(str(number)) for number in range(min(_whole(node), MOST_QUEUES)))
    return tuple(
        Queue(name, _flag(options["profiling"]), _flag(options["out_of_order"]))
        for name, options in node.items()
    )


class _Reader:
    def __init__(self, folder: Path, disk: Disk) -> None:
        self.findings: list[Finding] = []
        self._folder = folder
        self._disk = disk

    def _invalid(self, node: Node, message: str, help: str | None = None) -> None:
        self.findings.append(node.at.error("invalid-value", message, help))

    def policy(self, root: Node, source: str) -> Policy:
        roles = root["roles"]
        return Policy(
            name=root["name"].text,
            roles={name: self._role(roles, name) for name in roles.keys},
            deny=tuple(
                Denial(optional_condition(item, "match", self.findings), item["reason"].text)
                for item in root["deny"].each()
            ),
            corrections=tuple(map(self._correction, root["corrections"].each())),
            programs={
                name: tuple(map(self._variant, variants.each()))
                for name, variants in root["programs"].items()
            },
            routes={name: _references(targets) for name, targets in root["routes"].items()},
            layer=_flag(root["layer"]) or any(_flag(role["extend"]) for _, role in roles.items()),
            sources=(source,),
            default_lease=_lease(root["lease"]),
            checks=self._checks(root["checks"]),
        )

    def _checks(self, nodes: Node) -> dict[str, Check]:
        checks = {}
        for name, node in nodes.items():
            if name.lower() in checks:
                message = f"another check differs from {quote(name)} only in case"
                self.findings.append(nodes.key_at(name).error("duplicate-name", message))
            expect = node["expect"].value
            checks[name.lower()] = Check(
                self._variant(node),
                _whole(node["global_size"]),
                int(expect) if isinstance(expect, int | float) and math.isfinite(expect) else 1,
                nodes.key_at(name),
            )
        return checks

    def _correction(self, node: Node) -> Correction:
        if "id" in node["set"]:
            self._invalid(node["set"].keys["id"], "a correction cannot set `id`")
        for name in ("name", "type"):
            if name in node["set"] and node["set"][name].value is None:
                self._invalid(node["set"].keys[name], f"every device has a `{name}`")
        if "failed_checks" in node["set"]:
            self._invalid(node["set"].keys["failed_checks"], "only running a check can fail it")
        match = optional_condition(node, "match", self.findings)
        self.findings += checks_not_allowed(match, "`corrections`, which come before any check")
        for name, value in node["set"].items():
            if name in FACTS:
                self.findings += slips_in(FACTS[name], value, is_set=True)
        return Correction(match, read_facts(node["set"], self.findings))

    def _variant(self, node: Node) -> Variant:
        import shlex  # most policies have no program, and start-up time counts

        words = shlex.shlex(node["options"].text or "", posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""  # Windows paths
        try:
            options = with_folders_changed(list(words), self._in_the_policys_folder)
        except ValueError:
            options = ()
            self._invalid(node["options"], "a quote in `options` is never closed")
        files = tuple(self._folder / file.name for file in _references(node["file"]))
        for name in FACT_IN_OPTIONS.findall(" ".join(options)):
            if name not in FACTS:
                help = suggest_fact(name)
                self._invalid(node["options"], f"there is no fact {quote(name)}", help)
        self._check_that_settings_can_apply(node["options"], options, files)
        source = node["source"].text
        if node.is_mapping and bool(files) == (source is not None):
            self._invalid(node, "give one of `file` and `source`")
        match = optional_condition(node, "match", self.findings)
        at = node["file" if files else "source"].at
        files = files or (self._folder / INLINE_FILE,)
        return Variant(files, match, options, at, node["options"].at, source)

    def _check_that_settings_can_apply(
        self, node: Node, options: Sequence[str], files: Sequence[Path]
    ) -> None:
        """A driver accepts `-D` for a compiled file, and computes with the value from back then."""
        setting = SETTING_IN_OPTIONS.search(" ".join(options))
        if setting and files and is_compiled(files[0], self._disk):
            message = f"{quote(files[0].name)} is already compiled, so it cannot take a setting"
            help = (
                "if the kernel depends on the setting, use its source in place of this variant; "
                f"if not, take {quote(setting[0])} out of the `options`"
            )
            self._invalid(node, message, help)

    def _in_the_policys_folder(self, path: str) -> str:
        """Like every path in a policy, one after `-I` starts at the policy's folder."""
        return (self._folder / path).as_posix()

    def _role(self, roles: Node, name: str) -> Role:
        node, at = roles[name], roles.key_at(name)
        settings = read_settings(node, self.findings)
        least_used = (node["spread"].text or "").lower()[:5] == "least"
        role = Role(
            name=name,
            rules=self._rules(node["rules"], settings)
            or (Rule("rule-1", ALWAYS, settings, (), at),),
            require=optional_condition(node, "require", self.findings),
            prefer=tuple(map(self._preference, node["prefer"].each()))
            if node["prefer"].value is not None
            else (Preference("gflops"),),
            queues=_queues(node["queues"]),
            settings=settings,
            programs=_references(node["programs"]),
            optional=_flag(node["optional"]),
            devices=_whole(node["count"]),
            takes_all=(node["count"].text or "").lower() == "all",
            exclusive=_flag(node["exclusive"]),
            spread=_flag(node["spread"]) or least_used,
            apart_from=_references(node["apart_from"]),
            same_device_as=next(iter(_references(node["same_device_as"])), None),
            context=node["context"].text,
            at=at,
            queues_at=node.key_at("queues"),
            lease=_lease(node["lease"]) or Lease.OFF,
            least_used=least_used,
            help=_prose(node["help"]),
            quirks=tuple(map(self._quirk, node["quirks"].each())),
            same=self._fact_names(node["same"]),
            same_at=node.key_at("same") if "same" in node else at,
            mixed=_flag(node["mixed"]),
            extends=_flag(node["extend"]),
            given=frozenset(key for key, value in node.items() if value.value is not None),
            settings_at=places_of_settings(node),
        )
        if role.spread and not role.has_one_device:
            message = "`spread` is for a role with one device"
            self.findings.append(node.key_at("spread").error("conflict", message, "remove `count`"))
        return role

    def _quirk(self, node: Node) -> Quirk:
        match = optional_condition(node, "match", self.findings)
        settings = read_settings(node, self.findings)
        return Quirk(match, settings, _prose(node["reason"]), places_of_settings(node))

    def _fact_names(self, node: Node) -> tuple[str, ...]:
        for item in node.each():
            if item.text is not None and item.text not in FACTS:
                self._invalid(item, f"there is no fact {quote(item.text)}", suggest_fact(item.text))
        return tuple(name for name, _ in _references(node))

    def _rules(self, nodes: Node, settings: dict[str, Any]) -> tuple[Rule, ...]:
        rules: dict[str, Rule] = {}
        for number, node in enumerate(nodes.each(), start=1):
            name = node["name"].text or f"rule-{number}"
            at = node["name"].at
            if name == OVERRIDE:
                self._invalid(node["name"], "the rule name `override` is reserved for pins")
            if name in rules:
                message = f"this role already has a rule {quote(name)}"
                self.findings.append(at.error("duplicate-name", message))
            match = optional_condition(node, "match", self.findings)
            own_settings = read_settings(node, self.findings)
            rules[name] = Rule(
                name=name,
                match=match,
                settings=frozen(settings | own_settings),
                apart_from=_references(node["apart_from"]),
                at=at,
                own_settings=own_settings,
                lease=_lease(node["lease"]),
                warn=_prose(node["warn"]),
                settings_at=places_of_settings(node),
            )
        return tuple(rules.values())

    def _preference(self, node: Node) -> Preference:
        weight = node["weight"].value
        if not isinstance(weight, int | float) or abs(weight) > MOST_WEIGHT:
            weight = 1
        elif math.isnan(weight):  # which passes every bound of a schema
            self._invalid(node["weight"], "`weight` must be a number")
        keys = [key for key in ("most", "least", "match") if key in node]
        if len(keys) > 1 or (node.is_mapping and set(node.keys) <= {"weight"}):
            self._invalid(node, "a preference takes one of `most`, `least` and `match`")
        if keys not in (["most"], ["least"]):
            return Preference(optional_condition(node, "match", self.findings), weight)

        subject = node[keys[0]]
        fact = subject.text or ""
        if fact and fact not in SCORABLE:
            message = (
                f"`{keys[0]}` takes a fact that is a number, a size or a version, not {quote(fact)}"
            )
            help = f"write match: {{{fact}: ...}}" if fact in FACTS else None
            self._invalid(subject, message, help or suggest_fact(fact, SCORABLE))
        if "most" in node:
            return Preference(fact, weight, 0.0, subject.at)
        return Preference(fact, -weight, 2.0**64, subject.at)
