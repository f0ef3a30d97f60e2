"""A *lane*: a queue with its buffers, through which one thread of `map` sends one chunk at a time.

A binding keeps its idle lanes between calls, so that a later call makes no queue and no buffer.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyopencl as cl

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ..binding.binding import Binding
    from ..programs.building import BuiltProgram


@dataclass
class LaneBuffers:
    """What a lane keeps from one call of `map` to the next. The keys are positions of operands."""

    on_device: dict[int, cl.Buffer] = field(default_factory=dict)
    stages: dict[int, NDArray[np.uint8]] = field(default_factory=dict)
    copy_kernels: dict[str, cl.Kernel] = field(default_factory=dict)  # These are by name.


class Lane:
    """What `work` launches with in `map`. `rows` is the slice of the chunk in hand."""

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context, self.queue = context, cl.CommandQueue(context, device)
        self.rows = slice(0, 0)
        self.buffers = LaneBuffers()
        self._member: Binding | None = None
        self._kernels: dict[tuple[BuiltProgram, str], cl.Kernel] = {}

    @property
    def member(self) -> Binding:
        """The binding of this lane's device, for its facts, settings and programs."""
        assert self._member is not None, "a lane is valid only inside `work`"
        return self._member

    def kernel(self, name: str) -> cl.Kernel:
        """Return that kernel of the role's programs, for this lane alone."""
        key = self.member._library().program_with(name), name
        if key not in self._kernels:
            self._kernels[key] = key[0].new_kernel(name)
        return self._kernels[key]

    def __repr__(self) -> str:
        return f"<Lane at rows {self.rows.start}:{self.rows.stop}>"
