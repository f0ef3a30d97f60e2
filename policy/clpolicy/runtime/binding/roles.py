"""The bound roles of a running program.

After a warm start a `Roles` has only bindings and the stored decision. Whatever needs a plan goes
through `_Snapshot.placed`, which loads the engine. That is why this module imports so late.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...documents.looks import current_folder
from ...errors import show, warn
from ..choosing.observation import Request
from ..environment import read_environment
from ..opencl import process
from .binder import Binder, Bound
from .binding import Binding
from .start import Start

if TYPE_CHECKING:
    from ...evaluation.placement import Changes
    from ...evaluation.plan import Plan
    from ...language.loading import Source
    from ..choosing.situation import LiveSelector, Policies
    from .placing import Placed

_LOGGER = logging.getLogger("clpolicy")
_MOST_REMEMBERED_ROUTES = 10_000


class _Snapshot:
    """The bindings of one moment. A change replaces it whole, so readers need no lock."""

    __slots__ = ("_placed", "_resuming", "bindings", "bound", "routes")

    def __init__(self, bound: Bound, placed: Placed | None = None) -> None:
        self.bound = bound
        self.bindings = bound.bindings
        self.routes: dict[str, Binding] = {}
        self._placed = placed
        self._resuming = threading.Lock()

    @property
    def placed(self) -> Placed:
        """The bindings with their plan, which a warm start makes only now."""
        if self._placed is None:
            from .placing import Placed, resume

            with self._resuming:
                if self._placed is None:
                    chooser, outcome = resume(self.bound.start, self.bound.decision)
                    self._placed = Placed(self.bound, chooser, chooser.changes, outcome)
        return self._placed


class Roles(Mapping[str, Binding]):
    """The placed roles, by name. Get it from `bind_roles`.

    `switch`, `fail`, `reload` and `tune` change all that they must or, if they raise, nothing.
    """

    def __init__(
        self,
        binder: Binder,
        request: Request,
        start: Start,
        policies: Policies | None,
        follows_os_environ: bool,
    ) -> None:
        self._binder = binder
        self._changing = threading.RLock()
        # `reload` asks again with the caller's own objects, and from the folder of this moment.
        self._request = request._replace(folder=Path(current_folder()))
        self._follows_os_environ = follows_os_environ
        try:
            self._announce_and_commit(self._bind_as_stored(start) or self._bind(start, policies))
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
        return self._now.placed.outcome.plan

    def route(self, name: str) -> Binding:
        """Return the binding that the policy's `routes` give this kernel or stage."""
        try:
            return self._now.routes[name]
        except KeyError:
            now = self._now
        from ...language.routes import routed_role

        binding = now.bindings[routed_role(now.bound.decision.routes, name, now.bindings)]
        if len(now.routes) < _MOST_REMEMBERED_ROUTES:
            now.routes[name] = binding
        return binding

    def explain(self) -> str:
        """Say who got what, and why every other device lost."""
        from ...evaluation.explanation import explanation

        now = self._now
        members = (member for binding in now.bindings.values() for member in binding.members)
        loaded = {(member.name, member.facts.id): member.variants for member in members}
        return explanation(now.placed.outcome.plan, loaded=loaded)

    def report(self) -> str:
        """Return JSON for a bug report. It is also a machine file, which replays the choice."""
        from ...evaluation.report import report

        placed = self._now.placed
        with self._changing:
            placed.chooser.look_for_missing()
        plan, missing = placed.outcome.plan, placed.chooser.findings.listed.missing
        return report(replace(plan, machine=replace(plan.machine, missing=missing)))

    def switch(self, role: str, selector: LiveSelector | None) -> Binding | None:
        """Pin the role to a selector, or with None take that pin back. Returns its new binding."""
        from .placing import changes_to_switch

        with self._change() as now:
            return self._move(role, changes_to_switch(now, role, selector))

    def fail(
        self, role: str, reason: str = "", *, device: LiveSelector | None = None
    ) -> Binding | None:
        """Strike the role's hardware off for it until `reload`. Returns its new binding.

        `device` is a selector, to strike off only some members of the role.
        """
        from .placing import changes_to_fail

        with self._change() as now:
            return self._move(role, changes_to_fail(now, role, reason, device))

    def reload(self, source: Source | None = None) -> None:
        """Read the policy again, or another in its place, and place all roles anew. Pins stay."""
        from .placing import bind_again

        with self._change() as now:
            request, environment = self._request, now.bound.start.runtime.environment
            if self._follows_os_environ:
                environment = read_environment()
            if source is not None:
                request = request._replace(source=source, folder=Path(current_folder()))
            request, placed = bind_again(self._binder, now, request, environment)
            self._announce_and_commit(_Snapshot(placed.bound, placed))
            self._request = request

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
        from .placing import changes_for_one_role
        from .tuner import Tuner

        with self._change() as now:
            changes = changes_for_one_role(now, role, now.changes._replace(unpinned=None))
            tuner = Tuner(
                self._binder, now._replace(changes=changes), role, work, key, settings or {}
            )
            self._commit_change((None if again else tuner.recall()) or tuner.measure())
            return self[role]

    def _bind_as_stored(self, start: Start) -> _Snapshot | None:
        """Bind the stored decision. Returns None if there is none for this start."""
        decision = start.recall(self._binder.resources)
        if not decision:
            return None
        for warning in decision.warnings:
            warn(warning)
        result = self._binder.carry_out(decision, start)
        if isinstance(result, Bound):
            return _Snapshot(result)
        from .placing import bind, resume

        chooser, _ = resume(start, decision)
        placed = bind(self._binder, start, chooser, failure=result)
        return _Snapshot(placed.bound, placed)

    def _bind(self, start: Start, policies: Policies | None) -> _Snapshot:
        """Have the engine choose, and store a decision for the next start."""
        from ..choosing.situation import read_policies
        from .placing import bind_afresh, remember

        policies = policies or read_policies(start.observation.request, start.disk)
        placed = bind_afresh(self._binder, start, policies)
        remember(start, policies)
        return _Snapshot(placed.bound, placed)

    def _move(self, role: str, changes: Changes) -> Binding | None:
        from .placing import bind_changed, changes_for_one_role

        now = self._now.placed
        changes = changes_for_one_role(now, role, changes)
        self._commit_change(bind_changed(self._binder, now, changes))
        return self.get(role)

    def _announce_and_commit(self, snapshot: _Snapshot) -> None:
        """Put the result of a start in force, once its warnings have not raised."""
        if snapshot.bound.start.runtime.environment.is_verbose:
            show(snapshot.placed.outcome.plan.explain())
        for caution in snapshot.bound.decision.cautions:
            warn(caution)
        self._commit(snapshot)

    def _commit_change(self, placed: Placed) -> None:
        told = self.plan.cautions()
        for warning in placed.outcome.plan.cautions():
            if warning not in told:
                warn(warning)
        self._commit(_Snapshot(placed.bound, placed), self._now.bindings)

    def _commit(self, snapshot: _Snapshot, before: Mapping[str, Binding] | None = None) -> None:
        """Put the snapshot in force, and log each role; with `before`, each that has moved."""
        self._now = snapshot
        self._binder.resources.commit()
        for name, role in snapshot.bound.decision.roles.items():
            if before is None or before.get(name) is not self.get(name):
                _LOGGER.info("%s", role.log_line)

    @contextmanager
    def _change(self) -> Iterator[Placed]:
        """Give the state to change. What a change took is given back unless it was committed."""
        process.refuse_if_forked()
        with self._changing:
            try:
                yield self._now.placed
            finally:
                self._binder.resources.roll_back(self._now.bound.start)
