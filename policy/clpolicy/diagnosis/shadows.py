"""Word the fixes for a driver that gets a program's copy of a library in place of the system's.

An application often brings its own libraries, such as libstdc++, and puts their folder on
LD_LIBRARY_PATH. Such a copy then *shadows* the system's copy, also for an OpenCL driver. If the
driver needs a newer one, it fails to load, and reinstalling the driver cannot help.

This can happen to a CPU's driver as well as to a GPU's. So `runtime/drivers/fixes.py` calls these
functions, as do the modules of this folder that find why a GPU is missing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from posixpath import basename, dirname, normpath

from ..text import series
from .places import Place

_SYSTEMS_FOLDERS = ("/usr/lib", "/lib")


def is_on_the_library_path(library: str, variables: Mapping[str, str]) -> bool:
    """Return True if LD_LIBRARY_PATH in ``variables`` names the folder of ``library``.

    >>> is_on_the_library_path("/app/libz.so.1", {"LD_LIBRARY_PATH": "/opt/lib:/app/"})
    True
    """
    library_path = variables.get("LD_LIBRARY_PATH", "")
    if not library_path:
        return False
    # The linker takes an empty item for the current folder, and `normpath` does the same.
    folders = map(normpath, library_path.split(":"))
    return normpath(dirname(library)) in folders


def fix_for_an_old_library(library: str, variables: Mapping[str, str], place: Place) -> str:
    """Return the fix for a driver that cannot work because the file ``library`` is too old.

    ``place`` tells whether the program runs in a sandbox or from a package, such as a snap.
    """
    if _is_the_systems(library):
        fix = f"install a build of the driver that is made for this system and its {library}"
    elif is_on_the_library_path(library, variables):
        fix = (
            f"take {dirname(library) or 'the current folder'} off LD_LIBRARY_PATH, or move "
            f"{library} away, so that the driver gets the system's own copy"
        )
    else:
        fix = f"update {library}, which came with this program or its Python, or move it away"

    # Only the publisher can change a snap, a Flatpak or an AppImage. Say what to ask of them.
    if place.is_in_the_package(library) or place.is_sealed:
        return f"{library} must be newer, or left out; {place.unless_packaged(fix, library)}"
    return fix


def try_without(copies: Sequence[str]) -> str:
    """Suggest running without ``copies``, which shadow the system's libraries.

    This is worded as an experiment, for a failure that nothing proves the copies to have caused.
    """
    distinct_folders = dict.fromkeys(map(dirname, copies))
    return (
        f"try it with {series(distinct_folders)} taken off LD_LIBRARY_PATH, which gives the driver "
        f"{series(copies)} in place of the system's own"
    )


def _is_the_systems(library: str) -> bool:
    """Return True if ``library`` lies directly in one of the system's folders for libraries.

    >>> _is_the_systems("/usr/lib64/libz.so"), _is_the_systems("/lib/x86_64-linux-gnu/libz.so")
    (True, True)
    >>> _is_the_systems("/usr/lib/app/libz.so")
    False
    """
    folder = dirname(library)
    if "-linux-" in basename(folder):
        folder = dirname(folder)
    return folder.removesuffix("64") in _SYSTEMS_FOLDERS
