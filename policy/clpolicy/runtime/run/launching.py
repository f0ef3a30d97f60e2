"""`clpolicy run` and `clpolicy env`, step by step.

The caller has made the `Probe` before it imported this module, so its child is already at work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ...errors import PolicyError, show, warn
from ...evaluation.evaluator import Outcome
from ...evaluation.no_device import NoDeviceError
from ...evaluation.ranking import Option
from ...facts.table import Facts
from ...language.layers import roles_to_place
from ...language.model import Lease
from ...machines.hardware import is_on_the_host
from ...text import printable
from ..choosing.deciding import cautions_of
from ..choosing.loop import Chooser
from ..choosing.observation import checked_timeout, deadline_after
from ..choosing.without_binding import CommandOptions, chooser_for
from ..drivers.jobs import ContextTest
from ..drivers.probe import Probe
from ..drivers.runner import Child, run_here
from ..drivers.trials import Trial, Trials
from ..environment import Environment
from ..leases.table import own_number
from ..opencl.faults import Fault
from ..opencl.loader import Variables, changed
from ..system.commands import hold_until_exit
from ..system.program import changes_to_undo_the_start
from .steering import variables_to_show_only
from .waiting import AnnouncingHolder


def variables_for(options: CommandOptions, environment: Environment, probe: Probe) -> Variables:
    """Choose the role's devices, take no lease, and return the variables that show only those."""
    chooser, role = _chooser(options, environment, probe, "env")
    probe.close()
    outcome = chooser.ask()
    if outcome.awaited and not outcome.plan.ok:
        warn("`env` waits for no lease, so it names a device that is not free")
        outcome = chooser.ask(ignores_leases=True)
    return variables_to_show_only(_devices(chooser, outcome, role), chooser, is_for_a_shell=True)


def environment_for(
    options: CommandOptions, environment: Environment, probe: Probe
) -> dict[str, str]:
    """Choose the role's devices, and return the command's whole environment.

    The job is entered in the table of leases until this process exits, whatever it becomes.
    """
    timeout = checked_timeout(options.timeout)
    chooser, role = _chooser(options, environment, probe, "run")
    if options.timeout is not None and not chooser.policy.may_wait:
        raise PolicyError("--timeout bounds a wait, and this job would not wait; add --wait")
    holder = _holder(chooser, probe)
    chooser.begin(holder=holder, deadline=deadline_after(timeout))
    outcome = _choose_and_try_contexts(chooser, role, probe.lister)
    probe.close()
    devices = _devices(chooser, outcome, role)
    _warn_of_other_jobs(chooser, outcome.chosen[role])

    changes = variables_to_show_only(devices, chooser, own_number() if holder else None)
    if holder:
        holder.keep(roles_to_place(chooser.policy, [role]))
        holder.announce_the_start(devices)
        hold_until_exit(chooser.shared.table.places)
    return changed(environment.real, {**changes_to_undo_the_start(environment.real), **changes})


def _chooser(
    options: CommandOptions, environment: Environment, probe: Probe, purpose: Literal["run", "env"]
) -> tuple[Chooser, str]:
    chooser, role = chooser_for(options, environment, probe, purpose)
    for problem in chooser.live.problems_to_warn_of:
        warn(problem)
    return chooser, role


def _holder(chooser: Chooser, probe: Probe) -> AnnouncingHolder | None:
    """Return None if the table of leases cannot be used, and the job can do without it."""
    try:
        chooser.shared  # noqa: B018  (which opens the table)
    except PolicyError as error:
        if chooser.policy.shares_hardware:
            raise
        warn(f"other jobs will not see this one: {error}")
        return None
    return AnnouncingHolder(chooser, probe.lister)


def _warn_of_other_jobs(chooser: Chooser, chosen: Sequence[Option]) -> None:
    taken = chooser.occupancy.taken
    for option in chosen:
        device = option.device
        if option.lease is Lease.OFF and device.id in taken:
            subject = f"this job starts on {device.name} ({device.id}), which is {taken[device.id]}"
            advice = "" if is_on_the_host(device) else "; --wait would get it a free card"
            warn(printable(subject + advice))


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
