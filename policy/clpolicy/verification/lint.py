"""Find all that is wrong with a file, for the command ``clpolicy lint``.

A *finding* is an error, a warning or a note, at a place in a file. Lint takes any of our files:

* a policy, or a *layer*, which is a file that is laid over a policy;
* a *site's file*, which holds an administrator's denials and corrections for a whole computer;
* a test file;
* a machine file, or the output of clinfo.

Each is first read by the reader that everything else uses, so lint refuses all that binding would.
A policy that reads without a mistake then goes through the other modules of this folder.

A comment ``# clpolicy: ignore`` on a finding's line silences a warning or a note.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from ..documents.disk import DISK
from ..documents.files import MACHINE_LIMITS, POLICY_LIMITS, read_text
from ..documents.findings import Finding, UnreadableError, ignore_comment_in, in_order, is_ignored
from ..documents.kinds import FileKind, kind_of, kind_of_file
from ..documents.nodes import Node
from ..documents.parser import parse
from ..documents.traps import yaml_lines
from ..documents.trees import tree_of
from ..language.conditions import Condition
from ..language.model import Policy, policy_conditions
from ..language.reader import read_policy
from ..language.references import check_references
from ..language.site import read_site
from ..machines.loading import read_machine
from .cases import read_test_file
from .constraints import check_constraints
from .near_names import check_settings
from .pitfalls import check_idle_checks, check_pitfalls
from .programs import check_programs
from .reachability import check_contradictions, check_reachability
from .replacing import check_layers
from .spelling import check_spelling


class Linted(NamedTuple):
    """The result for one file."""

    findings: list[Finding]  # in the order of their places, less those that a comment silences
    lines: list[str]  # the file's text, for excerpts; it is empty where none can be needed
    policy: Policy | None = None  # set if the file is a policy that reads without a mistake


def lint_files(paths: Sequence[Path], named: Container[Path] = ()) -> dict[Path, Linted]:
    """Lint each file, and then check each layer against the policies that it may be meant for.

    Those are the policies in or below the layer's folder. ``named`` are the paths that the user
    gave one by one. A layer among those is also checked against the other named policies.
    """
    results = {path: lint_file(path) for path in paths}

    policies = {path: result.policy for path, result in results.items() if result.policy}
    of_layers = check_layers(policies, named)
    # A layer may be what uses a policy's test kernel, so unused ones show only across all files.
    of_checks = check_idle_checks(policies)
    for path in policies:
        result = results[path]
        findings = result.findings + of_layers[path] + of_checks[path]
        results[path] = result._replace(findings=_unsilenced(findings, path, result.lines))
    return results


def lint_file(path: Path) -> Linted:
    """Lint one file by itself. A file of no recognisable kind is taken as a policy.

    A file that cannot be read gives a finding, and raises nothing.
    """
    kind = kind_of_file(path)
    limits = POLICY_LIMITS if kind in (FileKind.POLICY, FileKind.OTHER) else MACHINE_LIMITS
    # The prose around a pasted output of clinfo may be in any encoding.
    on_bad_bytes = "replace" if kind is FileKind.CLINFO else "strict"
    try:
        text = read_text(path, limits.size, on_bad_bytes)
    except UnreadableError as error:
        return Linted([error.finding], [])

    # A pipe can be read only once, so its kind can be told only now.
    if kind is FileKind.OTHER:
        kind = kind_of(text)

    policy = None
    if kind in (FileKind.MACHINE, FileKind.CLINFO):
        _, findings = read_machine(text, str(path))
    else:
        root, findings = parse(text, str(path), limits)
        if root is not None and kind is FileKind.TESTS:
            findings += _lint_tests(root, path)
        elif root is not None:
            policy, findings = _lint_policy(root, path, yaml_errors=findings)
    findings += _check_suffix_is_unique(path)

    # A valid policy needs its lines too, since `lint_files` may add findings to it.
    lines = yaml_lines(text) if findings or policy else []
    return Linted(_unsilenced(findings, path, lines), lines, policy)


def _check_suffix_is_unique(path: Path) -> list[Finding]:
    """Return an error if, say, ``policy.yml`` lies beside ``policy.yaml``. Binding refuses that."""
    if path.name not in ("policy.yaml", "site.yaml"):
        return []
    try:
        DISK.yaml_file_in(path.parent, path.stem)
    except UnreadableError as error:
        return [error.finding]
    return []


def _unsilenced(findings: list[Finding], path: Path, lines: list[str]) -> list[Finding]:
    """Sort the findings, and drop repeats and those that a comment in this file silences."""
    kept = []
    for finding in findings:
        # A test file's findings may stand in the policies and the machines that it names.
        is_in_the_text = finding.path == str(path) and 1 <= finding.line <= len(lines)
        comment = None
        if is_in_the_text and finding.severity != "error":
            comment = ignore_comment_in(lines[finding.line - 1])
        if not is_ignored(finding.code, comment):
            kept.append(finding)
    return in_order(kept)


def _is_a_sites_file(root: Node, path: Path) -> bool:
    """Tell a site's file from a layer. Both may have nothing but denials and corrections."""
    if "roles" in root:
        return False
    is_named_so = path.stem == "site" and "layer" not in root
    return is_named_so or "lease" in root  # Only a site's file has `lease` at its top.


def _lint_policy(
    root: Node, path: Path, yaml_errors: list[Finding]
) -> tuple[Policy | None, list[Finding]]:
    """Lint a policy, a layer or a site's file. The policy is None if reading finds a mistake."""
    if _is_a_sites_file(root, path):
        tree = tree_of(root, str(path), "site")._replace(yaml_errors=yaml_errors)
        policy, findings = read_site(tree, path)
    else:
        tree = tree_of(root, str(path), "policy")._replace(yaml_errors=yaml_errors)
        policy, findings = read_policy(tree, str(path), path.absolute().parent)
    is_valid = not findings

    findings += check_spelling(policy_conditions(policy), policy.own_vendors)
    # The conditions of an invalid policy are only half read, and would raise false alarms below.
    if not is_valid:
        return None, findings

    findings += check_reachability(policy)
    findings += check_pitfalls(policy)
    findings += check_programs(policy)
    for role in policy.roles.values():
        findings += check_settings(role)

    # A layer may refer to roles that it does not hold, or hold only a part of one. Its constraints
    # cannot be judged then.
    has_unknown_references = bool(check_references(policy))
    has_partial_roles = any(role.extends for role in policy.roles.values())
    if not has_unknown_references and not has_partial_roles:
        findings += check_constraints(policy)
    return policy, findings


def _lint_tests(root: Node, path: Path) -> list[Finding]:
    """Return a test file's findings. The conditions that stand in it are checked as a policy's."""
    cases, findings = read_test_file(root, path)

    checked_policies: set[int] = set()  # Many tests share one policy, which is checked only once.
    for case in cases:
        conditions: list[Condition] = []
        for expectation in (case.expected or {}).values():
            if expectation:
                conditions.append(expectation.device)
        doubts = list(check_contradictions(conditions))

        if id(case.policy) not in checked_policies:
            checked_policies.add(id(case.policy))
            conditions += policy_conditions(case.policy)
        doubts += check_spelling(conditions, case.vendors)

        # One damaged file among a test's several machines only fails that test, so
        # `read_test_file` does not report it. Lint must.
        for member in case.machines:
            if not member.machine:
                findings += member.findings

        # A policy in a file of its own gets these findings when that file is linted.
        findings += [doubt for doubt in doubts if doubt.path == str(path)]
    return findings
