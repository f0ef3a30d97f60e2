"""From placements to bindings. A device that fails is struck off, and the roles placed again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyopencl as cl

from ...errors import BuildError, NoVariantError, warn
from ...evaluation.changes import NO_CHANGES, Changes
from ...evaluation.evaluator import Outcome
from ...evaluation.plan import NoDeviceError
from ...evaluation.ranking import Option
from ...frozen import EMPTY
from ...language.model import Policy, Role
from ...machines.machine import ExcludedDevices
from ...text import printable, quote
from .. import process
from ..isolation.devices import DeviceTrials
from ..live.chooser import Chooser
from ..live.probe import probe_here
from ..live.request import Request
from ..opencl.contexts import SharedContext
from ..programs.target import Target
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


class _DeviceFailedError(Exception):
    """A role's context, queue or program could not be made on a device."""

    def __init__(self, role: str, option: Option, what: str, cause: Exception) -> None:
        self.role, self.device, self.cause = role, option.device, cause
        self.reason = str(cause) if isinstance(cause, BuildError) else f"{what} failed: {cause}"


class _DeviceBusyError(_DeviceFailedError):
    """The device has refused a context for now. The chooser knows, and leaves it out."""


class Binder:
    """Carries out placements for one `Roles`. It makes the contexts, unless one was given."""

    def __init__(self, trials: DeviceTrials, context: cl.Context | None) -> None:
        self.resources = Resources()
        self._trials = trials
        self._application_context = context and process.application_context(context)

    def bind_afresh(
        self, request: Request, policy: Policy, changes: Changes = NO_CHANGES
    ) -> BindResult:
        """List the devices again, and bind the policy's roles."""
        if self._application_context:
            platform = self._application_context.context.devices[0].platform.int_ptr
            live = probe_here(self._trials, platform, self._application_context.devices)
            environ = {k: v for k, v in request.environ.items() if k != "PYOPENCL_CTX"}
            request = request._replace(environ=environ)  # the context has had its say already
        else:
            live = probe_here(self._trials)
        for problem in live.machine.problems:
            warn(problem)
        result = self.bind(
            Chooser(
                request, policy, live, checks_health=not self._application_context, is_building=True
            ),
            changes,
        )
        for warning in result.outcome.plan.warnings:
            warn(warning)
        return result

    def bind(self, chooser: Chooser, changes: Changes, fixed: NamedContexts = EMPTY) -> BindResult:
        """Place and bind the roles. Those that name one of the `fixed` contexts stay inside it."""
        changes = changes.excluding(_outside(fixed, chooser))
        build_errors = defaultdict[str, list[BuildError]](list)
        lessee, deadline = self.resources.lessee_for(chooser.policy), chooser.request.deadline()
        while True:
            outcome = chooser.choose(changes, lessee, deadline)
            _raise_if_unplaced(outcome, build_errors)
            try:
                return self._carry_out(chooser, changes, outcome, fixed)
            except _DeviceBusyError:
                continue
            except _DeviceFailedError as failure:
                role, device = failure.role, failure.device
                summary = failure.reason.partition("\n")[0].rstrip(":")
                changes = changes.excluding({role: {device.id: summary}})
                if isinstance(failure.cause, BuildError):
                    build_errors[role].append(failure.cause)
                subject = printable(f"{device.name} ({device.id})")
                warn(f"{subject} is struck off for role {quote(role)}: {failure.reason}")

    def bind_without_fallback(
        self, chooser: Chooser, changes: Changes, fixed: NamedContexts
    ) -> BindResult:
        """Bind as `bind` does, but wait for no lease, and raise the first error of any device."""
        changes = changes.excluding(_outside(fixed, chooser))
        outcome = chooser.choose(changes, self.resources.lessee_for(chooser.policy))
        _raise_if_unplaced(outcome, {})
        try:
            return self._carry_out(chooser, changes, outcome, fixed)
        except _DeviceFailedError as failure:
            raise failure.cause from None

    def _carry_out(
        self, chooser: Chooser, changes: Changes, outcome: Outcome, fixed: NamedContexts
    ) -> BindResult:
        contexts = self._named_contexts(chooser, outcome, fixed)
        bindings = {
            name: self._binding(chooser, role, outcome.chosen[name], contexts)
            for name, role in chooser.policy.roles.items()
            if outcome.chosen[name]
        }
        return BindResult(chooser, changes, outcome, bindings, contexts)

    def _named_contexts(
        self, chooser: Chooser, outcome: Outcome, fixed: NamedContexts
    ) -> NamedContexts:
        users = defaultdict[str, list[tuple[str, Option]]](list)
        for name, role in chooser.policy.roles.items():
            if role.context and role.context not in fixed and not self._application_context:
                users[role.context] += [(name, option) for option in outcome.chosen[name]]
        contexts = dict(fixed)
        for context, placed in users.items():
            if placed:
                try:
                    contexts[context] = self._context(chooser, [o for _, o in placed], context)
                except cl.Error as error:
                    for name, option in placed:  # blame a device that fails alone, else the last
                        self._own_context(chooser, name, option)
                    raise _DeviceFailedError(name, option, "making a context", error) from error
        return contexts

    def _own_context(self, chooser: Chooser, role: str, option: Option) -> SharedContext:
        try:
            return self._application_context or self._context(chooser, [option])
        except cl.Error as error:
            is_busy = chooser.note_refusal(option.device.id, error)
            failure = _DeviceBusyError if is_busy else _DeviceFailedError
            raise failure(role, option, "making a context", error) from error

    def _context(
        self, chooser: Chooser, options: Sequence[Option], name: str | None = None
    ) -> SharedContext:
        handles = [chooser.live.handles[option.device.id] for option in options]
        return process.context_over(handles, name, self._trials.context_marker_key)

    def _binding(
        self, chooser: Chooser, role: Role, chosen: Sequence[Option], named: NamedContexts
    ) -> Binding:
        members = []
        for option in chosen:
            context = named.get(role.context or "") or self._own_context(chooser, role.name, option)
            target = Target(
                context, chooser.live.handles[option.device.id], option.device, self._trials
            )
            try:
                members.append(self.resources.member(chooser, chooser.policy, role, option, target))
            except (cl.Error, BuildError) as error:
                raise _DeviceFailedError(role.name, option, "making a queue", error) from error
        return self.resources.joined(chooser, members)


def _outside(fixed: NamedContexts, chooser: Chooser) -> ExcludedDevices:
    """Return, for each role of a fixed context, the devices that are not in it."""
    return {
        name: {
            id: f"not in context {role.context}, which is fixed until `reload`"
            for id, handle in chooser.live.handles.items()
            if handle.device not in fixed[role.context].devices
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
        if not role.chosen and (role.required or build_failed):
            logs = "\n".join(map(str, errors))
            message = f"role {quote(name)} is left with no device:\n{logs}"
            raise BuildError(message) if build_failed else NoVariantError(message, name)
    if not outcome.plan.ok:
        raise NoDeviceError(outcome.plan)
