"""Every way in which reading a policy may look at the file system.

A *look* takes plain values, gives a plain value, and never raises. So the runtime can store which
looks a policy has needed, and take them again at the next start without loading the code that
reads policies. That code itself calls them only through `Disk`.

Every start imports this module, so it uses nothing that is slow to import.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec
from itertools import islice


def content(path: str, most_bytes: int) -> bytes | str:
    """Return the first bytes of a file, or else a text that says why it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(most_bytes)
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)


def is_file(path: str) -> bool:
    return os.path.isfile(path)


def exists(path: str) -> bool:
    """Return True if anything has this name, even a broken link."""
    return os.path.lexists(path)


def real_path(path: str) -> str:
    return os.path.realpath(path)


def why_closed(folder: str) -> str | None:
    """Say why a folder that is there cannot be entered. Returns None if it is open or absent."""
    try:
        os.stat(f"{folder}/.")
    except OSError as error:
        return error.strerror if _is_seen(folder) else None
    return None


def paths_matching(pattern: str) -> list[str]:
    import glob  # Only a policy with an option `-I` needs it.

    return sorted(glob.glob(pattern))


def files_below(folder: str, most_files: int) -> list[str]:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return list(islice(files, most_files))


def current_folder() -> str:
    """Return the current folder. If that was deleted, return a path that leads to no file."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.devnull


def package_folders(name: str) -> list[str]:
    """Return the folders of a top-level package, without importing it. They may lie in a zip."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or ()) if spec else []


def _is_seen(path: str) -> bool:
    """Return True if the name exists. A parent that cannot be entered may still list it."""
    parent, name = os.path.split(path)
    try:
        return os.path.lexists(path) or name in os.listdir(parent)
    except OSError:
        return False


_ALL: tuple[Callable[..., object], ...] = (
    content,
    is_file,
    exists,
    real_path,
    why_closed,
    paths_matching,
    files_below,
    current_folder,
    package_folders,
)
LOOKS = {look.__name__: look for look in _ALL}
