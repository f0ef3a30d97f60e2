"""Changes that binding makes to pyopencl itself, once, for the whole process.

pyopencl builds and launches kernels of its own for array arithmetic, so these faults cannot be
fixed in clpolicy's calls alone.
"""

from __future__ import annotations

import os
import re
import threading
from functools import wraps
from typing import Any

import pyopencl as cl

_LOCKS = 251  # a kernel can hold no attribute, so its address picks one; a prime spreads them
_LOG_HEADING = "succeeded, but said:"
_WARNING = re.compile(r"(?im)(^|[\s:])warning\b[^/\n]*:.*")
_SAID_OF_EVERY_KERNEL = "overriding noinline attribute"  # by NVIDIA's compiler


def adjust_pyopencl(can_write_cache: bool) -> None:
    if not can_write_cache:  # making a kernel would raise
        cl._PYOPENCL_NO_CACHE = True
    _launch_each_kernel_in_one_thread_at_a_time()
    _report_only_logs_with_warnings()


def _launch_each_kernel_in_one_thread_at_a_time() -> None:
    """A launch sets a kernel's arguments and then enqueues it, and another thread can come between.

    pyopencl keeps the kernels of its arithmetic by context, so all threads of a device share them.
    """
    launch = cl.Kernel.__call__
    locks = [threading.RLock() for _ in range(_LOCKS)]

    @wraps(launch)
    def locked_launch(kernel: cl.Kernel, /, *arguments: Any, **keywords: Any) -> cl.Event:
        with locks[id(kernel) % _LOCKS]:
            return launch(kernel, *arguments, **keywords)

    cl.Kernel.__call__ = locked_launch  # type: ignore[method-assign,assignment]


def _report_only_logs_with_warnings() -> None:
    """Intel's and NVIDIA's compilers leave a log on every build, and pyopencl warns of any log."""
    report = cl.compiler_output

    def compiler_output(text: str) -> None:
        found = _WARNING.finditer(text.partition(_LOG_HEADING)[2] or text)
        has_warning = any(_SAID_OF_EVERY_KERNEL not in line[0] for line in found)
        if has_warning or os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
            report(text)

    cl.compiler_output = compiler_output
