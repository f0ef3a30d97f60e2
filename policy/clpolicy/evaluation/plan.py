"""The `Plan`, which is the public result of evaluating a policy on a machine.

`evaluator.py` builds it. A plan is plain data that holds all that is needed to explain it later,
even in another process. Only `Plan.ok`, `Plan.explain` and the mapping itself are public.

A *missing GPU* is one that the system shows and OpenCL does not list. An *override* is a variable,
an argument or a command's option that steers the policy from outside. A *bind* is a call of
`bind_roles`, which evaluates a policy on the live machine and carries the plan out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..language.model import Policy
from ..machines.machine import ExcludedDevices, Machine
from ..machines.missing_gpu import MissingGpu
from ..text import printable
from .candidates import Candidate, RolePlan, device_names
from .hypothetical import missing_gpu_warning


@dataclass(frozen=True, repr=False)
class Plan(Mapping[str, RolePlan]):
    """Which devices each role of a policy gets on one machine, and why the other devices lost.

    You get a plan from `evaluate`, from `Roles.plan` or from `NoDeviceError.plan`. It is a
    read-only mapping from the name of each role to its `RolePlan`, in the policy's order. A role
    that gets no device is in the mapping too::

        for name, role in plan.items():
            print(name, [candidate.facts.name for candidate in role.chosen])

    A plan can be pickled, for another process with the same release of clpolicy. In Jupyter it
    shows as a table.
    """

    roles: dict[str, RolePlan]
    policy: Policy
    # The policy's `corrections` are not applied to this machine. It can therefore be saved, and
    # give the same plan when the policy is evaluated on it again.
    machine: Machine
    notes: tuple[str, ...] = ()  # These tell of the overrides that took effect.
    warnings: tuple[str, ...] = ()

    # The next four fields decide which advice an explanation gives.
    # For each role, the missing GPUs that might have won it.
    missed: Mapping[str, tuple[MissingGpu, ...]] = field(default_factory=dict)
    # Whether a driver for the CPU might serve a required role that has no device.
    needs_a_cpu_driver: bool = False
    # The roles whose `help` applies, since their own conditions leave them with no device.
    asking_too_much: tuple[str, ...] = ()
    # The overrides that limit roles to certain devices, and that match no device here.
    naming_nothing: tuple[str, ...] = ()

    # The devices that each role was kept from, because of a fault or another job's lease.
    excluded: ExcludedDevices = field(default_factory=dict)
    # The devices that each role was kept from though nothing is wrong with them, because the role
    # waits for a better device, or because tuning has found a faster one.
    passed_over: ExcludedDevices = field(default_factory=dict)
    # If a role would wait for its devices, this says why the wait has ended or has never begun.
    why_no_wait: str | None = None

    @property
    def missing(self) -> list[str]:
        """The names of the required roles that have no device. For missing GPUs, see ``missed``."""
        return [name for name, role in self.roles.items() if role.required and not role.chosen]

    @property
    def ok(self) -> bool:
        """Whether every required role has its devices.

        An optional role counts as required if a variable or an argument has named its devices.
        Where this is false, `bind_roles` raises `NoDeviceError`.
        """
        return not self.missing

    def cautions(self, only: str | None = None) -> list[str]:
        """Return all that a bind warns of, with no text twice.

        That is the plan's warnings, the missing GPUs that might have won a role, and the ``warn``
        of each rule that won. With ``only``, the last two are given for that role alone.
        """
        names = [only] if only else list(self.roles)
        cautions: list[str | None] = list(self.warnings)

        lost_gpus = {}
        for name in names:
            gpus = [gpu for gpu in self.missed.get(name, ()) if gpu.is_lost]
            if gpus:
                lost_gpus[name] = gpus
        cautions.append(missing_gpu_warning(lost_gpus))

        for name in names:
            for chosen in self[name].chosen:
                cautions.append(self.warning_of_rule(name, chosen))
        return list(dict.fromkeys(filter(None, cautions)))

    def warning_of_rule(self, role: str, chosen: Candidate) -> str | None:
        """Return the ``warn`` of the rule by which a role has a device, or None if it has none."""
        for rule in self.policy.roles[role].rules:
            if rule.name == chosen.rule and rule.warn:
                return printable(rule.warn)
        return None

    def explain(self) -> str:
        """Return the text that ``clpolicy explain`` prints.

        It names each role's devices, says why each other device lost, and ends with the variables
        and arguments that took effect. It is meant for a person to read.
        """
        from .explanation import explanation  # A bind that is never explained skips this import.

        return explanation(self)

    def _repr_html_(self) -> str:
        from .summaries import explanation_html

        return explanation_html(self)

    def __repr__(self) -> str:
        roles = [f"{name}: {device_names(role)}" for name, role in self.items()]
        return f"<Plan {'; '.join(roles)}>"

    def __getitem__(self, role: str) -> RolePlan:
        return self.roles[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self.roles)

    def __len__(self) -> int:
        return len(self.roles)
