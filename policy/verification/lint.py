"""All that is wrong with a file, and which files of a folder to look at."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..documents.files import MACHINE_LIMITS, POLICY_LIMITS, read_text
from ..documents.findings import Finding, UnreadableError, in_order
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

_SILENCER = re.compile(r"#\s*clpolicy:\s*ignore\[([^]]*)\]", re.IGNORECASE)
_CLINFO = re.compile(r'(?m)^[ \t>`]*(Number of platforms|#PLATFORMS)\b|"CL_PLATFORM_NAME"')
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


class Linted(NamedTuple):
    findings: list[Finding]
    lines: list[str]


def lint_file(path: Path) -> Linted:
    """A policy, a machine file or a test file: whichever it turns out to be."""
    try:
        head = _head(path)
        has_roles = _has_key(head, "roles|layer", top=True)
        is_data = not has_roles and _has_key(head, "devices|tests")
        is_dump = not has_roles and _CLINFO.search(head)
        limits = MACHINE_LIMITS if is_data or is_dump else POLICY_LIMITS
        text = read_text(path, limits.size, "replace" if is_dump else "strict")
    except UnreadableError as error:
        return Linted([error.finding], [])
    if is_dump:
        findings = read_machine(text, str(path))[1]
    else:
        root, findings = parse(text, str(path), limits)
        if root is not None and "tests" in root and "roles" not in root:
            findings += read_test_file(root, path)[1]
        elif root is not None and "devices" in root and "roles" not in root:
            findings = read_machine(text, str(path))[1]
        elif root is not None:
            findings = _lint_policy(tree_of(root, str(path))._replace(yaml_errors=findings), path)
    lines = re.split("[\n\x85\u2028\u2029]", text) if findings else []
    return Linted([f for f in in_order(findings) if not _is_silenced(f, lines)], lines)


def _lint_policy(tree: Tree, path: Path) -> list[Finding]:
    policy, findings = read_policy(tree, str(path), path.absolute().parent)
    is_valid = not findings
    findings += check_spelling(policy)
    if is_valid:  # logic on half-read conditions would raise false alarms
        findings += [*check_reachability(policy), *check_pitfalls(policy), *check_programs(policy)]
        if not check_references(policy):  # a layer may refer to roles that it does not hold
            findings += check_constraints(policy)
    return findings


def _is_silenced(finding: Finding, lines: list[str]) -> bool:
    if finding.severity == "error" or not 0 < finding.line <= len(lines):
        return False
    comment = _SILENCER.search(lines[finding.line - 1])
    return comment is not None and finding.code in re.split(r"[\s,]+", comment[1].lower())


def policies_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SKIPPED_FOLDERS)
        for path in (Path(parent, name) for name in sorted(files)):
            if path.suffix.lower() in (".yaml", ".yml") and path.is_file() and _is_policy(path):
                yield path


def _is_policy(path: Path) -> bool:
    head = _head(path)
    if not (_has_key(head, "version") and _has_key(head, "roles|layer")):
        return False
    if _has_key(head, "version", top=True) and _has_key(head, "roles|layer", top=True):
        return True  # even if it does not parse
    root, _ = parse(head, str(path), POLICY_LIMITS)
    if root is not None:
        return "version" in root and ("roles" in root or "layer" in root)
    head = textwrap.dedent(head)
    is_flow = re.match(r"""\s*\{\s*["']?[\w$]""", head) is not None
    return all(_has_key(head, keys, top=not is_flow) for keys in ("version", "roles|layer"))


def _head(path: Path) -> str:
    """As much as a policy can be, to tell what kind of file this is."""
    if not path.is_file():  # a pipe can be read only once
        return ""
    try:
        with path.open("rb") as file:
            data = file.read(POLICY_LIMITS.size)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")


def _has_key(text: str, keys: str, top: bool = False) -> bool:
    start = "^[\"']?" if top else r"\b"
    return re.search(rf"""(?mi){start}({keys})["']? *:""", text) is not None
