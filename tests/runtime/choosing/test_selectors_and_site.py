import json
import sys

import pyopencl as cl
import pytest

from clpolicy import (
    InvalidPolicyError,
    NoDeviceError,
    PolicyError,
    PolicyWarning,
    bind_roles,
    evaluate,
    load_machine,
)
from tests.helpers import policy_of, run, slow, unprivileged, unwrapped, write

ROLES = policy_of("{a: , spare: {optional: true}}")


@pytest.fixture
def devices():
    bind_roles(ROLES)
    return cl.get_platforms()[0].get_devices()


def test_indices_a_device_and_a_mapping_select(devices):
    roles = bind_roles(ROLES, environ={"CLPOLICY_ROLE_A": "0:2"}, pins={"spare": devices[1]})
    assert [(b.device, b.indices) for b in roles.values()] == [(devices[n], (0, n)) for n in (2, 1)]
    assert roles.switch("a", devices[0]).pyopencl_ctx == "0:0"
    assert roles.switch("a", {"id": roles["spare"].facts.id}).device == devices[1]
    assert bind_roles(policy_of("a: {count: all}"))["a"].pyopencl_ctx == "0:0,1,2"
    with pytest.raises(InvalidPolicyError, match="did you mean `type`"):
        roles.switch("a", {"typ": "cpu"})


@pytest.mark.parametrize(("text", "cause"), [("1", "disagree"), ("0:3", "no such device")])
def test_a_number_that_names_nothing_lists_the_devices(text, cause):
    with pytest.raises(PolicyError, match=rf"(?s){cause}.*0:2 +cpu-"):
        bind_roles(ROLES, environ={"CLPOLICY_ROLE_A": text})


def test_indices_are_an_error_on_a_machine_file():
    with pytest.raises(PolicyError, match="live machine"):
        evaluate(ROLES, load_machine("apu"), pins={"a": "0:0"})


def test_off_leaves_an_optional_role_unplaced_and_is_an_error_elsewhere():
    roles = bind_roles(ROLES, environ={"CLPOLICY_ROLE_SPARE": "OFF"})
    assert (list(roles), roles.plan.ok) == (["a"], True)
    assert roles.switch("spare", "cpu") is roles["spare"]
    assert roles.switch("spare", "off") is None
    for variable in ("CLPOLICY_ROLE_A", "CLPOLICY_DEVICES"):
        with pytest.raises(PolicyError, match="only leaves out a role that is optional"):
            bind_roles(ROLES, environ={variable: "off"})


