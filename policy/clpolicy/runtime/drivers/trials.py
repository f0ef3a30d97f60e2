"""Run tasks on single devices in child processes, or recall how they went before.

A *trial* is one task on one device, such as the health check, a policy's check, or the build of a
binary. It runs in a child process, so that a driver's crash or hang does the program no harm.
Choosing, building and `clpolicy doctor` all get their trials run here.

A trial's result is stored as a *verdict*, so that later processes need no child. The verdict's key
covers the task, the device and the drivers' *setting*. That setting is a hash of the host, the
loader and the variables that drivers read; see `observing/verdicts.py`.

A driver can break with no change to its files, and so outlive a good verdict. So a process that
does a trial's work for real leaves a *crash marker* on disk until it is through. A later process
that finds the marker runs the trial again; see `observing/crash_markers.py`.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from ..observing.crash_markers import crash_marker, earlier_crash_or_hang
from ..observing.observer import CRASHES, VERDICT, Question
from ..observing.verdicts import keep_verdict, recall_verdict
from ..opencl.devices import Device
from ..opencl.loader import changed
from ..store import Store, cache_key, replacing
from ..system.file_locks import locked
from ..system.processes import is_stopped
from .records import Runtime, trial_setting
from .tasks import (
    BUILD_TIMEOUT_FACTOR,
    HEALTH_CHECK,
    DeviceTask,
    KernelTest,
    NoChildError,
    ProgramLoad,
    StrainedHostError,
    TaskResult,
    result_from,
)

if TYPE_CHECKING:
    from .runner import Child, OnFigure

# Beside its build, a task has this many stages: loading, listing, making a context, and running.
_SHORT_STAGES = 4
_POLL_SECONDS = 0.01  # A process that waits for another's verdict looks for it this often.


class Trial(NamedTuple):
    """A task on one device. By default the task is the health check.

    The health check's crash marker is also left while a context or a queue is made on the device.
    """

    device: Device
    task: DeviceTask = HEALTH_CHECK
    # If this is set, it takes the task's place in the key. A task needs that if it holds paths that
    # can differ from one start to the next.
    fingerprint: str = ""

    @property
    def subfolder(self) -> str:
        """The subfolder of the cache that holds the trial's verdict.

        Each subfolder has limited room. Programs are many, so their verdicts have a subfolder of
        their own, where they cannot push out the verdicts on drivers and devices.
        """
        return "programs" if isinstance(self.task, ProgramLoad) else "verdicts"

    def key(self, setting: str) -> str:
        """Return the key of the trial's verdict and crash marker, under the drivers' setting."""
        return cache_key(self.fingerprint or self.task, self.device.key, setting)

    def verdict_question(self, setting: str) -> Question:
        """Return the question by which pure code asks an `Observer` for the trial's verdict."""
        return VERDICT, self.subfolder, self.key(setting)

    def crash_question(self, setting: str) -> Question:
        """Return the question by which pure code asks for the trial's leftover crash markers."""
        return CRASHES, self.key(setting)


