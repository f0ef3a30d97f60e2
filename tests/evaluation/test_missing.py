import json
from dataclasses import replace

import pytest

from clpolicy import NoDeviceError, evaluate, load_machine, load_policy
from clpolicy.evaluation.arguments import Arguments
from clpolicy.evaluation.corrections import under_sites
from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.overrides import read_overrides
from clpolicy.machines.machine import machine_data, replay_data
from clpolicy.machines.missing_gpu import Cause, MissingGpu
from tests.helpers import cpu, gpu, machine_of, policy_of

CARD = MissingGpu(
    "0000:01:00.0", "nvidia", "NVIDIA RTX 4090", Cause.PERMISSION, "shut", "open it", False, False
)
CPU, IRIS = cpu("Ryzen"), gpu("Intel Iris", 900, integrated=True)
FALLING = "rules: [{match: {type: gpu}}, {match: {type: cpu}}]"


def with_card(*devices, card=CARD):
    return replace(machine_of(*devices), missing=(card,))


@pytest.mark.parametrize(
    ("role", "devices", "options", "is_missed"),
    [
        (FALLING, [CPU], {}, True),
        (FALLING, [CPU, IRIS], {}, True),
        (FALLING, [CPU, gpu("Radeon RX 6800")], {}, False),
        ("require: {fp64: true, type: gpu}", [CPU], {}, True),
        ("require: {not: {vendor: nvidia}}", [CPU], {}, False),
        ("rules: [{match: {type: cpu}}, {match: {type: gpu}}]", [CPU], {}, False),
        ("rules: [{match: {integrated: true}}, {match: {type: cpu}}]", [CPU], {}, False),
        ("rules: [{match: {name: RTX}}, {match: {type: cpu}}]", [CPU], {}, True),
        ("rules: [{match: {name: Radeon}}, {match: {type: cpu}}]", [CPU], {}, False),
        (FALLING, [CPU], {"pins": {"a": "cpu"}}, False),
        (FALLING, [CPU], {"pins": {"a": "Ryzen"}}, False),
        (FALLING, [CPU], {"pins": {"a": "nvidia"}}, True),
        (FALLING, [CPU, IRIS], {"environ": {"CLPOLICY_DEVICES": "intel"}}, False),
    ],
)
def test_only_a_gpu_that_might_have_won_is_worth_a_warning(role, devices, options, is_missed):
    plan = evaluate(policy_of(f"a: {{{role}}}"), with_card(*devices), **options)
    assert ["open it" in text and "[permission]" in text for text in plan.cautions()] == [
        True
    ] * is_missed
    assert "open it" in plan.explain()


@pytest.mark.parametrize("changes", [{"cause": Cause.HIDDEN}, {"used": True}, {"integrated": True}])
def test_no_warning_of_a_card_that_is_hidden_used_or_no_better(changes):
    machine = with_card(CPU, IRIS, card=CARD._replace(**changes))
    assert evaluate(policy_of(f"a: {{{FALLING}}}"), machine).cautions() == []


@pytest.mark.parametrize(
    ("match", "is_denied"),
    [({"vendor": "nvidia"}, True), ({"pci": "01:00.0"}, True), ({"fp64": False}, False)],
)
def test_a_deny_silences_it_only_if_it_surely_holds(match, is_denied):
    policy, deny = policy_of(f"a: {{{FALLING}}}"), {"deny": [{"match": match}]}
    site = load_policy({"version": 1, "layer": True} | deny)
    assert bool(evaluate(policy | deny, with_card(CPU)).cautions()) != is_denied
    assert bool(evaluate(policy, under_sites([site], with_card(CPU))).cautions()) != is_denied


def test_the_error_gives_the_fix_and_a_file_keeps_the_records():
    machine = with_card(CPU, card=CARD._replace(denied=True))
    plan = evaluate(policy_of("a: {require: {type: gpu}}"), with_card(CPU))
    assert "open it" in str(NoDeviceError(plan))
    written = json.loads(json.dumps(machine_data(machine) | {"replay": replay_data(machine)}))
    assert list(written["missing"][0]) == "pci vendor name cause evidence fix used".split()  # noqa: SIM905
    assert load_machine(written).missing == machine.missing


@pytest.mark.parametrize(
    ("role", "devices", "options", "expected"),
    [
        (FALLING, [CPU], {}, True),
        (FALLING, [gpu("Radeon RX 6800")], {}, False),
        (FALLING, [CPU, IRIS], {"prefer": {"a": "cpu"}}, False),
        ("rules: [match: {type: cpu}, match: {}]", [CPU], {}, False),
        ("rules: [match: {type: cpu}, match: {}]", [cpu("llvmpipe")], {}, True),
        ("require: {name: Iris}", [IRIS], {}, True),
        ("require: {id: iris}", [IRIS | {"id": "iris"}], {}, False),
        ("require: {id: other}", [IRIS], {}, True),
    ],
)
def test_when_the_system_is_asked_for_a_gpu_that_is_missing(role, devices, options, expected):
    policy = load_policy(policy_of(f"{{a: {{{role}}}, b: {{require: {{type: cpu}}}}}}"))
    overrides = read_overrides(policy, {}, Arguments(**options))
    assert Evaluator(policy, machine_of(*devices), overrides).run().lacks_a_gpu == expected


@pytest.mark.parametrize(
    ("match", "is_denied"),
    [({"name": "RTX 4090"}, True), ({"board": "RTX"}, True), ({"name": "RTX 40"}, False),
     ({"name": "A100"}, False), ({"platform": "RTX"}, False)],
)  # fmt: skip
def test_a_site_denies_a_missing_gpu_by_its_name(match, is_denied):
    deny = [{"match": {"vendor": "amd"}}, {"match": match}]
    site = load_policy({"version": 1, "layer": True, "deny": deny})
    assert under_sites([site], with_card(gpu("RTX 40"))).missing[0].denied == is_denied


@pytest.mark.parametrize(
    ("role", "devices", "expected"),
    [
        ("{}", [], True),
        ("{optional: true}", [], False),
        ("{count: 2}", [], False),
        ("{require: {type: gpu}}", [], False),
        ("{require: {name: Radeon}}", [], False),
        ("{require: {fp64: true}}", [CPU, IRIS], False),
        ("{require: {fp64: true}}", [cpu("llvmpipe"), cpu(available=False)], True),
    ],
)
def test_a_driver_for_the_cpu_is_advised_only_where_it_might_serve(role, devices, expected):
    roles = f"{{a: {role}, b: {{require: {{type: gpu}}}}}}"
    assert evaluate(policy_of(roles), machine_of(*devices)).needs_a_cpu_driver == expected
