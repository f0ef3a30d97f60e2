"""The bound roles of a running program."""

from __future__ import annotations

import threading
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass, field

from ..errors import PolicyError, warn
from ..evaluation.evaluator import Struck
from ..evaluation.overrides import Selection, require_role, select
from ..evaluation.plan import Plan
from ..language.loading import Source
from ..language.model import Policy
from ..language.routes import routed_role
from ..text import quote
from .binder import Binder, Bound, Setup
from .binding import Binding
from .drivers.startup import refuse_if_forked, started_here
from .request import Request, current_folder

_MOST_REMEMBERED_ROUTES = 10_000


@dataclass(slots=True, eq=False, repr=False)
class _State:
    """Replaced whole, so that readers need no lock."""

    request: Request
    setup: Setup
    switched: Mapping[str, Selection]
    bound: Bound
    bindings: dict[str, Binding]
    routes: dict[str, Binding] = field(default_factory=dict)


class Roles(Mapping[str, Binding]):
    """The placed roles, by name. Get it from `bind_roles`.

    `switch`, `fail` and `reload` change all that they must or, if they raise, nothing.
    """

    def __init__(self, request: Request, policy: Policy, binder: Binder) -> None:
        self._binder = binder
        self._changing = threading.RLock()
        self._state = self._afresh(request, policy, {})

    def __getitem__(self, role: str) -> Binding:
        return self._state.bindings[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self._state.bindings)

    def __len__(self) -> int:
        return len(self._state.bindings)

    # Views of one moment: an optional role may vanish while another thread loops over them.
    def keys(self) -> KeysView[str]:
        return self._state.bindings.keys()

    def values(self) -> ValuesView[Binding]:
        return self._state.bindings.values()

    def items(self) -> ItemsView[str, Binding]:
        return self._state.bindings.items()

    def __enter__(self) -> Roles:
        return self

    def __exit__(self, *_exception: object) -> None:
        if started_here():  # in a forked child the queues are the parent's, and would hang
            self._binder.finish()

    def __repr__(self) -> str:
        return repr(self.plan).replace("<Plan", "<Roles", 1)

    @property
    def plan(self) -> Plan:
        return self._state.bound.outcome.plan

    def route(self, name: str) -> Binding:
        """The binding that the policy's `routes` give this kernel or stage."""
        try:
            return self._state.routes[name]
        except KeyError:
            state = self._state
        binding = state.bindings[routed_role(state.setup.evaluator.policy, name, state.bindings)]
        if len(state.routes) < _MOST_REMEMBERED_ROUTES:
            state.routes[name] = binding
        return binding

    def explain(self) -> str:
        """Who got what, and why every other device lost."""
        from ..evaluation.explanation import explanation

        state = self._state
        members = (member for binding in state.bindings.values() for member in binding.members)
        loaded = {(member.name, member.facts.id): member.variants for member in members}
        return explanation(state.bound.outcome.plan, loaded=loaded)

    def report(self) -> str:
        """JSON for a bug report. It is also a machine file."""
        from .report import report

        return report(self.plan)

    def switch(self, role: str, selector: str | None) -> Binding | None:
        """Pin the role to a selector, or with None take that pin back. Returns its new binding."""
        with self._changing:
            state = self._state
            require_role(self.plan.policy, role)
            switched = {name: pin for name, pin in state.switched.items() if name != role}
            if selector is not None:
                origin = f"switch({role!r}, {selector!r})"
                switched[role] = select(selector, origin, state.setup.evaluator.corrected)
            return self._move(role, switched, state.bound.struck, released=selector is None)

    def fail(self, role: str, reason: str = "", *, device: str | None = None) -> Binding | None:
        """Strike the role's hardware off for it until `reload`. Returns its new binding.

        `device` is a selector, to strike off only some members of the role.
        """
        with self._changing:
            state = self._state
            require_role(self.plan.policy, role)
            failed = [chosen.facts for chosen in self.plan[role].chosen]
            if device is not None:
                condition, _ = select(device, f"device={device!r}", state.setup.evaluator.corrected)
                failed = list(filter(condition.holds, failed))
            if not failed:
                raise PolicyError(f"role {quote(role)} has no such device to fail")
            hardware = {facts.hardware for facts in failed}
            ids = (view.id for view in state.setup.evaluator.devices if view.hardware in hardware)
            own = dict.fromkeys(ids, f"failed: {reason}" if reason else "failed")
            struck = {**state.bound.struck, role: {**state.bound.struck.get(role, {}), **own}}
            return self._move(role, state.switched, struck, released=False)

    def reload(self, source: Source | None = None) -> None:
        """Read the policy again, or another in its place, and place all roles anew. Pins stay."""
        with self._changing:
            request = self._state.request
            if source is not None:
                request = request._replace(source=source, folder=current_folder())
            policy = request.read()
            pins = {role: pin for role, pin in request.pins.items() if role in policy.roles}
            switched = {r: pin for r, pin in self._state.switched.items() if r in policy.roles}
            self._state = self._afresh(request._replace(pins=pins), policy, switched)

    def _afresh(
        self, request: Request, policy: Policy, switched: Mapping[str, Selection]
    ) -> _State:
        setup = self._binder.set_up(request, policy)
        for problem in setup.evaluator.machine.problems:
            warn(problem)
        bound = self._binder.bind(setup, switched)
        for warning in bound.outcome.plan.warnings:
            warn(warning)
        return _State(request, setup, switched, bound, bound.bindings)

    def _move(
        self, role: str, switched: Mapping[str, Selection], struck: Struck, released: bool
    ) -> Binding | None:
        refuse_if_forked()
        state = self._state
        staying = {name: now for name, now in state.bound.outcome.chosen.items() if name != role}
        bound = self._binder.bind(
            state.setup, switched, struck, state.bound.named, staying, role if released else None
        )
        self._state = _State(state.request, state.setup, switched, bound, bound.bindings)
        return bound.bindings.get(role)
