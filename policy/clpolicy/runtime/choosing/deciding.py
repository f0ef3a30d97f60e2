"""From an observation to a decision. This module is pure: it opens no file and reads no variable.

`decide` is the function whose result a start stores, under a hash of its input. It follows the
same steps as `loop.py`, but takes none of them. It can go past a step only where the observation
already shows how that step would end, such as a health check that has a good verdict.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...evaluation.corrections import with_corrections
from ...evaluation.evaluator import Outcome
from ...evaluation.occupancy import STAYING_BONUS, UNOCCUPIED, Reservation
from ...evaluation.placement import NO_CHANGES
from ...evaluation.ranking import Option
from ...evaluation.summaries import log_line
from ...facts.table import Facts
from ...language.model import Policy
from ...language.names import with_names_resolved
from ...machines.machine import Machine
from ..drivers.live import LiveMachine, live_machine, worded
from ..drivers.trials import Trial
from ..observing.observer import Answers
from ..opencl.devices import lease_keys_of
from .decision import Decision, Member, RoleDecision
from .knowledge import DeviceFindings, Evaluators, known_health
from .observation import Observation
from .situation import Policies, Situation, situation_of
from .steps import (
    CheckHealth,
    Finish,
    LookForMissing,
    Reserve,
    State,
    Step,
    after_looking,
    after_reading_memory,
    lease_question,
    memory_question,
    next_step,
    reservation_of,
    warnings_at_the_end,
)

if TYPE_CHECKING:
    from .checks import PolicyChecks


class Decided(NamedTuple):
    """A decision, with what a later `switch` or `explain` goes on from."""

    decision: Decision
    outcome: Outcome
    situation: Situation
    state: State


def decide(observation: Observation, policies: Policies) -> Decided | Step | None:
    """Return the decision for a bind, or else the step that must really be taken first.

    ``policies`` is what `read_policies` makes of the observed files. Returns None where no step
    would help: a role has no device, or the choice depends on figures that change all the time.
    Raises `NotObservedError` for a question that has no answer yet.
    """
    request, machine, answers = observation
    situation = situation_of(request, policies, live_machine(machine, answers), answers)
    if situation.needs_gauges:
        return None
    warnings = [*policies.warnings, *situation.live.warnings, *situation.live.problems_to_warn_of]

    state = first_state(situation, answers)
    state = state.for_a_call(NO_CHANGES, math.inf, takes_leases=situation.policy.shares_hardware)
    devices = situation.live.devices
    if of_memory := memory_question(state, devices, devices.keys()):
        state = after_reading_memory(state, answers[of_memory], devices.keys())
    question = lease_question(state, lease_keys_of(devices))
    state = after_looking(state, 0.0, answers[question] if question else UNOCCUPIED)
    while True:
        match step := next_step(state):
            case Reserve(reservation) if state.reserved is None:
                state = _as_if_reserved(state, reservation)
            case CheckHealth(ids) if _are_known_to_work(ids, state, situation.live, answers):
                checked = state.findings.checked.union(ids)
                state = state._replace(findings=state.findings._replace(checked=checked))
            case LookForMissing():
                situation = situation.with_missing(answers)
                state = relisted(state, situation, answers)
            case Finish(outcome):
                break
            case _:
                return step
    if not outcome.plan.ok:
        return None

    last = warnings_at_the_end(state, outcome)
    decision = decision_of(outcome, situation.live)._replace(warnings=[*warnings, *last.values()])
    return Decided(decision, outcome, situation, state._replace(warned_of=frozenset(last)))


def first_state(situation: Situation, answers: Answers) -> State:
    """Return what is known before any step: the listing, the drivers' faults and the verdicts."""
    listed = situation.listed(answers)
    findings = DeviceFindings(listed)
    if situation.sees_all:
        findings = known_health(situation.live, listed, answers)
    if situation.policy.checks:
        findings = findings._replace(checks=policy_checks(situation, findings).known(answers))
    if situation.policy.shares_hardware:
        findings = findings.without_busy()  # What was busy may only have been leased.

    state = State(evaluators_for(situation, listed), findings)
    return _in_line_with(state, situation)


def evaluators_for(situation: Situation, listed: Machine) -> Evaluators:
    # `Chooser.policy` is used apart from an evaluator too, so its names must have their meaning.
    corrected = with_corrections(situation.policy, listed)
    policy = with_names_resolved(situation.policy, corrected.whole)
    return Evaluators(policy, situation.overrides, situation.request.is_building)


