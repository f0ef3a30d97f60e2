"""A faulty GPU beside a healthy one of the same driver. The role must land, and compute."""

import json
import os
import signal
import subprocess
import sys
from itertools import product

import pytest

from clpolicy import evaluate, load_machine
from tests.drivers import build
from tests.helpers import in_child, policy_of, python, slow, write

pytestmark = pytest.mark.health
START = """
import json, os, sys, warnings, clpolicy, numpy
children = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and children.append(1))
policy = {"version": 1, "roles": {"a": {"require": {"type": "gpu"}}}}
warnings.simplefilter("always", clpolicy.PolicyWarning)
caught = []
warnings.showwarning = lambda message, *_: caught.append(str(message))
"""
BIND = "roles = clpolicy.bind_roles(policy)\n"
END = """
print(json.dumps({
    "device": roles["a"].facts.name, "warnings": caught, "children": len(children),
    "explanation": roles.explain(), "report": roles.report(),
    "sum": computes and (roles["a"].take(numpy.arange(4)) * 2).get().sum().item(),
}))
"""
FAULTS = {
    "build error": "building a test kernel: clBuildProgram returned the error -11: error: cannot",
    "build crash": "crashed (Segmentation fault) while building",
    "build hang": "hung for 6 s while building",
    "launch crash": "crashed (Segmentation fault) while running",
    "launch hang": "hung for 1 s while running",
    "launch wrong": "gave a wrong answer while running a test kernel: 0 in place of 1",
}


def bind(host, fault=None, steps=BIND, computes=False, **environ):
    environ |= {"TEST_FAULT": f"0 {fault}"} if fault else {}
    return in_child(f"{START}{steps}\ncomputes = {computes}{END}", **host.environ | environ)


QUICK = [("build error", "bind"), ("launch crash", "switch"), ("launch hang", "bind")]
QUICK += [("launch wrong", "after OpenCL")]
CASES = product(FAULTS, ["bind", "switch", "after OpenCL"])


@pytest.mark.parametrize(("fault", "way"), [c if c in QUICK else slow(*c) for c in CASES])
def test_the_role_lands_on_the_healthy_device_with_one_warning(host, fault, way):
    steps = {
        "bind": BIND,
        "switch": "roles = clpolicy.bind_roles(policy, pins={'a': 'GPU 1'}); assert not caught\n"
        "roles.switch('a', 'gpu')",
        "after OpenCL": "import pyopencl; pyopencl.get_platforms()\n" + BIND,
    }[way]
    patience = {"CLPOLICY_DRIVER_TIMEOUT": "1"} if "hang" in fault else {}
    result = bind(host, fault, steps, computes=True, **patience)
    assert (result["device"], result["sum"]) == ("Test GPU 1", 12)
    (warning,) = result["warnings"]
    assert warning.startswith("Test GPU 0")
    assert FAULTS[fault] in warning


def test_only_the_chosen_device_is_tried_and_a_warm_start_runs_no_child(host):
    assert bind(host)["device"] == "Test GPU 0"
    assert [device for _, device in host.steps("launch")] == [0]
    assert bind(host)["children"] == 0


@pytest.mark.slow
def test_a_failure_is_kept_for_an_hour_and_shown_everywhere(host):
    bind(host, "launch wrong")
    again = bind(host)
    assert (again["device"], again["children"], len(again["warnings"])) == ("Test GPU 1", 0, 1)
    listed = python("-m", "clpolicy", "devices", "--format", "json", environ=host.environ).stdout
    for machine in map(json.loads, (listed, again["report"])):
        assert [device["available"] for device in machine["devices"]] == [False, True, True]
        assert "wrong answer" in machine["problems"][0]
    later = "import time; now = time.time; time.time = lambda: now() + 4000\n"
    assert bind(host, steps=later + BIND)["device"] == "Test GPU 0"


@pytest.mark.slow
def test_binding_goes_by_what_doctor_found(host):
    bind(host)
    broken = host.environ | {"TEST_FAULT": "0 build error"}
    assert "libdevice.bc" in python("-m", "clpolicy", "doctor", environ=broken, status=1).stdout
    assert bind(host)["device"] == "Test GPU 1"
    python("-m", "clpolicy", "doctor", environ=host.environ)
    assert bind(host)["device"] == "Test GPU 0"


@pytest.mark.slow
def test_explain_tries_what_binding_would(host, folder):
    write("policy.yaml", "{version: 1, roles: {a: }}")
    broken = host.environ | {"TEST_FAULT": "0 launch crash"}
    output = python("-m", "clpolicy", "explain", "--format", "json", environ=broken).stdout
    assert json.loads(output)["roles"]["a"]["devices"][0]["name"] != "Test GPU 0"


