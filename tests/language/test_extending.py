"""`extend`, `passes` and leases, with no driver."""

import json

import pytest
import yaml

from clpolicy import InvalidPolicyError, PolicyError, evaluate, load_machine, load_policy
from tests.helpers import cpu, gpu, machine_of, names, plan_of, policy_of, write

BASE = """
    version: 1
    roles:
      a:
        require: {fp64: true}
        queues: {run: {}, copy: {}}
        settings: {x: 1, y: 1}
        rules: [{match: {type: gpu}, settings: {y: 2}}, {match: {}}]
"""
CHECKS = {"x": {"source": "kernel void k(global int *a) {}"}}


def layer(role):
    return policy_of({"a": yaml.safe_load(role)}, layer=True)


def test_extending_changes_only_the_keys_given():
    changes = "{extend: true, require: {vendor: amd}, settings: {x: 5, y: 5}, lease: skip,"
    changes += " queues: {copy: {profiling: true}, more: {}}}"
    policy = load_policy([yaml.safe_load(BASE), layer(changes)])
    devices = [gpu("amd", 9, fp64=False), gpu("nvidia", 9, fp64=True), gpu("radeon", 1, fp64=True)]
    (chosen,) = evaluate(policy, machine_of(*devices))["a"].chosen
    assert (chosen.facts.name, chosen.settings, chosen.lease) == (
        "radeon",
        {"x": 5, "y": 5},
        "skip",
    )
    queues = [queue[:2] for queue in policy.roles["a"].queues]
    assert queues == [("run", False), ("copy", True), ("more", False)]


def test_new_rules_keep_the_settings_and_layers_extend_each_other():
    layers = load_policy(
        [layer("{extend: yes, rules: [match: {}]}"), layer("{extend: yes, count: 2}")]
    )
    plan = evaluate([yaml.safe_load(BASE), layers], machine_of(gpu("g", fp64=True), cpu(fp64=True)))
    assert [chosen.settings for chosen in plan["a"].chosen] == [{"x": 1, "y": 1}] * 2


def test_extending_no_role_is_an_error():
    for source in (layer("{extend: true}"), [policy_of("b:"), layer("{extend: true}")]):
        with pytest.raises(InvalidPolicyError, match="no role `a` to extend"):
            evaluate(source, machine_of())


def test_lint_notes_what_a_replacing_role_loses(cli):
    write("library/policy.yaml", BASE)
    write("site.yaml", "version: 1\nlayer: true\nroles: {a: {settings: {x: 2, y: 2}}}")
    for arguments in ([], ["library/policy.yaml", "site.yaml"]):
        assert "loses its `queues` [replaced-role]" in cli("lint", *arguments)[1]
    write("site.yaml", "version: 1\nroles: {a: {extend: true, require: {type: gpu}}}")
    assert cli("lint")[1] == ""


def test_a_check_counts_as_passed_unless_the_machine_says_that_it_failed():
    machine = machine_of(gpu("bad", 9, failed_checks=["X"]), gpu("untried", 5))
    plan = evaluate(policy_of("a: {require: {passes: x}}", checks=CHECKS), machine)
    assert names(plan) == {"a": ["untried"]}
    assert plan["a"].rejected[0].reasons == ("require: fails the check x",)
    assert f"checks were not run on {machine.devices[1].id}" in plan.explain()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"roles": {"a": {"require": {"passes": "y"}}}}, "no check `y`"),
        ({"corrections": [{"match": {"passes": "x"}, "set": {}}]}, "in `corrections`"),
        ({"checks": {"x": {}}}, "one of `file` and `source`"),
        ({"programs": {"p": [{"file": "k.cl", "options": "{facts.unit}"}]}}, "no fact `unit`"),
        ({"programs": {"p": [{"file": "k.cl", "options": "-D'x"}]}}, "never closed"),
        ({"roles": {"a": {"programs": "p"}}}, "no program `p`"),
        ({"checks": CHECKS | {"X": CHECKS["x"]}}, "only in case"),
        ({"corrections": [{"match": {}, "set": {"type": None}}]}, "every device has a `type`"),
        ({"corrections": [{"match": {}, "set": {"failed_checks": "x"}}]}, "only running a check"),
        ({"roles": {"a": {"lease": True}}}, "`skip`, `wait` or `off`"),
        ({"roles": {"a": {"spread": "least-used", "count": 2}}}, "one device"),
    ],
)
def test_mistakes_in_the_keys(keys, message):
    with pytest.raises(InvalidPolicyError, match=message):
        load_policy(policy_of("a:", checks=CHECKS) | keys)


