"""Choose the devices for ``clpolicy run`` and ``clpolicy env``, and return the variables to set.

Both commands choose for one role of a policy, as a *bind*, or call of `bind_roles`, would. The
variables hide all other devices. ``run`` then becomes the user's command, which is its *job*.
``env`` only prints the variables. `steering.py` makes the variables, and the modules in `cli/`
start the command or do the printing.

* The *probe* lists the devices, in a child process so that no driver is loaded into this one. That
  child is the *lister*. The caller has made the probe before it imported this module, so the
  lister is at work while the slow imports happen.
* The *chooser* is the loop that chooses devices. Its *outcome* holds the plan, and the devices that
  each role has taken.
* A *lease* reserves a card for one job, in a table that all jobs on the host share. The *holder*
  makes this job's entries in that table, and queues for cards that are not free.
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
from ..drivers.probe import Probe
from ..drivers.runner import Child, run_here
from ..drivers.tasks import ContextTest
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
    """Choose the role's devices for ``env``, and return the changes that show only those.

    This takes no lease. Raises NoDeviceError if the role has no device, and PolicyError if a device
    that must not be used cannot be hidden.
    """
    chooser, role = _start_chooser(options, environment, probe, "env")
    probe.close()

    outcome = chooser.ask()
    would_wait = outcome.awaited and not outcome.plan.ok
    if would_wait:
        warn("`env` never waits, so it names a device that another job is using; `run` would wait")
        outcome = chooser.ask(ignores_leases=True)

    devices = _accept(chooser, outcome, role)
    return variables_to_show_only(devices, chooser, is_for_a_shell=True)


def environment_for(
    options: CommandOptions, environment: Environment, probe: Probe
) -> dict[str, str]:
    """Choose the role's devices for ``run``, and return the command's whole environment.

    This waits if the job is to wait. The job then stays in the table of leases until this process
    exits, even after the process has become the command. Raises NoDeviceError if the role has no
    device or the wait times out. Raises PolicyError for a wrong option, and if a device that must
    not be used cannot be hidden.
    """
    timeout = checked_timeout(options.timeout)
    chooser, role = _start_chooser(options, environment, probe, "run")
    if options.timeout is not None and not chooser.policy.may_wait:
        raise PolicyError("--timeout bounds a wait, and this job would not wait; add --wait")

    holder = _make_holder(chooser, probe)
    chooser.begin(holder=holder, deadline=deadline_after(timeout))
    outcome = _choose_and_try_contexts(chooser, role, probe.lister)
    probe.close()
    devices = _accept(chooser, outcome, role)
    _warn_of_other_jobs(chooser, outcome.chosen[role], asked_to_wait=options.wait)

    # The variables can still fail, so the leases are made to last only once those are ready.
    holder_number = own_number() if holder else None  # The table knows this job by that number.
    steering = variables_to_show_only(devices, chooser, holder_number)
    if holder:
        holder.keep(roles_to_place(chooser.policy, [role]))
        holder.announce_the_start(devices)
        hold_until_exit(chooser.shared.table.places)

    # Starting clpolicy has changed some variables, and the command must get the user's own.
    undoing = changes_to_undo_the_start(environment.real)
    return changed(environment.real, {**undoing, **steering})


def _start_chooser(
    options: CommandOptions, environment: Environment, probe: Probe, purpose: Literal["run", "env"]
) -> tuple[Chooser, str]:
    """Return a chooser and the name of the command's role, and warn of broken drivers."""
    chooser, role = chooser_for(options, environment, probe, purpose)
    for problem in chooser.live.problems_to_warn_of:
        warn(problem)
    return chooser, role


def _make_holder(chooser: Chooser, probe: Probe) -> AnnouncingHolder | None:
    """Open the table of leases, and return the holder of this job's entries.

    If the table cannot be used, a job that takes no lease does without it, and gets a warning and
    None. For a job whose choice depends on other jobs, this raises PolicyError instead.
    """
    try:
        chooser.shared  # noqa: B018  (Reading this property opens the table.)
    except PolicyError as error:
        if chooser.policy.shares_hardware:
            raise
        warn(f"other jobs will not see this one: {error}")
        return None
    return AnnouncingHolder(chooser, probe.lister)


def _choose_and_try_contexts(chooser: Chooser, role: str, lister: Child | None) -> Outcome:
    """Choose until each of the role's devices has given a context, or the role cannot be placed.

    A card that worked when it was last checked may be full by now. A bind would then fall back to
    another device, but the command cannot, since the other devices are hidden from it.
    """
    while True:
        outcome = chooser.choose()
        if not outcome.plan.ok:
            return outcome

        for option in outcome.chosen[role]:
            fault = _try_a_context(chooser, option.device.id, lister)
            if fault:
                chooser.leave_out(role, option.device.id, str(fault), fault)
                break
        else:
            return outcome


def _try_a_context(chooser: Chooser, id: str, lister: Child | None) -> Fault | None:
    """Make a context on a device. Return the fault, or None if it worked or could not be tried."""
    device = chooser.live.devices[id]
    if lister and lister.is_idle:  # The lister is the quickest, since it has the drivers loaded.
        return lister.try_context(device)

    try:
        trial = Trials(chooser.runtime).start(Trial(device, ContextTest()))
        return trial.result().fault
    except OSError:
        # No child can be started. This process can try, but only if it has listed the devices.
        if chooser.runtime.is_listed_here:
            return run_here(ContextTest(), device).fault
        return None


def _accept(chooser: Chooser, outcome: Outcome, role: str) -> list[Facts]:
    """Return the role's devices, and give the warnings that a bind would give for the role.

    Raises NoDeviceError if this role or any required role has no device.
    """
    plan = outcome.plan
    if plan.ok and not plan[role].chosen:
        # The role is optional in the policy, but the command cannot do without it.
        as_required = replace(plan[role], required=True)
        plan = replace(plan, roles={**plan, role: as_required})
    if not plan.ok:
        raise NoDeviceError(plan)

    if chooser.runtime.environment.is_verbose:
        show(plan.explain())
    for caution in cautions_of(outcome, chooser.live, only=role):
        warn(caution)
    return [option.device for option in outcome.chosen[role]]


def _warn_of_other_jobs(chooser: Chooser, chosen: Sequence[Option], asked_to_wait: bool) -> None:
    """Warn where a job with no lease starts on a device that other jobs are using.

    Any job is warned of a device that others have leased or filled. A job with ``--wait`` expects
    to be alone, and so is also warned of other jobs that have no lease.
    """
    occupancy = chooser.occupancy
    taken = occupancy.taken
    unleased = [option.device for option in chosen if option.lease is Lease.OFF]

    shares_a_device = False
    for device in unleased:
        if device.id in taken:
            text = f"this job starts on {device.name} ({device.id}), which is {taken[device.id]}"
            if not is_on_the_host(device):  # `--wait` never leases the CPU.
                text += "; --wait would get it a free card"
            warn(printable(text))
        # A process that has started this job is on the device too, but is no other job.
        if occupancy.users.get(device.id, 0) > 0 and device.id not in occupancy.used_by_ancestors:
            shares_a_device = True

    # `--wait` leases every device but the CPU, so the shared device must be the CPU.
    if asked_to_wait and shares_a_device:
        warn(
            "this job starts beside another one, because --wait never reserves the CPU; "
            "to queue for the CPU, give each job a policy whose role has `lease: wait`"
        )
