"""Running a policy's own checks on the live machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from ...errors import BuildError
from ...facts.table import Facts
from ...language.model import Check
from ...text import indented_log, quote
from ..drivers.jobs import KernelTest, Result
from ..drivers.probe import LiveMachine
from ..drivers.trials import Trial
from ..opencl.faults import Fault, FaultKind, Stage
from ..programs.shadows import source_to_build
from ..programs.sources import texts_of

Results = Mapping[tuple[str, str], Result]
"""How each check went on each device, by the device's id and the check's name."""


class PolicyChecks:
    """A policy's checks on a live machine. `devices` are its facts after corrections."""

    def __init__(
        self, checks: Mapping[str, Check], live: LiveMachine, devices: Sequence[Facts]
    ) -> None:
        self._checks, self._live = checks, live
        self._devices = {device.id: device for device in devices}

    def known(self) -> Results:
        """Return the verdicts that are kept, running nothing."""
        results = {}
        for pair in ((id, name) for id in self._devices for name in self._checks):
            with suppress(BuildError):  # which matters only if the check has to run
                if verdict := self._live.trials.recall(self._trial(*pair)):
                    results[pair] = verdict
        return results

    def run(self, pairs: Iterable[tuple[str, str]]) -> Results:
        """Run these checks on these devices, side by side. Each pair is an id and a name."""
        trials, results = {}, {}
        for pair in pairs:
            try:
                trials[pair] = self._trial(*pair)
            except BuildError as error:
                results[pair] = Result((Fault(FaultKind.ERROR, Stage.BUILDING, None, str(error)),))
        for pair, result in zip(trials, self._live.trials.run([*trials.values()]), strict=True):
            fault = result.fault
            is_refused = fault and fault.stage is Stage.CONTEXT and not fault.is_fatal
            if self._live.is_listed_here and (result.why_untried or is_refused):
                result = self._live.trials.run_in_this_process(trials[pair])
            results[pair] = result
        return results

    def why_broken(self, name: str, candidates: Sequence[str]) -> str | None:
        """Say that a check cannot be read, or builds neither on these ids nor on any other."""
        try:
            texts_of(self._checks[name].kernel)
        except BuildError as error:
            return f"the check {quote(name)} cannot be read: {error}"
        if not why_it_never_builds(name, self.run((id, name) for id in candidates)):
            return None
        return why_it_never_builds(name, self.run((id, name) for id in self._devices))

    def _trial(self, id: str, name: str) -> Trial:
        check = self._checks[name]
        source = source_to_build(check.kernel, self._devices[id], {}, {})
        options = " ".join(source.words)
        job = KernelTest(
            source.text, check.global_size, (check.expect,), options, source.fingerprint
        )
        return Trial(self._live.devices[id], job)


def why_it_never_builds(name: str, results: Results) -> str | None:
    """Give the log of a check that built on no device, which must not look like bad hardware."""
    faults = [r.fault for (_, n), r in results.items() if n == name and not r.why_untried]
    errors = [f for f in faults if f and (f.kind, f.stage) == (FaultKind.ERROR, Stage.BUILDING)]
    if not errors or len(errors) < len(faults):
        return None
    log = indented_log(errors[0].log.strip() or errors[0].detail)
    return f"the check {quote(name)} builds on no device that was tried:\n{log}"
