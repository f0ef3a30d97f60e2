"""The arrays of one call of `map`, checked and sorted into buffers.

* A *row* is one index along axis 0, and a *chunk* is a run of rows that `work` gets at once.
* An *argument* is one of the caller's inputs or outputs, as `work` gets it.
* An *operand* is what one buffer holds. That is one argument, except for an array *in place*,
  which is an output and an input at once. Its two arguments share an operand.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import ArrayError, is_pinned, native
from .locking import is_locked

_MOST_OVERLAP_WORK = 100_000


class Operand(NamedTuple):
    """The arrays that share one buffer: an input, an output, or an output and its inputs."""

    sources: tuple[NDArray[Any], ...]  # These are copied in before `work`.
    target: NDArray[Any] | None  # This is copied out after it.
    row_bytes: int
    starts_zeroed: bool  # The sources do not fill the buffer, as there are none or they have gaps.
    is_plain: bool  # A device can copy the array's bytes as they lie.
    is_locked: bool  # The array's pages are pinned or locked, so a card copies them at full speed.

    def bytes_of(self, rows: slice) -> NDArray[np.uint8]:
        """Return the memory of these rows of a plain operand."""
        array = self.sources[0] if self.target is None else self.target
        return array[rows].reshape(-1).view(np.uint8)


class Argument(NamedTuple):
    """One of the Arrays that `work` gets."""

    operand: int  # The position of its operand in the job.
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]  # This is in the device's byte order.


class MapCall(NamedTuple):
    """What one call of `map` moves."""

    rows: int
    operands: list[Operand]
    inputs: list[Argument]
    outputs: list[Argument]

    @property
    def row_bytes(self) -> int:
        """The size of one row of all operands together."""
        return max(1, sum(operand.row_bytes for operand in self.operands))


def job_of(inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> MapCall:
    """Check the arrays, and give each a buffer. Raises `ArrayError` if they cannot be mapped."""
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
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    owners = {name: name for name in arrays}  # the array whose buffer each one uses
    for name in written:
        owners |= dict.fromkeys(_inputs_in_place_of(name, arrays, given), name)
    positions = {name: position for position, name in enumerate(dict.fromkeys(owners.values()))}
    operands = []
    for owner in positions:
        sources = [arrays[name] for name in given if owners[name] == owner]
        operands.append(_operand(sources, arrays[owner] if owner in written else None))
    arguments = [
        Argument(positions[owners[name]], array.shape[1:], native(array.dtype))
        for name, array in arrays.items()
    ]
    rows = len(next(iter(arrays.values())))
    return MapCall(rows, operands, arguments[: len(given)], arguments[len(given) :])


def _operand(sources: list[NDArray[Any]], target: NDArray[Any] | None) -> Operand:
    array = sources[0] if target is None else target
    # An array in place does not count as plain. It is staged, so that its rows are overwritten
    # only once their chunk has succeeded, and another device can still take over.
    is_in_place = bool(sources) and target is not None
    has_plain_items = array.dtype == native(array.dtype) and _is_solid(array)
    is_plain = array.flags.c_contiguous and has_plain_items and not is_in_place
    return Operand(
        tuple(sources),
        target,
        row_bytes=math.prod(array.shape[1:]) * array.itemsize,
        starts_zeroed=not any(map(_is_solid, sources)),
        is_plain=is_plain,
        is_locked=is_plain and (is_pinned(array) or is_locked(array)),
    )


def _is_solid(array: NDArray[Any]) -> bool:
    """Whether the array's items have no gaps, as padded records and views of fields have."""
    return _bytes_in_fields(array.dtype) == array.itemsize


def _bytes_in_fields(dtype: np.dtype[Any]) -> int:
    """Count an item's own bytes. In a view of some fields, the rest belong to the other fields."""
    if dtype.subdtype:
        return _bytes_in_fields(dtype.base) * math.prod(dtype.shape)
    if dtype.names is None:
        return dtype.itemsize
    return sum(_bytes_in_fields(dtype[name]) for name in dtype.names)


def _inputs_in_place_of(
    name: str, arrays: dict[str, NDArray[Any]], inputs: dict[str, Any]
) -> list[str]:
    """Return the inputs that are this output's very memory. Raises unless it can be written."""
    output = arrays[name]
    if not output.flags.writeable:
        raise ArrayError(f"{name} is read-only")
    if not output.flags.forc and _overlap(output[:1], output[1:]):
        raise ArrayError(f"the rows of {name} overlap each other")
    in_place = []
    for other, array in arrays.items():
        if other != name and _overlap(output, array):
            if other not in inputs or _layout(array) != _layout(output):
                raise ArrayError(f"{name} overlaps {other}; only the very same array can be both")
            in_place.append(other)
    return in_place


def _layout(array: NDArray[Any]) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize


def _overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return bool(np.may_share_memory(a, b, max_work=_MOST_OVERLAP_WORK))  # type: ignore[arg-type]
