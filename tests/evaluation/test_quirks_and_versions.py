import pytest

from clpolicy import InvalidPolicyError, evaluate, load_policy
from tests.helpers import gpu, machine_of, names, plan_of, policy_of

QUIRKS = """
x:
  settings: {a: 0, b: 0, c: 0}
  rules: [{match: {}, settings: {a: 1, c: 1}}]
  quirks:
    - {match: {vendor: nvidia}, settings: {a: 2, b: 2}, reason: a bad unroller}
    - {match: {driver_text: beta}, settings: {b: 3}}
    - {match: {os: windows}, settings: {c: 4}}
"""
CARD = gpu("GeForce", driver_version="535.1-beta")


@pytest.mark.parametrize("pins", [None, {"x": "gpu"}])
def test_quirks_add_up_in_order_and_are_named(pins):
    plan = plan_of(QUIRKS, CARD, pins=pins)
    assert plan["x"].chosen[0].settings == {"a": 2, "b": 3, "c": 1}
    assert "quirk: a bad unroller\n       quirk: driver_text `beta`" in plan.explain()


@pytest.mark.parametrize("extend", ["true", "false"])
def test_quirks_add_up_in_layers(extend):
    layer = policy_of(f"x: {{extend: {extend}, quirks: [{{match: {{}}, settings: {{a: 9}}}}]}}")
    settings = evaluate([policy_of(QUIRKS), layer], machine_of(CARD))["x"].chosen[0].settings
    assert (settings["a"], settings["b"]) == (9, 3)


def test_versions_rank_in_order_to_their_last_number():
    versions = ["9.99", "31", "31.0.15.9", "31.0.101.4502", "31.0.101.4503", "31.1", "32", "3513.0"]
    devices = [gpu(version, 100 - n, driver_version=version) for n, version in enumerate(versions)]
    for key, expected in (("most", versions[::-1]), ("least", versions)):
        plan = plan_of(f"x: {{prefer: [{{{key}: driver_version}}]}}", gpu("unknown", 999), *devices)
        assert [c.facts.name for c in plan["x"].candidates] == [*expected, "unknown"]


@pytest.mark.parametrize(("version", "winner"), [("2.999", "fast"), ("4.0", "new")])
def test_a_step_of_the_first_number_is_worth_one_doubling(version, winner):
    devices = gpu("fast", 2500, opencl_version="2.0"), gpu("new", 1000, opencl_version=version)
    plan = plan_of("x: {prefer: [{most: gflops}, {most: opencl_version}]}", *devices)
    assert names(plan) == {"x": [winner]}


def test_a_list_of_version_tests_means_any():
    devices = [gpu(version, driver_version=version) for version in ("390.1", "470.2", "535.3")]
    plan = plan_of('x: {require: {driver_version: ["<400", ">=500, <600"]}}', *devices)
    assert {c.facts.name for c in plan["x"].candidates} == {"390.1", "535.3"}


def test_gflops_decides_a_tie_before_the_id():
    plan = plan_of("x: {prefer: []}", gpu("slow", 1, id="a"), gpu("fast", 2, id="b"))
    assert (names(plan), "has more gflops" in plan.explain()) == ({"x": ["fast"]}, True)


def test_an_architecture_has_one_name():
    assert plan_of("x: {require: {host_arch: ARM64}}", gpu("M1", host_arch="aarch64")).ok


def test_same_takes_facts():
    with pytest.raises(InvalidPolicyError, match="did you mean `global_memory`"):
        load_policy(policy_of("x: {count: 2, same: [name, memory]}"))


def score_of(prefer, **facts):
    return plan_of(f"x: {{prefer: {prefer}}}", gpu("g", 3, **facts))["x"].chosen[0].score


def test_points_add_up_and_the_highest_of_several_versions_counts():
    facts = {"opencl_version": "2", "opencl_c_version": ["1.2", "3"]}
    assert score_of("[most: opencl_version, most: opencl_c_version]", **facts) == 5
    assert score_of("[most: opencl_version, most: spirv_version]", **facts) == 2


def test_only_a_missing_measurement_of_speed_falls_back_to_the_estimate():
    assert score_of("[most: measured_gflops]") == 2
    assert score_of("[most: measured_gflops]", measured_gflops=7) == 3
    assert score_of("[most: measured_bandwidth]") == 0
