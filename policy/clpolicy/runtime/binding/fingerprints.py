"""Names for Python values that hold from one process to the next, and never confuse two values.

`tune` stores its result under the names of its `key` and of its settings' values. A `repr` will
not always do: it may leave things out, or hold an address that another object has next time. Such
a value is named by a hash of what pickling would save of it. As in a pickle, a function or a class
counts by its name alone, so a lambda has no lasting name.

Tunings are stored under these names, so a change here loses what users have measured.
"""

from __future__ import annotations

import copyreg
import hashlib
import pickle
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FunctionType

import numpy as np

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_MOST_PARTS = 1_000_000


def lasting_name(value: object) -> object:
    """Return something whose `repr` stands for this value alone, or raise `LookupError`."""
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return value.__qualname__
    try:
        return value if _is_plain(value) else _Fingerprint(value).hexdigest()
    except Exception as error:  # An object can raise anything when it is pickled.
        raise LookupError(f"{type(value).__name__} cannot be told from another") from error


def _is_plain(value: object) -> bool:
    """Return True if the value's own `repr` says all about it."""
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) is list or type(value) is tuple:
        return all(map(_is_plain, value))
    if isinstance(value, Enum):
        return _is_plain(value.value)
    # NumPy 1 prints its scalars as bare numbers.
    is_numpys = isinstance(value, np.number | np.bool_) and type(value).__name__ in repr(value)
    return type(value) in _SCALARS or is_numpys or isinstance(value, np.dtype)


class _Fingerprint:
    """Hashes a value part by part.

    Hashing its pickle would not do, since that differs with the order of a set, and with whether
    two equal texts happen to be one object.
    """

    def __init__(self, value: object) -> None:
        # Each part is kept beside its number, so that no other object can take over its id.
        self._seen: dict[int, tuple[int, object]] = {}
        self._hash = hashlib.sha256()
        self._parts_left = _MOST_PARTS
        self._add(value)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def _add(self, value: object) -> None:
        self._parts_left -= 1
        if self._parts_left < 0:
            raise OverflowError
        if type(value) in (bytes, bytearray, pickle.PickleBuffer):
            content = pickle.PickleBuffer(value).raw()  # type: ignore[arg-type]
            self._hash.update(b"%d bytes " % len(content))
            self._hash.update(content)
        elif type(value) in _SCALARS:
            self._hash.update(f"{value!a} ".encode())
        elif id(value) in self._seen:
            self._hash.update(b"again %d " % self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._hash.update(f"{type(value).__qualname__!a}(".encode())
            for part in _parts_of(value):
                self._add(part)
            self._hash.update(b")")


def _parts_of(value: object) -> Iterable[object]:
    """Return what pickling would save of a value. Raises if it cannot be pickled."""
    if type(value) is list or type(value) is tuple:
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(_Fingerprint(item).hexdigest() for item in value)
    if isinstance(value, FunctionType | type):
        pickle.dumps(value)  # This raises unless the name leads back to the very same object.
        return value.__module__, value.__qualname__
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(5)
    if isinstance(parts, str):
        return [getattr(value, "__module__", None), parts, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
