"""Running jobs on single devices in child processes, or recalling how they went before.

A job says what to do, and a trial is a job with its device. The child's report holds all that
happened; the verdict is the part of it that is kept on disk for later processes.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from ..hiding.inherited import without_hiding
from ..opencl.faults import Fault
from ..opencl.listing import DeviceHandle
from ..store.records import own_folder
from . import verdicts
from .jobs import DeviceJob, KernelTest, health_check
from .settings import Isolation, NoChildError
from .steering import changed
from .verdicts import BUILD_TIMEOUT_FACTOR, Report, Verdict
from .vetting import Vetted

if TYPE_CHECKING:
    from .protocol import Event
    from .runner import Child

_SHORT_STAGES = 4  # of a job: loading, listing, a context, and running
_POLL_SECONDS = 0.01


class Trial(NamedTuple):
    """A job, with the handle of its device."""

    job: DeviceJob
    handle: DeviceHandle


class TrialResult(NamedTuple):
    """How a trial went. With neither a fault nor `why_untried`, it passed."""

    fault: Fault | None = None
    why_untried: str | None = None
    shortage: str | None = None  # what the host lacked, which may have caused the fault


class DeviceTrials:
    """Runs trials in children that load the drivers as this process loads them."""

    def __init__(self, vetted: Vetted, isolation: Isolation) -> None:
        self.vetted, self.isolation = vetted, isolation
        self._environ_of_keys = without_hiding(vetted.environ)

    def key(self, job: DeviceJob) -> str:
        """Return the key of the job's verdict, which is also that of its crash marker."""
        if isinstance(job, KernelTest) and job.fingerprint:
            job = job._replace(source="", options="")
        return verdicts.verdict_key(job, self._environ_of_keys)

    def context_marker_key(self, handle: DeviceHandle) -> str:
        """Return the key of the crash marker for making a context or a queue on the device."""
        return self.key(health_check(handle.key))

    def recall(self, job: DeviceJob) -> TrialResult | None:
        verdict = verdicts.recall(job, self.key(job), self.isolation.timeout)
        return verdict and _result_of(verdict)

    def run(self, trials: Sequence[Trial], ignore_kept: bool = False) -> list[TrialResult]:
        """Run the trials side by side, but for those with a kept verdict.

        Of processes that want one trial at the same time, one runs it and the others wait.
        """
        results = {
            t.job: known for t in trials if not ignore_kept and (known := self.recall(t.job))
        }
        pending = {trial.job: trial for trial in trials if trial.job not in results}
        timeout = self.isolation.timeout
        deadline = time.monotonic() + timeout * (BUILD_TIMEOUT_FACTOR + _SHORT_STAGES)
        while pending:
            with ExitStack() as stack:
                ignores_locks = ignore_kept or time.monotonic() > deadline
                ours = [
                    j
                    for j in pending
                    if stack.enter_context(_try_lock(self.key(j))) or ignores_locks
                ]
                results |= {
                    job: known for job in ours if not ignore_kept and (known := self.recall(job))
                }
                results |= self._run_now(
                    [pending[job] for job in ours if job not in results], stack
                )
            if pending := {job: trial for job, trial in pending.items() if job not in results}:
                time.sleep(_POLL_SECONDS)
        return [results[trial.job] for trial in trials]

    def run_in_this_process(self, trial: Trial) -> TrialResult:
        """Run a trial with no protection, for where no child can."""
        from .runner import run_here

        return self._conclude(trial.job, run_here(trial.job, trial.handle))

    def report(self, trial: Trial, listener: Callable[[Event], None] | None = None) -> Report:
        """Run one trial and keep no verdict. Raises `NoChildError` or `OSError`."""
        return self._start(trial, listener).report()

    def _run_now(self, trials: list[Trial], stack: ExitStack) -> dict[DeviceJob, TrialResult]:
        try:
            children = {}
            for trial in trials:
                children[trial.job] = child = self._start(trial)
                stack.callback(child.close)
            return {job: self._conclude(job, child.report()) for job, child in children.items()}
        except (NoChildError, OSError) as error:
            return {trial.job: TrialResult(why_untried=str(error)) for trial in trials}

    def _start(self, trial: Trial, listener: Callable[[Event], None] | None = None) -> Child:
        from .runner import Child

        if self.isolation.why_no_child:
            raise NoChildError(self.isolation.why_no_child)
        steering = self.vetted.steering
        if trial.handle.drivers:  # the other drivers would only take time to load
            steering = steering._replace(libraries=trial.handle.drivers)
        environ = changed(self.vetted.environ, steering.variables())
        if isinstance(trial.job, KernelTest):
            environ["POCL_KERNEL_CACHE"] = "0"  # a cached kernel would hide a missing linker
        return Child(trial.job, environ, self.isolation.timeout, listener=listener)

    def _conclude(self, job: DeviceJob, report: Report) -> TrialResult:
        if report.device != job.device:
            what = report.faults[0] if report.faults else "does not find the device"
            return TrialResult(why_untried=f"a child process {what}")
        report.faults = [fault for fault in report.faults if fault.device == job.device]
        return _result_of(verdicts.keep(job, self.key(job), report))


def _result_of(verdict: Verdict) -> TrialResult:
    return TrialResult(next(iter(verdict.faults), None), shortage=verdict.shortage)


@contextmanager
def _try_lock(key: str) -> Iterator[bool]:
    """Give False if another process is running this trial. Where locks fail, all go ahead."""
    is_ours = True
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                file = os.open(own_folder("locks") / key, os.O_CREAT | os.O_RDONLY, 0o600)
                stack.callback(os.close, file)
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # a forked child may share it
                except BlockingIOError:
                    is_ours = False
        yield is_ours
