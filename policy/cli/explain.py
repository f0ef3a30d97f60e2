"""`clpolicy explain`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..errors import PolicyError
from ..evaluation.evaluator import Evaluator
from ..evaluation.explanation import explanation, explanation_data
from ..language.loading import policy_in_force
from ..text import to_json
from .inputs import machine_named
from .output import complain, paint_for


def run(options: Namespace) -> bool:
    policy = policy_in_force(options.policies or None, os.environ)
    if policy.layer and not policy.roles:
        raise PolicyError("a layer has no roles of its own; name the policy under it first")
    if options.machine is None:
        from ..runtime.api import live_plan

        plan = live_plan(policy)
    else:
        plan = Evaluator(policy, machine_named(options.machine), os.environ).run().plan
    for warning in plan.warnings:
        complain("warning", warning)
    is_json = options.format == "json"
    print(to_json(explanation_data(plan)) if is_json else explanation(plan, paint_for(sys.stdout)))
    return plan.ok
