"""Name Python values in a way that holds from one process to the next, and never confuses two.

`Roles.tune` stores its times under its ``key`` and the values of its settings, which can be any
objects. `tunings.py` needs a text for each of them, and gets it from a *lasting name*: an object
whose `repr` is the same in every process, and stands for that one value.

A value gets its lasting name by the first of these rules that fits:

1. A class of Python's own or of NumPy's is named by its qualified name.
2. A *plain* value, whose `repr` says all about it, is its own name.
3. Any other value is named by its *fingerprint*, a hash of what pickling would save of it. Its
   `repr` would not do, because that may leave things out, as for a large array. It may also hold an
   address, which another object could have in the next process.

>>> lasting_name(float)
'float'
>>> lasting_name((1024, "rows"))
(1024, 'rows')
>>> lasting_name({"a", "b"}) == lasting_name({"b", "a"})
True

As in a pickle, a function or a class counts by its name alone. So a lambda has no lasting name.

Users' tunings are stored under these names. Any change to a name, and so to the bytes that are
hashed, would lose what they have measured.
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

# A value with more parts than this has no fingerprint. The limit bounds the time spent on hashing.
_MAX_PARTS = 1_000_000

# This is fixed, because an object can give other parts under another protocol.
_PICKLE_PROTOCOL = 5


def lasting_name(value: object) -> object:
    """Return an object whose `repr` stands for ``value`` alone, in every process.

    Raises `LookupError` if there is none, because the value cannot be pickled or is too large.
    """
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return value.__qualname__

    try:
        if _is_plain(value):
            return value
        return _Fingerprint(value).hexdigest()
    except Exception as error:  # An object can raise anything when it is pickled.
        raise LookupError(f"{type(value).__name__} cannot be told from another") from error


def _is_plain(value: object) -> bool:
    """Return True if the value's own `repr` says all about it.

    Types are compared exactly, because a subclass can hold more than its `repr` shows.
    """
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) is list or type(value) is tuple:
        return all(map(_is_plain, value))
    if isinstance(value, Enum):
        return _is_plain(value.value)
    if isinstance(value, np.number | np.bool_):
        # NumPy 2 prints a scalar with its type. NumPy 1 prints a bare number, which could be taken
        # for a number of another type.
        return type(value).__name__ in repr(value)
    return type(value) in _SCALARS or isinstance(value, np.dtype)


class _Fingerprint:
    """Hashes a value part by part, going down through the parts that pickling would save.

    Hashing the pickle itself would not do. A pickle differs with the order in which a set happens
    to hold its items, and with whether two equal texts happen to be one object.
    """

    def __init__(self, value: object) -> None:
        # Objects are numbered as they are met, by their `id`. An object that is met again is hashed
        # as its number, which lets a value refer to itself.
        self._number_by_id: dict[int, int] = {}
        # The numbered objects are kept alive, so that no other object can take over an `id`.
        self._numbered: list[object] = []
        self._hash = hashlib.sha256()
        self._parts_left = _MAX_PARTS
        self._add(value)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def _add(self, value: object) -> None:
        """Feed ``value`` and its parts to the hash. Raises `OverflowError` for too many parts."""
        self._parts_left -= 1
        if self._parts_left < 0:
            raise OverflowError

        if type(value) in (bytes, bytearray, pickle.PickleBuffer):
            content = pickle.PickleBuffer(value).raw()  # type: ignore[arg-type]
            self._hash.update(b"%d bytes " % len(content))
            self._hash.update(content)
        elif type(value) in _SCALARS:
            self._hash.update(f"{value!a} ".encode())
        elif id(value) in self._number_by_id:
            self._hash.update(b"again %d " % self._number_by_id[id(value)])
        else:
            self._number_by_id[id(value)] = len(self._numbered)
            self._numbered.append(value)
            self._hash.update(f"{type(value).__qualname__!a}(".encode())
            for part in _parts_of(value):
                self._add(part)
            self._hash.update(b")")


def _parts_of(value: object) -> Iterable[object]:
    """Return what pickling would save of a value. Raises whatever pickling it would raise."""
    if type(value) is list or type(value) is tuple:
        return value
    if type(value) is dict:
        return value.items()
    if isinstance(value, set | frozenset):
        # The order of a set differs between processes. Its items may not be comparable, but their
        # fingerprints are.
        return sorted(_Fingerprint(item).hexdigest() for item in value)
    if isinstance(value, FunctionType | type):
        pickle.dumps(value)  # This raises unless the name leads back to the very same object.
        return value.__module__, value.__qualname__

    # Ask the object how to rebuild it, in the way that pickle does.
    registered_reducer = copyreg.dispatch_table.get(type(value))
    if registered_reducer:
        reduced = registered_reducer(value)
    else:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)

    if isinstance(reduced, str):
        # The object is saved as a global name. If it wraps a function, that function counts too.
        return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]

    # A subclass of `list` or `dict` gives its items as an iterator.
    parts: list[object] = []
    for part in reduced:
        if isinstance(part, Iterator):
            parts.append(list(part))
        else:
            parts.append(part)
    return parts
