"""Evaluate one policy on one machine, to find out which devices each role gets.

`evaluate` is the public way in. The runtime and the commands use an `Evaluator` directly, because
they place the same roles many times as they learn more about the devices.

An evaluation ranks the devices for each role, takes away those that the role must do without for
now, places all roles together, and then builds a `Plan` that explains the result. These terms are
used below:

* A *role* is one of the program's uses for a device. A role *follows* another if the policy says
  that it must have the same device.
* An *option* is a device that a role can use, under one of its rules. A role's *ranking* holds its
  options, best first.
* A *selector* names devices, as ``gpu:1`` does. A *pin* is a selector that takes the place of a
  role's rules. A *saved choice* is a selector in ``prefer=``, which only puts its devices first.
* A *lease* reserves a card for one job. A device is *taken* if another job has leased it, if its
  memory is full, or if it refuses a context for now.
* The *pool* holds the cards that an ancestor of this process has leased.
* A *local rank* is the number of a process among those of one parallel job on this host. It has
  nothing to do with a ranking. A role with ``spread: true`` picks its device by that number.
* A *missing GPU* is one that the system shows and OpenCL does not list.
* A *report* is a machine that was saved for a bug report, with the state that decided its choice.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import warn
from ..facts.table import Facts
from ..language.conditions import both
from ..language.layers import with_only
from ..language.loading import Source, policy_in_force
from ..language.model import Policy
from ..language.names import with_names_resolved
from ..language.selection import Selection
from ..language.selectors import Selector
from ..machines.machine import ExcludedDevices, HostState, Machine
from . import remarks
from .arguments import checked_arguments
from .candidates import Rejection, RolePlan
from .corrections import with_corrections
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
from .ranking import DevicesToRank, Option, Ranking, barred_for_all, rank, why_left_out
from .reasons import Explainer
from .role_help import UserLimits, roles_asking_too_much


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
    """Work out which devices each role of a policy would get on a machine, and return the `Plan`.

    This needs no OpenCL driver and builds nothing, so it can answer for a machine that you do not
    have::

        plan = evaluate("policy.yaml", load_machine("hybrid-laptop"))
        if plan.ok:
            print(plan["compute"].chosen[0].facts.name)
        else:
            print(plan.explain())

    ``policy`` is a `Policy`, or anything that `load_policy` takes. ``machine`` comes from
    `load_machine` or `probe_machine`.

    The other arguments steer the choice, as those of `bind_roles` do. A *selector* names devices,
    as ``"gpu:1"``, ``"RTX 4060"`` and ``{"vendor": "amd"}`` do.

    * ``environ`` holds the environment variables to obey, such as ``CLPOLICY_DEVICES``. The real
      environment is never read, and neither is a site's file.
    * ``pins`` maps roles to selectors. Such a role takes only the devices that its selector names,
      in place of following its rules.
    * ``local_rank`` is the number of the process on its host, for roles with ``spread: true``.
    * ``require`` maps roles to conditions or selectors, which add to the roles' own ``require``.
    * ``only`` lists the roles that are to get devices. The others are left without.
    * ``devices`` is a selector outside which no role sees a device.
    * ``prefer`` maps roles to selectors whose devices go first, if the role can use them. It suits
      a choice that a user has saved, since a device that is gone causes no error.

    A role without a device is no error here, so test `Plan.ok`. Raises `InvalidPolicyError` if the
    policy is invalid, and `PolicyError` if an argument or a variable is. Issues a `PolicyWarning`
    for what has less effect than it seems to, such as a variable that names no role.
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
    """A plan, with what the runtime needs in order to carry it out."""

    plan: Plan
    # The options that each role has taken. Unlike the plan, this also has those of a role that
    # `only=` leaves out, and that was placed just so that another role could follow it.
    chosen: Mapping[str, Sequence[Option]]
    awaited: frozenset[str]  # The ids to queue for. It is empty unless waiting would help.
    cards_wanted: int  # How many of the awaited cards the roles need at once.
    contest: Contest  # Tells whether a missing GPU could have won a role.

    def to_bind(self, role: str) -> Sequence[Option]:
        """Return the role's options, or none if it was placed only for another role to follow."""
        if not self.plan[role].chosen:
            return ()
        return self.chosen[role]

    @property
    def lacks_a_gpu(self) -> bool:
        """Whether a missing GPU, if there is one, could have won a role."""
        roles = self.plan.policy.roles.values()
        return any(self.contest.might_win(None, role, self.chosen[role.name]) for role in roles)


