"""Pick this system's `GpuStack`, which reads all that stands between the GPUs and OpenCL.

`observing/gpu_stack.py` uses it to find out why OpenCL does not list a GPU. Both back ends are made
from the environment variables that the drivers see, and have two methods:

* ``system()`` returns a `System`: the GPUs, their kernel drivers, their files and their libraries.
* ``library(name)`` describes the library that a name leads to, or returns None if there is none.
"""

import sys

if sys.platform == "win32":
    from .windows.gpu_stack import GpuStack as GpuStack
else:
    from .linux_gpu_stack import GpuStack as GpuStack
