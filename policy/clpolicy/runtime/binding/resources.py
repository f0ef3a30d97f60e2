"""The one owner of all that a `Roles` holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING

from ..choosing.decision import Decision, Member
from ..observing.crash_markers import crash_marker
from ..opencl.process import SharedContext
from .binding import Binding, Spares
from .queues import Queues

if TYPE_CHECKING:
    from ..leases.holder import LeaseHolder
    from ..programs.library import Library, Programs
    from .start import Start


class Resources:
    """Leases, queues, lanes, and the bindings that are made of them.

    Each is made once and kept, so that switching back to a device creates nothing. Queues and
    lanes outlast a reload. Bindings belong to one start, which stands for one reading of the
    policy, so that edited files are built again.
    """

    def __init__(self) -> None:
        self._queues: dict[Hashable, tuple[Queues, Spares]] = {}
        self._bindings: dict[tuple[Start, Hashable], Binding] = {}
        self._libraries: dict[tuple[Start, Hashable], Callable[[], Library]] = {}
        self._programs: dict[Start, Callable[[], Programs]] = {}
        self._lease_holder: LeaseHolder | None = None

    @property
    def lease_holder(self) -> LeaseHolder:
        if not self._lease_holder:
            from ..leases.holder import LeaseHolder  # Most policies take no lease.

            self._lease_holder = LeaseHolder()
        return self._lease_holder

    def member(
        self, start: Start, decision: Decision, name: str, member: Member, shared: SharedContext
    ) -> Binding:
        """Return a role's binding on one device. Raises pyopencl's errors and `BuildError`."""
        role = decision.roles[name]
        device = shared.devices[start.runtime.device(member.key).handle]
        place = name, shared, device.int_ptr, role.queues
        settings = _identity(member.settings)
        key = start, (place, settings, member.rule)
        if key in self._bindings:
            return self._bindings[key]

        if place not in self._queues:
            with crash_marker(start.runtime.environment.store, member.marker_key):
                self._queues[place] = Queues(shared.context, device, role.queues), Spares()
        queues, spares = self._queues[place]

        # Both of these are made on first use, since many roles have no program.
        programs = self._programs.setdefault(start, cache(partial(_programs, start, decision)))
        make_library = partial(_library, start, programs, role.programs, member, shared)
        library = self._libraries.setdefault((start, (place, settings)), cache(make_library))
        self._bindings[key] = Binding(
            name=name,
            rule=member.rule,
            settings=member.settings,
            device=device,
            context=shared.context,
            queue=queues[0],
            queues=queues,
            variants=MappingProxyType(library().paths if role.programs else {}),
            _facts=member.facts,
            _shared=shared,
            _library=library,
            _spares=spares,
        )
        return self._bindings[key]

    def joined(self, start: Start, members: Sequence[Binding]) -> Binding:
        """Return the binding of a role whose devices have these bindings."""
        if len(members) == 1:
            return members[0]
        key = start, tuple(members)
        if key not in self._bindings:
            from .settings import common_settings  # Most roles have one device.

            first = members[0]
            settings = common_settings(first.name, [member.settings for member in members])
            self._bindings[key] = replace(first, settings=settings, _members=tuple(members))
        return self._bindings[key]

    def commit(self) -> None:
        """Keep the leases of the last placement, and end those that only earlier ones needed."""
        if self._lease_holder:
            self._lease_holder.keep()

    def roll_back(self, start: Start | None) -> None:
        """Give back leases that were only reserved, and what belongs to any other start."""
        if self._lease_holder:
            self._lease_holder.abandon()
        self._programs = {key: it for key, it in self._programs.items() if key is start}
        self._libraries = {key: it for key, it in self._libraries.items() if key[0] is start}
        self._bindings = {key: it for key, it in self._bindings.items() if key[0] is start}

    def close(self) -> None:
        """Finish the queues, free spare buffers, and end the leases. Bindings stay usable."""
        try:
            for queues, spares in list(self._queues.values()):
                queues.finish()
                spares.free()
        finally:
            if self._lease_holder:
                self._lease_holder.keep(roles=())


def _programs(start: Start, decision: Decision) -> Programs:
    from ..programs.library import programs_as_observed

    listed = {name for role in decision.roles.values() for name in role.programs}
    return programs_as_observed(decision.programs, listed, start.disk)


def _library(
    start: Start,
    programs: Callable[[], Programs],
    listed: Sequence[str],
    member: Member,
    shared: SharedContext,
) -> Library:
    from ...facts.table import Facts
    from ..programs.building import Target
    from ..programs.library import Library

    runtime = start.runtime
    target = Target(shared, runtime.device(member.key), Facts(**member.facts), runtime)
    return Library(programs(), member.mismatches, listed, target, member.settings)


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
