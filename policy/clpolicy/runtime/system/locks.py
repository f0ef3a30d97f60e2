"""Pick this system's shared locks on ranges of numbers, which the processes of all users can list.

`leases/table.py` makes leases out of these locks: a range's numbers say who claims which device.
The locks are *shared*, so they never block each other. They serve only to be seen. The system drops
them when their process dies, so no lease can go stale.

Both back ends have these names:

* `RangeLocks` sets and lists the locks in one place, such as one folder.
* `open_host_wide` opens the places that all of the host's processes share with no folder, if the
  system has any. `default_folder` is the folder to use on a system that has none.
* `open_shared_folder` opens a folder as a place for locks.
* `name_on_its_disk` gives a name by which processes can tell that they mean the same folder.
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
