"""The changes that binding makes to pyopencl itself, once, for the whole process.

pyopencl builds and launches kernels of its own for array arithmetic, and users launch theirs
through pyopencl. So none of this could be done in clpolicy's calls alone.
"""

from __future__ import annotations

import os
import re
import threading
from functools import cache, wraps
from typing import Any

import pyopencl as cl

from ..store import is_writable, user_cache_folder

_LOG_HEADING = "succeeded, but said:"
_WARNING = r"(?im)(^|[\s:])warning\b[^/\n]*:.*"
_SAID_OF_EVERY_KERNEL = "overriding noinline attribute"  # by NVIDIA's compiler
_LOCKS = 251  # a kernel can hold no attribute, so its address picks one; a prime spreads them

patching = threading.Lock()  # This is held while pyopencl is changed.


def patch_pyopencl() -> None:
    """Make the changes, unless they have been made."""
    with patching:
        _lock_kernel_calls()
        _ease_building()


def lock_kernel_calls() -> None:
    """Make only the change that threads need, unless it has been made."""
    with patching:
        _lock_kernel_calls()


@cache
def _ease_building() -> None:
    if not is_writable(user_cache_folder("pytools")):  # making a kernel would raise
        cl._PYOPENCL_NO_CACHE = True
    _report_only_logs_with_warnings()


@cache
def _lock_kernel_calls() -> None:
    """Keep other threads from coming between a call's setting of arguments and its launch.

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
        found = re.finditer(_WARNING, text.partition(_LOG_HEADING)[2] or text)
        has_warning = any(_SAID_OF_EVERY_KERNEL not in line[0] for line in found)
        if has_warning or os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
            report(text)

    cl.compiler_output = compiler_output
