"""A site's file: what an administrator denies and corrects, for every policy on the machine."""

from __future__ import annotations

from pathlib import Path

from ..documents.files import POLICY_LIMITS, read_text
from ..documents.findings import Finding, InvalidPolicyError, UnreadableError, errors_in
from ..documents.trees import Tree, Trees
from .guesses import site_helps, with_helps
from .model import Policy
from .reader import read_policy
from .references import checks_not_allowed


def load_site(path: Path, trees: Trees) -> Policy:
    """Return the file as a layer. Raises `InvalidPolicyError`."""
    try:
        site, findings = read_site(
            trees(read_text(path, POLICY_LIMITS.size), str(path), "site"), path
        )
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None
    if findings:
        raise InvalidPolicyError(errors_in(findings))
    return site


def read_site(tree: Tree, path: Path) -> tuple[Policy, list[Finding]]:
    site, findings = read_policy(tree, str(path), path.parent)
    findings = [finding for finding in findings if finding.code != "unknown-check"]
    for denial in site.deny:
        findings += checks_not_allowed(denial.match, "a site's file")
    if tree.root is not None:
        findings = with_helps(findings, site_helps(tree.root))
    return site, findings
