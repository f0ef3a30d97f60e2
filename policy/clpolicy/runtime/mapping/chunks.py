"""The Arrays that `work` gets, which refuse to compute with values that `map` has not brought.

A *pure output* is an output that is not also an input. Its chunks start as zeros, whatever the
caller's array holds. So `a *= 2` or `return a * 2` on a pure output would replace the caller's
values by zeros. Both raise instead. A kernel can still read the zeros, since nothing shows whether
a kernel reads a buffer or writes it.

A chunk of a pure output is *blank* until something may have written to it. Every way to write, be
it a kernel, a copy or another library, begins by asking the Array for its buffer. So a chunk is
blank until its `base_data` is read, other than to make a view.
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


@dataclass
class PureOutput:
    """The state that a chunk of a pure output shares with its views."""

    position: int  # This is the output's index in `outputs`.
    is_blank: bool = True


class Chunk(Array):
    """One chunk of one of the caller's arrays. pyopencl gives this class to results of one, too."""

    pure_output: PureOutput | None = None

    @property
    def base_data(self) -> Any:
        self._count_as_written()
        return self._buffer

    @base_data.setter
    def base_data(self, buffer: Any) -> None:
        self._buffer = buffer

    def setitem(self, *arguments: Any, **keywords: Any) -> None:
        # pyopencl never asks for the buffer of an empty slice, as `chunk[1:]` is in a single row.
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
    """Return a chunk in C order at the start of the buffer, which is None if the chunk is empty."""
    chunk = object.__new__(Chunk)
    vars(chunk).update(_layout(shape, dtype))
    chunk.queue, chunk.context = queue, queue.context
    chunk.dtype = dtype  # The cache takes types as equal whose metadata differ.
    chunk.base_data = buffer
    chunk.events = []
    return chunk


@lru_cache(maxsize=256)
def _layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes of an Array that has this shape and type, but no queue and no buffer.

    Copying them is twenty times as fast as pyopencl's constructor, for which all lanes would wait.
    """
    return vars(Chunk(None, shape, dtype, data=object()))


def blank_output(value: object) -> PureOutput | None:
    """Return the state of a blank chunk, or None for anything else."""
    if isinstance(value, Chunk) and value.pure_output and value.pure_output.is_blank:
        return value.pure_output
    return None


def _viewing(method: _Method) -> _Method:
    """Wrap a method that makes a view, so that a view of a blank chunk is blank with it."""

    def view(chunk: Chunk, *arguments: Any, **keywords: Any) -> Any:
        output = blank_output(chunk)
        result = method(chunk, *arguments, **keywords)
        if output:
            # Making the view has read `base_data`, which was taken for a write. Undo that.
            output.is_blank = True
            # Indexing with an array gives a copy, and no view.
            if getattr(result, "_buffer", None) is chunk._buffer:
                result.pure_output = output
        return result

    return view


def _computing(method: _Method) -> _Method:
    """Wrap a method that reads its operands, so that it refuses a blank one."""

    def compute(*operands: Any, **keywords: Any) -> Any:
        for operand in operands:
            if output := blank_output(operand):
                raise ArrayError(
                    f"`work` computes with the values of outputs[{output.position}], but an "
                    "output starts as zeros. To keep the array's values, pass it as an input too. "
                    "To start from zeros, write to it first, as with `total.fill(0)`"
                )
        return method(*operands, **keywords)

    return compute


def _reflected(operator: str) -> _Method:
    """Return the method for `other + chunk` and the like.

    Python asks a subclass first, even where `other` is an Array that would have done the work.
    """
    forward, reflected = getattr(Array, f"__{operator}__"), getattr(Array, f"__r{operator}__")

    def compute(chunk: Chunk, other: object) -> Any:
        if isinstance(other, Array):
            return forward(other, chunk)
        return reflected(chunk, other)

    return compute


# Chunk inherits these methods from Array. Each is replaced by its wrapped form: first those that
# make a view, and then those that read the chunk's values.
for _name in ("__getitem__", "reshape", "squeeze", "transpose", "view", "with_queue"):
    setattr(Chunk, _name, _viewing(getattr(Chunk, _name)))
for _name in ("__abs__", "__invert__", "__neg__", "astype", "copy", "mul_add"):
    setattr(Chunk, _name, _computing(getattr(Chunk, _name)))
for _operator in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor"):
    for _name in (f"__{_operator}__", f"__i{_operator}__"):
        setattr(Chunk, _name, _computing(getattr(Chunk, _name)))
    setattr(Chunk, f"__r{_operator}__", _computing(_reflected(_operator)))
