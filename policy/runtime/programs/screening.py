"""Trying a program in a child process first, where building it might take this process down."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import BuildError, warn
from ..isolation.crash_markers import crash_marker, earlier_crash_or_hang
from ..isolation.devices import Trial, TrialResult
from ..isolation.jobs import ProgramLoad
from ..opencl.faults import FaultKind
from .target import Target


@contextmanager
def screened(job: ProgramLoad, target: Target) -> Iterator[None]:
    """Guard a block that builds the program. Raises `BuildError` if a child shows that it fails.

    A damaged binary crashes or hangs real drivers, so every binary is tried. Source is tried only
    once a process has died or hung in building it.
    """
    trials, is_source = target.trials, isinstance(job.code, str)
    if trials.isolation.why_no_child:
        yield
        return
    step = trials.key(job)
    with earlier_crash_or_hang(step) as is_suspect:
        if is_suspect or not is_source:
            (result,) = trials.run([Trial(job, target.handle)], ignore_kept=is_suspect)
        else:
            result = trials.recall(job) or TrialResult()
    fault = result.fault
    if why := result.why_untried or (
        fault and fault.kind is FaultKind.BUSY and "the device is busy"
    ):
        warn(f"a program is loaded without a trial in a child process: {why}")
    elif fault and (fault.is_fatal or not is_source):  # the build here will give the whole log
        raise BuildError(f"the driver {fault}")
    with crash_marker(step):
        yield
