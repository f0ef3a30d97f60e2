"""Closed streams, forged lines, files with typos, and sizes at the limits."""

import re
import sys

import pytest

from clpolicy import InvalidPolicyError, PolicyError, evaluate, load_machine, load_policy
from tests.helpers import cpu, plan_of, policy_of, run, write

POLICY = "version: 1\nroles: {a: {}}\n"


@pytest.mark.parametrize(
    ("tail", "status"), [("apu >&-", 2), ("- <&-", 2), ("apu 2>&-", 0), ("apu >/dev/full", 2)]
)
@pytest.mark.linux
def test_closed_or_full_streams(folder, tail, status):
    write("policy.yaml", POLICY)
    result = run(
        "sh", "-c", f"{sys.executable} -m clpolicy explain --machine {tail}", status=status
    )
    assert len(result.stderr.splitlines()) == bool(status)


@pytest.mark.parametrize("name", ["x\n::error::forged\n", "::error::forged", "##[error]forged"])
@pytest.mark.linux
def test_a_name_cannot_forge_a_workflow_command(cli, name):
    write("p.yaml", POLICY)
    write(f"{name}.yaml", "version: 1\nrole: {a: }")
    for command in (["lint"], ["diff", "p.yaml", "p.yaml", "--machine", ".", "apu"]):
        output = "".join(cli(*command)[1:])
        assert "forged" in output
        assert not re.search(r"(?m)^\s*::|##\[", output)


@pytest.mark.parametrize(
    "text",
    ["version: 1\ntest: [{name: n, machine: apu}]", "tests: [{name: n, expect: no_device}]",
     "version: 1\ndevice: [{name: A, type: gpu}]", "version: 1\nRoles: {a: }"],
)  # fmt: skip
def test_lint_finds_a_file_of_ours_with_a_typo(cli, text):
    write("folder/file.yaml", text)
    assert cli("lint", "folder")[0] == 1


@pytest.mark.parametrize(
    "text", ["devices: [{name: A, type: cpu}]", '{"version": 1, "devices": [{"name": "A']
)
def test_diff_refuses_a_broken_machine_file(cli, text):
    write("p.yaml", POLICY)
    write("fleet/broken.json", text)
    status, _, errors = cli("diff", "p.yaml", "p.yaml", "--machine", "fleet", "apu")
    assert (status, "broken.json:1" in errors) == (2, True)


def test_test_takes_a_folder_and_names_a_file_of_another_kind(cli):
    write("p.yaml", POLICY)
    write(
        "t.yaml", "{version: 1, policy: p.yaml, tests: [{name: n, machine: apu, expect: {a: {}}}]}"
    )
    assert cli("test", ".")[1].endswith("1 passed, 0 failed\n")
    assert "p.yaml is a policy" in cli("test", "p.yaml")[2]


def test_a_comment_full_of_silencers_is_read_in_linear_time(cli):
    write("p.yaml", "version: 1\nroles: {a: {require: {name: ^x}}} " + "#clpolicy:ignore[" * 10**5)
    assert "taken-literally" in cli("lint", "p.yaml")[1]


def test_too_many_linked_roles_are_refused():
    with pytest.raises(PolicyError, match="limit of 1,000,000"):
        plan_of({f"r{n}": {"context": "a"} for n in range(5000)}, cpu())


def test_an_optional_key_left_empty_is_left_out():
    top = dict.fromkeys(["description", "name", "deny", "corrections", "programs", "routes"])
    role = dict.fromkeys(
        ["description", "require", "prefer", "queues", "programs", "settings", "count"]
    )
    role |= dict.fromkeys(["apart_from", "same_device_as", "context"])
    rule = dict.fromkeys(["name", "description", "match", "settings", "apart_from"])
    empty = policy_of({"a": role | {"rules": None}, "b": {"rules": [rule]}}, **top)
    plain, machine = policy_of({"a": {}, "b": {"rules": [{}]}}), load_machine("hybrid-laptop")
    assert evaluate(empty, machine).roles == evaluate(plain, machine).roles


@pytest.mark.parametrize(
    "keys", [{"roles": {"a": {"optional": None}}}, {"deny": [{"match": None}]}, {"roles": None}]
)
def test_an_empty_key_that_could_mean_two_things_is_refused(keys):
    with pytest.raises(InvalidPolicyError):
        load_policy(policy_of("a:") | keys)


@pytest.mark.linux
@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_a_version_that_cannot_be_written_is_an_error_of_one_line(is_unbuffered):
    command = f"{sys.executable} -m clpolicy --version >/dev/full"
    result = run("sh", "-c", command, status=2, environ={"PYTHONUNBUFFERED": is_unbuffered})
    assert len(result.stderr.splitlines()) == 1


def test_a_second_machine_without_its_option_is_told_of_it(cli, capsys):
    with pytest.raises(SystemExit):
        cli("explain", "fastest-gpu", "--machine", "apu", "ci-runner")
    assert "put --machine before each" in capsys.readouterr().err


@pytest.mark.parametrize(("folder_name", "is_hinted"), [("site-packages", True), ("mine", False)])
def test_a_file_that_a_wheel_lacks_gets_a_hint(cli, folder, folder_name, is_hinted):
    _, _, errors = cli("explain", folder / folder_name / "app" / "policy.yaml", "--machine", "apu")
    assert ("package data" in errors) == is_hinted
