"""Read a test file, which says what a policy should choose on some machines.

.. code-block:: yaml

    version: 1
    policy: policy.yaml
    tests:
      - name: a laptop takes the discrete card
        machine: hybrid-laptop
        expect:
          compute: {rule: gpu, device: {vendor: nvidia}}

Each item of ``tests`` becomes a `Case`, with its policy and its machines loaded. `testing.py` runs
the cases. Lint only looks at the *findings*: the errors, warnings and notes of reading.

Both ``policy`` and ``machine`` may be a path, the content itself, or a list. In a list of policies,
each later one is a *layer*, which is laid over those before it. A path to a machine may also be a
folder or a wildcard, and such a set of machines is a *fleet*. A *selector* is a user's way to name
devices, such as ``gpu`` or ``[nvidia, amd]``.
"""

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

_INLINE_MACHINE = "the machine"  # what messages call a machine that stands in the test file


class Expectation(NamedTuple):
    """What a test expects of one role. A field is None if the test does not care."""

    rule: str | None  # the name of the rule that chooses the role's first device
    # Every device of the role must meet these two. The key `device` gives the condition if it is a
    # mapping, and otherwise the selector.
    device: Condition
    selector: ParsedSelector | None
    devices: int | None  # how many the role has; the key is `count`
    settings: dict[str, Any]  # of the first device; only those that are named here are compared
    lease: str | None  # whether and how the first device is reserved: `off`, `skip` or `wait`


class Case(NamedTuple):
    """One test of a test file."""

    name: str
    at: Position
    policy: Policy
    machines: Sequence[FleetMachine]  # This includes a fleet's damaged files, which fail the test.
    is_fleet: bool  # If so, each failure has to name its machine.
    environ: dict[str, str]  # the variables that stand in for the real environment
    arguments: Arguments  # the keys `pins`, `prefer` and `devices`, as `bind_roles` takes them
    folder: Path  # of the test file, where relative paths start
    # What is expected of each role, by name. None for a role means that it must get no device.
    # The field itself is None for `expect: no_device`: some required role must get no device.
    expected: dict[str, Expectation | None] | None
    skipped: Sequence[FleetMachine]  # the files in the fleet's folders that are no machines

    @property
    def vendors(self) -> set[object]:
        """The words that this test's machines and policy give as vendors."""
        vendors = set(self.policy.own_vendors)
        for member in self.machines:
            if member.machine:
                vendors.update(device.vendor for device in member.machine.devices)
        return vendors


def load_test_file(path: Path) -> list[Case]:
    """Return the tests in a file, and issue its warnings.

    Raises InvalidFileError if the file has errors, or if a policy or a machine that it names has.
    """
    try:
        text = read_text(path, MACHINE_LIMITS.size)
        root, yaml_errors = parse(text, str(path), MACHINE_LIMITS)
    except UnreadableError as error:
        root = None
        yaml_errors = [error.finding]

    cases: list[Case] = []
    findings: list[Finding] = []
    if root is not None:
        cases, findings = read_test_file(root, path)

    errors = errors_in(yaml_errors + findings)
    if errors:
        raise InvalidFileError(errors)
    warn_of([finding for finding in findings if finding.severity == "warning"])
    return cases


def read_test_file(root: Node, path: Path) -> tuple[list[Case], list[Finding]]:
    """Return the tests of a parsed file, and the findings. Nothing is raised for a mistake.

    The findings cover the policies and the machines that the file names, too. A test is left out if
    its policy cannot be read, or if it has no machine.
    """
    reader = _CaseReader(path)
    cases = []
    for node in root["tests"].each():
        if node.is_mapping:
            case = reader.read_case(node, root["policy"])
            if case:
                cases.append(case)

    findings = combine(reader.findings, check_shape(root, "test"))
    return cases, with_helps(findings, expectation_helps(root))


