"""All that is wrong with a file."""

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
from ..documents.trees import Tree, tree_of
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
    """A file's findings, with its lines for excerpts."""

    findings: list[Finding]
    lines: list[str]
    policy: Policy | None = None  # if the file is a valid one


def lint_files(paths: Sequence[Path], named: Container[Path] = ()) -> dict[Path, Linted]:
    """Lint each file, and hold each layer against the policies that it may be meant for.

    Those are the ones in or below its folder; and, if it is one of the `named`, the other ones.
    """
    results = {path: lint_file(path) for path in paths}
    policies = {path: result.policy for path, result in results.items() if result.policy}
    of_layers = check_layers(policies, named)
    for path, idle_checks in check_idle_checks(policies).items():
        findings, lines, policy = results[path]
        findings = [*findings, *of_layers.get(path, ()), *idle_checks]
        results[path] = Linted(_unsilenced(findings, path, lines), lines, policy)
    return results


def lint_file(path: Path) -> Linted:
    """Lint a machine, a test file, a site's file, or else a policy."""
    kind, policy = kind_of_file(path), None
    limits = POLICY_LIMITS if kind in (FileKind.POLICY, FileKind.OTHER) else MACHINE_LIMITS
    try:
        text = read_text(path, limits.size, "replace" if kind is FileKind.CLINFO else "strict")
    except UnreadableError as error:
        return Linted([error.finding], [])
    if kind is FileKind.OTHER:
        kind = kind_of(text)  # a pipe has been read only now
    if kind in (FileKind.MACHINE, FileKind.CLINFO):
        findings = read_machine(text, str(path))[1]
    else:
        root, findings = parse(text, str(path), limits)
        if root is not None and kind is FileKind.TESTS:
            findings += _lint_tests(root, path)
        elif root is not None:
            is_named_so = path.stem == "site" and "layer" not in root
            is_site = "roles" not in root and (is_named_so or "lease" in root)
            tree = tree_of(root, str(path), "site" if is_site else "policy")
            policy, findings = _lint_policy(tree._replace(yaml_errors=findings), path, is_site)
    findings += _twin_of(path)
    lines = yaml_lines(text) if findings or policy else []
    return Linted(_unsilenced(findings, path, lines), lines, policy)


def _twin_of(path: Path) -> list[Finding]:
    """Binding refuses a folder that holds both `policy.yaml` and `policy.yml`."""
    try:
        if path.name in ("policy.yaml", "site.yaml"):
            DISK.yaml_file_in(path.parent, path.stem)
    except UnreadableError as error:
        return [error.finding]
    return []


def _unsilenced(findings: list[Finding], path: Path, lines: list[str]) -> list[Finding]:
    def is_silenced(finding: Finding) -> bool:
        line = "".join(lines[finding.line - 1 : finding.line]) if finding.path == str(path) else ""
        return finding.severity != "error" and is_ignored(finding.code, ignore_comment_in(line))

    return in_order(finding for finding in findings if not is_silenced(finding))


def _lint_policy(tree: Tree, path: Path, is_site: bool) -> tuple[Policy | None, list[Finding]]:
    folder = path.absolute().parent
    policy, findings = read_site(tree, path) if is_site else read_policy(tree, str(path), folder)
    is_valid = not findings
    findings += check_spelling(policy_conditions(policy), policy.own_vendors)
    if is_valid:  # logic on half-read conditions would raise false alarms
        findings += [*check_reachability(policy), *check_pitfalls(policy), *check_programs(policy)]
        findings += [finding for role in policy.roles.values() for finding in check_settings(role)]
        # A layer may refer to roles that it does not hold, or hold only a part of one.
        if not check_references(policy) and not any(r.extends for r in policy.roles.values()):
            findings += check_constraints(policy)
    return policy if is_valid else None, findings


def _lint_tests(root: Node, path: Path) -> list[Finding]:
    """Return a test file's findings. The conditions that stand in it are checked as a policy's."""
    cases, findings = read_test_file(root, path)
    seen: set[int] = set()
    for case in cases:
        conditions = [e.device for e in (case.expected or {}).values() if e]
        doubts = list(check_contradictions(conditions))
        if id(case.policy) not in seen:
            seen.add(id(case.policy))
            conditions += policy_conditions(case.policy)
        doubts += check_spelling(conditions, case.vendors)
        findings += [f for member in case.machines if not member.machine for f in member.findings]
        findings += [doubt for doubt in doubts if doubt.path == str(path)]
    return findings
