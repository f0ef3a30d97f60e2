"""No `CLPOLICY_` variable is lost in silence, and none takes the program's own policy away."""

import json
import re

import pytest

from clpolicy import PolicyError, PolicyWarning, evaluate, load_policy
from clpolicy.evaluation.overrides import read_overrides
from clpolicy.variables import GENERAL_VARIABLES
from tests.helpers import ROOT, cpu, gpu, machine_of, names, policy_of, write

MACHINE = machine_of(gpu("A", 3), gpu("B", 2), cpu("C", 1))
APP = policy_of("job:", name="app")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("DEVICE", "DEVICES"), ("FILES", "FILE"), ("HEALTHCHECK", "HEALTH_CHECK"), ("SIET", "SITE"),
     ("devices", "DEVICES"), ("APP_DEVICE", "APP_DEVICES"), ("APP_ROLES_JOB", "APP_ROLE_JOB"),
     ("APP_ROLE_JOP", "APP_ROLE_JOB"), ("AP_FILE", "APP_FILE")],
)  # fmt: skip
def test_a_mistyped_variable_is_an_error_unless_it_is_empty(typed, meant):
    with pytest.raises(PolicyError, match=f"did you mean `CLPOLICY_{meant}`"):
        evaluate(APP, MACHINE, environ={f"CLPOLICY_{typed}": "cpu"})
    assert evaluate(APP, MACHINE, environ={f"CLPOLICY_{typed}": " "}).ok


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("APP_JOB", "APP_ROLE_JOB"), ("ROLE_APP_JOB", "APP_ROLE_JOB"), ("DEVICES_APP", "APP_DEVICES")],
)
def test_a_variable_with_the_right_words_in_another_form_warns(typed, meant):
    with pytest.warns(PolicyWarning, match=f"did you mean `CLPOLICY_{meant}`"):
        evaluate(APP, MACHINE, environ={f"CLPOLICY_{typed}": "cpu"})


def test_what_run_sets_is_no_slip_for_a_role_of_that_name():
    assert evaluate(policy_of("run:"), MACHINE, environ={"CLPOLICY_RUN": "{}"}).warnings == ()


@pytest.mark.parametrize("name", ["CLPOLICY_OTHER_DEVICES", "CLPOLICY_APP2_FILE", "CLPOLCY_FILE"])
def test_another_policys_variable_is_left_alone(name):
    assert names(evaluate(APP, MACHINE, environ={name: "cpu"})) == {"job": ["A"]}


def test_under_run_only_what_could_be_another_policys_variable_passes():
    def read(name):
        return read_overrides(load_policy(APP), {name: "cpu"}, foreign={name})

    assert read("CLPOLICY_APPS_DEVICES").warnings == ()
    assert "names no role" in read("CLPOLICY_APP_ROLE_JOBS").warnings[0]
    for name in ("CLPOLICY_DEVICE", "CLPOLICY_APP_DEVICE"):
        with pytest.raises(PolicyError, match="did you mean"):
            read(name)


def test_a_role_for_the_cpu_is_no_mistake_for_one_for_the_gpu():
    with pytest.warns(PolicyWarning, match="names no role"):
        evaluate(policy_of("gpu:"), MACHINE, environ={"CLPOLICY_ROLE_CPU": "cpu"})


def test_the_general_variables_are_those_of_the_manual():
    table = (ROOT / "docs/overrides.md").read_text("utf-8").partition("| Variable |")[2]
    listed = re.findall(r"`(CLPOLICY_\w*[A-Z])[`=]", table.partition("\n\n")[0])
    assert set(listed) == set(GENERAL_VARIABLES)


def test_a_named_policy_obeys_both_lists_of_devices():
    environ = {"CLPOLICY_APP_DEVICES": "!gpu:0"}
    assert names(evaluate(APP, MACHINE, environ=environ)) == {"job": ["B"]}
    environ["CLPOLICY_DEVICES"] = "!gpu:1"
    assert names(evaluate(APP, MACHINE, environ=environ)) == {"job": ["C"]}


@pytest.fixture
def explain(cli, monkeypatch):
    """Gives what `explain` says with no policy named, under a user's file with this content."""
    devices = [gpu(name, 9 - n) for n, name in enumerate("ABC")]
    write("machine.json", json.dumps({"version": 1, "devices": devices}))

    def run(content, path="mine.yaml", format="json"):
        write(path, json.dumps({"version": 1, **content}))
        monkeypatch.setenv("CLPOLICY_FILE", path)
        status, output, errors = cli("explain", "--machine", "machine.json", "--format", format)
        return errors if status else json.loads(output)

    return run


def winner_in(data):
    return data["roles"]["job"]["devices"][0]["name"]


RULES = {"roles": {"job": {"rules": [{"match": {"type": "gpu"}}]}}}
LAYER = {"layer": True, "deny": [{"match": {"name": "B"}}]}


def test_the_users_file_is_a_layer_over_the_default_policy(explain):
    write("policy.yaml", json.dumps(policy_of("job:", deny=[{"match": {"name": "A"}}])))
    assert (winner_in(explain(RULES)), winner_in(explain(LAYER))) == ("B", "C")


def test_a_damaged_default_policy_is_not_passed_over(explain):
    write("policy.yaml", "version: 1\nroles: {job: {requre: {}}}")
    assert "unknown key `requre`" in explain(RULES)


@pytest.mark.parametrize("other", [None, "apiVersion: v1\nkind: NetworkPolicy"])
def test_the_users_file_stands_alone_where_there_is_no_policy(explain, other):
    if other:
        write("policy.yaml", other)
    assert winner_in(explain(RULES)) == "A"
    assert explain(RULES | {"name": "app"})["notes"] == []
    assert "has `layer: true` and no roles" in explain(LAYER)


def test_a_named_default_policy_says_which_variable_it_reads(explain):
    write("policy.yaml", json.dumps(APP))
    assert "it reads CLPOLICY_APP_FILE" in explain(LAYER)["notes"][0]


@pytest.mark.parametrize("path", ["./clients/acme/x.yaml", "clients//acme/./x.yaml"])
def test_a_report_hides_the_folders_of_the_users_file_however_it_is_spelt(explain, path):
    text = json.dumps(explain(RULES, path, "report"))
    assert ("x.yaml" in text, "acme" in text) == (True, False)
