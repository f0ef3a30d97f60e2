"""One policy on one machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import warn
from ..facts.table import Facts
from ..language.conditions import both
from ..language.layers import with_only
from ..language.loading import Source, policy_in_force
from ..language.model import Policy, rule_label
from ..language.names import with_names_resolved
from ..language.selection import Selection
from ..language.selectors import Selector
from ..machines.machine import ExcludedDevices, HostState, Machine
from ..machines.missing_gpu import MissingGpu
from ..text import printable, quote, series
from .arguments import checked_arguments
from .candidates import Rejection, RolePlan
from .corrections import with_corrections
from .denials import undecided_denials
from .hypothetical import Contest
from .leasing import LeaseLimits, as_if_idle, lease_limits, limits_memory
from .occupancy import UNOCCUPIED, Occupancy
from .overrides import (
    NO_OVERRIDES,
    Overrides,
    named_to_pyopencl,
    pin_of,
    read_overrides,
    select,
    visible_by,
)
from .placement import NO_CHANGES, Changes, Demands, place
from .plan import Plan
from .ranking import Option, Pool, Ranking, barred_for_all, rank
from .reasons import Explainer


def evaluate(
    policy: Source,
    machine: Machine,
    *,
    environ: Mapping[str, str] | None = None,
    pins: Mapping[str, Selector] | None = None,
    local_rank: int | None = None,
    require: Mapping[str, Selector] | None = None,
    only: Iterable[str] | None = None,
    devices: Selector | None = None,
    prefer: Mapping[str, Selector | None] | None = None,
) -> Plan:
    """Work out what each role would get. Reads only the `environ` given, and needs no driver.

    A role without a device is no error here: see `plan.ok`.
    """
    environ = environ or {}
    arguments = checked_arguments(
        pins=pins, prefer=prefer, require=require, devices=devices, local_rank=local_rank, only=only
    )
    in_force = with_only(policy_in_force(policy, environ), arguments.only)
    overrides = read_overrides(in_force, environ, arguments)
    plan = Evaluator(in_force, machine, overrides).run().plan
    for message in plan.warnings:
        warn(message)
    return plan


class Outcome(NamedTuple):
    """A plan, with what binding needs to carry it out."""

    plan: Plan
    chosen: Mapping[str, Sequence[Option]]
    awaited: frozenset[str]  # the ids to queue for, if waiting would help; see `LeaseLimits`
    cards_wanted: int
    contest: Contest

    def to_bind(self, role: str) -> Sequence[Option]:
        """Return the role's options, or none if it was placed only for another role to follow."""
        return self.chosen[role] if self.plan[role].chosen else ()

    @property
    def lacks_a_gpu(self) -> bool:
        """Whether a GPU that OpenCL does not list, if there is one, could have won a role."""
        roles = self.plan.policy.roles.values()
        return any(self.contest.might_win(None, role, self.chosen[role.name]) for role in roles)


