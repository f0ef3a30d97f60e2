"""Taking the step `CheckHealth`: finding out whether some devices compute at all."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from ...errors import warn
from ...text import printable
from ..drivers.jobs import ContextTest, Result
from ..drivers.live import LiveMachine
from ..drivers.records import Runtime
from ..drivers.trials import Trial, Trials
from ..opencl import process
from ..opencl.devices import Device
from ..opencl.faults import FaultKind, Stage
from ..system.host import missing_link_tool
from .knowledge import DeviceFindings, problem_of


def check_health(
    ids: Sequence[str], findings: DeviceFindings, live: LiveMachine, runtime: Runtime
) -> DeviceFindings:
    """Check these devices. A good verdict counts unless a process has since died on the device."""
    trials = Trials(runtime)
    wanted = {id: Trial(live.devices[id]) for id in ids}
    with ExitStack() as stack:
        suspects = [
            id for id in ids if stack.enter_context(trials.earlier_crash_or_hang(wanted[id]))
        ]
        results = trials.run([wanted[id] for id in suspects], ignore_kept=True)
    new = [id for id in ids if id not in suspects and id not in findings.passed_before]
    results += trials.run([wanted[id] for id in new])

    for id, result in zip([*suspects, *new], results, strict=True):
        if why := result.why_untried or _why_inconclusive(result, live.devices[id], runtime):
            note = printable(f"the health check of {id} was skipped: {why}")
            findings = findings._replace(notes=(*findings.notes, note))
            if result.shortage:
                warn(note)
        elif result.fault:
            problem = problem_of(live, id, result.fault, missing_link_tool())
            findings = findings.with_problem(id, problem)
    return findings._replace(checked=findings.checked.union(ids))


def _why_inconclusive(result: Result, device: Device, runtime: Runtime) -> str | None:
    """Say why a fault may not be the device's own. Returns None if it is, or if there is none."""
    fault = result.fault
    if fault and fault.kind is FaultKind.BUSY:
        is_refused = fault.stage is Stage.CONTEXT
        if runtime.is_listed_here and _has_context_on(device, is_refused):
            return "this process is using the device, which refuses a child"
        return None
    needs_files = fault and fault.stage in (Stage.BUILDING, Stage.RUNNING)
    return result.shortage if needs_files else None


def _has_context_on(device: Device, is_refused: bool) -> bool:
    """A card in exclusive-process mode refuses a child, but not the process that holds it."""
    if process.has_context_on(device.key):
        return True
    from ..drivers.runner import run_here

    # The program may have made a context through pyopencl, of which there is no list.
    return is_refused and not run_here(ContextTest(), device).faults
