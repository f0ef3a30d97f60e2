"""The live machine, for the commands and the pytest plugin, which choose but do not bind."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from ...evaluation.arguments import Arguments
from ...evaluation.evaluator import Evaluator, Outcome
from ...language.layers import role_in
from ...language.loading import policy_for_a_command
from ...language.model import checks_named
from ...machines.machine import Machine
from ..drivers.live import LiveMachine, observe_live_machine, with_missing
from ..drivers.probe import Probe
from ..drivers.records import Runtime
from ..environment import Environment, read_environment
from ..observing.observed_disk import ObservedDisk
from ..observing.observer import Observer
from .knowledge import known_health
from .loop import Chooser, new_chooser
from .observation import Command, request_for
from .situation import with_sites


class CommandOptions(NamedTuple):
    """What `run`, `env` and `explain` are told of the choice."""

    policies: Sequence[str] = ()
    role: str | None = None  # by default the first
    device: str | None = None
    devices: int | str | None = None  # their number, or `all`
    wait: bool = False
    timeout: float | None = None


def live_outcome(options: CommandOptions) -> Outcome:
    """Choose as binding would, or with no policy as `run` would, but take no lease."""
    environment = read_environment()
    with Probe(environment) as probe:
        chooser, _ = chooser_for(options, environment, probe, "explain")
    chooser.look_for_missing()
    return chooser.ask()


def chooser_for(
    options: CommandOptions,
    environment: Environment,
    probe: Probe,
    purpose: Literal["run", "env", "explain"],
) -> tuple[Chooser, str]:
    """Return a chooser for a command's policy under its options, and the role that those are for.

    The policy is read while the probe's child lists the devices.
    """
    observer = Observer(environment)
    disk = ObservedDisk(observer, environment.store)
    request = request_for(list(options.policies) or None, environment)
    policy, is_default = policy_for_a_command(request.source, request.variables, disk)
    role = role_in(policy, options.role)
    policies = with_sites(policy, request, disk)

    is_a_job = purpose == "run" or (purpose == "explain" and is_default)
    command = Command(role, options.devices, options.wait, is_a_job, purpose != "explain")
    request = request._replace(command=command)
    if command.is_for_a_program:  # It may have a policy of its own.
        request = request._replace(foreign=list(request.variables))
    if options.device:
        request = request._replace(arguments=Arguments(device_option=(role, options.device)))
    return new_chooser(request, policies, probe.finish(), observer), role


def whole_machine(runtime: Runtime) -> tuple[LiveMachine, Machine]:
    """Return the live machine with its missing GPUs, for a caller that has no policy.

    In the second result, each device that is known to fail is unavailable. No check is run.
    """
    observer = Observer(runtime.environment)
    live = observer.complete(partial(with_missing, observe_live_machine(runtime, observer)))
    findings = observer.complete(partial(known_health, live, live.machine))
    return live, live.machine.without(findings.reasons)


def broken_checks(chooser: Chooser, role: str) -> list[str]:
    """Say which of the checks that the policy tests cannot be read, or build on no device."""
    names = sorted(checks_named(chooser.policy))
    if not names:
        return []
    overrides = chooser.evaluator.overrides
    if_all_pass = Evaluator(chooser.policy, chooser.findings.listed, overrides).run().plan
    ids = [candidate.facts.id for candidate in if_all_pass[role].candidates]
    return [why for name in names if (why := chooser.why_check_is_broken(name, ids))]
