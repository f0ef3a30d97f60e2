"""Tell whether a file among the system's own configuration can be taken for an administrator's.

`observing/observer.py` asks this about a *site's file*, in which an administrator sets rules for
all users of the computer. A file that any user could have put there must not be obeyed. This module
stands alone because most computers have no site's file, and then it is never imported.
"""

from __future__ import annotations

import sys


def why_untrusted(path: str) -> str | None:
    """Say why any user may have made this file or folder, or return None if it can be trusted.

    The words are made to follow the path in a message. This never raises.
    """
    # Only Windows lets every user add files to the folder for the system's configuration.
    if sys.platform == "win32":
        from .windows.owners import why_not_an_administrators

        return why_not_an_administrators(path)
    return None
