"""Reading a test file: machines, and what a policy should do on each."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..documents.files import MACHINE_LIMITS, read_text
from ..documents.findings import (
    Finding,
    InvalidFileError,
    InvalidPolicyError,
    Position,
    UnreadableError,
    errors_in,
)
from ..documents.nodes import Node
from ..documents.parser import parse
from ..documents.schema import check_shape, combine
from ..documents.trees import tree_of
from ..errors import PolicyError
from ..evaluation.arguments import Arguments
from ..language.condition_reader import read_condition
from ..language.conditions import ALWAYS, Condition
from ..language.guesses import expectation_helps, with_helps
from ..language.layers import lay_roles
from ..language.loading import Layer, load_policy, locate_policy
from ..language.model import Policy, Role
from ..language.reader import read_policy
from ..language.references import undefined_checks
from ..language.selectors import ParsedSelector, parse_selector
from ..language.settings import read_settings
from ..machines.fleet import FleetMachine, read_fleet, sources_in
from ..machines.loading import warn_of
from ..machines.machine_file import read_machine_file
from ..text import quote
from .near_names import check_over
from .replacing import check_replacing

_INLINE = "the machine"


class Expectation(NamedTuple):
    """What a test expects of one role."""

    rule: str | None
    device: Condition
    selector: ParsedSelector | None  # if `device` is a text or a list
    devices: int | None
    settings: dict[str, Any]
    lease: str | None


class Case(NamedTuple):
    """One test of a test file."""

    name: str
    at: Position
    policy: Policy
    machines: Sequence[FleetMachine]
    is_fleet: bool  # so that a failure names the machine
    environ: dict[str, str]
    arguments: Arguments
    folder: Path
    expected: dict[str, Expectation | None] | None  # by role; None: a required role is unplaced
    skipped: Sequence[FleetMachine]  # the files in its folders that are no machines

    @property
    def vendors(self) -> set[object]:
        """The words that this test's machines and policy give as vendors."""
        machines = [member.machine for member in self.machines if member.machine]
        return self.policy.own_vendors | {d.vendor for machine in machines for d in machine.devices}


def load_test_file(path: Path) -> list[Case]:
    try:
        root, findings = parse(read_text(path, MACHINE_LIMITS.size), str(path), MACHINE_LIMITS)
    except UnreadableError as error:
        root, findings = None, [error.finding]
    cases, more = ([], []) if root is None else read_test_file(root, path)
    if errors := errors_in(findings + more):
        raise InvalidFileError(errors)
    warn_of([finding for finding in more if finding.severity == "warning"])
    return cases


def read_test_file(root: Node, path: Path) -> tuple[list[Case], list[Finding]]:
    """The findings cover the policies and machines that the file names, too."""
    reader = _CaseReader(path)
    cases = [reader.case(node, root) for node in root["tests"].each() if node.is_mapping]
    findings = combine(reader.findings, check_shape(root, "test"))
    return list(filter(None, cases)), with_helps(findings, expectation_helps(root))