class _CaseReader:
    """Reads the tests of one file, and collects the mistakes in ``findings``.

    Many tests name the same policy or machine. Each of those is read only once, which saves time
    and reports its mistakes only once.
    """

    def __init__(self, path: Path) -> None:
        self.findings: list[Finding] = []
        self._folder = path.parent
        # The key is the path as typed, or else the node that holds the content or the list.
        self._policies: dict[str | Node, Policy | None] = {}
        self._machines: dict[str | Node, list[FleetMachine]] = {}

    def read_case(self, node: Node, default_policy: Node) -> Case | None:
        """Read one test. Return None if a mistake leaves it with no policy or no machine."""
        policy_node = node["policy"]
        if policy_node.value is None:
            policy_node = default_policy
        if policy_node.value is None:
            help = "give `policy` here or at the top of the file"
            self.findings.append(node.at.error("missing-key", "this test has no policy", help))
            return None

        # Read every part before giving up, so that all mistakes are reported at once.
        machine_node = node["machine"]
        policy = self._policy_of(policy_node)
        members = self._machines_of(machine_node)
        expected = {role: self._read_expectation(item) for role, item in node["expect"].items()}

        machines = [member for member in members if not member.is_skipped]
        if policy is None or not machines:
            return None
        for expectation in expected.values():
            if expectation:
                self.findings += undefined_checks(policy, expectation.device)

        # The machines of a folder or a wildcard have other names than the one that was typed.
        typed_name = machine_node.text or _INLINE_MACHINE
        return Case(
            name=node["name"].text or "",
            at=node.at,
            policy=policy,
            machines=machines,
            is_fleet=machine_node.is_list or machines[0].name != typed_name,
            environ={name: value.text or "" for name, value in node["environ"].items()},
            arguments=_read_arguments(node),
            folder=self._folder,
            expected=expected or None,  # It is empty for `expect: no_device`, which names no role.
            skipped=[member for member in members if member.is_skipped],
        )

    def _policy_of(self, node: Node) -> Policy | None:
        key = node.text or node
        if key not in self._policies:
            self._policies[key] = self._read_policy(node)
        return self._policies[key]

    def _machines_of(self, node: Node) -> list[FleetMachine]:
        key = node.text or node
        if key not in self._machines:
            self._machines[key] = self._read_machines(node)
        return self._machines[key]

    def _read_policy(self, node: Node) -> Policy | None:
        """Load a policy with its layers. Return None if any of them has a mistake."""
        layers: list[Layer] = []
        for item in node.each():
            layer = self._read_layer(item)
            if layer is None:
                return None
            layers.append(layer)

        try:
            policies = [load_policy(layer) for layer in layers]
            self._check_layers(policies)
            return load_policy(policies)
        except InvalidPolicyError as error:
            self.findings += [_with_a_line(finding, node) for finding in error.findings]
            return None

    def _read_layer(self, item: Node) -> Layer | None:
        """Return the file that a path names, or the inline policy. Return None for a mistake."""
        if item.text is not None:
            try:
                return locate_policy(item.text, self._folder)
            except UnreadableError as error:
                self.findings.append(_with_a_line(error.finding, item))
                return None

        name = f"{item.at.path}:{item.at.line}"
        policy, findings = read_policy(tree_of(item, name), name, self._folder.absolute())
        self.findings += findings
        return None if findings else policy

    def _check_layers(self, policies: Sequence[Policy]) -> None:
        """Report what each policy mistypes or drops of the roles in the policies before it."""
        roles: dict[str, Role] = {}
        for policy in policies:
            self.findings += check_over(policy, roles)
            for name in policy.roles.keys() & roles.keys():
                base_file = policies[0].sources[0]
                self.findings += check_replacing(roles[name], policy.roles[name], base_file)
            lay_roles(roles, policy)

    def _read_machines(self, node: Node) -> list[FleetMachine]:
        """Read all machines of a test. The result includes the files that are skipped."""
        members = []
        for item in node.each():
            if item.is_mapping:
                machine, findings = read_machine_file(item)
                self.findings += findings
                name = _INLINE_MACHINE
                if node.is_list:
                    name += f" on line {item.at.line}"
                if machine:
                    members.append(FleetMachine(name, machine))
            elif item.text:
                members += self._read_machine_files(item, is_in_a_list=node.is_list)
        return members

    def _read_machine_files(self, item: Node, is_in_a_list: bool) -> list[FleetMachine]:
        """Read the machines that a path, a folder or a wildcard names.

        If a test names a single file, and that file is damaged, this is an error of the test file.
        A damaged file in a fleet only fails the test, so that the other machines are still tried.
        """
        path = item.text or ""
        sources = sources_in(path, self._folder)
        members = list(read_fleet(sources, self._folder))
        if all(member.is_skipped for member in members):
            message = f"there is no machine in {quote(path)}"
            self.findings.append(item.at.error("unreadable", message, "paths start at this file"))

        is_single_file = not is_in_a_list and len(sources) == 1 and sources[0].name == path
        for member in members:
            if member.machine or is_single_file:
                self.findings += [_with_a_line(finding, item) for finding in member.findings]

        if is_single_file and not members[0].machine:
            return []
        return members

    def _read_expectation(self, node: Node) -> Expectation | None:
        """Read what is expected of one role. Return None for ``null``, which expects no device."""
        if node.value is None:
            return None
        settings = read_settings(node, self.findings)

        device_node = node["device"]
        condition: Condition = ALWAYS
        selector = None
        if device_node.is_mapping:
            condition = read_condition(device_node, self.findings)
        elif device_node.value is not None:
            try:
                selector = parse_selector(_plain_selector(device_node), "device")
            except PolicyError as error:
                self.findings.append(device_node.at.error("invalid-value", str(error)))

        return Expectation(
            rule=node["rule"].text,
            device=condition,
            selector=selector,
            devices=node["count"].value,
            settings=settings,
            lease=node["lease"].text,
        )


def _read_arguments(case: Node) -> Arguments:
    pins = {role: _plain_selector(node) for role, node in case["pins"].items()}
    prefer = {role: _plain_selector(node) for role, node in case["prefer"].items()}
    return Arguments(pins, prefer, _plain_selector(case["devices"]))


def _plain_selector(node: Node) -> Any:
    """Return a selector as a Python caller would give it.

    A scalar stays the text that was typed. So ``1080``, which YAML reads as a number, can still be
    a part of a device's name.
    """
    if node.is_list:
        return [_plain_selector(item) for item in node.each()]
    if node.is_mapping:
        return node.plain()
    return node.text


def _with_a_line(finding: Finding, reference: Node) -> Finding:
    """Move a finding that has no line to ``reference``, where the test file names that file.

    A file that cannot be opened has no line of its own. The mistake is in the line that names it.
    """
    if finding.line:
        return finding
    return reference.at.error(finding.code, f"{finding.path}: {finding.message}", finding.help)
