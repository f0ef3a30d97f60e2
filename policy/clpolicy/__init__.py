"""Choose OpenCL devices with a YAML policy.

The names in `__all__` are the public interface, with `clpolicy.dask`. All else is private.
"""

from importlib import import_module

__version__ = "0.4.0"

# Names load on first use: linting never pays for pyopencl, nor the pytest plugin for anything.
# `__init__.pyi` gives the same names to type checkers.
_NAMES_BY_MODULE = {
    "documents.findings": ["Finding", "InvalidMachineError", "InvalidPolicyError"],
    "errors": ["BuildError", "PolicyError", "PolicyWarning"],
    "evaluation.candidates": ["Candidate", "Rejection", "RolePlan"],
    "evaluation.evaluator": ["evaluate"],
    "evaluation.no_device": ["NoDeviceError"],
    "evaluation.plan": ["Plan"],
    "facts.table": ["Facts"],
    "language.loading": ["load_policy"],
    "language.model": ["Policy"],
    "machines.loading": ["load_machine"],
    "machines.machine": ["Machine"],
    "runtime.api": ["bind_roles", "guard_drivers", "probe_machine"],
    "runtime.binding.binding": ["Binding"],
    "runtime.binding.queues": ["Queues"],
    "runtime.binding.roles": ["Roles"],
    "runtime.mapping.lanes": ["Lane"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
