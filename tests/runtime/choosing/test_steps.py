"""The loop's decisions, as tables. There is no driver, no process and no clock."""

import math
import sys

import pytest

from clpolicy import load_policy
from clpolicy.delivery import STANDALONE
from clpolicy.evaluation.occupancy import OCCUPIED, Occupancy, Reservation
from clpolicy.runtime.choosing.knowledge import Evaluators, Knowledge
from clpolicy.runtime.choosing.state import State, after_looking, after_waiting
from clpolicy.runtime.choosing.steps import (
    BackOff,
    CheckHealth,
    Finish,
    LookForMissing,
    Reserve,
    RetryBusy,
    RunChecks,
    Wait,
    next_step,
)
from clpolicy.runtime.drivers.problems import Problem
from clpolicy.runtime.drivers.tasks import TaskResult
from clpolicy.runtime.opencl.devices import Device
from clpolicy.runtime.opencl.faults import Fault, FaultKind, Stage
from tests.helpers import cpu, gpu, machine_of, policy_of

MACHINE = machine_of(gpu("A", 9, id="a"), gpu("B", 8, id="b"), cpu(id="c"))
RULES = "rules: [match: {type: gpu}, match: {}]"
PLAIN, SKIP, WAIT = (f"job: {{lease: {lease}, {RULES}}}" for lease in ("off", "skip", "wait"))
CHECKED = "job: {require: {passes: x}, rules: [match: {type: gpu}]}"
CRASH = Fault(FaultKind.CRASH, Stage.RUNNING)
BUSY = Fault(FaultKind.BUSY, Stage.CONTEXT)
NOW = 100
HOLDING = {"holds_a_lease": True}
BOTH_LEASED = "A (a) and B (b) are leased"


def state(checked="", faults=(), checks=(), leased="", reserved="", others=(), **fields):
    """Each text is a set of ids, one letter each."""
    problems = {id: Problem(Device(0, 0), (fault,)) for id, fault in dict(faults).items()}
    knowledge = Knowledge(MACHINE, problems, frozenset("abc"), frozenset(checked), dict(checks))
    occupancy = Occupancy(dict.fromkeys(leased, "leased"), **dict(others))
    fields = {"deadline": math.inf, "reserved": leasing(reserved)} | fields
    fields["held_by_others"] = frozenset(leased)
    return State(None, knowledge, now=NOW, occupancy=occupancy, **fields)


def holder(**keys):
    return state(takes_leases=True, **keys)


def leasing(ids):
    return Reservation({"job": list(ids)} if ids else {})


def step_for(roles, known):
    """Return the step; for the last one, the role's ids and why it does not wait."""
    checks = {"x": {"source": "k"}, "unused": {"source": "k"}} if "passes" in roles else {}
    policy = load_policy(policy_of(roles, checks=checks))
    step = next_step(known._replace(evaluators=Evaluators(policy)))
    if not isinstance(step, Finish):
        return type(step), step
    plan = step.outcome.plan
    return "".join(c.facts.id for c in plan["job"].chosen) + (plan.why_no_wait or "")


