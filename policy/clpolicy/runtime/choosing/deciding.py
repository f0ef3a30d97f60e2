"""From an observation to a decision. This module is pure: it opens no file and reads no variable.

To *bind* is to give a policy's roles their devices, with contexts and queues. An *observation* is
everything that the choice of devices may depend on. A *decision* is all that binding needs to carry
the choice out.

A program's first start chooses with `loop.py`, and binds. `binding/placing.py` then runs `decide`,
which repeats that choice from the observation alone, and stores the decision under a hash of the
observation. A later start that observes the same is *warm*, and binds the stored decision at once.

A *step* is something that has to be done before a choice is final, such as checking a device.
`decide` follows the same steps as `loop.py`, but takes none of them. It can go past a step only
where the observation already shows how that step would end. For example, it goes past a device's
health check if an earlier process has stored a good result, which is called a *verdict*.

A `Situation` is what holds for the whole choice, such as the policy and the listed devices. A
`State` is what the steps have found out so far. `loop.py` uses this module's other functions too,
so that it begins with the same state as `decide`, and turns its result into the same decision.

The ``answers`` are the inputs that are observed only on demand, such as verdicts and the *leases*
by which processes reserve cards. A function raises `NotObservedError` if it lacks an answer.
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
from .decision import Decision, Member, RoleDecision, VariantData
from .due_warnings import warnings_at_the_end
from .knowledge import Evaluators, Knowledge, known_health
from .observation import Observation
from .situation import Policies, Situation, situation_of
from .state import State, after_looking, after_reading_memory, lease_question, memory_question
from .steps import CheckHealth, Finish, LookForMissing, Reserve, Step, next_step, reservation_of

if TYPE_CHECKING:
    from .checks import PolicyChecks


class Decided(NamedTuple):
    """A decision, with what a later `switch` or `explain` goes on from."""

    decision: Decision
    outcome: Outcome  # the plan behind the decision
    situation: Situation
    state: State  # as the loop would have left it


def decide(observation: Observation, policies: Policies) -> Decided | Step | None:
    """Return the decision for a bind, or else the step that must really be taken first.

    ``policies`` is what `read_policies` makes of the observed files. Returns None where no step
    would lead to a decision that can be stored: a required role has no device, or the choice
    depends on `free_memory` or `utilization`, which change all the time.
    """
    request, machine, answers = observation
    situation = situation_of(request, policies, live_machine(machine, answers), answers)
    if situation.needs_gauges:  # The gauges are `free_memory` and `utilization`.
        return None
    warnings = [*policies.warnings, *situation.live.warnings, *situation.live.problems_to_warn_of]

    state = _after_the_first_look(situation, answers)
    while True:
        step = next_step(state)
        match step:
            case Reserve(reservation) if state.reserved is None:
                # A warm start reserves the stored leases before it binds, and gives the decision up
                # if it cannot. So the first reservation may be taken to succeed.
                state = _as_if_reserved(state, reservation)
            case CheckHealth(ids) if _are_known_to_work(ids, state, situation.live, answers):
                checked = state.knowledge.checked.union(ids)
                state = state._replace(knowledge=state.knowledge._replace(checked=checked))
            case LookForMissing():
                situation = situation.with_missing(answers)
                state = relisted(state, situation, answers)
            case Finish(outcome):
                break
            case _:
                return step
    if not outcome.plan.ok:
        return None

    last_warnings = warnings_at_the_end(state, outcome)
    warnings += last_warnings.values()
    decision = decision_of(outcome, situation.live)._replace(warnings=warnings)
    return Decided(decision, outcome, situation, state._replace(warned_of=frozenset(last_warnings)))


def _after_the_first_look(situation: Situation, answers: Answers) -> State:
    """Return the state from which the loop would pick its first step in a bind.

    By then the loop has read the cards' memory and the table of leases, if the policy needs them.
    """
    state = first_state(situation, answers)
    # Nothing waits here, so there is no deadline.
    state = state.for_a_call(NO_CHANGES, math.inf, takes_leases=situation.policy.shares_hardware)
    devices = situation.live.devices

    about_memory = memory_question(state, devices, devices.keys())
    if about_memory:
        state = after_reading_memory(state, answers[about_memory], devices.keys())

    about_leases = lease_question(state, lease_keys_of(devices))
    occupancy = answers[about_leases] if about_leases else UNOCCUPIED
    return after_looking(state, now=0.0, occupancy=occupancy)


def first_state(situation: Situation, answers: Answers) -> State:
    """Return what is known before any step: the devices, the drivers' faults and the verdicts."""
    listed = situation.listed(answers)
    knowledge = Knowledge(listed)
    if situation.sees_all:  # The devices of an application's own context get no health check.
        knowledge = known_health(situation.live, listed, answers)
    if situation.policy.checks:
        knowledge = knowledge._replace(checks=policy_checks(situation, knowledge).known(answers))
    if situation.policy.shares_hardware:
        # A device that refused a context may only have been leased then, and may be free by now.
        knowledge = knowledge.without_busy()

    state = State(evaluators_for(situation, listed), knowledge)
    return _with_the_flags_of(situation, state)


def evaluators_for(situation: Situation, listed: Machine) -> Evaluators:
    """Return the evaluators of the situation's policy, for the machine ``listed``."""
    # An evaluator settles by itself which devices each name in a policy means. But `Chooser.policy`
    # is also used without an evaluator, so the names are settled here already.
    corrected = with_corrections(situation.policy, listed)
    policy = with_names_resolved(situation.policy, corrected.whole)
    return Evaluators(policy, situation.overrides, situation.request.is_building)


