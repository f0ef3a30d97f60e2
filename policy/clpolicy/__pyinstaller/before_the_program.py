"""PyInstaller runs this script at each start of a frozen program, before the program's own code.

clpolicy tries drivers in a child process, so that a driver which crashes cannot end the program. A
frozen program has no separate Python to start as that child, so it starts itself again. In such a
child, `freeze_support` does the child's task and exits. In any other start it returns.
"""

from clpolicy.runtime.drivers.spawning import freeze_support

freeze_support()
del freeze_support  # The program's own script runs in this same namespace.