class _CaseReader:
    def __init__(self, path: Path) -> None:
        self.findings: list[Finding] = []
        self._folder = path.parent
        self._policies: dict[object, Policy | None] = {}
        self._machines: dict[object, list[FleetMachine]] = {}

    def case(self, node: Node, root: Node) -> Case | None:
        source = root["policy"] if node["policy"].value is None else node["policy"]
        if source.value is None:
            help = "give `policy` here or at the top of the file"
            self.findings.append(node.at.error("missing-key", "this test has no policy", help))
            return None
        policy_key, machine_key = (n.text or n for n in (source, node["machine"]))
        if policy_key not in self._policies:
            self._policies[policy_key] = self._policy(source)
        if machine_key not in self._machines:
            self._machines[machine_key] = self._members(node["machine"])
        policy = self._policies[policy_key]
        members = [member for member in self._machines[machine_key] if not member.is_skipped]
        skipped = [member for member in self._machines[machine_key] if member.is_skipped]
        expected = {role: self._expectation(outcome) for role, outcome in node["expect"].items()}
        if policy is None or not members:
            return None
        environ = {name: value.text or "" for name, value in node["environ"].items()}
        name = node["name"].text or ""
        is_fleet = node["machine"].is_list or members[0].name != (node["machine"].text or _INLINE)
        case = Case(
            name,
            node.at,
            policy,
            members,
            is_fleet,
            environ,
            _arguments(node),
            self._folder,
            expected or None,
            skipped,
        )
        for expectation in filter(None, expected.values()):
            self.findings += undefined_checks(policy, expectation.device)
        return case

    def _policy(self, source: Node) -> Policy | None:
        layers: list[Layer] = []
        for layer in source.each():
            if layer.text is not None:
                try:
                    layers.append(locate_policy(layer.text, self._folder))
                except UnreadableError as error:
                    self.findings.append(_placed(error.finding, layer))
                    return None
                continue
            name = f"{layer.at.path}:{layer.at.line}"
            policy, findings = read_policy(tree_of(layer, name), name, self._folder.absolute())
            self.findings += findings
            if findings:
                return None
            layers.append(policy)
        try:
            read = [load_policy(layer) for layer in layers]
            roles: dict[str, Role] = {}
            for policy in read:
                self.findings += check_over(policy, roles)
                for name in policy.roles.keys() & roles.keys():
                    self.findings += check_replacing(
                        roles[name], policy.roles[name], read[0].sources[0]
                    )
                lay_roles(roles, policy)
            return load_policy(read)
        except InvalidPolicyError as error:
            self.findings += [_placed(finding, source) for finding in error.findings]
            return None

    def _members(self, source: Node) -> list[FleetMachine]:
        """Read a test's machines. One that is found and damaged only fails the test."""
        members = []
        for item in source.each():
            if item.is_mapping:
                machine, findings = read_machine_file(item)
                name = f"{_INLINE} on line {item.at.line}" if source.is_list else _INLINE
                self.findings += findings
                members += [FleetMachine(name, machine)] if machine else []
            elif item.text:
                members += self._files(item, is_alone=not source.is_list)
        return members

    def _files(self, item: Node, is_alone: bool) -> list[FleetMachine]:
        sources = sources_in(item.text or "", self._folder)
        members = list(read_fleet(sources, self._folder))
        if all(member.is_skipped for member in members):
            message = f"there is no machine in {quote(item.text or '')}"
            self.findings.append(item.at.error("unreadable", message, "paths start at this file"))
        is_alone &= [source.name for source in sources] == [item.text]
        for member in members:
            if member.machine or is_alone:
                self.findings += [_placed(finding, item) for finding in member.findings]
        return [member for member in members if member.machine or not is_alone]

    def _expectation(self, node: Node) -> Expectation | None:
        if node.value is None:
            return None
        count = node["count"].value
        settings = read_settings(node, self.findings)
        device: Condition = ALWAYS
        selector = None
        if node["device"].is_mapping:
            device = read_condition(node["device"], self.findings)
        elif node["device"].value is not None:
            try:
                selector = parse_selector(_selector(node["device"]), "device")
            except PolicyError as error:
                self.findings.append(node["device"].at.error("invalid-value", str(error)))
        return Expectation(node["rule"].text, device, selector, count, settings, node["lease"].text)


def _arguments(case: Node) -> Arguments:
    pins, prefer = ({r: _selector(s) for r, s in case[key].items()} for key in ("pins", "prefer"))
    return Arguments(pins, prefer, _selector(case["devices"]))


def _selector(node: Node) -> Any:
    """Return a selector as Python would give it, with `1080` still a text."""
    if node.is_list:
        return [_selector(item) for item in node.each()]
    return node.plain() if node.is_mapping else node.text


def _placed(finding: Finding, reference: Node) -> Finding:
    """A file that cannot be read is the mistake of the line that names it."""
    if finding.line:
        return finding
    return reference.at.error(finding.code, f"{finding.path}: {finding.message}", finding.help)
