"""Turn colours on in a Windows console, for the output of our commands.

Colours are written as *escape codes*, which are sequences of control characters. A console obeys
those only in a certain mode, and otherwise prints them as they are.
"""

from __future__ import annotations

import msvcrt
import sys
from ctypes import byref
from ctypes.wintypes import DWORD, HANDLE
from typing import TextIO

assert sys.platform == "win32"

from .api import call

_ENABLE_PROCESSED_OUTPUT = 0x1
_ENABLE_VIRTUAL_TERMINAL_PROCESSING = 0x4
_ESCAPE_CODES = _ENABLE_PROCESSED_OUTPUT | _ENABLE_VIRTUAL_TERMINAL_PROCESSING


def enable_escape_codes(stream: TextIO) -> bool:
    """Make the console behind ``stream`` obey escape codes, and return True if that has worked.

    Returns False if the stream is no console, or if its console has no such mode.
    """
    mode = DWORD()
    try:
        console = HANDLE(msvcrt.get_osfhandle(stream.fileno()))
        call("kernel32", "GetConsoleMode", console, byref(mode))
        call("kernel32", "SetConsoleMode", console, mode.value | _ESCAPE_CODES)
    except OSError:
        return False
    return True
