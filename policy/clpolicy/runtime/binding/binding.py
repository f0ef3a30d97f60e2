"""A role on its devices."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import pyopencl as cl

from ...errors import PolicyError
from ..choosing.observation import checked_timeout
from ..opencl import process
from ..opencl.patches import lock_kernel_calls
from .queues import Queues, owner_of, queue_count

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from numpy.typing import DTypeLike, NDArray
    from pyopencl.array import Array
    from pyopencl.tools import MemoryPool

    from ...facts.table import Facts
    from ..mapping.lanes import Lane
    from ..programs.library import Library


@dataclass(frozen=True, eq=False, repr=False)
class Binding:
    """What `roles[name]` gives. It never changes, and stays usable after the role has moved.

    Of a role with several devices, the attributes are those of the first of its `members`. The
    exception is `settings`: reading a setting on which the members differ raises `PolicyError`.
    """

    name: str
    rule: str
    settings: Mapping[str, Any]
    device: cl.Device
    context: cl.Context
    queue: cl.CommandQueue
    queues: Queues
    variants: Mapping[str, Path]
    _facts: Mapping[str, Any]
    _shared: process.SharedContext
    _library: Callable[[], Library]  # made on first use
    _spares: Spares  # owned by the `Resources` of its `Roles`
    _members: tuple[Binding, ...] = ()

    @cached_property
    def facts(self) -> Facts:
        """The device's facts, after corrections."""
        from ...facts.table import Facts  # It is slow to import, and many programs never ask.

        return Facts(**self._facts)

    @property
    def members(self) -> tuple[Binding, ...]:
        """One binding for each of the role's devices, best first."""
        return self._members or (self,)

    @property
    def indices(self) -> tuple[int, int]:
        """The platform and the device, as this process's pyopencl counts them."""
        process.refuse_if_forked()
        if self.device.platform.int_ptr in process.state.unlisted_platforms:
            why = "its driver was loaded directly, so pyopencl does not count it"
            raise PolicyError(f"this device has no indices: {why}; pass on its `context`")
        device, listed = self.device, self.device.platform.get_devices()
        while device not in listed:  # a part of a device counts as its whole
            device = device.parent_device
        return cl.get_platforms().index(device.platform), listed.index(device)

    @property
    def pyopencl_ctx(self) -> str:
        """The text for `PYOPENCL_CTX`. It names the role's devices on the first one's platform."""
        from ...language.selectors import pyopencl_ctx

        return pyopencl_ctx([member.indices for member in self.members])

    @property
    def allocator(self) -> MemoryPool:
        """A memory pool for pyopencl's arrays. It reuses memory only while that is safe."""
        process.refuse_if_forked()
        return self._spares.pool_for(self.queue)

    def kernel(self, name: str) -> cl.Kernel:
        """Return that kernel of the role's programs. Each thread gets an object of its own."""
        return self._library().program_with(name).kernel(name)

    def program(self, name: str, defines: Mapping[str, object] | None = None) -> cl.Program:
        """Return the built program; with `defines`, its first usable source variant, so built."""
        return self._library().program(name, defines or {}).program

    def take(self, array: Array | NDArray[Any]) -> Array:
        """Return a copy of the array on this role, with its values as of now."""
        from ..mapping.arrays import copied_to

        process.refuse_if_forked()
        source = getattr(array, "queue", None)
        if isinstance(source, cl.CommandQueue) and (queues := owner_of(source)):
            # The array's role may have launched a kernel on it through any of its queues.
            queues.finish()
        return copied_to(self.queue, array)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Return a NumPy array in pinned memory, which `map` need not stage."""
        from ..mapping.arrays import pinned_empty

        return pinned_empty(self.queue, shape, dtype)

    def page_locked(self, *arrays: NDArray[Any]) -> AbstractContextManager[None]:
        """Lock NumPy arrays where they lie until the block ends, so that `map` need not stage them.

        Where a driver cannot lock them, or need not, this changes nothing.
        """
        from ..mapping.locking import page_locked

        return page_locked([(member.facts, member.context) for member in self.members], arrays)

    @overload
    def acquire(
        self, wait: Literal[True] = True, *, timeout: None = None
    ) -> AbstractContextManager[Binding]: ...
    @overload
    def acquire(
        self, wait: bool = True, *, timeout: float | None = None
    ) -> AbstractContextManager[Binding | None]: ...
    def acquire(
        self, wait: bool = True, *, timeout: float | None = None
    ) -> AbstractContextManager[Binding | None]:
        """Hold an idle member against every other `acquire` of the process.

        Gives None after `timeout` seconds, or with `wait=False` at once, if all are held. Leaving
        the block finishes the member's queues.
        """
        process.refuse_if_forked()
        lock_kernel_calls()
        return _acquired(self.members, checked_timeout(timeout) if wait else 0)

    def map(
        self,
        work: Callable[..., object],
        inputs: Sequence[NDArray[Any]] = (),
        outputs: Sequence[NDArray[Any]] = (),
        *,
        chunk_rows: int | None = None,
        progress: Callable[[int, int], object] | None = None,
        timeline: str | os.PathLike[str] | None = None,
    ) -> None:
        """Cut the arrays along axis 0 and call `work(lane, *chunks)` on all of the role's devices.

        `work` runs on several threads, and gets pyopencl Arrays, inputs first. They are copies,
        and outputs start as zeros. It writes to the outputs, or returns an array for each.
        `progress(done, total)` counts rows. `timeline` names a file for Perfetto.
        """
        from ..mapping.run import run_map

        run_map(self.members, work, inputs, outputs, chunk_rows, progress, timeline)

    @contextmanager
    def _borrowed_lane(self) -> Iterator[Lane]:
        """Give an idle lane, or a new one. One that met an error is not used again."""
        from ..mapping.lanes import Lane

        lane = self._spares.idle_lane() or Lane(self.context, self.device)
        lane._member = self
        with queue_count(self.context).one_more():
            yield lane
        lane._member = None  # or it would keep the binding, and so itself, alive
        self._spares.keep(lane)

    def __repr__(self) -> str:
        devices = ", ".join(repr(member.facts.name) for member in self.members)
        return f"<Binding {self.name}: {devices} by rule {self.rule!r}>"


class Spares:
    """What a role keeps on one device between uses: idle lanes, and a pool of buffers."""

    def __init__(self) -> None:
        self._lanes: list[tuple[int, Lane]] = []  # This is a heap, by the lanes' ids.
        self._pools: dict[int, MemoryPool] = {}

    def idle_lane(self) -> Lane | None:
        """Take out an idle lane, or return None if there is none.

        Lanes always come in the same order, whichever that is. A job over pinned arrays needs few
        lanes, with large buffers. If it got other lanes each time, all would end up with those.
        """
        from heapq import heappop  # Only `map` needs this, so a bind does not load it.

        try:
            return heappop(self._lanes)[1]
        except IndexError:
            return None

    def keep(self, lane: Lane) -> None:
        from heapq import heappush

        heappush(self._lanes, (id(lane), lane))

    def pool_for(self, queue: cl.CommandQueue) -> MemoryPool:
        from .pool import BufferPool

        if queue.int_ptr not in self._pools:
            self._pools.setdefault(queue.int_ptr, BufferPool(queue))
        return self._pools[queue.int_ptr]

    def free(self) -> None:
        self._lanes.clear()
        for pool in self._pools.values():
            pool.free_held()


@contextmanager
def _acquired(members: Sequence[Binding], timeout: float | None) -> Iterator[Binding | None]:
    from .acquiring import ACQUIRED

    with ACQUIRED.holding([member.facts.hardware for member in members], timeout) as index:
        try:
            yield None if index is None else members[index]
        finally:
            if index is not None:
                members[index].queues.finish()
