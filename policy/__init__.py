"""Choose OpenCL devices with a YAML policy.

The names in `__all__` are the public interface, with `clpolicy.dask`. All else is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .documents.findings import Finding
    from .errors import (
        BuildError,
        InvalidMachineError,
        InvalidPolicyError,
        NoDeviceError,
        PolicyError,
        PolicyWarning,
    )
    from .evaluation.evaluator import evaluate
    from .evaluation.plan import Plan
    from .facts.table import Facts
    from .language.loading import load_policy
    from .language.model import Policy
    from .machines.loading import load_machine
    from .machines.machine import Machine
    from .runtime.binding import Binding
    from .runtime.entry import bind_roles, probe_machine
    from .runtime.mapping.lanes import Lane
    from .runtime.roles import Roles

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
            raise AttributeError(f"module 'clpolicy' has no attribute {name!r}")
        value = globals()[name] = getattr(
            import_module(f"clpolicy.{_HOMES.get(name, 'errors')}"), name
        )
        return value


def __dir__() -> list[str]:
    return __all__


if __name__ == "policy":
    import_module("clpolicy.aliasing").install_alias()