class Evaluator:
    """Keeps what does not change between the placements of a running program.

    With `is_building`, the caller builds the roles' programs, and strikes off where none fits.
    """

    def __init__(
        self,
        policy: Policy,
        machine: Machine,
        overrides: Overrides = NO_OVERRIDES,
        is_building: bool = False,
    ) -> None:
        self.machine, self.overrides, self._is_building = machine, overrides, is_building
        self.corrected = corrected = with_corrections(policy, machine)
        self._required = {r: select(policy, s, corrected) for r, s in overrides.required.items()}
        policy = with_names_resolved(policy, corrected.whole)
        self._roles_as_written = policy.roles
        self.policy = policy = _requiring(policy, self._required)
        self._visible = [visible_by(policy, each, corrected) for each in overrides.visible]
        self.pins = {r: pin_of(policy, r, pin, corrected) for r, pin in overrides.pins.items()}
        self.preferred = {
            role: select(policy, saved, corrected, may_be_stale=True)
            for role, saved in overrides.preferred.items()
        }
        # PYOPENCL_CTX counts platforms and devices, which only some machines have.
        self._pyopencl_ctx = None if machine.listing is None else overrides.pyopencl_ctx
        self._favoured = frozenset[str]()
        if self._pyopencl_ctx:
            self._favoured = named_to_pyopencl(self._pyopencl_ctx, corrected)
        self._pool = self._pool_of(corrected.devices)
        self._rankings = self._rank(self._pool, self.pins, policy.roles)
        # Ranks must agree on their devices, whatever is leased as each of them starts.
        self._avoiders = [
            n for n, role in policy.roles.items() if role.least_used or not role.spread
        ]

    @property
    def has_ties(self) -> bool:
        """Whether another's lease could change the choice of a role that takes none."""
        return any(self._rankings[name].has_equal_hardware for name in self._avoiders)

    def run(self, changes: Changes = NO_CHANGES, occupancy: Occupancy = UNOCCUPIED) -> Outcome:
        policy, machine = self.policy, self._as_found(occupancy)
        changes = changes.excluding(machine.state.excluded)
        pins = self.pins | dict(changes.pins)
        pinned = {role for role, pin in pins.items() if not pin.is_off}
        # A role that `tune` has moved stays there as any other does, so only the move is forced.
        moving = {role: t.id for role, t in changes.tuned.items() if role not in changes.staying}
        demands = Demands(
            frozenset({*pinned, *moving}), self.overrides.local_rank, changes, machine.state.users
        )
        untuned = {
            role: {d.id: f"tune chose {id}" for d in machine.devices if d.id != id}
            for role, id in moving.items()
        }
        rankings = self._rankings | self._rank(self._pool, pins, changes.pins)
        rankings = _without(rankings, changes.excluded, untuned)
        for role, tuning in changes.tuned.items():
            rankings[role] = rankings[role].with_settings(tuning.id, tuning.settings)

        rankings = self._beside_other_jobs(rankings, machine.state)
        limits = LeaseLimits()
        if occupancy.taken or policy.may_wait:
            limits = self._lease_limits(rankings, pins, untuned, occupancy, demands)
            rankings = _without(rankings, limits.held, limits.worse)

        chosen, warnings = place(list(policy.roles.values()), _options(rankings), demands)
        notes = (*self.overrides.notes, *self._favour_notes(), *self._idle_notes())
        saved = self._saved_choices(rankings)
        saved_notes = {
            role: _note_of(self.preferred[role], role, ids, role in pins)
            for role, ids in saved.items()
        }
        pin_notes = {role: f"{pin.origin} {pin.verb} {role}" for role, pin in pins.items()}
        explainer, role_plans = (
            Explainer(policy, chosen, demands, [r for r in saved if saved[r]]),
            {},
        )
        for name, written in policy.roles.items():
            own = [each[name] for each in (pin_notes, saved_notes) if name in each]
            own += ["tune chose it"] if name in changes.tuned else []
            is_required = not written.optional or name in demands.pinned
            role_plan = explainer.role_plan(written, rankings[name], is_required)
            role_plans[name] = replace(role_plan, overrides=(*own, *notes), is_pinned=name in pins)
        for name, off in self.overrides.left_out.items():
            if name not in changes.pins and not (name in pins and pins[name].is_off):
                role_plans[name] = self._as_left_out(role_plans, name, off.origin)
                pin_notes[name] = f"{off.origin} leaves out {name}"
        tuning_notes = (note for tuning in changes.tuned.values() for note in tuning.notes)
        warnings = [
            *self.overrides.warnings,
            *self._favour_warnings(),
            *self._selector_warnings(pins, rankings, chosen),
            *warnings,
        ]
        contest = Contest(self.corrected.devices, policy.deny, self._visible, pins)
        unplaced = [policy.roles[n] for n, r in role_plans.items() if r.required and not r.chosen]
        plan = Plan(
            role_plans,
            policy,
            replace(machine, notes=(*_differences(machine, role_plans), *machine.notes)),
            (*notes, *pin_notes.values(), *saved_notes.values(), *tuning_notes),
            (*warnings, *self._cautions(chosen)),
            missed=self._missed(contest, chosen),
            needs_a_cpu_driver=any(map(contest.might_a_cpu_serve, unplaced)),
            asking_too_much=self._asking_too_much([r.name for r in unplaced if r.help], pins),
            naming_nothing=tuple(
                selection.origin
                for selection in (*self._visible, *pins.values())
                if not selection.is_off and not selection.among(self.corrected.devices)
            ),
            excluded=changes.excluding(limits.held).excluded,
            why_no_wait=limits.why_in_vain,
            passed_over={**{role: ids for role, ids in limits.worse.items() if ids}, **untuned},
        )
        return Outcome(plan, chosen, limits.awaited, limits.cards_wanted, contest)

    def _asking_too_much(
        self, unplaced: Sequence[str], pins: Mapping[str, Selection]
    ) -> tuple[str, ...]:
        """Return those of these roles that have no device because of their own conditions.

        That is so if no device that the user has left the role meets them, or if the role could not
        be placed even with every device at its disposal. It is not so where the user has left the
        role no device at all, or where the role only follows another that has none.
        """
        if not unplaced:
            return ()
        # Place the roles as if no device were broken, denied, leased or left out by a selector.
        roles, idle = self._roles_as_written, list(map(as_if_idle, self.corrected.devices))
        pool = self._unbarred(idle)
        options = {name: rank(role, pool, None).options for name, role in roles.items()}
        demands = Demands(frozenset(unplaced), self.overrides.local_rank)
        at_best, _ = place(list(roles.values()), options, demands)

        names = []
        for name in unplaced:
            role, pin, left = roles[name], pins.get(name), idle
            for selection in filter(None, (*self._visible, pin, self._required.get(name))):
                left = selection.among(left)
            is_any_suitable = bool(rank(role, self._unbarred(left), pin).options)
            lacks_its_leader = role.same_device_as and not at_best[role.same_device_as.name]
            could_be_placed = at_best[name] or lacks_its_leader
            if left and not (is_any_suitable and could_be_placed):
                names.append(name)
        return tuple(names)

    def _unbarred(self, devices: Sequence[Facts]) -> Pool:
        """Return a pool in which only a role's own conditions rule a device out."""
        barred: dict[str, list[str]] = {device.id: [] for device in devices}
        return self._pool._replace(devices=devices, barred=barred, programs=self.policy.programs)

    def _beside_other_jobs(
        self, rankings: Mapping[str, Ranking], state: HostState
    ) -> dict[str, Ranking]:
        """Reorder each ranking by what other jobs, and this one's own family, are using."""
        ordered = dict(rankings)
        if state.leased or state.users:
            for name in self._avoiders:
                ordered[name] = ordered[name].avoiding(state.leased, state.users)
        if state.pool:
            for name in ordered:
                # Ranks count through the pool, so they must all see it in one order.
                sharers = state.pool if name in self._avoiders else dict.fromkeys(state.pool, 0)
                ordered[name] = ordered[name].pool_first(sharers)
        return ordered

    def _lease_limits(
        self,
        rankings: Mapping[str, Ranking],
        pins: Mapping[str, Selection],
        untuned: ExcludedDevices,
        occupancy: Occupancy,
        demands: Demands,
    ) -> LeaseLimits:
        roles, taken = self.policy.roles, occupancy.taken
        idle = [as_if_idle(device) for device in self.corrected.devices if device.id in taken]
        once_idle = self._rank(self._pool_of(idle), pins, roles)
        once_idle = _without(once_idle, demands.changes.excluded, untuned)
        limiting = [name for name, role in roles.items() if limits_memory(role, pins.get(name))]
        now, later = _options(rankings), _options(once_idle)
        return lease_limits(list(roles.values()), now, later, occupancy, demands, limiting)

    def _as_left_out(self, role_plans: Mapping[str, RolePlan], name: str, origin: str) -> RolePlan:
        """Return the plan of a role that was placed only because another role follows it."""
        own = role_plans[name]
        kept = (plan for plan in role_plans.values() if plan.name not in self.overrides.left_out)
        if not own.chosen and any(plan.required and not plan.chosen for plan in kept):
            return own  # Its reasons are why the role that follows it has no device.
        reasons = (f"{origin} leaves the role unplaced",)
        rejected = tuple(Rejection(device, reasons) for device in self.corrected.devices)
        return RolePlan(name, False, (), (), rejected, own.overrides, is_pinned=True)

    def _selector_warnings(
        self,
        pins: Mapping[str, Selection],
        rankings: Mapping[str, Ranking],
        chosen: Mapping[str, Sequence[Option]],
    ) -> Iterator[str]:
        """Yield a warning for each term of a selector that does less than it seems to."""
        for selection in (*self._visible, *self._required.values(), *pins.values()):
            yield from selection.warnings
        for role, pin in pins.items():
            yield from _cards_named_twice(pin, chosen[role], rankings[role].options)

    def _missed(
        self, contest: Contest, chosen: Mapping[str, Sequence[Option]]
    ) -> dict[str, tuple[MissingGpu, ...]]:
        absent, missed = [gpu for gpu in self.machine.missing if not (gpu.used or gpu.denied)], {}
        for name, role in self.policy.roles.items():
            if gpus := tuple(gpu for gpu in absent if contest.might_win(gpu, role, chosen[name])):
                missed[name] = gpus
        return missed

    def _as_found(self, occupancy: Occupancy) -> Machine:
        """Return the machine with notes on who holds what, and on checks that were not run."""
        machine, taken = self.machine, occupancy.taken
        notes = [*self.overrides.hints, *(f"{id} is {who}" for id, who in taken.items())]
        unchecked = [d.id for d in machine.devices if d.failed_checks is None]
        if self.policy.checks and unchecked:
            notes.append(f"the checks were not run on {series(unchecked)}, and count as passed")
        state = machine.state._replace(
            users=occupancy.users or machine.state.users,
            leased=tuple(taken) or machine.state.leased,
            pool=occupancy.pool or machine.state.pool,
        )
        return replace(machine, notes=(*machine.notes, *notes), state=state)

    def _saved_choices(self, rankings: Mapping[str, Ranking]) -> dict[str, list[str]]:
        """Return for each role in `prefer=` the ids that it names among the role's candidates."""
        return {
            role: [d.id for d in selection.among([o.device for o in rankings[role].options])]
            for role, selection in self.preferred.items()
        }

    def _idle_notes(self) -> list[str]:
        """Name the terms that have no effect, where the rest of their selector has."""
        notes = []
        for selection in (*self._visible, *self.pins.values()):
            idle = selection.idle if len(selection.idle) < len(selection.order) else ()
            if terms := series(map(quote, idle + selection.idle_removals), "or"):
                notes.append(f"in {selection.origin}, no device is named by {terms}")
        return notes

    def _favour_notes(self) -> list[str]:
        if not self._favoured:
            return []
        return [f"PYOPENCL_CTX={self._pyopencl_ctx} puts {', '.join(sorted(self._favoured))} first"]

    def _favour_warnings(self) -> list[str]:
        """Return a warning if no role can take any of the devices that PYOPENCL_CTX names."""
        options = (option for ranking in self._rankings.values() for option in ranking.options)
        if not self._pyopencl_ctx or any(option.device.id in self._favoured for option in options):
            return []
        if not self._favoured:
            return [printable(f"PYOPENCL_CTX={self._pyopencl_ctx} names no device, and is ignored")]
        return [f"PYOPENCL_CTX names {series(sorted(self._favoured))}, which no role can take"]

    def _cautions(self, chosen: Mapping[str, Sequence[Option]]) -> list[str]:
        devices = {o.device.id: o.device for options in chosen.values() for o in options}
        cautions: list[str] = []
        for id, device in devices.items():
            cautions += self.machine.cautions.get(id, ())
            cautions += undecided_denials(self.policy.deny, device, self.corrected)
        return cautions

    def _pool_of(self, devices: Sequence[Facts]) -> Pool:
        barred = barred_for_all(self.policy, self.corrected, devices, self._visible)
        programs = None if self._is_building else self.policy.programs
        return Pool(devices, barred, self._favoured, self.preferred, programs)

    def _rank(
        self, pool: Pool, pins: Mapping[str, Selection], roles: Iterable[str]
    ) -> dict[str, Ranking]:
        return {name: rank(self.policy.roles[name], pool, pins.get(name)) for name in roles}


