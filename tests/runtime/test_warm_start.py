"""A start that binds a stored decision: what it loads, and what it gives when asked for more."""

import json
import logging
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from clpolicy import PolicyError, bind_roles
from clpolicy.runtime.binding import placing
from tests.helpers import in_child, policy_of, python, slow, write

KERNEL = "kernel void k(global int *a) { a[0] = VALUE; }"
SOURCE = {"p": [{"source": "kernel void k() {}"}]}
ENGINE = r"clpolicy\.(machines\.\w+|language\.reader|evaluation\.evaluator)|yaml|jsonschema"


@pytest.fixture
def choices(folder, monkeypatch):
    """Gives each test an empty cache, and a list that grows whenever the engine has to choose."""
    monkeypatch.setenv("CLPOLICY_CACHE_DIR", str(folder / "cache"))
    monkeypatch.setenv("CLPOLICY_HEALTH_CHECK", "off")
    calls, bind_afresh = [], placing.bind_afresh
    monkeypatch.setattr(placing, "bind_afresh", lambda *a: calls.append(1) or bind_afresh(*a))
    return calls


def warm(choices, *arguments, **keywords):
    """Bind twice, and return the second, which must not have needed the engine."""
    bind_roles(*arguments, **keywords).close()
    choices.clear()
    roles = bind_roles(*arguments, **keywords)
    assert not choices
    return roles


def modules_of_a_second_start(source, environ):
    code = f"""
        import pyopencl
        before = set(sys.modules)
        from clpolicy import NoDeviceError, PolicyError, Roles
        clpolicy.bind_roles({source!r})
        print(json.dumps(sorted(set(sys.modules) - before)))
    """
    in_child(code, **environ)
    return in_child(code, **environ)


@pytest.mark.health
def test_the_second_start_on_a_machine_loads_a_few_dozen_modules(host):
    loaded = modules_of_a_second_start("fastest-gpu", host.environ | {"POCL_DEVICES": "pthread"})
    unused = rf"{ENGINE}|hashlib|clpolicy\.(language|runtime\.(mapping|programs|leases|run)).*"
    assert [name for name in loaded if re.fullmatch(unused, name)] == []
    assert len([name for name in loaded if name.startswith("clpolicy")]) <= 48


@pytest.mark.parametrize(
    "source",
    [
        slow(policy_of("a: {lease: wait, spread: least-used}")),
        slow(policy_of("a: {programs: p}", programs=SOURCE)),
    ],
)
def test_a_policy_with_leases_or_programs_needs_no_engine_either(host, source):
    loaded = modules_of_a_second_start(source, host.environ)
    assert [name for name in loaded if re.fullmatch(ENGINE, name)] == []


def test_run_starts_its_child_before_it_imports_the_runtime(host):
    code = """if True:
        import sys, clpolicy.cli
        def hook(event, _):
            if event == "subprocess.Popen":
                print(*sys.modules, flush=True)
        sys.addaudithook(hook)
        clpolicy.cli.main(["run", "--", "true"])
    """
    loaded = python("-c", code, environ=host.environ).stdout.splitlines()[0]
    unneeded = r"clpolicy\.(?:documents|language|runtime\.(?:opencl|store))|platformdirs|termcolor"
    assert re.findall(unneeded, loaded) == []


@pytest.mark.slow
def test_the_plan_is_of_the_files_as_they_were_bound(choices, folder, monkeypatch):
    policy = policy_of("a: {programs: p}", programs={"p": [{"file": "k.cl"}]})
    write("policy.yaml", json.dumps(policy))
    write("k.cl", f'#include "k.h"\n{KERNEL}')
    write("k.h", "#define VALUE 7\n")
    cold = bind_roles()
    roles = warm(choices)
    for name in ("policy.yaml", "k.cl", "k.h"):
        write(name, "{no longer what it was")
    monkeypatch.chdir(folder / "cache")
    monkeypatch.setenv("CLPOLICY_DEVICES", "gpu")
    assert (roles.explain(), roles.report()) == (cold.explain(), cold.report())

    moved = roles.switch("a", "cpu:2")
    values = moved.take(np.zeros(1, np.int32))
    moved.kernel("k")(moved.queue, (1,), None, values.data)
    assert values.get()[0] == 7


def test_the_plan_is_of_the_arguments_as_they_were_given(choices):
    policy, pins = policy_of("a: {settings: {tiles: [8]}}"), {"a": ["cpu:1"]}
    roles = warm(choices, policy, pins=pins)
    policy["roles"]["a"]["settings"]["tiles"].append(16)
    pins["a"][0] = "cpu:0"
    (chosen,) = roles.plan["a"].chosen
    assert (chosen.facts, chosen.settings) == (roles["a"].facts, {"tiles": [8]})


@pytest.mark.slow
def test_the_explanation_is_the_same_after_checks_have_run_and_for_a_tuple(choices):
    checks = {"x": {"source": "kernel void x(global int *a) { a[0] = 5; }"}}
    policy = policy_of("a: {rules: [match: {passes: x}, match: {}]}", checks=checks)
    first, second = (bind_roles(policy, devices=("cpu:2", "cpu:1")).explain() for _ in range(2))
    assert (first, first.count("check x: it"), len(choices)) == (second, 2, 1)