@pytest.fixture
def site(folder, monkeypatch):
    """A user's site file, which denies the best device and corrects the others."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    text = f"""
        version: 1
        deny: [{{match: {{id: {bind_roles(ROLES)["a"].facts.id}}}, reason: reserved}}]
        corrections: [{{match: {{}}, set: {{global_memory: 1 GiB}}}}]
    """
    return write(folder / "clpolicy/site.yaml", text)


def test_no_policy_undoes_the_site_and_a_report_replays_it(site):
    undoing = [{"match": {}, "set": {"available": True, "global_memory": "9 GiB"}}]
    policy = policy_of("a: {count: all}", name="library", corrections=undoing)
    roles = bind_roles(policy, environ={})
    assert [member.facts.global_memory for member in roles["a"].members] == [2**30] * 2
    assert f"denied by {site}: reserved" in unwrapped(roles.explain())
    replayed = evaluate(policy, load_machine(write("report.json", roles.report())))["a"]
    assert replayed.candidates == roles.plan["a"].candidates
    assert "denied by .../site.yaml: reserved" in replayed.rejected[0].reasons[0]


def test_commands_on_a_machine_file_never_read_the_site(site, cli):
    write(site, "version: 1\nroles: {a: }")
    write("policy.yaml", "{version: 1, roles: {a: }}")
    assert cli("explain", "--machine", "apu")[0] == cli("lint", "policy.yaml")[0] == 0
    status, _, errors = cli("explain")
    assert (status, "site.yaml:2:1: error: unknown key `roles`" in errors) == (2, True)


def test_listed_site_files(folder, cli):
    write("site.yaml", "version: 1\ndeny: [{match: {type: cpu}}]")
    assert cli("lint", "--strict")[::2] == (0, "1 file checked: no findings\n")
    with pytest.raises(NoDeviceError):
        bind_roles(ROLES, environ={"CLPOLICY_SITE": ":site.yaml"})
    with pytest.raises(InvalidPolicyError, match=r"gone\.yaml: error: CLPOLICY_SITE lists"):
        bind_roles(ROLES, environ={"CLPOLICY_SITE": "gone.yaml"})
    write("site.yaml", "version: 1\ndeny: [{match: {not: {passes: x}}}]")
    with pytest.raises(InvalidPolicyError, match="cannot be asked for in a site's file"):
        bind_roles(ROLES, environ={"CLPOLICY_SITE": "site.yaml"})


def test_indices_name_a_device_of_the_applications_context():
    devices = cl.get_platforms()[0].get_devices()
    roles = bind_roles(policy_of("a:"), context=cl.Context(devices[1:]), pins={"a": "0:2"})
    assert roles["a"].device == devices[2]
    with pytest.raises(PolicyError, match="no such device"):
        roles.switch("a", "0:0")


def test_the_sites_file_may_end_in_yml_but_not_both_ways(site):
    yml = site.rename(site.with_suffix(".yml"))
    assert f"denied by {yml}" in unwrapped(bind_roles(ROLES).explain())
    write(site, "version: 1")
    with pytest.raises(InvalidPolicyError, match="keep one of the two"):
        bind_roles(ROLES)


@pytest.mark.parametrize(("closed", "status"), [("config/clpolicy", 2), ("config", 0)])
def test_a_closed_folder_is_an_error_if_it_is_seen(folder, closed, status):
    write("config/clpolicy/site.yaml", "version: 1")
    (folder / closed).chmod(0)
    command = *unprivileged(), sys.executable, "-m", "clpolicy", "explain", "fastest-gpu"
    result = run(*command, environ={"XDG_CONFIG_HOME": str(folder / "config")}, status=status)
    (folder / closed).chmod(0o700)
    assert ("config/clpolicy: error: cannot enter" in result.stderr) == bool(status)


def test_a_sites_folder_that_is_a_dangling_link_is_an_error(folder, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    (folder / "clpolicy").symlink_to("unmounted")
    with pytest.raises(InvalidPolicyError, match="cannot enter the folder"):
        bind_roles(ROLES)


def test_a_deny_that_cannot_be_decided_warns_also_after_a_switch(devices):
    last = bind_roles(ROLES, pins={"a": devices[2]})["a"].facts.id
    roles = bind_roles(ROLES | {"deny": [{"match": {"id": last, "free_memory": "<1 GiB"}}]})
    with pytest.warns(PolicyWarning, match="free_memory"):
        roles.switch("a", last)


def test_a_role_is_bound_where_the_role_that_it_follows_would_have_been(devices):
    policy = policy_of("{a: , b: {same_device_as: a}}")
    roles = bind_roles(policy, only=["b"], pins={"a": devices[2]})
    assert (list(roles), roles["b"].context.devices) == (["b"], [devices[2]])
    assert roles.switch("a", devices[1]).device == roles["b"].device == devices[1]


def test_require_takes_an_id_after_a_mark(devices):
    best = bind_roles(ROLES)["a"].facts.id
    assert bind_roles(ROLES, require={"a": f"!{best}"})["a"].facts.id != best


def test_a_programs_variant_goes_by_whole_words_when_it_is_built(devices):
    ids = [bind_roles(ROLES, pins={"a": device})["a"].facts.id for device in devices]
    renaming = [
        {"match": {"id": i}, "set": {"name": n}}
        for i, n in zip(ids, ["A10", "A100", "L4"], strict=True)
    ]
    variants = [
        {"source": f"kernel void {name}() {{}}", "match": match}
        for name, match in (("small", {"name": "A10"}), ("large", {}))
    ]
    policy = policy_of("a: {programs: p}", corrections=renaming, programs={"p": variants})
    assert bind_roles(policy, pins={"a": "A100"})["a"].kernel("large").function_name == "large"


def test_the_json_of_explain_has_the_indices_of_a_live_device(cli):
    output = cli("explain", "fastest-gpu", "--device", "0:2", "--format", "json")[1]
    assert json.loads(output)["roles"]["compute"]["devices"][0]["indices"] == [0, 2]


@pytest.mark.parametrize("command", ["status", "explain", slow("doctor")])
def test_a_sites_deny_of_an_absent_card_is_pointed_out(cli, monkeypatch, command):
    site = write("site.yaml", "version: 1\ndeny: [match: {pci: '77:00.0'}]")
    monkeypatch.setenv("CLPOLICY_SITE", str(site))
    _, output, errors = cli(command)
    assert "names the PCI address 0000:77:00.0, which no device" in unwrapped(output + errors)


def test_a_command_with_no_policy_refuses_a_mistyped_variable(cli, monkeypatch):
    monkeypatch.setenv("CLPOLICY_SITES", "site.yaml")
    status, _, errors = cli("status")
    assert (status, "did you mean `CLPOLICY_SITE`" in errors) == (2, True)


def test_a_remembered_policy_is_still_refused_for_a_slip_in_its_settings(folder):
    write("policy.yaml", "version: 1\nroles: {a: {settings: {atomics: off, tile:64}}}")
    for _ in range(2):
        with pytest.raises(InvalidPolicyError, match=r"(?s)atomics: false.*tile: 64"):
            bind_roles()
