"""Carry a decision out: make the contexts, the queues and the programs of each role.

* A *role* is one use of a device in a policy, such as ``compute``.
* A *decision* says, as plain data, which devices each role gets and what is to be made on them.
* A *member* is a role on one of its devices.
* A *start* is one call of `bind_roles` or of `Roles.reload`, with the devices that it has listed.
* A *named context* is a context that the policy names with the key ``context``. It spans the
  devices of all roles that give that name. Any other member uses a context over its device alone.
* The *application's context* is one that the caller has passed to `bind_roles`. If there is one,
  all members use it, and no context is made.

`roles.py` calls the binder with a stored decision, and `placing.py` calls it with a fresh one. The
binder chooses nothing. If a device fails, the binder reports that, and its caller chooses again.

A *warm start*, which binds a stored decision, imports this module. So the module must not import
the *engine*, which is the code that reads policies and ranks devices.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import pyopencl as cl

from ...errors import BuildError
from ...frozen import EMPTY
from ..choosing.decision import Decision, Member
from ..drivers.records import Runtime, WorkingDrivers
from ..drivers.startup import list_here
from ..environment import Environment
from ..observing.crash_markers import crash_marker
from ..opencl import process
from ..opencl.faults import Fault, FaultKind, Stage, kind_of_error
from ..opencl.patches import patch_pyopencl
from ..opencl.process import SharedContext
from .binding import Binding
from .resources import Resources
from .start import Start

NamedContexts = Mapping[str, SharedContext]
"""Contexts by the names that the policy gives them."""


class Bound(NamedTuple):
    """A decision that has been carried out."""

    start: Start
    decision: Decision
    # The binding of each role, by the role's name. A role that got no device is absent.
    bindings: dict[str, Binding]
    # The named contexts. Later changes must stay inside them, until the policy is reloaded.
    contexts: NamedContexts


class DeviceFailedError(Exception):
    """A role's context, queue or program could not be made on a device.

    This error never reaches the user. `Binder.carry_out` returns it as a value.
    """

    def __init__(
        self, role: str, member: Member, reason: str, error: Exception, fault: Fault | None = None
    ) -> None:
        self.role = role
        self.id: str = member.facts["id"]
        # What warnings and explanations say about the device.
        self.reason = reason
        # The original error, for a caller that wants to raise it rather than choose again.
        self.error = error
        # This is set only if no other role could use the device either.
        self.fault = fault


class Binder:
    """Carries out the decisions of one `Roles`.

    ``context`` is the application's context, if there is one. ``may_patch`` is the argument
    ``patch_pyopencl`` of `bind_roles`.
    """

    def __init__(
        self, drivers: WorkingDrivers, context: cl.Context | None, may_patch: bool
    ) -> None:
        self.resources = Resources()
        self._drivers = drivers
        self._may_patch = may_patch
        self._application_context: SharedContext | None = None
        if context:
            self._application_context = process.application_context(context)

    def list_devices(self, environment: Environment) -> Runtime:
        """List the devices in this process. With an application's context, list only its own."""
        application = self._application_context
        if application:
            platform = application.context.devices[0].platform.int_ptr
            return list_here(self._drivers, environment, platform, application.devices)
        return list_here(self._drivers, environment)

    def carry_out(
        self, decision: Decision, start: Start, fixed: NamedContexts = EMPTY
    ) -> Bound | DeviceFailedError:
        """Bind every role that ``decision`` gives a device. Return the result or the first failure.

        ``fixed`` holds the named contexts that exist already. They are used as they are.
        """
        if self._may_patch:
            patch_pyopencl()

        bindings = {}
        try:
            contexts = self._named_contexts(decision, start.runtime, fixed)
            for name, role in decision.roles.items():
                named_context = contexts.get(role.context or "")
                members = []
                for member in role.members:
                    members.append(self._bind_member(decision, name, member, named_context, start))
                if members:
                    bindings[name] = self.resources.role_binding(start, members)
        except DeviceFailedError as failure:
            return failure
        return Bound(start, decision, bindings, contexts)

    def _bind_member(
        self,
        decision: Decision,
        role: str,
        member: Member,
        named_context: SharedContext | None,
        start: Start,
    ) -> Binding:
        """Return the binding of ``role`` on one device. Raises `DeviceFailedError`."""
        shared = named_context or self._unnamed_context(role, member, start.runtime)
        try:
            return self.resources.member_binding(start, decision, role, member, shared)
        except cl.Error as error:
            reason = f"making a queue failed: {error}"
            raise DeviceFailedError(role, member, reason, error) from error
        except BuildError as error:
            raise DeviceFailedError(role, member, str(error), error) from error

    def _named_contexts(
        self, decision: Decision, runtime: Runtime, fixed: NamedContexts
    ) -> NamedContexts:
        """Return ``fixed`` and the decision's other named contexts. Raises `DeviceFailedError`."""
        users_by_context: dict[str, list[tuple[str, Member]]] = defaultdict(list)
        for name, role in decision.roles.items():
            if role.context and role.context not in fixed and not self._application_context:
                for member in role.members:
                    users_by_context[role.context].append((name, member))

        contexts = dict(fixed)
        for context_name, users in users_by_context.items():
            members = [member for _, member in users]
            try:
                contexts[context_name] = _context_over(members, runtime, context_name)
            except cl.Error as error:
                # The error does not say which device is to blame. So try a context on each device
                # alone, which raises for a device that fails. If none fails, blame the last.
                for name, member in users:
                    self._unnamed_context(name, member, runtime)
                last_role, last_member = users[-1]
                reason = f"making a context failed: {error}"
                raise DeviceFailedError(last_role, last_member, reason, error) from error
        return contexts

    def _unnamed_context(self, role: str, member: Member, runtime: Runtime) -> SharedContext:
        """Return the application's context, or else the context over the member's device alone.

        Raises `DeviceFailedError` if the driver refuses to make that context.
        """
        try:
            return self._application_context or _context_over([member], runtime)
        except cl.Error as error:
            reason = f"making a context failed: {error}"
            fault = _fault_if_busy(error, member)
            raise DeviceFailedError(role, member, reason, error, fault) from error


def _context_over(
    members: Sequence[Member], runtime: Runtime, name: str | None = None
) -> SharedContext:
    """Return the process's context of this name over the members' devices, making it if need be."""
    # Several roles of a named context can be on one device, which must be listed only once.
    member_by_device = {member.key: member for member in members}
    devices = [runtime.device(key) for key in member_by_device]
    existing = process.existing_context(devices, name)
    if existing:
        return existing

    # A crash marker is a file that exists for as long as its block runs. If a driver crashes or
    # hangs here, the next process finds the markers, and tries these devices in a child first.
    with ExitStack() as markers:
        for member in member_by_device.values():
            markers.enter_context(crash_marker(runtime.environment.store, member.marker_key))
        return process.context_over(devices, name)


def _fault_if_busy(error: cl.Error, member: Member) -> Fault | None:
    """Return a fault if the device refused a context because another process holds or fills it.

    Returns None for any other error. It also returns None if this process has a context on the
    device already, because the refusal then need not be due to another process.
    """
    is_busy = kind_of_error(error.code, Stage.CONTEXT) is FaultKind.BUSY
    if not is_busy or process.has_context_on(member.key):
        return None
    return Fault(FaultKind.BUSY, Stage.CONTEXT, member.key, str(error))
