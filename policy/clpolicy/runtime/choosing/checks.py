"""A policy's own checks on the live machine: recalling their verdicts, and running them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...errors import BuildError
from ...facts.table import Facts
from ...language.model import FACT_IN_OPTIONS, Check, Policy
from ...text import quote
from ..drivers.jobs import KernelTest, Result, result_from
from ..drivers.live import LiveMachine
from ..drivers.records import Runtime
from ..drivers.trials import Trial, Trials
from ..observing.observer import Answers
from ..opencl.faults import Fault, FaultKind, Stage
from ..programs.options import without_folders
from ..store import cache_key
from .knowledge import CheckResults, why_it_never_builds


class PolicyChecks:
    """A policy's checks on a live machine. ``devices`` are its facts after corrections."""

    def __init__(self, policy: Policy, live: LiveMachine, devices: Sequence[Facts]) -> None:
        self._checks = policy.checks
        self._live = live
        self._devices = {device.id: device for device in devices}

    def known(self, answers: Answers) -> CheckResults:
        """Return the verdicts that are kept. This method is pure."""
        questions = {}
        for id, device in self._devices.items():
            for name, check in self._checks.items():
                trial = Trial(self._live.devices[id], fingerprint=_fingerprint(check, device))
                questions[id, name] = trial.verdict_question(self._live.observed.trial_setting)
        answers.require(questions.values())
        verdicts = {pair: result_from(answers[question]) for pair, question in questions.items()}
        return {pair: verdict for pair, verdict in verdicts.items() if verdict}

    def run(self, pairs: Iterable[tuple[str, str]], runtime: Runtime) -> CheckResults:
        """Run these checks on these devices, side by side. Each pair is an id and a name."""
        wanted, results = {}, {}
        for pair in pairs:
            try:
                wanted[pair] = self._trial(*pair)
            except BuildError as error:
                results[pair] = Result((Fault(FaultKind.ERROR, Stage.BUILDING, None, str(error)),))

        trials = Trials(runtime)
        for pair, result in zip(wanted, trials.run([*wanted.values()]), strict=True):
            fault = result.fault
            is_refused = fault and fault.stage is Stage.CONTEXT and not fault.is_fatal
            if runtime.is_listed_here and (result.why_untried or is_refused):
                result = trials.run_in_this_process(wanted[pair])
            results[pair] = result
        return results

    def why_broken(self, name: str, candidates: Sequence[str], runtime: Runtime) -> str | None:
        """Say that a check cannot be read, or builds neither on these ids nor on any other."""
        from ..programs.sources import texts_of

        try:
            texts_of(self._checks[name].kernel)
        except BuildError as error:
            return f"the check {quote(name)} cannot be read: {error}"
        if not why_it_never_builds(name, self.run(((id, name) for id in candidates), runtime)):
            return None
        return why_it_never_builds(name, self.run(((id, name) for id in self._devices), runtime))

    def _trial(self, id: str, name: str) -> Trial:
        from ..programs.shadows import source_to_build

        check, device = self._checks[name], self._devices[id]
        source = source_to_build(check.kernel, device, {}, {})
        job = KernelTest(source.text, check.global_size, (check.expect,), " ".join(source.words))
        return Trial(self._live.devices[id], job, _fingerprint(check, device))


def _fingerprint(check: Check, device: Facts) -> str:
    """Return a hash of all that the check gives a compiler and expects, wherever its files lie."""
    kernel = check.kernel
    files = [(path.name, content) for path, content in (kernel.snapshot or {}).items()]
    order = [file.name for file in kernel.files]
    facts = [getattr(device, name) for name in FACT_IN_OPTIONS.findall(" ".join(kernel.options))]
    options = without_folders(kernel.options)
    return cache_key(kernel.source, files, order, options, facts, check.global_size, check.expect)
