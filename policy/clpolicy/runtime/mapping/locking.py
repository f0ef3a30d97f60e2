"""Lock the pages of NumPy arrays where they lie, for `Binding.page_locked`.

A card can copy directly only from memory that the system cannot page out. Such memory is called
*pinned* here if the driver has allocated it, and *locked* if it is the caller's own. `call.py` asks
`is_locked` whether `Binding.map` can copy an array directly.

OpenCL has no call that locks memory. But some drivers lock the memory under a buffer that is made
with ``USE_HOST_PTR``, for as long as that buffer exists. So this module makes such buffers, and
never uses them.

A *span* is a range of addresses. Locking works on whole pages, so two spans conflict if they have
bytes on one page, even if they do not overlap.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ...facts.table import Facts
from ..opencl import process
from .arrays import ArrayError, is_pinned

# The drivers of these vendors lock the memory. Other drivers may only keep a copy of it.
_LOCKING_VENDORS = ("nvidia", "amd")

# The spans that this process has locked. A thread must hold the mutex to change the list.
_locked_spans: list[range] = []
_spans_mutex = threading.Lock()


@contextmanager
def page_locked(
    devices: Sequence[tuple[Facts, cl.Context]], arrays: Sequence[NDArray[Any]]
) -> Iterator[None]:
    """Lock ``arrays`` for ``devices`` until the block ends, as far as their drivers will.

    An array that cannot be locked is passed over, because it still works, only more slowly. Raises
    `ArrayError` if one of ``arrays`` is not a NumPy array.
    """
    process.refuse_if_forked()
    for array in arrays:
        if not isinstance(array, np.ndarray):
            raise ArrayError(f"`page_locked` needs NumPy arrays, not {type(array).__name__}")

    # A device that shares the host's memory has no bus to copy over, and so gains nothing.
    contexts = set()
    for facts, context in devices:
        if facts.vendor in _LOCKING_VENDORS and not facts.unified_memory:
            contexts.add(context)

    lockable = []
    for array in arrays:
        is_contiguous = array.flags.forc
        if is_contiguous and array.nbytes and not is_pinned(array):
            lockable.append(array)

    with ExitStack() as unlocks:
        with _spans_mutex:
            for span in _merged_spans(lockable):
                # A driver does not count how often a page is locked. If two `with` blocks locked
                # one page, the first block to end would unlock it for both.
                if any(_share_a_page(span, other) for other in _locked_spans):
                    continue
                arrays_in_span = [array for array in lockable if array.ctypes.data in span]
                is_writeable = all(array.flags.writeable for array in arrays_in_span)
                _lock(span, is_writeable, contexts, unlocks)
        yield


def is_locked(array: NDArray[Any]) -> bool:
    """Return True if a contiguous array lies wholly within memory that `page_locked` has locked."""
    span = _span_of(array)
    # Another thread may change the list meanwhile, so go through a copy.
    locked_spans = _locked_spans.copy()
    return any(span.start in locked and span.stop <= locked.stop for locked in locked_spans)


def _lock(span: range, is_writeable: bool, contexts: set[cl.Context], unlocks: ExitStack) -> None:
    """Make a buffer over ``span`` in each context, and have ``unlocks`` release those buffers.

    The caller must hold `_spans_mutex`.
    """
    c_bytes = (ctypes.c_uint8 * len(span)).from_address(span.start)
    memory = np.ctypeslib.as_array(c_bytes)
    access = cl.mem_flags.READ_WRITE if is_writeable else cl.mem_flags.READ_ONLY

    buffers = []
    for context in contexts:
        # If the driver refuses, `Binding.map` copies the array as it would have without the block.
        with suppress(cl.Error):
            buffers.append(cl.Buffer(context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory))

    if buffers:
        _locked_spans.append(span)
        unlocks.callback(_unlock, span, buffers)


def _unlock(span: range, buffers: list[cl.Buffer]) -> None:
    # A process that was forked inside the block must not call a driver, which would hang there.
    if process.state.is_forked_too_late:
        return

    with _spans_mutex:
        _locked_spans.remove(span)
        for buffer in buffers:
            buffer.release()


def _span_of(array: NDArray[Any]) -> range:
    """Return the addresses of a contiguous array."""
    return range(array.ctypes.data, array.ctypes.data + array.nbytes)


def _merged_spans(arrays: Sequence[NDArray[Any]]) -> list[range]:
    """Return the arrays' spans in ascending order, with those that share a page made into one."""
    merged: list[range] = []
    for span in sorted(map(_span_of, arrays), key=attrgetter("start")):
        if merged and _share_a_page(merged[-1], span):
            previous = merged[-1]
            merged[-1] = range(previous.start, max(previous.stop, span.stop))
        else:
            merged.append(span)
    return merged


def _share_a_page(one: range, other: range) -> bool:
    """Return True if some page holds bytes of both spans. Neither span may be empty."""
    later_first_page = max(one.start, other.start) // mmap.PAGESIZE
    earlier_last_page = min(one[-1], other[-1]) // mmap.PAGESIZE
    return later_first_page <= earlier_last_page
