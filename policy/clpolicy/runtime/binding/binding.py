"""`Binding`, the public class that gives a program the OpenCL objects of one role.

A *role* is a named need for devices in a policy, and a *member* is a role on one of its devices.
Each member has a binding. A role with one device is represented by that member's binding. A role
with several devices has a further binding, which copies the first member's and lists all members.
`resources.py` makes both kinds.

A *lane* is a queue with its buffers, through which one thread of `Binding.map` sends its *chunks*,
which are runs of rows of the caller's arrays. A *variant* is one of the alternative sources or
binaries that a policy lists for a program. A *lease* reserves a device for one process.

Every bind imports this module, so it must load quickly. That is why most methods import the code
that does their work only when they are called.
"""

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
    """One role on the devices that were chosen for it, with its context, queues and programs.

    Get a binding by looking its role up in `Roles`::

        compute = bind_roles("policy.yaml")["compute"]
        array = compute.take(np.arange(4, dtype=np.int32))
        compute.kernel("scale")(compute.queue, array.shape, None, array.data)

    A binding never changes. When its role moves to another device, `Roles` gets a new binding and
    the old binding stays usable. So look the role up once for each piece of work. Several threads
    can use one binding with no lock of their own.

    A role with several devices has a binding for each device, in `members`. The attributes of the
    role's own binding are those of its first member. The exception is `settings`: reading a setting
    on which the members differ raises `PolicyError`.
    """

    #: The name of the role.
    name: str
    #: The name of the rule under which the device was chosen.
    rule: str
    #: The settings that the policy gives the role on this device. They are read-only at every
    #: depth. If the role's devices differ in a setting, read that setting from one of `members`.
    settings: Mapping[str, Any]
    #: The ``pyopencl.Device``.
    device: cl.Device
    #: The ``pyopencl.Context``. A buffer can be used only in the context that it was made in, and
    #: each device has a context of its own unless the role names a ``context``. Use `take` to
    #: bring an array over from another context.
    context: cl.Context
    #: The role's ``pyopencl.CommandQueue``. If it has several, this is the first of `queues`.
    queue: cl.CommandQueue
    #: All of the role's queues on this device, by name and by position.
    queues: Queues
    #: For each program that the role lists, the path of the variant that was loaded. For a variant
    #: of several files, it is the path of the first file. For an inline ``source``, it is a path
    #: whose name is ``<source>``.
    variants: Mapping[str, Path]

    # The fields of `facts` as plain values, which is how the cache keeps them between starts.
    _facts: Mapping[str, Any]
    # The context, with the locks and the built programs that all its bindings share.
    _shared: process.SharedContext
    # Returns the role's programs on this device. The first call makes the library.
    _library: Callable[[], Library]
    # Idle lanes and pooled buffers. They belong to the `Resources` that made this binding.
    _spares: Spares
    # This is empty in the binding of a single member.
    _members: tuple[Binding, ...] = ()

    @cached_property
    def facts(self) -> Facts:
        """The device's `Facts`, such as its name and its memory, after any ``corrections``."""
        from ...facts.table import Facts  # It is slow to import, and many programs never ask.

        return Facts(**self._facts)

    @property
    def members(self) -> tuple[Binding, ...]:
        """One binding for each of the role's devices, best first.

        For a role with one device, the tuple holds just this binding.
        """
        return self._members or (self,)

    @property
    def indices(self) -> tuple[int, int]:
        """The index of the platform and the index of the device, for software that wants numbers.

        They are positions in this process's ``pyopencl.get_platforms()`` and in that platform's
        ``get_devices()``. A sub-device has the indices of the device that it is a part of.

        Raises `PolicyError` if clpolicy loaded the device's driver directly, because pyopencl then
        does not list its platform. Pass `context` to the other software instead.
        """
        process.refuse_if_forked()
        if self.device.platform.int_ptr in process.state.unlisted_platforms:
            why = "its driver was loaded directly, so pyopencl does not count it"
            raise PolicyError(f"this device has no indices: {why}; pass on its `context`")

        listed_devices = self.device.platform.get_devices()
        device = self.device
        while device not in listed_devices:
            device = device.parent_device
        return cl.get_platforms().index(device.platform), listed_devices.index(device)

    @property
    def pyopencl_ctx(self) -> str:
        """The value of the variable ``PYOPENCL_CTX`` that selects the role's devices.

        That variable can name only one platform, so the text leaves out any device that is not on
        the platform of the first member. Raises `PolicyError` where `indices` does.
        """
        from ...language.selectors import pyopencl_ctx

        return pyopencl_ctx([member.indices for member in self.members])

    @property
    def allocator(self) -> MemoryPool:
        """A ``pyopencl.tools.MemoryPool`` that reuses memory only while that is safe.

        Pass it to pyopencl wherever an array is made::

            a = pyopencl.array.empty(compute.queue, 1000, "float32", allocator=compute.allocator)

        With two queues, an upload could overwrite a reused block before a pending kernel has read
        it. So the allocator pools only while its context has exactly one queue, and that queue is
        in order. Otherwise it gives plain buffers, which are slower to make and always safe.

        The queues of all roles in the process count, and so do the queues of a running `map`.
        clpolicy cannot see a queue that you make yourself, so do not use pooled arrays on one.
        """
        process.refuse_if_forked()
        return self._spares.pool_for(self.queue)

    def kernel(self, name: str) -> cl.Kernel:
        """Return the kernel called ``name`` from the programs that the role lists.

        If several of those programs have such a kernel, the first program wins. Each thread gets a
        ``pyopencl.Kernel`` of its own and keeps it, so this call is cheap enough for every launch::

            compute.kernel("scale")(compute.queue, array.shape, None, array.data)

        Raises `PolicyError` if there is no such kernel. The kernel itself raises `PolicyError` if
        it is given a buffer of another context.
        """
        return self._library().program_with(name).kernel(name)

    def program(self, name: str, defines: Mapping[str, object] | None = None) -> cl.Program:
        """Return the policy's program called ``name``, built for this device.

        The role need not list the program. Each program is built only once, from the text that
        `bind_roles` or the last `Roles.reload` has read.

        ``defines`` maps the names of macros to numbers, flags or texts. With ``defines``, the
        program is built from its first usable source variant, with those macros defined::

            program = compute.program("filters", defines={"OFFSET": 1})

        Raises `PolicyError` if the policy has no such program, and `BuildError` if none of the
        program's variants can be built for the device.
        """
        return self._library().program(name, defines or {}).program

    def take(self, array: Array | NDArray[Any]) -> Array:
        """Copy a NumPy or pyopencl array to this device, and return the copy as a pyopencl array.

        Use this to upload an array, or to bring one over from another role or member, or from
        before a `Roles.switch`. If ``array`` is on a role, the call first waits for that role's
        queues, so the copy holds the results of all that was launched on them.

        An array that is already on this device is copied too, so that a program does the same
        wherever its roles are placed. The copy is in C order, except that a pyopencl array in
        Fortran order keeps that order.

        Raises a `PolicyError` that is also a ``ValueError`` if ``array`` is of another kind, is a
        masked array or holds Python objects.
        """
        from ..mapping.arrays import copied_to

        process.refuse_if_forked()
        source_queue = getattr(array, "queue", None)
        if isinstance(source_queue, cl.CommandQueue):
            # The array's role may have launched a kernel on it through any of its queues.
            source_queues = owner_of(source_queue)
            if source_queues:
                source_queues.finish()
        return copied_to(self.queue, array)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Return a new NumPy array in pinned host memory, which is the fastest to transfer.

        ``shape`` and ``dtype`` are as for ``numpy.empty``, and the values are not initialized.
        `map` copies straight between such an array and a card. An ordinary array takes a further
        copy, through a pinned buffer.

        Raises a `PolicyError` that is also a ``ValueError`` if a length is negative, if ``dtype``
        holds Python objects, or if the driver cannot allocate the memory.
        """
        from ..mapping.arrays import pinned_empty

        return pinned_empty(self.queue, shape, dtype)

    def page_locked(self, *arrays: NDArray[Any]) -> AbstractContextManager[None]:
        """Lock existing NumPy arrays in memory for a ``with`` block, to make `map` faster.

        Inside the block, `map` copies straight between a card and ``arrays`` or their contiguous
        views, as it does for an array from `empty`. Locking takes time, so it pays only for arrays
        that are mapped several times::

            with compute.page_locked(a, b):
                for _ in range(10):
                    compute.map(work, [a], [b])

        The block changes nothing on a device that shares the host's memory, on drivers other than
        NVIDIA's and AMD's, or where the driver refuses. It also passes over an array that is not
        contiguous, or that shares a page with an array that another block has locked.

        Entering the block raises a `PolicyError` that is also a ``ValueError`` if an argument is
        not a NumPy array.
        """
        from ..mapping.locking import page_locked

        devices = [(member.facts, member.context) for member in self.members]
        return page_locked(devices, arrays)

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
        """Give the calling thread one of the role's devices to itself, for a ``with`` block.

        The block gets the binding of the first of `members` that is idle::

            with compute.acquire() as member:
                total = member.take(values).get().sum()

        Until the block ends, no other `acquire` in this process gets the same hardware, whatever
        its role. Threads are served in the order in which they asked. Leaving the block waits for
        the member's queues to finish. To keep other processes off a device, use a lease.

        If all devices are held, the call waits for one. The block gets None instead of a binding
        once ``timeout`` seconds have passed, or at once with ``wait=False``.

        Raises `PolicyError` if ``timeout`` is negative or not a number, or if the thread would wait
        forever because it holds all of the role's devices itself.
        """
        process.refuse_if_forked()
        lock_kernel_calls()
        seconds = checked_timeout(timeout) if wait else 0
        return _acquired(self.members, seconds)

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
        """Run ``work`` over NumPy arrays in chunks, on all of the role's devices.

        ``inputs`` and ``outputs`` are lists of arrays of one length. They are cut along axis 0 into
        chunks of rows. Transfers overlap kernels, and faster devices take more rows. The call
        starts after all that is pending on the role's queues, and returns when ``outputs`` are
        filled::

            def work(lane, a, b):
                return lane.kernel("twice")(lane.queue, (a.size,), None, a.data, b.data)

            compute.map(work, inputs=[a], outputs=[b])

        ``work`` is called once for each chunk, on several threads at a time. It gets a `Lane`, and
        then a pyopencl array for each input and each output. Those arrays are in C order, and are
        valid only during that call.

        * The inputs are copies, which ``work`` may use as scratch space.
        * The outputs start as zeros. ``work`` either writes to them, or returns a pyopencl or NumPy
          array of the same shape for each output.
        * To update an array, pass it both as an input and as an output. ``work`` then gets one
          chunk in both places, which holds the array's values.

        ``chunk_rows`` fixes the number of rows in a chunk, which otherwise follows each device's
        speed. ``progress(done, total)`` is called with counts of rows after each chunk, by one
        thread at a time. ``timeline`` is the path of a trace file to write, which shows in Perfetto
        when each transfer and kernel ran.

        If a device fails, its chunks go to the other devices with a `PolicyWarning`. If all devices
        fail, pyopencl's error is raised. Any other exception from ``work`` or ``progress``, or
        Ctrl-C, stops the call and is raised. The outputs are then partly written.

        Raises a `PolicyError` that is also a ``ValueError`` for arrays that cannot be used, such as
        arrays of unequal lengths, or an output that is read-only or overlaps another array. It is
        also raised if ``work`` returns arrays that do not match the outputs, or does arithmetic
        with an output before writing to it.
        """
        from ..mapping.run import run_map

        run_map(self.members, work, inputs, outputs, chunk_rows, progress, timeline)

    @contextmanager
    def _borrowed_lane(self) -> Iterator[Lane]:
        """Lend a thread of `map` an idle lane on this member's device, or else a new lane.

        The lane is kept for later calls only if the block ends without an error.
        """
        from ..mapping.lanes import Lane

        lane = self._spares.take_idle_lane() or Lane(self.context, self.device)
        lane._member = self
        with queue_count(self.context).one_more():
            yield lane

        # The binding refers to its idle lanes. A reference back would form a cycle, and so keep the
        # lane and its buffers alive after the binding was dropped.
        lane._member = None
        self._spares.keep_lane(lane)

    def __repr__(self) -> str:
        devices = ", ".join(repr(member.facts.name) for member in self.members)
        return f"<Binding {self.name}: {devices} by rule {self.rule!r}>"


class Spares:
    """What a role keeps on one device between uses: idle lanes, and a pool of buffers.

    Threads use these methods at the same time, without a lock. Each change is therefore a single
    operation on a list or a dictionary.
    """

    def __init__(self) -> None:
        # A heap of the idle lanes, as pairs of `id(lane)` and the lane.
        self._lanes: list[tuple[int, Lane]] = []
        self._pools: dict[int, MemoryPool] = {}  # The key is the handle of the pool's queue.

    def take_idle_lane(self) -> Lane | None:
        """Take out an idle lane, or return None if there is none.

        A call of `map` over pinned arrays needs few lanes, with large buffers. If each call got
        other lanes, every lane would end up holding large buffers. So lanes are handed out in a
        fixed order, and that of their `id` is as good as any.
        """
        from heapq import heappop  # Only `map` needs this, so a bind does not load it.

        try:
            _, lane = heappop(self._lanes)
        except IndexError:
            return None
        return lane

    def keep_lane(self, lane: Lane) -> None:
        """Keep a lane that has become idle, so that a later call of `map` need not make one."""
        from heapq import heappush

        heappush(self._lanes, (id(lane), lane))

    def pool_for(self, queue: cl.CommandQueue) -> MemoryPool:
        """Return the pool that allocates on ``queue``. The first call makes it."""
        from .pool import BufferPool

        if queue.int_ptr not in self._pools:
            # If two threads get here together, `setdefault` makes both of them use the first pool.
            self._pools.setdefault(queue.int_ptr, BufferPool(queue))
        return self._pools[queue.int_ptr]

    def free(self) -> None:
        """Drop the idle lanes and the pools' unused blocks. They are made again when needed."""
        self._lanes.clear()
        for pool in self._pools.values():
            pool.free_held()


@contextmanager
def _acquired(members: Sequence[Binding], timeout: float | None) -> Iterator[Binding | None]:
    """Hold the hardware of an idle member and yield that member, or yield None on a timeout."""
    from .acquiring import ACQUIRED

    cards = [member.facts.hardware for member in members]
    with ACQUIRED.holding(cards, timeout) as index:
        if index is None:
            yield None
            return

        try:
            yield members[index]
        finally:
            # The device is not idle until its commands have run, so wait before giving it back.
            members[index].queues.finish()
