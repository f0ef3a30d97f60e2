import io
import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.helpers import ROOT, in_child, run, write

POLICY = "version: 1\nroles:\n  compute: {rules: [{name: gpu, match: {type: gpu}}]}\n"
HOSTILE_NAME = r'"\e[2J|<b>*x*\n::error::@you"'


def test_init_overwrites_nothing(cli):
    assert cli("init", "all-gpus")[0] == 0
    status, _, errors = cli("init")
    assert (status, "exists" in errors) == (2, True)
    assert Path("policy.yaml").read_bytes() == (ROOT / "policies/all-gpus.yaml").read_bytes()
    assert "did you mean `all-gpus`" in cli("init", "allgpus")[2]
    assert "hybrid-laptop" in cli("init", "--list")[1]


def test_init_says_plainly_that_the_folder_is_missing(cli):
    status, _, errors = cli("init", "--output", "absent/x.yaml")
    assert (status, "there is no folder absent;" in errors, "Errno" in errors) == (2, True, False)


def test_explain_as_json(cli):
    write("policy.yaml", POLICY)
    status, output, _ = cli("explain", "--machine", "hybrid-laptop", "--format", "json")
    role = json.loads(output)["roles"]["compute"]
    assert status == 0
    assert [set(device) for device in role["devices"]] == [
        {"id", "name", "platform", "missed", "rule", "score", "settings"}
    ]
    assert role["others"][-1]["reasons"] == ["rule gpu: type is cpu, needs gpu"]


def test_explain_reads_standard_input_and_the_users_file(cli, monkeypatch):
    monkeypatch.setenv("CLPOLICY_FILE", str(write("other.yaml", POLICY)))
    dump = (ROOT / "tests/machines/dumps/amd.txt").read_text().encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(dump)))
    assert "gfx1035" in cli("explain", "--machine", "-")[1]


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("explain good.yaml --machine ci-runner", 1),
        ("explain bad.yaml --machine apu", 2),
        ("explain good.yaml --machine good.yaml", 2),
        ("explain none.yaml --machine apu", 2),
        ("devices --machine .", 2),
        ("lint good.yaml --strict", 0),
        ("lint doubtful.yaml", 0),
        ("lint doubtful.yaml --strict", 1),
        ("lint", 1),
        ("lint none.yaml", 2),
        ("test good.yaml", 2),
        ("diff good.yaml good.yaml --machine apu", 0),
        ("diff good.yaml doubtful.yaml --machine apu", 1),
        ("diff good.yaml bad.yaml --machine apu", 2),
        ("diff good.yaml good.yaml --machine .", 2),
        ("init -o no/such/folder.yaml", 2),
    ],
)
def test_exit_status(cli, arguments, status):
    write("good.yaml", POLICY)
    write("bad.yaml", POLICY.replace("type", "typ"))
    write("doubtful.yaml", POLICY.replace("type: gpu", "vendor: nvidiiaa"))
    found, output, errors = cli(*arguments.split())
    assert found == status
    if status == 2:
        assert not output
        assert "error" in errors


def test_lint_as_json(cli):
    write("p.yaml", POLICY.replace("type", "typ"))
    assert json.loads(cli("lint", "p.yaml", "--format", "json")[1]) == [
        {
            "path": "p.yaml",
            "line": 3,
            "column": 41,
            "severity": "error",
            "code": "unknown-key",
            "message": "unknown key `typ`",
            "help": "did you mean `type`?",
        }
    ]


def test_annotations_are_escaped(cli):
    write("a,b:c%.yaml", 'version: 1\nroles: {a: {"100%\\n::error::x": 1}}')
    assert cli("lint", ".", "--format", "github")[1].splitlines() == [
        "::error file=a%2Cb%3Ac%25.yaml,line=2,col=13,title=unknown-key::unknown key "
        "`100%25\\n::error::x`%0Ahelp: put a space after the colon"
    ]


