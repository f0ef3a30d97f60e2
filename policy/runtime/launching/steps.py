"""`clpolicy run` and `clpolicy env`, step by step."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import PolicyError, warn
from ...evaluation.evaluator import Outcome
from ...evaluation.overrides import variables_read_by
from ...evaluation.plan import NoDeviceError
from ...facts.table import Facts
from ...language.layers import require_role
from ...language.loading import DEFAULT_TEMPLATE, default_policy_in, shipped_policies
from ...language.model import Policy
from ...language.rewriting import tied_to, with_leases_only_for
from ...text import quote
from .. import process
from ..isolation.steering import Variables, changed
from ..live.chooser import Chooser
from ..live.commands import live_chooser
from .command import keep_open_until_exit, locale_as_given
from .variables import variables_to_show_only


def variables_for(policies: Sequence[str], role: str | None) -> Variables:
    """Choose the role's devices, take no lease, and return the variables that show only those."""
    chooser, role = _chooser(policies, role, None)
    outcome = chooser.choose()
    if outcome.awaited and not outcome.plan.ok:
        warn("`env` waits for no lease, so it names a device that another process holds")
        chooser.ignore_leases()
        outcome = chooser.choose()
    return _showing_only(_devices(outcome, role), chooser)


def environment_for(
    policies: Sequence[str], role: str | None, timeout: float | None
) -> dict[str, str]:
    """Choose the role's devices, and lease them until this process exits, whatever it becomes."""
    chooser, role = _chooser(policies, role, timeout)
    lessee = None
    if chooser.policy.shares_hardware:
        from ..live.lessee import Lessee

        lessee = Lessee()
    devices = _devices(chooser.choose(lessee=lessee, deadline=chooser.request.deadline()), role)
    if lessee:
        lessee.keep(tied_to(chooser.policy, role))
    files = process.state.claims.files()
    changes = _showing_only(devices, chooser, holds_leases=bool(files))
    if files:
        keep_open_until_exit(files)
    return changed(os.environ, {**locale_as_given(), **changes})


def _chooser(
    policies: Sequence[str], role: str | None, timeout: float | None
) -> tuple[Chooser, str]:
    has_one = policies or os.environ.get("CLPOLICY_FILE", "").strip() or default_policy_in(Path())
    source = list(policies) or None if has_one else shipped_policies()[DEFAULT_TEMPLATE]

    def adapt(policy: Policy) -> Policy:
        """The command will not use the other roles, so it must not wait for their devices."""
        return with_leases_only_for(policy, tied_to(policy, _role_in(policy, role)))

    chooser = live_chooser(source, timeout, adapt=adapt, is_for_a_command=True)
    for problem in chooser.live.machine.problems:
        warn(problem)
    return chooser, _role_in(chooser.policy, role)


def _role_in(policy: Policy, named: str | None) -> str:
    if named is None and not policy.roles:
        raise PolicyError("the policy has no role")
    role = next(iter(policy.roles)) if named is None else named
    require_role(policy, role)
    return role


def _showing_only(devices: list[Facts], chooser: Chooser, holds_leases: bool = False) -> Variables:
    live = chooser.live._replace(machine=chooser.evaluator.corrected)
    return variables_to_show_only(devices, live, variables_read_by(chooser.policy), holds_leases)


def _devices(outcome: Outcome, role: str) -> list[Facts]:
    if not outcome.plan.ok:
        raise NoDeviceError(outcome.plan)
    if not outcome.chosen[role]:
        raise PolicyError(f"no device for {quote(role)}\n\n{outcome.plan.explain()}")
    for warning in outcome.plan.warnings:
        warn(warning)
    return [option.device for option in outcome.chosen[role]]
