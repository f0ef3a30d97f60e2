"""The one owner of all that a `Roles` holds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING

from ...evaluation.ranking import Option
from ...language.model import Policy, Role
from ..isolation.crash_markers import crash_marker
from ..programs.library import Library
from ..programs.target import Target
from .binding import Binding, Spares
from .queues import Queues

if TYPE_CHECKING:
    from ..live.lessee import Lessee


class Resources:
    """Leases, queues, lanes, libraries of programs, and the bindings that are made of them.

    Each is made once and kept, so that switching back to a device creates nothing. Queues and
    lanes outlast a reload. Libraries and bindings belong to one reading of the policy, so that
    edited files are built again; the caller names that reading by any object of its own.
    """

    def __init__(self) -> None:
        self._queues: dict[Hashable, tuple[Queues, Spares]] = {}
        self._libraries: dict[tuple[object, Hashable], Library] = {}
        self._bindings: dict[tuple[object, Hashable], Binding] = {}
        self._lessee: Lessee | None = None

    def lessee_for(self, policy: Policy) -> Lessee | None:
        if policy.shares_hardware and not self._lessee:
            from ..live.lessee import Lessee

            self._lessee = Lessee()
        return self._lessee

    def member(
        self, reading: object, policy: Policy, role: Role, option: Option, target: Target
    ) -> Binding:
        """Return the role's binding on one device. Raises pyopencl's errors and `BuildError`."""
        rule, place = option.rule, (role.name, target.shared, target.handle.device, role.queues)
        key = reading, (place, rule.name, _identity(rule.settings))
        if key not in self._bindings:
            if place not in self._queues:
                with crash_marker(target.trials.context_marker_key(target.handle)):
                    queues = Queues(target.shared.context, target.device, role.queues)
                self._queues[place] = queues, Spares()
            if (library_key := (reading, (place, _identity(rule.settings)))) not in self._libraries:
                listed = [program.name for program in role.programs]
                self._libraries[library_key] = Library(
                    policy.programs, listed, target, rule.settings
                )
            (queues, spares), library = self._queues[place], self._libraries[library_key]
            self._bindings[key] = Binding(
                name=role.name,
                facts=option.device,
                rule=rule.name,
                settings=rule.settings,
                device=target.device,
                context=target.shared.context,
                queue=queues[0],
                queues=queues,
                variants=MappingProxyType({name: p.path for name, p in library.listed.items()}),
                _library=library,
                _spares=spares,
            )
        return self._bindings[key]

    def joined(self, reading: object, members: Sequence[Binding]) -> Binding:
        """Return the binding of a role whose devices have these bindings."""
        if len(members) == 1:
            return members[0]
        key = reading, tuple(members)
        if key not in self._bindings:
            self._bindings[key] = replace(members[0], _members=tuple(members))
        return self._bindings[key]

    def commit(self) -> None:
        """Keep the leases of the last placement, and end those that only earlier ones needed."""
        if self._lessee:
            self._lessee.keep()

    def roll_back(self, reading: object) -> None:
        """Give back leases that were only tried, and what belongs to another reading."""
        if self._lessee:
            self._lessee.abandon()
        self._libraries = {key: it for key, it in self._libraries.items() if key[0] is reading}
        self._bindings = {key: it for key, it in self._bindings.items() if key[0] is reading}

    def close(self) -> None:
        """Finish the queues, free spare buffers, and end the leases. Bindings stay usable."""
        try:
            for queues, spares in list(self._queues.values()):
                queues.finish()
                spares.free()
        finally:
            if self._lessee:
                self._lessee.keep(roles=())


def _identity(value: object) -> Hashable:
    """Return a key that two settings share only if one can stand for the other.

    A `repr` may leave things out, so other objects count by their address too. The binding that
    is kept under the key keeps them alive.
    """
    if isinstance(value, Mapping):
        return type(value), tuple(map(_identity, value.items()))
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_identity, value))
    is_scalar = value is None or type(value) in (bool, int, float, str)
    return repr(value) if is_scalar else (id(value), repr(value))
