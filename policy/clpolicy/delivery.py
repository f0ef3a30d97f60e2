"""Tell how this copy of clpolicy has reached its user, and so which advice that user can follow.

Code that words a message asks here, because "install it with pip" is of no use to someone who has
been given only a finished program. The terms are these:

* A program is *frozen* if a tool such as PyInstaller has packed it with a Python of its own.
* Its *bundle* is the folder that holds that Python and the program's files.
* The *standalone* ``clpolicy`` is a frozen program that holds nothing but our own commands.

None of this changes while a process runs. So code that must be a pure function of its inputs may
still ask, as it may read clpolicy's version.
"""

import os
import sys

STANDALONE = "clpolicy"  # The standalone `clpolicy` gives `sys.frozen` this value.


def is_standalone() -> bool:
    """Return True in the standalone ``clpolicy``."""
    return getattr(sys, "frozen", None) == STANDALONE


def is_frozen() -> bool:
    """Return True in a frozen program. Its user has no ``pip``, and cannot install an extra."""
    # Nuitka marks each module that it has compiled. The other tools mark `sys`.
    return bool(getattr(sys, "frozen", False)) or "__compiled__" in globals()


def command() -> str | None:
    """Return what the user types to run our commands, as the first word of ``clpolicy doctor``.

    Returns None in a frozen application, whose user has no such commands.
    """
    if is_standalone():
        # It lies among an application's files and not on the PATH, so the user needs its path.
        return sys.executable
    if is_frozen():
        return None
    return "clpolicy"


def pyinstallers_bundle() -> str | None:
    """Return the path of the bundle, or None if PyInstaller has not frozen this program."""
    return getattr(sys, "_MEIPASS", None)


def temporary_bundle_name() -> str | None:
    """Return the name of the bundle's folder, if that name is valid for this start only.

    A program that PyInstaller has packed into one file unpacks itself into a new folder at each
    start. Returns None for any other program.
    """
    name = os.path.basename(pyinstallers_bundle() or "")
    return name if name.startswith("_MEI") else None


def help_for_a_missing_file(path: str) -> str | None:
    """Say how to get a missing file into a wheel, or into the bundle.

    Returns None if ``path`` leads neither into an installed package nor into PyInstaller's bundle,
    or if the file is there.
    """
    if os.path.lexists(path):
        return None

    bundle = pyinstallers_bundle()
    if bundle and path.startswith(bundle + os.sep):
        return _help_for_a_bundles_file(path.removeprefix(bundle + os.sep))
    if "site-packages" in path.split(os.sep):  # pip installs each wheel into this folder.
        return "a wheel holds such a file only if its project lists the file as package data"
    return None


def _help_for_a_bundles_file(path_in_bundle: str) -> str | None:
    # A package's data files lie in a folder of the bundle that has the package's name.
    top_folder, separator, _ = path_in_bundle.partition(os.sep)
    if separator and top_folder in sys.modules:
        return help_for_a_packages_file(top_folder)
    return "this program was frozen without the file; build it with PyInstaller's `--add-data`"


def help_for_a_packages_file(package: str) -> str | None:
    """Say why a frozen program lacks a file of ``package``, and what to do about it.

    Returns None if this program is not frozen.
    """
    if not is_frozen():
        return None
    if is_standalone():
        return "the standalone clpolicy has no packages of yours, so give the file's path"

    cause = f"this program was frozen without the data files of `{package}`"
    if pyinstallers_bundle():
        return f"{cause}; build it with PyInstaller's `--collect-data {package}`"
    return f"{cause}; have the tool that builds it include them"
