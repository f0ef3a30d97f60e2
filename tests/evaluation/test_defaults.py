"""A policy that is written in the natural way means what it says."""

import pytest

from clpolicy import PolicyError, PolicyWarning, evaluate, load_policy
from tests.helpers import cpu, gpu, machine_of, names, plan_of, policy_of, write

UUID = "51a70304-0506-0708-090a-0b0c0d0e0f00"
TWO_VIEWS = machine_of(
    gpu("Card A", 9, platform="own", pci="01:00.0", uuid=UUID, id="a", driver_version="1.0"),
    gpu("Second view", 8, platform="other", pci="01:00.0", driver_version="2.0"),
    gpu("Card B", 1, platform="own", pci="02:00.0"),
)


@pytest.mark.parametrize(
    ("match", "winner"),
    [({"name": "Card A"}, "Card B"), ({"uuid": UUID}, "Card B"), ({"id": "a"}, "Card B"),
     ({"any": [{"name": "Second view"}, {"id": "x"}]}, "Card B"),
     ({"platform": "own"}, "Second view"), ({"driver_version": "<2"}, "Second view"),
     ({"name": "Card A", "platform": "own"}, "Second view"), ({"not": {"uuid": UUID}}, "Card A")],
    ids=str,
)  # fmt: skip
def test_a_deny_of_hardware_holds_for_every_view(match, winner):
    assert names(evaluate(policy_of("a:", deny=[{"match": match}]), TWO_VIEWS)) == {"a": [winner]}


def test_a_deny_that_cannot_be_decided_warns_only_of_a_device_that_is_bound():
    policy = policy_of("a:", deny=[{"match": {"type": "gpu", "utilization": ">50"}}])
    with pytest.warns(PolicyWarning, match="utilization"):
        evaluate(policy, machine_of(gpu("unknown", 9)))
    assert evaluate(policy, machine_of(gpu("idle", 9, utilization=0), gpu("unknown", 1))).ok
    assert evaluate(policy, machine_of(cpu())).ok


def test_whole_words_go_first_and_are_all_that_a_selector_names():
    cards = gpu("NVIDIA L40S", 9), gpu("NVIDIA L4", 1)
    assert names(plan_of("a: {count: all, require: {name: NVIDIA L4}}", *cards)) == {
        "a": ["NVIDIA L4"]
    }
    preferring = "a: {prefer: [{match: {name: L4}, weight: 10}, most: gflops]}"
    assert names(plan_of(preferring, *cards)) == {"a": ["NVIDIA L4"]}
    assert names(plan_of("a: {count: all}", *cards, pins={"a": "L4"})) == {"a": ["NVIDIA L4"]}
    assert names(plan_of("a: {require: {name: NVIDIA L4}}", cards[0])) == {"a": ["NVIDIA L40S"]}


def test_keeping_apart_from_an_optional_role_does_not_cost_it_its_device():
    roles = "{solver: {optional: true}, preview: {apart_from: solver}}"
    big, small = gpu("big", 9), gpu("small", 1)
    assert names(plan_of(roles, big, small)) == {"solver": ["big"], "preview": ["small"]}
    assert names(plan_of(roles, big)) == {"solver": [], "preview": ["big"]}


@pytest.mark.parametrize(("role", "winner"), [({}, "fp64"), ({"require": {}}, "fast")])
def test_a_replacing_role_keeps_require_unless_it_gives_one(role, winner):
    layers = [policy_of("a: {require: {fp64: true}}"), policy_of({"a": role | {"queues": 2}})]
    machine = machine_of(gpu("fast", 9, fp64=False), gpu("fp64", 1, fp64=True))
    assert names(evaluate(layers, machine)) == {"a": [winner]}


def test_two_thousand_layers_are_merged():
    layer = load_policy(policy_of("a: {extend: true, require: {type: gpu}}", layer=True))
    assert evaluate([policy_of("a:"), *[layer] * 2000], machine_of(gpu("x"))).ok


def test_a_card_that_was_not_measured_counts_by_its_estimate():
    devices = gpu("new", 900), cpu(measured_gflops=10)
    assert names(plan_of("a: {prefer: [most: measured_gflops]}", *devices)) == {"a": ["new"]}


@pytest.mark.parametrize("name", ["TRAIM_", "TRAINER", "TRAIN2", "OTHER"])
def test_a_variable_that_is_unlike_any_role_warns(name):
    with pytest.warns(PolicyWarning, match="names no role"):
        plan_of("train:", cpu(), environ={f"CLPOLICY_ROLE_{name}": "cpu"})


@pytest.mark.parametrize("name", ["TRAINS", "TRAN", "TRIAN"])
def test_a_variable_that_nearly_names_a_role_is_an_error_unless_the_roles_own_is_set(name):
    environ = {f"CLPOLICY_ROLE_{name}": "cpu"}
    with pytest.raises(PolicyError, match="did you mean `CLPOLICY_ROLE_TRAIN`"):
        plan_of("train:", cpu(), environ=environ)
    with pytest.warns(PolicyWarning, match="names no role"):
        plan_of("train:", cpu(), environ=environ | {"CLPOLICY_ROLE_TRAIN": "cpu"})


def test_a_device_that_no_variant_suits_is_struck_off():
    programs = {"p": [{"source": "kernel void k() {}", "match": {"type": "cpu"}}]}
    plan = evaluate(
        policy_of("a: {programs: p}", programs=programs), machine_of(gpu("g", 99), cpu())
    )
    assert names(plan) == {"a": ["cpu"]}
    assert "no variant fits" in plan["a"].rejected[0].reasons[0]


def test_the_default_policy_may_end_in_yml_but_not_both_ways(cli):
    write("policy.yml", "{version: 1, roles: {mine: }}")
    assert "mine" in cli("explain", "--machine", "apu")[1]
    write("policy.yaml", "{version: 1, roles: {other: }}")
    status, _, errors = cli("explain", "--machine", "apu")
    assert (status, "keep one of the two" in errors) == (2, True)