def _requiring(policy: Policy, required: Mapping[str, Selection]) -> Policy:
    """Return the policy with what the caller's `require=` names added to each role's own."""
    if not required:
        return policy
    roles = dict(policy.roles)
    for name, selection in required.items():
        roles[name] = roles[name]._replace(require=both(roles[name].require, selection.condition))
    return replace(policy, roles=roles)


def _cards_named_twice(
    pin: Selection, chosen: Sequence[Option], options: Sequence[Option]
) -> Iterator[str]:
    """Yield a warning where a later term names a chosen card again, but only by another view."""
    by_hardware = {option.device.hardware: option for option in chosen}
    for other in options:
        taken, place = by_hardware.get(other.device.hardware), other.sort_key.place_in_pin
        if not taken or place <= taken.sort_key.place_in_pin:
            continue
        if not pin.order[place].holds(taken.device):
            yield printable(
                f"{pin.origin} names one card twice, as {taken.device.id} and as "
                f"{other.device.id}; the first of these is used"
            )


def _note_of(preferred: Selection, role: str, ids: Sequence[str], is_pinned: bool) -> str:
    subject = f"for {role}, {preferred.origin}"
    if is_pinned:
        return f"{subject} decides only among the devices of one term of the pin"
    if not ids:
        return f"{subject} names no candidate, so the policy decides"
    return f"{subject} puts {', '.join(dict.fromkeys(ids))} first"


def _differences(machine: Machine, roles: Mapping[str, RolePlan]) -> list[str]:
    """Return a note if the machine is a report, and its own process chose otherwise."""
    if not machine.recorded:
        return []
    names, before = {device.id: device.name for device in machine.devices}, []
    for role, recorded in machine.recorded.roles.items():
        if role in roles and recorded != tuple((c.facts.id, c.rule) for c in roles[role].chosen):
            had = (f"{names.get(id, id)} by {rule_label(rule)}" for id, rule in recorded)
            before.append(f"{role} had {series(had) or 'no device'}")
    overrides = "; ".join(machine.recorded.overrides) or "none"
    note = f"this differs from the report's own plan, where {series(before)}"
    return [f"{note}. The overrides that it recorded: {overrides}"] if before else []


def _without(rankings: Mapping[str, Ranking], *exclusions: ExcludedDevices) -> dict[str, Ranking]:
    narrowed = dict(rankings)
    for role, excluded in (item for exclusion in exclusions for item in exclusion.items()):
        if role in narrowed:
            narrowed[role] = narrowed[role].without(excluded)
    return narrowed


def _options(rankings: Mapping[str, Ranking]) -> dict[str, Sequence[Option]]:
    return {role: ranking.options for role, ranking in rankings.items()}
