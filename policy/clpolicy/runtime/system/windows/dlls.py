"""Load an OpenCL driver's DLL, and ask which DLLs this process has loaded.

``system/icd.py`` calls these functions on Windows, in place of ``dlopen`` and ``dladdr``.
A *loader* is the library through which programs usually reach OpenCL's drivers.
"""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from ctypes.wintypes import HANDLE
from pathlib import Path

assert sys.platform == "win32"  # This makes mypy skip the module on other systems.

from .api import call, handle_from

# The flags of LoadLibraryEx.
_STANDARD_SEARCH = 0
_LOAD_WITH_ALTERED_SEARCH_PATH = 0x8

# The flags of GetModuleHandleEx.
_UNCHANGED_REFCOUNT = 0x2
_FROM_ADDRESS = 0x4

_LONGEST_PATH = 32768


def load(name: str) -> ctypes.CDLL:
    """Load a DLL by its name or its path. Raises OSError if that fails.

    The other DLLs that it needs are looked for on the PATH too, because a loader does so and a
    driver may rely on it. By default, ctypes does not look there.
    """
    path = Path(name)
    # The altered search starts in the DLL's own folder. It is defined only for an absolute path.
    flags = _LOAD_WITH_ALTERED_SEARCH_PATH if path.is_absolute() else _STANDARD_SEARCH
    return ctypes.CDLL(str(path), winmode=flags)


def loaded(name: str) -> ctypes.CDLL | None:
    """Return a DLL if this process has already loaded it, or else None. Never loads it."""
    try:
        # `Path` turns slashes into the backslashes that this function needs.
        handle = handle_from("kernel32", "GetModuleHandleW", str(Path(name)))
        return ctypes.CDLL(name, handle=handle.value)
    except OSError:
        return None


def file_at(address: int | None) -> str | None:
    """Return the path of the DLL that holds the code at ``address``, or None if no DLL does."""
    module = HANDLE()
    path = ctypes.create_unicode_buffer(_LONGEST_PATH)
    flags = _FROM_ADDRESS | _UNCHANGED_REFCOUNT
    pointer = ctypes.c_void_p(address)
    with suppress(OSError):
        call("kernel32", "GetModuleHandleExW", flags, pointer, ctypes.byref(module))
        call("kernel32", "GetModuleFileNameW", module, path, _LONGEST_PATH)
    return path.value or None
