"""Validate the arrays of one call of `Binding.map`, and work out which buffers they need.

`run.py` calls `map_call_of` before anything reaches a device. All other modules of this folder
learn about the caller's arrays from its result.

* A *row* is one index along axis 0, and a *chunk* is a run of rows that the caller's ``work`` gets
  at once.
* An *argument* is one of the caller's inputs or outputs, as ``work`` gets it.
* An *operand* is what one buffer on the device holds. That is one argument, except for an array
  *in place*, which is an output and an input at once. Its arguments share an operand.

For example, ``inputs=[a, total], outputs=[total]`` has three arguments and two operands.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arrays import ArrayError, is_pinned, native_dtype
from .locking import is_locked

# Deciding exactly whether two strided arrays overlap can take exponential time. After this much
# effort NumPy gives up, and answers that they may.
_MAX_OVERLAP_EFFORT = 100_000

_NamedArrays = Mapping[str, NDArray[Any]]
"""The caller's arrays under the names that messages use for them, such as ``inputs[0]``."""


class Operand(NamedTuple):
    """The arrays that share one buffer: an input, an output, or an output and its inputs."""

    # The arrays that are copied into the buffer before `work`. A mere output has none.
    sources: tuple[NDArray[Any], ...]
    # The array to which the buffer is copied after `work`. A mere input has none.
    target: NDArray[Any] | None
    row_bytes: int
    # The sources do not fill the buffer, because there are none or because their items have gaps.
    starts_zeroed: bool
    # A device can copy the array's bytes as they lie, with no rearranging by the host.
    is_plain: bool
    # The array is plain and its pages cannot be paged out, so a card copies it at full speed.
    is_locked: bool

    def bytes_of(self, rows: slice) -> NDArray[np.uint8]:
        """Return the caller's own memory for these rows. The operand must be plain."""
        array = self.sources[0] if self.target is None else self.target
        return array[rows].reshape(-1).view(np.uint8)


class Argument(NamedTuple):
    """Describes one of the pyopencl arrays that ``work`` gets."""

    operand: int  # The index of its operand in `MapCall.operands`.
    row_shape: tuple[int, ...]  # The array's shape without axis 0.
    dtype: np.dtype[Any]  # The array's type, in the device's byte order.


class MapCall(NamedTuple):
    """What one call of `Binding.map` has to move."""

    rows: int  # The length that all arrays have.
    operands: list[Operand]
    inputs: list[Argument]
    outputs: list[Argument]

    @property
    def row_bytes(self) -> int:
        """The size of one row of all operands together. It is never 0, since it is a divisor."""
        return max(1, sum(operand.row_bytes for operand in self.operands))


