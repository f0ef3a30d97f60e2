"""Change pyopencl itself, once, for the whole process.

`bind_roles` makes three changes, unless its caller passes ``patch_pyopencl=False``:

* Calling a kernel holds a lock, so that threads can share the kernel.
* A build warns only if its log holds a warning.
* pyopencl's caches are turned off if the user's cache folder cannot be written.

pyopencl builds and launches kernels of its own for array arithmetic, and users launch their kernels
through pyopencl. So none of this could be done in clpolicy's own calls alone.

The functions that make a change are wrapped in `cache`, so that each runs only once.
"""

from __future__ import annotations

import os
import re
import threading
from functools import cache, wraps
from typing import Any

import pyopencl as cl

from ..store import is_writable, user_cache_folder

# pyopencl's own words end with this heading, and the compiler's log follows it.
_LOG_HEADING = "succeeded, but said:"
# This matches from the word "warning" to the end of its line, if a colon follows the word before
# any slash does. So the word does not count where it is a part of a path.
_WARNING = r"(?im)(^|[\s:])warning\b[^/\n]*:.*"
# NVIDIA's compiler gives this warning for every kernel.
_MEANINGLESS_WARNING = "overriding noinline attribute"

# A kernel can hold no attribute, and so no lock of its own. Instead, the kernel's address picks one
# of this many locks. The number is a prime, so that aligned addresses spread over all of the locks.
_NUMBER_OF_LOCKS = 251

patching = threading.Lock()  # Hold this lock while changing pyopencl.


def patch_pyopencl() -> None:
    """Make all three changes, unless they have been made."""
    with patching:
        _lock_kernel_calls()
        _patch_building()


def lock_kernel_calls() -> None:
    """Make only the change that lets threads share a kernel, unless it has been made.

    `Binding.acquire` and `watching.py` call this even under ``patch_pyopencl=False``.
    """
    with patching:
        _lock_kernel_calls()


@cache
def _lock_kernel_calls() -> None:
    """Make the call of a kernel atomic.

    A call first sets the kernel's arguments, and then launches the kernel. If another thread came
    between the two, the kernel would run on that thread's arguments. Threads share kernels without
    knowing it, because pyopencl has one kernel per context for each operation on arrays.
    """
    launch = cl.Kernel.__call__
    locks = [threading.RLock() for _ in range(_NUMBER_OF_LOCKS)]

    @wraps(launch)
    def locked_launch(kernel: cl.Kernel, /, *arguments: Any, **keywords: Any) -> cl.Event:
        with locks[id(kernel) % _NUMBER_OF_LOCKS]:
            return launch(kernel, *arguments, **keywords)

    cl.Kernel.__call__ = locked_launch  # type: ignore[method-assign,assignment]


@cache
def _patch_building() -> None:
    # pyopencl stores the Python code that launches each kernel in the cache of pytools. If that
    # cache cannot be written, making a kernel raises.
    if not is_writable(user_cache_folder("pytools")):
        cl._PYOPENCL_NO_CACHE = True
    _report_only_logs_with_warnings()


def _report_only_logs_with_warnings() -> None:
    """Keep pyopencl from warning of a build log that holds no warning.

    pyopencl warns of any log, and Intel's and NVIDIA's compilers leave a log on every build. A user
    who sets ``PYOPENCL_COMPILER_OUTPUT`` has asked for the logs, and still gets all of them.
    """
    report = cl.compiler_output

    def compiler_output(text: str) -> None:
        if _holds_a_warning(text) or os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
            report(text)

    cl.compiler_output = compiler_output


def _holds_a_warning(text: str) -> bool:
    log = text.partition(_LOG_HEADING)[2] or text
    warnings = re.finditer(_WARNING, log)
    return any(_MEANINGLESS_WARNING not in warning.group() for warning in warnings)
