"""`Lane`, the public object that `Binding.map` passes to the caller's ``work``.

A *lane* is a queue with its buffers, through which one thread sends one chunk at a time. A *chunk*
is a run of rows of the caller's arrays. `run.py` borrows a lane from a binding for each of its
threads. The binding keeps its idle lanes between calls, so that a later call makes no queue and no
buffer.

This module stands apart because both `run.py` and the modules that it imports need the class.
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
    """What a lane keeps from one call of `Binding.map` to the next. `channels.py` fills it."""

    # The buffers that hold the chunks, by the index of the array in the call.
    on_device: dict[int, cl.Buffer] = field(default_factory=dict)
    # The pinned host memory through which chunks are copied, by the same index.
    stages: dict[int, NDArray[np.uint8]] = field(default_factory=dict)
    # The kernels with which a CPU copies chunks, by name.
    copy_kernels: dict[str, cl.Kernel] = field(default_factory=dict)


class Lane:
    """The queue and the device on which ``work`` handles one chunk in `Binding.map`.

    `Binding.map` runs several threads for each device, and each thread has a lane of its own. The
    lane is the first argument of ``work``, and is valid only during that call::

        def work(lane, a, b):
            return lane.kernel("twice")(lane.queue, (a.size,), None, a.data, b.data)

    The devices of a role can differ in their contexts, programs and settings. So inside ``work``,
    take those from the lane and from its `member`, and not from the role's binding.
    """

    #: The ``pyopencl.CommandQueue`` on which to launch the work for this chunk. It is in order, and
    #: no other lane uses it.
    queue: cl.CommandQueue
    #: The rows of the whole arrays that this chunk holds, as a ``slice`` of axis 0. For example,
    #: ``lane.rows.start`` is the index of the chunk's first row.
    rows: slice

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.context = context
        self.queue = cl.CommandQueue(context, device)
        self.rows = slice(0, 0)
        self.buffers = LaneBuffers()
        # `Binding._borrowed_lane` sets this for as long as the lane is in use.
        self._member: Binding | None = None
        # The program is a part of the key because a lane outlasts a reload or a change of settings,
        # after which the same name means another kernel.
        self._kernels: dict[tuple[BuiltProgram, str], cl.Kernel] = {}

    @property
    def member(self) -> Binding:
        """The `Binding` of this lane's device, which is one of the role's `Binding.members`.

        Use it for the device's own settings and facts, and to bring further data there with
        `Binding.take`. The lanes of a member run at the same time, so they must only read data that
        they share.
        """
        assert self._member is not None, "a lane is valid only inside `work`"
        return self._member

    def kernel(self, name: str) -> cl.Kernel:
        """Return the kernel called ``name`` from the role's programs, built for this lane's device.

        The ``pyopencl.Kernel`` belongs to this lane alone, and is kept for its later chunks. Raises
        `PolicyError` if none of the programs that the role lists has such a kernel.
        """
        program = self.member._library().program_with(name)
        key = (program, name)
        if key not in self._kernels:
            self._kernels[key] = program.new_kernel(name)
        return self._kernels[key]

    def __repr__(self) -> str:
        return f"<Lane at rows {self.rows.start}:{self.rows.stop}>"