def map_call_of(inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> MapCall:
    """Describe a call with these arrays. Raises `ArrayError` if they cannot be mapped."""
    # A bare array would be taken for a list of its rows.
    if isinstance(inputs, np.ndarray) or isinstance(outputs, np.ndarray):
        raise ArrayError("`inputs` and `outputs` are lists of arrays: write [array]")

    named_inputs = {f"inputs[{index}]": array for index, array in enumerate(inputs)}
    named_outputs = {f"outputs[{index}]": array for index, array in enumerate(outputs)}
    arrays = named_inputs | named_outputs
    rows = _common_length(arrays)
    # A subclass such as `numpy.matrix` has its own idea of slicing and reshaping.
    arrays = {name: np.asarray(array) for name, array in arrays.items()}

    # An array's *owner* is the array whose buffer it uses. That is the array itself, except that an
    # input in place uses the buffer of its output.
    owner_by_name = {name: name for name in arrays}
    for output_name in named_outputs:
        for input_name in _inputs_in_place_of(output_name, arrays, named_inputs):
            owner_by_name[input_name] = output_name

    owners = list(dict.fromkeys(owner_by_name.values()))
    operands = []
    for owner in owners:
        sources = [arrays[name] for name in named_inputs if owner_by_name[name] == owner]
        target = arrays[owner] if owner in named_outputs else None
        operands.append(_operand(sources, target))

    arguments = []
    for name, array in arrays.items():
        operand_index = owners.index(owner_by_name[name])
        arguments.append(Argument(operand_index, array.shape[1:], native_dtype(array.dtype)))

    input_count = len(named_inputs)
    return MapCall(rows, operands, arguments[:input_count], arguments[input_count:])


def _common_length(arrays: _NamedArrays) -> int:
    """Return the number of rows. Raises `ArrayError` unless all are NumPy arrays of that length."""
    if not arrays:
        raise ArrayError("`map` needs at least one array")
    for name, array in arrays.items():
        # A masked array is refused, because its chunks would silently lose the mask.
        if not isinstance(array, np.ndarray) or isinstance(array, np.ma.MaskedArray):
            raise ArrayError(f"{name} must be a NumPy array, not {type(array).__name__}")
        if array.ndim == 0:
            raise ArrayError(f"{name} has no axis to cut along")

    lengths = set(map(len, arrays.values()))
    if len(lengths) > 1:
        listing = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ArrayError(f"the arrays must have one length: {listing}")
    return lengths.pop()


def _operand(sources: list[NDArray[Any]], target: NDArray[Any] | None) -> Operand:
    """Describe the buffer of these arrays, which all have the same memory and layout."""
    array = sources[0] if target is None else target

    # An array in place does not count as plain. It goes through a copy on the host, so that its
    # rows are overwritten only once their chunk has succeeded. If the device fails before that,
    # another device can still take over.
    is_in_place = bool(sources) and target is not None
    has_plain_items = array.dtype == native_dtype(array.dtype) and _has_no_gaps(array)
    is_plain = array.flags.c_contiguous and has_plain_items and not is_in_place

    return Operand(
        tuple(sources),
        target,
        row_bytes=math.prod(array.shape[1:]) * array.itemsize,
        starts_zeroed=not any(map(_has_no_gaps, sources)),
        is_plain=is_plain,
        is_locked=is_plain and (is_pinned(array) or is_locked(array)),
    )


def _has_no_gaps(array: NDArray[Any]) -> bool:
    """Return True if every byte of the array's items belongs to the array.

    A padded record has gaps. So has a selection of fields, such as ``records[["x", "z"]]``. Its
    gaps hold the other fields, which `Binding.map` must not overwrite.
    """
    return _bytes_in_fields(array.dtype) == array.itemsize


def _bytes_in_fields(dtype: np.dtype[Any]) -> int:
    """Return the size of an item without its gaps, at any depth."""
    if dtype.subdtype:  # The field is itself an array.
        return _bytes_in_fields(dtype.base) * math.prod(dtype.shape)
    if dtype.names is None:
        return dtype.itemsize
    return sum(_bytes_in_fields(dtype[name]) for name in dtype.names)


def _inputs_in_place_of(name: str, arrays: _NamedArrays, input_names: Container[str]) -> list[str]:
    """Return the names of the inputs that have the very same memory as the output ``name``.

    Raises `ArrayError` if the output is read-only, or if it overlaps itself or another array in any
    other way. The result would then depend on the order in which the chunks happen to finish.
    """
    output = arrays[name]
    if not output.flags.writeable:
        raise ArrayError(f"{name} is read-only")
    # All rows are one stride apart. So if any two rows overlap, the first overlaps a later one. The
    # flag `forc` means contiguous, which rules that out.
    if not output.flags.forc and _may_overlap(output[:1], output[1:]):
        raise ArrayError(f"the rows of {name} overlap each other")

    in_place = []
    for other_name, other in arrays.items():
        if other_name == name or not _may_overlap(output, other):
            continue
        if other_name not in input_names or _layout(other) != _layout(output):
            raise ArrayError(f"{name} overlaps {other_name}; only the very same array can be both")
        in_place.append(other_name)
    return in_place


def _layout(array: NDArray[Any]) -> tuple[object, ...]:
    """Return all that decides at which address each item lies. An item's type does not."""
    return array.ctypes.data, array.shape, array.strides, array.itemsize


def _may_overlap(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(np.may_share_memory(one, other, max_work=_MAX_OVERLAP_EFFORT))  # type: ignore[arg-type]
