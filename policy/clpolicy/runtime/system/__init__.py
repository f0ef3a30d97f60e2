"""All that differs between operating systems. No other code of clpolicy asks which one this is.

Where the systems differ only a little, one function branches on the system. Where they differ much,
a small module picks a *back end*, which is named `posix_*` or `linux_*`, or lies in `windows/`.
Code outside this folder imports the small module, and never a back end.

The computer and its files:

* `host.py` answers small questions about the computer and the limits of this process.
* `folders.py` makes folders that no other user can change, and `owners.py` tells whether a file is
  an administrator's.
* `file_locks.py` locks whole files. `locks.py` locks ranges of numbers, of which leases are made.
* `terminals.py` turns colours on.

Processes:

* `program.py` knows what kind of program this is, and how to start its Python again.
* `processes.py` starts, watches and ends the child in which drivers are tried.
* `commands.py` runs the command of `clpolicy run`.

Libraries:

* `icd.py` loads OpenCL's loader and its drivers. `libraries.py` finds and inspects a library
  without loading it.

GPUs, from the cheapest look to the most thorough:

* `gpus.py` finds the paths that may stand for a GPU, and `cards.py` reads the GPUs behind them.
* `gpu_stack.py` reads all that is needed to explain why OpenCL does not list one. On Linux it uses
  `place.py` for the distribution and the sandbox, and `root.py` to read the system's files.
* `usage.py` reads how full and how busy a GPU is now.
"""