class _Placed(NamedTuple):
    """One placement and all that went into it, from which the plan is then built."""

    machine: Machine  # With what other jobs are doing now.
    pins: Mapping[str, Selection]  # With those that `Roles.switch` has set.
    demands: Demands
    rankings: Mapping[str, Ranking]  # Less the devices that the roles must do without for now.
    limits: LeaseLimits
    untuned: ExcludedDevices  # For each role that tuning moves, all devices but the fastest.
    chosen: Mapping[str, Sequence[Option]]
    warnings: Sequence[str]  # Those of the placement itself.


class Evaluator:
    """Places a policy's roles on a machine, as often as asked.

    It resolves the selectors and ranks the devices once, since neither changes between the
    placements of a running program. Raises PolicyError if a selector is wrong on this machine.

    A role's program has *variants*, such as source and SPIR-V, and a device that suits none is
    rejected. With ``is_building`` it is not. The caller then builds the roles' programs, and
    strikes off a device on which no variant builds.
    """

    def __init__(
        self,
        policy: Policy,
        machine: Machine,
        overrides: Overrides = NO_OVERRIDES,
        is_building: bool = False,
    ) -> None:
        self.machine = machine
        self.overrides = overrides
        self._is_building = is_building
        # All conditions are tested on this machine, whose facts the policy's `corrections` amend.
        self.corrected = with_corrections(policy, machine)

        self._required: dict[str, Selection] = {}
        for role, selector in overrides.required.items():
            self._required[role] = select(policy, selector, self.corrected)
        policy = with_names_resolved(policy, self.corrected.whole)
        self._roles_as_written = policy.roles
        self.policy = _with_requirements(policy, self._required)

        self._visible: list[Selection] = []
        for selector in overrides.visible:
            self._visible.append(visible_by(self.policy, selector, self.corrected))
        self.pins: dict[str, Selection] = {}
        for role, selector in overrides.pins.items():
            self.pins[role] = pin_of(self.policy, role, selector, self.corrected)
        self.preferred: dict[str, Selection] = {}  # The saved choices.
        for role, selector in overrides.preferred.items():
            self.preferred[role] = select(self.policy, selector, self.corrected, may_be_stale=True)

        # PYOPENCL_CTX counts platforms and devices as pyopencl lists them. Only the live machine
        # and a report have such a listing, so the variable is ignored on any other.
        self._pyopencl_ctx = None if machine.listing is None else overrides.pyopencl_ctx
        self._favoured = frozenset[str]()  # The ids that PYOPENCL_CTX names, and puts first.
        if self._pyopencl_ctx:
            self._favoured = named_to_pyopencl(self._pyopencl_ctx, self.corrected)

        self._to_rank = self._prepare_to_rank(self.corrected.devices)
        self._rankings = self._rank(self.policy.roles, self._to_rank, self.pins)

        # In a tie, these roles take the card that other jobs use least. A role with `spread: true`
        # does not. Each process picks its device by its local rank, so all of them must see one
        # order, whatever is leased as each of them starts.
        self._roles_avoiding_others = []
        for name, written in self.policy.roles.items():
            if written.least_used or not written.spread:
                self._roles_avoiding_others.append(name)

    @property
    def has_ties(self) -> bool:
        """Whether another job's lease could change the choice of a role that takes no lease."""
        return any(self._rankings[name].has_equal_hardware for name in self._roles_avoiding_others)

    def run(self, changes: Changes = NO_CHANGES, occupancy: Occupancy = UNOCCUPIED) -> Outcome:
        """Place the roles, and explain the result. This changes nothing in the evaluator.

        ``changes`` is what has happened in a running program, and ``occupancy`` is what other jobs
        are doing. A role without a device is no error. Raises PolicyError only if the roles
        constrain each other in too many ways to search.
        """
        placed = self._place(changes, occupancy)
        contest = Contest(self.corrected.devices, self.policy.deny, self._visible, placed.pins)
        plan = self._plan(placed, contest)
        limits = placed.limits
        return Outcome(plan, placed.chosen, limits.awaited, limits.cards_wanted, contest)

    # Ranking and placing.

    def _prepare_to_rank(self, devices: Sequence[Facts]) -> DevicesToRank:
        barred = barred_for_all(self.policy, self.corrected, devices, self._visible)
        programs = None if self._is_building else self.policy.programs
        return DevicesToRank(devices, barred, self._favoured, self.preferred, programs)

    def _rank(
        self, roles: Iterable[str], to_rank: DevicesToRank, pins: Mapping[str, Selection]
    ) -> dict[str, Ranking]:
        return {name: rank(self.policy.roles[name], to_rank, pins.get(name)) for name in roles}

    def _place(self, changes: Changes, occupancy: Occupancy) -> _Placed:
        """Bring the rankings up to date, and place the roles by them."""
        machine = self._machine_under(occupancy)
        changes = changes.excluding(machine.state.excluded)  # A report replays its exclusions.
        pins = self.pins | dict(changes.pins)
        untuned = _devices_that_tuning_rules_out(changes, machine)

        must_be_placed = set(untuned)
        for role, pin in pins.items():
            if not pin.is_off:
                must_be_placed.add(role)
        local_rank = self.overrides.local_rank
        demands = Demands(frozenset(must_be_placed), local_rank, changes, machine.state.users)

        # Only the roles that `Roles.switch` has pinned need to be ranked anew.
        rankings = self._rankings | self._rank(changes.pins, self._to_rank, pins)
        rankings = _without(rankings, changes.excluded, untuned)
        for role, tuning in changes.tuned.items():
            rankings[role] = rankings[role].with_settings(tuning.id, tuning.settings)
        rankings = self._beside_other_jobs(rankings, machine.state)

        limits = LeaseLimits()
        if occupancy.taken or self.policy.may_wait:
            limits = self._lease_limits(rankings, pins, untuned, occupancy, demands)
            rankings = _without(rankings, limits.held, limits.worse)

        chosen, warnings = place(list(self.policy.roles.values()), _options_in(rankings), demands)
        return _Placed(machine, pins, demands, rankings, limits, untuned, chosen, warnings)

    def _machine_under(self, occupancy: Occupancy) -> Machine:
        """Return the machine with what other jobs are doing, and with the notes on its state."""
        machine = self.machine
        taken = occupancy.taken

        # A report has no live occupancy. It keeps the state that it has recorded.
        state = machine.state._replace(
            users=occupancy.users or machine.state.users,
            leased=tuple(taken) or machine.state.leased,
            pool=occupancy.pool or machine.state.pool,
        )
        notes = (
            *machine.notes,
            *self.overrides.hints,
            *remarks.taken_notes(taken),
            *remarks.unchecked_notes(self.policy, machine),
        )
        return replace(machine, notes=notes, state=state)

    def _beside_other_jobs(
        self, rankings: Mapping[str, Ranking], state: HostState
    ) -> dict[str, Ranking]:
        """Reorder each ranking by what other jobs are using, and put the pool's cards first."""
        ordered = dict(rankings)
        if state.leased or state.users:
            for name in self._roles_avoiding_others:
                ordered[name] = ordered[name].avoiding(state.leased, state.users)

        if state.pool:
            for name in ordered:
                sharers = state.pool
                if name not in self._roles_avoiding_others:
                    # All local ranks must see the pool in one order, however each card is used.
                    sharers = dict.fromkeys(state.pool, 0)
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
        """Work out which devices other jobs keep each role from, and which are worth a wait."""
        roles = self.policy.roles
        taken = occupancy.taken

        # A taken card may fail a test of `free_memory` only because of its present user. So the
        # taken cards are ranked again, as they will be once they are idle.
        idle = [as_if_idle(device) for device in self.corrected.devices if device.id in taken]
        once_idle = self._rank(roles, self._prepare_to_rank(idle), pins)
        once_idle = _without(once_idle, demands.changes.excluded, untuned)

        limiting = [name for name, role in roles.items() if limits_memory(role, pins.get(name))]
        return lease_limits(
            roles=list(roles.values()),
            options=_options_in(rankings),
            once_idle=_options_in(once_idle),
            occupancy=occupancy,
            demands=demands,
            limiting_memory=limiting,
        )

    # Building the plan.

    def _plan(self, placed: _Placed, contest: Contest) -> Plan:
        """Explain a placement: every device's reasons, the notes and warnings, and the advice."""
        changes = placed.demands.changes
        saved_ids = self._candidates_in_saved_choices(placed.rankings)
        notes = self._override_notes(placed, saved_ids)
        role_plans = self._role_plans(placed, notes, saved_ids)

        for name, off in self.overrides.left_out.items():
            is_switched_on = name in changes.pins
            is_off_already = name in placed.pins and placed.pins[name].is_off
            if not is_switched_on and not is_off_already:
                role_plans[name] = self._as_left_out(role_plans, name, off.origin)
                notes.of_pins[name] = remarks.left_out_note(name, off.origin)

        unplaced = []
        for name, role_plan in role_plans.items():
            if role_plan.required and not role_plan.chosen:
                unplaced.append(self.policy.roles[name])
        with_help = [role.name for role in unplaced if role.help]

        machine = placed.machine
        machine_notes = (*remarks.differences_from_report(machine, role_plans), *machine.notes)
        worse = {role: reasons for role, reasons in placed.limits.worse.items() if reasons}
        return Plan(
            roles=role_plans,
            policy=self.policy,
            machine=replace(machine, notes=machine_notes),
            notes=notes.of_the_plan(),
            warnings=self._warnings(placed),
            missed=contest.missed_gpus(self.machine.missing, self.policy.roles, placed.chosen),
            needs_a_cpu_driver=any(map(contest.might_a_cpu_serve, unplaced)),
            asking_too_much=self._asking_too_much(with_help, placed.pins),
            naming_nothing=self._selectors_naming_nothing(placed.pins),
            excluded=changes.excluding(placed.limits.held).excluded,
            passed_over={**worse, **placed.untuned},
            why_no_wait=placed.limits.why_in_vain,
        )

    def _candidates_in_saved_choices(self, rankings: Mapping[str, Ranking]) -> dict[str, list[str]]:
        """Return for each role with a saved choice the ids that it names, and the role can use."""
        ids_by_role = {}
        for role, selection in self.preferred.items():
            candidates = [option.device for option in rankings[role].options]
            ids_by_role[role] = [device.id for device in selection.among(candidates)]
        return ids_by_role

    def _override_notes(
        self, placed: _Placed, saved_ids: Mapping[str, Sequence[str]]
    ) -> remarks.OverrideNotes:
        general = (
            *self.overrides.notes,
            *remarks.pyopencl_ctx_notes(self._pyopencl_ctx, self._favoured),
            *remarks.unmatched_term_notes([*self._visible, *self.pins.values()]),
        )
        of_pins = {}
        for role, pin in placed.pins.items():
            of_pins[role] = remarks.pin_note(role, pin, self.policy)
        of_saved_choices = {}
        for role, ids in saved_ids.items():
            origin = self.preferred[role].origin
            is_pinned = role in placed.pins
            of_saved_choices[role] = remarks.saved_choice_note(role, origin, ids, is_pinned)
        return remarks.OverrideNotes(
            general, of_pins, of_saved_choices, placed.demands.changes.tuned
        )

    def _role_plans(
        self, placed: _Placed, notes: remarks.OverrideNotes, saved_ids: Mapping[str, Sequence[str]]
    ) -> dict[str, RolePlan]:
        with_a_saved_choice = [role for role, ids in saved_ids.items() if ids]
        explainer = Explainer(self.policy, placed.chosen, placed.demands, with_a_saved_choice)

        role_plans = {}
        for name, role in self.policy.roles.items():
            is_required = not role.optional or name in placed.demands.pinned
            role_plan = explainer.role_plan(role, placed.rankings[name], is_required)
            is_pinned = name in placed.pins
            role_plans[name] = replace(
                role_plan, overrides=notes.of_role(name), is_pinned=is_pinned
            )
        return role_plans

    def _as_left_out(self, role_plans: Mapping[str, RolePlan], name: str, origin: str) -> RolePlan:
        """Return the plan of a role that ``only=`` leaves out, and that another role follows.

        Such a role was placed, so that its follower could take the same device. The plan shows it
        with no device all the same, since it is not to be bound.
        """
        own = role_plans[name]
        if not own.chosen:
            for other in role_plans.values():
                is_wanted = other.required and other.name not in self.overrides.left_out
                if is_wanted and not other.chosen:
                    return own  # Its reasons explain why the role that follows it has no device.

        reasons = (why_left_out(origin),)
        return RolePlan(
            name,
            required=False,
            chosen=(),
            candidates=(),
            rejected=tuple(Rejection(device, reasons) for device in self.corrected.devices),
            overrides=own.overrides,
            is_pinned=True,
        )

    def _warnings(self, placed: _Placed) -> tuple[str, ...]:
        """Return the warnings of the variables, the selectors, the placement and the denials."""
        warnings = list(self.overrides.warnings)
        if self._pyopencl_ctx:
            rankings = self._rankings.values()
            warnings += remarks.pyopencl_ctx_warnings(self._pyopencl_ctx, self._favoured, rankings)

        for selection in (*self._visible, *self._required.values(), *placed.pins.values()):
            warnings += selection.warnings
        for role, pin in placed.pins.items():
            options = placed.rankings[role].options
            warnings += remarks.cards_named_twice(pin, placed.chosen[role], options)

        warnings += placed.warnings
        warnings += remarks.denial_warnings(self.policy.deny, self.corrected, placed.chosen)
        return tuple(warnings)

    def _asking_too_much(
        self, unplaced: Sequence[str], pins: Mapping[str, Selection]
    ) -> tuple[str, ...]:
        """Return those of these roles whose own conditions leave them with no device."""
        if not unplaced:
            return ()
        # A lack of variants is the policy's own doing, so it counts even if the caller builds.
        to_rank = self._to_rank._replace(programs=self.policy.programs)
        limits = UserLimits(self._visible, pins, self._required)
        return roles_asking_too_much(
            unplaced, self._roles_as_written, to_rank, limits, self.overrides.local_rank
        )

    def _selectors_naming_nothing(self, pins: Mapping[str, Selection]) -> tuple[str, ...]:
        """Return the pins and the lists of visible devices that match no device, as given."""
        origins = []
        for selection in (*self._visible, *pins.values()):
            if not selection.is_off and not selection.among(self.corrected.devices):
                origins.append(selection.origin)
        return tuple(origins)


