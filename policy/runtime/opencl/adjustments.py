"""Changes that binding makes to pyopencl itself, once, for the whole process.

pyopencl builds and launches kernels of its own for array arithmetic, so these faults cannot be
fixed in clpolicy's calls alone.
"""

from __future__ import annotations

import os
import re

import pyopencl as cl

from .launches import lock_kernel_calls

_LOG_HEADING = "succeeded, but said:"
_WARNING = re.compile(r"(?im)(^|[\s:])warning\b[^/\n]*:.*")
_SAID_OF_EVERY_KERNEL = "overriding noinline attribute"  # by NVIDIA's compiler


def adjust_pyopencl(can_write_cache: bool) -> None:
    if not can_write_cache:  # making a kernel would raise
        cl._PYOPENCL_NO_CACHE = True
    lock_kernel_calls()
    _report_only_logs_with_warnings()


def _report_only_logs_with_warnings() -> None:
    """Intel's and NVIDIA's compilers leave a log on every build, and pyopencl warns of any log."""
    report = cl.compiler_output

    def compiler_output(text: str) -> None:
        found = _WARNING.finditer(text.partition(_LOG_HEADING)[2] or text)
        has_warning = any(_SAID_OF_EVERY_KERNEL not in line[0] for line in found)
        if has_warning or os.environ.get("PYOPENCL_COMPILER_OUTPUT"):
            report(text)

    cl.compiler_output = compiler_output
