"""A site's file: what an administrator denies and corrects, for every policy on the machine.

A `deny` must never be lost in silence. So a file that may be there and cannot be read is an error.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..documents import looks
from ..documents.disk import DISK, Disk
from ..documents.files import POLICY_LIMITS
from ..documents.findings import Finding, InvalidPolicyError, Position, UnreadableError, errors_in
from ..documents.trees import Tree
from .guesses import site_helps, with_helps
from .model import Policy
from .reader import read_policy
from .references import checks_not_allowed


def sites_in_force(
    config_folders: Iterable[str], environ: Mapping[str, str], folder: Path, disk: Disk
) -> list[Policy]:
    """Return the files in the folders for configuration, and then those that CLPOLICY_SITE lists.

    Relative paths start at ``folder``. Raises `InvalidPolicyError`.
    """
    paths = []
    try:
        for place in config_folders:
            if path := _site_file_in(place, disk):
                paths.append(path)
        for name in environ.get("CLPOLICY_SITE", "").split(os.pathsep):
            if name.strip():
                paths.append(_listed_file(disk.absolute(folder / name), disk))
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None
    return [load_site(path, disk) for path in dict.fromkeys(paths)]


def load_site(path: Path, disk: Disk = DISK) -> Policy:
    """Return the file as a layer. Raises `InvalidPolicyError`."""
    try:
        text = disk.read_text(path, POLICY_LIMITS.size)
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None
    site, findings = read_site(disk.tree(text, str(path), "site"), path, disk)
    if findings:
        raise InvalidPolicyError(errors_in(findings))
    return site


def read_site(tree: Tree, path: Path, disk: Disk = DISK) -> tuple[Policy, list[Finding]]:
    site, findings = read_policy(tree, str(path), path.parent, disk)
    findings = [finding for finding in findings if finding.code != "unknown-check"]
    for denial in site.deny:
        findings += checks_not_allowed(denial.match, "a site's file")
    if tree.root is not None:
        findings = with_helps(findings, site_helps(tree.root))
    return site, findings


def _site_file_in(folder: str, disk: Disk) -> Path | None:
    if reason := disk.look(looks.why_closed, folder):
        message = f"cannot enter the folder, which may hold a site's file: {reason}"
        raise UnreadableError(Position(folder).error("unreadable", message))
    return disk.yaml_file_in(Path(folder), "site")


def _listed_file(path: Path, disk: Disk) -> Path:
    if not disk.exists(path):
        message = "CLPOLICY_SITE lists this file, and it cannot be found"
        raise UnreadableError(Position(str(path)).error("unreadable", message))
    return path
