"""`clpolicy run` and `clpolicy env`, step by step.

The caller has made the `Probe` before it imported this module, so its child is already at work.
"""

from __future__ import annotations

from dataclasses import replace

from ...errors import show, warn
from ...evaluation.evaluator import Outcome
from ...evaluation.no_device import NoDeviceError
from ...facts.table import Facts
from ...language.layers import roles_to_place
from ..choosing.commands import CommandOptions, chooser_for
from ..choosing.deciding import cautions_of
from ..choosing.loop import Chooser
from ..choosing.observation import checked_timeout, deadline_after
from ..drivers.jobs import ContextTest
from ..drivers.probe import Probe
from ..drivers.runner import Child, run_here
from ..drivers.trials import Trial, Trials
from ..environment import Environment
from ..opencl.faults import Fault
from ..opencl.loader import Variables, changed
from ..system.commands import hold_until_exit, locale_as_given
from .variables import variables_to_show_only


def variables_for(options: CommandOptions, environment: Environment, probe: Probe) -> Variables:
    """Choose the role's devices, take no lease, and return the variables that show only those."""
    chooser, role = _chooser(options, environment, probe)
    probe.close()
    outcome = chooser.ask()
    if outcome.awaited and not outcome.plan.ok:
        warn("`env` waits for no lease, so it names a device that another process holds")
        outcome = chooser.ask(ignores_leases=True)
    return variables_to_show_only(_devices(chooser, outcome, role), chooser, is_for_a_shell=True)


def environment_for(
    options: CommandOptions, environment: Environment, probe: Probe
) -> dict[str, str]:
    """Choose the role's devices, and lease them until this process exits, whatever it becomes."""
    timeout = checked_timeout(options.timeout)
    chooser, role = _chooser(options, environment, probe)
    holder = None
    if chooser.policy.shares_hardware:
        from .waiting import AnnouncingHolder

        holder = AnnouncingHolder(chooser.live, probe.lister)
    chooser.begin(holder=holder, deadline=deadline_after(timeout))
    outcome = _choose_and_try_contexts(chooser, role, probe.lister)
    probe.close()
    devices = _devices(chooser, outcome, role)
    if not holder:
        changes = variables_to_show_only(devices, chooser)
        return changed(environment.real, {**locale_as_given(), **changes})

    holder.keep(roles_to_place(chooser.policy, [role]))
    changes = variables_to_show_only(devices, chooser, holder.number_if_holding())
    holder.announce_the_start(devices)
    if chooser.shared.table.entries:
        hold_until_exit(chooser.shared.table.places)
    return changed(environment.real, {**locale_as_given(), **changes})


def _chooser(
    options: CommandOptions, environment: Environment, probe: Probe
) -> tuple[Chooser, str]:
    chooser, role = chooser_for(options, environment, probe, runs=True)
    for problem in chooser.live.problems_to_warn_of:
        warn(problem)
    return chooser, role


def _choose_and_try_contexts(chooser: Chooser, role: str, lister: Child | None) -> Outcome:
    """Choose until each of the role's devices has given a context, or the role cannot be placed.

    A card that had a good verdict may be full by now, and the command could not fall back.
    """
    while True:
        outcome = chooser.choose()
        for option in outcome.chosen[role] if outcome.plan.ok else ():
            if fault := _context_fault(chooser, option.device.id, lister):
                chooser.leave_out(role, option.device.id, str(fault), fault)
                break
        else:
            return outcome


def _context_fault(chooser: Chooser, id: str, lister: Child | None) -> Fault | None:
    device = chooser.live.devices[id]
    if lister and lister.is_idle:  # It has the drivers loaded already.
        return lister.try_context(device)
    try:
        return Trials(chooser.runtime).start(Trial(device, ContextTest())).result().fault
    except OSError:
        return run_here(ContextTest(), device).fault if chooser.runtime.is_listed_here else None


def _devices(chooser: Chooser, outcome: Outcome, role: str) -> list[Facts]:
    """Return the role's devices, and tell of the choice. Raises `NoDeviceError` if it has none."""
    plan = outcome.plan
    if plan.ok and not plan[role].chosen:
        plan = replace(plan, roles={**plan, role: replace(plan[role], required=True)})
    if not plan.ok:
        raise NoDeviceError(plan)
    if chooser.runtime.environment.is_verbose:
        show(plan.explain())
    for caution in cautions_of(outcome, chooser.live, only=role):
        warn(caution)
    return [option.device for option in outcome.chosen[role]]
