"""The values of settings: how they are made read-only, and when two of them are the same.

Read-only dicts and lists still compare, print, pickle and dump as the plain kinds do.
"""

from __future__ import annotations

from collections.abc import Hashable
from copy import deepcopy
from typing import Any, NoReturn


def _refuse(*_arguments: object, **_keywords: object) -> NoReturn:
    raise TypeError("settings are read-only; change a copy")


class FrozenDict(dict[Any, Any]):
    """A dict that cannot be changed. A copy of it can."""

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)

    def __copy__(self) -> dict[Any, Any]:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return deepcopy(dict(self), memo)


class FrozenList(list[Any]):
    """A list that cannot be changed. A copy of it can."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenList, (list(self),)

    def __copy__(self) -> list[Any]:
        return list(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return deepcopy(list(self), memo)


def frozen(value: Any) -> Any:
    """Return the value with every dict and list in it made read-only."""
    if isinstance(value, FrozenDict | FrozenList):
        return value
    if isinstance(value, dict):
        return FrozenDict({key: frozen(item) for key, item in value.items()})
    return FrozenList(map(frozen, value)) if isinstance(value, list) else value


def comparable(value: object, *, exact_keys: bool = False) -> Hashable:
    """Return a form of the value that equals another's only if a compiler takes both as the same.

    To a compiler 1 and 1.0 differ, and a NaN is the same as another. Python says the opposite.
    The keys of a dict are compared as Python does, unless ``exact_keys`` is set.
    """
    if isinstance(value, dict):
        return frozenset(
            (repr(key) if exact_keys else key, comparable(item, exact_keys=exact_keys))
            for key, item in value.items()
        )
    if isinstance(value, list):
        return tuple(comparable(item, exact_keys=exact_keys) for item in value)
    return repr(value)


EMPTY = FrozenDict()
