import json
import os
import sys
import zipfile

import pytest

from tests.helpers import cpu, gpu, write

POLICY = """
version: 1
roles:
  a: {rules: [{name: card, match: {type: gpu}}, {name: host, match: {type: cpu}}]}
"""
ROCMINFO = "*******\nAgent 2\n*******\n  Name:   gfx942\n  Device Type:   GPU\n"


@pytest.fixture
def fleet(folder):
    write("policy.yaml", POLICY)
    write("fleet/README.md", "Dumps of customers.")
    for name, device in {"one": gpu("Big\x1b[2J"), "deep/two": cpu("Small")}.items():
        write(f"fleet/{name}.json", json.dumps({"version": 1, "devices": [device]}))


def test_a_table_with_counts_and_the_same_as_json(cli, fleet):
    status, output, errors = cli("explain", "--machine", "fleet")
    assert (status, "README.md is skipped" in errors) == (0, True)
    assert output.splitlines() == [
        "2 machines",
        "  a: card 1, host 1",
        "",
        "machine        a",
        f"deep{os.sep}two.json  host: Small",
        "one.json       card: Big\\x1b[2J",
    ]
    output = cli("explain", "--machine", "fleet/one.json", "--machine", "apu", "--format", "json")[
        1
    ]
    machines = json.loads(output)["machines"]
    assert [(m["machine"], list(m["roles"])) for m in machines] == [
        ("fleet/one.json", ["a"]),
        ("apu", ["a"]),
    ]


def test_an_unplaced_role_is_a_no(cli, fleet):
    write("fleet/none.yaml", "version: 1\ndevices: []")
    status, output, _ = cli("explain", "--machine", "fleet")
    assert (status, "no device 1" in output) == (1, True)


@pytest.mark.parametrize("text", ["", '{"version": 1, "devi', ROCMINFO])
def test_a_dump_that_cannot_be_read_fails_each_command_and_hides_no_other(cli, fleet, text):
    write("fleet/bad.txt", text)
    write("cpu.yaml", "version: 1\nroles: {a: {require: {type: cpu}}}")
    write(
        "tests.yaml",
        "version: 1\npolicy: cpu.yaml\ntests: [{name: t, machine: fleet, expect: {a: {}}}]",
    )
    for command in (["explain"], ["diff", "policy.yaml", "cpu.yaml"]):
        status, output, errors = cli(*command, "--machine", "fleet")
        assert (status, "one.json" in output, "bad.txt" in errors) == (2, True, True)
    status, output, _ = cli("test", "tests.yaml")
    assert (status, "bad.txt cannot be read" in output, "one.json: a: exp" in output) == (
        1,
        True,
        True,
    )
    assert cli("lint", "tests.yaml")[0] == 1


@pytest.mark.parametrize(
    ("machine", "status"),
    [
        ("fleet", 1),
        ("fleet/o*.json", 0),
        ("'fleet/**/two.*'", 1),
        ("[fleet/one.json, gpu-server, {version: 1, devices: [{name: x, type: gpu}]}]", 0),
        ("fleet/*.md", 2),
        ("[]", 2),
    ],
)
def test_a_test_holds_on_each_of_its_machines(cli, fleet, machine, status):
    case = f"  - name: t\n    machine: {machine}\n    expect: {{a: {{rule: card}}}}"
    write("tests.yaml", f"version: 1\npolicy: policy.yaml\ntests:\n{case}")
    found, output, _ = cli("test", "tests.yaml")
    assert (found, "two.json: a: expected rule card" in output) == (status, status == 1)


def test_many_roles_and_long_names_fit_100_columns(cli, fleet):
    write("many.yaml", json.dumps({"version": 1, "roles": {f"role-{n}": None for n in range(7)}}))
    write(f"fleet/{'n' * 60}.json", json.dumps({"version": 1, "devices": [gpu("long " * 30)]}))
    lines = cli("explain", "many.yaml", "--machine", "fleet")[1].splitlines()
    assert (max(map(len, lines)) <= 100, sum("Small" in line for line in lines)) == (True, 3)


@pytest.mark.parametrize(
    ("program", "text"),
    [
        ("rocminfo", ROCMINFO),
        ("hashcat", "> * Device #1: Some GPU, 64/100 MB, 8MCU"),
        ("clpeak", "Platform: Some\r\n  Device: GPU\r\n    Driver version  : 1\r\n"),
        ("darktable", "  0.0712 [opencl_init] found 1 device"),
        ("sycl-ls", "[level_zero:gpu][level_zero:0] Intel(R) Level-Zero, Some GPU 1.3"),
    ],
)
def test_another_programs_output_is_refused_as_what_it_is(cli, fleet, program, text):
    status, _, errors = cli("explain", "--machine", write("out.txt", text))
    assert (status, f"output of {program}" in errors, "clinfo" in errors) == (2, True, True)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_packages_policy_is_named_without_importing_it(cli, folder, monkeypatch, is_zipped):
    files = {"app/__init__.py": "raise SystemExit", "app/inner/policy.yaml": POLICY}
    with zipfile.ZipFile("app.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
            write(f"site/{name}", text)
    monkeypatch.syspath_prepend(folder / ("app.zip" if is_zipped else "site"))
    for name in ("app:inner/policy.yaml", "app.inner:policy.yaml"):
        assert cli("explain", name, "--machine", "apu")[0] == cli("lint", name)[0] == 0
    assert "has no file `x.yaml`" in cli("explain", "app:x.yaml", "--machine", "apu")[2]
    assert "no package `nope`" in cli("lint", "nope:policy.yaml")[2]
    assert "app" not in sys.modules


def test_the_table_says_why_a_machine_has_no_device_and_shows_boards(cli):
    write("policy.yaml", "version: 1\nroles: {a: {require: {fp64: true}}}")
    lost = [{"vendor": "nvidia", "name": "RTX 3060", "cause": "unknown"}]
    machines = {
        "amd": {"devices": [gpu("gfx803", board="Radeon RX 580", fp64=True)]},
        "empty": {"devices": []},
        "lost": {"devices": [], "missing": lost},
        "mac": {"devices": [cpu("Host", 99), gpu("Apple M1", 9, fp64=False)]},
    }
    for name, machine in machines.items():
        write(f"fleet/{name}", json.dumps({"version": 1, **machine}))
    assert cli("explain", "--machine", "fleet")[1].splitlines()[4:] == [
        "amd      gfx803 (Radeon RX 580)",
        "empty    no device; OpenCL lists none",
        "lost     no device; OpenCL does not list RTX 3060",
        "mac      no device; Apple M1: require: fp64 is false, needs true",
    ]
