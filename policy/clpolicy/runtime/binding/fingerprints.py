"""Names for Python values that hold from one process to the next, and never confuse two values.

`tune` stores its result under them. A `repr` will not do: it may leave things out, or hold an
address that another object has next time.
"""

from __future__ import annotations

import copyreg
import dis
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from pickle import PickleBuffer
from types import CodeType, FunctionType, ModuleType

import numpy as np

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_MOST_PARTS = 1_000_000


def lasting_name(value: object) -> object:
    """Return something whose `repr` stands for this value alone, or raise `LookupError`."""
    if isinstance(value, type) and value.__module__ in ("builtins", "numpy"):
        return value.__qualname__
    try:
        return value if _is_plain(value) else _Fingerprint(value).hexdigest()
    except Exception as error:  # anything that pickling it would raise
        raise LookupError(f"{type(value).__name__} cannot be told from another") from error


def _is_plain(value: object) -> bool:
    """Whether the value's own `repr` says all about it."""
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
    """Hashes a value by what pickling would save of it, but the user's own code by its content."""

    def __init__(self, value: object) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # which also keeps each id in use
        self._hash = hashlib.sha256()
        self._parts_left = _MOST_PARTS
        self._add(value)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def _add(self, value: object) -> None:
        self._parts_left -= 1
        if self._parts_left < 0:
            raise OverflowError
        if type(value) in (bytes, bytearray, PickleBuffer):
            content = PickleBuffer(value).raw()  # type: ignore[arg-type]
            self._hash.update(b"%d bytes " % len(content))
            self._hash.update(content)
        elif type(value) in _SCALARS:
            self._hash.update(f"{value!a} ".encode())
        elif id(value) in self._seen:
            self._hash.update(b"again %d " % self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._hash.update(f"{type(value).__qualname__!a}(".encode())
            for part in self._parts_of(value):
                self._add(part)
            self._hash.update(b")")

    def _parts_of(self, value: object) -> Iterable[object]:
        if type(value) is list or type(value) is tuple:
            return value
        if type(value) is dict:
            return value.items()
        if value is os.environ:
            return sorted(os.environ.items())
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return sorted(_Fingerprint(item).hexdigest() for item in value)
        if isinstance(value, ModuleType):
            own = {} if _is_a_library(value.__name__) else vars(value)
            return [value.__name__, *(item for item in own.items() if item[0][:2] != "__")]
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, FunctionType | type) and _is_known_by_name(value):
            return value.__module__, value.__qualname__
        if isinstance(value, FunctionType):
            return _parts_of_function(value)
        if isinstance(value, type):
            return _parts_of_class(value)
        return _pickled_parts(value)


def _is_known_by_name(value: FunctionType | type) -> bool:
    """Whether it is a library's. The name of a lambda or of an inner function says too little."""
    return _is_a_library(value.__module__) and "<" not in value.__qualname__


@cache
def _is_a_library(name: str | None) -> bool:
    """Whether a module is part of Python or installed, and so not what the user is editing."""
    if name is None or name == "__main__" or name not in sys.modules:
        return False
    file = getattr(sys.modules[name], "__file__", None)
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    if file is None:
        return not hasattr(sys.modules[name], "__path__")  # built in, unless it is a bare folder
    return any(map(Path(file).is_relative_to, folders))


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    """Yield a function's code, and all that it can reach by a name."""
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield vars(function)
    codes = list(_codes_in(function.__code__))
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    reached = [cell.cell_contents for cell in function.__closure__ or ()]
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for instruction in (step for code in codes for step in dis.get_instructions(code)):
        if instruction.opname == "IMPORT_NAME":
            reached.append(sys.modules[instruction.argval])  # which raises if it is still unknown
    for value in reached:
        yield value
        if isinstance(value, ModuleType):  # of a library, what is read, such as `sys.argv`
            yield [vars(value)[name] for name in names if name in vars(value)]
    if "getenv" in names:
        yield os.environ


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _parts_of_class(kind: type) -> Iterator[object]:
    yield kind.__qualname__, kind.__bases__
    for name, member in vars(kind).items():
        member = getattr(member, "__func__", getattr(member, "fget", member))
        is_machinery = name.startswith(("__", "_abc_")) or hasattr(type(member), "__get__")
        if isinstance(member, FunctionType) or not is_machinery:
            yield name, member


def _pickled_parts(value: object) -> list[object]:
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(5)
    if isinstance(parts, str):
        return [getattr(value, "__module__", None), parts, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
