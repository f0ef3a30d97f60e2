"""Running a job in a child process, and surviving whatever the drivers do to it."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..verdicts import Verdict
from .isolation import NoChildError
from .loader import Driver, loader_library, steering
from .queries import Listed

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from clpolicy.runtime.drivers.child import main; main(*sys.argv[2:])"
)
_POLL_SECONDS = 0.002
_LEAST_START_SECONDS = 10  # the timeout is for drivers, not for Python's own start


class Result(NamedTuple):
    verdict: Verdict
    listing: list[Listed]
    files: list[str]  # the libraries that were loaded
    stage: str  # the last one reached


class Trial(ExitStack):
    """A child that loads just these drivers; with None, whichever the loader finds.

    Leaving the `with` block ends the child and removes its files.
    """

    def __init__(
        self,
        drivers: Sequence[Driver] | None,
        timeout: float,
        environ: Mapping[str, str] = os.environ,
        **job: Any,
    ) -> None:
        super().__init__()
        self._timeout = timeout
        self._state: dict[str, Any] = {}
        self._unread = b""
        try:
            self._start(drivers, dict(environ), job)
        except OSError as error:
            self.close()
            raise NoChildError(f"no child process could be started: {error}") from error
        self._last_heard = self._clock()

    def _start(
        self, drivers: Sequence[Driver] | None, environ: dict[str, str], job: dict[str, Any]
    ) -> None:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="clpolicy-")))
        environ["PYOPENCL_HOME"] = str(Path(loader_library()).parent)
        if drivers is not None:
            environ = steering(drivers, folder, environ)
        if drivers and len(drivers) == 1:
            # To sort, the loader lists devices as it loads, which would blur the stages.
            environ["OCL_ICD_PLATFORM_SORT"] = "none"
        libraries = [driver.library for driver in drivers or ()]
        job = {"contexts": True, "kernel": False, **job}
        job |= {"loader": loader_library(), "libraries": libraries}
        self._report = self.enter_context((folder / "report").open("w+b", buffering=0))
        arguments = [str(Path(__file__).parents[3]), str(folder / "report"), json.dumps(job)]
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", "-c", _BOOTSTRAP, *arguments],
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.callback(self._end)

    def _end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)  # with whatever a driver started
        with suppress(subprocess.TimeoutExpired):  # stuck in the kernel, beyond any signal
            self._child.wait(timeout=2)

    def _clock(self) -> float:
        """Time, less what the child spent waiting for a processor: a busy host is no hang."""
        with suppress(OSError, IndexError):
            waited = Path(f"/proc/{self._child.pid}/schedstat").read_text().split()[1]
            return time.monotonic() - int(waited) / 1e9
        return time.monotonic()

    def is_over(self, silence: float) -> bool:
        """Wait for the end, but give up once the child has been silent for this long."""
        while True:
            has_exited = self._child.poll() is not None
            if news := self._report.read():
                *lines, self._unread = (self._unread + news).split(b"\n")
                for line in lines:
                    with suppress(ValueError, TypeError):  # a driver wrote into our file
                        self._state.update(json.loads(line))
                self._last_heard = self._clock()
            if has_exited or self._state.get("done"):
                return True
            patience = silence if self._state else max(silence, _LEAST_START_SECONDS)
            if self._clock() - self._last_heard > patience:
                return False
            time.sleep(_POLL_SECONDS)

    def result(self) -> Result:
        timed_out = not self.is_over(self._timeout)
        state, stage = self._state, self._state.get("stage")
        if stage is None:
            raise NoChildError(f"{sys.executable} does not start as a child process")
        listing = [Listed(*platform) for platform in state.get("listing", ())]
        types = [answers["TYPE"] for platform in listing for _, answers in platform.devices]
        survived = bool(state.get("done"))  # its own word; a driver may call exit(0)
        if survived:
            fault = "; ".join(dict.fromkeys(state.get("errors", ()))) or None
        else:
            fault = f"{self._death(timed_out)} while {stage}"
        verdict = Verdict(
            fault,
            survived,
            timed_out_after=self._timeout if timed_out else None,
            has_devices=bool(types),
            has_gpus=any("GPU" in text for text in types),
        )
        return Result(verdict, listing, state.get("files", []), stage)

    def _death(self, timed_out: bool) -> str:
        status = self._child.returncode
        if timed_out:
            return f"hung for {self._timeout:g} s"
        if status < 0:
            return f"crashed ({signal.strsignal(-status)})"
        return f"called exit({status})"
