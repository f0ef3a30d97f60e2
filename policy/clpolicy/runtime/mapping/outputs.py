"""Noticing when `work` computes with the values of an output, which `map` has not brought along.

A *pure output* is an output that is not also an input. Its chunks start as zeros, whatever the
caller's array holds. So `a *= 2` on a pure output would replace the caller's values by zeros, and
so would `return a * 2`. Both raise instead.

A chunk is *blank* until something may have written to it. Every way to write, be it a kernel, a
copy or another library, begins by asking the Array for its buffer. So a `PureOutput` is blank
until its `base_data` is read, other than by a method that is known not to write.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyopencl.array import Array

from .arrays import ArrayError

_Method = Callable[..., Any]


@dataclass
class Usage:
    """What `work` has done so far with one chunk of a pure output, or with a view of it."""

    position: int  # This is the output's index in `outputs`.
    is_blank: bool = True
    was_read_while_blank: bool = False

    def refusal(self) -> ArrayError:
        return ArrayError(
            f"`work` computes with the values of outputs[{self.position}], but an output starts "
            "as zeros. To keep the array's values, pass it as an input too. To start from zeros, "
            "write to it first, as with `total.fill(0)`"
        )


class PureOutput(Array):
    """A chunk of a pure output. pyopencl gives this class to arrays computed from one, too."""

    usage: Usage | None = None  # Only the chunk itself and its views have one.

    @property
    def base_data(self) -> Any:
        if self.usage:
            self.usage.is_blank = False
        return self._buffer

    @base_data.setter
    def base_data(self, buffer: Any) -> None:
        self._buffer = buffer


def _blank_usage(array: object) -> Usage | None:
    """Return the usage of a blank chunk, or None for anything else."""
    if isinstance(array, PureOutput) and array.usage and array.usage.is_blank:
        return array.usage
    return None


def _viewing(method: _Method) -> _Method:
    """Wrap a method that makes a view, so that a view of a blank chunk is blank with it."""

    def view(chunk: PureOutput, *arguments: Any, **keywords: Any) -> Any:
        usage = _blank_usage(chunk)
        result = method(chunk, *arguments, **keywords)
        if usage:
            usage.is_blank = True
            # Indexing with an array gives a copy, and no view.
            if getattr(result, "_buffer", None) is chunk._buffer:
                result.usage = usage
        return result

    return view


def _reading(method: _Method) -> _Method:
    """Wrap an operator that gives a new array, so that its blank operands stay blank."""

    def read(*operands: Any) -> Any:
        usages = [usage for usage in map(_blank_usage, operands) if usage]
        result = method(*operands)
        for usage in usages:
            usage.is_blank = True
            usage.was_read_while_blank = True
        return result

    return read


def _reflected(operator: str) -> _Method:
    """Return the method for `other + chunk` and the like.

    Python asks a subclass first, even where `other` is an Array that would have done the work.
    """
    forward, reflected = getattr(Array, f"__{operator}__"), getattr(Array, f"__r{operator}__")

    def compute(chunk: PureOutput, other: object) -> Any:
        if isinstance(other, Array):
            return forward(other, chunk)
        return reflected(chunk, other)

    return compute


def _updating(operator: str) -> _Method:
    """Return the method for `chunk += other` and the like, which refuses a blank chunk."""
    # An operator that pyopencl cannot do in place falls back to the plain one, as in Python.
    method = getattr(Array, f"__i{operator}__", None) or getattr(Array, f"__{operator}__")

    def update(chunk: PureOutput, other: object) -> Any:
        if usage := _blank_usage(chunk):
            raise usage.refusal()
        return method(chunk, other)

    return update


for _name in ("__getitem__", "reshape", "squeeze", "transpose", "view", "with_queue"):
    setattr(PureOutput, _name, _viewing(getattr(Array, _name)))
for _name in ("__abs__", "__invert__", "__neg__"):
    setattr(PureOutput, _name, _reading(getattr(Array, _name)))
for _name in ("add", "sub", "mul", "truediv", "pow", "and", "or", "xor"):
    setattr(PureOutput, f"__{_name}__", _reading(getattr(Array, f"__{_name}__")))
    setattr(PureOutput, f"__r{_name}__", _reading(_reflected(_name)))
    setattr(PureOutput, f"__i{_name}__", _updating(_name))