def test_a_busy_device_is_left_out_and_not_remembered(host):
    busy = bind(host, "context busy")
    assert (busy["device"], "is busy or full" in busy["warnings"][0]) == ("Test GPU 1", True)
    assert bind(host)["device"] == "Test GPU 0"


@pytest.mark.parametrize("fault", ["launch wrong", slow("context busy")])
def test_a_report_replays_the_choice(host, fault):
    machine = load_machine(write(host.folder / "report.json", bind(host, fault)["report"]))
    corrections = [{"match": {}, "set": {"available": True}}]
    plan = evaluate(policy_of("a: {require: {type: gpu}}", corrections=corrections), machine)
    assert plan["a"].chosen[0].facts.name == "Test GPU 1"


@pytest.mark.parametrize("variable", ["CLPOLICY_HEALTH_CHECK", slow("CLPOLICY_ISOLATION")])
def test_the_check_can_be_turned_off(host, variable):
    result = bind(host, "launch wrong", **{variable: "off"})
    assert (result["device"], result["warnings"]) == ("Test GPU 0", [])
    assert f"health check was skipped: {variable}=off" in result["explanation"]


def test_a_device_of_the_applications_context_is_not_judged(host):
    steps = "import pyopencl as cl; context = cl.Context(cl.get_platforms()[0].get_devices()[:1])\n"
    steps += "roles = clpolicy.bind_roles(policy, context=context)"
    assert bind(host, "launch wrong", steps)["device"] == "Test GPU 0"
    assert host.steps("launch") == []


@pytest.mark.slow
def test_six_cold_starts_check_once(host):
    command = [sys.executable, "-c", START + BIND]
    starts = [subprocess.Popen(command, env=os.environ | host.environ) for _ in range(6)]
    assert [start.wait() for start in starts] == [0] * 6
    assert len(host.steps("launch")) == 1


@pytest.mark.slow
def test_after_a_death_in_building_a_listed_program_it_is_tried_in_a_child(host):
    source = write(host.folder / "k.cl", "kernel void deadly(global int *a) { *a = 1; }")
    steps = f"policy['programs'] = {{'p': [{{'file': {str(source)!r}}}]}}\n"
    steps += "policy['roles']['a']['programs'] = 'p'\n" + BIND
    environ = host.environ | {"TEST_FAULT": "0 build crash", "TEST_FAULT_IN": "deadly"}
    python("-c", START + steps, environ=environ, status=-signal.SIGSEGV)
    assert bind(host, steps=steps, **environ)["device"] == "Test GPU 1"


@pytest.mark.slow
def test_a_crash_is_a_crash_where_the_program_ignores_sigchld(host):
    steps = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n" + BIND
    assert "crashed (Segmentation fault)" in bind(host, "build crash", steps)["warnings"][0]


@pytest.mark.slow
def test_a_limit_on_files_is_not_blamed_on_the_driver(host):
    steps = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))\n" + BIND
    limited = bind(host, steps=steps, TEST_LOG="", POCL_CACHE_DIR=str(host.folder / "pocl"))
    assert (limited["device"], "files are limited" in limited["warnings"][0]) == (
        "Test GPU 0",
        True,
    )
    assert bind(host, POCL_CACHE_DIR=str(host.folder / "pocl"))["warnings"] == []


@pytest.mark.slow
def test_a_crashing_layer_gets_no_driver_banned(host):
    code = "__attribute__((constructor)) void load(void) { __builtin_trap(); }"
    layer = build(write(host.folder / "layer.c", code), host.folder / "layer.so")
    result = bind(host, OPENCL_LAYERS=str(layer))
    assert (result["device"], "OPENCL_LAYERS" in result["warnings"][0]) == ("Test GPU 0", True)
    assert bind(host)["warnings"] == []


@pytest.mark.parametrize(
    "name", ["ZE_AFFINITY_MASK", *map(slow, ["NEOReadDebugKeys", "MESA_X", "VK_X"])]
)
@pytest.mark.slow
def test_a_verdict_holds_only_under_the_drivers_variables(host, name):
    assert bind(host, "launch wrong", **{name: "1"})["device"] == "Test GPU 1"
    assert bind(host)["device"] == "Test GPU 0"


@pytest.mark.slow
def test_remembered_policies_push_no_verdict_out(host):
    steps = "for n in range(1100): clpolicy.bind_roles(policy | {'description': n})\n" + BIND
    bind(host, steps=steps)
    assert bind(host)["children"] == 0


@pytest.mark.slow
def test_a_good_device_that_has_become_busy_is_left_out_of_one_bind_only(host):
    bind(host)
    steps = f"{BIND}del os.environ['TEST_FAULT']\nroles.switch('a', None)"
    result = bind(host, "context busy", steps)
    (warning,) = result["warnings"]
    assert (result["device"], "is busy or full" in warning) == ("Test GPU 0", True)
