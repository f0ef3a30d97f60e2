"""`lint`, `test` and `diff` pass over nothing that is ours."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from clpolicy import load_machine
from tests.helpers import gpu, policy_of, run, write

GOOD = "version: 1\nroles: {a: }"


def test_lint_fails_where_it_checked_no_file(cli):
    write("compose.yaml", "services: {}")
    assert cli("lint", ".")[0] != 0


@pytest.mark.parametrize("name", ["policy.yaml", "sub/policy.yml", "policy.json"])
@pytest.mark.parametrize("text", ["", "# only this", "{{ broken", "\0\0", "version: 1", "- a"])
def test_lint_passes_over_no_file_that_is_named_as_ours(cli, name, text):
    write("good.yaml", GOOD)
    write(name, text)
    status, output, errors = cli("lint", "--strict", ".")
    assert Path(name).name in output + errors
    assert status != 0 or text in ("version: 1", "- a")


def test_lint_reports_a_policy_past_the_limit_of_size(cli):
    write("good.yaml", GOOD)
    write("large.yaml", f"{GOOD}\n#{'x' * 2**22}")
    assert "larger than the limit" in cli("lint", ".")[1]


def test_another_tools_policy_is_skipped_with_a_note(cli):
    write("good.yaml", GOOD)
    write("policy.json", '{"Version": "2012-10-17", "Statement": []}')
    status, output, errors = cli("lint", "--strict", ".")
    assert (status, "policy.json" in output + errors) == (0, True)


def a_test_file(**case):
    machine = {"version": 1, "devices": [gpu("x", vendor="nvidia")]}
    case = {"name": "one", "machine": machine, "expect": {"a": {"rule": "rule-1"}}} | case
    return json.dumps({"version": 1, "policy": policy_of("a:"), "tests": [case]})


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tests: [",
        a_test_file(environ={"CLPOLICY_SITE": "site.yaml"}),
        a_test_file(environ={"CLPOLICY_ROLE_OTHER": "gpu"}),
        a_test_file(expect={"a": {"device": {"not": {"vendor": "nvida"}}}}),
    ],
    ids=["empty", "broken", "a variable that is not read", "no such role", "a slip"],
)
def test_a_test_file_that_checks_nothing_fails(cli, text):
    write("good-tests.yaml", a_test_file())
    assert cli("test", ".")[0] == 0
    write("gpu_tests.yml", text)
    assert cli("test", ".")[0] != 0


@pytest.mark.parametrize(
    "dump", ["", '{"version": 1, "devi', "Platform #0: Clover\n `-- Device #0: x\n"]
)
def test_diff_fails_on_a_dump_that_it_cannot_read(cli, dump):
    write("good.yaml", GOOD)
    write("fleet/a.yaml", json.dumps({"version": 1, "devices": [gpu("x")]}))
    assert cli("diff", "good.yaml", "good.yaml", "--machine", "fleet")[0] == 0
    write("fleet/b.txt", dump)
    assert cli("diff", "good.yaml", "good.yaml", "--machine", "fleet")[0] == 2


@pytest.mark.linux
def test_init_leaves_no_file_on_a_full_disk(folder):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    run(sys.executable, "-B", "-m", "clpolicy", "init", preexec_fn=limit, status=2)
    assert list(folder.iterdir()) == []


def test_wrapping_never_starts_a_line_with_a_command_for_ci(cli):
    devices = [gpu("x", platform=f"{'x' * width} ::error::hello") for width in range(60, 80)]
    write("machine.json", json.dumps({"version": 1, "devices": devices}))
    lines = cli("devices", "--machine", "machine.json")[1].splitlines()
    assert [line for line in lines if line.lstrip().startswith("::")] == []


@pytest.mark.parametrize("start", ["deny", "version: 1\ndenny"])
def test_lint_takes_a_damaged_sites_file(cli, start):
    write("good.yaml", GOOD)
    write("site.yaml", f"{start}: [match: {{vendor: nvidia}}]")
    assert cli("lint", ".")[0] == 1


def a_fleet_test(cli):
    case = {"machine": "fleet", "policy": policy_of("a: {require: {fp64: true}}")}
    write("tests.yaml", a_test_file(**case))
    write("fleet/good.json", json.dumps({"version": 1, "devices": [gpu("x", fp64=True)]}))
    return cli("test", "tests.yaml")


def test_a_test_over_a_folder_names_each_file_that_it_passes_over(cli):
    passed_over = ["crashed.txt", "packed.json.gz", ".hidden.json", ".old/a.json"]
    for name in passed_over:
        write(f"fleet/{name}", "Segmentation fault")
    status, _, errors = a_fleet_test(cli)
    named = re.findall(r"note: fleet.(\S+) is skipped", errors)
    assert (status, named) == (0, [".hidden.json", ".old", "crashed.txt", "packed.json.gz"])
    assert cli("lint", "--strict", "tests.yaml")[0] == 0


@pytest.mark.linux
def test_a_test_over_a_folder_follows_links_and_goes_round_no_circle(cli, folder):
    write("elsewhere/bad.json", json.dumps({"version": 1, "devices": [gpu("x", fp64=False)]}))
    (folder / "fleet").mkdir()
    for link, target in {
        "linked": "elsewhere",
        "again": "elsewhere",
        "up": ".",
        "me": "fleet",
    }.items():
        (folder / "fleet" / link).symlink_to(folder / target)
    os.mkfifo("fleet/pipe")
    status, output, errors = a_fleet_test(cli)
    assert (status, output.count("bad.json")) == (1, 1)
    assert re.findall(r"note: fleet/(\S+) is skipped", errors) == ["pipe", "up"]


def test_test_and_diff_name_each_tested_fact_that_a_machine_does_not_give(cli):
    deny = [{"match": {"os": "macos"}}, {"match": {"name": "y", "ecc": True}}]
    write("old.yaml", GOOD)
    write("new.yaml", json.dumps(policy_of("a:", deny=deny)))
    for number in range(5):
        devices = [gpu("x", ecc=False), gpu("z")]
        write(f"fleet/{number}.json", json.dumps({"version": 1, "devices": devices}))
    write("tests.yaml", a_test_file(machine="fleet", policy="new.yaml"))
    for command in ("test tests.yaml", "diff old.yaml new.yaml --machine fleet"):
        status, _, errors = cli(*command.split())
        (note,) = errors.splitlines()
        assert (status, "`os` is unknown on" in note, "and 2 more" in note) == (0, True, True)


def test_the_shipped_machines_and_apples_dumps_give_their_system(cli):
    write("old.yaml", GOOD)
    write("new.yaml", json.dumps(policy_of("a:", deny=[{"match": {"os": "macos"}}])))
    write(
        "mac.txt", "Platform Name  Apple\nNumber of devices  1\nDevice Name  M1\nDevice Type  GPU\n"
    )
    shipped = ["apple-silicon", "apu", "ci-runner", "gpu-server", "hybrid-laptop"]
    output = cli("diff", "old.yaml", "new.yaml", "--machine", "mac.txt", *shipped)[1]
    assert output.endswith("2 of 6 machines would change\n")
    assert all(d.os and d.host_arch for name in shipped for d in load_machine(name).devices)


CHECK = "version: 1\nchecks: {right: {source: x}}\n"


@pytest.mark.parametrize(
    ("policy", "layer", "warned_of"),
    [
        (CHECK + "roles: {a: }", None, ["policy.yaml"]),
        (CHECK + "roles: {a: {require: {passes: Right}}}", None, []),
        (
            CHECK + "roles: {a: }",
            "version: 1\nroles: {a: {extend: true, require: {passes: right}}}",
            [],
        ),
        (CHECK + "roles: {a: {require: {passes: right}}}", CHECK + "layer: true", []),
        (GOOD, CHECK + "layer: true", ["layer.yaml"]),
        (None, CHECK + "layer: true", []),
    ],
)
def test_lint_warns_of_a_check_that_is_never_run(cli, policy, layer, warned_of):
    for name, text in {"policy.yaml": policy, "layer.yaml": layer}.items():
        if text:
            write(name, text)
    findings = json.loads(cli("lint", "--format", "json")[1])
    assert [(f["path"], f["code"]) for f in findings] == [(p, "no-effect") for p in warned_of]


@pytest.mark.linux
def test_test_finds_test_files_through_a_link_and_lint_stays_in_its_folder(cli, folder):
    write("project/good-tests.yaml", a_test_file())
    write("elsewhere/tests.yaml", "tests: [")
    (folder / "project/linked").symlink_to(folder / "elsewhere")
    assert (cli("test", "project")[0], cli("lint", "project")[0]) == (2, 0)


def test_test_names_a_test_file_that_an_editor_saved_as_text(cli):
    write("project/good-tests.yaml", a_test_file())
    write("project/more.yaml.txt", a_test_file())
    write("project/notes.yaml.txt", "remember: this")
    errors = cli("test", "project")[2]
    assert "more.yaml.txt is skipped, since its name ends in .txt" in errors
    assert "notes" not in errors
