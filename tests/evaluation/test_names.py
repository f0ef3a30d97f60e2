"""A name, a vendor or any other condition means the same devices wherever it stands."""

import json
import random

import pytest

from clpolicy import evaluate, load_machine, load_policy
from tests.helpers import cpu, gpu, machine_of, names, plan_of, policy_of

IRIS = "Intel(R) Iris(R) Xe Graphics"
A10, A100 = "NVIDIA A10", "NVIDIA A100-SXM4-80GB"


def matched_in_each_place(condition, machine):
    """Return the ids that the condition matches in each place where a condition can stand."""

    def candidates(role, **keys):
        return evaluate(policy_of({"a": role}, **keys), machine)["a"].candidates

    def ids(found):
        return {candidate.facts.id for candidate in found}

    every = ids(candidates({}))
    quirked = candidates({"quirks": [{"match": condition, "settings": {"hit": 1}}]})
    corrected = candidates({}, corrections=[{"match": condition, "set": {"ecc": True}}])
    preferred = candidates({"prefer": [{"match": condition}]})
    program = {"p": [{"source": "kernel void k() {}", "match": condition}]}
    return {
        "rule": ids(candidates({"rules": [{"match": condition}]})),
        "require": ids(candidates({"require": condition})),
        "not": every - ids(candidates({"require": {"not": condition}})),
        "deny": every - ids(candidates({}, deny=[{"match": condition}])),
        "quirk": ids(candidate for candidate in quirked if candidate.settings),
        "correction": ids(candidate for candidate in corrected if candidate.facts.ecc),
        "prefer": ids(candidate for candidate in preferred if candidate.score),
        "variant": ids(candidates({"programs": "p"}, programs=program)),
        "selector": {device.id for device in machine.select(condition)},
    }


def meaning_of(condition, *devices):
    """Return the names of the devices that the condition matches, which no place may differ on."""
    machine = machine_of(*devices)
    places = matched_in_each_place(condition, machine)
    assert places == dict.fromkeys(places, places["rule"]), condition
    return [device.name for device in machine.devices if device.id in places["rule"]]


def is_named(text, name):
    return bool(machine_of(gpu(name)).select({"name": text}))


@pytest.mark.parametrize(
    "text",
    ["Intel Iris Xe", "intel\u00ae iris\u00ae xe", "Intel(r)Iris(TM) Xe",
     "==Intel Iris Xe Graphics", "\uff29ris Xe", "Iris\u00a0Xe", "\u200bIris  \u2009Xe\ufeff",
     "Intel.*Xe", "Intel * Xe", "Graphics\u2122*", "== Intel*"],
    ids=ascii,
)  # fmt: skip
def test_text_is_normalised_in_the_test(text):
    assert is_named(text, IRIS)


def test_text_is_normalised_on_the_device_and_a_typed_space_counts():
    assert is_named("Arc(TM) A-770", "Arc\u2122 A\u2013770")
    assert not is_named("Xe * Graphics", IRIS)
    assert not is_named("Graphics *", IRIS)
    assert not is_named("* Intel", IRIS)
    assert not is_named("==Iris Xe", IRIS)
    assert machine_of(gpu("x", platform="Intel(R) OpenCL")).select({"platform": "intel opencl"})


@pytest.mark.parametrize(
    ("text", "name"),
    [("NVIDIA Corporation", A10), ("nvidia.", A10), ("GeForce", A10),
     ("Intel(R) Corporation", IRIS), ("Advanced Micro Devices, Inc.", "gfx803"),
     ("Euler Project", "line_high")],
)  # fmt: skip
def test_a_vendor_is_read_as_a_drivers_is(text, name):
    devices = [gpu(A10), gpu(IRIS), gpu("gfx803", vendor_name="Euler Project")]
    devices.append(gpu("line_high", vendor_name="Euler Project"))
    assert meaning_of({"vendor": text}, *devices) == [name]


@pytest.mark.parametrize(
    ("condition", "devices", "expected"),
    [
        ({"name": A10}, [gpu(A10), gpu(A100)], [A10]),
        ({"name": A10}, [gpu(A100)], [A100]),
        ({"name": "A10*"}, [gpu(A10), gpu(A100)], [A10, A100]),
        ({"name": ["A10", "L4"]}, [gpu(A10), gpu(A100), gpu("L40S")], [A10, "L40S"]),
        ({"name": "A10"}, [cpu("AMD A10-7850K"), gpu(A100)], ["AMD A10-7850K", A100]),
        ({"name": "60"}, [gpu("M 60"), gpu("M 160"), gpu("M 600")], ["M 60"]),
        ({"name": "M*60"}, [gpu("M 160"), gpu("XM 60"), gpu("M 600")], ["M 160"]),
        ({"name": "RX 56"}, [gpu("a", board="RX 56"), gpu("RX 560")], ["a"]),
        ({"board": "RX 56"}, [gpu("RX 56"), gpu("b", board="RX 560")], ["b"]),
        ({"board": "RX 56"}, [gpu("a", board="RX 56"), gpu("b", board="RX 560")], ["a"]),
        ({"platform": "P1"}, [gpu("a", platform="P1"), gpu("b", platform="P10")], ["a", "b"]),
    ],
    ids=str,
)
def test_whole_words_win_among_the_devices_of_one_type(condition, devices, expected):
    assert meaning_of(condition, *devices) == expected


def test_a_role_does_not_fall_back_to_the_longer_name():
    cards = gpu(A10, available=False), gpu(A100)
    plan = plan_of({"a": {"require": {"name": A10}}}, *cards)
    assert names(plan) == {"a": []}
    assert "needs `NVIDIA A10` as whole words" in plan.explain()


