"""Find out whether some devices compute at all. This is the step `CheckHealth` of `loop.py`.

In the *health check*, a child process builds a small kernel on a device, runs it and compares the
answer. `loop.py` asks for that just before a role gets the device. Running such a task on one
device is a *trial*, and its stored result is a *verdict*, which spares later processes the child.

The loop collects what it learns of the devices in a `Knowledge`. A device that fails gets a problem
there, and is left out. But a check that could not run, or that failed for a reason other than the
device, only leaves a note.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from ...errors import warn
from ...text import printable
from ..drivers.live import LiveMachine
from ..drivers.records import Runtime
from ..drivers.tasks import ContextTest, TaskResult
from ..drivers.trials import Trial, Trials
from ..opencl import process
from ..opencl.devices import Device
from ..opencl.faults import FaultKind, Stage
from ..system.host import missing_link_tool
from .knowledge import Knowledge, problem_of


def check_health(
    ids: Sequence[str], knowledge: Knowledge, live: LiveMachine, runtime: Runtime
) -> Knowledge:
    """Check these devices, and return ``knowledge`` with the results.

    A device with a good verdict needs no child, unless a process has since died or hung on it.
    """
    trials = Trials(runtime)
    trial_of = {id: Trial(live.devices[id]) for id in ids}

    # A process that dies or hangs on a device leaves a file behind, its crash marker. Such a device
    # is checked again whatever its verdict says. The markers are removed at the end of the `with`
    # block, so the check has to run inside the block.
    suspects = []
    with ExitStack() as stack:
        for id in ids:
            if stack.enter_context(trials.earlier_crash_or_hang(trial_of[id])):
                suspects.append(id)
        results = trials.run([trial_of[id] for id in suspects], ignore_kept=True)

    unproven = [id for id in ids if id not in suspects and id not in knowledge.passed_before]
    results += trials.run([trial_of[id] for id in unproven])

    for id, result in zip([*suspects, *unproven], results, strict=True):
        why_skipped = result.why_untried or _why_inconclusive(result, live.devices[id], runtime)
        if why_skipped:
            note = printable(f"the health check of {id} was skipped: {why_skipped}")
            knowledge = knowledge._replace(notes=(*knowledge.notes, note))
            if result.shortage:  # The host lacks something, such as room on its disk.
                warn(note)
        elif result.fault:
            problem = problem_of(live, id, result.fault, missing_link_tool())
            knowledge = knowledge.with_problem(id, problem)
    return knowledge._replace(checked=knowledge.checked.union(ids))


def _why_inconclusive(result: TaskResult, device: Device, runtime: Runtime) -> str | None:
    """Say why a fault may not be the device's own. Returns None if it is, or if there is none."""
    fault = result.fault
    if not fault:
        return None

    if fault.kind is FaultKind.BUSY:
        was_refused = fault.stage is Stage.CONTEXT
        # If a child has listed the devices, this process has no handle by which to try one.
        if runtime.is_listed_here and _is_held_by_this_process(device, was_refused):
            return "this process is using the device, which refuses a second process"
        return None

    # Only these stages write files, so only their faults can come from a full disk or a low limit.
    if fault.stage in (Stage.BUILDING, Stage.RUNNING):
        return result.shortage
    return None


def _is_held_by_this_process(device: Device, was_refused: bool) -> bool:
    """Return True if this process may itself be why the device was busy for the child.

    A card in exclusive-process mode gives a context to the process that holds it, and to no other.
    ``was_refused`` says that the child got no context.
    """
    if process.has_context_on(device.key):
        return True
    from ..drivers.runner import run_here

    # The program may have made a context through pyopencl, and there is no list of those. But if
    # this process gets the context that the child was refused, then it holds the card.
    return was_refused and not run_here(ContextTest(), device).faults
