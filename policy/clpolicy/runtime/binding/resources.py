"""Make and keep all that one `Roles` holds: leases, queues, programs and bindings.

`binder.py` asks `Resources` for bindings, and `roles.py` tells it whether a change went through.

* A *role* is a use that a program has for devices. A *decision* says which devices each role gets,
  and a *binding* is the object through which the program uses them.
* A *member* is a role on one of its devices. Its *spares* are the queues and buffers that it keeps
  idle between uses, as between two calls of `Binding.map`.
* A *start* is one call of `bind_roles` or of `Roles.reload`. It stands for one reading of the
  policy and of its programs' files.
* A *library* holds the programs of one member, built with that member's settings.
* A *lease* is a claim on a card against other processes. Choosing devices only *reserves* the
  leases that the choice needs, beside those that are held already. So a change that fails can be
  rolled back without having given up a card.

Every bind imports this module. Leases and programs are imported only by a policy that has them.
"""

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
    """Owns the leases, the queues, the spares, the programs and the bindings of a `Roles`.

    Each is made once and kept, so that switching back to a device creates nothing. Queues and
    spares outlast a reload. Programs and bindings belong to one start, so that a reload builds
    edited files again.
    """

    def __init__(self) -> None:
        # `member_binding` shows what the keys are made of.
        self._queues: dict[Hashable, tuple[Queues, Spares]] = {}
        self._bindings: dict[tuple[Start, Hashable], Binding] = {}
        # These two hold functions that make their result at the first call, and then remember it.
        # Many roles have no program, and so never call them.
        self._libraries: dict[tuple[Start, Hashable], Callable[[], Library]] = {}
        self._programs: dict[Start, Callable[[], Programs]] = {}
        self._lease_holder: LeaseHolder | None = None

    @property
    def lease_holder(self) -> LeaseHolder:
        """The holder that takes the leases of all roles. It is made on first use."""
        if not self._lease_holder:
            from ..leases.holder import LeaseHolder  # Most policies take no lease.

            self._lease_holder = LeaseHolder()
        return self._lease_holder

    def member_binding(
        self, start: Start, decision: Decision, name: str, member: Member, shared: SharedContext
    ) -> Binding:
        """Return the binding of the role ``name`` on one device, in the context ``shared``.

        Raises pyopencl's error if a queue cannot be made, and `BuildError` if a program that the
        role lists cannot be built.
        """
        role = decision.roles[name]
        handle = start.runtime.device(member.key).handle
        device = shared.devices[handle]

        # Each key holds just what its object depends on. For example, other settings need other
        # programs, but can go on using the same queues.
        queues_key = (name, shared, device.int_ptr, role.queues)
        settings_key = _settings_key(member.settings)
        library_key = (start, (queues_key, settings_key))
        binding_key = (start, (queues_key, settings_key, member.rule))
        if binding_key in self._bindings:
            return self._bindings[binding_key]

        if queues_key not in self._queues:
            # If the driver crashes or hangs here, the marker stays and warns the next process.
            with crash_marker(start.runtime.environment.store, member.marker_key):
                self._queues[queues_key] = Queues(shared.context, device, role.queues), Spares()
        queues, spares = self._queues[queues_key]

        read_programs = partial(_read_programs, start, decision)
        programs = self._programs.setdefault(start, cache(read_programs))
        make_library = partial(_make_library, start, programs, role.programs, member, shared)
        library = self._libraries.setdefault(library_key, cache(make_library))
        # Making the library builds the listed programs. That is done now, so that a device on which
        # they fail is not bound.
        variant_paths = library().paths if role.programs else {}

        binding = Binding(
            name=name,
            rule=member.rule,
            settings=member.settings,
            device=device,
            context=shared.context,
            queue=queues[0],
            queues=queues,
            variants=MappingProxyType(variant_paths),
            _facts=member.facts,
            _shared=shared,
            _library=library,
            _spares=spares,
        )
        self._bindings[binding_key] = binding
        return binding

    def role_binding(self, start: Start, members: Sequence[Binding]) -> Binding:
        """Return the binding of a whole role, given the bindings of its members, best first."""
        if len(members) == 1:
            return members[0]

        key = (start, tuple(members))
        if key not in self._bindings:
            from .settings import common_settings  # Most roles have one device.

            first = members[0]
            settings = common_settings(first.name, [member.settings for member in members])
            self._bindings[key] = replace(first, settings=settings, _members=tuple(members))
        return self._bindings[key]

    def commit(self) -> None:
        """Keep the leases of the latest choice, and end those that only earlier choices needed."""
        if self._lease_holder:
            self._lease_holder.keep()

    def roll_back(self, start: Start | None) -> None:
        """Give back the leases that are only reserved, and forget what other starts have made.

        ``start`` is the start that is in force, or None if the first bind has failed.

        This is called after every change, also after one that was committed. If that change was a
        reload, ``start`` is the new start, and so what the old start has made is forgotten.
        """
        if self._lease_holder:
            self._lease_holder.abandon()

        for other_start in list(self._programs):
            if other_start is not start:
                del self._programs[other_start]
        for table in (self._libraries, self._bindings):
            for other_start, rest_of_key in list(table):
                if other_start is not start:
                    del table[other_start, rest_of_key]

    def close(self) -> None:
        """Finish the queues, free spare buffers, and end the leases. Bindings stay usable."""
        try:
            for queues, spares in list(self._queues.values()):
                queues.finish()
                spares.free()
        finally:
            # Other processes may be waiting, so the leases end even if a queue has failed.
            if self._lease_holder:
                self._lease_holder.keep(roles=())


def _read_programs(start: Start, decision: Decision) -> Programs:
    """Return the variants of the policy's programs, with their files as ``start`` saw them."""
    from ..programs.library import programs_as_observed

    listed: set[str] = set()
    for role in decision.roles.values():
        listed.update(role.programs)
    return programs_as_observed(decision.programs, listed, start.disk)


def _make_library(
    start: Start,
    programs: Callable[[], Programs],
    listed: Sequence[str],
    member: Member,
    shared: SharedContext,
) -> Library:
    """Return the member's library, with the ``listed`` programs built. Raises `BuildError`."""
    from ...facts.table import Facts
    from ..programs.building import Target
    from ..programs.library import Library

    runtime = start.runtime
    target = Target(shared, runtime.device(member.key), Facts(**member.facts), runtime)
    return Library(programs(), member.mismatches, listed, target, member.settings)


def _settings_key(value: object) -> Hashable:
    """Return a key that two settings share only if one can stand for the other.

    The values cannot be keys themselves: some are not hashable, and ``==`` takes 1 and 1.0 for the
    same, although a compiler does not.
    """
    if isinstance(value, Mapping):
        return type(value), tuple(map(_settings_key, value.items()))
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_settings_key, value))
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    # The `repr` of another object may leave things out, so its address counts too. No other object
    # can take over that address, because the binding that is kept under the key keeps it alive.
    return id(value), repr(value)
