"""The one owner of all that a `Roles` holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING

from ...evaluation.ranking import Option
from ...language.model import Policy, Role
from ..choosing.loop import Chooser
from ..drivers.trials import Trial
from ..opencl.process import SharedContext
from .binding import Binding, Spares
from .queues import Queues

if TYPE_CHECKING:
    from ..leases.holder import LeaseHolder
    from ..programs.library import Library


class Resources:
    """Leases, queues, lanes, and the bindings that are made of them.

    Each is made once and kept, so that switching back to a device creates nothing. Queues and
    lanes outlast a reload. Bindings belong to one chooser, which stands for one reading of the
    policy, so that edited files are built again.
    """

    def __init__(self) -> None:
        self._queues: dict[Hashable, tuple[Queues, Spares]] = {}
        self._bindings: dict[tuple[Chooser, Hashable], Binding] = {}
        self._libraries: dict[tuple[Chooser, Hashable], Callable[[], Library]] = {}
        self._lease_holder: LeaseHolder | None = None

    def lease_holder_for(self, policy: Policy) -> LeaseHolder | None:
        if policy.shares_hardware and not self._lease_holder:
            from ..leases.holder import LeaseHolder

            self._lease_holder = LeaseHolder()
        return self._lease_holder

    def member(
        self, chooser: Chooser, role: Role, option: Option, shared: SharedContext
    ) -> Binding:
        """Return the role's binding on one device. Raises pyopencl's errors and `BuildError`."""
        rule, device = option.rule, chooser.live.devices[option.device.id]
        place, settings = (role.name, shared, device.handle, role.queues), _identity(rule.settings)
        key = chooser, (place, settings, rule.name)
        if key in self._bindings:
            return self._bindings[key]

        if place not in self._queues:
            with chooser.live.trials.crash_marker(Trial(device)):
                queues = Queues(shared.context, shared.devices[device.handle], role.queues)
            self._queues[place] = queues, Spares()
        queues, spares = self._queues[place]
        library = self._libraries.setdefault(
            (chooser, (place, settings)), cache(partial(_library, chooser, role, option, shared))
        )
        self._bindings[key] = Binding(
            name=role.name,
            facts=option.device,
            rule=rule.name,
            settings=rule.settings,
            device=shared.devices[device.handle],
            context=shared.context,
            queue=queues[0],
            queues=queues,
            variants=MappingProxyType(library().paths if role.programs else {}),
            _shared=shared,
            _library=library,
            _spares=spares,
        )
        return self._bindings[key]

    def joined(self, chooser: Chooser, members: Sequence[Binding]) -> Binding:
        """Return the binding of a role whose devices have these bindings."""
        if len(members) == 1:
            return members[0]
        key = chooser, tuple(members)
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

    def roll_back(self, chooser: Chooser | None) -> None:
        """Give back leases that were only reserved, and what belongs to any other chooser."""
        if self._lease_holder:
            self._lease_holder.abandon()
        self._libraries = {key: it for key, it in self._libraries.items() if key[0] is chooser}
        self._bindings = {key: it for key, it in self._bindings.items() if key[0] is chooser}

    def close(self) -> None:
        """Finish the queues, free spare buffers, and end the leases. Bindings stay usable."""
        try:
            for queues, spares in list(self._queues.values()):
                queues.finish()
                spares.free()
        finally:
            if self._lease_holder:
                self._lease_holder.keep(roles=())


def _library(chooser: Chooser, role: Role, option: Option, shared: SharedContext) -> Library:
    from ..programs.building import Target  # many roles have no program
    from ..programs.library import Library

    live, listed = chooser.live, [program.name for program in role.programs]
    target = Target(shared, live.devices[option.device.id], option.device, live.trials)
    return Library(chooser.policy.programs, listed, target, option.rule.settings)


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
