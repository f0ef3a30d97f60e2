"""Find and read the site's files.

A *site's file*, ``site.yaml``, holds what an administrator denies and corrects for every policy on
the machine, and the default lease of ``clpolicy run``. It is written like a policy with no roles,
and is read into a `Policy`. The runtime calls `sites_in_force` before it chooses devices, and lint
calls `read_site`.

A ``deny`` must never be lost in silence. So a file that may be there and cannot be read is an
error.

The one exception is a file in a folder of the system's that an administrator may not have written,
which can happen on Windows. An error would let any user stop the programs of all the others. So
such a file is *passed over*: it is not read, and there is a warning.

Files are reached through a `Disk`, so that the runtime can record what its decision depends on. A
*look* is one function that a `Disk` calls on a path, and whose result it records.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..documents import looks
from ..documents.disk import DISK, Disk, only_file
from ..documents.files import POLICY_LIMITS
from ..documents.findings import Finding, InvalidPolicyError, Position, UnreadableError, errors_in
from ..documents.trees import Tree
from ..text import printable
from .guesses import site_helps, with_helps
from .model import Policy
from .reader import read_policy
from .references import checks_not_allowed

WhyUntrusted = Callable[[str], str | None]
"""A look that says why a path may not be an administrator's. None means that it is trusted."""


class Sites(NamedTuple):
    """The site's files on this machine."""

    in_force: Sequence[Policy]  # the files that apply, in the order in which they were found
    warnings: Sequence[str]  # There is one for each file or folder that is passed over.


def sites_in_force(
    system_folders: Sequence[str],
    user_folders: Sequence[str],
    environ: Mapping[str, str],
    folder: Path,
    disk: Disk,
    why_untrusted: WhyUntrusted,
) -> Sites:
    """Read the site's file in each folder for configuration, and then the files in CLPOLICY_SITE.

    Only the ``system_folders`` must be an administrator's, which ``why_untrusted`` tells. Relative
    paths in the variable start at ``folder``. A file that is found twice is read once.

    Raises `InvalidPolicyError` if a file is not valid, or may be there and cannot be read.
    """
    paths = []
    passed_over: dict[Path, str] = {}  # each path with the reason
    try:
        for config_folder in (*system_folders, *user_folders):
            if config_folder in system_folders:
                passed_over |= _untrusted_in(Path(config_folder), disk, why_untrusted)
            if Path(config_folder) in passed_over:
                continue
            path = _site_file_in(config_folder, passed_over, disk)
            if path:
                paths.append(path)

        for name in environ.get("CLPOLICY_SITE", "").split(os.pathsep):
            if name.strip():
                paths.append(_listed_file(disk.absolute(folder / name), disk))
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None

    sites = [load_site(path, disk) for path in dict.fromkeys(paths)]
    warnings = [_passed_over_warning(path, reason) for path, reason in passed_over.items()]
    return Sites(sites, warnings)


def load_site(path: Path, disk: Disk = DISK) -> Policy:
    """Return what a site's file holds. Raises `InvalidPolicyError`, also if it is unreadable."""
    try:
        text = disk.read_text(path, POLICY_LIMITS.size)
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None

    tree = disk.tree(text, str(path), "site")
    site, findings = read_site(tree, path, disk)
    if findings:
        raise InvalidPolicyError(errors_in(findings))
    return site


def read_site(tree: Tree, path: Path, disk: Disk = DISK) -> tuple[Policy, list[Finding]]:
    """Return what a parsed site's file holds, and all of its mistakes.

    The result can be relied on only if there are no findings.
    """
    site, findings = read_policy(tree, str(path), path.parent, disk)

    # For a `passes`, the reader of policies advises defining the check. A site's file cannot have
    # checks, so that error is replaced by one which says so.
    findings = [finding for finding in findings if finding.code != "unknown-check"]
    for denial in site.deny:
        findings += checks_not_allowed(denial.match, "a site's file")

    if tree.root is not None:
        findings = with_helps(findings, site_helps(tree.root))
    return site, findings


def _untrusted_in(folder: Path, disk: Disk, why_untrusted: WhyUntrusted) -> dict[Path, str]:
    """Return the paths to pass over, with the reasons: the whole folder, or some of its files."""
    # A folder that is known to hold no site's file deserves no warning, whoever owns it.
    files = disk.yaml_files_in(folder, "site")
    if not files and not disk.look(looks.why_closed, str(folder)):
        return {}

    # The folder's owner could replace any file in it, even between this look and the reading.
    reason = disk.look(why_untrusted, str(folder))
    if reason:
        return {folder: reason}

    untrusted_files = {}
    for file in files:
        reason = disk.look(why_untrusted, str(file))
        if reason:
            untrusted_files[file] = reason
    return untrusted_files


def _passed_over_warning(path: Path, reason: str) -> str:
    return printable(
        f"a site's file is passed over, because {path} {reason}. Fix: have an administrator "
        "delete that, and make it anew from an elevated prompt if it is meant to apply"
    )


def _site_file_in(folder: str, passed_over: Container[Path], disk: Disk) -> Path | None:
    """Return the folder's ``site.yaml`` or ``site.yml``, or None if it has none to read.

    Raises `UnreadableError` if the folder cannot be entered, or if it has both files.
    """
    reason = disk.look(looks.why_closed, folder)
    if reason:
        message = f"cannot enter the folder, which may hold a site's file: {reason}"
        raise UnreadableError(Position(folder).error("unreadable", message))

    files = disk.yaml_files_in(Path(folder), "site")
    return only_file([file for file in files if file not in passed_over])


def _listed_file(path: Path, disk: Disk) -> Path:
    """Return a path from CLPOLICY_SITE. Raises `UnreadableError` if there is no such file."""
    if not disk.exists(path):
        message = "CLPOLICY_SITE lists this file, and it cannot be found"
        raise UnreadableError(Position(str(path)).error("unreadable", message))
    return path
