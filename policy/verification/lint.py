"""All that is wrong with a file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from ..documents.files import MACHINE_LIMITS, POLICY_LIMITS, read_text
from ..documents.findings import Finding, UnreadableError, in_order
from ..documents.kinds import FileKind, kind_of, kind_of_file
from ..documents.parser import parse
from ..documents.trees import Tree, tree_of
from ..language.reader import read_policy
from ..language.references import check_references
from ..machines.loading import read_machine
from .cases import read_test_file
from .constraints import check_constraints
from .pitfalls import check_pitfalls
from .programs import check_programs
from .reachability import check_reachability
from .spelling import check_spelling

_SILENCER = re.compile(r"#\s*clpolicy:\s*ignore\[([^][]*)\]", re.IGNORECASE)


class Linted(NamedTuple):
    """A file's findings, with its lines for excerpts."""

    findings: list[Finding]
    lines: list[str]


def lint_file(path: Path) -> Linted:
    """Lint a machine, a test file, or else a policy."""
    kind = kind_of_file(path)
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
            findings = _lint_policy(tree_of(root, str(path))._replace(yaml_errors=findings), path)
    lines = re.split("[\n\x85\u2028\u2029]", text) if findings else []
    silenced = {n: _silenced_codes(lines[n - 1 : n]) for n in {f.line for f in findings}}
    kept = [f for f in findings if f.severity == "error" or f.code not in silenced[f.line]]
    return Linted(in_order(kept), lines)


def _lint_policy(tree: Tree, path: Path) -> list[Finding]:
    policy, findings = read_policy(tree, str(path), path.absolute().parent)
    is_valid = not findings
    findings += check_spelling(policy)
    if is_valid:  # logic on half-read conditions would raise false alarms
        findings += [*check_reachability(policy), *check_pitfalls(policy), *check_programs(policy)]
        if not check_references(policy):  # a layer may refer to roles that it does not hold
            findings += check_constraints(policy)
    return findings


def _silenced_codes(lines: list[str]) -> set[str]:
    comment = _SILENCER.search("".join(lines))
    return set(re.split(r"[\s,]+", comment[1].lower())) if comment else set()
