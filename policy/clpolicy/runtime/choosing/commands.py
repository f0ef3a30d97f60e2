"""The live machine, for the commands and the pytest plugin, which choose but do not bind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...evaluation.evaluator import Evaluator, Outcome
from ...evaluation.overrides import Arguments
from ...language.defaults import policy_or_default, role_in
from ...language.layers import roles_to_place
from ...language.model import Lease, Policy, checks_named
from ...language.rewriting import (
    for_a_command,
    says_nothing_of_leases,
    with_leases_only_for,
)
from ...machines.machine import Machine
from ..drivers.probe import LiveMachine, probe, with_missing
from ..environment import Environment, read_environment
from .health import HealthChecks
from .loop import Chooser
from .request import Request, checked_timeout, current_folder
from .sites import sites_in_force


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
    request, policy, _ = read_command(options, read_environment(), runs=False)
    return Chooser(request, policy, with_missing(probe(request.environment))).outcome()


def read_command(
    options: CommandOptions, environment: Environment, runs: bool
) -> tuple[Request, Policy, str]:
    """Return the request, its policy under the options, and the role that those are for."""
    request = Request(
        list(options.policies) or None,
        environment,
        current_folder(),
        timeout=checked_timeout(options.timeout),
        foreign=frozenset(environment.given if runs else ()),  # a command may have its own policy
    )
    policy, is_default = policy_or_default(request.source, environment.given, request.reading)
    role = role_in(policy, options.role)
    lease = Lease.WAIT if options.wait else None
    if not lease and (runs or is_default) and says_nothing_of_leases(policy.roles[role]):
        for site in sites_in_force(environment, request.folder):
            lease = site.default_lease or lease
    if runs:  # the command will not use the other roles, so it must not wait for their devices
        policy = with_leases_only_for(policy, roles_to_place(policy, [role]))
    if options.device:
        request = request._replace(arguments=Arguments(device_option=(role, options.device)))
    return request, for_a_command(policy, role, options.devices, lease), role


def with_known_failures(live: LiveMachine) -> Machine:
    """Return the machine with each device unavailable that is known to fail. Runs no check."""
    live = with_missing(live)
    return live.machine.without(HealthChecks(live).known(live.machine).reasons)


def broken_checks(chooser: Chooser, role: str) -> list[str]:
    """Say which of the checks that the policy tests cannot be read, or build on no device."""
    if not chooser.checks:
        return []
    policy, overrides = chooser.policy, chooser.evaluator.overrides
    names = checks_named(policy)
    if_all_pass = Evaluator(policy, chooser.findings.listed, overrides).run().plan
    ids = [candidate.facts.id for candidate in if_all_pass[role].candidates]
    return [why for name in sorted(names) if (why := chooser.checks.why_broken(name, ids))]
