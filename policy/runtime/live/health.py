"""Which devices of the live machine work: the health check, and what is known without it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ...errors import warn
from ...text import printable
from .. import process
from ..isolation.crash_markers import earlier_crash_or_hang
from ..isolation.devices import Trial, TrialResult
from ..isolation.jobs import health_check
from ..opencl.faults import Fault, FaultKind, Stage, kind_of_error
from ..opencl.listing import DeviceHandle
from .advice import fix_for_device
from .probe import LiveMachine

if TYPE_CHECKING:
    import pyopencl as cl


def can_be_checked(handle: DeviceHandle) -> bool:
    """Whether the device says that it is available and has a compiler."""
    answers = handle.answers
    return answers.get("COMPILER_AVAILABLE") == "1" and answers.get("AVAILABLE") != "0"


class Health:
    """The failures of a live machine's devices. It starts with those that are already known."""

    def __init__(self, live: LiveMachine) -> None:
        self._live, self._trials = live, live.trials
        self._why_skipped = live.trials.isolation.why_no_health_check
        self.notes = [f"the health check was skipped: {self._why_skipped}"] * bool(
            self._why_skipped
        )
        self.faults: dict[str, Fault] = {}  # by id
        self._checked: set[str] = set()
        self._passed_before: set[str] = set()
        at_start = {f.device: f for failed in live.trials.vetted.failed for f in failed.faults}
        for id, handle in live.handles.items():
            if handle.key in at_start:
                self.faults[id] = at_start[handle.key]
            elif self.is_to_check(id) and (kept := self._trials.recall(health_check(handle.key))):
                if kept.fault:
                    self.faults[id] = kept.fault
                else:
                    self._passed_before.add(id)

    def reasons(self) -> dict[str, str]:
        """Say of each device that failed why it cannot be used."""
        return {id: self._reason(id, fault) for id, fault in self.faults.items()}

    def fails_only_to_compute(self, id: str) -> bool:
        """Whether the device that failed did make a context, and was not busy."""
        fault = self.faults[id]
        return fault.stage is not Stage.CONTEXT and fault.kind is not FaultKind.BUSY

    def check(self, ids: Iterable[str]) -> bool:
        """Check those of these devices that have not been. Returns whether anything was learnt."""
        new = [id for id in dict.fromkeys(ids) if self.is_to_check(id)]
        self._checked.update(new)
        before = len(self.faults), len(self.notes)
        with ExitStack() as stack:
            steps = {id: self._trials.context_marker_key(self._live.handles[id]) for id in new}
            suspects = [id for id in new if stack.enter_context(earlier_crash_or_hang(steps[id]))]
            self._run(suspects, ignore_kept=True)
        self._run(
            [id for id in new if id not in (*suspects, *self._passed_before)], ignore_kept=False
        )
        return (len(self.faults), len(self.notes)) != before

    def note_refusal(self, id: str, error: cl.Error) -> bool:
        """Take note if this error in making a context means a busy device. Returns whether so."""
        handle, kind = self._live.handles[id], kind_of_error(error.code, Stage.CONTEXT)
        if self._why_skipped or kind is not FaultKind.BUSY or process.has_context_on(handle):
            return False
        self.faults[id] = Fault(kind, Stage.CONTEXT, handle.key, str(error))
        return True

    @property
    def busy_devices(self) -> list[str]:
        return [id for id, fault in self.faults.items() if fault.kind is FaultKind.BUSY]

    def forget_busy_devices(self) -> bool:
        """Give the devices that were busy another chance. Returns whether there were any."""
        busy = self.busy_devices
        for id in busy:
            del self.faults[id]
            self._checked.discard(id)
        return bool(busy)

    def is_to_check(self, id: str) -> bool:
        is_new = id not in self._checked and id not in self.faults
        return is_new and not self._why_skipped and can_be_checked(self._live.handles[id])

    def _run(self, ids: list[str], ignore_kept: bool) -> None:
        handles = [self._live.handles[id] for id in ids]
        results = self._trials.run([Trial(health_check(h.key), h) for h in handles], ignore_kept)
        for id, handle, result in zip(ids, handles, results, strict=True):
            if why := result.why_untried or self._why_inconclusive(handle, result):
                self.notes.append(printable(f"the health check of {id} was skipped: {why}"))
                if result.shortage:
                    warn(self.notes[-1])
            elif result.fault:
                self.faults[id] = result.fault

    def _why_inconclusive(self, handle: DeviceHandle, result: TrialResult) -> str | None:
        fault = result.fault
        if fault and fault.kind is FaultKind.BUSY:
            is_ours = self._has_context_on(handle, is_refused=fault.stage is Stage.CONTEXT)
            return "this process is using the device, which refuses a child" if is_ours else None
        needs_files = fault and fault.stage in (Stage.BUILDING, Stage.RUNNING)
        return result.shortage if needs_files else None

    def _has_context_on(self, handle: DeviceHandle, is_refused: bool) -> bool:
        """A card in exclusive-process mode refuses a child, but not the process that holds it."""
        if not self._live.is_listed_here:
            return False
        if process.has_context_on(handle):
            return True
        from ..isolation.runner import run_here

        # The program may have made a context through pyopencl, of which there is no list.
        return is_refused and not run_here(None, handle).faults

    def _reason(self, id: str, fault: Fault) -> str:
        libraries = self._live.handles[id].drivers
        files = [
            driver.file for driver in self._trials.vetted.drivers if driver.library in libraries
        ]
        through = f" (driver {files[0]})" if files else ""
        fix = fix_for_device(fault)
        return printable(f"it {fault}{through}" + (f"; {fix}" if fix else ""))
