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
from .runtime.mapping.lanes import Lane as Lane

__version__: str
