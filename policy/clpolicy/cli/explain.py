"""``clpolicy explain``, which shows what each role of a policy gets, and why other devices lost.

What it shows is a *plan*, which is the result of applying a policy to a machine. There are three
cases:

* With no ``--machine``, the runtime chooses on this machine as a program would, but reserves
  nothing.
* With one machine, the policy is applied to that machine's file, and no driver is needed.
* With several machines or a folder, which we call a *fleet*, the result is one table.

In each case the user's *overrides* apply. These are the variables and options, such as
``--device``, that overrule a policy's own choice.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..errors import PolicyError
from ..evaluation.arguments import Arguments
from ..evaluation.evaluator import Evaluator
from ..evaluation.explanation import explanation
from ..evaluation.overrides import Overrides, read_overrides
from ..evaluation.plan import Plan
from ..evaluation.report import report
from ..evaluation.summaries import explanation_data
from ..language.layers import role_in
from ..language.loading import policy_for_a_command
from ..language.model import Policy
from ..language.rewriting import for_a_command
from ..machines.fleet import Source, sources_in
from ..text import printable, to_json
from .fleet_table import FleetTable
from .inputs import Fleet, machine_named
from .output import complain, paint_for


def run(options: Namespace) -> bool:
    """Print the explanation. Return True if every required role has a device on every machine."""
    if options.machine is None:
        return _show_plan(_plan_for_this_machine(options), options.format)

    policy, overrides = _policy_and_overrides(options)
    if _is_a_fleet(options.machine):
        return _show_fleet(policy, overrides, Fleet(options.machine), options.format)

    machine = machine_named(options.machine[0])
    plan = Evaluator(policy, machine, overrides).run().plan
    return _show_plan(plan, options.format)


def _plan_for_this_machine(options: Namespace) -> Plan:
    # `--machine` needs nothing of the runtime, and does not wait for this import.
    from ..runtime.choosing.without_binding import CommandOptions, live_outcome

    outcome = live_outcome(CommandOptions(options.policies, None, options.device, options.count))
    if outcome.awaited and not outcome.plan.ok:
        complain("note", "a program with this policy would wait until a device in use is free")
    return outcome.plan


def _policy_and_overrides(options: Namespace) -> tuple[Policy, Overrides]:
    """Load the policy, and apply ``--count`` and ``--device`` to its first role."""
    policy, _is_default = policy_for_a_command(options.policies or None, os.environ)
    first_role = role_in(policy, None)
    policy = for_a_command(policy, first_role, options.count, None)

    device_option = (first_role, options.device) if options.device else None
    overrides = read_overrides(policy, os.environ, Arguments(device_option=device_option))
    return policy, overrides


def _is_a_fleet(names: Sequence[str]) -> bool:
    """Return True for several names, and for a folder or a wildcard even if it has one machine."""
    if len(names) > 1:
        return True
    return sources_in(names[0], Path()) != [Source(names[0])]


def _show_plan(plan: Plan, output_format: str) -> bool:
    for warning in plan.warnings:
        complain("warning", warning)

    if output_format == "text":
        print(explanation(plan, paint_for(sys.stdout)))
    elif output_format == "report":
        print(report(plan))
    else:
        print(to_json(explanation_data(plan)))
    return plan.ok


def _show_fleet(policy: Policy, overrides: Overrides, fleet: Fleet, output_format: str) -> bool:
    """Print what the roles get on each machine. Return True if every required role has a device.

    If a machine cannot be read or evaluated, the others are still printed, and then PolicyError is
    raised.
    """
    if output_format == "report":
        raise PolicyError("a report is of one machine; for several, use --format json")

    table = FleetTable(policy)
    json_entries = []
    notes: dict[str, None] = {}  # Most machines have the same notes, and each is shown only once.
    are_all_ok = True
    for name, machine in fleet:
        try:
            plan = Evaluator(policy, machine, overrides).run().plan
        except PolicyError as error:
            # For example, `--device` may be a name that only some of the machines can resolve.
            fleet.add_error(name, error)
            continue

        if not plan.ok:
            are_all_ok = False
        notes.update(dict.fromkeys(plan.notes))
        if output_format == "json":
            json_entries.append({"machine": name, **explanation_data(plan)})
        else:
            table.add(name, plan)

    if output_format == "json":
        errors = [{"machine": name, "error": str(error)} for name, error in fleet.errors.items()]
        print(to_json({"machines": json_entries, "errors": errors}))
    else:
        print(*table.lines(paint_for(sys.stdout)), sep="\n")

    for warning in dict.fromkeys(overrides.warnings):
        complain("warning", printable(warning))
    for note in notes:
        complain("note", printable(note))
    fleet.raise_errors()
    return are_all_ok
