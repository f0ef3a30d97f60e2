"""What a bug report needs: the machine, the outcome, and the versions involved."""

from __future__ import annotations

import platform
from importlib import metadata

from ..evaluation.explanation import explanation_data
from ..evaluation.plan import Plan
from ..machines.machine import machine_data
from ..text import to_json


def report(plan: Plan) -> str:
    found = {
        name: next(iter(metadata.distributions(name=name)), None)
        for name in ("clpolicy", "pyopencl")
    }
    versions = {name: package and package.version for name, package in found.items()}
    versions |= {"python": platform.python_version(), "system": platform.platform()}
    context = {"versions": versions, "policy": plan.policy.sources, "plan": explanation_data(plan)}
    return to_json(machine_data(plan.machine) | context)
