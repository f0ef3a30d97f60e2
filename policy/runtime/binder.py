"""From placements to bindings. A device that fails is struck off, and the roles placed again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import pyopencl as cl

from ..errors import BuildError, NoDeviceError, NoVariantError, warn
from ..evaluation.evaluator import Evaluator, Outcome, Struck
from ..evaluation.overrides import Selection
from ..evaluation.ranking import Option
from ..language.model import Policy, Role
from ..text import printable, quote
from .binding import Binding
from .contexts import Site, Target, site_around, site_of
from .drivers.isolation import Isolation
from .drivers.startup import started
from .probe import Handle, probe_here
from .programs.library import Library
from .queues import Queues
from .request import Request

if TYPE_CHECKING:
    from .mapping.lanes import Lane


class Setup(NamedTuple):
    """What lasts until the policy is read again."""

    evaluator: Evaluator
    handles: Mapping[str, Handle]
    made: dict[Hashable, Binding]  # these two, so that switching back creates nothing
    libraries: dict[Hashable, Library]


class Bound(NamedTuple):
    outcome: Outcome
    bindings: dict[str, Binding]
    struck: Struck
    named: Mapping[str, Site]  # the contexts that have names


class _DeviceFailedError(Exception):
    def __init__(self, role: str, option: Option, what: str, cause: Exception) -> None:
        self.role, self.device, self.cause = role, option.device, cause
        self.reason = str(cause) if isinstance(cause, BuildError) else f"{what} failed: {cause}"


class Binder:
    def __init__(self, isolation: Isolation, context: cl.Context | None) -> None:
        self._isolation = isolation
        self._given = context and site_around(context)
        self._queues: dict[Hashable, tuple[Queues, list[Lane]]] = {}

    def finish(self) -> None:
        for queues, _ in list(self._queues.values()):
            queues.finish()

    def set_up(self, request: Request, policy: Policy) -> Setup:
        if self._given:
            platform = self._given.context.devices[0].platform.int_ptr
            machine, handles = probe_here(started(), platform, list(self._given.devices))
        else:
            machine, handles = probe_here(started())
        evaluator = Evaluator(policy, machine, request.environ, request.pins, request.local_rank)
        return Setup(evaluator, handles, {}, {})

    def bind(
        self,
        setup: Setup,
        switched: Mapping[str, Selection],
        struck: Struck = {},
        named: Mapping[str, Site] = {},
        staying: Mapping[str, Sequence[Option]] = {},
        released: str | None = None,
    ) -> Bound:
        """`named` holds the contexts that roles cannot leave."""
        struck = _confined(setup, named, struck)
        build_errors = defaultdict[str, list[BuildError]](list)
        while True:
            outcome = setup.evaluator.run(switched, struck, staying, released)
            _raise_if_unplaced(outcome, build_errors)
            try:
                sites = self._named_sites(setup, outcome, named)
                bindings = {
                    name: self._binding(setup, role, outcome.chosen[name], sites)
                    for name, role in setup.evaluator.policy.roles.items()
                    if outcome.chosen[name]
                }
                return Bound(outcome, bindings, struck, sites)
            except _DeviceFailedError as failure:
                role, device = failure.role, failure.device
                summary = failure.reason.partition("\n")[0].rstrip(":")
                struck = {**struck, role: {**struck.get(role, {}), device.id: summary}}
                if isinstance(failure.cause, BuildError):
                    build_errors[role].append(failure.cause)
                subject = printable(f"{device.name} ({device.id})")
                warn(f"{subject} is struck off for role {quote(role)}: {failure.reason}")

    def _named_sites(
        self, setup: Setup, outcome: Outcome, fixed: Mapping[str, Site]
    ) -> dict[str, Site]:
        users = defaultdict[str, list[tuple[str, Option]]](list)
        for name, role in setup.evaluator.policy.roles.items():
            if role.context and role.context not in fixed and not self._given:
                users[role.context] += [(name, option) for option in outcome.chosen[name]]
        sites = dict(fixed)
        for context, placed in users.items():
            if placed:
                try:
                    sites[context] = site_of(
                        [setup.handles[o.device.id] for _, o in placed], context
                    )
                except cl.Error as error:
                    for name, option in placed:  # blame a device that fails alone, else the last
                        self._own_site(setup, name, option)
                    raise _DeviceFailedError(name, option, "making a context", error) from error
        return sites

    def _own_site(self, setup: Setup, role: str, option: Option) -> Site:
        try:
            return self._given or site_of([setup.handles[option.device.id]])
        except cl.Error as error:
            raise _DeviceFailedError(role, option, "making a context", error) from error

    def _binding(
        self, setup: Setup, role: Role, chosen: Sequence[Option], named: Mapping[str, Site]
    ) -> Binding:
        site = named.get(role.context or "")
        key = role.name, site, tuple((option.device.id, option.rule.name) for option in chosen)
        if key not in setup.made:
            if len(chosen) == 1:
                site = site or self._own_site(setup, role.name, chosen[0])
                setup.made[key] = self._member(setup, role, chosen[0], site)
            else:
                members = tuple(self._binding(setup, role, [option], named) for option in chosen)
                setup.made[key] = replace(members[0], _members=members)
        return setup.made[key]

    def _member(self, setup: Setup, role: Role, option: Option, site: Site) -> Binding:
        target = Target(site, setup.handles[option.device.id], option.device, self._isolation)
        key = role.name, site, target.handle.device, role.queues
        settings = MappingProxyType(deepcopy(option.rule.settings))
        try:
            if key not in self._queues:
                self._queues[key] = Queues(site.context, target.device, role.queues), []
            if (programs_key := (key, repr(settings))) not in setup.libraries:
                programs, listed = setup.evaluator.policy.programs, [p.name for p in role.programs]
                setup.libraries[programs_key] = Library(programs, listed, target, settings)
        except (cl.Error, BuildError) as error:
            raise _DeviceFailedError(role.name, option, "making a queue", error) from error
        (queues, lanes), library = self._queues[key], setup.libraries[programs_key]
        return Binding(
            name=role.name,
            facts=option.device,
            rule=option.rule.name,
            settings=settings,
            device=target.device,
            context=site.context,
            queue=queues[0],
            queues=queues,
            variants=MappingProxyType({name: p.path for name, p in library.listed.items()}),
            _library=library,
            _idle_lanes=lanes,
        )


def _confined(setup: Setup, named: Mapping[str, Site], struck: Struck) -> Struck:
    confined = dict(struck)
    for name, role in setup.evaluator.policy.roles.items():
        if site := named.get(role.context or ""):
            outside = (id for id, h in setup.handles.items() if h.device not in site.devices)
            reason = f"not in context {role.context}, which is fixed until `reload`"
            confined[name] = dict.fromkeys(outside, reason) | dict(struck.get(name, {}))
    return confined


def _raise_if_unplaced(outcome: Outcome, build_errors: Mapping[str, list[BuildError]]) -> None:
    """A typo in a kernel must not look like missing hardware, so it fails an optional role too."""
    for name, errors in build_errors.items():
        role = outcome.plan[name]
        was_tried = not all(isinstance(error, NoVariantError) for error in errors)
        if not role.chosen and (role.required or was_tried):
            logs = "\n".join(map(str, errors))
            message = f"role {quote(name)} is left with no device:\n{logs}"
            raise BuildError(message) if was_tried else NoVariantError(message, name)
    if not outcome.plan.ok:
        raise NoDeviceError(outcome.plan)
