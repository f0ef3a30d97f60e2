"""The arrays of one call of `map`, checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import ArrayError, is_pinned, native
from .locking import is_locked

_MOST_OVERLAP_WORK = 100_000
_ENOUGH_ALIGNMENT = 16  # what NumPy gives, and a float4 needs


class Operand(NamedTuple):
    """One input or output array, with what decides how it reaches a device."""

    array: NDArray[Any]
    dtype: np.dtype[Any]  # as the device sees it
    row_bytes: int
    is_output: bool
    is_plain: bool  # its own memory can be handed to a driver
    is_pinned: bool
    alignment: int  # CPU drivers use an address as it is, and a vector type faults on a bad one

    @property
    def is_aligned(self) -> bool:
        """Whether every row starts on the alignment. If the first does, all do."""
        return self.array.ctypes.data % self.alignment == 0


def operands_of(inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> list[Operand]:
    """Return the inputs, then the outputs. Raises `ArrayError` if they cannot be mapped."""
    if isinstance(inputs, np.ndarray) or isinstance(outputs, np.ndarray):
        raise ArrayError("`inputs` and `outputs` are lists of arrays: write [array]")
    given = {f"inputs[{index}]": array for index, array in enumerate(inputs)}
    written = {f"outputs[{index}]": array for index, array in enumerate(outputs)}
    arrays = given | written
    if not arrays:
        raise ArrayError("`map` needs at least one array")
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            raise ArrayError(f"{name} must be a NumPy array, not {type(array).__name__}")
        if array.ndim == 0:
            raise ArrayError(f"{name} has no axis to cut along")
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ArrayError(f"the arrays must have one length: {lengths}")
    in_place = {name for name in written if _check_output(name, arrays, given)}
    return [_operand(array, name in written, name in in_place) for name, array in arrays.items()]


def _operand(given: NDArray[Any], is_output: bool, in_place: bool) -> Operand:
    array, dtype = np.asarray(given), native(given.dtype)
    row_bytes = math.prod(array.shape[1:]) * dtype.itemsize
    # An output that is also an input is written only once its chunk has succeeded.
    is_plain = array.flags.c_contiguous and array.dtype == dtype and not in_place
    is_plain &= not is_output or _bytes_in_fields(dtype) == dtype.itemsize
    alignment = _alignment(array, row_bytes)
    return Operand(
        array,
        dtype,
        row_bytes,
        is_output,
        is_plain,
        is_pinned(array) or is_locked(array),
        alignment,
    )


def _bytes_in_fields(dtype: np.dtype[Any]) -> int:
    """Count an item's own bytes. In a view of some fields, the rest belong to the other fields."""
    if dtype.subdtype:
        return _bytes_in_fields(dtype.base) * math.prod(dtype.shape)
    if dtype.names is None:
        return dtype.itemsize
    return sum(_bytes_in_fields(dtype[name]) for name in dtype.names)


def _alignment(array: NDArray[Any], row_bytes: int) -> int:
    """Return the alignment that a kernel may assume: an item's, or a vector-shaped last axis's."""
    is_vector = array.ndim > 1 and array.shape[-1] in (2, 4, 8, 16)
    unit = array.itemsize * (array.shape[-1] if is_vector else 1)
    return max(min(row_bytes & -row_bytes, _ENOUGH_ALIGNMENT), min(unit & -unit, 128), 1)


def _check_output(name: str, arrays: dict[str, NDArray[Any]], inputs: dict[str, Any]) -> bool:
    """Raises unless the output can be written. Returns whether it is also an input."""
    output = arrays[name]
    if not output.flags.writeable:
        raise ArrayError(f"{name} is read-only")
    if not output.flags.forc and _overlap(output[:1], output[1:]):
        raise ArrayError(f"the rows of {name} overlap each other")
    in_place = False
    for other, array in arrays.items():
        if other != name and _overlap(output, array):
            if other not in inputs or _layout(array) != _layout(output):
                raise ArrayError(f"{name} overlaps {other}; only the very same array can be both")
            in_place = True
    return in_place


def _layout(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize


def _overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_MOST_OVERLAP_WORK))  # type: ignore[arg-type]
