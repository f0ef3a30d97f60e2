"""`Roles`, the public class that holds the bound roles of a running program and changes them.

`api.bind_roles` makes a `Roles`, whose constructor does the first bind.

* A *decision* says, as plain data, which devices each role gets. The *plan* also says why.
* A decision's *warnings* tell what went wrong on the way, and are issued before it is bound. Its
  *cautions* are warnings about the choice itself, and are issued afterwards.
* A *start* is one call of `bind_roles` or of `Roles.reload`.
* The *engine* is the code that reads policies and ranks devices. `placing.py` is the way to it.
* A *warm start* binds a decision that an earlier process has stored, and does not load the engine.

After a warm start, a `Roles` has only its bindings and the stored decision. Whatever needs a plan
goes through `_Generation.placed`, which loads the engine. To keep a warm start fast, all imports
that lead to the engine stand inside functions.

Every change follows one pattern. Under a lock, it binds a new *generation* of all roles beside the
current one. If that works, it *commits*: one assignment puts the new generation in force, and the
leases that are no longer needed end. Otherwise, the leases that it has reserved are given back.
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

# A route's pattern can match any number of names, so the cache of their bindings needs a bound.
_MAX_CACHED_ROUTES = 10_000


class MissingRoleError(KeyError):
    """The `KeyError` of ``roles[name]``, whose text lists the roles that do have a device.

    Its two arguments are the name that was asked for, and the names of those roles.
    """

    def __str__(self) -> str:
        from ...text import quote, series  # A warm start does not load this module.

        role, bound = self.args
        others = series(map(quote, bound)) or "none"
        return f"no role {quote(str(role))} has a device; the roles that have one: {others}"


class _Generation:
    """The bindings of all roles at one moment.

    A change replaces the generation as a whole, so a thread that only reads needs no lock.
    """

    __slots__ = ("_placed", "_resuming", "bindings", "bound", "routes")

    def __init__(self, bound: Bound, placed: Placed | None = None) -> None:
        self.bound = bound
        self.bindings = bound.bindings
        # The results of `Roles.route` so far, by the name that was asked for.
        self.routes: dict[str, Binding] = {}
        # This is None after a warm start, until the plan is first needed.
        self._placed = placed
        self._resuming = threading.Lock()

    @property
    def placed(self) -> Placed:
        """The bindings with their plan. After a warm start, the first use runs the engine."""
        if self._placed is None:
            from .placing import Placed, resume

            with self._resuming:
                # Another thread may have done this while this thread waited for the lock.
                if self._placed is None:
                    chooser, outcome = resume(self.bound.start, self.bound.decision)
                    self._placed = Placed(self.bound, chooser, chooser.changes, outcome)
        return self._placed


class Roles(Mapping[str, Binding]):
    """A read-only mapping from the name of each role that got a device to the role's `Binding`.

    Get it from `bind_roles`. A ``with`` block is optional, and calls `close` when it ends::

        with bind_roles("policy.yaml") as roles:
            compute = roles["compute"]
            if "fpga" in roles:
                ...

    An optional role that got no device is not in the mapping. Looking a role up makes no call to a
    driver. In Jupyter, the mapping shows as a table.

    `switch`, `fail`, `reload` and `tune` move roles to other devices. Each of them puts all new
    bindings in the mapping at once, or raises and changes nothing. They are safe while other
    threads launch work, because a binding stays usable after its role has moved. So look a role up
    once for each piece of work.
    """

    # The generation that is in force. A method reads this once, unless it holds `_changing`.
    _now: _Generation

    def __init__(
        self,
        binder: Binder,
        request: Request,
        start: Start,
        policies: Policies | None,
        follows_os_environ: bool,
    ) -> None:
        # `policies` is None unless the caller has read the policy already. `follows_os_environ` is
        # true if `bind_roles` was given no `environ`, so that `reload` reads the variables again.
        self._binder = binder
        self._changing = threading.RLock()
        # `reload` repeats this request. It holds the caller's own objects, and not the copy that
        # `start` has made. It also holds the current folder, which the program may leave later.
        self._request = request._replace(folder=Path(current_folder()))
        self._follows_os_environ = follows_os_environ

        try:
            generation = self._bind_as_stored(start)
            if generation is None:
                generation = self._bind_with_the_engine(start, policies)
            self._commit_start(generation)
        except BaseException:
            binder.resources.roll_back(None)
            raise

    def __getitem__(self, role: str) -> Binding:
        bindings = self._now.bindings
        try:
            return bindings[role]
        except KeyError:
            raise MissingRoleError(role, tuple(bindings)) from None

    def __contains__(self, role: object) -> bool:
        # The inherited method would make and catch a `MissingRoleError` for each absent role.
        return role in self._now.bindings

    def __iter__(self) -> Iterator[str]:
        return iter(self._now.bindings)

    def __len__(self) -> int:
        return len(self._now.bindings)

    # The inherited forms of the next three methods look each role up anew. That could fail, because
    # an optional role can vanish while another thread loops over them. These show one generation.
    def keys(self) -> KeysView[str]:
        """Return the names of the roles that have a device at this moment."""
        return self._now.bindings.keys()

    def values(self) -> ValuesView[Binding]:
        """Return the bindings of this moment. Later changes do not show in the result."""
        return self._now.bindings.values()

    def items(self) -> ItemsView[str, Binding]:
        """Return the names and bindings of this moment. Later changes do not show in the result."""
        return self._now.bindings.items()

    def __enter__(self) -> Roles:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for all queues to finish, free the spare buffers, and end the leases.

        Call this to let other processes have leased devices before this process ends. The bindings
        and their contexts stay usable, and so do the arrays in them.
        """
        # In a process that was forked after OpenCL started, the queues and leases are the parent's.
        if not process.state.is_forked_too_late:
            self._binder.resources.close()

    def _repr_html_(self) -> str:
        return self.plan._repr_html_()

    def __repr__(self) -> str:
        return repr(self.plan).replace("<Plan", "<Roles", 1)

    @property
    def plan(self) -> Plan:
        """The current `Plan`, with each role's chosen devices, candidates and rejected devices.

        If `bind_roles` took a stored choice, the first use imports the rest of clpolicy. So if a
        service may outlive its installation, read this right after the bind.
        """
        return self._now.placed.outcome.plan

    def route(self, name: str) -> Binding:
        """Return the binding of the role to which the policy's ``routes`` send ``name``.

        ``name`` is the name of a kernel, or of any stage of your program. Exact names go first, and
        then the patterns with ``*`` in the policy's order. If a route lists several roles, the
        first role that has a device wins. The call is cheap enough for every launch::

            role = roles.route("scale")
            role.kernel("scale")(role.queue, array.shape, None, array.data)

        Raises `PolicyError` if no route fits, or if none of the route's roles has a device.
        """
        try:
            return self._now.routes[name]
        except KeyError:
            generation = self._now
        from ...language.routes import routed_role

        role = routed_role(generation.bound.decision.routes, name, generation.bindings)
        binding = generation.bindings[role]
        if len(generation.routes) < _MAX_CACHED_ROUTES:
            generation.routes[name] = binding
        return binding

    def explain(self) -> str:
        """Return a text that says which devices each role got, and why every other device lost.

        It is the text of ``clpolicy explain``, but names the variants of programs that were really
        loaded. After `tune`, it also gives the measured times.
        """
        from ...evaluation.explanation import explanation

        generation = self._now
        loaded = {}
        for binding in generation.bindings.values():
            for member in binding.members:
                loaded[member.name, member.facts.id] = member.variants
        return explanation(generation.placed.outcome.plan, loaded=loaded)

    def report(self) -> str:
        """Return a JSON text that describes this machine and the choice, for a bug report.

        The text is also a machine file. Whoever receives it can replay the choice without the
        hardware, by passing the file to ``clpolicy explain --machine`` or to `load_machine`.
        """
        from ...evaluation.report import report

        # A bind looks for GPUs that OpenCL does not list only if such a GPU could have won a role.
        # A report should name them in any case.
        placed = self._now.placed
        with self._changing:
            placed.chooser.look_for_missing()

        plan = placed.outcome.plan
        machine = replace(plan.machine, missing=placed.chooser.knowledge.listed.missing)
        return report(replace(plan, machine=machine))

    def switch(self, role: str, selector: LiveSelector | None) -> Binding | None:
        """Move ``role`` to the devices that ``selector`` names, and return its new binding.

        This *pins* the role: the selector takes the place of the role's rules, also after a
        `reload`. It is a selector such as ``"cpu"``, a device's ``id`` or a ``pyopencl.Device``.
        Pass None to take the pin back::

            on_cpu = roles.switch("compute", "cpu")
            roles.switch("compute", None)

        Other roles move only where a constraint forces them to. Arrays do not move, so copy them
        with `Binding.take`. Contexts, queues and programs are kept, and switching back creates
        nothing. A role that names a ``context`` cannot leave that context's devices until `reload`.

        Returns None if the role is optional and is left with no device. Raises `NoDeviceError` if
        the selector names no device that the role can use, `BuildError` if the role's programs
        cannot be built there, and `PolicyError` for an unknown role or a malformed selector.
        """
        from .placing import changes_to_switch

        with self._change() as current:
            changes = changes_to_switch(current, role, selector)
            return self._move(role, changes)

    def fail(
        self, role: str, reason: str = "", *, device: LiveSelector | None = None
    ) -> Binding | None:
        """Move ``role`` off hardware that has failed, and return its new binding.

        The role does not use that hardware again, under any driver, until `reload`. Other roles can
        go on using it, and move only where a constraint forces them to::

            try:
                run(roles["compute"])
            except pyopencl.Error as error:
                run(roles.fail("compute", str(error)))

        ``reason`` is shown by `explain`. All of the role's devices count as failed, unless the
        selector ``device`` narrows them to some.

        Returns None if the role is optional and is left with no device. Raises `NoDeviceError` if a
        required role would be left with none, and `BuildError` if failed builds leave it none.
        Raises `PolicyError` if the role is unknown, or has no device that ``device`` names.
        """
        from .placing import changes_to_fail

        with self._change() as current:
            changes = changes_to_fail(current, role, reason, device)
            return self._move(role, changes)

    def reload(self, source: Source | None = None) -> None:
        """Read the policy and its programs again, and choose the devices of all roles anew.

        ``source`` is another policy to use from now on, in any form that `bind_roles` takes. The
        other arguments of `bind_roles` still hold. Unless it was given an ``environ``, the
        environment variables are read again too.

        Pins stay, also those of `switch`. What `fail` and `tune` have done is forgotten.

        Raises `InvalidPolicyError`, `NoDeviceError` or `BuildError` as `bind_roles` does. The roles
        then stay as they were.
        """
        from .placing import bind_again

        with self._change() as current:
            environment = current.bound.start.runtime.environment
            if self._follows_os_environ:
                environment = read_environment()

            request = self._request
            if source is not None:
                request = request._replace(source=source, folder=Path(current_folder()))

            request, placed = bind_again(self._binder, current, request, environment)
            self._commit_start(_Generation(placed.bound, placed))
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
        """Move ``role`` to the device and the settings on which ``work`` runs fastest.

        ``work(binding)`` must do your real work once, on the binding that it is given. It is timed
        many times, on each device that the role could be switched to. Returns the role's new
        binding, whose settings and programs have the winning values::

            compute = roles.tune("compute", work, key=image.shape, settings={"tile": [8, 16, 32]})

        ``settings`` maps names of settings to lists of values, and every combination is tried. A
        setting that a quirk fixes on a device keeps its value there.

        ``key`` names the work. With a key, the times are stored, so a later call with the same
        role, key, settings, programs and devices runs nothing. Put into the key all else that the
        time depends on, such as the size of the data. ``again=True`` measures anew. Nothing is
        stored if the key or a setting cannot be pickled.

        The result holds until the role's next `switch`, `fail` or `tune`, until `reload`, or until
        a constraint moves the role. So tune all of a role's settings in one call.

        A combination is passed over on a device if a launch fails, or if ``work`` raises a pyopencl
        error, `BuildError` or ``AssertionError``. If that leaves nothing, the first such error is
        raised. Any other exception is raised at once, and leaves the role where it was.

        Raises `PolicyError` if the role is unknown, can have several devices or has none to tune
        on, or if ``settings`` is malformed or gives more than 1,000 combinations.
        """
        from .placing import changes_for_one_role
        from .tuner import Tuner

        with self._change() as current:
            # `unpinned` lets a role choose again, and must not outlast the `switch` that set it.
            changes = current.changes._replace(unpinned=None)
            changes = changes_for_one_role(current, role, changes)
            baseline = current._replace(changes=changes)
            tuner = Tuner(self._binder, baseline, role, work, key, settings or {})

            placed = None
            if not again:
                placed = tuner.recall()
            if placed is None:
                placed = tuner.measure()

            self._commit_change(placed)
            return self[role]

    def _bind_as_stored(self, start: Start) -> _Generation | None:
        """Bind the stored decision. Returns None if there is none for this start."""
        decision = start.recall(self._binder.resources)
        if not decision:
            return None

        for warning in decision.warnings:
            warn(warning)
        result = self._binder.carry_out(decision, start)
        if isinstance(result, Bound):
            return _Generation(result)

        # A device has failed, so the engine must choose another after all.
        from .placing import bind, resume

        chooser, _ = resume(start, decision)
        placed = bind(self._binder, start, chooser, failure=result)
        return _Generation(placed.bound, placed)

    def _bind_with_the_engine(self, start: Start, policies: Policies | None) -> _Generation:
        """Have the engine choose, bind its choice, and store a decision for the next start."""
        from ..choosing.situation import read_policies
        from .placing import bind_afresh, remember

        policies = policies or read_policies(start.observation.request, start.disk)
        placed = bind_afresh(self._binder, start, policies)
        remember(start, policies)
        return _Generation(placed.bound, placed)

    def _move(self, role: str, changes: Changes) -> Binding | None:
        """Place ``role`` anew under ``changes`` and commit. Return its binding, or None if none."""
        from .placing import bind_changed, changes_for_one_role

        current = self._now.placed
        changes = changes_for_one_role(current, role, changes)
        self._commit_change(bind_changed(self._binder, current, changes))
        return self.get(role)

    def _commit_start(self, generation: _Generation) -> None:
        """Issue the warnings about a start's choice, and then put that choice in force.

        The warnings come first because a program can turn them into errors, and a call that raises
        must have changed nothing.
        """
        if generation.bound.start.runtime.environment.is_verbose:
            show(generation.placed.outcome.plan.explain())
        for caution in generation.bound.decision.cautions:
            warn(caution)
        self._commit(generation)

    def _commit_change(self, placed: Placed) -> None:
        """Issue the warnings that a change newly brings, and then put the change in force."""
        already_issued = self.plan.cautions()
        for caution in placed.outcome.plan.cautions():
            if caution not in already_issued:
                warn(caution)
        self._commit(_Generation(placed.bound, placed), self._now.bindings)

    def _commit(self, generation: _Generation, before: Mapping[str, Binding] | None = None) -> None:
        """Put ``generation`` in force, keep just the leases that it needs, and log its roles.

        If the bindings from ``before`` are given, only the roles whose bindings differ are logged.
        """
        self._now = generation
        self._binder.resources.commit()

        for name, role in generation.bound.decision.roles.items():
            if before is None or before.get(name) is not self.get(name):
                _LOGGER.info("%s", role.log_line)

    @contextmanager
    def _change(self) -> Iterator[Placed]:
        """Hold the lock for a change, and yield the state that the change starts from.

        When the block ends, whatever it has reserved and not committed is given back.
        """
        process.refuse_if_forked()
        with self._changing:
            try:
                yield self._now.placed
            finally:
                self._binder.resources.roll_back(self._now.bound.start)
