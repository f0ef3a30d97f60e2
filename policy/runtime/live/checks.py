"""Running a policy's own checks on the live machine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from textwrap import indent

from ...errors import BuildError, warn
from ...facts.table import Facts
from ...language.model import Check
from ...machines.machine import Machine
from ...text import printable, quote
from ..isolation.devices import Trial, TrialResult
from ..isolation.jobs import KernelTest
from ..opencl.faults import Fault, FaultKind, Stage
from ..programs.snapshots import as_it_was_read
from ..programs.sources import source_of, texts_of
from .probe import LiveMachine


class Checks:
    """The outcome of each check on each device. It starts with the verdicts that are kept."""

    def __init__(
        self, checks: Mapping[str, Check], live: LiveMachine, devices: Sequence[Facts]
    ) -> None:
        self._checks, self._live = checks, live
        self._devices = {device.id: device for device in devices}  # after corrections
        self._results: dict[tuple[str, str], TrialResult] = {}  # by id and name
        self._warned_of: set[str] = set()
        for pair in ((id, name) for id in self._devices for name in checks):
            with suppress(BuildError):  # which matters only if the check has to run
                if kept := live.trials.recall(self._job(*pair)):
                    self._results[pair] = kept

    def untried(self, id: str) -> list[str]:
        return [name for name in self._checks if (id, name) not in self._results]

    def applied_to(self, machine: Machine, supposing: Iterable[tuple[str, str]] = ()) -> Machine:
        """Return the machine with its `failed_checks`, and with these supposed failures too."""
        failed = {*supposing, *(pair for pair, result in self._results.items() if result.fault)}
        devices = tuple(
            replace(device, failed_checks=tuple(sorted(n for id, n in failed if id == device.id)))
            for device in machine.devices
        )
        notes = [
            f"the check {name} was not run on {id}, and counts as passed: {result.why_untried}"
            if result.why_untried
            else f"{id} fails the check {name}: it {result.fault}"
            for (id, name), result in self._results.items()
            if result.fault or result.why_untried
        ]
        return replace(machine, devices=devices, notes=(*machine.notes, *notes))

    def run(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Run these checks on these devices, side by side. Each pair is an id and a name."""
        trials = {}
        for id, name in pairs:
            try:
                trials[id, name] = Trial(self._job(id, name), self._live.handles[id])
            except BuildError as error:
                fault = Fault(FaultKind.ERROR, Stage.BUILDING, None, str(error))
                self._results[id, name] = TrialResult(fault)
        results = self._live.trials.run(list(trials.values()))
        for (pair, trial), result in zip(trials.items(), results, strict=True):
            is_refused = (
                result.fault and result.fault.stage is Stage.CONTEXT and not result.fault.is_fatal
            )
            if self._live.is_listed_here and (result.why_untried or is_refused):
                result = self._live.trials.run_in_this_process(trial)
            self._results[pair] = result

    def warn_of_those_that_never_build(self) -> None:
        """A typo in a check must not look like bad hardware."""
        for name in sorted(self._checks.keys() - self._warned_of):
            if why := self._why_it_never_builds(name):
                self._warned_of.add(name)
                warn(why)

    def broken(self, names: Iterable[str], first: Sequence[str]) -> list[str]:
        """Say which checks cannot be read, or build neither on the `first` ids nor on others."""
        reasons = []
        for name in names:
            try:
                texts_of(self._checks[name].kernel)
            except BuildError as error:
                reasons.append(f"the check {quote(name)} cannot be read: {error}")
                continue
            for ids in (first, list(self._devices)) if first else ():
                self.run([(id, name) for id in ids if name in self.untried(id)])
                if not self._why_it_never_builds(name):
                    break
            else:
                reasons += [self._why_it_never_builds(name) or ""] if first else []
        return reasons

    def _why_it_never_builds(self, name: str) -> str | None:
        faults = [r.fault for (_, n), r in self._results.items() if n == name and not r.why_untried]
        errors = [f for f in faults if f and (f.kind, f.stage) == (FaultKind.ERROR, Stage.BUILDING)]
        if not errors or len(errors) < len(faults):
            return None
        lines = (errors[0].log.strip() or errors[0].detail).expandtabs().splitlines()
        log = indent("\n".join(map(printable, lines)), "  ")
        return f"the check {quote(name)} builds on no device that was tried:\n{log}"

    def _job(self, id: str, name: str) -> KernelTest:
        check = self._checks[name]
        text, words, fingerprint = source_of(
            as_it_was_read(check.kernel), self._devices[id], {}, {}
        )
        key = self._live.handles[id].key
        return KernelTest(
            key, text, check.global_size, (check.expect,), " ".join(words), fingerprint
        )
