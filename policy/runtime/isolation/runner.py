"""Running a job in a child process, and surviving whatever the drivers do to it."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from ...facts.table import QUERIES
from ..opencl.capi import Api
from ..opencl.faults import Fault, FaultKind, Stage
from ..opencl.listing import DeviceHandle
from ..opencl.loader import loader_library
from .jobs import DeviceJob, Job
from .protocol import (
    Ended,
    Entered,
    Event,
    Listed,
    Measured,
    Order,
    Reporter,
    Started,
    decode,
)
from .settings import NoChildError
from .verdicts import BUILD_TIMEOUT_FACTOR, Report

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from clpolicy.runtime.isolation.child import main; main()"
)
_LEAST_START_SECONDS = 10  # the timeout is for drivers, not for Python's own start
_LONG_STAGES = (Stage.BUILDING, Stage.LOADING_PROGRAM, Stage.MEASURING)
_LONGEST_LINE = 2**26
_KEPT_LINES = 50

# Under LD_DEBUG, glibc names each library that it looks for and each that it loads. Only so can
# a child that dies in the middle of `dlopen` tell which files its fault depends on.
_LINKER_LINE = re.compile(rb"\s*[0-9]+:\t(?:\s*(calling init: |(?:trying )?file=)(/.*?)( \[.*)?$)?")


class Child:
    """A child process at work on one job. `close` ends it, with whatever it started."""

    def __init__(
        self,
        job: Job,
        environ: Mapping[str, str],
        timeout: float,
        loader: str | None = None,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self._report, self._timeout, self._listener = Report(), timeout, listener
        self._events = SimpleQueue[Event]()
        self._output = deque[bytes](maxlen=_KEPT_LINES)
        self._worker: int | None = None
        self._end: Ended | None = None
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", "-c", _BOOTSTRAP, Path(__file__).parents[3]],
                env={**environ, "LD_DEBUG": "libs,files"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise NoChildError(f"no child process could be started: {error}") from error
        order = Order(job, loader or loader_library(), QUERIES, os.urandom(8).hex().encode())
        self._reader = threading.Thread(target=self._converse, args=[order], daemon=True)
        self._reader.start()
        self._last_heard = self._clock()

    def wait(self, silence: float | None = None) -> bool:
        """Wait for the job's end. Returns False once a step has taken longer than it may."""
        while self._end is None:
            left = (silence or self._patience()) - (self._clock() - self._last_heard)
            try:
                self._hear(self._events.get(timeout=min(max(left, 0), 60)))
            except Empty:
                if left <= 0:
                    return False
        return True

    def report(self) -> Report:
        """Wait for the job's end or its timeout, and end the child. Raises `NoChildError`."""
        try:
            self.wait()
        finally:
            self.close()
        report = self._report
        if self._worker is None:
            raise NoChildError(f"{sys.executable} does not start as a child process")
        if self._end is None:
            report.hung_after = self._timeout
            self._add_death(FaultKind.HANG, f"{self._patience():g} s")
        elif (status := self._end.status) is not None and status < 0:
            report.was_killed = status == -signal.SIGKILL
            self._add_death(FaultKind.CRASH, signal.strsignal(-status) or f"signal {-status}")
        elif status is not None:
            self._add_death(FaultKind.EXIT, str(status))
        return report

    def close(self) -> None:
        if self._reader.is_alive():  # else the child is gone, and its pid may be another's
            with suppress(ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._reader.join(timeout=2)  # a driver can be stuck in the kernel, beyond any signal

    def _converse(self, order: Order) -> None:
        """Send the order and read the child's lines. This runs in a thread of its own."""
        assert self._process.stdin and self._process.stdout
        with suppress(OSError), self._process.stdin as stdin:
            stdin.write(pickle.dumps(order))
        with self._process.stdout as stdout:
            while line := stdout.readline(_LONGEST_LINE):
                if (event := decode(line, order.token)) is not None:
                    self._events.put(event)
                elif linker := _LINKER_LINE.match(line):
                    if linker[2]:
                        is_loaded = linker[1].startswith(b"calling")
                        files = self._report.loaded if is_loaded else self._report.sought
                        files.add(os.fsdecode(linker[2]))
                elif line.strip():
                    self._output.append(line[:1000])
        self._events.put(Ended(self._process.wait()))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Started):
            self._worker = event.pid
        elif isinstance(event, Ended):
            self._end = event
        else:
            _record(self._report, event)
        if self._listener:
            self._listener(event)
        self._last_heard = self._clock()

    def _add_death(self, kind: FaultKind, detail: str) -> None:
        output = b"".join(self._output.copy()).decode(errors="replace")
        report = self._report
        report.faults.append(Fault(kind, report.stage, report.device, detail, output))

    def _patience(self) -> float:
        if self._worker is None:
            return max(self._timeout, _LEAST_START_SECONDS)
        return self._timeout * (BUILD_TIMEOUT_FACTOR if self._report.stage in _LONG_STAGES else 1)

    def _clock(self) -> float:
        """Return the time, less what the child spent waiting for a processor: that is no hang."""
        waited = 0
        with suppress(OSError, IndexError):
            for thread in Path(f"/proc/{self._worker or self._process.pid}/task").iterdir():
                waited = max(waited, int((thread / "schedstat").read_text().split()[1]))
        return time.monotonic() - waited / 1e9


def run_here(
    job: DeviceJob | None, handle: DeviceHandle, listener: Callable[[Event], None] | None = None
) -> Report:
    """Do a job in this process, with no protection. With no job, only make a context."""
    from .work import on_device

    report = Report()

    def hear(event: Event) -> None:
        _record(report, event)
        if listener:
            listener(event)

    on_device(Api(loader_library()), handle, job, Reporter(hear))
    return report


def _record(report: Report, event: Event) -> None:
    match event:
        case Entered():
            report.stage, report.device = event
        case Fault():
            report.faults.append(event)
        case Listed():
            report.listing = event.platforms
        case Measured():
            report.figures[event.fact] = event.value
