"""What the cache and a report give away."""

import json
import os
from pathlib import Path

import pytest

from clpolicy import bind_roles, evaluate, load_machine
from tests.helpers import in_child, policy_of, write

UUID = "ab000000-0000-0000-0000-00000000000{}"
REPORT = "print(json.dumps(clpolicy.bind_roles(os.environ['POLICY']).report()))"


@pytest.mark.parametrize("exists", [False, True])
def test_the_cache_is_for_its_owner_alone(folder, monkeypatch, exists):
    monkeypatch.delenv("CLPOLICY_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    if exists:
        (folder / "clpolicy/policies").mkdir(0o755, parents=True)
    before = os.umask(0)
    try:
        bind_roles(write("policy.yaml", "{version: 1, roles: {a: {settings: {key: secret}}}}"))
    finally:
        os.umask(before)
    made = [folder / "clpolicy", *(folder / "clpolicy").rglob("*")]
    assert any(path.is_file() and b"secret" in path.read_bytes() for path in made)
    assert [path for path in made if path.stat().st_mode & 0o077] == []


def test_a_report_holds_no_folder_of_the_users_and_no_uuid(host):
    home = host.folder / "login name"
    policy = policy_of("a: {programs: p}", programs={"p": [{"file": "../hidden/k.cl"}]})
    write(home / "hidden/k.cl", "kernel void k() {}")
    site = {"version": 1, "deny": [{"match": {"uuid": UUID.format(1)}}]}
    environ = {
        "POLICY": write(home / "secret project/policy.yaml", json.dumps(policy)),
        "CLPOLICY_FILE": write(host.folder / "elsewhere/layer.yaml", "{version: 1, layer: true}"),
        "CLPOLICY_SITE": write(host.folder / "elsewhere/site.yaml", json.dumps(site)),
    }
    report = in_child(REPORT, **host.environ, **{k: str(v) for k, v in environ.items()})
    private = ["login", "secret", "hidden", "elsewhere", host.folder.name, "ab000000"]
    assert [word for word in private if word in report] == []
    assert json.loads(report)["policy"] == ["policy.yaml", "layer.yaml"]
    plan = evaluate(environ["POLICY"], load_machine(json.loads(report)))
    assert (
        plan["a"].chosen[0].facts.id == json.loads(report)["plan"]["roles"]["a"]["devices"][0]["id"]
    )


@pytest.mark.parametrize(
    ("role", "environ"),
    [({"require": {"uuid": UUID.format(2)}}, {}), ({}, {"CLPOLICY_ROLE_A": UUID.format(2)})],
)
def test_a_report_keeps_the_uuid_that_its_replay_needs(host, role, environ):
    policy = write(host.folder / "policy.yaml", json.dumps(policy_of({"a": role})))
    report = in_child(REPORT, **host.environ, **environ, POLICY=str(policy))
    assert (UUID.format(1) in report, UUID.format(2) in report) == (False, True)
    plan = evaluate(Path(policy), load_machine(json.loads(report)), environ=environ)
    assert plan["a"].chosen[0].facts.name == "Test GPU 1"


def test_a_report_holds_no_relative_folder_and_none_that_is_named_alone(folder):
    write("secret project/layer.yaml", "{version: 1, layer: true}")
    policy = write(folder / "hidden place/policy.yaml", "{version: 1, roles: {a: }}")
    roles = bind_roles(policy, environ={"CLPOLICY_FILE": "secret project/layer.yaml"})
    roles.fail("a", f"in {policy.parent}")
    assert [word for word in ("secret", "hidden", "place") if word in roles.report()] == []
