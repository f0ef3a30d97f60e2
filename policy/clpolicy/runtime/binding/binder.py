"""From a placement to bindings: the contexts, the queues and the programs of each role."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import pyopencl as cl

from ...errors import BuildError, NoVariantError
from ...evaluation.demands import NO_CHANGES, Changes
from ...evaluation.evaluator import Outcome
from ...evaluation.plan import NoDeviceError
from ...evaluation.ranking import Option
from ...frozen import EMPTY
from ...language.model import Policy, Role
from ...machines.machine import ExcludedDevices
from ...text import quote
from ..choosing.loop import Chooser, DeviceFailedError
from ..choosing.request import Request
from ..choosing.telling import tell_of_plan, warn_of_drivers
from ..drivers.probe import LiveMachine, probe_here
from ..drivers.trials import Trial, Trials
from ..drivers.working import WorkingDrivers
from ..opencl import process
from ..opencl.process import SharedContext
from .binding import Binding
from .resources import Resources

NamedContexts = Mapping[str, SharedContext]


class BindResult(NamedTuple):
    """The bound roles at one moment, with all that the next change starts from."""

    chooser: Chooser
    changes: Changes
    outcome: Outcome
    bindings: dict[str, Binding]
    contexts: NamedContexts


class Binder:
    """Carries out placements for one `Roles`. It makes the contexts, unless one was given."""

    def __init__(self, drivers: WorkingDrivers, context: cl.Context | None) -> None:
        self.resources = Resources()
        self._drivers = drivers
        self._application_context = context and process.application_context(context)

    def bind_afresh(
        self, request: Request, policy: Policy, changes: Changes = NO_CHANGES
    ) -> BindResult:
        """List the devices again, and bind the policy's roles."""
        trials, own = Trials(self._drivers, request.environment), self._application_context
        if own:
            live = probe_here(trials, own.context.devices[0].platform.int_ptr, own.devices)
            given = {**request.environment.given, "PYOPENCL_CTX": ""}  # the context has had its say
            request = request._replace(environment=request.environment._replace(given=given))
        else:
            live = probe_here(trials)
        chooser = Chooser(request, policy, live, is_building=True, sees_all=not own)
        warn_of_drivers(chooser.live)
        result = self.bind(chooser, changes)
        tell_of_plan(result.outcome.plan, chooser.live)
        return result

    def bind(
        self,
        chooser: Chooser,
        changes: Changes,
        fixed: NamedContexts = EMPTY,
        falls_back: bool = True,
    ) -> BindResult:
        """Place and bind the roles. Those that name one of the `fixed` contexts stay inside it.

        With `falls_back=False`, wait for no lease, and raise the first error of any device.
        """
        build_errors = defaultdict[str, list[BuildError]](list)

        def carry_out(outcome: Outcome, changes: Changes) -> BindResult:
            _raise_if_unplaced(outcome, build_errors)
            contexts = self._named_contexts(chooser, outcome, fixed)
            bindings = {}
            for name, role in chooser.policy.roles.items():
                if chosen := outcome.to_bind(name):
                    bindings[name] = self._binding(
                        chooser, role, chosen, contexts, build_errors[name]
                    )
            return BindResult(chooser, changes, outcome, bindings, contexts)

        return chooser.choose(
            carry_out,
            changes.excluding(_outside(fixed, chooser)),
            holder=self.resources.lease_holder_for(chooser.policy),
            deadline=chooser.request.deadline() if falls_back else 0,
            falls_back=falls_back,
        )

    def _named_contexts(
        self, chooser: Chooser, outcome: Outcome, fixed: NamedContexts
    ) -> NamedContexts:
        users = defaultdict[str, list[tuple[str, Option]]](list)
        for name, role in chooser.policy.roles.items():
            if role.context and role.context not in fixed and not self._application_context:
                for option in outcome.to_bind(name):
                    users[role.context].append((name, option))
        contexts = dict(fixed)
        for context, placed in users.items():
            try:
                contexts[context] = _context(chooser.live, [o for _, o in placed], context)
            except cl.Error as error:
                for name, option in placed:  # blame a device that fails alone, else the last
                    self._own_context(chooser.live, name, option)
                reason = f"making a context failed: {error}"
                raise DeviceFailedError(name, option.device, reason) from error
        return contexts

    def _own_context(self, live: LiveMachine, role: str, option: Option) -> SharedContext:
        try:
            return self._application_context or _context(live, [option])
        except cl.Error as error:
            reason = f"making a context failed: {error}"
            raise DeviceFailedError(role, option.device, reason, error.code) from error

    def _binding(
        self,
        chooser: Chooser,
        role: Role,
        chosen: Sequence[Option],
        named: NamedContexts,
        build_errors: list[BuildError],
    ) -> Binding:
        members = []
        for option in chosen:
            shared = named.get(role.context or "") or self._own_context(
                chooser.live, role.name, option
            )
            try:
                members.append(self.resources.member(chooser, role, option, shared))
            except cl.Error as error:
                reason = f"making a queue failed: {error}"
                raise DeviceFailedError(role.name, option.device, reason) from error
            except BuildError as error:
                build_errors.append(error)
                raise DeviceFailedError(role.name, option.device, str(error)) from error
        return self.resources.joined(chooser, members)


def _context(
    live: LiveMachine, options: Sequence[Option], name: str | None = None
) -> SharedContext:
    devices = {option.device.id: live.devices[option.device.id] for option in options}
    if existing := process.existing_context([*devices.values()], name):
        return existing
    with ExitStack() as stack:
        for device in devices.values():
            stack.enter_context(live.trials.crash_marker(Trial(device)))
        return process.context_over([*devices.values()], name)


def _outside(fixed: NamedContexts, chooser: Chooser) -> ExcludedDevices:
    """Return, for each role of a fixed context, the devices that are not in it."""
    return {
        name: {
            id: f"not in context {role.context}, which is fixed until `reload`"
            for id, device in chooser.live.devices.items()
            if device.handle not in fixed[role.context].devices
        }
        for name, role in chooser.policy.roles.items()
        if role.context and role.context in fixed
    }


def _raise_if_unplaced(outcome: Outcome, build_errors: Mapping[str, list[BuildError]]) -> None:
    """Raise if a required role has no device, or if build errors left any role without one.

    That includes an optional role, since a typo in a kernel must not look like missing hardware.
    """
    for name, errors in build_errors.items():
        role = outcome.plan[name]
        build_failed = not all(isinstance(error, NoVariantError) for error in errors)
        if errors and not role.chosen and (role.required or build_failed):
            logs = "\n".join(map(str, errors))
            message = f"role {quote(name)} is left with no device:\n{logs}"
            raise BuildError(message) if build_failed else NoVariantError(message, name)
    if not outcome.plan.ok:
        raise NoDeviceError(outcome.plan)
