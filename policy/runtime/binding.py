"""A role on its devices."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import pyopencl as cl

from ..facts.table import Facts
from .drivers.startup import refuse_if_forked
from .leases import lease
from .programs.library import Library
from .queues import Queues

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from numpy.typing import DTypeLike, NDArray
    from pyopencl.array import Array

    from .mapping.lanes import Lane


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Binding:
    """What `roles[name]` gives. It never changes, and stays usable after the role has moved.

    Of a role with several devices, the attributes are those of the first of its `members`.
    """

    name: str
    facts: Facts
    rule: str
    settings: Mapping[str, Any]
    device: cl.Device
    context: cl.Context
    queue: cl.CommandQueue
    queues: Queues
    variants: Mapping[str, Path]
    _library: Library
    _idle_lanes: list[Lane]  # kept between calls of `map`, for their queues and buffers
    _members: tuple[Binding, ...] = ()

    @property
    def members(self) -> tuple[Binding, ...]:
        """One binding for each of the role's devices, best first."""
        return self._members or (self,)

    def kernel(self, name: str) -> cl.Kernel:
        """That kernel of the role's programs. Each thread gets an object of its own."""
        return self._library.home_of(name).kernel(name)

    def program(self, name: str, defines: Mapping[str, object] | None = None) -> cl.Program:
        """The built program. With `defines`, its first usable source variant, with those macros."""
        return self._library.program(name, defines or {}).program

    def take(self, array: Array | NDArray[Any]) -> Array:
        """The array on this role, after the work pending on it. Copied only across contexts."""
        from .arrays import moved_to

        return moved_to(self.queue, array)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """A NumPy array in pinned memory, which `map` need not stage."""
        from .arrays import pinned_empty

        return pinned_empty(self.queue, shape, dtype)

    @overload
    def acquire(self, wait: Literal[True] = True) -> AbstractContextManager[Binding]: ...

    @overload
    def acquire(self, wait: bool) -> AbstractContextManager[Binding | None]: ...

    def acquire(self, wait: bool = True) -> AbstractContextManager[Binding | None]:
        """Hold an idle member against every other `acquire` of the process.

        With `wait=False`, gives None if all are held. Leaving the block finishes its queues.
        """
        refuse_if_forked()
        return _acquired(self.members, wait)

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

        `work` runs on several threads, and gets pyopencl Arrays, inputs first. It must not write
        to inputs. `progress(done, total)` counts rows. `timeline` names a file for Perfetto.
        """
        from .mapping.run import run_map

        run_map(self.members, work, inputs, outputs, chunk_rows, progress, timeline)

    def __repr__(self) -> str:
        devices = ", ".join(repr(member.facts.name) for member in self.members)
        return f"<Binding {self.name}: {devices} by rule {self.rule!r}>"


@contextmanager
def _acquired(members: Sequence[Binding], wait: bool) -> Iterator[Binding | None]:
    with lease([member.facts.hardware for member in members], wait) as index:
        try:
            yield None if index is None else members[index]
        finally:
            if index is not None:
                members[index].queues.finish()
