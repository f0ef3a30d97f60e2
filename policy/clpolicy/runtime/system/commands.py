"""Pick this system's way to run a command as if it had been started in place of this process.

`clpolicy run` ends by calling these two functions, which both back ends have:

* ``hold_until_exit(locks)`` keeps the locks of the job's leases for as long as the command runs.
* ``exec_command(command, environ)`` runs the command, and does not return. The command's exit
  status becomes that of this process. It raises `OSError` if the command cannot be started.
"""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from .windows import commands as _back_end
else:
    from . import posix_commands as _back_end

exec_command = _back_end.exec_command
hold_until_exit = _back_end.hold_until_exit
