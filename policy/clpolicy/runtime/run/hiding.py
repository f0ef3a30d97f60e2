"""Put the hiding driver where a running command can rely on it.

The *hiding driver* is a small OpenCL driver that loads the real drivers, and shows a program only
some of their devices. Its source is `hiding.c`, which is compiled when clpolicy's wheel is built.
`steering.py` points the command of ``clpolicy run`` at it.

The command is pointed at a copy, and not at the package's own file. The package may lie in a zip,
or be upgraded while the command runs.
"""

from __future__ import annotations

from importlib.resources import files
from importlib.util import source_hash
from pathlib import Path

from ...documents import looks
from ...errors import PolicyError
from ..environment import Environment
from ..opencl.loader import HIDING_LIBRARY, conventions
from ..store import in_a_lasting_folder, replacing
from ..system.icd import load_library

_NAME_IN_MESSAGES = "the driver that hides devices"
_USABLE_BY_ALL = 0o755  # A command may go on as another user.


class CannotHideError(PolicyError):
    """The hiding driver cannot be used here. The text says why, in words that follow "since"."""


def hiding_library(environment: Environment) -> Path:
    """Return the path of a copy of the hiding driver, having checked that it is whole and loads.

    Raises CannotHideError if this clpolicy has no hiding driver, or if no folder can hold a copy.
    """
    code = _shipped_code()

    def install(folder: Path) -> Path:
        library = folder / HIDING_LIBRARY
        # One byte more is read, so that a copy with something added to its end differs too.
        if looks.content(str(library), len(code) + 1) != code:
            with replacing(library, _USABLE_BY_ALL) as draft:
                draft.write_bytes(code)
        # If the folder is mounted `noexec`, the command would just see no devices, with no message.
        # Loading the copy here raises OSError instead, and the next folder is tried.
        load_library(str(library))
        return library

    # Each build has a folder of its own, since hosts of several kinds may share one home.
    name = f"hiding-{source_hash(code).hex()}"
    try:
        return in_a_lasting_folder(name, install, environment.store)
    except (OSError, ValueError) as error:
        raise CannotHideError(f"{_NAME_IN_MESSAGES} cannot be installed: {error}") from error


def _shipped_code() -> bytes:
    """Return the compiled hiding driver from the package. Raises CannotHideError if it has none."""
    if not conventions().is_steerable:
        raise CannotHideError(f"{_NAME_IN_MESSAGES} needs Linux")

    shipped = files("clpolicy") / "runtime" / "run" / HIDING_LIBRARY
    if not shipped.is_file():
        raise CannotHideError(
            f"this copy of clpolicy lacks {_NAME_IN_MESSAGES}, since it was built with no C "
            "compiler or for another system"
        )
    return shipped.read_bytes()
