"""Run a task in a child process, and survive whatever the drivers do to that process.

A *task* is what the child is asked to do, such as a *survey*, which loads drivers and lists their
devices. `surveys.py` and `trials.py` make a `Child` for each task. The child announces each *stage*
of its work, such as loading or building, in an *event*; see `protocol.py`. If the child then dies,
or sends nothing for too long, this module records a crash or a hang in that stage.

Each child has a thread that reads its output, so that several children can work while the caller
does something else. That output holds three kinds of line:

* The events go into a queue, which the caller's thread empties whenever it waits for the child.
* The dynamic linker's trace tells which libraries the child has loaded or looked for. A result is
  stored as a *verdict*, which holds only as long as those files stay the same.
* All else is what the drivers have printed. The last lines may explain a crash, so they are kept.

This module is slow to import, and a start that finds its verdicts does not need it.
"""

from __future__ import annotations

import errno
import os
import pickle
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from ...facts.queries import QUERIES
from ..opencl.capi import THE_LOADER, Api, PlatformSource
from ..opencl.devices import Device, Platform
from ..opencl.faults import Fault, FaultKind, Stage
from ..opencl.loader import loader_library
from ..system import processes
from ..system.host import has_tight_limits
from ..system.icd import LINKER_LINE, LINKER_TRACE, possible_files
from .protocol import (
    Ended,
    Entered,
    Event,
    Idle,
    Listed,
    Measured,
    Order,
    Reporter,
    Started,
    decode,
)
from .spawning import child_command, spawn
from .tasks import (
    BUILD_TIMEOUT_FACTOR,
    DeviceTask,
    NoChildError,
    StrainedHostError,
    Survey,
    Task,
    TaskResult,
)

OnFigure = Callable[[str], None]
"""A function that is called with the name of each fact that a benchmark has measured."""

DevicesToTry = Callable[[Sequence[Platform]], Iterator[str]]
"""A function that takes a survey's listing, and yields the key of each device to get a context."""

# The user's timeout is meant for drivers, and may be too short for Python's own start.
_LEAST_START_SECONDS = 10
# These stages may take `BUILD_TIMEOUT_FACTOR` times the timeout.
_LONG_STAGES = (Stage.BUILDING, Stage.LOADING_PROGRAM, Stage.MEASURING)
_TICK_SECONDS = 0.1  # A thread that waits for a child looks at the clock this often.
_SECONDS_TO_DIE = 2  # After killing a child, wait at most this long for its output to end.

# These errors in starting a process mean that the host is short of something for now.
_ERRORS_OF_A_STRAINED_HOST = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

_TOKEN_BYTES = 8
_LONGEST_LINE = 2**26  # A driver may print without end, and must not fill this process's memory.
_KEPT_LINES = 50  # Of what the drivers print, this many lines are kept,
_KEPT_BYTES_PER_LINE = 1000  # and each line is cut to this length.
_CHARACTERS_IN_A_RESULT = 500  # A survey's result holds this much of the end of those lines.


class _Transcript:
    """What the events of one task have said so far."""

    def __init__(self, on_figure: OnFigure | None) -> None:
        self.last_entered = Entered(Stage.LOADING, device=None)
        self.faults: list[Fault] = []
        self.listing: tuple[Platform, ...] = ()
        self._figures: dict[str, float] = {}
        self._on_figure = on_figure

    def add(self, event: Event) -> None:
        """Take note of an event. The events that are about the process itself are ignored."""
        match event:
            case Entered():
                self.last_entered = event
            case Fault():
                self.faults.append(event)
            case Listed():
                self.listing = event.platforms
            case Measured():
                self._figures[event.fact] = event.value
                if self._on_figure:
                    self._on_figure(event.fact)

    def result(self, device: str | None) -> TaskResult:
        """Return the result of a task on the device with this key, or of a survey for None."""
        if device is None:
            return TaskResult(tuple(self.faults), listing=self.listing)

        # If the child never reached the device, whatever went wrong is not that device's fault.
        if self.last_entered.device != device:
            if self.faults:
                return TaskResult(why_untried=f"a child process {self.faults[0]}")
            return TaskResult(why_untried="a child process does not find the device")

        own_faults = tuple(fault for fault in self.faults if fault.device == device)
        return TaskResult(own_faults, figures=self._figures)


