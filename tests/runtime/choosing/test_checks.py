"""A policy's own checks, facts in build options, and what a library's author needs."""

import json
import sys
import zipfile
from importlib.resources import files

import numpy as np
import pyopencl.array as cl_array
import pytest

from clpolicy import (
    BuildError,
    NoDeviceError,
    PolicyError,
    PolicyWarning,
    bind_roles,
    evaluate,
    load_machine,
)
from tests.helpers import in_child, policy_of, slow, write

pytestmark = pytest.mark.health
PASSING = {"source": "kernel void k(global int *ok) { *ok = 1; }"}
ON_GPU_1 = {
    "source": "kernel void k(global int *ok) { *ok = MHZ == 1900; }",
    "options": "-D MHZ={facts.clock_mhz}",
}
BIND = """
    warnings.simplefilter("error", clpolicy.PolicyWarning)
    roles = clpolicy.bind_roles(json.loads(os.environ["POLICY"]))
    facts = roles["a"].facts
    print(json.dumps([facts.name, roles["a"].rule, facts.failed_checks, roles.report()]))
"""


def bound(host, role, checks, **environ):
    """Return the role's device, rule and failed checks, and how often each device launched."""
    policy = policy_of({"a": role}, checks=checks)
    environ |= {"POLICY": json.dumps(policy), "CLPOLICY_HEALTH_CHECK": "off"}
    *found, report = in_child(BIND, **host.environ | {"CLPOLICY_DEVICES": "gpu"} | environ)
    plan = evaluate(policy, load_machine(json.loads(report)), environ={"CLPOLICY_DEVICES": "gpu"})
    assert plan["a"].chosen[0].facts.name == found[0]
    return *found, sorted(device for _, device in host.steps("launch"))


@pytest.mark.parametrize("isolation", ["on", slow("off")])
def test_a_device_that_fails_is_passed_over_and_verdicts_are_kept(host, isolation):
    arguments = host, {"require": {"passes": "mine"}}, {"mine": ON_GPU_1, "unused": PASSING}
    assert bound(*arguments, CLPOLICY_ISOLATION=isolation) == ("Test GPU 1", "rule-1", [], [0, 1])
    assert bound(*arguments, CLPOLICY_ISOLATION=isolation) == ("Test GPU 1", "rule-1", [], [])


def test_only_checks_that_could_change_the_choice_are_run(host):
    either = {"any": [{"passes": "a"}, {"passes": "b"}]}
    role = {"rules": [{"match": either}, {"match": {"passes": "c"}}]}
    checks = {name: PASSING | {"options": f"-D {name.upper()}"} for name in "abc"}
    assert bound(host, role, checks) == ("Test GPU 0", "rule-1", [], [0])


@pytest.mark.slow
def test_a_rule_for_devices_that_fail_has_them_all_checked(host):
    failing_on_1 = ON_GPU_1 | {"expect": 0}
    role = {"rules": [{"name": "slow", "match": {"not": {"passes": "x"}}}, {"match": {}}]}
    assert bound(host, role, {"x": failing_on_1})[:3] == ("Test GPU 1", "slow", ["x"])


def test_a_check_that_crashes_fails_only_itself(host):
    deadly = {"source": "kernel void deadly(global int *ok) { *ok = 1; }"}
    role = {"require": {"name": "GPU 0", "passes": "b"}}
    role["rules"] = [{"match": {"passes": "a"}}, {"match": {}}]
    environ = {"TEST_FAULT": "0 build crash", "TEST_FAULT_IN": "deadly"}
    result = bound(host, role, {"a": deadly, "b": PASSING}, **environ)
    assert result[:3] == ("Test GPU 0", "rule-2", ["a"])


@pytest.mark.slow
def test_a_check_has_its_file_size_and_expected_value(folder):
    write("count.cl", "kernel void k(global int *n) { atomic_inc(n); }")
    checks = {"all": {"file": "count.cl", "global_size": 1024, "expect": 1024}}
    policy = policy_of("a: {require: {passes: [ALL]}}", checks=checks)
    assert bind_roles(policy)["a"].facts.failed_checks == ()
    write("count.cl", "kernel void k(global int *n) { *n = 5; }")
    with pytest.raises(NoDeviceError, match=r"(?s)fails the check ALL.*5\s+in\s+place\s+of\s+1024"):
        bind_roles(policy)


@pytest.mark.parametrize(
    ("statement", "expect", "passes"),
    [("if (!i) *ok = 1", 1, True), ("ok[i] = !i", 1, False), slow("ok[i] = 3", 3, True),
     slow("ok[i] = 0", 0, True), slow("if (i > 99) ok[i]++", 0, True),
     slow("ok[i] = i ? -1 : 1", 1, False), slow("if (i < 4) ok[i] = 1", 1, False),
     slow("if (i < 2) ok[i] = !i", 1, False), slow("ok[i] = i == 7", 0, False)],
)  # fmt: skip
def test_a_check_judges_every_integer(statement, expect, passes):
    source = f"kernel void k(global int *ok) {{ int i = get_global_id(0); {statement}; }}"
    checks = {"x": {"source": source, "global_size": 8, "expect": expect}}
    policy = policy_of("a: {rules: [match: {passes: x}, match: {}]}", checks=checks)
    assert (bind_roles(policy, environ={"CLPOLICY_DEVICES": "0:0"})["a"].rule == "rule-1") == passes


