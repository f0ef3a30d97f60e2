"""The settings of a role with several members.

A rule or a quirk can give one member other settings than the rest, and that member's kernels are
built with them. A program that sized a launch by the first member's value would then compute
wrongly on the others. So the role gives only the settings on which all members agree.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any

from ...errors import PolicyError
from ...frozen import FrozenDict, comparable
from ...text import quote

Settings = Mapping[str, Any]


def common_settings(role: str, of_members: Sequence[Settings]) -> Settings:
    """Return the role's settings, given those of each of its members."""
    merged: dict[str, Any] = {}
    for settings in of_members:
        merged.update(settings)
    for name in merged:
        values = [comparable(each[name], exact_keys=True) for each in of_members if name in each]
        is_set_on_all = len(values) == len(of_members)
        if not is_set_on_all or len(set(values)) > 1:
            merged[name] = _Disputed(role, is_set_on_all)
    if any(isinstance(value, _Disputed) for value in merged.values()):
        return _PartlyDisputed(merged)
    return of_members[0]


@dataclass(frozen=True, repr=False)
class _Disputed:
    """Stands in for the value of a setting on which the members of a role differ."""

    role: str
    is_set_on_all: bool

    def __repr__(self) -> str:
        return "<differs between members>"

    def refusal(self, name: object) -> PolicyError:
        return PolicyError(
            f"the devices of role {quote(self.role)} differ in the setting {quote(str(name))}. "
            "In the `work` of `map`, read it from `lane.member.settings`. Elsewhere, read it from "
            "the `settings` of one of the role's `members`"
        )


class _PartlyDisputed(FrozenDict):
    """Settings that raise `PolicyError` wherever a disputed one would be read.

    The methods of `dict` bypass `__getitem__`, so each one that gives values is replaced.
    """

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, _Disputed):
            raise value.refusal(name)
        return value

    def __contains__(self, name: object) -> bool:
        value = super().get(name)
        if isinstance(value, _Disputed) and not value.is_set_on_all:
            raise value.refusal(name)
        return super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        # Python's own copying, as in `dict(settings)` and `**settings`, uses `__getitem__` only
        # for a class that has this method.
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return ItemsView(self)

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return ValuesView(self)
