"""Running jobs on single devices in child processes, or recalling how they went before."""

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
from .jobs import (
    BUILD_TIMEOUT_FACTOR,
    HEALTH_CHECK,
    DeviceJob,
    KernelTest,
    NoChildError,
    ProgramLoad,
    Result,
    StrainedHostError,
    result_from,
)
from .records import Runtime, trial_setting

if TYPE_CHECKING:
    from .runner import Child, OnFigure

_SHORT_STAGES = 4  # of a job: loading, listing, a context, and running
_POLL_SECONDS = 0.01


class Trial(NamedTuple):
    """A job on one device. The health check also stands for making a context or a queue there."""

    device: Device
    job: DeviceJob = HEALTH_CHECK
    fingerprint: str = ""  # It stands for a job whose paths can differ from one start to the next.

    @property
    def subfolder(self) -> str:
        """Programs are many, and must not push the verdicts on drivers and devices out."""
        return "programs" if isinstance(self.job, ProgramLoad) else "verdicts"

    def key(self, setting: str) -> str:
        """Return the key of the trial's verdict, which is also that of its crash marker."""
        return cache_key(self.fingerprint or self.job, self.device.key, setting)

    def verdict_question(self, setting: str) -> Question:
        return VERDICT, self.subfolder, self.key(setting)

    def crash_question(self, setting: str) -> Question:
        return CRASHES, self.key(setting)


class Trials:
    """Runs trials in children that load the drivers as this process loads them."""

    def __init__(self, runtime: Runtime) -> None:
        self._settings = runtime.working.settings
        self._environment = runtime.environment
        self._setting = trial_setting(runtime.environment)

    def recall(self, trial: Trial) -> Result | None:
        return result_from(recall_verdict(self._environment, trial.subfolder, self._key(trial)))

    def run(self, trials: Sequence[Trial], ignore_kept: bool = False) -> list[Result]:
        """Run the trials side by side, but for those with a verdict.

        Of processes that want one trial at the same time, one runs it and the others wait.
        """
        keys = [self._key(trial) for trial in trials]
        pending, results = dict[str, Trial](), dict[str, Result]()
        for key, trial in zip(keys, trials, strict=True):
            if not ignore_kept and (known := self.recall(trial)):
                results[key] = known
            else:
                pending[key] = trial
        longest = self._environment.timeout * (BUILD_TIMEOUT_FACTOR + _SHORT_STAGES)
        deadline = time.monotonic() + longest
        while pending:
            with ExitStack() as stack:
                ours = {}
                for key, trial in pending.items():
                    is_ours = stack.enter_context(_try_lock(self._environment.store, key))
                    if not (is_ours or ignore_kept or time.monotonic() > deadline):
                        continue
                    if not ignore_kept and (known := self.recall(trial)):  # from the lock's holder
                        results[key] = known
                    else:
                        ours[key] = trial
                results |= self._run_now(ours, stack)
            if pending := {key: trial for key, trial in pending.items() if key not in results}:
                time.sleep(_POLL_SECONDS)
        return [results[key] for key in keys]

    def run_in_this_process(self, trial: Trial) -> Result:
        """Run a trial with no protection, for where no child can."""
        from .runner import run_here

        return self._keep(trial, run_here(trial.job, trial.device))

    def start(self, trial: Trial, on_figure: OnFigure | None = None) -> Child:
        """Start a child whose result is not kept. Raises `OSError`."""
        from .runner import Child

        if self._environment.why_no_child:
            raise NoChildError(self._environment.why_no_child)
        settings, timeout = self._settings, self._environment.timeout
        if trial.device.drivers:  # the other drivers would only take time to load
            settings = settings._replace(libraries=trial.device.drivers)
        variables = settings.variables(self._environment.store)
        environ = changed(self._environment.of_the_drivers, variables)
        if isinstance(trial.job, KernelTest):
            environ["POCL_KERNEL_CACHE"] = "0"  # a cached kernel would hide a missing linker
        return Child(
            trial.job,
            environ,
            timeout,
            source=settings.source,
            device=trial.device,
            on_figure=on_figure,
        )

    def crash_marker(self, trial: Trial) -> AbstractContextManager[None]:
        """Tell later processes if this one dies in a block that does what the trial does."""
        return crash_marker(self._environment.store, self._key(trial))

    def earlier_crash_or_hang(self, trial: Trial) -> AbstractContextManager[bool]:
        """A build that another process is still at is no sign of a hang: it may just be long."""
        is_build = isinstance(trial.job, ProgramLoad)
        return earlier_crash_or_hang(
            self._environment.store, self._key(trial), may_be_long=is_build
        )

    def _run_now(self, trials: Mapping[str, Trial], stack: ExitStack) -> dict[str, Result]:
        try:
            children = {}
            for key, trial in trials.items():
                children[key] = self.start(trial)
                stack.callback(children[key].close)
            return {key: self._keep(trials[key], child.result()) for key, child in children.items()}
        except OSError as error:
            return dict.fromkeys(trials, Result(why_untried=str(error)))
        except StrainedHostError as error:
            return dict.fromkeys(trials, Result(why_untried=error.lack, shortage=error.lack))

    def _keep(self, trial: Trial, result: Result) -> Result:
        # Nobody can say how long a user's source may take to build, so a timeout proves nothing.
        is_source = isinstance(trial.job, ProgramLoad) and isinstance(trial.job.code, str)
        is_final = not (is_source and result.hung_after)
        return keep_verdict(self._environment, trial.subfolder, self._key(trial), result, is_final)

    def _key(self, trial: Trial) -> str:
        return trial.key(self._setting)


@contextmanager
def _try_lock(store: Store, key: str) -> Iterator[bool]:
    """Give False if another process is at work on this trial. Where locks fail, all go ahead."""
    is_ours = True
    with ExitStack() as stack:
        with suppress(OSError, ValueError):
            lock = store.subfolder("locks") / key
            owner = lock.with_suffix(".pid")
            is_ours = stack.enter_context(locked(lock))
            if is_ours:
                with replacing(owner) as draft:
                    draft.write_text(str(os.getpid()), "ascii")
            else:  # Nobody waits for a job that is suspended.
                is_ours = is_stopped(int(owner.read_bytes()))
        yield is_ours
