"""Lists in pins, `devices=` and `prefer=`."""

import pytest

from clpolicy import PolicyError, PolicyWarning, evaluate, load_machine, load_policy
from clpolicy.evaluation.arguments import Arguments
from clpolicy.evaluation.evaluator import Evaluator
from clpolicy.evaluation.overrides import read_overrides
from tests.helpers import cpu, gpu, names, policy_of, unwrapped

DEVICES = [gpu("A", 30, id="a"), gpu("B", 20, id="b"), gpu("E", 1, id="e", emulated=True)]
DEVICES = [d | {"hardware": d["id"]} for d in (*DEVICES, cpu("C", id="c"))]
REPLAY = {"platforms": [{"name": "p", "devices": list("abec")}]}
MACHINE = load_machine({"version": 1, "devices": DEVICES, "replay": REPLAY})
CTX = {"PYOPENCL_CTX": "0:1"}


def plan_for(role, **options):
    return evaluate(policy_of(f"x: {role}"), MACHINE, **options)


@pytest.mark.parametrize(
    ("role", "options", "expected"),
    [
        ("{}", {"pins": {"x": "cpu,gpu"}}, "c"),
        ("{}", {"pins": {"x": "gpu:0,1"}, "environ": CTX}, "a"),
        ("{count: all}", {"pins": {"x": "all:3,2,0"}}, "cea"),
        ("{count: all}", {"pins": {"x": "!gpu:0"}}, "bce"),
        ("{count: all}", {"devices": "all:3,1"}, "b"),
        ("{spread: true}", {"pins": {"x": "gpu:1,0"}, "local_rank": 1}, "a"),
        ("{require: {not: {id: a}}}", {"pins": {"x": "gpu:0,1"}}, "b"),
        ("{}", {"devices": "!gpu:0", "environ": {"CLPOLICY_DEVICES": "gpu:0,all:3"}}, "c"),
        ("{}", {"devices": "gpu:1,7"}, "b"),
        ("{}", {"devices": "cpu", "pins": {"x": "gpu:0"}}, ""),
        ("{}", {"prefer": {"x": "cpu"}, "environ": CTX}, "c"),
        ("{}", {"prefer": {"x": ["gone", "gpu:9", "c", "a"]}}, "c"),
        ("{}", {"prefer": {"x": "gone"}, "environ": CTX}, "b"),
        ("{}", {"prefer": {"x": []}, "devices": ""}, "a"),
        ("{}", {"prefer": {"x": "cpu"}, "pins": {"x": "gpu:1,all:3"}}, "b"),
        ("{require: {type: gpu}}", {"prefer": {"x": "cpu"}}, "a"),
        ("{count: 2}", {"prefer": {"x": "cpu"}}, "ca"),
        ("{count: all}", {"prefer": {"x": "c,b"}}, "cb"),
    ],
)
def test_the_choice(role, options, expected):
    plan = plan_for(role, **options)
    assert "".join(chosen.facts.id for chosen in plan["x"].chosen) == expected
    assert all(other.reasons for other in plan["x"].others)


@pytest.mark.parametrize(
    "options", [{"pins": {"x": "gpu:0,7"}}, {"pins": {"x": "cpu,amd"}}, {"devices": "gpu:3"}]
)
def test_a_term_that_must_name_a_device_lists_them_if_it_does_not(options):
    with pytest.raises(PolicyError, match=r"(?s)no such device as `(gpu:.|amd)`.*all:3 cpu:0 0:3"):
        plan_for("{}", **options)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"pins": {"x": "radeon"}}, "all:1 gpu:1 0:1"),
        ({"devices": "gpu:1,7"}, "no device is named by `gpu:7`"),
        ({"pins": {"x": "!gpu:7"}}, "no device is named by `!gpu:7`"),
        ({"prefer": {"x": "gone"}}, "names no device that the role can use, so the policy decides"),
        ({"prefer": {"x": "cpu"}}, "the saved choice names c"),
        ({"pins": {"x": "b,a"}}, "b comes first among the devices that were asked for"),
    ],
)
def test_the_explanation(options, told):
    assert told in unwrapped(plan_for("{}", **options).explain())


@pytest.mark.parametrize(
    ("text", "expected"),
    {"0:1": "b", "P:B": "b", ":c": "c", "q": "c", "1": "c", "0:B,A": "ab", "p:": "a"}.items(),
)
def test_pyopencl_ctx_is_read_as_pyopencl_reads_it(text, expected):
    platforms = [{"name": "p", "devices": ["a", "b", "c"]}, {"name": "q", "devices": ["c", "gone"]}]
    machine = load_machine({"version": 1, "devices": DEVICES, "replay": {"platforms": platforms}})
    plan = evaluate(policy_of("x: {count: all}"), machine, environ={"PYOPENCL_CTX": text})
    assert "".join(chosen.facts.id for chosen in plan["x"].chosen) == expected
    assert plan.notes == (f"PYOPENCL_CTX={text} puts {', '.join(expected)} first",)


@pytest.mark.parametrize(
    ("text", "told"), {"7": "names no device", "0:1,9": "names no device", "0:3": "no role"}.items()
)
def test_a_pyopencl_ctx_that_cannot_be_obeyed_warns(text, told):
    with pytest.warns(PolicyWarning, match=told):
        plan = plan_for("{require: {type: gpu}}", environ={"PYOPENCL_CTX": text})
    assert plan["x"].chosen[0].facts.id == "a"


def test_an_empty_pin_is_none_and_off_is_only_for_an_optional_role():
    assert plan_for("{}", pins={"x": ""})["x"].chosen[0].rule == "rule-1"
    assert not plan_for("{optional: true}", pins={"x": "off"})["x"].candidates
    with pytest.raises(PolicyError, match="only leaves out a role that is optional"):
        plan_for("{}", pins={"x": "off"})
    with pytest.raises(PolicyError, match="no such device as `gpu:7`"):
        plan_for("{}", pins={"x": "gpu:7"})


def test_a_saved_choice_does_not_mix_in_what_the_user_has_not_named():
    plan = plan_for("{count: all, mixed: true}", prefer={"x": "b"})
    assert len(plan["x"].chosen) == 4
    plan = evaluate(
        policy_of("{w: {require: {id: c}}, x: {count: all, apart_from: w}}"),
        MACHINE,
        prefer={"x": "c"},
    )
    assert [chosen.facts.id for chosen in plan["x"].chosen] == ["a", "b"]


def test_the_option_of_a_command_beats_a_variable():
    policy = load_policy(policy_of("x:"))
    arguments = Arguments(device_option=("x", "cpu"))
    overrides = read_overrides(policy, {"CLPOLICY_ROLE_X": "gpu"}, arguments)
    assert names(Evaluator(policy, MACHINE, overrides).run().plan) == {"x": ["C"]}