def test_lint_checks_machine_and_test_files_when_they_are_named(cli):
    write("m.yaml", "version: 1\ndevices: [{name: x, type: tpu}]")
    write(
        "t.yaml", "version: 1\npolicy: none.yaml\ntests: [{name: x, machine: apu, expect: nothing}]"
    )
    found = json.loads(cli("lint", "m.yaml", "t.yaml", "--format", "json")[1])
    assert [(f["path"], f["line"], f["code"]) for f in found] == [
        ("m.yaml", 2, "invalid-value"),
        ("t.yaml", 2, "unreadable"),
        ("t.yaml", 3, "invalid-value"),
    ]


def test_a_drivers_text_stays_text(cli):
    write("policy.yaml", POLICY)
    write("none.yaml", "version: 1\nroles: {}")
    write(
        "m.yaml",
        f"version: 1\nproblems: [{HOSTILE_NAME}]\ndevices: [{{name: {HOSTILE_NAME}, type: gpu}}]",
    )
    for command in ("explain", "devices", "diff policy.yaml none.yaml"):
        _, *streams = cli(*command.split(), "--machine", "m.yaml")
        assert "[2J" in streams[0]
        assert not any("\x1b" in text or "\n::" in text for text in streams)
    row = cli("diff", "policy.yaml", "none.yaml", "--machine", "m.yaml", "--format", "markdown")[1]
    assert row.splitlines()[-1].count("|") == 5
    assert not any(markup in row for markup in ("<b>", "*x*", "@you"))


@pytest.mark.linux
def test_colour_is_for_terminals_only(cli):
    write("policy.yaml", POLICY)
    assert "\x1b" not in cli("explain", "--machine", "apu")[1]
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "clpolicy", "explain", "--machine", "apu"]
    subprocess.run(
        command, stdout=theirs, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""}, check=True
    )
    assert b"\x1b[32m  *  gpu-" in os.read(ours, 10_000)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("kind", ["policy", "machine", "test"])
def test_schemas_are_valid(cli, kind):
    schema = json.loads(cli("schema", kind)[1])
    jsonschema.Draft7Validator.check_schema(schema)
    assert not jsonschema.Draft7Validator(schema).is_valid({"version": 1})


def test_the_pure_commands_import_neither_pyopencl_nor_numpy():
    policies = (ROOT / "policies").as_posix()
    assert not in_child(f"""
        from clpolicy.cli import main
        one, other = "{policies}/all-gpus.yaml", "{policies}/fastest-gpu.yaml"
        assert main(["lint", "{policies}"]) == main(["test", "{policies}/tests/all-gpus.yaml"]) == 0
        assert main(["explain", one, "--machine", "apu"]) == 0
        assert main(["diff", one, other, "--machine", "apu"]) == 0
        print(json.dumps([name for name in ("pyopencl", "numpy") if name in sys.modules]))
    """)


@pytest.mark.skipif(
    not os.environ.get("CI"), reason="pre-commit installs packages from the network"
)
@pytest.mark.linux
def test_the_hook_with_the_real_pre_commit(folder):
    run("git", "init", "--quiet")
    write("device-policy.yaml", POLICY.replace("type", "typ"))
    write("other.yaml", "not: a policy")
    run("git", "add", ".")
    environ = {"PRE_COMMIT_HOME": str(folder / ".home")}
    command = sys.executable, "-m", "pre_commit", "try-repo", ROOT, "clpolicy-lint", "--all-files"
    output = run(*command, environ=environ, status=1).stdout
    assert "device-policy.yaml:3:41: error: unknown key `typ`" in output
    assert "other.yaml" not in output


def test_devices_is_a_short_table_unless_all_is_asked_for(cli):
    lines = cli("devices", "--machine", "gpu-server")[1].splitlines()
    assert (len(lines), max(map(len, lines)) <= 100) == (6, True)
    assert "compute_units" in cli("devices", "--all", "--machine", "gpu-server")[1]


@pytest.mark.linux
def test_bash_completes_commands_and_options(cli):
    write("completion.sh", cli("completion", "bash")[1])
    script = 'source completion.sh; COMP_WORDS=(clpolicy "$@"); COMP_CWORD=$#; '
    script += "_shtab_clpolicy; echo $COMPREPLY"
    for words, completed in ((["sta"], "status"), (["run", "--wa"], "--wait")):
        assert run("bash", "-c", script, "bash", *words).stdout.strip() == completed
    assert cli("completion", "zsh")[1].startswith("#compdef clpolicy")
