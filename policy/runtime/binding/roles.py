"""The bound roles of a running program."""

from __future__ import annotations

import threading
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager

from ...errors import PolicyError
from ...evaluation.changes import Changes
from ...evaluation.overrides import require_role, select
from ...evaluation.plan import Plan
from ...language.loading import Source
from ...language.routes import routed_role
from ...text import quote
from .. import process
from ..live.request import current_folder
from .binder import Binder, BindResult
from .binding import Binding

_MOST_REMEMBERED_ROUTES = 10_000


class _Snapshot:
    """The bindings of one moment. A change replaces it whole, so readers need no lock."""

    __slots__ = ("bindings", "result", "routes")

    def __init__(self, result: BindResult) -> None:
        self.result, self.bindings = result, result.bindings
        self.routes: dict[str, Binding] = {}


class Roles(Mapping[str, Binding]):
    """The placed roles, by name. Get it from `bind_roles`.

    `switch`, `fail` and `reload` change all that they must or, if they raise, nothing.
    """

    def __init__(self, binder: Binder, result: BindResult) -> None:
        self._binder = binder
        self._changing = threading.RLock()
        self._now = _Snapshot(result)

    def __getitem__(self, role: str) -> Binding:
        return self._now.bindings[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self._now.bindings)

    def __len__(self) -> int:
        return len(self._now.bindings)

    # Views of one moment: an optional role may vanish while another thread loops over them.
    def keys(self) -> KeysView[str]:
        return self._now.bindings.keys()

    def values(self) -> ValuesView[Binding]:
        return self._now.bindings.values()

    def items(self) -> ItemsView[str, Binding]:
        return self._now.bindings.items()

    def __enter__(self) -> Roles:
        return self

    def __exit__(self, *_exception: object) -> None:
        if (
            not process.state.is_forked_too_late
        ):  # there the queues are the parent's, and would hang
            self._binder.resources.close()

    def __repr__(self) -> str:
        return repr(self.plan).replace("<Plan", "<Roles", 1)

    @property
    def plan(self) -> Plan:
        return self._now.result.outcome.plan

    def route(self, name: str) -> Binding:
        """Return the binding that the policy's `routes` give this kernel or stage."""
        try:
            return self._now.routes[name]
        except KeyError:
            now = self._now
        binding = now.bindings[routed_role(now.result.chooser.policy, name, now.bindings)]
        if len(now.routes) < _MOST_REMEMBERED_ROUTES:
            now.routes[name] = binding
        return binding

    def explain(self) -> str:
        """Say who got what, and why every other device lost."""
        from ...evaluation.explanation import explanation

        result = self._now.result
        members = (member for binding in result.bindings.values() for member in binding.members)
        loaded = {(member.name, member.facts.id): member.variants for member in members}
        return explanation(result.outcome.plan, loaded=loaded)

    def report(self) -> str:
        """Return JSON for a bug report. It is also a machine file, which replays the choice."""
        from ..live.report import report

        return report(self._now.result.outcome)

    def switch(self, role: str, selector: str | None) -> Binding | None:
        """Pin the role to a selector, or with None take that pin back. Returns its new binding."""
        with self._changing:
            now = self._now.result
            require_role(now.chooser.policy, role)
            pins = {name: pin for name, pin in now.changes.pins.items() if name != role}
            if selector is not None:
                origin = f"switch({role!r}, {selector!r})"
                pins[role] = select(selector, origin, now.chooser.evaluator.corrected)
            unpinned = role if selector is None else None
            return self._move(role, now.changes._replace(pins=pins, unpinned=unpinned))

    def fail(self, role: str, reason: str = "", *, device: str | None = None) -> Binding | None:
        """Strike the role's hardware off for it until `reload`. Returns its new binding.

        `device` is a selector, to strike off only some members of the role.
        """
        with self._changing:
            now = self._now.result
            require_role(now.chooser.policy, role)
            machine = now.chooser.evaluator.corrected
            failed = [chosen.facts for chosen in self.plan[role].chosen]
            if device is not None:
                failed = list(
                    filter(select(device, f"device={device!r}", machine).condition.holds, failed)
                )
            if not failed:
                raise PolicyError(f"role {quote(role)} has no such device to fail")
            hardware = {facts.hardware for facts in failed}
            ids = (view.id for view in machine.devices if view.hardware in hardware)
            reasons = dict.fromkeys(ids, f"failed: {reason}" if reason else "failed")
            return self._move(role, now.changes.excluding({role: reasons})._replace(unpinned=None))

    def reload(self, source: Source | None = None) -> None:
        """Read the policy again, or another in its place, and place all roles anew. Pins stay."""
        with self._changing:
            now = self._now.result
            request = now.chooser.request
            if source is not None:
                request = request._replace(source=source, folder=current_folder())
            policy = request.read_policy()
            pins = {role: pin for role, pin in request.pins.items() if role in policy.roles}
            switched = {role: pin for role, pin in now.changes.pins.items() if role in policy.roles}
            with self._change():
                result = self._binder.bind_afresh(
                    request._replace(pins=pins), policy, Changes(switched)
                )
                self._now = _Snapshot(result)

    def _move(self, role: str, changes: Changes) -> Binding | None:
        """Bind again after a change to one role. The others stay where they can."""
        now = self._now.result
        staying = {name: chosen for name, chosen in now.outcome.chosen.items() if name != role}
        with self._change():
            now.chooser.forget_busy_devices()
            result = self._binder.bind(now.chooser, changes._replace(staying=staying), now.contexts)
            self._now = _Snapshot(result)
        return result.bindings.get(role)

    @contextmanager
    def _change(self) -> Iterator[None]:
        """Let go afterwards of what the bindings do not need, whether or not they have changed."""
        process.refuse_if_forked()
        try:
            yield
        finally:
            self._binder.resources.keep_only(self._now.result.chooser)
