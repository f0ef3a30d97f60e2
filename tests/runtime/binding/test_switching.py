import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from clpolicy import InvalidPolicyError, NoDeviceError, PolicyError, bind_roles, probe_machine
from tests.helpers import policy_of, write


@pytest.fixture
def ids():
    """Of the three equal devices, best first."""
    return sorted(device.id for device in probe_machine().devices)


def places(roles):
    return {name: binding.facts.id for name, binding in roles.items()}


def test_switching_back_creates_nothing_and_the_old_binding_stays_usable(ids):
    roles = bind_roles(policy_of("a:"))
    old = roles["a"]
    new = roles.switch("a", ids[1])
    assert (roles["a"], new.rule, new.facts.id) == (new, "override", ids[1])
    assert old.take(np.ones(2)).get().sum() == 2
    assert roles.switch("a", ids[0]).queue is old.queue
    assert roles.switch("a", None) is old


def test_a_switch_beats_a_variable_until_it_is_taken_back(ids):
    roles = bind_roles(policy_of("a:"), environ={"CLPOLICY_ROLE_A": ids[2]})
    assert [roles.switch("a", pin).facts.id for pin in (ids[1], None)] == ids[1:]


def test_other_roles_move_only_when_forced(ids):
    roles = bind_roles(policy_of("{a: {exclusive: true}, b: {}}"))
    b = roles["b"]
    roles.switch("a", ids[2])
    assert roles["b"] is b  # though a better device is free now
    roles.switch("a", ids[1])
    assert places(roles) == {"a": ids[1], "b": ids[0]}
    roles.switch("a", None)
    assert places(roles) == {"a": ids[0], "b": ids[1]}
    roles.fail("a", "out of memory")
    assert places(roles) == {"a": ids[2], "b": ids[1]}
    assert "failed: out of memory" in roles.explain()


def test_a_failure_lasts_until_reload_and_the_last_one_changes_nothing(ids):
    roles = bind_roles(policy_of("{a: {}, spare: {optional: true, count: all}}"))
    assert [roles.fail("a", "x").facts.id for _ in range(2)] == ids[1:]
    with pytest.raises(NoDeviceError):
        roles.fail("a", "x")
    assert places(roles) == {"a": ids[2], "spare": ids[0]}
    assert [m.facts.id for m in roles.fail("spare", device=ids[1]).members] == [ids[0], ids[2]]
    assert roles.fail("spare") is None
    assert "spare" not in roles
    roles.reload()
    assert places(roles) == {"a": ids[0], "spare": ids[0]}


def test_a_named_context_is_fixed_until_reload(ids):
    roles = bind_roles(policy_of("{a: {context: c}, b: {context: c, apart_from: a}}"))
    context = roles["a"].context
    assert roles.switch("a", ids[1]).context == context
    assert places(roles) == {"a": ids[1], "b": ids[0]}
    with pytest.raises(NoDeviceError, match="fixed until `reload`"):
        roles.switch("a", ids[2])


def test_reload_keeps_pins_and_a_broken_policy_changes_nothing(ids, folder, monkeypatch):
    path = write(folder / "policy.yaml", "{version: 1, roles: {a: {settings: {x: 1}}, b: }}")
    roles = bind_roles(pins={"b": ids[2]})
    old = roles.switch("a", ids[1])
    monkeypatch.chdir("/")
    for text, error in (
        ("{version: 1, roles: {a: {x", InvalidPolicyError),
        ("{version: 1, roles: {a: {count: 2}}}", NoDeviceError),
    ):
        write(path, text)
        with pytest.raises(error):
            roles.reload()
        assert roles["a"] is old
    write(path, "{version: 1, roles: {a: {settings: {x: 2}}}}")
    roles.reload()
    assert (places(roles), roles["a"].settings["x"], roles["a"].queue) == (
        {"a": ids[1]},
        2,
        old.queue,
    )
    roles.reload(policy_of("c:"))
    roles.reload()
    assert list(roles) == ["c"]


def test_routes(ids):
    routes = {"f*": "b", "fft_*": "a", "fft": ["none", "a"], "lost": "none"}
    roles = bind_roles(policy_of("{a: , b: , none: {optional: true, count: 9}}", routes=routes))
    assert [roles.route(name).name for name in ("fft", "fft_rows")] == ["a", "b"]
    assert roles.switch("a", ids[1]) is roles.route("fft")
    for name, message in (("lost", "no role on that route has a device"), ("offt", "no route")):
        with pytest.raises(PolicyError, match=message):
            roles.route(name)


@pytest.mark.slow
def test_eight_threads_compute_through_a_thousand_switches(ids, folder):
    write("k.cl", "kernel void add(global int *a, int n) { a[get_global_id(0)] += n; }")
    roles = bind_roles(policy_of("a: {programs: [p]}", programs={"p": [{"file": "k.cl"}]}))
    over, computed, used = threading.Event(), threading.Semaphore(0), set()

    def compute(number):
        while not over.is_set():
            role = roles["a"]
            values = role.take(np.arange(64, dtype=np.int32))
            role.kernel("add")(role.queue, values.shape, None, values.data, np.int32(number))
            np.testing.assert_array_equal(values.get(), np.arange(64) + number)
            used.add(role.facts.id)
            computed.release()

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(compute, number) for number in range(8)]
        try:
            for turn in range(1000):
                roles.switch("a", ids[turn % 3])
                assert computed.acquire(timeout=60)
        finally:
            over.set()
        for future in futures:
            future.result()
    assert used == set(ids)
