"""The bound roles of a running program."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from ...errors import PolicyError, warn
from ...evaluation.demands import Changes
from ...evaluation.overrides import pin_of, select
from ...evaluation.plan import Plan
from ...language.layers import require_role
from ...language.loading import Source
from ...language.model import Policy
from ...language.routes import routed_role
from ...text import literal, quote
from ..choosing.request import Request
from ..opencl import process
from .binder import Binder, BindResult
from .binding import Binding

if TYPE_CHECKING:
    from ..choosing.loop import LiveSelector

_LOGGER = logging.getLogger("clpolicy")
_MOST_REMEMBERED_ROUTES = 10_000


class _Snapshot:
    """The bindings of one moment. A change replaces it whole, so readers need no lock."""

    __slots__ = ("bindings", "result", "routes")

    def __init__(self, result: BindResult) -> None:
        self.result, self.bindings = result, result.bindings
        self.routes: dict[str, Binding] = {}


class Roles(Mapping[str, Binding]):
    """The placed roles, by name. Get it from `bind_roles`.

    `switch`, `fail`, `reload` and `tune` change all that they must or, if they raise, nothing.
    """

    def __init__(self, binder: Binder, request: Request, policy: Policy) -> None:
        self._binder = binder
        self._changing = threading.RLock()
        try:
            self._commit(binder.bind_afresh(request, policy))
        except BaseException:
            binder.resources.roll_back(None)
            raise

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
        self.close()

    def close(self) -> None:
        """Finish the queues and end the leases. The bindings stay usable."""
        if not process.state.is_forked_too_late:  # there both are the parent's
            self._binder.resources.close()

    def _repr_html_(self) -> str:
        return self.plan._repr_html_()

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
        from ...evaluation.report import report

        result = self._now.result
        with self._changing:
            result.chooser.look_for_missing()
        plan, missing = result.outcome.plan, result.chooser.findings.listed.missing
        return report(replace(plan, machine=replace(plan.machine, missing=missing)))

    def switch(self, role: str, selector: LiveSelector | None) -> Binding | None:
        """Pin the role to a selector, or with None take that pin back. Returns its new binding."""
        with self._change() as now:
            chooser = now.chooser
            require_role(chooser.policy, role)
            pins = {name: pin for name, pin in now.changes.pins.items() if name != role}
            if selector is not None:
                plain = chooser.as_plain_selector(selector)
                parsed = chooser.read_selector(plain, f"switch({role!r}, {literal(plain)})")
                pins[role] = pin_of(chooser.policy, role, parsed, chooser.evaluator.corrected)
            unpinned = role if selector is None else None
            return self._move(role, now.changes._replace(pins=pins, unpinned=unpinned))

    def fail(
        self, role: str, reason: str = "", *, device: LiveSelector | None = None
    ) -> Binding | None:
        """Strike the role's hardware off for it until `reload`. Returns its new binding.

        `device` is a selector, to strike off only some members of the role.
        """
        with self._change() as now:
            require_role(now.chooser.policy, role)
            machine = now.chooser.evaluator.corrected
            failed = [chosen.facts for chosen in self.plan[role].chosen]
            if device is not None:
                parsed = now.chooser.read_selector(
                    now.chooser.as_plain_selector(device), f"device={literal(device)}"
                )
                selection = select(now.chooser.policy, parsed, machine)
                failed = list(filter(selection.condition.holds, failed))
            if not failed:
                raise PolicyError(f"role {quote(role)} has no such device to fail")
            hardware = {facts.hardware for facts in failed}
            ids = (view.id for view in machine.devices if view.hardware in hardware)
            reasons = dict.fromkeys(ids, f"failed: {reason}" if reason else "failed")
            return self._move(role, now.changes.excluding({role: reasons})._replace(unpinned=None))

    def reload(self, source: Source | None = None) -> None:
        """Read the policy again, or another in its place, and place all roles anew. Pins stay."""
        with self._change() as now:
            request, policy = now.chooser.request.again(source)
            switched = {role: pin for role, pin in now.changes.pins.items() if role in policy.roles}
            self._commit(self._binder.bind_afresh(request, policy, Changes(switched)))

    def tune(
        self,
        role: str,
        work: Callable[[Binding], object],
        *,
        key: object = "",
        settings: Mapping[str, Iterable[object]] | None = None,
        again: bool = False,
    ) -> Binding:
        """Time `work(binding)` on each candidate with each combination of `settings`.

        Moves the role to the fastest, and returns its new binding. With a `key`, the winner is
        stored, so that a later call runs nothing; `again=True` measures anew. A setting that a
        quirk fixes on a device keeps its value there.
        """
        from .tuner import Tuner

        with self._change() as now:
            require_role(now.chooser.policy, role)
            changes = self._alone(role, now.changes._replace(unpinned=None))
            tuner = Tuner(
                self._binder, now._replace(changes=changes), role, work, key, settings or {}
            )
            self._commit_change((None if again else tuner.recall()) or tuner.measure())
            return self[role]

    def _move(self, role: str, changes: Changes) -> Binding | None:
        now = self._now.result
        self._commit_change(
            self._binder.bind(now.chooser, self._alone(role, changes), now.contexts)
        )
        return self.get(role)

    def _commit_change(self, result: BindResult) -> None:
        told = self.plan.cautions()
        for warning in result.outcome.plan.cautions():
            if warning not in told:
                warn(warning)
        self._commit(result, self._now.bindings)

    def _alone(self, role: str, changes: Changes) -> Changes:
        """Return the changes under which this role chooses anew, and others stay if they can."""
        now = self._now.result
        now.chooser.retry_busy_devices()
        staying = {name: chosen for name, chosen in now.outcome.chosen.items() if name != role}
        return changes._replace(staying=staying).tuning(role, None)

    def _commit(self, result: BindResult, before: Mapping[str, Binding] | None = None) -> None:
        """Put the result in force, and log each role; with `before`, each that has moved."""
        self._now = _Snapshot(result)
        self._binder.resources.commit()
        if _LOGGER.isEnabledFor(logging.INFO):
            from ...evaluation.summaries import log_line

            for name, role in self.plan.items():
                if before is None or before.get(name) is not self.get(name):
                    _LOGGER.info("%s", log_line(role))

    @contextmanager
    def _change(self) -> Iterator[BindResult]:
        """Give the state to change. What a change took is given back unless it was committed."""
        process.refuse_if_forked()
        with self._changing:
            try:
                yield self._now.result
            finally:
                self._binder.resources.roll_back(self._now.result.chooser)
