"""What a running program has changed since its roles were first placed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..frozen import EMPTY
from ..machines.machine import ExcludedDevices
from .overrides import Selection
from .ranking import Option


class Changes(NamedTuple):
    """What a placement must respect beside the policy, the machine and the variables."""

    pins: Mapping[str, Selection] = EMPTY  # from `switch`
    excluded: ExcludedDevices = EMPTY
    staying: Mapping[str, Sequence[Option]] = EMPTY  # these move only if a constraint forces it
    unpinned: str | None = None  # this role has lost its pin, and chooses before lesser ones stay

    def excluding(self, more: ExcludedDevices) -> Changes:
        """Add devices that roles must not use. A device that is excluded keeps its first reason."""
        merged = {role: {**ids, **self.excluded.get(role, {})} for role, ids in more.items() if ids}
        return self._replace(excluded={**self.excluded, **merged})


NO_CHANGES = Changes()
