"""What `map` needs of a device, and the queue and buffers that one of its threads works with."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import pyopencl as cl

from ...facts.table import Facts
from ..opencl.contexts import SharedContext

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Channel:
    """A queue with its buffers, through which one thread sends one chunk at a time.

    It is kept between calls of `map`. The user sees it as a `Lane`, which adds the role's kernels.
    """

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.queue = cl.CommandQueue(context, device)
        self.rows = slice(0, 0)
        self.context = context
        # Both are by the operand's position in the job.
        self.device_buffers: dict[int, cl.Buffer] = {}
        self.staging_buffers: dict[int, NDArray[Any]] = {}


class MapDevice(NamedTuple):
    """One of the devices that a call of `map` runs on."""

    facts: Facts
    shared: SharedContext
    finish_queues: Callable[[], None]
    borrow_channel: Callable[[], AbstractContextManager[Channel]]
