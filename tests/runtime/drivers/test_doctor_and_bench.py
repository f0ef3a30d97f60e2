import json
from pathlib import Path

import pytest

from clpolicy import PolicyWarning, bind_roles, probe_machine
from clpolicy.runtime.drivers.measurements import MEASURED, store_measurements
from clpolicy.runtime.store import Store
from tests.helpers import cpu, machine_of, measured, policy_of, python

pytestmark = pytest.mark.health


def doctor(status, **environ):
    output = python("-m", "clpolicy", "doctor", "--format", "json", environ=environ, status=status)
    return {Path(driver["file"]).stem: driver for driver in json.loads(output.stdout)["drivers"]}


@pytest.mark.slow
def test_a_healthy_machine_with_a_hint_for_rusticl(drivers):
    found = doctor(0, **drivers.add_system("rusticl", "mesa") | {"RUSTICL_ENABLE": ""})
    assert [device["kernel"] for device in found["libintelocl"]["devices"]] == ["correct"]
    assert "RUSTICL_ENABLE" in found["rusticl"]["mend"]


@pytest.mark.slow
def test_doctor_says_that_it_found_no_fault_only_if_that_is_so(drivers):
    command = "-m", "clpolicy", "doctor"
    assert python(*command, environ=drivers.environ).stdout.endswith("No fault was found.\n")
    drivers.name("missing", "libgone.so.1")
    assert "No fault" not in python(*command, environ=drivers.environ, status=1).stdout


def test_status_with_no_driver_says_what_to_install(folder):
    environ = {"OCL_ICD_VENDORS": str(folder / "none.so")}
    assert "No OpenCL device" in python("-m", "clpolicy", "status", environ=environ).stderr


@pytest.mark.slow
def test_each_fault_has_its_fix(drivers):
    drivers.add("crashing", "CONTEXT", "CRASH")
    drivers.name("missing", "libgone.so.1")
    drivers.name("other", "libm.so.6")
    drivers.name("windows", "libm.so.6\r")
    found = doctor(1, **drivers.environ)
    assert [found[name]["loads"] for name in ("crashing", "missing", "pocl")] == [True, False, True]
    assert "crashed (Segmentation fault) while making a context" in found["crashing"]["fault"]
    assert "provides libgone.so.1" in found["missing"]["mend"]
    assert "not an OpenCL driver" in found["other"]["fault"]
    assert "line end" in found["windows"]["mend"]


@pytest.mark.slow
def test_pocl_without_a_linker(drivers):
    environ = {"PATH": "/none", "POCL_CACHE_DIR": str(drivers.folder / "pocl")}
    pocl = doctor(1, **environ, CLPOLICY_CACHE_DIR=str(drivers.folder))["computing"]
    assert (pocl["devices"][0]["kernel"], "no `ld`" in pocl["mend"]) == ("failed", True)


@pytest.mark.slow
def test_doctor_renews_a_kept_verdict(drivers):
    drivers.add("one", fault="CLASH")
    devices = "-m", "clpolicy", "devices"
    assert "crashed" in python(*devices, environ=drivers.environ | {"MOCK_IS_LOADED": "1"}).stderr
    assert "Mock GPU" not in python(*devices, environ=drivers.environ).stdout
    python("-m", "clpolicy", "doctor", environ=drivers.environ, status=None)
    assert "Mock GPU" in python(*devices, environ=drivers.environ).stdout


@pytest.mark.slow
def test_measurements_become_facts_and_damage_is_ignored(cli, folder, monkeypatch):
    monkeypatch.setenv("CLPOLICY_CACHE_DIR", str(folder))
    last = probe_machine().devices[-1]
    status, output, _ = cli("bench", last.id, "--format", "json")
    (measured,) = json.loads(output)
    assert status == 0
    assert last.gflops / 1000 < measured["measured_gflops"] < last.gflops * 10

    policy = policy_of("a: {prefer: [{most: measured_bandwidth}]}")
    facts = bind_roles(policy)["a"].facts
    assert {key: getattr(facts, key) for key in measured} == measured

    (record,) = folder.glob("measurements/*")
    whole = record.read_text()
    for damaged in (whole[:40], whole.replace('"version": 1', '"version": 9'), '{"version": 1}'):
        record.write_text(damaged)
        with pytest.warns(PolicyWarning, match="is ignored"):
            assert bind_roles(policy)["a"].facts.measured_gflops is None


@pytest.mark.parametrize(("word", "status"), [("float16", 0), ("multiply_add", 1)])
@pytest.mark.slow
def test_bench_narrows_the_vector_or_goes_on_to_the_other_devices(host, word, status):
    environ = host.environ | {"TEST_FAULT": "0 build crash", "TEST_FAULT_IN": word}
    result = python("-m", "clpolicy", "bench", "gpu", environ=environ, status=status)
    assert ("Test GPU 0" in result.stdout, "Test GPU 1" in result.stdout) == (not status, True)
    assert ("Test GPU 0 could not be measured: it crashed" in result.stderr) == bool(status)
    assert len(list(host.folder.glob("cache/measurements/*"))) == 2 - status


def test_hosts_that_share_a_home_share_only_measurements_of_like_devices(tmp_path):
    store = Store(str(tmp_path))
    large, small = (machine_of(cpu(compute_units=units)).devices[0] for units in (64, 8))
    store_measurements(large, dict.fromkeys(MEASURED, 5), store)
    assert large.id == small.id
    assert [measured(device, store).measured_gflops for device in (large, small)] == [
        5,
        None,
    ]
