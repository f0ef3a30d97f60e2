import json
import pickle
import re
import warnings

import pytest

from clpolicy import NoDeviceError, PolicyError, evaluate, load_machine
from clpolicy.evaluation.summaries import explanation_data
from tests.helpers import (
    CORPUS,
    ROOT,
    cpu,
    gpu,
    machine_of,
    names,
    needs_corpus,
    plan_of,
    policy_of,
)

FRACTAL = ROOT / "examples/fractal/fractal/policy.yaml"
LAPTOP = load_machine("hybrid-laptop")
TWO_ROLES = """
a: {require: {fp64: true}, help: Get a better card.}
b: {rules: [{name: apart, match: {type: gpu}, apart_from: a}, {name: any, warn: so slow}]}
"""


def test_each_earlier_rule_has_its_reasons_also_for_the_winner():
    plan = plan_of(TWO_ROLES, gpu("card", 100, fp64=True), cpu())
    b = explanation_data(plan)["roles"]["b"]
    assert b["devices"][0]["missed"] == [
        {"rule": "apart", "reasons": ["used by a, and this role is apart_from a"]}
    ]
    assert b["others"][0]["missed"] == [{"rule": "apart", "reasons": ["type is cpu, needs gpu"]}]
    assert plan.explain().startswith("a: card\nb: card, by rule any\n  warning: so slow\n")
    assert (plan.cautions(), plan.cautions("a")) == (["so slow"], [])


def test_a_pinned_role_misses_no_rule_and_gets_no_rules_warning():
    plan = plan_of(TWO_ROLES, gpu("card", fp64=True), cpu(), pins={"b": "cpu"})
    assert (explanation_data(plan)["roles"]["b"]["devices"][0]["missed"], plan.cautions()) == (
        [],
        [],
    )


@pytest.mark.parametrize(
    ("role", "facts"),
    [
        ("prefer: [{most: gflops_fp64}]", {"gflops_fp64"}),
        ("prefer: [{most: measured_gflops}]", {"measured_gflops", "gflops"}),
        ("prefer: [{match: {vendor: intel}}, {most: global_memory}]", {"vendor", "global_memory"}),
        ("rules: [{match: {vendor: nvidia}}, {}]", {"vendor"}),  # of a miss: no score decided
    ],
)
def test_only_the_facts_that_decided_are_shown(role, facts):
    text = evaluate(policy_of(f"a: {{{role}}}"), LAPTOP).explain()
    assert set(re.findall(r"(\w+) is ", text)) == facts


def test_the_error_is_about_the_roles_that_failed_and_says_what_would_help():
    error = pickle.loads(pickle.dumps(NoDeviceError(plan_of(TWO_ROLES, gpu("card", fp64=False)))))
    assert str(error).splitlines()[:2] == [
        "There is no device for `a` on this computer.",
        "Get a better card.",
    ]
    assert ("so slow" in str(error), "The CPU might serve" in str(error)) == (False, True)
    assert not evaluate(policy_of(TWO_ROLES), load_machine(json.loads(error.report()))).ok


@pytest.mark.parametrize(
    ("role", "devices"),
    [
        ("require: {type: gpu, fp64: true}", [gpu("card")]),
        ("require: {vendor: nvidia}", [gpu("card")]),
        ("require: {fp64: true}", [cpu(fp64=False)]),
        ("require: {type: gpu}", []),
    ],
)
def test_a_driver_for_the_cpu_is_advised_only_where_it_would_serve(role, devices):
    assert "pocl" not in str(NoDeviceError(plan_of(f"a: {{{role}}}", *devices)))


def test_only_leaves_the_other_roles_out_whatever_pins_them():
    environ = {"CLPOLICY_ROLE_A": "card"}
    plan = plan_of(TWO_ROLES, gpu("card"), only=["b"], environ=environ)
    assert (plan.ok, names(plan)) == (True, {"a": [], "b": ["card"]})
    with pytest.raises(PolicyError, match="no role `c`"):
        plan_of(TWO_ROLES, gpu("card"), only="c")


def test_a_replay_that_differs_names_the_reports_overrides():
    environ = {"CLPOLICY_FRACTAL_ROLE_SOLVE": "cpu"}
    replay = load_machine(
        json.loads(NoDeviceError(evaluate(FRACTAL, LAPTOP, environ=environ)).report())
    )
    assert "differs" not in evaluate(FRACTAL, replay, environ=environ).explain()
    (note,) = evaluate(FRACTAL, replay).machine.notes
    assert (
        "differs" in note
        and "CLPOLICY_FRACTAL_ROLE_SOLVE=cpu says which device solve must take" in note
    )


def test_a_named_policy_gives_the_variable_that_it_reads():
    plan = evaluate(FRACTAL, LAPTOP, environ={"CLPOLICY_ROLE_SOLVE": "cpu"})
    assert "CLPOLICY_FRACTAL_ROLE_SOLVE" in plan.explain()


def test_long_and_hostile_names_stay_text_and_fit():
    machine = machine_of(gpu("::error::\x1b[2J " + "very " * 40 + "::error::long"), cpu("x " * 45))
    text = evaluate(policy_of(TWO_ROLES), machine).explain()
    assert max(map(len, text.splitlines())) <= 100
    assert not re.search(r"\x1b|^\s*::", text, re.MULTILINE)


@needs_corpus
def test_every_explanation_and_error_of_the_corpus_fits_100_columns():
    texts = []
    for path in CORPUS.glob("machines/*/*"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                plan = evaluate(FRACTAL, load_machine(path))
            except PolicyError:
                continue
        texts += [plan.explain(), "" if plan.ok else str(NoDeviceError(plan))]
    assert len(texts) > 200
    assert [line for text in texts for line in text.splitlines() if len(line) > 100] == []
