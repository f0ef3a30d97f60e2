"""Make a policy's settings read-only, and tell when two settings are the same.

*Settings* are the free-form data that a policy hands to a program along with a device, such as
``{tile: 32}``. Many bindings and threads share the same objects, so nobody may change them.

The read-only kinds are subclasses of ``dict`` and ``list``. So they compare, print, pickle and go
through ``json.dumps`` as the plain kinds do, which a library's immutable mapping would not.

    >>> settings = frozen({"tiles": [8, 16]})
    >>> settings == {"tiles": [8, 16]}
    True
    >>> settings["tiles"].append(32)
    Traceback (most recent call last):
    TypeError: settings are read-only; change a copy

For frozen *programs*, which PyInstaller makes, see ``delivery.py``.
"""

from __future__ import annotations

from collections.abc import Hashable
from copy import deepcopy
from typing import Any, NoReturn


def _refuse(*_arguments: object, **_keywords: object) -> NoReturn:
    raise TypeError("settings are read-only; change a copy")


class FrozenDict(dict[Any, Any]):
    """A dict that cannot be changed. A copy of it is a plain dict, and can be changed."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling would set the items one by one, which this class refuses.
        return FrozenDict, (dict(self),)

    def __copy__(self) -> dict[Any, Any]:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return deepcopy(dict(self), memo)


class FrozenList(list[Any]):
    """A list that cannot be changed. A copy of it is a plain list, and can be changed."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)

    def __copy__(self) -> list[Any]:
        return list(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return deepcopy(list(self), memo)


# A default for a mapping in a record. Nobody can change it, so all records can share it.
EMPTY = FrozenDict()


def frozen(value: Any) -> Any:
    """Return a copy of ``value`` in which every dict and list, at any depth, is read-only.

    What is read-only already is not copied.
    """
    if isinstance(value, FrozenDict | FrozenList):
        return value
    if isinstance(value, dict):
        return FrozenDict({key: frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return FrozenList(map(frozen, value))
    return value


def comparable(value: object, *, exact_keys: bool = False) -> Hashable:
    """Return a form of ``value`` that equals another's only if a compiler takes both as the same.

    Settings end up in build options. To a compiler 1 and 1.0 differ, and one NaN is the same as
    another. Python's ``==`` says the opposite in both cases.

    >>> comparable({"tile": 1}) == comparable({"tile": 1.0})
    False
    >>> comparable(float("nan")) == comparable(float("nan"))
    True

    The keys of a dict are compared as Python compares them, unless ``exact_keys`` is set.
    """
    if isinstance(value, dict):
        pairs = []
        for key, item in value.items():
            comparable_key = repr(key) if exact_keys else key
            pairs.append((comparable_key, comparable(item, exact_keys=exact_keys)))
        return frozenset(pairs)
    if isinstance(value, list):
        return tuple(comparable(item, exact_keys=exact_keys) for item in value)
    return repr(value)
