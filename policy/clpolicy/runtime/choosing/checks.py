"""Running a policy's own checks on the live machine, and recalling their results.

A *check* is a kernel of the policy's own that a device must get right. Conditions test it with
`passes`. `steps.py` decides which checks are worth running, and `loop.py` has them run here.

One check on one device is a *trial*. It runs in a child process, so that a crash fails only that
check. Its stored result is a *verdict*, which spares later processes the child.

Most policies have no check, so `deciding.policy_checks` imports this module only when it is needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...errors import BuildError
from ...facts.table import Facts
from ...language.model import FACT_IN_OPTIONS, Check, Policy
from ...text import quote
from ..drivers.live import LiveMachine
from ..drivers.records import Runtime
from ..drivers.tasks import KernelTest, TaskResult, result_from
from ..drivers.trials import Trial, Trials
from ..observing.observer import Answers
from ..opencl.faults import Fault, FaultKind, Stage
from ..programs.options import without_folders
from ..store import cache_key
from .knowledge import CheckResults, why_it_never_builds


class PolicyChecks:
    """A policy's checks on a live machine.

    ``devices`` are the devices' facts as the policy's ``corrections`` leave them. A check's build
    options may have placeholders for such facts.
    """

    def __init__(self, policy: Policy, live: LiveMachine, devices: Sequence[Facts]) -> None:
        self._checks = policy.checks
        self._live = live
        self._devices = {device.id: device for device in devices}

    def known(self, answers: Answers) -> CheckResults:
        """Return the verdicts of all checks on all devices, as far as there are any.

        This opens no file, but takes the stored verdicts from ``answers``. It raises
        `NotObservedError` if one has not been looked up yet, so that the caller can look it up.
        """
        questions = {}
        for id, device in self._devices.items():
            for name, check in self._checks.items():
                trial = Trial(self._live.devices[id], fingerprint=_fingerprint(check, device))
                questions[id, name] = trial.verdict_question(self._live.observed.trial_setting)
        answers.require(questions.values())

        verdicts = {}
        for pair, question in questions.items():
            verdict = result_from(answers[question])
            if verdict:
                verdicts[pair] = verdict
        return verdicts

    def run(self, pairs: Iterable[tuple[str, str]], runtime: Runtime) -> CheckResults:
        """Run checks side by side. Each pair is a device's id and a check's name.

        A check whose source cannot be put together fails as if it had not built.
        """
        results = {}
        trial_of = {}
        for id, name in pairs:
            try:
                trial_of[id, name] = self._trial(id, name)
            except BuildError as error:
                fault = Fault(FaultKind.ERROR, Stage.BUILDING, None, str(error))
                results[id, name] = TaskResult((fault,))

        trials = Trials(runtime)
        from_children = trials.run(list(trial_of.values()))
        for pair, result in zip(trial_of, from_children, strict=True):
            # The choice depends on the check, so if no child could run it, this process does. That
            # is possible only if this process has loaded the drivers.
            if runtime.is_listed_here and _was_kept_from_running(result):
                result = trials.run_in_this_process(trial_of[pair])
            results[pair] = result
        return results

    def why_broken(self, name: str, candidates: Sequence[str], runtime: Runtime) -> str | None:
        """Return a message if a check cannot be read or builds on no device, and otherwise None.

        The fault then lies with the check, and not with the devices. The ids in ``candidates`` are
        tried first, and the other devices only if the check builds on none of those.
        """
        from ..programs.sources import texts_of

        try:
            texts_of(self._checks[name].kernel)
        except BuildError as error:
            return f"the check {quote(name)} cannot be read: {error}"

        on_candidates = self.run([(id, name) for id in candidates], runtime)
        if not why_it_never_builds(name, on_candidates):
            return None
        on_all_devices = self.run([(id, name) for id in self._devices], runtime)
        return why_it_never_builds(name, on_all_devices)

    def _trial(self, id: str, name: str) -> Trial:
        """Return the trial of a check on a device. Raises `BuildError` if a file is missing."""
        from ..programs.shadows import source_to_build

        check = self._checks[name]
        device = self._devices[id]
        source = source_to_build(check.kernel, device, {}, {})
        task = KernelTest(source.text, check.global_size, (check.expect,), " ".join(source.words))
        return Trial(self._live.devices[id], task, _fingerprint(check, device))


def _was_kept_from_running(result: TaskResult) -> bool:
    """Return True if no child could be started, or the device refused the child a context."""
    if result.why_untried:
        return True
    fault = result.fault
    return fault is not None and fault.stage is Stage.CONTEXT and not fault.is_fatal


def _fingerprint(check: Check, device: Facts) -> str:
    """Return a hash of all that the check gives a compiler, and of what it expects.

    The verdict is stored under this hash. Folders are left out, so that the verdict still holds
    when the same files lie somewhere else.
    """
    kernel = check.kernel
    contents = [(path.name, content) for path, content in (kernel.snapshot or {}).items()]
    file_order = [file.name for file in kernel.files]
    options = without_folders(kernel.options)

    fact_names = FACT_IN_OPTIONS.findall(" ".join(kernel.options))
    facts = [getattr(device, name) for name in fact_names]
    return cache_key(
        kernel.source, contents, file_order, options, facts, check.global_size, check.expect
    )