def test_a_name_is_resolved_against_what_a_correction_has_made():
    renaming = [{"match": {"name": "Device 2236"}, "set": {"name": A10}}]
    policy = policy_of({"a": {"require": {"name": A10}}}, corrections=renaming)
    assert names(evaluate(policy, machine_of(gpu("Device 2236", 1), gpu(A100, 9)))) == {"a": [A10]}


def test_a_plans_policy_can_be_used_on_another_machine():
    policy = load_policy(policy_of({"a": {"require": {"name": A10}}}))
    resolved = evaluate(policy, machine_of(gpu(A10), gpu(A100))).policy
    assert evaluate(resolved, machine_of(gpu(A100))).ok


def test_a_hidden_device_decides_what_a_name_means():
    hidden = [{"id": "a10", "hardware": "h", "name": A10, "type": "gpu"}]
    machine = load_machine({"version": 1, "devices": [gpu(A100)], "replay": {"hidden": hidden}})
    assert set(map(len, matched_in_each_place({"name": A10}, machine).values())) == {0}
    assert evaluate(policy_of("a:"), machine, devices="!A10").ok


def test_lint_does_not_call_a_rule_for_the_longer_name_dead(cli, folder):
    rules = "rules: [match: {name: %s}, match: {name: %s}, match: {}]"
    for pair, is_shadowed in {("A10", "A100"): False, ("RTX", "RTX 4060"): True}.items():
        (folder / "policy.yaml").write_text(f"version: 1\nroles: {{a: {{{rules % pair}}}}}")
        assert ("shadowed-rule" in cli("lint")[1]) == is_shadowed


NAMES = [A10, A100, "NVIDIA L4", "NVIDIA L40S", IRIS, "AMD A10-7850K", "gfx90", "gfx906"]
TESTS = {
    "name": ["A10", "nvidia l4", "L4*", "Iris Xe", "gfx90", "==gfx90", ["A100", "L4"], "Radeon"],
    "board": ["Radeon VI", "VII"],
    "vendor": ["NVIDIA Corporation", ["amd", "intel"]],
    "type": ["gpu", "cpu"],
    "gflops": [">1", "<3"],
    "driver_version": ["==1", ["<1.5", ">=3"]],
}


def random_condition(rng, depth=2):
    if depth and rng.random() < 0.4:
        parts = [random_condition(rng, depth - 1) for _ in range(2)]
        return rng.choice([{"not": parts[0]}, {"any": parts}, {"all": parts}])
    return {fact: rng.choice(TESTS[fact]) for fact in rng.sample(list(TESTS), rng.randint(1, 2))}


def test_any_condition_matches_the_same_devices_in_every_place():
    rng, sizes = random.Random(0), set()
    for _ in range(40):
        devices = [
            {
                "name": name,
                "board": rng.choice([None, "Radeon VI", "Radeon VII"]),
                "type": rng.choice(["gpu", "gpu", "cpu"]),
                "gflops": rng.randint(1, 3),
                "driver_version": rng.choice([None, "1.2", "2", "3"]),
            }
            for name in rng.sample(NAMES, 5)
        ]
        sizes.add(len(meaning_of(random_condition(rng), *devices)))
    assert sizes == set(range(6))


def test_a_tests_expectation_goes_by_whole_words_too(cli, folder):
    machine = {"version": 1, "devices": [gpu(A10, 1), gpu(A100, 9)]}
    case = {"name": "n", "machine": machine, "expect": {"a": {"device": {"name": A10}}}}
    tests = {"version": 1, "policy": policy_of("a:"), "tests": [case]}
    (folder / "tests.json").write_text(json.dumps(tests))
    assert cli("test", "tests.json")[0] == 1


def test_outside_a_name_the_dot_of_a_version_stays():
    machine = machine_of(gpu("a", driver_version="22.3"), gpu("b", driver_version="220.1"))
    assert [device.name for device in machine.select({"driver_text": "22.*"})] == ["a"]
    assert machine_of(gpu("x", platform="Intel OpenCL")).select({"platform": "Intel.*CL"})


@pytest.mark.parametrize(
    ("condition", "devices", "expected"),
    [
        ({"platform": ["one", "two"]}, [gpu(n, platform=n) for n in ("one", "two", "six")], 2),
        ({"name": "A10"}, [gpu(A10), gpu(A100, type=["gpu", "accelerator"])], 1),
        ({"name": "RX 5+"}, [gpu("RX 5+"), gpu("RX 5+X")], 2),
        ({"name": "+5"}, [gpu("RX +5"), gpu("RX +50")], 1),
        ({"name": "==*A10"}, [gpu(A10), gpu("XA10"), gpu(A100)], 2),
        ({"name": "==NVIDIA A10*"}, [gpu(A10), gpu(A100), gpu(f"My {A10}")], 2),
        ({"name": "RTX 40.*"}, [gpu("RTX 4060"), gpu("RTX 3060")], 1),
        ({"name": "RTX * * Ti"}, [gpu("RTX 40 60 Ti"), gpu("RTX 3060 Ti")], 1),
    ],
    ids=str,
)
def test_how_many_of_the_first_devices_a_text_means(condition, devices, expected):
    machine = machine_of(*devices)
    assert machine.select(condition) == list(machine.devices[:expected])


def test_a_selector_may_be_a_vendor_that_only_this_machine_knows():
    machine = machine_of(gpu("Card", vendor="acme"), gpu("Acme's rival", vendor="amd"))
    assert [device.name for device in machine.select("acme")] == ["Card"]
