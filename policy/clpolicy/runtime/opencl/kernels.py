"""Refusing to launch a kernel on a buffer of another context.

A buffer belongs to the context that it was made in. OpenCL does not require a driver to check
that, and most drivers do not: they accept the buffer, and then crash or compute with other data.

`Binding.kernel` gives a `CheckedKernel`. Inside the `work` of `map` and `tune`, `watching.py`
makes the same check for every kernel.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import pyopencl as cl

from ...errors import PolicyError
from ...text import quote
from .process import state

# pyopencl generates and caches Python code for each new kernel, which threads must not do at once.
making_kernels = threading.Lock()


class CheckedKernel(cl.Kernel):
    """A kernel that raises `PolicyError` when it is given a buffer of another context.

    The check adds a few microseconds to a launch. So it is left out while all roles of the process
    have had one and the same context, since none of their arrays can then be in the wrong one.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> cl.Event:
        if len(state.context_handles) > 1:
            refuse_foreign_buffers(self, arguments)
        return super().__call__(*arguments, **keywords)

    def set_args(self, *arguments: Any) -> None:
        if len(state.context_handles) > 1:
            refuse_foreign_buffers(self, arguments)
        super().set_args(*arguments)

    def set_arg(self, arg_index: int, arg: Any) -> None:
        if len(state.context_handles) > 1:
            refuse_foreign_buffers(self, [arg])
        super().set_arg(arg_index, arg)


def refuse_foreign_buffers(kernel: cl.Kernel, arguments: Iterable[object]) -> None:
    """Raise `PolicyError` if any of a kernel's arguments lies in another context than it."""
    context = kernel.get_info(cl.kernel_info.CONTEXT)
    for argument in arguments:
        # The kernels of pyopencl's arithmetic are given whole Arrays.
        memory = getattr(argument, "base_data", argument)
        if not isinstance(memory, cl.MemoryObjectHolder):
            continue
        if memory.get_info(cl.mem_info.CONTEXT) != context:
            raise PolicyError(
                f"the kernel {quote(kernel.function_name)} was given a buffer of another context, "
                "which its device cannot read. In the `work` of `map`, copy the array with "
                "`lane.member.take(array)`, and launch `lane.kernel(name)` or a kernel that was "
                "made in `lane.member.context`. For arithmetic, add `.with_queue(lane.queue)` to "
                "the copy. Elsewhere, use `take` and `kernel` of one and the same binding"
            )