def relisted(state: State, situation: Situation, answers: Answers) -> State:
    """Return the state for a situation in which more has been found out about the machine."""
    findings = state.findings._replace(listed=situation.listed(answers))
    return _in_line_with(state._replace(findings=findings), situation)


def policy_checks(situation: Situation, findings: DeviceFindings) -> PolicyChecks:
    from .checks import PolicyChecks  # Most policies have no check.

    corrected = with_corrections(situation.policy, findings.listed)
    return PolicyChecks(situation.policy, situation.live, corrected.devices)


def decision_of(outcome: Outcome, live: LiveMachine) -> Decision:
    """Return what is needed to bind a plan. It holds no warnings of the way to that plan."""
    plan = outcome.plan
    roles = {}
    for name, role in plan.policy.roles.items():
        roles[name] = RoleDecision(
            members=[_member(option, plan.policy, live) for option in outcome.to_bind(name)],
            queues=tuple((each.name, each.profiling, each.out_of_order) for each in role.queues),
            context=role.context,
            programs=[program.name for program in role.programs],
            log_line=log_line(plan[name]),
        )
    programs = {}
    for name, variants in plan.policy.programs.items():
        programs[name] = [(list(map(str, v.files)), list(v.options), v.source) for v in variants]
    leased, used = reservation_of(outcome)
    routes = plan.policy.roles_by_route
    return Decision(roles, programs, routes, leased, used, [], cautions_of(outcome, live))


def cautions_of(outcome: Outcome, live: LiveMachine, only: str | None = None) -> list[str]:
    """Return what to warn of once a plan is carried out; with ``only``, for that one role."""
    plan = outcome.plan
    cautions = plan.cautions(only)
    # If a discrete GPU was chosen, there is no warning of a missing one. So report the drivers'
    # faults that such a warning would have covered.
    chosen = (candidate.facts for role in plan.values() for candidate in role.chosen)
    if not plan.missed and any(device.is_discrete_gpu for device in chosen):
        cautions += worded(live.covered)
    return cautions


def _member(option: Option, policy: Policy, live: LiveMachine) -> Member:
    facts = option.device
    device = live.devices[facts.id]
    mismatches = {}
    for name, variants in policy.programs.items():
        mismatches[name] = [variant.match.failures(facts) for variant in variants]
    marker_key = Trial(device).key(live.observed.trial_setting)
    rule = option.rule
    return Member(device.key, vars(facts), rule.name, rule.settings, marker_key, mismatches)


def _in_line_with(state: State, situation: Situation) -> State:
    may_miss_a_gpu = situation.sees_all and not situation.live.has_looked_for_missing
    return state._replace(may_miss_a_gpu=may_miss_a_gpu, has_gauges=situation.needs_gauges)


def _are_known_to_work(
    ids: Sequence[str], state: State, live: LiveMachine, answers: Answers
) -> bool:
    """Return True if each device has a good verdict, and no process has died on it since."""
    if not state.findings.passed_before.issuperset(ids):
        return False
    questions = [Trial(live.devices[id]).crash_question(live.observed.trial_setting) for id in ids]
    answers.require(questions)
    return not any(answers[question] for question in questions)


def _as_if_reserved(state: State, reservation: Reservation) -> State:
    """Return the state as a look at the table would show it once the reservation has been made."""
    devices, occupancy = state.findings.listed.devices, state.occupancy
    used = {id for ids in reservation.used.values() for id in ids}
    users = _with_the_bonus(occupancy.users, used, devices)
    pool = _with_the_bonus(occupancy.pool, reservation.leased_ids & occupancy.pool.keys(), devices)
    occupancy = occupancy._replace(users=users, pool=pool)
    return state._replace(reserved=reservation, occupancy=occupancy)


def _with_the_bonus(
    counts: Mapping[str, float], own_ids: Container[str], devices: Sequence[Facts]
) -> dict[str, float]:
    """Return the counts with `STAYING_BONUS` for every view of the devices that have these ids."""
    hardware = {device.hardware for device in devices if device.id in own_ids}
    result = {}
    for device in devices:
        count = counts.get(device.id)
        if device.hardware in hardware:
            # Rounding up takes back a bonus that the count may already have, so it is given once.
            count = math.ceil(count or 0) - STAYING_BONUS
        if count is not None:
            result[device.id] = count
    return result
