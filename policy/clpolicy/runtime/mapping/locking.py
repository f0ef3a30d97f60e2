"""Locking the pages of NumPy arrays where they lie, so that a GPU can copy them directly."""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ...facts.table import Facts
from ..opencl import process
from .arrays import ArrayError, is_pinned

# Their drivers lock the memory under a USE_HOST_PTR buffer. Others may only keep a copy of it.
_LOCKING_VENDORS = ("nvidia", "amd")

_locked_spans: list[range] = []  # the addresses that this process has locked
_lock_of_spans = threading.Lock()


@contextmanager
def page_locked(
    devices: Sequence[tuple[Facts, cl.Context]], arrays: Sequence[NDArray[Any]]
) -> Iterator[None]:
    """Lock the arrays for these devices until the block ends, as far as their drivers will."""
    process.refuse_if_forked()
    for array in arrays:
        if not isinstance(array, np.ndarray):
            raise ArrayError(f"`page_locked` needs NumPy arrays, not {type(array).__name__}")
    contexts = {
        context
        for facts, context in devices
        if facts.vendor in _LOCKING_VENDORS and not facts.unified_memory
    }
    lockable = [a for a in arrays if a.flags.forc and a.nbytes and not is_pinned(a)]
    with ExitStack() as stack:
        with _lock_of_spans:
            for span in _joined(list(map(_span, lockable))):
                # A driver does not count: the first release of a page would unlock it for both.
                if not any(_share_a_page(span, other) for other in _locked_spans):
                    parts = [array for array in lockable if array.ctypes.data in span]
                    _lock(span, all(part.flags.writeable for part in parts), contexts, stack)
        yield


def is_locked(array: NDArray[Any]) -> bool:
    """Whether a contiguous array lies wholly within memory that `page_locked` has locked."""
    own = _span(array)
    return any(own.start in s and own.stop <= s.stop for s in _locked_spans.copy())


def _lock(span: range, is_writeable: bool, contexts: set[cl.Context], stack: ExitStack) -> None:
    """Make a buffer over the memory in each context. No command ever uses these buffers."""
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * len(span)).from_address(span.start))
    access = cl.mem_flags.READ_WRITE if is_writeable else cl.mem_flags.READ_ONLY
    buffers = []
    for context in contexts:
        with suppress(cl.Error):  # then `map` stages the array, as it would have
            buffers.append(cl.Buffer(context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory))
    if buffers:
        _locked_spans.append(span)
        stack.callback(_unlock, span, buffers)


def _unlock(span: range, buffers: list[cl.Buffer]) -> None:
    if not process.state.is_forked_too_late:
        with _lock_of_spans:
            _locked_spans.remove(span)
            for buffer in buffers:
                buffer.release()


def _span(array: NDArray[Any]) -> range:
    return range(array.ctypes.data, array.ctypes.data + array.nbytes)


def _joined(spans: list[range]) -> list[range]:
    """Return the spans, with those that share a page made one."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and _share_a_page(joined[-1], span):
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def _share_a_page(a: range, b: range) -> bool:
    return max(a.start, b.start) // mmap.PAGESIZE <= min(a[-1], b[-1]) // mmap.PAGESIZE