CASES = {
    "the chosen device alone is checked": (PLAIN, state(), CheckHealth(["a"])),
    "a device that has passed is taken": (PLAIN, state("a"), "a"),
    "after a fault the next is checked": (PLAIN, state("a", {"a": CRASH}), CheckHealth(["b"])),
    "with every device broken it fails": (PLAIN, state("", dict.fromkeys("abc", CRASH)), ""),
    "all of a role at once": (f"job: {{count: 2, {RULES}}}", state(), CheckHealth(["a", "b"])),
    "only a check that matters is run": (CHECKED, state("a"), RunChecks([("a", "x")])),
    "health comes before the checks": (CHECKED, state(), CheckHealth(["a"])),
    "a check that passed is the end": (CHECKED, state("a", checks={("a", "x"): TaskResult()}), "a"),
    "a check that failed moves the role": (
        CHECKED, state("ab", checks={("a", "x"): TaskResult((CRASH,))}), RunChecks([("b", "x")]),
    ),
    "the lease comes before the check": (SKIP, holder(), Reserve(leasing("a"))),
    "a call first gives back what an earlier one has left reserved": (
        PLAIN, holder()._replace(reserved=None), Reserve(leasing("")),
    ),
    "a reserved device is checked": (SKIP, holder(reserved="a"), CheckHealth(["a"])),
    "a broken one's lease is swapped": (
        SKIP, holder(reserved="a", faults={"a": CRASH}), Reserve(leasing("b")),
    ),
    "after a collision it sleeps": (SKIP, holder(has_collided=True), BackOff(0.06)),
    "beside a GPU none is looked for": (PLAIN, state("a", may_miss_a_gpu=True), "a"),
    "on the CPU a missing GPU is looked for, once the CPU is checked": (
        PLAIN, state("c", dict.fromkeys("ab", CRASH), may_miss_a_gpu=True), LookForMissing(),
    ),
    "skip falls to another rule": (SKIP, holder(leased="ab"), Reserve(leasing("c"))),
    "skip never waits": (SKIP, holder(leased="abc"), ""),
    "wait takes a free peer": (WAIT, holder(leased="a"), Reserve(leasing("b"))),
    "wait never falls": (WAIT, holder(leased="ab"), Wait(frozenset("ab"), 5)),
    "a deadline ends a wait": (WAIT, holder(leased="ab", deadline=NOW + 1), Wait({*"ab"}, 1)),
    "past the deadline it fails": (
        WAIT, holder(leased="ab", deadline=NOW), f"The wait timed out: {BOTH_LEASED}.",
    ),
    "and names each obstacle": (
        WAIT, holder(faults={"a": BUSY}, others={"occupied": "b"}, deadline=NOW),
        f"The wait timed out: A (a) is busy: no context can be made there; B (b) is {OCCUPIED}.",
    ),
    "a holder never waits": (
        WAIT, holder(leased="ab", others=HOLDING),
        "This process or one that started it holds a lease, so it does not wait for another, "
        f"which could deadlock: {BOTH_LEASED}.",
    ),
    "a rank never waits for ranks": (
        WAIT, holder(leased="ab", others={"ranks": 3, "held_by_ranks": "ab"}),
        "This process is one of several that a launcher such as mpirun has started together. "
        "It does not wait for such processes, which could "
        f"deadlock: {BOTH_LEASED}. Lease the cards for the "
        "whole launch, with `clpolicy run --wait --count 2 --` in front of the launcher.",
    ),
    "but it waits for another job": (
        WAIT, holder(leased="ab", others={"ranks": 2, "held_by_ranks": "a"}), Wait({*"ab"}, 5),
    ),
    "and for a busy card": (
        WAIT,
        holder(leased="a", faults={"b": BUSY}, busy_at=NOW, others={"held_by_ranks": "a"}),
        Wait({*"ab"}, 2),
    ),
    "it does not wait for more cards than there are": (
        f"job: {{lease: wait, count: 3, {RULES}}}", holder(leased="a"),
        "Waiting would not help: `job` needs 3 devices of one type, and can only ever have 2 here.",
    ),
    "a waiter tells how many it needs": (
        f"job: {{lease: wait, count: 2, {RULES}}}", holder(leased="b"), Wait({*"ab"}, 5, 2),
    ),
    "the first in the queue watches the memory": (
        WAIT, holder(leased="b", others={"occupied": "a"}), Wait({*"ab"}, 5, 1, True),
    ),
    "and those behind it do not": (
        WAIT, holder(leased="ab", others={"occupied": "a", "promised": "a"}), Wait({*"ab"}, 5),
    ),
    "wait outwaits cards that refuse a context": (
        WAIT, holder(faults={"a": BUSY, "b": BUSY}, busy_at=NOW), Wait({*"ab"}, 2),
    ),
    "and tries them less often in a long wait": (
        WAIT, holder(faults={"a": BUSY, "b": BUSY}, busy_at=NOW - 7, waiting_since=0),
        Wait({*"ab"}, 3),
    ),
    "but it does not wait for broken ones": (
        WAIT, holder(faults={"a": CRASH, "b": CRASH}), Reserve(leasing("c")),
    ),
    "before a wait, a lease that was only reserved is given back": (
        WAIT, holder(leased="b", faults={"a": BUSY}, reserved="a", others=HOLDING),
        Reserve(leasing("")),
    ),
    "with no holder, no lease is taken": (SKIP, state("b", leased="a"), "b"),
    "with no holder, it does not wait": (WAIT, state(leased="ab"), ""),
    "a busy card is left out": (PLAIN, state("b", {"a": BUSY}), "b"),
    "one just freed is tried again soon": (
        SKIP, holder(faults={"a": BUSY}, busy_at=NOW, freed_at={"a": NOW - 1}), RetryBusy(0.25),
    ),
    "but not for ever": (
        SKIP, holder(faults={"a": BUSY}, freed_at={"a": NOW - 5}), Reserve(leasing("b")),
    ),
    "nor past the deadline": (
        SKIP, holder(faults={"a": BUSY}, freed_at={"a": NOW}, deadline=0), Reserve(leasing("b")),
    ),
    "a waiter wakes for a busy card": (
        WAIT, holder(leased="b", faults={"a": BUSY}, busy_at=NOW - 1), Wait({*"ab"}, 1),
    ),
    "and tries it again": (
        WAIT, holder(leased="b", faults={"a": BUSY}, busy_at=NOW - 2), RetryBusy(0),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_next_step(case):
    roles, known, expected = CASES[case]
    is_the_end = isinstance(expected, str)
    assert step_for(roles, known) == (expected if is_the_end else (type(expected), expected))


@pytest.mark.parametrize(
    ("frozen", "advice"),
    [
        (STANDALONE, "with `/opt/program run --wait --count 2 --` in front of the launcher."),
        (True, ". Start fewer processes, or start again when no other launch has these cards."),
    ],
)
def test_a_rank_is_told_of_no_command_that_its_user_lacks(monkeypatch, frozen, advice):
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    monkeypatch.setattr(sys, "executable", "/opt/program")
    roles, known, _ = CASES["a rank never waits for ranks"]
    assert step_for(roles, known).endswith(advice)


@pytest.mark.parametrize(("utilization", "expected"), [(100, [1, 1, 0]), (0, [1, 0, 0])])
def test_a_busy_card_counts_as_leased_for_a_moment_after_each_lease(utilization, expected):
    known, now, seen = (
        State(None, Knowledge(machine_of(gpu("A", id="a", utilization=utilization)))),
        0,
        [],
    )
    for pause, leased in [(0, {"a": "leased"}), (0, {}), (1.1, {})] * 2:
        known = after_looking(known, now := now + pause, Occupancy(leased))
        seen.append("a" in known.occupancy.leased)
    assert seen == expected * 2


def test_a_card_that_an_ancestor_uses_is_not_occupied():
    known = after_looking(
        state(others={"occupied": ("a", "b")}), NOW, Occupancy(used_by_ancestors="a")
    )
    assert known.occupancy.occupied == ("b",)


def test_a_waiter_looks_again_soon_after_a_change_and_then_ever_less_often():
    known, pauses = state(), []
    for has_changed in [True, *[False] * 7]:
        known = after_waiting(known, has_changed)
        pauses.append(known.pause)
    assert pauses == [0.03, 0.06, 0.12, 0.24, 0.48, 0.96, 1.2, 1.2]
