"""`clpolicy explain`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..evaluation.evaluator import Evaluator
from ..evaluation.explanation import explanation, explanation_data
from ..evaluation.overrides import read_overrides
from ..language.layers import with_roles
from ..language.loading import policy_in_force
from ..text import to_json
from .inputs import machine_named
from .output import complain, paint_for


def run(options: Namespace) -> bool:
    if options.machine is None:
        from ..runtime.choosing.commands import live_outcome

        outcome = live_outcome(options.policies or None)
        plan = outcome.plan
        if outcome.awaited and not plan.ok:
            complain("note", "binding would wait for a lease")
    else:
        policy = with_roles(policy_in_force(options.policies or None, os.environ))
        overrides = read_overrides(policy, os.environ)
        plan = Evaluator(policy, machine_named(options.machine), overrides).run().plan
    for warning in plan.warnings:
        complain("warning", warning)
    is_json = options.format == "json"
    print(to_json(explanation_data(plan)) if is_json else explanation(plan, paint_for(sys.stdout)))
    return plan.ok