def test_lint_reasons_about_passes(cli):
    rules = "[{match: {passes: x}}, {match: {passes: y}}, {name: both, match: {passes: [x, y]}},"
    rules += " {name: never, match: {passes: x, not: {passes: x}}}, {match: {}}]"
    policy = policy_of(f"a: {{rules: {rules}}}", checks=dict.fromkeys("xy", CHECKS["x"]))
    output = cli("lint", write("policy.yaml", yaml.safe_dump(policy)))[1]
    assert output.count("warning:") == 2
    assert "`both` is never reached" in output
    assert "`never` can never match" in output


def test_test_files_and_diff_know_leases(cli):
    write("old.yaml", "{version: 1, roles: {a: }}")
    write("new.yaml", "{version: 1, roles: {a: {lease: wait}}}")
    assert "lease: wait" in cli("diff", "old.yaml", "new.yaml", "--machine", "apu")[1]
    case = "{name: n, machine: apu, expect: {a: {lease: wait}}}"
    for policy, status in (("old.yaml", 1), ("new.yaml", 0)):
        write("t.yaml", f"{{version: 1, policy: {policy}, tests: [{case}]}}")
        assert cli("test", "t.yaml")[0] == status


@pytest.mark.parametrize(
    "variable",
    ["PALS_LOCAL_RANKID", "PMI_LOCAL_RANK", "FLUX_TASK_LOCAL_ID", "MVP_COMM_WORLD_LOCAL_RANK",
     "JSM_NAMESPACE_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"],
)  # fmt: skip
def test_each_launchers_rank_spreads_and_torchruns_goes_first(variable):
    cards = [gpu(name, 9 - n) for n, name in enumerate("abc")]
    for more, card in (({"SLURM_LOCALID": "0"}, "b"), ({"LOCAL_RANK": "2"}, "c")):
        plan = plan_of("r: {spread: true}", *cards, environ={variable: "1"} | more)
        assert names(plan) == {"r": [card]}


def test_a_notebook_shows_tables_in_which_a_drivers_text_stays_text():
    machine = machine_of(gpu("<script>alert(1)</script> & co"))
    for value in (machine, evaluate("fastest-gpu", machine)):
        assert "<td>&lt;script&gt;alert(1)&lt;/script&gt; &amp; co</td>" in value._repr_html_()


def test_settings_are_read_only_at_every_depth():
    (chosen,) = plan_of("a: {settings: {x: {y: [1]}}}", cpu())["a"].chosen
    for change in (
        chosen.settings.clear,
        chosen.settings["x"].clear,
        chosen.settings["x"]["y"].pop,
    ):
        with pytest.raises(TypeError):
            change()


def test_evaluate_takes_require_and_a_shipped_name():
    plan = evaluate(
        "fastest-gpu", load_machine("hybrid-laptop"), require={"compute": {"vendor": "intel"}}
    )
    assert plan["compute"].chosen[0].rule == "any-gpu"
    with pytest.raises(PolicyError, match="no check `x`"):
        evaluate("fastest-gpu", load_machine("apu"), require={"compute": {"passes": "x"}})


def test_a_layer_that_comes_before_its_base_is_an_error():
    with pytest.raises(InvalidPolicyError, match="before this one"):
        load_policy([policy_of("a: {extend: true, require: {fp64: true}}"), policy_of("a:")])


@pytest.mark.parametrize(
    ("role", "code"),
    [
        ("computer: {extend: true}", "unknown-role"),
        ("compute: {extend: true, require: {passes: x}}", "unknown-check"),
        ("compute: {extend: true, require: {fp64: false}}", "dead-role"),
    ],
)
def test_lint_lays_an_extending_layer_over_its_base(cli, role, code):
    write("policy.yaml", "{version: 1, roles: {compute: {require: {fp64: true}}}}")
    write("layer.yaml", f"{{version: 1, layer: true, roles: {{{role}}}}}")
    status, output, _ = cli("lint", "--strict", "policy.yaml", "layer.yaml")
    assert (status, "over policy.yaml" in output, f"[{code}]" in output) == (1, True, True)


def test_an_undefined_check_is_an_error_wherever_it_is_named(cli):
    with pytest.raises(InvalidPolicyError, match="no check `x`"):
        evaluate(policy_of("a:"), machine_of(gpu("g")), environ={"CLPOLICY_DEVICES": "passes: x"})
    test = "{machine: apu, expect: {compute: {device: {passes: x}}}}"
    write("tests.yaml", f"{{version: 1, policy: fastest-gpu, tests: [{test}]}}")
    assert "[unknown-check]" in cli("lint", "tests.yaml")[1]


def test_misspelt_names_of_facts_and_shipped_policies_get_a_suggestion(cli):
    programs = {"p": [{"source": "x", "options": "-D N={fact.local_memory}"}]}
    write("policy.yaml", json.dumps(policy_of("a:", programs=programs)))
    assert "write `{facts.local_memory}`" in cli("lint")[1]
    with pytest.raises(InvalidPolicyError, match="did you mean `fastest-gpu`"):
        load_policy("fastest_gpu")
