"""Prepare a terminal for coloured output. `cli/output.py` imports this only for a terminal."""

from __future__ import annotations

import sys
from typing import TextIO


def enable_colours(terminal: TextIO) -> bool:
    """Make a terminal obey colour codes. Returns False if it would show the codes as text.

    Only a console of Windows starts without that mode, and an old console does not have it at all.
    """
    if sys.platform == "win32":
        from .windows.consoles import enable_escape_codes

        return enable_escape_codes(terminal)
    return True
