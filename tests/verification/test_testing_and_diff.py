import json

import pytest

from tests.helpers import CORPUS, ROOT, needs_corpus, write

POLICY = """
    version: 1
    roles:
      compute:
        rules:
          - {name: gpu, match: {type: gpu}, settings: {tile: 1}}
          - {name: cpu, match: {type: cpu, name: i7}}
      spare: {optional: true}
"""


@pytest.mark.parametrize("policy", sorted(ROOT.glob("policies/*.yaml")), ids=lambda path: path.stem)
def test_each_shipped_policy_is_clean_and_fully_tested(cli, policy):
    tests = policy.parent / "tests" / policy.name
    assert cli("lint", policy, tests, "--format", "json")[:2] == (0, "[]\n")
    status, output, _ = cli("test", tests, "--coverage")
    assert (status, "every rule won" in output) == (0, True)


@needs_corpus
def test_situations_from_public_reports(cli):
    status, output, _ = cli("test", CORPUS / "reports.yaml")
    assert status == 0, output


@pytest.mark.parametrize(
    ("machine", "expect", "failure"),
    [
        ("apu", "{compute: {rule: cpu}}", "expected rule cpu, got gfx1103 by rule gpu"),
        ("apu", "{compute: {device: {vendor: intel}}}", "vendor is amd, needs intel"),
        ("apu", "{compute: {count: 2}}", "expected 2 devices"),
        ("apu", "{compute: {settings: {tile: 2}}}", "expected the setting tile = 2, got 1"),
        ("apu", "{compute: {settings: {tile: true}}}", "tile = True, got 1"),
        ("apu", "{spare: null}", "expected no device"),
        ("apu", "{spair: null}", "did you mean `spare`"),
        ("apu", "no_device", "to get no device, but all have one"),
        ("ci-runner", "{compute: {}}", "expected 1 device, got no device"),
        ("ci-runner", "{spare: {}}", "compute: this required role has no device"),
    ],
)
def test_a_failure_says_what_was_expected_what_was_chosen_and_why(cli, machine, expect, failure):
    write("sub/policy.yaml", POLICY)
    case = f"{{name: x, machine: {machine}, expect: {expect}}}"
    write("sub/t.yaml", f"version: 1\npolicy: policy.yaml\ntests:\n- {case}")
    status, output, _ = cli("test", "sub/t.yaml")
    assert status == 1
    assert failure in output
    assert "rule gpu: type is cpu, needs gpu" in output
    assert cli("test", "sub/t.yaml", "--format", "github")[1].startswith(
        "::error file=sub/t.yaml,line=4,"
    )


def test_coverage_adds_up_over_files_and_the_real_environment_is_ignored(cli, monkeypatch):
    monkeypatch.setenv("CLPOLICY_DEVICES", "nothing")
    write("policy.yaml", POLICY)
    case = """
        version: 1
        policy: %s
        tests: [{name: x, machine: hybrid-laptop, environ: %s, expect: {compute: {}}}]
    """
    write("a.yaml", case % ("policy.yaml", "{}"))
    write("sub/b.yaml", case % ("../policy.yaml", "{CLPOLICY_DEVICES: cpu}"))

    def never_won(*files):
        status, output, _ = cli("test", *files, "--coverage", "--format", "json")
        assert status == 0
        return [rule["rule"] for rule in json.loads(output)["never_won"]]

    assert never_won("a.yaml") == ["cpu"]
    assert never_won("a.yaml", "sub/b.yaml") == []


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("name: gpu", "name: renamed", []),
        ("tile: 1", "tile: 1.0", ["apple-silicon", "apu", "gpu-server", "hybrid-laptop"]),
        ("{type: gpu}", "{type: gpu, fp64: true}", ["apple-silicon"]),
        (", name: i7", "", ["ci-runner"]),
    ],
)
def test_diff_on_a_fleet(cli, old, new, changed):
    write("old.yaml", POLICY)
    write("new.yaml", POLICY.replace(old, new))
    fleet = ROOT / "policies/machines"
    status, output, _ = cli("diff", "old.yaml", "new.yaml", "--machine", fleet, "--format", "json")
    assert status == bool(changed)
    assert [c["machine"] for c in json.loads(output)["changes"]] == [
        str(fleet / f"{n}.yaml") for n in changed
    ]


def test_a_new_required_role_that_fits_nowhere_is_a_change(cli):
    write("old.yaml", "{version: 1, roles: {a: }}")
    write("new.yaml", "{version: 1, roles: {a: , b: {count: 9}}}")
    assert cli("diff", "old.yaml", "new.yaml", "--machine", "apu")[0] == 1


def test_in_a_fleet_other_files_are_skipped_but_a_broken_machine_is_not(cli):
    write("fleet/policy.yaml", POLICY)
    write("fleet/notes.txt", "version: none\n\tof these")
    arguments = "diff", "fleet/policy.yaml", "fleet/policy.yaml", "--machine", "fleet"
    for memory, status in (("4 GiB", 0), ("4G", 2)):
        device = f"{{name: x, type: gpu, global_memory: {memory}}}"
        write("fleet/m.yaml", f"{{version: 1, devices: [{device}]}}")
        assert cli(*arguments)[0] == status


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_diff_says_on_which_side_a_role_without_a_device_stops_the_program(cli, form):
    write("loose.yaml", "{version: 1, roles: {a: {count: 9, optional: true}}}")
    write("strict.yaml", "{version: 1, roles: {a: {count: 9}}}")
    for files, stops_first in (("loose.yaml strict.yaml", False), ("strict.yaml loose.yaml", True)):
        output = cli("diff", *files.split(), "--machine", "apu", "--format", form)[1]
        _, old, new = output.split("no device")
        assert ("stops" in old, "stops" in new) == (stops_first, not stops_first)