def _with_requirements(policy: Policy, required: Mapping[str, Selection]) -> Policy:
    """Return the policy with the caller's ``require=`` added to each role's own ``require``."""
    if not required:
        return policy
    roles = dict(policy.roles)
    for name, selection in required.items():
        roles[name] = roles[name]._replace(require=both(roles[name].require, selection.condition))
    return replace(policy, roles=roles)


def _devices_that_tuning_rules_out(changes: Changes, machine: Machine) -> ExcludedDevices:
    """Return, for each role that `Roles.tune` is moving, a reason against all other devices.

    Only the move is forced. Afterwards the role is among those that stay where they are, so a
    constraint can move it as it can any other role.
    """
    ruled_out = {}
    for role, tuning in changes.tuned.items():
        if role not in changes.staying:
            other_ids = [device.id for device in machine.devices if device.id != tuning.id]
            ruled_out[role] = dict.fromkeys(other_ids, f"tune chose {tuning.id}")
    return ruled_out


def _without(rankings: Mapping[str, Ranking], *exclusions: ExcludedDevices) -> dict[str, Ranking]:
    """Return the rankings with more devices rejected. A device keeps its first reason."""
    narrowed = dict(rankings)
    for exclusion in exclusions:
        for role, reasons in exclusion.items():
            if role in narrowed:
                narrowed[role] = narrowed[role].without(reasons)
    return narrowed


def _options_in(rankings: Mapping[str, Ranking]) -> dict[str, Sequence[Option]]:
    return {role: ranking.options for role, ranking in rankings.items()}