@pytest.mark.parametrize(
    ("check", "log"),
    [({"source": "kernel void k(global int *a) { oops; }"}, "undeclared identifier 'oops'"),
     slow({"source": "kernel void k() {}"}, "one argument"),
     ({"file": "gone.cl"}, "cannot read")],
)  # fmt: skip
def test_a_check_that_builds_nowhere_warns_with_the_log(check, log):
    policy = policy_of("a: {rules: [match: {passes: x}, match: {}]}", checks={"x": check})
    with pytest.warns(PolicyWarning, match=f"(?s)`x` builds on no device.*{log}"):
        assert bind_roles(policy)["a"].rule == "rule-2"


def test_facts_reach_the_compiler_as_single_values(folder):
    name = 'a "b" -D X=2 \\ /* ??/'
    source = "kernel void k(global int *a) { a[0] = UNITS; a[1] = sizeof NAME; a[2] = FP64; }"
    options = """-DUNITS={facts.compute_units} -D 'NAME="{facts.name}"' -D FP64={facts.fp64}"""
    renaming = f"corrections: [{{match: {{}}, set: {{name: '{name}'}}}}]  # clpolicy: ignore"
    layer = write("layer.yaml", f"version: 1\nlayer: true\n{renaming}")
    programs = {"p": [{"source": source, "options": options}]}
    role = bind_roles([policy_of("a: {programs: p}", programs=programs), layer])["a"]
    values = cl_array.zeros(role.queue, 3, np.int32)
    role.kernel("k")(role.queue, (1,), None, values.data)
    assert list(values.get()) == [role.facts.compute_units, len(name) + 1, 1]

    programs["p"][0]["options"] = "-D X={facts.compute_capability}"
    with pytest.warns(PolicyWarning), pytest.raises(BuildError, match="which is unknown here"):
        bind_roles(policy_of("a: {programs: p}", programs=programs))


def test_require_adds_to_a_role_and_keeps_its_rules():
    last = bind_roles("fastest-gpu").plan["compute"].candidates[-1].facts.id
    roles = bind_roles("fastest-gpu", require={"compute": {"id": last}})
    roles.reload()
    assert (roles["compute"].facts.id, roles["compute"].rule) == (last, "cpu")
    with pytest.raises(PolicyError, match="did you mean `compute`"):
        bind_roles("fastest-gpu", require={"comput": {}})


def test_reload_reads_the_variables_again_unless_they_were_given(monkeypatch):
    own, given = bind_roles("fastest-gpu"), bind_roles("fastest-gpu", environ={})
    monkeypatch.setenv("CLPOLICY_ROLE_COMPUTE", "cpu")
    for roles in (own, given):
        roles.reload()
    assert (own["compute"].rule, given["compute"].rule) == ("override", "cpu")


def test_a_policy_inside_a_zip_loads_with_its_kernels_and_headers(folder, monkeypatch):
    policy = policy_of("a: {programs: p}", programs={"p": [{"file": "../cl/k.cl"}]})
    with zipfile.ZipFile("library.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "")
        archive.writestr("zipped/data/policy.yaml", json.dumps(policy))
        archive.writestr("zipped/cl/k.cl", '#include "name.h"\nkernel void NAME() {}')
        archive.writestr("zipped/cl/name.h", "#define NAME from_header")
    monkeypatch.setattr(sys, "path", [str(folder / "library.zip"), *sys.path])
    assert bind_roles(files("zipped") / "data/policy.yaml")["a"].kernel("from_header")
    with pytest.raises(PolicyError, match="cannot read"):
        bind_roles(files("zipped") / "missing.yaml")


@pytest.mark.slow
def test_a_zipped_policy_keeps_its_verdicts_and_timings(folder, host):
    check = {"source": '#include "one.h"\nkernel void k(global int *ok) { *ok = ONE; }'}
    policy = policy_of("a: {require: {passes: x}}", checks={"x": check}, programs={"p": [check]})
    with zipfile.ZipFile("library.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "")
        archive.writestr("zipped/policy.yaml", json.dumps(policy))
        archive.writestr("zipped/one.h", "#define ONE 1")
    code = """
        from importlib.resources import files
        sys.path.insert(0, "library.zip")
        calls, settings = [], {"mode": {"x", "y"}, "step": [len]}
        roles = clpolicy.bind_roles(files("zipped") / "policy.yaml")
        roles.tune("a", calls.append, key="zipped", settings=settings)
        print(json.dumps(bool(calls)))
    """
    runs = [(in_child(code, **host.environ), bool(host.steps("launch"))) for _ in range(2)]
    assert runs == [(True, True), (False, False)]
