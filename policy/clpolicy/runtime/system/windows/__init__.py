"""The back ends for Windows.

Only the modules of ``system/`` import these, and only on Windows. Each module starts with an
``assert`` on the system, which makes mypy pass over it when it checks for another system.

* ``api`` calls the functions of the system's DLLs, for all the others.
* ``commands`` runs the command of ``clpolicy run``, and ``jobs`` ends a whole tree of processes.
* ``consoles`` turns colours on.
* ``dlls`` loads OpenCL drivers, and ``registry`` finds them and the display adapters.
* ``gpu_stack`` describes those adapters for the diagnosis of a missing GPU.
* ``locks`` has the locks of which leases are made.
* ``owners`` tells whether an administrator has put a file in its place.
"""
