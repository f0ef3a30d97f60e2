"""Finding the site's files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from ...errors import warn
from ...language.model import Policy
from ...language.site import SITE_FILE, load_site
from ...text import printable
from ..store.trees import remembered_tree


def sites_in_force(environ: Mapping[str, str], folder: Path) -> list[Policy]:
    """Return the system's, the user's, and the listed ones. Relative paths start at `folder`."""
    folders = platformdirs.site_config_dir("clpolicy", False, multipath=True).split(os.pathsep)[
        ::-1
    ]
    with suppress(RuntimeError, KeyError):  # a user with no home
        folders.append(platformdirs.user_config_dir("clpolicy", False))
    usual = (Path(name, SITE_FILE) for name in folders)
    paths = [path for path in usual if path.is_absolute() and os.path.lexists(path)]
    for name in filter(str.strip, environ.get("CLPOLICY_SITE", "").split(os.pathsep)):
        if os.access(folder / name, os.F_OK):
            paths.append(folder / name)
        else:
            warn(printable(f"CLPOLICY_SITE lists {name}, and there is no such file"))
    return [load_site(path, remembered_tree) for path in dict.fromkeys(paths)]
