"""Have the engine choose devices, bind the choice, and choose again if a device fails.

`roles.py` calls this module for a first bind with no stored decision, and for every later change.
`tuner.py` calls it for each device and setting that it tries.

* A *role* is a use for a device, which the policy names. To *bind* it is to make the context, the
  queues and the programs on its chosen devices.
* The *engine* is the code that reads policies and ranks devices. A `Chooser` runs it, for one
  reading of the policy on one listing of the devices, and gives an *outcome* with the plan.
* A *decision* is an outcome reduced to the plain data that the `Binder` needs.
* A *start* is one call of `bind_roles` or of `Roles.reload`. Its *observation* is everything that
  its decision may depend on: the request, the devices, and the files and records that were read.
* *Changes* are what the program has asked for since the start: the *pins* of `Roles.switch`, which
  tie a role to the devices of a selector, the devices that `Roles.fail` has struck off, and the
  results of `Roles.tune`.
* A *fixed* context is one that the policy names, and that has been made already. A context cannot
  gain a device, so its roles must stay inside it until the next start.

A *warm start* binds a stored decision without the engine, and imports this module only once the
program asks for its plan or for a change. `resume` then runs the engine on the start's observation,
which leaves it in the same state as if it had chosen in the first place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...documents.looks import current_folder
from ...errors import BuildError, NoVariantError, PolicyError, warn
from ...evaluation.evaluator import Outcome
from ...evaluation.no_device import NoDeviceError
from ...evaluation.overrides import pin_of, select
from ...evaluation.placement import NO_CHANGES, Changes
from ...frozen import EMPTY
from ...language.layers import require_role
from ...machines.machine import ExcludedDevices
from ...text import quote
from ...variables import choosing_variables
from ..choosing.deciding import Decided, decide, decision_of
from ..choosing.decision import Decision, are_identical
from ..choosing.loop import Chooser, new_chooser
from ..choosing.observation import Request, deadline_after
from ..choosing.situation import Policies, plain_selector, read_policies
from ..environment import Environment, config_folders
from ..observing.observed_disk import ObservedDisk
from ..observing.observer import Observer
from .binder import Binder, Bound, DeviceFailedError, NamedContexts
from .start import Start

if TYPE_CHECKING:
    from ..choosing.situation import LiveSelector

# A deadline that has always passed, so that nothing is waited for.
_NO_WAIT = 0


class Placed(NamedTuple):
    """The bound roles at one moment, with all that the next change starts from."""

    bound: Bound
    # It remembers what has been learnt about the devices, and serves until the next start.
    chooser: Chooser
    # The changes that are in force, with any devices that were struck off while binding.
    changes: Changes
    # The engine's result, from which the bound decision was made.
    outcome: Outcome


def read_observed(request: Request, observer: Observer, environment: Environment) -> Policies:
    """Read the request's policy and the administrator's files, and record them in ``observer``.

    That makes the files a part of the observation, so an edit to them rules out a stored decision.
    """
    return read_policies(request, ObservedDisk(observer, environment.store))


def bind_afresh(
    binder: Binder, start: Start, policies: Policies, changes: Changes = NO_CHANGES
) -> Placed:
    """Bind the roles for a start that has no stored decision, and warn of broken drivers.

    Raises what `bind` raises.
    """
    chooser = new_chooser(start.observation.request, policies, start.runtime, start.observer)
    for problem in chooser.live.problems_to_warn_of:
        warn(problem)
    return bind(binder, start, chooser, changes)


def bind_again(
    binder: Binder, current: Placed, request: Request, environment: Environment
) -> tuple[Request, Placed]:
    """Read the request's policy anew, list the devices again and bind, for `Roles.reload`.

    Of the current changes, only the pins stay. Returns the request for the next reload, and the
    result. Neither of them mentions a role that the policy no longer has.
    """
    request = request._replace(
        variables=choosing_variables(environment.given), config_folders=config_folders()
    )

    # Relative paths start at the request's folder. If the program is still in that folder, leave
    # them relative, so that messages name a file as it was given.
    folder = request.folder
    if folder == Path(current_folder()):
        folder = Path()
    observer = Observer(environment)
    policies = read_observed(request._replace(folder=folder), observer, environment)

    roles = policies.policy.roles
    request = request._replace(arguments=request.arguments.for_roles(roles))
    pins = {role: pin for role, pin in current.changes.pins.items() if role in roles}

    runtime = binder.list_devices(environment)
    start = Start(request, runtime, observer, current.bound.start.timeout)
    return request, bind_afresh(binder, start, policies, Changes(pins))


def remember(start: Start, policies: Policies) -> None:
    """Store a decision for the next start, if the observation alone is enough to make one.

    The decision is made anew rather than taken from what this start has bound. What was bound may
    rest on more than the observation, such as a card that was busy or a build that failed. The next
    start must get what it would have chosen itself.
    """
    if not start.can_be_stored:
        return

    decided = start.observer.complete(lambda _: decide(start.observation, policies))
    # The engine may instead ask for something to be done first, such as running a test kernel on a
    # device. There is then nothing to store.
    if isinstance(decided, Decided):
        start.remember(decided.decision)


def resume(start: Start, stored: Decision) -> tuple[Chooser, Outcome]:
    """Return the chooser and the outcome behind a stored decision, from its observation alone.

    Raises `PolicyError` if the engine arrives at another decision. Only the engine of another
    release could, as when clpolicy is upgraded under a running program.
    """
    policies = read_policies(start.observation.request, start.disk)
    decided = decide(start.observation, policies)
    if not isinstance(decided, Decided) or not are_identical(decided.decision, stored):
        raise PolicyError(
            "the roles were bound by a stored choice that clpolicy no longer arrives at; "
            "if it was upgraded while this program ran, start the program again"
        )

    chooser = Chooser(decided.situation, decided.state, start.runtime, start.observer)
    return chooser, decided.outcome


def bind(
    binder: Binder,
    start: Start,
    chooser: Chooser,
    changes: Changes = NO_CHANGES,
    fixed: NamedContexts = EMPTY,
    *,
    falls_back: bool = True,
    failure: DeviceFailedError | None = None,
) -> Placed:
    """Choose devices under ``changes`` and bind them. If one fails, choose again without it.

    Roles that name one of the ``fixed`` contexts stay inside that context. Pass a ``failure`` if a
    stored decision has already been tried, so that the failed device is not tried again.

    ``falls_back=False`` is for `Roles.tune`, which wants one device or none. The call then waits
    for no lease, and raises the error of the first device that fails.

    Raises `NoDeviceError` if a required or pinned role is left with no device, and `BuildError` if
    builds are to blame. Leases are only reserved: the caller commits them or rolls them back.
    """
    holder = binder.resources.lease_holder if chooser.policy.shares_hardware else None
    deadline = deadline_after(start.timeout) if falls_back else _NO_WAIT
    changes = changes.excluding(_devices_outside(fixed, chooser))
    chooser.begin(changes, holder, deadline)

    build_errors_by_role: dict[str, list[BuildError]] = defaultdict(list)
    while True:
        if failure:
            # A failure has a `fault` if no other role could use the device either. The chooser must
            # learn of that even if there will be no other attempt.
            if falls_back or failure.fault:
                chooser.leave_out(failure.role, failure.id, failure.reason, failure.fault)
            if not falls_back:
                raise failure.error
            if isinstance(failure.error, BuildError):
                build_errors_by_role[failure.role].append(failure.error)

        outcome = chooser.choose()
        _raise_if_unplaced(outcome, build_errors_by_role)

        decision = decision_of(outcome, chooser.live)
        result = binder.carry_out(decision, start, fixed)
        if isinstance(result, Bound):
            return Placed(result, chooser, chooser.changes, outcome)
        failure = result


def bind_changed(
    binder: Binder, current: Placed, changes: Changes, falls_back: bool = True
) -> Placed:
    """Bind the same policy on the same devices under other ``changes``, as `bind` does.

    The named contexts of ``current`` stay fixed.
    """
    start = current.bound.start
    fixed = current.bound.contexts
    return bind(binder, start, current.chooser, changes, fixed, falls_back=falls_back)


def changes_to_switch(current: Placed, role: str, selector: LiveSelector | None) -> Changes:
    """Return the current changes with ``role`` pinned to ``selector``, or unpinned for None.

    Raises `PolicyError` for an unknown role or a bad selector.
    """
    chooser = current.chooser
    require_role(chooser.policy, role)

    pins = dict(current.changes.pins)
    pins.pop(role, None)
    if selector is None:
        # Naming the role as `unpinned` lets it choose anew, even if it takes a later role's device.
        return current.changes._replace(pins=pins, unpinned=role)

    plain = plain_selector(selector, chooser.live)
    parsed = chooser.read_selector(plain)
    pins[role] = pin_of(chooser.policy, role, parsed, chooser.evaluator.corrected)
    return current.changes._replace(pins=pins, unpinned=None)


def changes_to_fail(
    current: Placed, role: str, reason: str, device: LiveSelector | None
) -> Changes:
    """Return the current changes with the role's cards struck off for that role.

    The selector ``device`` narrows this to some of the role's devices. Raises `PolicyError` for an
    unknown role or a bad selector, or if no device is left to strike off.
    """
    chooser = current.chooser
    require_role(chooser.policy, role)
    machine = chooser.evaluator.corrected

    failed = [chosen.facts for chosen in current.outcome.plan[role].chosen]
    if device is not None:
        plain = plain_selector(device, chooser.live)
        parsed = chooser.read_selector(plain)
        selection = select(chooser.policy, parsed, machine)
        failed = [facts for facts in failed if selection.condition.holds(facts)]
    if not failed:
        raise PolicyError(f"`fail` names no device that role {quote(role)} has at the moment")

    # Several drivers can each show one card as a device. Strike off all of those views, so that the
    # role does not move to the same card under another driver.
    failed_cards = {facts.hardware for facts in failed}
    explanation = f"failed: {reason}" if reason else "failed"
    reason_by_id = {}
    for view in machine.devices:
        if view.hardware in failed_cards:
            reason_by_id[view.id] = explanation

    changes = current.changes.excluding({role: reason_by_id})
    return changes._replace(unpinned=None)


def changes_for_one_role(current: Placed, role: str, changes: Changes) -> Changes:
    """Return ``changes``, adapted so that ``role`` chooses anew and other roles stay if they can.

    The role loses the result of any earlier `Roles.tune`. Devices that were busy, which means that
    they refused a context, get another chance. Raises `PolicyError` for an unknown role.
    """
    require_role(current.chooser.policy, role)
    current.chooser.retry_busy_devices()

    staying = dict(current.outcome.chosen)
    staying.pop(role, None)
    return changes._replace(staying=staying).tuning(role, None)


def _devices_outside(fixed: NamedContexts, chooser: Chooser) -> ExcludedDevices:
    """Return, for each role of a fixed context, the devices outside it with the reason to show."""
    excluded = {}
    for name, role in chooser.policy.roles.items():
        if not role.context or role.context not in fixed:
            continue

        handles_inside = fixed[role.context].devices
        reason = f"not in context {role.context}, which is fixed until `reload`"
        reason_by_id = {}
        for device_id, device in chooser.live.devices.items():
            if device.handle not in handles_inside:
                reason_by_id[device_id] = reason
        excluded[name] = reason_by_id
    return excluded


def _raise_if_unplaced(
    outcome: Outcome, build_errors_by_role: Mapping[str, list[BuildError]]
) -> None:
    """Raise if a required role has no device, or if failed builds left any role without one."""
    for name, role in outcome.plan.items():
        errors = build_errors_by_role.get(name)
        if not errors or role.chosen:
            continue

        logs = "\n".join(map(str, errors))
        message = f"role {quote(name)} is left with no device:\n{logs}"
        # `NoVariantError` means that the policy has no form of a program for the device, so nothing
        # was built. Any other error is raised even for an optional role, because a typo in a kernel
        # must not look like missing hardware.
        if not all(isinstance(error, NoVariantError) for error in errors):
            raise BuildError(message)
        if role.required:
            raise NoVariantError(message, name)

    if not outcome.plan.ok:
        raise NoDeviceError(outcome.plan)
