"""All that is wrong with a file."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from ..documents.files import MACHINE_LIMITS, POLICY_LIMITS, read_text
from ..documents.findings import Finding, UnreadableError, in_order
from ..documents.kinds import FileKind, kind_of, kind_of_file
from ..documents.parser import parse
from ..documents.trees import Tree, tree_of
from ..language.model import Policy
from ..language.reader import read_policy
from ..language.references import check_references
from ..language.site import SITE_FILE, read_site
from ..machines.loading import read_machine
from .cases import read_test_file
from .constraints import check_constraints
from .pitfalls import check_pitfalls
from .programs import check_programs
from .reachability import check_reachability
from .replacing import check_extending, check_replacing
from .spelling import check_spelling

_SILENCER = re.compile(r"#\s*clpolicy:\s*ignore\[([^][]*)\]", re.IGNORECASE)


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
    bases = {path: r.policy for path, r in results.items() if r.policy and not r.policy.layer}
    for path, (findings, lines, layer) in list(results.items()):
        if layer and layer.layer:
            near = [
                base
                for other, base in bases.items()
                if other.is_relative_to(path.parent) or (other in named and path in named)
            ]
            more = [finding for base in near for finding in check_replacing(base, layer)]
            more += check_extending(near, layer)
            results[path] = Linted(_unsilenced([*findings, *more], lines), lines, layer)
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
            findings += read_test_file(root, path)[1]
        elif root is not None:
            is_site = path.name == SITE_FILE and "roles" not in root and "layer" not in root
            tree = tree_of(root, str(path), "site" if is_site else "policy")
            policy, findings = _lint_policy(tree._replace(yaml_errors=findings), path, is_site)
    lines = re.split("[\n\x85\u2028\u2029]", text) if findings or (policy and policy.layer) else []
    return Linted(_unsilenced(findings, lines), lines, policy)


def _unsilenced(findings: list[Finding], lines: list[str]) -> list[Finding]:
    silenced = {n: _silenced_codes(lines[n - 1 : n]) for n in {f.line for f in findings}}
    return in_order(f for f in findings if f.severity == "error" or f.code not in silenced[f.line])


def _lint_policy(tree: Tree, path: Path, is_site: bool) -> tuple[Policy | None, list[Finding]]:
    folder = path.absolute().parent
    policy, findings = read_site(tree, path) if is_site else read_policy(tree, str(path), folder)
    is_valid = not findings
    findings += check_spelling(policy)
    if is_valid:  # logic on half-read conditions would raise false alarms
        findings += [*check_reachability(policy), *check_pitfalls(policy), *check_programs(policy)]
        # A layer may refer to roles that it does not hold, or hold only a part of one.
        if not check_references(policy) and not any(r.extends for r in policy.roles.values()):
            findings += check_constraints(policy)
    return policy if is_valid else None, findings


def _silenced_codes(lines: list[str]) -> set[str]:
    comment = _SILENCER.search("".join(lines))
    return set(re.split(r"[\s,]+", comment[1].lower())) if comment else set()