def test_a_change_leaves_the_other_roles_their_bindings(choices, caplog):
    policy = policy_of("{a: {queues: 2, settings: {s: {t: [1.5]}}}, b: }", routes={"*": "a"})
    with caplog.at_level(logging.INFO, "clpolicy"):
        roles = warm(choices, policy)
        first = roles.route("anything")
        roles.switch("b", "cpu:2")
    assert roles["a"] is first
    assert caplog.messages[:2] == caplog.messages[2:4]
    assert [line[0] for line in caplog.messages] == [*"ababb"]
    with pytest.raises(TypeError, match="read-only"):
        first.settings["s"]["t"].append(2)


@pytest.mark.parametrize("value", [{1: "a"}, {(1, 2): "a"}, np.float32(1), 2**70])
def test_a_setting_that_a_record_would_change_keeps_its_type(choices, value):
    for _ in range(2):
        found = bind_roles(policy_of({"a": {"settings": {"s": value}}}))["a"].settings["s"]
        assert (found, isinstance(found, type(value))) == (value, True)


def test_a_choice_by_free_memory_is_never_stored(choices):
    for _ in range(2):
        bind_roles(policy_of("a: {prefer: [most: free_memory]}"))
    assert len(choices) == 2


def test_a_shipped_policy_is_warm_in_any_folder_until_a_file_has_its_name(choices, monkeypatch):
    bind_roles("fastest-gpu")
    monkeypatch.chdir(write("elsewhere/file", "").parent)
    bind_roles("fastest-gpu")
    assert len(choices) == 1
    write("fastest-gpu", json.dumps(policy_of("mine:")))
    assert list(bind_roles("fastest-gpu")) == ["mine"]


def test_a_sites_file_that_appears_is_obeyed(choices, folder, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    taken = warm(choices, policy_of("a:"))["a"].facts.id
    write("clpolicy/site.yml", json.dumps({"version": 1, "deny": [{"match": {"id": taken}}]}))
    assert bind_roles(policy_of("a:"))["a"].facts.id != taken


def test_two_projects_do_not_displace_each_other(choices, folder, monkeypatch):
    for name in "abab":
        monkeypatch.chdir(
            write(folder / name / "policy.yaml", json.dumps(policy_of({name: None}))).parent
        )
        assert list(bind_roles()) == [name]
    assert len(choices) == 2


def test_a_policy_that_is_a_pipe_is_read_once(choices):
    number = 231
    for role in "aab":
        reader, writer = os.pipe()
        with os.fdopen(writer, "w") as pipe:
            json.dump(policy_of({role: None}), pipe)
        os.dup2(reader, number)
        assert list(bind_roles(f"/dev/fd/{number}")) == [role]
        os.close(reader)
    os.close(number)


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record[: len(record) // 2],
        lambda record: record.replace(b"rule-1", b"rule-2"),
        lambda record: b"[]",
        lambda record: b"[" * 100_000,
    ],
)
def test_a_damaged_record_counts_as_none(choices, damage):
    bind_roles(policy_of("a:"))
    (record,) = Path("cache/decisions").iterdir()
    assert record.stat().st_mode & 0o077 == 0
    record.write_bytes(damage(record.read_bytes()))
    assert (bind_roles(policy_of("a:"))["a"].rule, len(choices)) == ("rule-1", 2)


def test_another_release_makes_its_own_decision(choices, monkeypatch):
    bind_roles(policy_of("a:"))
    monkeypatch.setattr("clpolicy.runtime.observing.stored_decisions.release", lambda: "next")
    bind_roles(policy_of("a:"))
    assert len(choices) == 2


def test_an_engine_that_no_longer_agrees_with_the_bindings_gives_no_plan(choices, monkeypatch):
    roles = warm(choices, policy_of("a:"))
    monkeypatch.setattr("clpolicy.runtime.choosing.deciding.log_line", lambda _: "as in the next")
    with pytest.raises(PolicyError, match="start the program again"):
        roles.explain()


def test_where_a_stored_device_fails_the_role_moves_as_on_a_cold_start(choices):
    programs = {"p": [{"source": "kernel void k() {}", "match": {"name": "no such device"}}]}
    policy, seen = policy_of("{a: {programs: p, optional: true}, b: }", programs=programs), []
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            roles = bind_roles(policy)
        seen.append(([str(warning.message) for warning in caught], list(roles), roles.explain()))
    assert (seen[0], len(seen[0][0]), len(choices)) == (seen[1], 3, 1)


@pytest.mark.slow
@pytest.mark.health
@pytest.mark.parametrize(("seed", "rounds"), [(0, 1), (1, 4), (2, 4), (3, 4)])
def test_after_any_changes_a_warm_start_equals_a_cold_one(host, folder, seed, rounds):
    host.as_a_server()
    script = Path(__file__).with_name("changing_world.py")
    served_by_a_record = int(python(script, seed, rounds, environ=host.environ).stdout)
    assert served_by_a_record >= 5 * rounds
