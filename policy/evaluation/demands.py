"""The input and the output of placing roles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..frozen import EMPTY
from .changes import NO_CHANGES, Changes
from .ranking import Option


class Demands(NamedTuple):
    """What a placement must respect beside the policy."""

    pinned: frozenset[str] = frozenset()  # these must be placed, even if optional
    local_rank: int = 0
    changes: Changes = NO_CHANGES
    users: Mapping[str, float] = EMPTY  # by id, for `spread: least-used`


class Placement(NamedTuple):
    """The options that each role takes."""

    chosen: dict[str, list[Option]]
    warnings: list[str]
