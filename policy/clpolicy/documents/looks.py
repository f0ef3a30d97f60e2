"""Every way in which reading a policy may look at the file system.

A *look* is a function that takes plain values, returns a plain value, and never raises. So the
runtime can store which looks a policy has needed, by their names and arguments. The next start
takes the same looks again. If the answers are the same, it reuses the stored decision without
importing the code that reads policies. That code itself calls the looks only through `Disk`.

This module stands apart from ``disk.py`` because every start imports it. It must use nothing that
is slow to import.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.util import find_spec


def content(path: str, most_bytes: int) -> bytes | str:
    """Return the first bytes of a file, or else a text that says why it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read(most_bytes)
    except (OSError, ValueError) as error:  # A path that holds a NUL gives the ValueError.
        return getattr(error, "strerror", None) or str(error)


def is_file(path: str) -> bool:
    """Return True if the path leads to a regular file."""
    return os.path.isfile(path)


def exists(path: str) -> bool:
    """Return True if anything has this name, even a broken link."""
    return os.path.lexists(path)


def real_path(path: str) -> str:
    """Return the absolute path with every link in it followed."""
    return os.path.realpath(path)


def why_closed(folder: str) -> str | None:
    """Say why a folder that is there cannot be entered. Returns None if it is open or absent.

    The files in a closed folder seem not to exist. This look keeps an administrator's rules in
    such a folder from being ignored in silence.
    """
    try:
        os.stat(f"{folder}/.")  # Looking up the dot needs the right to enter the folder.
    except OSError as error:
        if _is_seen(folder):
            return error.strerror
    return None


def _is_seen(path: str) -> bool:
    """Return True if the name exists. A parent that cannot be entered may still list the name."""
    parent, name = os.path.split(path)
    try:
        return os.path.lexists(path) or name in os.listdir(parent)
    except OSError:
        return False


def paths_matching(pattern: str) -> list[str]:
    """Return the paths that match a wildcard, sorted."""
    import glob  # Only a policy with the build option `-I` needs it.

    return sorted(glob.glob(pattern))


def files_below(folder: str, most_files: int) -> list[str]:
    """Return the files in and below a folder, in no order, and stop at ``most_files``."""
    files: list[str] = []
    for parent, _folders, names in os.walk(folder):
        for name in names:
            files.append(os.path.join(parent, name))
        if len(files) >= most_files:
            break
    return files[:most_files]


def current_folder() -> str:
    """Return the current folder. If that was deleted, return a path below which no file lies."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.devnull


def package_folders(name: str) -> list[str]:
    """Return the folders of a top-level package, without importing it. They may lie in a zip.

    The result is empty if there is no such package. A namespace package can have several folders.
    """
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return list(spec.submodule_search_locations or ())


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
# A stored decision names its looks, and the runtime finds them again here.
LOOKS = {look.__name__: look for look in _ALL}
