"""Choose OpenCL devices with a YAML policy.

A *policy* names the *roles* that a program has for its devices, such as ``compute``, and says which
devices suit each role. `bind_roles` applies a policy to this machine, and gives each role a device
with its context and its queues::

    from clpolicy import bind_roles

    with bind_roles("policy.yaml") as roles:
        queue = roles["compute"].queue

To see what a policy would choose on some other machine, use `load_policy`, `load_machine` and
`evaluate`. These three need no driver.

The public interface is the names in ``__all__``, and the module `clpolicy.dask`. All else is
private. Importing this package makes no OpenCL call.
"""

# The folders, each of which imports only from those above it. docs/architecture.md has the details.
#
#   documents      YAML files as trees that remember where each value stood
#   facts          the properties of a device that a policy can test
#   language       reading policies and selectors
#   machines       reading descriptions of machines, such as the output of clinfo
#   evaluation     ranking a machine's devices, and giving them to the roles
#   diagnosis      why the system shows a GPU that OpenCL does not list
#   verification   the work of `clpolicy lint`, `test` and `diff`
#   runtime        all that touches OpenCL or the operating system
#   cli            the `clpolicy` command

from importlib import import_module

__version__ = "0.4.0"

# Type checkers, and the tools that freeze a program, find the public names by these imports.
TYPE_CHECKING = False  # Importing it from `typing` would be slow.
if TYPE_CHECKING:
    from .documents.findings import Finding as Finding
    from .documents.findings import InvalidMachineError as InvalidMachineError
    from .documents.findings import InvalidPolicyError as InvalidPolicyError
    from .errors import BuildError as BuildError
    from .errors import PolicyError as PolicyError
    from .errors import PolicyWarning as PolicyWarning
    from .evaluation.candidates import Candidate as Candidate
    from .evaluation.candidates import Rejection as Rejection
    from .evaluation.candidates import RolePlan as RolePlan
    from .evaluation.evaluator import evaluate as evaluate
    from .evaluation.no_device import NoDeviceError as NoDeviceError
    from .evaluation.plan import Plan as Plan
    from .facts.table import Facts as Facts
    from .language.loading import load_policy as load_policy
    from .language.model import Policy as Policy
    from .machines.loading import load_machine as load_machine
    from .machines.machine import Machine as Machine
    from .runtime.api import bind_roles as bind_roles
    from .runtime.api import guard_drivers as guard_drivers
    from .runtime.api import probe_machine as probe_machine
    from .runtime.binding.binding import Binding as Binding
    from .runtime.binding.queues import Queues as Queues
    from .runtime.binding.roles import Roles as Roles
    from .runtime.drivers.spawning import freeze_support as freeze_support
    from .runtime.mapping.lanes import Lane as Lane

# A public name's module is imported only when the name is first used. So linting never waits for
# pyopencl, and the pytest plugin costs nothing in a suite that does not use it.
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
    "runtime.drivers.spawning": ["freeze_support"],
    "runtime.mapping.lanes": ["Lane"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def _load(name: str) -> object:
    """Import a public name, and keep it in this module so that Python does not ask for it again."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    module = import_module(f".{_MODULE_BY_NAME[name]}", __name__)
    value = getattr(module, name)
    globals()[name] = value
    return value


# A type checker that saw a module's `__getattr__` would accept any name, even a misspelt one.
if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
