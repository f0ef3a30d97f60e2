"""Merge the settings of a role that has several devices.

*Settings* are values that a policy hands to the program and to its kernels' build options. A
*member* is a role on one of its devices. A rule or a quirk can give one member other settings than
the rest, and that member's kernels are built with them. A program that sized a launch by the first
member's value would then compute wrongly on the other members.

So the role gives only the settings on which all members agree. Any other setting is *disputed*, and
reading it raises `PolicyError`:

>>> settings = common_settings("compute", [{"tile": 8, "fast": True}, {"tile": 32, "fast": True}])
>>> settings["fast"]
True
>>> settings["tile"]  # doctest: +ELLIPSIS
Traceback (most recent call last):
clpolicy.errors.PolicyError: the devices of role `compute` differ in the setting `tile`. ...

`resources.py` imports this module only for a role with several devices, which most binds lack.
"""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any

from ...errors import PolicyError
from ...frozen import FrozenDict, comparable
from ...text import quote

Settings = Mapping[str, Any]


def common_settings(role: str, members_settings: Sequence[Settings]) -> Settings:
    """Return the role's settings, given the settings of each of its members.

    A setting is disputed if its values differ, or if some member lacks it.
    """
    merged: dict[str, Any] = {}
    for settings in members_settings:
        merged.update(settings)

    has_dispute = False
    for name in merged:
        values = []
        for settings in members_settings:
            if name in settings:
                values.append(comparable(settings[name], exact_keys=True))

        is_set_on_all = len(values) == len(members_settings)
        if not is_set_on_all or len(set(values)) > 1:
            merged[name] = _Disputed(role, is_set_on_all)
            has_dispute = True

    if has_dispute:
        return _PartlyDisputed(merged)
    return members_settings[0]


@dataclass(frozen=True, repr=False)
class _Disputed:
    """Stands in for the value of a setting on which the members of a role differ."""

    role: str
    # If some member lacks the setting, even ``name in settings`` has no single answer.
    is_set_on_all: bool

    def __repr__(self) -> str:
        return "<differs between members>"

    def refusal(self, name: object) -> PolicyError:
        """Return the error for an attempt to read this setting, which is called ``name``."""
        return PolicyError(
            f"the devices of role {quote(self.role)} differ in the setting {quote(str(name))}. "
            "In the `work` of `map`, read it from `lane.member.settings`. Elsewhere, read it from "
            "the `settings` of one of the role's `members`"
        )


class _PartlyDisputed(FrozenDict):
    """Settings that raise `PolicyError` wherever a disputed setting would be read.

    The methods of `dict` bypass `__getitem__`. So each method that gives values is replaced by one
    that goes through `__getitem__`.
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
        # This override only needs to exist. Python's own copying, as in `dict(settings)` and
        # `**settings`, uses `__getitem__` only for a class that has replaced this method.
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
