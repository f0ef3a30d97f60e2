"""Finding the site's files. One that may be there and cannot be read is an error."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from ...documents.files import yaml_file_in
from ...documents.findings import InvalidPolicyError, Position, UnreadableError
from ...evaluation.corrections import under_sites
from ...evaluation.denials import absent_cards
from ...language.model import Policy, facts_tested
from ...language.site import load_site
from ...machines.machine import Machine
from ..drivers.probe import with_addresses
from ..environment import Environment
from .policy_cache import remembering_trees
from .request import current_folder


def sites_in_force(environment: Environment, folder: Path) -> list[Policy]:
    """Return the system's, the user's, and the listed ones. Relative paths start at `folder`."""
    try:
        paths = [path for place in _config_folders() if (path := _site_file_in(place))]
    except UnreadableError as error:
        raise InvalidPolicyError([error.finding]) from None
    for name in environment.given.get("CLPOLICY_SITE", "").split(os.pathsep):
        if name.strip():
            paths.append(_listed_file(folder / name))
    trees = remembering_trees(environment.store)
    return [load_site(path, trees) for path in dict.fromkeys(paths)]


def under_live_sites(machine: Machine, environment: Environment) -> tuple[Machine, list[str]]:
    """Return the machine under the site's files, for a command that has no policy.

    The second result holds a note on each denial that names a card which is not there.
    """
    sites = sites_in_force(environment, current_folder())
    if any("pci" in facts_tested(site) for site in sites):
        machine = with_addresses(machine, environment)
    machine = under_sites(sites, machine)
    return machine, [note for site in sites for note in absent_cards(site.deny, machine)]


def _config_folders() -> list[Path]:
    """Return the folders from the least to the most important."""
    names = platformdirs.site_config_dir("clpolicy", False, multipath=True).split(os.pathsep)
    names.reverse()
    with suppress(RuntimeError, KeyError):  # a user with no home
        names.append(platformdirs.user_config_dir("clpolicy", False))
    return [path for path in map(Path, names) if path.is_absolute()]


def _site_file_in(folder: Path) -> Path | None:
    try:
        os.stat(f"{folder}/.")  # noqa: PTH116  (a Path drops the dot, which enters the folder)
    except OSError as error:
        if not _is_seen(folder):
            return None
        message = f"cannot enter the folder, which may hold a site's file: {error.strerror}"
        raise UnreadableError(Position(str(folder)).error("unreadable", message)) from None
    return yaml_file_in(folder, "site")


def _is_seen(path: Path) -> bool:
    """Whether the name exists. A folder that cannot be entered may still list it."""
    with suppress(OSError):
        return os.path.lexists(path) or path in path.parent.iterdir()
    return False


def _listed_file(path: Path) -> Path:
    if not os.path.lexists(path):
        message = "CLPOLICY_SITE lists this file, and it cannot be found"
        raise InvalidPolicyError([Position(str(path)).error("unreadable", message)])
    return path
