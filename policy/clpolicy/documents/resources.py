"""Find and read a policy that ships inside a Python package.

A *resource* is a data file of a package, as ``importlib.resources`` gives it. A user names one as
``PACKAGE:FILE``, and a library may pass the object itself. The loader of policies calls this module
for both.

A resource is usually a plain file, but it may lie inside a zip. The policy can be read from there.
Its OpenCL programs cannot, because a driver's compiler needs real paths for their headers. So
`unpacked_folder_of` copies the package's data files to a temporary folder.
"""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipimport import zipimporter

from ..delivery import help_for_a_packages_file
from ..text import quote
from . import looks
from .disk import Disk
from .files import read_stream, unreadable
from .findings import Position, UnreadableError

if TYPE_CHECKING:
    from importlib.abc import Traversable

_PYTHON_SUFFIXES = (".py", ".pyc", ".pyi", ".so", ".pyd")  # Such files are code, and not data.

# The temporary folder of each package that this process has unpacked, by its path in the zip.
_unpacked: dict[str, Path] = {}


def file_of_package(package: str, file: str, disk: Disk) -> Traversable:
    """Find the file that ``PACKAGE:FILE`` names. Raises UnreadableError if there is none.

    The package is not imported. A user may be asking about its policy for the very reason that
    importing the package fails. The files are looked for through ``disk``, which may record each
    look, so that a later process can tell whether a stored choice of devices still holds.
    """
    # Finding a subpackage would import its parent. So subpackages are taken as plain folders.
    top_package, *subpackages = package.split(".")
    parts = [*subpackages, *file.split("/")]
    at = Position(f"{package}:{file}")

    folders = disk.look(looks.package_folders, top_package)
    help = help_for_a_packages_file(top_package)
    if not folders:
        message = f"there is no such file, and this Python has no package {quote(top_package)}"
        help = help or "run clpolicy with the package's own Python, as in: python -m clpolicy"
        raise UnreadableError(at.error("unreadable", message, help))

    for folder in folders:
        path = Path(folder, *parts)
        if disk.is_file(path):
            return path

    # A `Disk` cannot see into a zip, and so could not tell when the file there has changed.
    disk.note_other_input()
    in_a_zip = _file_in_a_zip(top_package, parts)
    if in_a_zip:
        return in_a_zip
    message = f"the package {quote(package)} has no file {quote(file)}"
    raise UnreadableError(at.error("unreadable", message, help))


def _file_in_a_zip(package: str, parts: list[str]) -> Traversable | None:
    """Return the file at this path below a package, or None unless a zip holds such a file."""
    loader = getattr(find_spec(package), "loader", None)
    if not isinstance(loader, zipimporter):
        return None
    reader = loader.get_resource_reader(package)
    if not reader:
        return None

    try:
        found: Traversable = reader.files()
        for name in parts:
            found = found / name
        return found if found.is_file() else None
    except (OSError, ValueError):
        return None


def text_of(resource: Any, limit: int) -> str:
    """Return the text of a resource.

    Raises UnreadableError if it cannot be read, has over ``limit`` bytes, or is not text. The same
    goes for an object that is no resource at all, since a caller may pass anything as a policy.
    """
    if not hasattr(resource, "open"):
        message = f"a policy cannot be read from {type(resource).__name__}"
        raise UnreadableError(Position("<source>").error("unreadable", message))
    try:
        with resource.open("rb") as stream:
            return read_stream(stream, str(resource), limit)
    except (OSError, KeyError) as error:  # A zip may raise KeyError for a file that it lacks.
        raise unreadable(str(resource), error) from None


def unpacked_folder_of(resource: Any) -> Path:
    """Return a real folder that holds a copy of ``resource``, and of the data files around it.

    All data files of the top-level package are copied, once for each process, so that a path such
    as ``../kernels/blur.cl`` still leads to its file. Raises UnreadableError if the resource cannot
    tell its folder.
    """
    # Climb to the folder of the top-level package, and note the way back down.
    folder = _parent_of(resource, resource)
    way_down: list[str] = []
    while _is_below_a_top_folder(folder):
        way_down.insert(0, folder.name)
        folder = _parent_of(folder, resource)

    if str(folder) not in _unpacked:
        copy = temporary_folder()
        _copy_data_files(folder, copy)
        _unpacked[str(folder)] = copy
    return _unpacked[str(folder)].joinpath(*way_down)


def _parent_of(entry: Any, resource: Any) -> Any:
    """Return the folder that holds ``entry``, or raise an UnreadableError about ``resource``."""
    # The interface of a resource has no `parent`. A file in a zip has one all the same.
    if not hasattr(entry, "parent"):
        message = (
            "the files beside this resource cannot be reached; "
            "give each program's code under `source`, in place of `file`"
        )
        raise UnreadableError(Position(str(resource)).error("unreadable", message))
    return entry.parent


def _is_below_a_top_folder(folder: Any) -> bool:
    """Return True for a folder of a zip that lies inside another folder of that zip."""
    path_in_the_zip: str = getattr(folder, "at", "")
    return "/" in path_in_the_zip.rstrip("/")


def _copy_data_files(folder: Any, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for entry in folder.iterdir():
        # A zip can hold any name. The first two of these would not lead to a place inside `target`.
        if entry.name in ("", "..", "__pycache__") or entry.name.endswith(_PYTHON_SUFFIXES):
            continue
        if entry.is_dir():
            _copy_data_files(entry, target / entry.name)
        else:
            (target / entry.name).write_bytes(entry.read_bytes())


def temporary_folder() -> Path:
    """Make a private folder that is deleted when this process exits."""
    folder = Path(tempfile.mkdtemp(prefix="clpolicy-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Path, owner_pid: int) -> None:
    # A forked process inherits this exit handler, but its parent may still be using the folder.
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
