"""The pyopencl arrays that ``work`` gets, which refuse to compute with values that they lack.

`Binding.map` calls the caller's ``work`` with one *chunk*, or run of rows, of each of the caller's
arrays. `mover.py` makes those chunks with `chunk_over`.

A *pure output* is an output that is not also an input. Its chunks start as zeros, whatever the
caller's array holds. So ``a *= 2`` or ``return a * 2`` on a pure output would replace the caller's
values by zeros. Both raise instead. A kernel can still read the zeros, since nothing shows whether
a kernel reads a buffer or writes it.

A chunk of a pure output is *blank* until something may have written to it. Every way to write, be
it a kernel, a copy or another library, begins by asking the array for its buffer. So a chunk is
blank until its ``base_data`` is read. The exception is a read that only serves to make an *array
view*, such as a slice, which is another array over the same buffer.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from .arrays import ArrayError

_Method = Callable[..., Any]

# The methods of `Array` that make an array view, those that read the array's values, and the binary
# operators. `Chunk` wraps all of them.
_VIEWING_METHODS = ("__getitem__", "reshape", "squeeze", "transpose", "view", "with_queue")
_COMPUTING_METHODS = ("__abs__", "__invert__", "__neg__", "astype", "copy", "mul_add")
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor")


@dataclass
class PureOutput:
    """The state of one chunk of a pure output.

    The chunk's array views share this object, so a write to one of them counts for all.
    """

    position: int  # The output's index in the caller's `outputs`, for the error message.
    is_blank: bool = True


class Chunk(Array):
    """One chunk of one of the caller's arrays.

    pyopencl also gives this class to the results of operations on a chunk. `_wrap_methods` replaces
    many of the inherited methods.
    """

    # This is None unless the array is a chunk of a pure output, or an array view of a blank one.
    pure_output: PureOutput | None = None

    @property
    def base_data(self) -> Any:
        """The buffer, as for any `Array`. Whoever asks for it is assumed to write to it."""
        self._count_as_written()
        return self._buffer

    @base_data.setter
    def base_data(self, buffer: Any) -> None:
        self._buffer = buffer

    def setitem(self, *arguments: Any, **keywords: Any) -> None:
        """Assign to a part of the chunk, which counts as a write even if that part is empty."""
        # pyopencl never asks for the buffer of an empty slice. Without this line, `chunk[1:] = 0`
        # would count as a write only for chunks of more than one row.
        self._count_as_written()
        super().setitem(*arguments, **keywords)

    def __ipow__(self, exponent: Any) -> Chunk:
        # pyopencl lacks this, so `chunk **= 2` would make a new array and leave the chunk as it is.
        self[...] = self**exponent
        return self

    def _count_as_written(self) -> None:
        if self.pure_output:
            self.pure_output.is_blank = False


def chunk_over(
    buffer: cl.Buffer | None, queue: cl.CommandQueue, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Chunk:
    """Return a chunk in C order at the start of ``buffer``, which is None for an empty chunk."""
    # This bypasses pyopencl's constructor, since copying its result is twenty times as fast. That
    # matters because only one thread can run Python at a time, so all others would wait.
    chunk = object.__new__(Chunk)
    vars(chunk).update(_template(shape, dtype))

    chunk.queue = queue
    chunk.context = queue.context
    # The template may have another type, because its cache ignores the metadata of types.
    chunk.dtype = dtype
    chunk.base_data = buffer
    chunk.events = []
    return chunk


@lru_cache(maxsize=256)
def _template(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes of an array that has this shape and type, but no queue or buffer."""
    # Any object as `data` keeps the constructor from allocating a buffer.
    return vars(Chunk(None, shape, dtype, data=object()))


def blank_output(value: object) -> PureOutput | None:
    """Return the state of ``value`` if it is a blank chunk, or None for anything else."""
    if isinstance(value, Chunk) and value.pure_output and value.pure_output.is_blank:
        return value.pure_output
    return None


def _viewing(method: _Method) -> _Method:
    """Wrap a method that makes an array view, so that a blank chunk and its view are both blank."""

    def view(chunk: Chunk, *arguments: Any, **keywords: Any) -> Any:
        output = blank_output(chunk)
        result = method(chunk, *arguments, **keywords)
        if output:
            # Making the view has read `base_data`, which was taken for a write. Undo that.
            output.is_blank = True
            # Indexing with an array gives a copy in a new buffer, which shares no state.
            if getattr(result, "_buffer", None) is chunk._buffer:
                result.pure_output = output
        return result

    return view


def _computing(method: _Method) -> _Method:
    """Wrap a method that reads its operands, so that it raises `ArrayError` if one is blank."""

    def compute(*operands: Any, **keywords: Any) -> Any:
        for operand in operands:
            output = blank_output(operand)
            if output:
                raise ArrayError(
                    f"`work` computes with the values of outputs[{output.position}], but an "
                    "output starts as zeros. To keep the array's values, pass it as an input too. "
                    "To start from zeros, write to it first, as with `total.fill(0)`"
                )
        return method(*operands, **keywords)

    return compute


def _reflected(operator: str) -> _Method:
    """Return the method for an operator with the chunk on its right, as in ``other + chunk``.

    Because `Chunk` is a subclass, Python asks it first even if ``other`` is a plain `Array`. The
    method then does what ``other`` would have done.
    """
    forward = getattr(Array, f"__{operator}__")
    reflected = getattr(Array, f"__r{operator}__")

    def compute(chunk: Chunk, other: object) -> Any:
        if isinstance(other, Array):
            return forward(other, chunk)
        return reflected(chunk, other)

    return compute


def _wrap_methods() -> None:
    """Replace the methods of `Chunk` that make an array view or read values by wrapped forms."""
    for name in _VIEWING_METHODS:
        setattr(Chunk, name, _viewing(getattr(Chunk, name)))
    for name in _COMPUTING_METHODS:
        setattr(Chunk, name, _computing(getattr(Chunk, name)))

    # Each operator has three methods: for `chunk + x`, for `chunk += x` and for `x + chunk`.
    for operator in _OPERATORS:
        for name in (f"__{operator}__", f"__i{operator}__"):
            setattr(Chunk, name, _computing(getattr(Chunk, name)))
        setattr(Chunk, f"__r{operator}__", _computing(_reflected(operator)))


_wrap_methods()