def relisted(state: State, situation: Situation, answers: Answers) -> State:
    """Return the state with the machine of a newer situation, such as one with missing GPUs."""
    knowledge = state.knowledge._replace(listed=situation.listed(answers))
    return _with_the_flags_of(situation, state._replace(knowledge=knowledge))


def policy_checks(situation: Situation, knowledge: Knowledge) -> PolicyChecks:
    """Return the object that recalls and runs the policy's own checks."""
    from .checks import PolicyChecks  # Most policies have no check.

    corrected = with_corrections(situation.policy, knowledge.listed)
    return PolicyChecks(situation.policy, situation.live, corrected.devices)


def decision_of(outcome: Outcome, live: LiveMachine) -> Decision:
    """Return what is needed to bind an outcome's plan.

    The decision's `warnings` are empty, since only the caller knows what went wrong on the way.
    """
    plan = outcome.plan
    policy = plan.policy

    roles = {}
    for name, role in policy.roles.items():
        queues = [(queue.name, queue.profiling, queue.out_of_order) for queue in role.queues]
        roles[name] = RoleDecision(
            members=[_member(option, policy, live) for option in outcome.to_bind(name)],
            queues=tuple(queues),
            context=role.context,
            programs=[program.name for program in role.programs],
            log_line=log_line(plan[name]),
        )

    programs: dict[str, list[VariantData]] = {}
    for name, variants in policy.programs.items():
        programs[name] = []
        for variant in variants:
            files = list(map(str, variant.files))
            programs[name].append((files, list(variant.options), variant.source))

    reservation = reservation_of(outcome)
    return Decision(
        roles=roles,
        programs=programs,
        routes=policy.roles_by_route,
        leased=reservation.leased,
        used=reservation.used,
        warnings=[],
        cautions=cautions_of(outcome, live),
    )


def cautions_of(outcome: Outcome, live: LiveMachine, only: str | None = None) -> list[str]:
    """Return what to warn of once a plan is carried out. With ``only``, that is for one role."""
    plan = outcome.plan
    cautions = plan.cautions(only)
    # A missing GPU is one that OpenCL does not list. The faults of its driver have been held back
    # in `live.covered`, because the warning about that GPU says more. If a discrete GPU was chosen,
    # there is no such warning, so report the faults.
    if not plan.missed and _has_a_discrete_gpu(outcome):
        cautions += worded(live.covered)
    return cautions


def _has_a_discrete_gpu(outcome: Outcome) -> bool:
    for role in outcome.plan.values():
        if any(candidate.facts.is_discrete_gpu for candidate in role.chosen):
            return True
    return False


def _member(option: Option, policy: Policy, live: LiveMachine) -> Member:
    """Return as plain data what binding needs to know of one device that a role has taken."""
    facts = option.device
    device = live.devices[facts.id]

    mismatches = {}
    for name, variants in policy.programs.items():
        mismatches[name] = [variant.match.failures(facts) for variant in variants]

    return Member(
        key=device.key,
        facts=vars(facts),
        rule=option.rule.name,
        settings=option.rule.settings,
        marker_key=Trial(device).key(live.observed.trial_setting),
        mismatches=mismatches,
    )


def _with_the_flags_of(situation: Situation, state: State) -> State:
    """Copy into the state what `next_step`, which never sees the situation, must know of it."""
    may_miss_a_gpu = situation.sees_all and not situation.live.has_looked_for_missing
    return state._replace(may_miss_a_gpu=may_miss_a_gpu, has_gauges=situation.needs_gauges)


def _are_known_to_work(
    ids: Sequence[str], state: State, live: LiveMachine, answers: Answers
) -> bool:
    """Return True if each device has a good verdict, and no process has died on it since."""
    if not state.knowledge.passed_before.issuperset(ids):
        return False

    questions = [Trial(live.devices[id]).crash_question(live.observed.trial_setting) for id in ids]
    answers.require(questions)
    return not any(answers[question] for question in questions)


def _as_if_reserved(state: State, reservation: Reservation) -> State:
    """Return the state as a look at the table of leases would show it after the reservation.

    The table counts the processes on each device, so that roles can take the least used one. It
    favours the devices that this process is on, which after the reservation include these.
    """
    devices = state.knowledge.listed.devices
    occupancy = state.occupancy

    used_ids: set[str] = set()
    for ids in reservation.used.values():
        used_ids.update(ids)
    users = _with_the_bonus(occupancy.users, used_ids, devices)

    # The pool is the cards that this process's ancestors have leased, and that it may share.
    leased_in_the_pool = reservation.leased_ids & occupancy.pool.keys()
    pool = _with_the_bonus(occupancy.pool, leased_in_the_pool, devices)
    return state._replace(
        reserved=reservation, occupancy=occupancy._replace(users=users, pool=pool)
    )


def _with_the_bonus(
    counts: Mapping[str, float], own_ids: Container[str], devices: Sequence[Facts]
) -> dict[str, float]:
    """Return the counts by id, less `STAYING_BONUS` for the cards that have ``own_ids``.

    The bonus lets such a card win a tie. It holds for the card under each of its drivers.
    """
    own_cards = {device.hardware for device in devices if device.id in own_ids}
    result = {}
    for device in devices:
        count = counts.get(device.id)
        if device.hardware in own_cards:
            # Rounding up takes back a bonus that the count may already have, so it is given once.
            count = math.ceil(count or 0) - STAYING_BONUS
        if count is not None:
            result[device.id] = count
    return result
