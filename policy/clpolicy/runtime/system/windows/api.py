"""Call functions of Windows's own DLLs through ctypes, and turn their failures into OSError.

The other modules of this folder all use it. No function here is given a list of argument types, so
ctypes passes each Python integer as a C ``int`` of 32 bits. A *handle*, by which Windows names an
open object, is as wide as a pointer. It must therefore always be passed as a ``HANDLE``, or it
would be cut short.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes.wintypes import HANDLE
from functools import cache
from typing import Any

assert sys.platform == "win32"

# A function that fails returns either NULL, which ctypes gives as None, or INVALID_HANDLE_VALUE.
_FAILED_HANDLES = (None, HANDLE(-1).value)


def call(library: str, function: str, *arguments: Any) -> None:
    """Call a function that returns 0 if it fails. Raises OSError with Windows's reason for that."""
    succeeded = dll(library)[function](*arguments)
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def handle_from(library: str, function: str, *arguments: Any) -> HANDLE:
    """Call a function that returns a handle, and return the handle. Raises OSError if it fails."""
    # Indexing a DLL makes a new function object each time, so no other caller sees this `restype`.
    c_function = dll(library)[function]
    c_function.restype = HANDLE
    handle = c_function(*arguments)
    if handle in _FAILED_HANDLES:
        raise ctypes.WinError(ctypes.get_last_error())
    return HANDLE(handle)


@cache
def dll(name: str) -> ctypes.CDLL:
    """Return one of the system's DLLs, for a function that reports failure in some other way."""
    # With `use_last_error`, ctypes saves the error code before Python's own calls can overwrite it.
    return ctypes.WinDLL(name, use_last_error=True)
