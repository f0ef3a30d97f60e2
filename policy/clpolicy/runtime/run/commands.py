"""`clpolicy run` and `clpolicy env`, step by step."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...errors import warn
from ...evaluation.demands import Changes
from ...evaluation.evaluator import Outcome
from ...evaluation.plan import NoDeviceError
from ...facts.table import Facts
from ...language.layers import roles_to_place
from ..choosing.commands import CommandOptions, read_command
from ..choosing.loop import Chooser, DeviceFailedError
from ..choosing.telling import tell_of_plan, warn_of_drivers
from ..drivers.jobs import ContextTest
from ..drivers.probe import LiveMachine, probe
from ..drivers.trials import Trial
from ..environment import read_environment
from ..opencl.devices import Device
from ..opencl.faults import Fault
from ..opencl.loader import Variables, changed
from ..system.commands import hold_until_exit, locale_as_given
from .variables import variables_to_show_only


def variables_for(options: CommandOptions) -> Variables:
    """Choose the role's devices, take no lease, and return the variables that show only those."""
    chooser, role = _chooser(options, keeps_child=False)
    outcome = chooser.outcome()
    if outcome.awaited and not outcome.plan.ok:
        warn("`env` waits for no lease, so it names a device that another process holds")
        chooser.ignore_leases()
        outcome = chooser.outcome()
    return variables_to_show_only(_devices(chooser, outcome, role), chooser, is_for_a_shell=True)


def environment_for(options: CommandOptions) -> dict[str, str]:
    """Choose the role's devices, and lease them until this process exits, whatever it becomes."""
    chooser, role = _chooser(options, keeps_child=True)
    use, environ = (
        partial(_with_contexts_tried, chooser.live, role),
        chooser.request.environment.real,
    )
    try:
        if not chooser.shared:
            devices = _devices(chooser, chooser.choose(use), role)
            return changed(
                environ, {**locale_as_given(), **variables_to_show_only(devices, chooser)}
            )
        from .waiting import AnnouncingHolder

        holder = AnnouncingHolder(chooser.live)
        devices = _devices(
            chooser, chooser.choose(use, holder=holder, deadline=chooser.request.deadline()), role
        )
    finally:
        if chooser.live.lister:
            chooser.live.lister.close()
    holder.keep(roles_to_place(chooser.policy, [role]))
    changes = variables_to_show_only(devices, chooser, holder.number_if_holding())
    holder.announce_the_start(devices)
    if chooser.shared.table.entries:
        hold_until_exit(chooser.shared.table.places)
    return changed(environ, {**locale_as_given(), **changes})


def _chooser(options: CommandOptions, keeps_child: bool) -> tuple[Chooser, str]:
    request, policy, role = read_command(options, read_environment(), runs=True)
    chooser = Chooser(request, policy, probe(request.environment, keeps_child))
    warn_of_drivers(chooser.live)
    return chooser, role


def _with_contexts_tried(live: LiveMachine, role: str, outcome: Outcome, _: Changes) -> Outcome:
    """A card that had a good verdict may be full by now, and the command could not fall back."""
    for option in outcome.chosen[role] if outcome.plan.ok else ():
        if fault := _context_fault(live, live.devices[option.device.id]):
            raise DeviceFailedError(role, option.device, str(fault), fault)
    return outcome


def _context_fault(live: LiveMachine, device: Device) -> Fault | None:
    if live.lister and live.lister.is_idle:  # which has the drivers loaded already
        return live.lister.try_context(device)
    try:
        return live.trials.start(Trial(device, ContextTest())).result().fault
    except OSError:
        from ..drivers.runner import run_here

        return run_here(ContextTest(), device).fault if live.is_listed_here else None


def _devices(chooser: Chooser, outcome: Outcome, role: str) -> list[Facts]:
    plan = outcome.plan
    if plan.ok and not plan[role].chosen:
        plan = replace(plan, roles={**plan, role: replace(plan[role], required=True)})
    if not plan.ok:
        raise NoDeviceError(plan)
    tell_of_plan(plan, chooser.live, only=role)
    return [option.device for option in outcome.chosen[role]]
