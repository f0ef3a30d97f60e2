"""Choose OpenCL devices with a YAML policy.

The names in `__all__` are the public interface, with `policy.dask`. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from policy.documents.findings import Finding
    from policy.errors import (
        BuildError,
        InvalidMachineError,
        InvalidPolicyError,
        NoDeviceError,
        PolicyError,
        PolicyWarning,
    )
    from policy.evaluation.evaluator import evaluate
    from policy.evaluation.plan import Plan
    from policy.facts.table import Facts
    from policy.language.loading import load_policy
    from policy.language.model import Policy
    from policy.machines.loading import load_machine
    from policy.machines.machine import Machine
    from policy.runtime.binding import Binding
    from policy.runtime.entry import bind_roles, probe_machine
    from policy.runtime.mapping.lanes import Lane
    from policy.runtime.roles import Roles

__all__ = [
    "Binding",
    "BuildError",
    "Facts",
    "Finding",
    "InvalidMachineError",
    "InvalidPolicyError",
    "Lane",
    "Machine",
    "NoDeviceError",
    "Plan",
    "Policy",
    "PolicyError",
    "PolicyWarning",
    "Roles",
    "bind_roles",
    "evaluate",
    "load_machine",
    "load_policy",
    "probe_machine",
]

# Names load on first use: linting never pays for pyopencl, nor the pytest plugin for anything.
_HOMES = {
    "Binding": "runtime.binding",
    "Facts": "facts.table",
    "Finding": "documents.findings",
    "Lane": "runtime.mapping.lanes",
    "Machine": "machines.machine",
    "Plan": "evaluation.plan",
    "Policy": "language.model",
    "Roles": "runtime.roles",
    "bind_roles": "runtime.entry",
    "evaluate": "evaluation.evaluator",
    "load_machine": "machines.loading",
    "load_policy": "language.loading",
    "probe_machine": "runtime.entry",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'policy' has no attribute {name!r}")
        value = globals()[name] = getattr(
            import_module(f"policy.{_HOMES.get(name, 'errors')}"), name
        )
        return value


def __dir__() -> list[str]:
    return __all__
