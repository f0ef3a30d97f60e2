"""Shared locks on ranges of numbers, which every user's processes can list.

The system drops them when their process dies. They are what leases are made of.
"""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from .windows import locks as _back_end
else:
    from . import posix_locks as _back_end

RangeLocks = _back_end.RangeLocks
default_folder = _back_end.default_folder
name_on_its_disk = _back_end.name_on_its_disk
open_host_wide = _back_end.open_host_wide
open_shared_folder = _back_end.open_shared_folder
