"""`clpolicy explain`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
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
    if options.machine is None:
        from ..runtime.choosing.without_binding import CommandOptions, live_outcome

        outcome = live_outcome(
            CommandOptions(options.policies, None, options.device, options.count)
        )
        if outcome.awaited and not outcome.plan.ok:
            complain("note", "binding would wait for a lease")
        return _show(outcome.plan, options.format)
    policy, _ = policy_for_a_command(options.policies or None, os.environ)
    role = role_in(policy, None)
    policy = for_a_command(policy, role, options.count, None)
    device = (role, options.device) if options.device else None
    overrides = read_overrides(policy, os.environ, Arguments(device_option=device))
    first, *others = options.machine
    if others or sources_in(first, Path()) != [Source(first)]:
        return _show_fleet(policy, overrides, Fleet(options.machine), options.format)
    return _show(Evaluator(policy, machine_named(first), overrides).run().plan, options.format)


def _show(plan: Plan, format: str) -> bool:
    for warning in plan.warnings:
        complain("warning", warning)
    if format == "text":
        print(explanation(plan, paint_for(sys.stdout)))
    else:
        print(report(plan) if format == "report" else to_json(explanation_data(plan)))
    return plan.ok


def _show_fleet(policy: Policy, overrides: Overrides, fleet: Fleet, format: str) -> bool:
    if format == "report":
        raise PolicyError("a report is of one machine; for several, use --format json")
    table, entries, is_ok = FleetTable(policy), [], True
    remarks = {("warning", warning): None for warning in overrides.warnings}
    for name, machine in fleet:
        try:
            plan = Evaluator(policy, machine, overrides).run().plan
        except PolicyError as error:  # such as a selector that only some machines can resolve
            fleet.add_error(name, error)
            continue
        is_ok &= plan.ok
        remarks |= dict.fromkeys(("override", note) for note in plan.notes)
        if format == "json":
            entries.append({"machine": name, **explanation_data(plan)})
        else:
            table.add(name, plan)
    if format == "json":
        errors = [{"machine": name, "error": str(error)} for name, error in fleet.errors.items()]
        print(to_json({"machines": entries, "errors": errors}))
    else:
        print(*table.lines(paint_for(sys.stdout)), sep="\n")
    for label, text in remarks:
        complain("warning" if label == "warning" else "note", printable(text))
    fleet.raise_errors()
    return is_ok