class Trials:
    """Runs trials in children that load the drivers as this process loads them."""

    def __init__(self, runtime: Runtime) -> None:
        self._loader_settings = runtime.working.settings  # which drivers a child is to load
        self._environment = runtime.environment
        self._drivers_setting = trial_setting(runtime.environment)  # the hash in each key

    def recall(self, trial: Trial) -> TaskResult | None:
        """Return the trial's verdict, or None if there is no verdict that still holds."""
        verdict = recall_verdict(self._environment, trial.subfolder, self._key(trial))
        return result_from(verdict)

    def run(self, trials: Sequence[Trial], ignore_kept: bool = False) -> list[TaskResult]:
        """Return the result of each trial. Those that have no verdict are run, side by side.

        If several processes want the same trial at once, one of them runs it, and the others wait
        for its verdict. ``ignore_kept`` ignores the verdicts, so that every trial is run anew and
        nobody is waited for.

        If no child can be started, the results say so in their ``why_untried``.
        """
        keys = [self._key(trial) for trial in trials]
        results: dict[str, TaskResult] = {}
        pending: dict[str, Trial] = {}
        for key, trial in zip(keys, trials, strict=True):
            verdict = None if ignore_kept else self.recall(trial)
            if verdict:
                results[key] = verdict
            else:
                pending[key] = trial

        # Another process is waited for only as long as all stages of a task may take together.
        longest_task = self._environment.timeout * (BUILD_TIMEOUT_FACTOR + _SHORT_STAGES)
        deadline = time.monotonic() + longest_task
        while pending:
            results |= self._run_unless_others_do(pending, ignore_kept, deadline)
            pending = {key: trial for key, trial in pending.items() if key not in results}
            if pending:
                time.sleep(_POLL_SECONDS)
        return [results[key] for key in keys]

    def run_in_this_process(self, trial: Trial) -> TaskResult:
        """Run a trial with no protection, and store its verdict. Use this where no child can."""
        from .runner import run_here

        return self._keep(trial, run_here(trial.task, trial.device))

    def start(self, trial: Trial, on_figure: OnFigure | None = None) -> Child:
        """Start a trial in a child, and return at once. No verdict is read or stored.

        Raises `OSError` where no child can run, and `StrainedHostError` if the host lacks the
        resources for now.
        """
        from .runner import Child

        if self._environment.why_no_child:
            raise NoChildError(self._environment.why_no_child)

        settings = self._loader_settings
        if trial.device.drivers:  # The other drivers would only take time to load.
            settings = settings._replace(libraries=trial.device.drivers)
        variables = settings.variables(self._environment.store)
        environ = changed(self._environment.of_the_drivers, variables)
        if isinstance(trial.task, KernelTest):
            # PoCL links each new kernel with `ld`. A cached kernel would hide that `ld` is missing.
            environ["POCL_KERNEL_CACHE"] = "0"

        return Child(
            trial.task,
            environ,
            self._environment.timeout,
            source=settings.source,
            device=trial.device,
            on_figure=on_figure,
        )

    def crash_marker(self, trial: Trial) -> AbstractContextManager[None]:
        """Leave the trial's crash marker during a block that does the trial's work for real.

        If this process dies or hangs in the block, later processes find the marker.
        """
        return crash_marker(self._environment.store, self._key(trial))

    def earlier_crash_or_hang(self, trial: Trial) -> AbstractContextManager[bool]:
        """Give whether another process has died or hung under the trial's crash marker.

        Run the trial again inside the block, because those markers are removed after it. A build
        that a living process is still at does not count as a hang, since a build may just be long.
        """
        is_build = isinstance(trial.task, ProgramLoad)
        return earlier_crash_or_hang(
            self._environment.store, self._key(trial), may_be_long=is_build
        )

    def _run_unless_others_do(
        self, trials: Mapping[str, Trial], ignore_kept: bool, deadline: float
    ) -> dict[str, TaskResult]:
        """Return results by key, but none for a trial on which another process is still at work.

        Once the ``deadline`` has passed, such a trial is run here as well.
        """
        results = {}
        # The locks are held until the verdicts are stored, so that the next holder finds those.
        with ExitStack() as stack:
            to_run = {}
            for key, trial in trials.items():
                is_ours = stack.enter_context(_try_lock(self._environment.store, key))
                if not (is_ours or ignore_kept or time.monotonic() > deadline):
                    continue

                # The last holder of the lock may have stored a verdict since we looked for one.
                verdict = None if ignore_kept else self.recall(trial)
                if verdict:
                    results[key] = verdict
                else:
                    to_run[key] = trial
            results |= self._run_side_by_side(to_run, stack)
        return results

    def _run_side_by_side(
        self, trials: Mapping[str, Trial], stack: ExitStack
    ) -> dict[str, TaskResult]:
        """Start a child for each trial, and store the verdicts. ``stack`` ends the children.

        If any child cannot be started, all of the trials are returned as untried.
        """
        try:
            children = {}
            for key, trial in trials.items():
                children[key] = self.start(trial)
                stack.callback(children[key].close)

            results = {}
            for key, child in children.items():
                results[key] = self._keep(trials[key], child.result())
            return results
        except OSError as error:
            return dict.fromkeys(trials, TaskResult(why_untried=str(error)))
        except StrainedHostError as error:
            return dict.fromkeys(trials, TaskResult(why_untried=error.lack, shortage=error.lack))

    def _keep(self, trial: Trial, result: TaskResult) -> TaskResult:
        """Store the result as a verdict, if it is fit for one. Return it as `keep_verdict` does."""
        # Nobody can say how long a user's source may take to build, so a timeout proves nothing.
        is_source = isinstance(trial.task, ProgramLoad) and isinstance(trial.task.code, str)
        is_final = not (is_source and result.hung_after)
        return keep_verdict(self._environment, trial.subfolder, self._key(trial), result, is_final)

    def _key(self, trial: Trial) -> str:
        return trial.key(self._drivers_setting)


@contextmanager
def _try_lock(store: Store, key: str) -> Iterator[bool]:
    """Try to take a trial's lock for the block, and give whether this process should run the trial.

    That is False only while another process is at work on the trial. Where locks cannot be used,
    every process goes ahead.
    """
    is_ours = True
    with ExitStack() as stack:
        with suppress(OSError, ValueError):
            lock_file = store.subfolder("locks") / key
            pid_file = lock_file.with_suffix(".pid")
            is_ours = stack.enter_context(locked(lock_file))
            if is_ours:
                with replacing(pid_file) as draft:
                    draft.write_text(str(os.getpid()), "ascii")
            else:
                # A suspended process may hold the lock for hours, so nobody waits for it.
                is_ours = is_stopped(int(pid_file.read_bytes()))
        yield is_ours
