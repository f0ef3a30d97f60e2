"""Choose OpenCL devices with a YAML policy.

The names in `__all__` are the public interface, with `clpolicy.dask`. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .documents.findings import Finding, InvalidMachineError, InvalidPolicyError
    from .errors import BuildError, PolicyError, PolicyWarning
    from .evaluation.candidates import Candidate, Rejection, RolePlan
    from .evaluation.evaluator import evaluate
    from .evaluation.plan import NoDeviceError, Plan
    from .facts.table import Facts
    from .language.loading import load_policy
    from .language.model import Policy
    from .machines.loading import load_machine
    from .machines.machine import Machine
    from .runtime.api import bind_roles, guard_drivers, probe_machine
    from .runtime.binding.binding import Binding, Lane
    from .runtime.binding.queues import Queues
    from .runtime.binding.roles import Roles

__all__ = [
    "Binding",
    "BuildError",
    "Candidate",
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
    "Queues",
    "Rejection",
    "RolePlan",
    "Roles",
    "bind_roles",
    "evaluate",
    "guard_drivers",
    "load_machine",
    "load_policy",
    "probe_machine",
]

# Names load on first use: linting never pays for pyopencl, nor the pytest plugin for anything.
_HOMES = {
    "Binding": "runtime.binding.binding",
    "BuildError": "errors",
    "Candidate": "evaluation.candidates",
    "Facts": "facts.table",
    "Finding": "documents.findings",
    "InvalidMachineError": "documents.findings",
    "InvalidPolicyError": "documents.findings",
    "Lane": "runtime.binding.binding",
    "Machine": "machines.machine",
    "NoDeviceError": "evaluation.plan",
    "Plan": "evaluation.plan",
    "Policy": "language.model",
    "PolicyError": "errors",
    "PolicyWarning": "errors",
    "Queues": "runtime.binding.queues",
    "Rejection": "evaluation.candidates",
    "RolePlan": "evaluation.candidates",
    "Roles": "runtime.binding.roles",
    "bind_roles": "runtime.api",
    "evaluate": "evaluation.evaluator",
    "guard_drivers": "runtime.api",
    "load_machine": "machines.loading",
    "load_policy": "language.loading",
    "probe_machine": "runtime.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'clpolicy' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"clpolicy.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__


if __name__ == "policy":
    import_module("clpolicy.aliasing").install_alias()
