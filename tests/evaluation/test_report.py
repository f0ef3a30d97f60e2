"""A report replays its choice, and holds no UUID that the choice does not need."""

import json

import pytest

from clpolicy import evaluate, load_machine, load_policy
from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.placement import Changes
from clpolicy.evaluation.report import report
from tests.helpers import gpu, machine_of, names, policy_of

FIRST, SECOND = (f"{digit * 8}-0506-0708-090a-0b0c0d0e0f00" for digit in "12")
MACHINE = machine_of(gpu("first", 9, uuid=FIRST, id="a"), gpu("second", 1, uuid=SECOND, id="b"))


def replayed(plan, **options):
    return evaluate(plan.policy, load_machine(json.loads(report(plan))), **options)


@pytest.mark.parametrize(
    ("role", "options"), [({"require": {"uuid": SECOND}}, {}), ({}, {"pins": {"x": SECOND}})]
)
def test_only_a_uuid_that_was_named_is_kept(role, options):
    plan = evaluate(policy_of({"x": role}), MACHINE, **options)
    assert (FIRST in report(plan), names(replayed(plan, **options))) == (False, {"x": ["second"]})


def test_views_that_only_their_uuids_join_stay_one_card():
    views = [gpu(name, 1, uuid=FIRST, platform=name) for name in ("one", "other")]
    correcting = [{"match": {}, "set": {"ecc": True}}]
    plan = evaluate(policy_of("x: {count: all}", corrections=correcting), machine_of(*views))
    assert len(plan["x"].chosen) == len(replayed(plan)["x"].chosen) == 1


@pytest.mark.parametrize(("roles", "is_available"), [("x:", False), ("{x: , y: }", None)])
def test_a_device_that_a_role_was_kept_from_is_unavailable_unless_another_has_it(
    roles, is_available
):
    evaluator = Evaluator(load_policy(policy_of(roles)), MACHINE)
    plan = evaluator.run(Changes(excluded={"x": {"a": "failed"}})).plan
    again = replayed(plan)
    assert (names(again), again.machine.devices[0].available) == (names(plan), is_available)
