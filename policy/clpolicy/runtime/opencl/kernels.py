"""Refuse to launch a kernel on a buffer of another context.

A buffer belongs to the context that it was made in. OpenCL does not require a driver to check
that, and most drivers do not: they accept the buffer, and then crash or compute with other data.

The kernels that users get from `Binding.kernel` are of the class `CheckedKernel`. `map` and `tune`
call a function of the user's, named ``work``. Inside that function `watching.py` tests the buffers
of every kernel, whoever made the kernel.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

import pyopencl as cl

from ...errors import PolicyError
from ...text import quote
from .process import state

# Hold this lock while making a kernel. pyopencl generates and caches Python code for each new
# kernel, and two threads must not do that at once.
making_kernels = threading.Lock()


class CheckedKernel(cl.Kernel):
    """A kernel that raises `PolicyError` when it is given a buffer of another context.

    The test adds a few microseconds to a launch. So the test is left out as long as all roles of
    the process have had the same context, since none of their arrays can then be in a wrong one.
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
    """Raise `PolicyError` if a buffer among the ``arguments`` is not of the kernel's context."""
    context = kernel.get_info(cl.kernel_info.CONTEXT)
    for argument in arguments:
        # pyopencl's arithmetic passes a whole `Array` to its kernels, and not the array's buffer.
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