class _Clock:
    """A clock that stands still while this process is suspended.

    A user's job may be suspended for hours, and that time must not count as a driver's hang. A
    thread that waits reads the clock at every tick. So a much longer gap between two readings means
    that the process did not run, and such a gap counts as only two ticks.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._last_reading = time.monotonic()

    def now(self) -> float:
        """Return the seconds so far. Whoever waits must call this every `_TICK_SECONDS`."""
        previous_reading = self._last_reading
        self._last_reading = time.monotonic()
        gap = self._last_reading - previous_reading
        self._seconds += min(gap, 2 * _TICK_SECONDS)
        return self._seconds


_clock = _Clock()


class Child:
    """A child process at work on one task. Call `result` or `close` to end it.

    The child gets the variables ``environ``, and takes its platforms from ``source``. Each stage
    may last ``timeout`` seconds. Every task but a survey needs a ``device``.

    A survey makes a context on each device that ``devices_to_try`` yields, and then ends. Without
    that function the survey is a *lister*: it lists the devices, and then stays idle, to be asked
    through `try_context`. A lister may be given a ``spare`` process, which was started early to
    save time. A device's *key* is the name by which both processes know that device.

    Making a child raises `StrainedHostError` if the host lacks the resources for now, and
    `NoChildError` if no process can be started for another reason.
    """

    def __init__(
        self,
        task: Task,
        environ: Mapping[str, str],
        timeout: float,
        *,
        source: PlatformSource = THE_LOADER,
        device: Device | None = None,
        devices_to_try: DevicesToTry | None = None,
        on_figure: OnFigure | None = None,
        spare: processes.ChildProcess | None = None,
    ) -> None:
        self._order = Order(
            task=task,
            device=device.key if device else None,
            loader=loader_library(),
            queries=QUERIES,
            token=os.urandom(_TOKEN_BYTES).hex().encode(),
            source=source,
            environ=dict(environ),
        )
        self._timeout = timeout
        self._devices_to_try = devices_to_try
        self._drivers_of_the_device = device.drivers if device else ()

        # The reading thread fills these four.
        self._events = SimpleQueue[Event]()
        self._printed_lines = deque[bytes](maxlen=_KEPT_LINES)
        self._loaded_files: set[str] = set()  # The child has loaded these libraries.
        self._sought_files: set[str] = set()  # The child has looked for a library at these paths.

        # The caller's thread fills these four, as it takes the events from the queue.
        self._transcript = _Transcript(on_figure)
        self._worker_pid: int | None = None  # This is None until the child has sent `Started`.
        self._end: Ended | None = None
        self._is_idle = False

        # The linker's trace tells which files a verdict depends on. It slows loading down, so a
        # lister does without it, since a lister leaves no verdict.
        is_a_lister = isinstance(task, Survey) and not devices_to_try
        if not is_a_lister:
            environ = {**environ, **LINKER_TRACE}
        self._process = spare or _start_process(environ)
        self._process.is_taken = True

        self._reader = threading.Thread(target=self._converse, daemon=True)
        try:
            self._reader.start()
        except RuntimeError as error:  # The system allows no more threads.
            self._process.kill()
            raise StrainedHostError(str(error)) from error
        self._last_heard = self._now()

    @property
    def is_idle(self) -> bool:
        """Whether this is a lister that is still running, and is ready for `try_context`."""
        return self._is_idle and self._reader.is_alive()

    def wait(self, silence: float | None = None) -> bool:
        """Wait until the child ends or becomes idle, and then return True.

        Returns False, and leaves the child running, once it has sent no event for ``silence``
        seconds. By default that is as long as its present stage may take.
        """
        while self._end is None and not self._is_idle:
            allowed_seconds = silence or self._allowed_seconds()
            seconds_left = allowed_seconds - (self._now() - self._last_heard)
            try:
                event = self._events.get(timeout=min(max(seconds_left, 0), _TICK_SECONDS))
            except Empty:
                if processes.is_stopped(self._pid):  # A suspended child does not hang.
                    self._last_heard = self._now()
                elif seconds_left <= 0:
                    return False
            else:
                self._hear(event)
        return True

    def listing(self) -> Sequence[Platform]:
        """Wait for a lister's listing, and leave the lister running if it has survived.

        The listing is empty if the lister died or hung before it sent one. Raises as `result` does.
        """
        if self.wait() and self._is_idle:
            return self._transcript.listing
        return self.result().listing

    def try_context(self, device: Device) -> Fault | None:
        """Have an idle lister make a context and a queue on one of its devices.

        Returns what went wrong, or None if nothing did.
        """
        earlier_faults = len(self._transcript.faults)
        self._is_idle = False
        self._last_heard = self._now()
        self._send(device.key)

        has_survived = self.wait() and self._is_idle
        faults = self._transcript.faults if has_survived else self.result().faults
        new_faults = faults[earlier_faults:]
        return new_faults[0] if new_faults else None

    def result(self) -> TaskResult:
        """Wait until the task ends or times out, end the child, and return how the task went.

        A crash or a hang is a fault in the result. If the child never got as far as to call a
        driver, this raises `StrainedHostError` or `NoChildError`, as making the child does.
        """
        try:
            self.wait()
        finally:
            self.close()
        if self._worker_pid is None:
            raise self._error_of_a_failed_start()

        self._record_any_death()
        result = self._transcript.result(self._order.device)
        result = result._replace(files=self._files_behind(result))
        if self._order.device is None:
            result = result._replace(printed=self._printed()[-_CHARACTERS_IN_A_RESULT:])

        if self._end is None:
            return result._replace(hung_after=self._timeout)
        return result._replace(was_killed=processes.was_killed(self._end.status or 0))

    def close(self) -> None:
        """End the child, and any process that it has started. A second call does no harm."""
        # Once the reading thread has ended, the child is gone, and its pid may be another's.
        if self._reader.is_alive():
            self._process.kill()
            # The wait has a limit, because a driver can be stuck in the kernel, beyond any signal.
            self._reader.join(timeout=_SECONDS_TO_DIE)

    # Talking to the child.

    def _converse(self) -> None:
        """Send the order, and read the child's output to its end. This has a thread of its own."""
        self._send(self._order)
        linker_line = re.compile(LINKER_LINE)
        keys_to_try: Iterator[str] = iter(())

        with suppress(OSError), self._process.stdin, self._process.stdout as stdout:
            while line := stdout.readline(_LONGEST_LINE):
                event = decode(line, self._order.token)
                if event is None:
                    self._keep_output(line, linker_line)
                elif isinstance(event, Idle) and self._devices_to_try:
                    # This thread answers, so that the survey goes on while the caller is elsewhere.
                    # After the last key it sends None, which ends the survey.
                    self._send(next(keys_to_try, None))
                else:
                    if isinstance(event, Listed) and self._devices_to_try:
                        keys_to_try = self._devices_to_try(event.platforms)
                    self._events.put(event)

        # A child that has died may have sent no `Ended`. If it did send one, `wait` stops at that
        # event and never takes this second one.
        self._events.put(Ended(self._process.wait()))

    def _keep_output(self, line: bytes, linker_line: re.Pattern[bytes]) -> None:
        """Take note of a line that is no event: the linker's trace, or what a driver printed."""
        trace = linker_line.match(line)
        if not trace:
            if line.strip():
                self._printed_lines.append(line[:_KEPT_BYTES_PER_LINE])
        elif trace["path"]:
            path = os.fsdecode(trace["path"])
            if trace["loaded"]:
                self._loaded_files.add(path)
            else:
                self._sought_files.add(path)

    def _send(self, message: Order | str | None) -> None:
        # Sending fails if the child has died. That needs no report, since the events tell of it.
        with suppress(OSError, ValueError):
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _hear(self, event: Event) -> None:
        """Take note of an event in the caller's thread, and start the timeout again."""
        if isinstance(event, Started):
            self._worker_pid = event.pid
        elif isinstance(event, Ended):
            self._end = event
        elif isinstance(event, Idle):
            self._is_idle = True
        else:
            self._transcript.add(event)
        self._last_heard = self._now()

    # Making the result.

    def _error_of_a_failed_start(self) -> StrainedHostError | NoChildError:
        """Return the error for a process that ended or hung before it had sent `Started`."""
        message = f"{child_command()[0]} does not start as a child process"
        was_killed = self._end is None or processes.was_killed(self._end.status or 0)
        if was_killed or has_tight_limits():
            return StrainedHostError(message)
        return NoChildError(message)

    def _record_any_death(self) -> None:
        """Blame the last stage if the child has hung, or has ended before its task was done."""
        if self._end is None:
            self._record_death(FaultKind.HANG, f"{self._allowed_seconds():g} s")
        elif self._end.status is not None:
            crash = processes.crash_of(self._end.status)
            if crash:
                self._record_death(FaultKind.CRASH, crash)
            else:
                self._record_death(FaultKind.EXIT, str(self._end.status))

    def _record_death(self, kind: FaultKind, detail: str) -> None:
        entered = self._transcript.last_entered
        self._transcript.add(Fault(kind, entered.stage, entered.device, detail, self._printed()))

    def _files_behind(self, result: TaskResult) -> frozenset[str]:
        """Return the files that the result depends on. If one changes, the result may change."""
        # Only glibc's linker tells what it loads. Elsewhere the drivers' own files have to do.
        if not self._loaded_files:
            libraries = list(self._drivers_of_the_device)
            libraries += [platform.library for platform in result.listing if platform.library]
            for library in libraries:
                self._loaded_files.update(possible_files(library, {}))

        # A fault may come of a missing library, and then installing that library cures the fault.
        if result.faults:
            return frozenset(self._loaded_files | self._sought_files)
        return frozenset(self._loaded_files)

    def _printed(self) -> str:
        """Return the last lines that the drivers have printed."""
        lines = self._printed_lines.copy()  # The reading thread may still be adding lines.
        return b"".join(lines).decode(errors="replace")

    # Keeping time.

    @property
    def _pid(self) -> int:
        """The process that calls the drivers, or the one that we started until that is known."""
        return self._worker_pid or self._process.pid

    def _allowed_seconds(self) -> float:
        """Return how long the child may be silent in its present stage."""
        if self._worker_pid is None:
            return max(self._timeout, _LEAST_START_SECONDS)
        if self._transcript.last_entered.stage in _LONG_STAGES:
            return self._timeout * BUILD_TIMEOUT_FACTOR
        return self._timeout

    def _now(self) -> float:
        """Return the time, less what the child has spent in waiting for a processor.

        On a crowded host a healthy child can wait for long, and that must not count as a hang.
        """
        waited = processes.seconds_without_a_processor(self._pid)
        return _clock.now() - waited


def _start_process(environ: Mapping[str, str]) -> processes.ChildProcess:
    """Start a child's process. Raises `StrainedHostError` or `NoChildError`, as `Child` does."""
    try:
        return spawn(environ)
    except OSError as error:
        message = f"no child process could be started: {error.strerror or error}"
        if error.filename:
            message += f": {error.filename}"
        if error.errno in _ERRORS_OF_A_STRAINED_HOST:
            raise StrainedHostError(message) from error
        raise NoChildError(message) from error


def run_here(task: DeviceTask, device: Device, on_figure: OnFigure | None = None) -> TaskResult:
    """Do a task in this process, with no protection from a crash or a hang, and with no timeout.

    This process must have listed the device itself, because the device's handle is used.
    """
    from .child import do_on_device

    transcript = _Transcript(on_figure)
    do_on_device(Api(loader_library()), device, task, Reporter(transcript.add))
    return transcript.result(device.key)
